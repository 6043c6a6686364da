"""Measuring what asv has selected, in rings of points, and storing each as a run."""

from __future__ import annotations

import dataclasses
import hashlib
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asv.repo import get_repo

from kernelwatch.analysis import history
from kernelwatch.asv_plugin.cases import using
from kernelwatch.asv_plugin.environment import StackEnvironment
from kernelwatch.engine import batches, needs, passes
from kernelwatch.engine.baselines import Baselines
from kernelwatch.engine.cases import Case, Side
from kernelwatch.engine.journal import Journal
from kernelwatch.engine.needs import RoundPlan, Stored
from kernelwatch.engine.schedule import Schedule
from kernelwatch.engine.trials import CaseProgress
from kernelwatch.environments import runtime
from kernelwatch.errors import UserError
from kernelwatch.measure import hardware, settings
from kernelwatch.project import baselines, manifest, releases, user_files, vcs
from kernelwatch.reporting import progress
from kernelwatch.results import machines, runs, store
from kernelwatch.results.points import Params, Point, suite_of
from kernelwatch.results.runs import Ring, Run
from kernelwatch.system import commands, files

_FEW_TIMES = 30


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


@dataclass
class Batch:
    """A ring of points, once it has been measured."""

    run: Run
    trials: list[CaseProgress]
    profiles: dict[tuple[str, str], bytes]  # Python's, by point and benchmark


