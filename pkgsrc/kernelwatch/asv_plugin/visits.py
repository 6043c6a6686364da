"""Measuring one point: each case is checked in a process of its own, and then paired."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from asv import util

from kernelwatch.analysis import timings
from kernelwatch.analysis.sampling import Case, Target, by_libraries, rings_of
from kernelwatch.analysis.timings import Known, Precision, Timing
from kernelwatch.asv_plugin import resuming
from kernelwatch.asv_plugin.sampler import Sampler
from kernelwatch.asv_plugin.servers import Report
from kernelwatch.measure import settings
from kernelwatch.measure.record import NO_CUDA, Outcome, Reading
from kernelwatch.results import points
from kernelwatch.results.journal import Journal
from kernelwatch.results.runs import Ring
from kernelwatch.system import commands


@dataclass(frozen=True)
class Baselines:
    configured: str
    itself: str  # the point, as a baseline
    known: Callable[[Target, Case], Sequence[Known]]
    prepare: Callable[[str], object]  # raises if its stack cannot be made
    precision: Precision


class Visit:
    """Without `baselines`, times are taken alone: once if `quick`, and else as a series.

    With a `library`, a case of users' code is dropped if it turns out not to import that module.
    """

    def __init__(
        self,
        sampler: Sampler,
        point: str,
        baselines: Baselines | None,
        journal: Journal | None,
        *,
        quick: bool,
        profile: bool,
        library: str | None,
    ) -> None:
        self._library = library
        self._sampler, self._point, self._baselines = sampler, point, baselines
        self._journal, self._quick, self._profile = journal, quick, profile
        self._reports: dict[Case, Report] = {}
        self._timings: dict[Case, list[Timing]] = {}
        self._finished: set[Case] = set()
        self._no_cuda: Reading | None = None  # found once, it holds for every CUDA case
        self._unusable: dict[str, bool] = {}

    def run(self, cases: Sequence[Case], tell: Callable[[int, int], None]) -> None:
        """`tell` is given the processes that are done, and all that are foreseen."""
        for libraries, group in by_libraries(cases).items():
            rounds = None
            with self._sampler.fresh(libraries):
                if self._baselines and any(t.timed for case in group for t in case.targets):
                    self._sampler.start([self._point, self._baselines.configured])
                for case in group:
                    self._check(case)
                    tell(*self._progress(cases))
                if self._baselines:
                    open_cases = {case: self._timings[case] for case in group}
                    rounds = timings.Rounds(
                        self,
                        self._point,
                        open_cases,
                        self._baselines.precision,
                        lambda: tell(*self._progress(cases)),
                    )
                    rounds.take_round()
            if rounds:
                rounds.finish(libraries)
            self._finished.update(group)

    def reports(self) -> dict[Case, Report]:
        """Of the cases that have been checked."""
        return self._reports

    def rings(self) -> Iterator[Ring]:
        """With the times as far as they have been paired."""
        for case, report in self._reports.items():
            paired = {timing.target: timing for timing in self._timings[case]}
            for target in case.targets:
                reading = report.readings[target.benchmark]
                if target in paired:
                    yield from paired[target].rings(self._point, case.params)
                    continue
                if self._quick and target.unit == "seconds":
                    reading = reading.with_details(**{points.ONE_SAMPLE: True})
                yield from rings_of(target, case.params, [{self._point: reading}])

    @contextlib.contextmanager
    def fresh(self, libraries: Sequence[str]) -> Iterator[None]:
        with self._sampler.fresh(libraries):
            yield

    def ring(
        self, case: Case, wanted: Sequence[Target], sides: Sequence[str]
    ) -> list[dict[Target, Reading]]:
        usable = [side for side in sides if not self._is_unusable(side)]

        def measure() -> list[dict[str, Reading]]:
            found = self._sampler.ring(case, wanted, usable)
            return [{target.benchmark: r for target, r in side.items()} for side in found]

        name = f"{_name(case, wanted)} at {usable}"
        found = iter(resuming.journalled(self._journal, name, measure))
        absent = Reading(outcome=Outcome.NOT_INSTALLED)
        by_side = [next(found) if side in usable else {} for side in sides]
        return [{t: side.get(t.benchmark, absent) for t in wanted} for side in by_side]

    def _is_unusable(self, side: str) -> bool:
        """An earlier baseline's stack may be gone, and its row too."""
        assert self._baselines
        if side not in self._unusable:
            self._unusable[side] = False
            if side not in (self._point, self._baselines.configured, self._baselines.itself):
                commands.announce(f"some times were paired with {side}, so that is measured too")
                try:
                    self._baselines.prepare(side)
                except util.UserError as error:
                    commands.announce(f"{side} cannot be measured: {error}")
                    self._unusable[side] = True
        return self._unusable[side]

    def _check(self, case: Case) -> None:
        report = self._first_process(case)
        self._timings[case] = []
        if self._is_unrelated(case, report):
            return
        for target in case.targets:
            reading = report.readings[target.benchmark]
            if reading.reason == NO_CUDA:
                self._no_cuda = reading
            if self._baselines and target.timed and reading.outcome is Outcome.OK:
                known = list(self._baselines.known(target, case))
                candidates = timings.candidates(
                    self._baselines.configured, known, self._baselines.itself
                )
                self._timings[case].append(Timing(target, reading, known, candidates))
        self._reports[case] = report

    def _is_unrelated(self, case: Case, report: Report) -> bool:
        """A plain benchmark does not tell what it imports, and a failure may be the import's."""
        if not self._library or self._library in case.uses or not self._sampler.is_suite(case):
            return False
        return all(
            self._library not in r.provenance and (r.value is not None or r.reason == NO_CUDA)
            for r in report.readings.values()
        )

    def _first_process(self, case: Case) -> Report:
        if self._is_skipped(case):
            assert self._no_cuda
            return Report({target.benchmark: self._no_cuda for target in case.targets})
        will_be_paired = self._baselines and any(target.timed for target in case.targets)
        flags = [settings.VERIFY]
        if self._quick or will_be_paired:
            flags.append(settings.ONE_SAMPLE)
        if will_be_paired:  # no time of this process is kept, so the profiler disturbs none
            flags.append(settings.PROFILE)
        fresh: list[Report] = []

        def measure() -> list[dict[str, Reading]]:
            fresh.append(self._sampler.alone(case, self._point, flags, profile=self._profile))
            return [fresh[0].readings]

        journal = None if self._profile else self._journal
        (readings,) = resuming.journalled(journal, _name(case, case.targets), measure)
        return fresh[0] if fresh else Report(readings)

    def _is_skipped(self, case: Case) -> bool:
        return self._no_cuda is not None and case.needs_cuda

    def _progress(self, cases: Sequence[Case]) -> tuple[int, int]:
        """In processes. Until a case's pairs agree, it is expected to need half as many again."""
        done = left = 0
        for case in cases:
            if self._is_skipped(case):
                continue
            own = self._timings.get(case)
            pairs = max((timing.count for timing in own or ()), default=0)
            done, left = done + (own is not None) + 2 * pairs, left + (own is None)
            if not self._baselines or case in self._finished:
                continue
            precision = self._baselines.precision
            if own is None:
                left += 3 * precision.fewest * any(target.timed for target in case.targets)
            elif any(t.missing(precision) or t.disagrees(precision) for t in own):
                left += max(3 * precision.fewest - 2 * pairs, 2)
        return done, done + left


def _name(case: Case, targets: Sequence[Target]) -> str:
    return points.case_name(" ".join(target.benchmark for target in targets), case.params)
