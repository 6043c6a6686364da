"""A whole check of benchmarks on two sides or more: measuring, storing, judging and bisecting."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import os
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelwatch.asv_plugin import exporting, followed_commands
from kernelwatch.asv_plugin.cases import cases_for_release
from kernelwatch.asv_plugin.history import AsvProject
from kernelwatch.engine import needs, passes
from kernelwatch.engine.case_progress import progress_for_each_case
from kernelwatch.engine.cases import Case, Side
from kernelwatch.environments import activation, interpreter, moves, runtime
from kernelwatch.errors import UserError
from kernelwatch.jobs import bisection, check_rankings, check_results, explaining
from kernelwatch.jobs.check_rings import CheckRings, Progress
from kernelwatch.jobs.cures import CureSearch, Undoable
from kernelwatch.jobs.differences import Differences, SeenEnvironment
from kernelwatch.project import releases, vcs
from kernelwatch.project.releases import Overlay, Release
from kernelwatch.reporting import next_steps
from kernelwatch.reporting.text import listed
from kernelwatch.results import (
    accepted,
    axes,
    machines,
    points,
    provenance_diff,
    runs,
    store,
)
from kernelwatch.results.quantities import Quantity, Thresholds
from kernelwatch.results.runs import Ring, Run
from kernelwatch.results.verdicts import Check, CheckedSide, CheckReport, Comparison
from kernelwatch.system import commands


@dataclass(frozen=True)
class BenchmarkCheck:
    """What the user has asked for."""

    names: Sequence[str]  # of the sides, as typed
    thresholds: Thresholds
    budget: float  # seconds
    risk: float | None = None  # for all of its intervals together, in place of that of each
    patterns: Sequence[str] = ()
    holds: Sequence[Overlay] = ()  # packages that all sides get at one version
    bisect: bool = False
    explain: bool = False
    traces: Path | None = None  # a folder


@dataclass(frozen=True)
class _Contender:
    point: str  # a commit, a release or an interpreter, as `AsvProject` knows it
    name: str  # for people
    side: Side  # whose name is its id in the rings
    is_mixture: bool = False  # of two environments, in a bisection


@dataclass(frozen=True)
class _Measurement:
    contenders: Sequence[_Contender]
    rings: CheckRings
    thresholds: Thresholds


class Checker:
    def __init__(
        self, project: Path, results: Path | None, request: BenchmarkCheck, progress: Progress
    ) -> None:
        """Rounds of the history's own points and benchmarks join those under `results`."""
        self._project, self._request, self._progress = project, request, progress
        self._history = AsvProject(project, request.holds)
        self._machine = machines.describe()
        accepted.load(project)  # so that a damaged file costs no measurements
        self._points = [self._history.resolve(name) for name in request.names]
        self._typed = dict(zip(self._points, request.names, strict=True))
        self._releases = releases.load(project)
        is_users_own = request.holds or any(map(runtime.is_interpreter, self._points))
        self._is_of_history = vcs.is_history(project) and not is_users_own
        are_distinct = len(set(self._points)) == len(self._points)
        self._results = results if self._is_of_history and are_distinct else None
        self._runs: list[Run] = []
        self._mixtures = itertools.count(1)
        if self._results:
            machines.check(self._machine, self._results)
            stored = store.read(self._results, self._machine["machine"])
            self._runs = [run for run in stored if run.environment == self._history.environment]

    def check(self) -> CheckReport:
        first, *later = self._points
        paths = [self._path_to_bisect(first, point) for point in later]
        announce_downloads(self._project, self._points_with_stacks())
        for python in filter(runtime.is_interpreter, dict.fromkeys(self._points)):
            interpreter.require_measurable(Path(python))
        cases, explain = self._cases(), self._request.explain or bool(self._request.traces)
        measured = self._measure(self._contenders(self._points, cases), cases, explain=explain)
        checks = [self._check_of(measured, number) for number in range(1, len(self._points))]
        check_results.require_a_comparison(checks)
        ranking = check_rankings.ranked_sides(checks, lambda *pair: self._rows(measured, *pair))
        for at, (check, path) in enumerate(zip(checks, paths, strict=True)):
            if not self._request.bisect or not check.regressions():
                continue
            if path:
                checks[at] = self._with_first_bad(check, path, cases)
            else:
                ends = measured.contenders[0], measured.contenders[at + 1]
                checks[at] = self._with_cures(check, *ends, cases)
        return CheckReport(checks, ranking)

    def _points_with_stacks(self) -> list[str]:
        if not self._history.selects_only_commands(self._request.patterns):
            return self._points
        cases = self._cases()
        return [
            point
            for point in self._points
            if followed_commands.needs_stack(self._project, point, cases)
        ]

    def _path_to_bisect(self, before: str, after: str) -> list[str] | None:
        if not self._request.bisect:
            return None
        return bisection.path_between(self._project, before, after)

    def _cases(self) -> list[Case]:
        cases = self._history.cases(self._points, self._request.patterns, with_commands=True)
        if not cases:
            raise UserError(f"No benchmark matches {' or '.join(self._request.patterns)}.")
        rows = [self._row(point) for point in self._points]
        is_one_axis = len({axes.axis_name(row) for row in rows}) == 1
        return cases_for_release(cases, rows[-1]) if is_one_axis else cases

    def _contenders(self, chosen: Sequence[str], cases: Sequence[Case]) -> list[_Contender]:
        found: list[_Contender] = []
        for point in chosen:
            its_id = id_of(point)
            while any(other.side.name == its_id for other in found):
                its_id += " again"
            side = Side.by_name(its_id)
            if followed_commands.needs_stack(self._project, point, cases):
                side = dataclasses.replace(self._history.side(point), name=its_id, library=None)
            found.append(_Contender(point, self._name(point), side))
        return found

    def _measure(
        self, contenders: Sequence[_Contender], cases: list[Case], *, explain: bool = False
    ) -> _Measurement:
        """What was measured is stored even if the check is interrupted."""
        thresholds, sides = self._thresholds(cases), [one.side for one in contenders]
        stacks = [self._stack(one.point) for one in contenders]
        is_one_stack = all(stack == stacks[0] for stack in stacks)
        benchmarks = [case for case in cases if not case.is_command]
        with passes.opened() as opened:
            rings = CheckRings(
                opened,
                sides,
                benchmarks,
                thresholds,
                self._request.budget,
                is_one_stack=is_one_stack,
            )
            measured = _Measurement(contenders, rings, thresholds)
            try:
                title = " → ".join(runs.short(one.name) for one in contenders)
                rings.measure(title, self._progress)
                self._measure_commands(measured, [case for case in cases if case.is_command])
            finally:
                warnings = (text for n in range(1, len(sides)) for text in rings.warnings(n))
                notes = {"seconds": rings.seconds, "warnings": list(dict.fromkeys(warnings))}
                self._add_run(rings.rings(), contenders, notes)
            if explain:
                self._add_profiles(measured, benchmarks)
        return measured

    def _measure_commands(self, measured: _Measurement, cases: Sequence[Case]) -> None:
        """Those of commands.toml. Each has the check's budget for rounds that are not owed."""
        sides = {one.side: one.point for one in measured.contenders}
        plan = dataclasses.replace(
            needs.CHECK,
            fewest=needs.COMMAND.fewest,
            budget=self._request.budget,
            thresholds=measured.thresholds,
        )
        request = followed_commands.CommandsToMeasure(
            self._project,
            plan,
            order=list(itertools.combinations([side.name for side in sides], 2)),
            known=self._runs,
            with_baseline=False,
            points=sides,
            holds=self._request.holds,
        )
        for command in progress_for_each_case(dict.fromkeys(sides, cases)):
            measured.rings.schedule.adopt(command)
            began = time.monotonic()
            followed_commands.measure(
                command, request, lambda text, *_: self._progress(text, 0, len(cases))
            )
            measured.rings.seconds = round(measured.rings.seconds + time.monotonic() - began, 1)

    def _add_profiles(self, measured: _Measurement, cases: list[Case]) -> None:
        for later in range(1, len(measured.contenders)):
            changed = list(filter(explaining.has_operators, self._rows(measured, 0, later)))
            if to_profile := _only(cases, changed):
                found = measured.rings.profiles(to_profile, later, self._request.traces)
                self._add_run(found, measured.contenders, {})

    def _add_run(
        self, rings: list[Ring], contenders: Sequence[_Contender], notes: dict[str, Any]
    ) -> None:
        if not rings:
            return
        results = None if any(one.is_mixture for one in contenders) else self._results
        dates = {}
        if results:
            dates = {one.point: self._history.date_of(one.point) for one in contenders}
        setup = self._history.setup(self._machine)
        run = Run(runs.CHECK, runs.now(), setup, dates, tuple(rings), notes=notes)
        self._runs.append(run)
        if results:
            store.add(run, results)
            exporting.refresh(results, run.machine)

    def _rows(self, measured: _Measurement, before: int, after: int) -> list[Comparison]:
        old, new = measured.contenders[before], measured.contenders[after]
        ids, labels = (old.side.name, new.side.name), (runs.short(old.name), runs.short(new.name))
        schedule = measured.rings.schedule
        return check_results.verdicts(schedule, self._runs, ids, labels, measured.thresholds)

    def _check_of(self, measured: _Measurement, later: int) -> Check:
        before, after, rings = measured.contenders[0], measured.contenders[later], measured.rings
        was, now = rings.provenance(0), rings.provenance(later)
        thresholds, budget = measured.thresholds, self._request.budget
        cases = check_results.with_known_findings(self._rows(measured, 0, later), was, now)
        if self._is_of_history:
            cases = accepted.apply(self._project, cases, before.point, after.point, thresholds)
        row = self._row(after.point)
        axis = row.axis if row else None
        moved = provenance_diff.packages(was, now, axis)
        risk = self._request.risk or self._request.thresholds.risk
        return Check(
            CheckedSide(id_of(before.point), before.name, was),
            CheckedSide(id_of(after.point), after.name, now),
            self._machine,
            finished=check_results.time_stamp(),
            seconds=rings.seconds,
            settings={**thresholds.rises, "risk": risk, "budget": budget},
            warnings=rings.warnings(later),
            cases=cases,
            packages=[provenance_diff.change(key, was, now) for key in moved],
            tell_apart=self._holding(before, after, provenance_diff.holds(was, now, axis)),
            needed_budget=check_results.needed_budget(cases, max(rings.seconds, budget)),
        )

    def _with_first_bad(self, check: Check, path: list[str], cases: list[Case]) -> Check:
        def compare(before: str, after: str, wanted: Sequence[Comparison]) -> list[Comparison]:
            ends = [self._history.resolve(name) for name in (before, after)]
            self._releases = releases.load(self._project)  # a patch release has just got its row
            return self._rows(
                self._measure(self._contenders(ends, cases), _only(cases, wanted)), 0, 1
            )

        path = bisection.with_patch_releases(self._project, path)
        return bisection.with_first_bad(check, path, compare, self._name)

    def _with_cures(
        self, check: Check, before: _Contender, after: _Contender, cases: list[Case]
    ) -> Check:
        of_commands = {case.name for case in cases if case.is_command}
        regressions = [
            one for one in check.regressions() if points.suite_of(one.benchmark) not in of_commands
        ]
        if len(regressions) < len(check.regressions()):
            commands.announce("to bisect a command between environments, give it after --")
        if not regressions:
            return check
        differences = Differences(_seen(before, check.before), _seen(after, check.after))

        def compare(undone: Sequence[Undoable]) -> list[Comparison]:
            mixture = self._mixture(after, *differences.moves(undone))
            return self._rows(self._measure([before, mixture], _only(cases, regressions)), 0, 1)

        cures = CureSearch(differences, (), compare).cures_for(regressions)
        return dataclasses.replace(check, cures=cures, tell_apart=None)

    def _mixture(
        self, after: _Contender, borrowed: moves.Moves, installed: Sequence[Overlay]
    ) -> _Contender:
        side = AsvProject(self._project, [*self._request.holds, *installed]).side(after.point)
        env = borrowed.applied_to(dict(side.env))
        env["PYTHONPATH"] = os.pathsep.join([str(moves.startup_folder()), env["PYTHONPATH"]])
        its_id = f"{after.side.name} mixture {next(self._mixtures)}"
        side = dataclasses.replace(side, name=its_id, env=env, library=None)
        return _Contender(after.point, after.name, side, is_mixture=True)

    def _thresholds(self, cases: Sequence[Case]) -> Thresholds:
        """Bonferroni's rule shares a risk for the whole check among the times that can run here."""
        thresholds, risk = self._request.thresholds, self._request.risk
        if not risk:
            return thresholds
        here = (case for case in cases if self._machine["gpu"] != "none" or not case.needs_cuda)
        units = [target.unit for case in here for target in case.targets]
        count = sum(not Quantity.from_unit(unit).repeatable for unit in units)
        return dataclasses.replace(thresholds, risk=risk / max(count, 1))

    def _holding(self, before: _Contender, after: _Contender, holds: list[str]) -> str | None:
        if not holds:
            return None
        options = [word for pattern in self._request.patterns for word in ("-b", pattern)]
        held = [*(hold.requirement for hold in self._request.holds), *holds]
        return next_steps.check(before.name, after.name, options, held)

    def _row(self, point: str) -> Release | None:
        return self._releases.find(point)

    def _stack(self, point: str) -> Release | str:
        if runtime.is_interpreter(point):
            return point
        return self._row(point) or self._releases.pinned

    def _name(self, point: str) -> str:
        if release := self._row(point):
            return release.name
        return self._typed[point] if runtime.is_interpreter(point) else point


