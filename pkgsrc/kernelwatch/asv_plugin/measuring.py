"""Has the engine measure the points that asv has chosen, and stores each ring of them as a run.

asv would measure one point after the other. Times are comparable only if they took turns, so
`running.py` collects all the points first and hands them over here. This module gives the engine
what it needs to know of the project: the sides, the baseline, the stored runs and a journal.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asv.repo import get_repo

from kernelwatch.analysis import history
from kernelwatch.asv_plugin import followed_commands
from kernelwatch.asv_plugin.cases import cases_for_release
from kernelwatch.asv_plugin.environment import StackEnvironment
from kernelwatch.engine import batches, needs, passes
from kernelwatch.engine.baselines import Baselines
from kernelwatch.engine.case_progress import CaseProgress, progress_for_each_case
from kernelwatch.engine.cases import Case, CaseKind, Side
from kernelwatch.engine.journal import Journal
from kernelwatch.engine.needs import RoundPlan, Stored
from kernelwatch.engine.schedule import Schedule
from kernelwatch.environments import runtime
from kernelwatch.environments.stacks import Stack
from kernelwatch.errors import UserError
from kernelwatch.measure import hardware, settings
from kernelwatch.project import baselines, command_entries, manifest, releases, user_files, vcs
from kernelwatch.reporting import progress
from kernelwatch.results import machines, runs, store
from kernelwatch.results.points import Params, Point, suite_of
from kernelwatch.results.runs import Ring, Run, ScreenStage
from kernelwatch.system import commands, files

_FEW_TIMES = 30  # if -b has picked no more, they are measured more closely

_Selection = dict[Side, list[Case]]


@dataclass(frozen=True)
class PointToMeasure:
    """One point in one environment."""

    id: str  # empty with `-E existing`
    date: int
    cases: list[Case]


@dataclass(frozen=True)
class RunOptions:
    quick: bool = False
    profile: bool = False
    rounds: int = 1  # a factor on their number
    is_saved: bool = True


@dataclass(frozen=True)
class Batch:
    """A ring of points, once it has been measured."""

    run: Run
    cases: list[CaseProgress]
    profiles: dict[tuple[str, str], bytes]  # Python's, by point and benchmark


@dataclass(frozen=True)
class _PlannedRing:
    selection: _Selection  # the oldest point first
    same: dict[str, str]  # commits that are not measured, each with the one that stands for it
    later_points: int  # that further rings will measure

    def part(self, *, of_commands: bool) -> _Selection:
        """Without the sides that have no such case."""
        found = {}
        for side, cases in self.selection.items():
            if kept := [case for case in cases if case.is_command == of_commands]:
                found[side] = kept
        return found


class _CProfileFiles:
    """For `asv run --profile`, which applies to plain benchmarks."""

    def __init__(self, folder: Path, *, are_wanted: bool) -> None:
        self._folder = folder
        self._are_wanted = are_wanted
        self._paths: dict[tuple[str, str], Path] = {}

    def path_for(self, side: Side, case: Case) -> str | None:
        if not self._are_wanted or case.kind is not CaseKind.PLAIN_BENCHMARK:
            return None
        key = (side.name, case.targets[0].benchmark)
        return str(self._paths.setdefault(key, self._folder / str(len(self._paths))))

    def contents(self) -> dict[tuple[str, str], bytes]:
        return {key: path.read_bytes() for key, path in self._paths.items() if path.exists()}


class Measurer:
    """Measures for one command in one of asv's environments."""

    def __init__(self, conf: Any, env: Any, setup: dict[str, Any], options: RunOptions) -> None:
        self._conf = conf
        self._env = env
        self._setup = setup
        self._options = options
        self._results = Path(conf.results_dir)
        self._has_stacks = isinstance(env, StackEnvironment)  # not with `-E existing`
        self._journals: list[Journal] = []
        self._unusable_baselines: set[str] = set()
        self.runs: list[Run] = []  # with those of `--dry-run` and `--skip-save`
        self.errors: list[str] = []  # of points that could not be measured
        self.is_interrupted = False

    def measure(self, points: Sequence[PointToMeasure]) -> Iterator[Batch]:
        """The newest point comes first. An interruption ends it, once that ring is stored."""
        points = self._with_screened_neighbours(points)
        dates = {point.id: point.date for point in points}
        for ring in self._planned_rings(points):
            if batch := self._measure_ring(ring, dates):
                yield batch
            if self.is_interrupted:
                return

    def finish(self) -> None:
        """The command has ended well, so there is nothing to resume."""
        for journal in self._journals:
            journal.discard()

    def points(self) -> list[Point]:
        """With all the evidence for the cases that it has measured, and without other cases."""
        measured = {_suite_and_params(ring) for run in self.runs for ring in run.rings}
        narrowed = []
        for run in self._known_runs():
            rings = tuple(ring for ring in run.rings if _suite_and_params(ring) in measured)
            narrowed.append(dataclasses.replace(run, rings=rings))
        return history.points_of(narrowed, store.definitions(self._results))

    def short_name(self, point: str) -> str:
        if not point:
            return str(self._env.name)
        release = releases.load(self._env.project).find(point)
        return release.name if release else point[:8]

    def _known_runs(self) -> list[Run]:
        """The stored ones and its own, of this machine and environment."""
        stored = store.read(self._results, self._setup["params"]["machine"])
        in_order = store.in_order([*stored, *self.runs])
        return [run for run in in_order if run.environment == self._setup["env_name"]]

    def _with_screened_neighbours(self, points: Sequence[PointToMeasure]) -> list[PointToMeasure]:
        """A screen confirms only the changes within a ring, so a release's neighbours join it."""
        screened = list(dict.fromkeys(case for one in points for case in one.cases if case.screen))
        if not screened or self._options.quick or not self._has_stacks:
            return list(points)
        known, rows = self._known_runs(), releases.load(self._env.project)
        dates = _dates_of_screened_points(known, screened)
        new = {point.id: point for point in points}
        axes = []
        for axis in self._axes(list(new), known):
            axes.append([id for id in axis if rows.find(id) and (id in new or id in dates)])
        found = []
        for id in batches.with_neighbours(list(new), axes):
            if id not in new:
                commands.announce(
                    f"{self.short_name(id)} is measured too, so that a change beside it in the"
                    " screened suites can be confirmed"
                )
            found.append(new.get(id) or PointToMeasure(id, dates[id], screened))
        return found

    def _planned_rings(self, points: Sequence[PointToMeasure]) -> Iterator[_PlannedRing]:
        """Each ring's stacks are made when it is asked for."""
        if not self._has_stacks:
            side = Side("", Path(self._env._executable), {**self._env.env_vars, "ASV": "true"})
            yield _PlannedRing({side: points[0].cases}, same={}, later_points=0)
            return
        project = self._env.project
        same = _commits_with_the_same_code(project, points)
        by_id = {point.id: point for point in points if point.id not in same}
        waiting = set(by_id)
        every_case = [case for point in points for case in point.cases]
        rings = batches.rings_of_points(
            list(by_id),
            lambda id: self._stack_for(id, by_id[id].cases),
            kept=self._stack_for("HEAD", every_case),
            is_all_screened=all(case.screen for case in every_case),
        )
        for ids in rings:
            waiting -= set(ids)
            if selection := self._selection([by_id[id] for id in reversed(ids)]):
                shown_too = {commit: like for commit, like in same.items() if like in ids}
                yield _PlannedRing(selection, shown_too, len(waiting))

    def _stack_for(self, point: str, cases: Sequence[Case]) -> Stack | None:
        if not followed_commands.needs_stack(self._env.project, point, cases):
            return None
        return runtime.stack_of(self._env.project, point)

    def _selection(self, points: Sequence[PointToMeasure]) -> _Selection:
        """A point whose stack cannot be made is left out, and its error is kept for the end."""
        rows = releases.load(self._env.project)
        selection = {}
        for point in points:
            try:
                cases = _worth_trying(cases_for_release(point.cases, rows.find(point.id)))
                if any(case.is_command for case in cases):
                    self._require_results_of_its_own(point.id)
                if followed_commands.needs_stack(self._env.project, point.id, cases):
                    selection[self._env.side(point.id)] = cases
                else:
                    selection[Side.by_name(point.id)] = cases
            except UserError as error:
                if str(error) not in self.errors:
                    self.errors.append(str(error))
        return selection

    def _require_results_of_its_own(self, point: str) -> None:
        """Before a history had commands, commits with one package may have shared all results."""
        project = self._env.project
        for pair in self._sharing_commits:
            if point not in pair or not all(vcs.knows(project, commit) for commit in pair):
                continue
            if len({followed_commands.tree_at(project, commit) for commit in pair}) > 1:
                raise UserError(
                    f"{pair[0][:8]} and {pair[1][:8]} have shared their results since an earlier"
                    " run, as their package is the same. A command may tell them apart, and cannot"
                    " be stored for them. Compare them with `kernelwatch check A B -- COMMAND`."
                )

    @functools.cached_property
    def _sharing_commits(self) -> list[tuple[str, str]]:
        return [pair for run in self._known_runs() for pair in run.same.items()]

    def _measure_ring(self, ring: _PlannedRing, dates: Mapping[str, int]) -> Batch | None:
        cases: list[CaseProgress] = []
        profile_contents = {}
        if of_benchmarks := ring.part(of_commands=False):
            with tempfile.TemporaryDirectory() as scratch, passes.opened() as opened:
                profiles = _CProfileFiles(Path(scratch), are_wanted=self._options.profile)
                schedule = self._schedule(opened, of_benchmarks, profiles)
                self._run_with_progress_bar(schedule, ring)
                profile_contents = profiles.contents()
            cases += schedule.cases
        for command in progress_for_each_case(ring.part(of_commands=True)):
            if not self.is_interrupted:
                self._measure_command(command)
                cases.append(command)
        measured = tuple(one for case in cases for one in case.all_rings())
        if not measured:
            return None
        ids = [*(side.name for side in ring.selection), *ring.same]
        own_dates = {id: dates[id] for id in ids}
        run = Run(runs.RUN, runs.now(), self._setup, own_dates, measured, same=ring.same)
        self.runs.append(run)
        if self._options.is_saved:
            store.add(run, self._results)
        return Batch(run, cases, profile_contents)

    def _measure_command(self, command: CaseProgress) -> None:
        """What it has measured by the time of an error is kept, and the error told at the end."""
        known = self._known_runs()
        request = followed_commands.CommandsToMeasure(
            self._env.project,
            self._with_options(needs.COMMAND),
            self._axes([side.name for side in command.wanted], known),
            known,
            with_baseline=bool(command.targets_in_turns) and not self._options.quick,
            variables=self._env.env_vars,
        )
        try:
            with progress.shown() as show:
                followed_commands.measure(command, request, show)
        except KeyboardInterrupt:
            self.is_interrupted = True
        except UserError as error:
            if str(error) not in self.errors:
                self.errors.append(str(error))

    def _run_with_progress_bar(self, schedule: Schedule, ring: _PlannedRing) -> None:
        names = [self.short_name(side.name) for side in ring.selection]
        title = names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"
        try:
            with progress.run_progress(title, len(names), ring.later_points) as tell:
                schedule.run(tell)
        except KeyboardInterrupt:
            self.is_interrupted = True

    def _schedule(
        self, opened: passes.Passes, selection: _Selection, profiles: _CProfileFiles
    ) -> Schedule:
        times = _count_times(selection)
        plan = self._plan(times)
        if not self._has_stacks:
            return Schedule(opened, selection, plan, cprofile_file=profiles.path_for)
        known = self._known_runs()
        return Schedule(
            opened,
            selection,
            plan,
            baselines=self._baselines() if times and not plan.quick else None,
            stored=self._stored([side.name for side in selection], known),
            journal=self._journal(selection, known),
            cprofile_file=profiles.path_for,
        )

    def _plan(self, times: int) -> RoundPlan:
        if not self._has_stacks:
            return RoundPlan(quick=True)  # there is no other side to take turns with
        are_few = self._env.cases_were_chosen and times <= _FEW_TIMES
        return self._with_options(needs.CHOSEN if are_few else RoundPlan())

    def _with_options(self, plan: RoundPlan) -> RoundPlan:
        if fixed := settings.pairs():
            plan = dataclasses.replace(plan, fewest=fixed, most=fixed)
        factor = self._options.rounds
        return dataclasses.replace(
            plan,
            fewest=factor * plan.fewest,
            most=factor * plan.most,
            screening_rounds=factor * needs.SCREENING_ROUNDS,
            quick=self._options.quick,
        )

    def _baselines(self) -> Baselines:
        project = self._env.project
        configured = baselines.configured(project)
        if not self.runs:
            commands.announce(
                f"the baseline, {configured}, is timed as well, so that these times can be compared"
                " with those of other days"
            )
        return Baselines(
            self._env.side(configured),
            self._earlier_baseline,
            lambda side: baselines.at_point(project, side.name),
        )

    def _earlier_baseline(self, name: str) -> Side | None:
        """Its stack may be gone, and its row too."""
        if name in self._unusable_baselines:
            return None
        try:
            side: Side = self._env.side(name)
        except UserError as error:
            commands.announce(f"the earlier baseline {name} cannot be measured: {error}")
            self._unusable_baselines.add(name)
            return None
        return side

    def _stored(self, new: list[str], known: Sequence[Run]) -> Stored:
        rings = (ring for run in known for ring in run.rings)
        return Stored.from_rings(self._axes(new, known), rings)

    def _axes(self, new: list[str], known: Sequence[Run]) -> list[list[str]]:
        """The new points and the stored ones on each axis, the oldest first."""
        if manifest.load(self._env.project):
            return [new]  # a pack has no history
        repo = get_repo(self._conf)
        measured = set(new).union(*(run.dates for run in known))
        axes = []
        for branch in ("HEAD", *repo.releases.axes):
            axes.append([id for id in reversed(repo.get_branch_commits(branch)) if id in measured])
        if not set().union(*axes).issuperset(new):  # some are on another branch
            axes.append(new)
        return axes

    def _journal(self, selection: _Selection, known: Sequence[Run]) -> Journal | None:
        if self._options.profile or not self._options.is_saved:
            return None
        name = self._conditions_digest(selection, known)
        journal = Journal(self._env.project / ".asv/journals" / f"{name}.jsonl")
        self._journals.append(journal)
        return journal

    def _conditions_digest(self, selection: _Selection, known: Sequence[Run]) -> str:
        """A run is resumed only if nothing that a measurement depends on has changed."""
        code = files.digest(
            Path(self._conf.benchmark_dir),
            self._env.project / user_files.BACKENDS,
            runtime.package_dir("kernelwatch"),
        )
        sides = []
        for side, cases in selection.items():
            variables = {name: value for name, value in side.env.items() if name != "PATH"}
            sides.append((side.name, side.python, variables, [case.make for case in cases]))
        # A journal from before an `asv rm` would bring the removed rounds back.
        removals = [run.finished for run in known if run.removed]
        facts = (code, self._options, sides, machines.describe(), settings.conditions(), removals)
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _commits_with_the_same_code(project: Path, points: Sequence[PointToMeasure]) -> dict[str, str]:
    """Commits that leave the code under test alone, each with the one that is measured for it."""
    rows = releases.load(project)
    measured: dict[object, str] = {}
    has_commands = bool(command_entries.load(project))  # selected or not: all results are shared
    same = {}
    for point in points:
        if rows.find(point.id) or not (tree := vcs.tree_of(project, point.id)):
            continue
        seen_by_commands = followed_commands.tree_at(project, point.id) if has_commands else None
        work = (tree, seen_by_commands, tuple((case, case.targets) for case in point.cases))
        if work in measured:
            same[point.id] = measured[work]
        else:
            measured[work] = point.id
    return same


def _worth_trying(cases: list[Case]) -> list[Case]:
    """Without a GPU, screened suites would store thousands of times that there is none."""
    if hardware.detect().gpu:
        return cases
    return [case for case in cases if not (case.screen and case.needs_cuda)] or cases


def _dates_of_screened_points(known: Sequence[Run], cases: Sequence[Case]) -> dict[str, int]:
    """Of those at which any of these cases' benchmarks has been screened."""
    benchmarks = {target.benchmark for case in cases for target in case.targets}
    dates = {}
    for run in known:
        for ring in run.rings:
            if ring.stage is ScreenStage.SCREEN and ring.benchmark in benchmarks:
                dates.update({id: run.dates[id] for id in ring.points})
    return dates


def _count_times(selection: _Selection) -> int:
    """Those that this machine can measure."""
    has_gpu = bool(hardware.detect().gpu)
    here = {case for cases in selection.values() for case in cases}
    if not has_gpu:
        here = {case for case in here if not case.needs_cuda}
    return sum(target.is_time for case in here for target in case.targets)


def _suite_and_params(ring: Ring) -> tuple[str, Params]:
    return suite_of(ring.benchmark), ring.params
