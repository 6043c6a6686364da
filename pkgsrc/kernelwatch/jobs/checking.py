"""A whole check of two points: measuring, judging, bisecting and storing."""

from __future__ import annotations

import dataclasses
import datetime
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from kernelwatch.analysis.paired import PairedCheck, Rules
from kernelwatch.analysis.sampling import Case
from kernelwatch.asv_plugin.history import History
from kernelwatch.errors import UserError
from kernelwatch.jobs import bisection, conditions
from kernelwatch.measure.record import Outcome
from kernelwatch.project import releases
from kernelwatch.results import accepted, check_records, machines, points, provenance_diff
from kernelwatch.results.check_records import Check, Comparison, Side, Verdict

# Told after each pair: what is being compared, the benchmarks settled, and all of them.
Progress = Callable[[str, int, int], None]


class Checker:
    def __init__(
        self, project: Path, results: Path | None, rules: Rules, progress: Progress
    ) -> None:
        """Verdicts are stored under `results`, if it is given."""
        self._project, self._results = project, results
        self._rules, self._progress = rules, progress
        self._history = History(project)
        self._releases = releases.load(project)
        self._machine = machines.describe()
        accepted.load(project)  # so that a damaged file costs no measurements
        if results:
            machines.check(self._machine, results)

    def check(self, before: str, after: str, patterns: Sequence[str], *, bisect: bool) -> Check:
        ends = [self._history.resolve(name) for name in (before, after)]
        path = bisection.path_between(self._project, *ends) if bisect else ends
        cases = self._history.cases(ends, patterns)
        if not cases:
            raise UserError(f"No benchmark matches {' or '.join(patterns)}.")
        check = self._compare(ends[0], ends[1], cases)
        tried = [case for case in check.cases if case.verdict is not Verdict.NOT_COMPARED]
        if not any(case.pairs for case in tried):
            why = "raise --budget" if tried else check.cases[0].note
            raise UserError(f"Nothing was compared: {why}.")
        self._store(check)
        if bisect:
            check = self._bisect(check, path, cases)
            self._store(check)
        return check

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
        stacks = [self._releases.find(point) or self._releases.pinned for point in (before, after)]
        same_stack = stacks[0] == stacks[1]
        sampler = self._history.sampler(before, after)
        paired = PairedCheck(sampler, cases, self._rules, same_stack=same_stack)
        watch, started = conditions.Watch(), time.monotonic()
        title = " → ".join(check_records.short(self._name(point)) for point in (before, after))

        def after_each_pair() -> None:
            watch.look()
            evidence = paired.evidence
            self._progress(title, sum(bool(found.settled) for found in evidence), len(evidence))

        after_each_pair()
        found = paired.run(after_each_pair)
        pairs = [pair for evidence in paired.evidence for pair in evidence.pairs]
        pairs = [pair for pair in pairs if all(side.outcome is Outcome.OK for side in pair)]
        old, new = (
            Side(
                point,
                self._name(point),
                provenance_diff.in_brief(pair[at].provenance for pair in pairs),
            )
            for at, point in enumerate((before, after))
        )
        thresholds = self._rules.thresholds
        return Check(
            old,
            new,
            self._machine,
            finished=f"{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S%f}Z",
            seconds=round(time.monotonic() - started, 1),
            settings={**vars(thresholds), "risk": self._rules.risk, "budget": self._rules.budget},
            warnings=watch.warnings(
                old.provenance,
                new.provenance,
                on_release_axis=not same_stack,
                throttled=any(r.details.get("throttled") for pair in pairs for r in pair),
            ),
            cases=accepted.apply(self._project, found, before, after, thresholds),
        )

    def _name(self, point: str) -> str:
        release = self._releases.find(point)
        return release.name if release else point

    def _store(self, check: Check) -> None:
        if self._results:
            machines.register(check.machine, self._results)
            check_records.write(check, self._results)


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
