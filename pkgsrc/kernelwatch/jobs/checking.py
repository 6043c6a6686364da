"""A whole check of benchmarks at two points: measuring, judging, bisecting and storing."""

from __future__ import annotations

import dataclasses
import datetime
import hashlib
import re
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelwatch.asv_plugin import exporting
from kernelwatch.asv_plugin.cases import using
from kernelwatch.asv_plugin.history import AsvProject
from kernelwatch.engine import needs, passes
from kernelwatch.engine.cases import Case, Target
from kernelwatch.engine.schedule import Schedule
from kernelwatch.engine.trials import CaseProgress
from kernelwatch.environments import interpreter, runtime
from kernelwatch.errors import UserError
from kernelwatch.jobs import bisection, check_results, conditions, explaining
from kernelwatch.measure.record import Outcome
from kernelwatch.project import releases, vcs
from kernelwatch.project.releases import Overlay, Release
from kernelwatch.reporting import next_steps
from kernelwatch.reporting.text import listed
from kernelwatch.results import accepted, axes, machines, points, provenance_diff, runs, store
from kernelwatch.results.quantities import Quantity, Thresholds
from kernelwatch.results.runs import Ring, Run
from kernelwatch.results.verdicts import Check, CheckedSide, Comparison, Verdict
from kernelwatch.system import commands

# Told after each ring: what is being compared, the benchmarks settled, and all of them.
Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Rules:
    thresholds: Thresholds
    risk: float | None  # for all of its intervals together, in place of that of each
    budget: float  # seconds


@dataclass(frozen=True)
class BenchmarkCheck:
    before: str  # as the user typed it
    after: str
    patterns: Sequence[str] = ()
    holds: Sequence[Overlay] = ()  # packages that both sides get at one version
    bisect: bool = False
    explain: bool = False
    traces: Path | None = None  # a folder


