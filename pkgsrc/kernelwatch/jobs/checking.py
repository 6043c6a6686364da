"""A whole check of two points: measuring, judging, bisecting and storing."""

from __future__ import annotations

import dataclasses
import datetime
import hashlib
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.analysis.paired import PairedCheck, Rules
from kernelwatch.analysis.sampling import Case
from kernelwatch.asv_plugin.history import History
from kernelwatch.asv_plugin.sampler import using
from kernelwatch.environments import interpreter, runtime
from kernelwatch.errors import UserError
from kernelwatch.jobs import bisection, conditions, explaining, scripts
from kernelwatch.measure import libraries
from kernelwatch.measure.record import Outcome
from kernelwatch.project import releases, vcs
from kernelwatch.project.releases import Overlay, Release
from kernelwatch.reporting import next_steps
from kernelwatch.results import accepted, axes, check_records, machines, points, provenance_diff
from kernelwatch.results.check_records import Check, Comparison, Side, Verdict

# Told after each pair: what is being compared, the benchmarks settled, and all of them.
Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Request:
    before: str  # as the user typed it
    after: str
    patterns: Sequence[str] = ()
    script: Path | None = None  # in place of the benchmarks
    holds: Sequence[Overlay] = ()  # packages that both sides get at one version
    bisect: bool = False
    explain: bool = False
    traces: Path | None = None  # a folder