@dataclass
class Measurer:
    conf: Any
    env: Any
    setup: dict[str, Any]
    options: RunOptions
    runs: list[Run] = field(default_factory=list)  # with those of `--dry-run` and `--skip-save`
    errors: list[str] = field(default_factory=list)
    is_interrupted: bool = False
    _journals: list[Journal] = field(default_factory=list)
    _unusable: set[str] = field(default_factory=set)

    def known(self) -> list[Run]:
        stored = store.read(Path(self.conf.results_dir), self.setup["params"]["machine"])
        return [
            r
            for r in store.in_order([*stored, *self.runs])
            if r.environment == self.setup["env_name"]
        ]

    def points(self) -> list[Point]:
        """With all the evidence for the cases that it has measured, and without the others."""
        cases = {_case_of(ring) for run in self.runs for ring in run.rings}
        known = [
            dataclasses.replace(run, rings=tuple(r for r in run.rings if _case_of(r) in cases))
            for run in self.known()
        ]
        return history.points_of(known, store.definitions(Path(self.conf.results_dir)))

    def measure(self, requests: Sequence[PointToMeasure]) -> Iterator[Batch]:
        """The newest first. An interruption ends it, once that ring is stored."""
        by_id = {request.id: request for request in requests}
        if not isinstance(self.env, StackEnvironment):
            side = Side("", Path(self.env._executable), {**self.env.env_vars, "ASV": "true"})
            yield from self._ring({side: requests[0].cases}, by_id, {}, (0, 1))
            return
        project, same = self.env.project, self._same_code(requests)
        rows, ids = releases.load(project), [id for id in by_id if id not in same]
        pinned = runtime.stack_of(project, rows.pinned.id)
        done: set[str] = set()
        for ring in batches.rings_of_points(ids, lambda id: runtime.stack_of(project, id), pinned):
            selection = {}
            for id in reversed(ring):
                try:
                    selection[self.env.side(id)] = using(by_id[id].cases, rows.find(id))
                except UserError as error:
                    self.errors += [str(error)] * (str(error) not in self.errors)
            share = (len(done), len(ids))
            done.update(ring)
            if selection:
                yield from self._ring(
                    selection, by_id, {k: v for k, v in same.items() if v in ring}, share
                )
            if self.is_interrupted:
                return

    def finish(self) -> None:
        for journal in self._journals:
            journal.discard()

    def _same_code(self, requests: Sequence[PointToMeasure]) -> dict[str, str]:
        """Commits that leave the code under test alone, each with the one that stands for it."""
        project, first = self.env.project, dict[object, str]()
        rows, same = releases.load(project), {}
        for request in requests:
            if not rows.find(request.id) and (tree := vcs.tree_of(project, request.id)):
                key = (tree, tuple((case, case.targets) for case in request.cases))
                if first.setdefault(key, request.id) != request.id:
                    same[request.id] = first[key]
        return same

    def _ring(
        self,
        selection: dict[Side, list[Case]],
        requests: dict[str, PointToMeasure],
        same: dict[str, str],
        share: tuple[int, int],
    ) -> Iterator[Batch]:
        has_gpu, is_ours = bool(hardware.detect().gpu), isinstance(self.env, StackEnvironment)
        here = {c for cases in selection.values() for c in cases if has_gpu or not c.needs_cuda}
        times = sum(target.is_time for case in here for target in case.targets)
        plan, known = self._plan(times), self.known() if is_ours else []
        title = " to ".join(
            dict.fromkeys(
                self.name_of(side.name) for side in (next(iter(selection)), list(selection)[-1])
            )
        )
        with tempfile.TemporaryDirectory() as scratch, passes.opened() as opened:
            paths: dict[tuple[str, str], Path] = {}

            def cprofile_file(side: Side, case: Case) -> str | None:
                if not self.options.profile or not case.timeout:
                    return None
                path = paths.setdefault(
                    (side.name, case.targets[0].benchmark), Path(scratch, str(len(paths)))
                )
                return str(path)

            schedule = Schedule(
                opened,
                selection,
                plan,
                baselines=self._baselines() if is_ours and times and not plan.quick else None,
                stored=self._stored([side.name for side in selection], known) if is_ours else None,
                journal=self._journal(selection, known) if is_ours else None,
                cprofile_file=cprofile_file,
            )
            try:
                with progress.run_progress(
                    title, len(selection), share[1] - share[0] - len(selection)
                ) as tell:
                    schedule.run(tell)
            except KeyboardInterrupt:
                self.is_interrupted = True
            profiles = {key: path.read_bytes() for key, path in paths.items() if path.exists()}
        if rings := tuple(schedule.rings()):
            ids = [*(side.name for side in selection), *same]
            dates = {id: requests[id].date for id in ids}
            self.runs.append(run := Run(runs.RUN, runs.now(), self.setup, dates, rings, same=same))
            if self.options.is_saved:
                store.add(run, Path(self.conf.results_dir))
            yield Batch(run, schedule.trials, profiles)

    def name_of(self, id: str) -> str:
        row = releases.load(self.env.project).find(id) if id else None
        return row.name if row else id[:8] or self.env.name

    def _plan(self, times: int) -> RoundPlan:
        are_few = times <= _FEW_TIMES and getattr(self.env, "cases_were_chosen", False)
        plan = needs.CHOSEN if are_few else RoundPlan()
        fewest, most = (count, count) if (count := settings.pairs()) else (plan.fewest, plan.most)
        factor, quick = (
            self.options.rounds,
            self.options.quick or not isinstance(self.env, StackEnvironment),
        )
        return dataclasses.replace(plan, fewest=factor * fewest, most=factor * most, quick=quick)

    def _baselines(self) -> Baselines:
        project, configured = self.env.project, baselines.configured(self.env.project)
        if not self.runs:
            commands.announce(
                f"each time takes turns with the same case at the baseline, {configured}"
            )
        return Baselines(
            self.env.side(configured),
            self._baseline,
            lambda side: baselines.at_point(project, side.name),
        )

    def _baseline(self, name: str) -> Side | None:
        """An earlier baseline's stack may be gone, and its row too."""
        try:
            return None if name in self._unusable else self.env.side(name)
        except UserError as error:
            commands.announce(f"the earlier baseline {name} cannot be measured: {error}")
            self._unusable.add(name)
            return None

    def _stored(self, new: list[str], known: list[Run]) -> Stored:
        rings = defaultdict(list)
        for ring in (ring for run in known for ring in run.rings):
            rings[ring.benchmark, ring.version, ring.params].append(ring)
        if manifest.load(self.env.project):
            return Stored([new], rings)
        repo, ids = get_repo(self.conf), {*new, *(id for run in known for id in run.dates)}
        axes = (repo.get_branch_commits(axis) for axis in ("HEAD", *repo.releases.axes))
        order = [[id for id in reversed(axis) if id in ids] for axis in axes]
        elsewhere = [id for id in new if not any(id in axis for axis in order)]  # on another branch
        return Stored([*order, *([new] if elsewhere else [])], rings)

    def _journal(self, selection: dict[Side, list[Case]], known: list[Run]) -> Journal | None:
        if self.options.profile or not self.options.is_saved:
            return None
        project = self.env.project
        code = files.digest(
            Path(self.conf.benchmark_dir),
            project / user_files.BACKENDS,
            runtime.package_dir("kernelwatch"),
        )
        sides = [
            (
                s.name,
                s.python,
                {k: v for k, v in s.env.items() if k != "PATH"},
                [c.make for c in cases],
            )
            for s, cases in selection.items()
        ]
        conditions = (code, self.options, sides, machines.describe(), settings.conditions())
        # A journal from before an `asv rm` would bring the removed rounds back.
        removals = [run.finished for run in known if run.removed]
        name = hashlib.sha256(repr((conditions, removals)).encode()).hexdigest()[:16]
        self._journals.append(Journal(project / ".asv/journals" / f"{name}.jsonl"))
        return self._journals[-1]


def _case_of(ring: Ring) -> tuple[str, Params]:
    return suite_of(ring.benchmark), ring.params