class Checker:
    def __init__(
        self,
        project: Path,
        results: Path | None,
        request: BenchmarkCheck,
        rules: Rules,
        progress: Progress,
    ) -> None:
        """Rounds of the history's own points and benchmarks join those under `results`."""
        self._project, self._request = project, request
        self._rules, self._progress = rules, progress
        self._history = AsvProject(project, request.holds)
        self._machine = machines.describe()
        accepted.load(project)  # so that a damaged file costs no measurements
        self._ends = [self._history.resolve(name) for name in (request.before, request.after)]
        self._typed = dict(zip(self._ends, (request.before, request.after), strict=True))
        self._releases = releases.load(project)
        own = request.holds or any(map(runtime.is_interpreter, self._ends))
        self._is_of_history = vcs.is_history(project) and not own
        is_stored = self._is_of_history and self._ends[0] != self._ends[1]
        self._results = results if is_stored else None
        self._runs: list[Run] = []
        if self._results:
            machines.check(self._machine, self._results)
            stored = store.read(self._results, self._machine["machine"])
            self._runs = [run for run in stored if run.environment == self._history.environment]

    def check(self) -> Check:
        bisect, (before, after) = self._request.bisect, self._ends
        path = bisection.path_between(self._project, before, after) if bisect else self._ends
        announce_downloads(self._project, self._ends)
        for python in filter(runtime.is_interpreter, dict.fromkeys(self._ends)):
            interpreter.require_measurable(Path(python))
        cases, explain = self._cases(), self._request.explain or bool(self._request.traces)
        check = self._compare(before, after, cases, (), explain=explain)
        if all(case.verdict is Verdict.NOT_COMPARABLE for case in check.cases):
            why = dict.fromkeys(case.note for case in check.cases)
            raise UserError(f"Nothing was compared: {'; '.join(why)}.")
        return self._bisect(check, path, cases) if bisect else check

    def _cases(self) -> list[Case]:
        cases = self._history.cases(self._ends, self._request.patterns)
        if not cases:
            raise UserError(f"No benchmark matches {' or '.join(self._request.patterns)}.")
        before, after = map(self._row, self._ends)
        return using(cases, after) if axes.axis_name(before) == axes.axis_name(after) else cases

    def _bisect(self, check: Check, path: list[str], cases: list[Case]) -> Check:
        def point(name: str) -> str:
            found = self._history.resolve(name)  # a patch release gets its row
            self._releases = releases.load(self._project)
            return found

        def compare(before: str, after: str, wanted: Sequence[Comparison]) -> list[Comparison]:
            patterns = list(map(pattern_of, wanted))
            return self._compare(point(before), point(after), cases, patterns).cases

        failing = [case for case in check.cases if case.fails_the_gate]
        path = bisection.with_patch_releases(self._project, path) if failing else path
        culprits = bisection.bisect(path, failing, compare)
        named = [
            dataclasses.replace(c, first_bad=tuple(map(self._name, culprits.get(c.name, ()))))
            for c in check.cases
        ]
        return dataclasses.replace(check, cases=named)

    def _compare(
        self,
        before: str,
        after: str,
        cases: list[Case],
        patterns: Sequence[str],
        *,
        explain: bool = False,
    ) -> Check:
        same_stack = self._stack(before) == self._stack(after)
        labels = (self._label(before), self._label(after))
        ids = (id_of(before), id_of(after) + " again" * (before == after))
        sides = [
            dataclasses.replace(self._history.side(point), name=id, library=None)
            for point, id in zip((before, after), ids, strict=True)
        ]
        with passes.opened() as opened:
            cases = _matching(cases, patterns)
            thresholds = self._thresholds(cases)
            plan = dataclasses.replace(
                needs.CHECK, budget=self._rules.budget, thresholds=thresholds
            )
            watch, started = conditions.LoadMonitor(), time.monotonic()
            schedule = Schedule(opened, dict.fromkeys(sides, cases), plan)
            targets = [(trial, target) for trial in schedule.trials for target in trial.targets]

            def tell(*_: float) -> None:
                watch.look()
                settled = sum(schedule.is_settled(*pair) for pair in targets)
                self._progress(" → ".join(labels), settled, len(targets))

            try:
                schedule.run(tell)
            finally:
                seconds, (was, now) = (
                    round(time.monotonic() - started, 1),
                    _origins(schedule.trials),
                )
                rings = list(schedule.rings())
                rings = check_results.blaming_the_code(rings, ids) if same_stack else rings
                warnings = watch.warnings(
                    was,
                    now,
                    axis=axes.MAIN if same_stack else axes.RELEASES,
                    throttled=any(
                        s.reading.details.get("throttled") for r in rings for s in r.sides
                    ),
                )
                self._add(rings, (before, after), {"seconds": seconds, "warnings": warnings})
            found = check_results.verdicts(schedule, self._runs, ids, labels, thresholds)
            if changed := {
                pattern_of(case) for case in found if explain and explaining.has_operators(case)
            }:
                profiles = explaining.profiles(
                    opened, _matching(cases, changed), sides, self._request.traces
                )
                self._add(list(profiles), (before, after), {})
                found = check_results.verdicts(schedule, self._runs, ids, labels, thresholds)
        found = check_results.with_known_findings(found, was, now)
        axis = row.axis if (row := self._row(after)) else None
        moved = provenance_diff.packages(was, now, axis)
        if self._is_of_history:
            found = accepted.apply(self._project, found, before, after, thresholds)
        risk = self._rules.risk or self._rules.thresholds.risk
        return Check(
            CheckedSide(id_of(before), self._name(before), was),
            CheckedSide(id_of(after), self._name(after), now),
            self._machine,
            finished=f"{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S%f}Z",
            seconds=seconds,
            settings={**thresholds.rises, "risk": risk, "budget": self._rules.budget},
            warnings=warnings,
            cases=found,
            packages=[provenance_diff.change(key, was, now) for key in moved],
            tell_apart=self._holding(before, after, provenance_diff.holds(was, now, axis)),
            needed_budget=check_results.needed_budget(found, max(seconds, self._rules.budget)),
        )

    def _thresholds(self, cases: Sequence[Case]) -> Thresholds:
        """Bonferroni's rule shares a risk for the whole check among the times that can run here."""
        if not self._rules.risk:
            return self._rules.thresholds
        here = (case for case in cases if self._machine["gpu"] != "none" or not case.needs_cuda)
        count = sum(
            not Quantity.from_unit(t.unit).repeatable for case in here for t in case.targets
        )
        return dataclasses.replace(self._rules.thresholds, risk=self._rules.risk / max(count, 1))

    def _add(self, rings: list[Ring], ends: tuple[str, str], notes: dict[str, Any]) -> None:
        if not rings:
            return
        dates = {point: self._history.date_of(point) for point in ends if self._results}
        setup = self._history.setup(self._machine)
        self._runs.append(
            run := Run(runs.CHECK, runs.now(), setup, dates, tuple(rings), notes=notes)
        )
        if self._results:
            store.add(run, self._results)
            exporting.refresh(self._results, run.machine)

    def _holding(self, before: str, after: str, holds: list[str]) -> str | None:
        request = self._request
        options = [word for pattern in request.patterns for word in ("-b", pattern)]
        held = [*(hold.requirement for hold in request.holds), *holds]
        ends = (self._name(before), self._name(after))
        return next_steps.check(*ends, options, held) if holds else None

    def _row(self, point: str) -> Release | None:
        return self._releases.find(point)

    def _stack(self, point: str) -> Release | str:
        return point if runtime.is_interpreter(point) else self._row(point) or self._releases.pinned

    def _name(self, point: str) -> str:
        if release := self._row(point):
            return release.name
        return self._typed[point] if runtime.is_interpreter(point) else point

    def _label(self, point: str) -> str:
        return runs.short(self._name(point))


def _origins(trials: Sequence[CaseProgress]) -> list[dict[str, str]]:
    """Of each side's numbers, or else of its failures."""
    found = []
    for side in trials[0].wanted:
        readings = [
            one[side]
            for t in trials
            for rounds in t.rounds.values()
            for one in rounds
            if side in one
        ]
        numbers = [reading for reading in readings if reading.outcome is Outcome.OK]
        found.append(
            provenance_diff.in_brief(reading.provenance for reading in numbers or readings)
        )
    return found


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


def pattern_of(case: Comparison) -> str:
    return f"^{re.escape(case.name)}$"


def matches(patterns: Collection[str], name: str) -> bool:
    return not patterns or any(re.search(pattern, name) for pattern in patterns)


def _matching(cases: list[Case], patterns: Collection[str]) -> list[Case]:
    def is_wanted(case: Case, target: Target) -> bool:
        return matches(patterns, points.case_name(target.benchmark, case.params))

    narrowed = (
        dataclasses.replace(case, targets=tuple(t for t in case.targets if is_wanted(case, t)))
        for case in cases
    )
    if found := [case for case in narrowed if case.targets]:
        return found
    raise UserError(f"No benchmark matches {' or '.join(patterns)}.")