class Checker:
    def __init__(
        self,
        project: Path,
        results: Path | None,
        request: Request,
        rules: Rules,
        progress: Progress,
    ) -> None:
        """Verdicts on the history's own points and benchmarks are stored under `results`."""
        self._project, self._request = project, request
        self._rules, self._progress = rules, progress
        self._script = scripts.read(request.script) if request.script else None
        compiles = not self._script or self._script.imports_pyg_helpers
        self._history = History(project, request.holds, compiles=compiles)
        self._machine = machines.describe()
        accepted.load(project)  # so that a damaged file costs no measurements
        self._ends = [self._history.resolve(name) for name in (request.before, request.after)]
        self._typed = dict(zip(self._ends, (request.before, request.after), strict=True))
        self._releases = releases.load(project)
        own = request.script or request.holds or any(map(runtime.is_interpreter, self._ends))
        self._is_of_history = vcs.is_history(project) and not own
        self._results = results if self._is_of_history else None
        if self._results:
            machines.check(self._machine, self._results)

    def check(self) -> Check:
        bisect, (before, after) = self._request.bisect, self._ends
        path = bisection.path_between(self._project, before, after) if bisect else self._ends
        for python in filter(runtime.is_interpreter, dict.fromkeys(self._ends)):
            interpreter.require_measurable(Path(python))
        with tempfile.TemporaryDirectory() as scratch:
            cases = self._cases(Path(scratch))
            check = self._compare(before, after, cases)
            tried = [case for case in check.cases if case.verdict is not Verdict.NOT_COMPARED]
            if not any(case.pairs for case in tried):
                why = ["raise --budget"] if tried else dict.fromkeys(c.note for c in check.cases)
                raise UserError(f"Nothing was compared: {'; '.join(why)}.")
            self._store(check)
            if self._request.explain or self._request.traces:
                sampler, traces = self._history.sampler(before, after), self._request.traces
                explained = explaining.explain(sampler, cases, check.cases, traces)
                check = dataclasses.replace(check, cases=explained)
                self._store(check)
            if bisect:
                check = self._bisect(check, path, cases)
                self._store(check)
        return check

    def _cases(self, scratch: Path) -> list[Case]:
        if self._script:
            sides = [
                (f"{word} ({self._label(point)})", self._history.runtime_of(point))
                for word, point in zip(("before", "after"), self._ends, strict=True)
            ]
            for _, side in sides:
                scripts.adapt(self._script, side)
            scripts.write_benchmarks(self._script, sides, scratch / "kernelwatch_scripts")
            self._history.use_benchmarks(scratch / "kernelwatch_scripts")
        cases = self._history.cases(self._ends, self._request.patterns)
        if not cases:
            raise UserError(f"No benchmark matches {' or '.join(self._request.patterns)}.")
        if self._script:
            # A user's own environment is measured as it is.
            held = (hold.library.module in libraries.PYG_HELPERS for hold in self._request.holds)
            sees_all = any(map(runtime.is_interpreter, self._ends)) or any(held)
            named = [libraries.ANY] if sees_all or self._script.imports_pyg_helpers else []
            preloaded = (*self._script.preloaded, *named)
            return [dataclasses.replace(case, libraries=preloaded) for case in cases]
        before, after = map(self._row, self._ends)
        return using(cases, after) if axes.of(before) == axes.of(after) else cases

    def _bisect(self, check: Check, path: list[str], cases: list[Case]) -> Check:
        def compare(before: str, after: str, wanted: Sequence[Comparison]) -> list[Comparison]:
            step = self._compare(before, after, _only(cases, {case.name for case in wanted}))
            self._store(step)
            return step.cases

        culprits = bisection.bisect(path, [c for c in check.cases if c.fails_the_gate], compare)
        named = [
            dataclasses.replace(c, first_bad=tuple(map(self._name, culprits.get(c.name, ()))))
            for c in check.cases
        ]
        return dataclasses.replace(check, cases=named)

    def _compare(self, before: str, after: str, cases: list[Case]) -> Check:
        stacks = [self._stack(point) for point in (before, after)]
        sampler = self._history.sampler(before, after)
        paired = PairedCheck(sampler, cases, self._rules, same_stack=stacks[0] == stacks[1])
        watch, started = conditions.Watch(), time.monotonic()
        title = f"{self._label(before)} → {self._label(after)}"

        def after_each_pair() -> None:
            watch.look()
            evidence = paired.evidence
            self._progress(title, sum(bool(found.settled) for found in evidence), len(evidence))

        after_each_pair()
        found = [self._with_sides(case, before, after) for case in paired.run(after_each_pair)]
        pairs = [pair for evidence in paired.evidence for pair in evidence.pairs]
        pairs = [pair for pair in pairs if all(s.outcome is Outcome.OK for s in pair)] or pairs
        was, now = (
            provenance_diff.in_brief(pair[at].provenance for pair in pairs) for at in (0, 1)
        )
        thresholds, moved = self._rules.thresholds, provenance_diff.packages(was, now)
        if self._is_of_history:
            found = accepted.apply(self._project, found, before, after, thresholds)
        return Check(
            Side(_id(before), self._name(before), was),
            Side(_id(after), self._name(after), now),
            self._machine,
            finished=f"{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S%f}Z",
            seconds=round(time.monotonic() - started, 1),
            settings={**vars(thresholds), "risk": self._rules.risk, "budget": self._rules.budget},
            warnings=watch.warnings(
                was,
                now,
                axis=axes.MAIN if stacks[0] == stacks[1] else axes.RELEASES,
                throttled=any(r.details.get("throttled") for pair in pairs for r in pair),
            ),
            cases=found,
            packages=[provenance_diff.change(key, was, now) for key in moved],
            tell_apart=self._holding(before, after, provenance_diff.holds(was, now)),
        )

    def _holding(self, before: str, after: str, holds: list[str]) -> str | None:
        request = self._request
        options = [word for pattern in request.patterns for word in ("-b", pattern)]
        if request.script:
            options = ["--script", str(request.script), *options]
        held = [*(hold.requirement for hold in request.holds), *holds]
        return (
            next_steps.check(self._name(before), self._name(after), options, held)
            if holds
            else None
        )

    def _with_sides(self, case: Comparison, before: str, after: str) -> Comparison:
        labels = {"before": self._label(before), "after": self._label(after)}
        note = re.sub(
            r"^(before|after),", lambda side: f"{side[1]} ({labels[side[1]]}),", case.note
        )
        return dataclasses.replace(case, note=note)

    def _row(self, point: str) -> Release | None:
        return self._releases.find(point)

    def _stack(self, point: str) -> Release | str:
        return point if runtime.is_interpreter(point) else self._row(point) or self._releases.pinned

    def _name(self, point: str) -> str:
        if release := self._row(point):
            return release.name
        return self._typed[point] if runtime.is_interpreter(point) else point

    def _label(self, point: str) -> str:
        return check_records.short(self._name(point))

    def _store(self, check: Check) -> None:
        if self._results:
            machines.register(check.machine, self._results)
            check_records.write(check, self._results)


def _id(point: str) -> str:
    if runtime.is_interpreter(point):
        return hashlib.sha1(ascii(point).encode(), usedforsecurity=False).hexdigest()
    return point


def _only(cases: list[Case], names: set[str]) -> list[Case]:
    narrowed = (
        dataclasses.replace(
            case,
            targets=tuple(
                t for t in case.targets if points.case_name(t.benchmark, case.params) in names
            ),
        )
        for case in cases
    )
    return [case for case in narrowed if case.targets]