def _seen(contender: _Contender, checked: CheckedSide) -> SeenEnvironment:
    """A benchmark tells only of the libraries under test, in its provenance."""
    own = contender.side.env["PYTHONPATH"].split(os.pathsep)
    folders = [*own, *activation.layout_of(contender.side.python).module_folders]
    return SeenEnvironment(checked.provenance, folders, dict.fromkeys(checked.provenance, ""))


def announce_downloads(project: Path, points: Sequence[str]) -> None:
    stacks = (runtime.stack_to_make(project, point) for point in points)
    missing = {stack.folder: stack for stack in filter(None, stacks)}
    for stack in missing.values():
        stack.check_prerequisites()
    if rows := [stack.release for stack in missing.values()]:
        commands.announce(
            f"{listed([row.stack_name for row in rows])} will be downloaded, once: less than"
            f" the {sum(row.disk_gb for row in rows):g} GB that they take at most on the disk."
        )


def id_of(point: str) -> str:
    if runtime.is_interpreter(point):
        return hashlib.sha1(ascii(point).encode(), usedforsecurity=False).hexdigest()
    return point


def _only(cases: Sequence[Case], wanted: Collection[Comparison]) -> list[Case]:
    """Each with only those of its metrics."""
    names, found = {one.name for one in wanted}, []
    for case in cases:
        targets = [t for t in case.targets if points.case_name(t.benchmark, case.params) in names]
        if targets:
            found.append(dataclasses.replace(case, targets=tuple(targets)))
    return found
