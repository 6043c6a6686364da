"""The record of what has been measured of one case so far, and the rings that are stored of it.

The schedule writes to a `CaseProgress`, and the criteria of `needs.py` read it. A case is first run
*alone* on each side. That verifies its result and gives the numbers that repeat, such as memory.
Its times then come from rounds in turns. The one sample that a time had alone is stored only if no
round follows.
"""

from __future__ import annotations

import dataclasses
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

from kernelwatch.engine.cases import Case, CaseKind, Side, Target
from kernelwatch.engine.passes import Report
from kernelwatch.measure.record import NO_CUDA, PROFILE, Outcome, Reading
from kernelwatch.results import provenance_diff, runs
from kernelwatch.results.runs import Ring, ScreenStage

RoundReadings = dict[Side, Reading]

# Details of a reading that describe its round. They are stored with the ring, and not the side.
_BUSY = "busy"  # other work disturbed it
_SERIES = "series"  # a mark that all times which shared their turns have
_RIVALS = "rivals"  # the number of cases in its ring
_STAGE = "stage"  # its part in a screen
_THROTTLED = "throttled"  # a GPU lowered its clock; stored with the side, if any round has it

_MOST_CRASHES = 2  # after which a side leaves. Any other failure would only come again


class Separation(Enum):
    """How far a case must be kept apart for its processes to fit the memory."""

    NONE = "shares a ring with its rivals"
    FROM_RIVALS = "has a ring of its own"
    OF_SIDES = "runs on one side at a time"


@dataclass(frozen=True)
class Footprint:
    """The memory that a case's process took when it ran alone on one side."""

    bytes: int
    gpu_share: float


@dataclass(frozen=True)
class SuspectedChange:
    """A time that looks different at two points."""

    target: Target
    before: str
    after: str


@dataclass(frozen=True)
class Sighting:
    """The last time that a change was seen by the workers that found it."""

    worker_generation: int
    rounds: int  # that its sides had had by then


@dataclass(frozen=True)
class _RingKey:
    """Rounds that agree in all of these are stored as one ring."""

    sides: tuple[Side, ...]
    is_busy: bool
    methods: tuple[str, ...]
    stage: ScreenStage | None


@dataclass(eq=False)
class CaseProgress:
    case: Case
    wanted: dict[Side, tuple[Target, ...]]  # the points in their order, and then the baselines
    is_screened: bool = False
    # Each round's readings, failures included. For what takes no turns, each run alone is a round.
    rounds: dict[Target, list[RoundReadings]] = field(default_factory=lambda: defaultdict(list))
    # How many of those are only a further ring of the round before, as a user's command can have.
    further_rings: Counter[Target] = field(default_factory=Counter)
    # The times from the runs alone, which have the details and provenance of a verified result.
    verified: dict[tuple[Target, Side], Reading] = field(default_factory=dict)
    outputs: dict[Side, str] = field(default_factory=dict)  # what it has printed

    worker_generation: int = 0  # how often the workers have been replaced
    sightings: dict[SuspectedChange, Sighting] = field(default_factory=dict)

    footprints: dict[Side, Footprint] = field(default_factory=dict)
    heap_bytes: dict[Side, int] = field(default_factory=dict)  # grown in its first run alone
    separation: Separation = Separation.NONE
    outgrows_kept_heap: bool = False  # on some side; then none keeps it, so that they stay alike

    seconds_alone: float | None = None  # of its last pass alone, on all sides; None before any
    seconds_in_rounds: float = 0.0
    last_round_seconds: float = 0.0

    @property
    def targets(self) -> list[Target]:
        """Those that are wanted on any side."""
        return list(dict.fromkeys(target for some in self.wanted.values() for target in some))

    @property
    def targets_in_turns(self) -> list[Target]:
        return [target for target in self.targets if self.takes_turns(target)]

    def takes_turns(self, target: Target) -> bool:
        if target.metric.is_first_call and self.case.has_one_first_call:
            return False
        return target.is_time

    @property
    def keeps_heap(self) -> bool:
        """Whether its processes hold on to freed memory. `measure/heap.py` says why they would."""
        if self.case.needs_cuda or self.outgrows_kept_heap:
            return False
        return self.case.kind is CaseKind.BUILT_IN

    @property
    def usual_heap_bytes(self) -> int:
        """One size for all sides, so that they stay alike."""
        return statistics.median_low(self.heap_bytes.values() or [0])

    def live_sides(self, target: Target) -> list[Side]:
        """Those that can still give a number."""
        return [
            side
            for side, targets in self.wanted.items()
            if target in targets and not self._has_left(target, side)
        ]

    def _has_left(self, target: Target, side: Side) -> bool:
        readings = [one_round[side] for one_round in self.rounds[target] if side in one_round]
        failures = [reading.outcome for reading in readings if reading.value is None]
        crashes = failures.count(Outcome.CRASHED)
        has_lasting_failure = any(outcome is not Outcome.CRASHED for outcome in failures)
        return has_lasting_failure or crashes >= _MOST_CRASHES

    def has_run(self, target: Target, side: Side) -> bool:
        return (target, side) in self.verified or self.good_rounds(target, side) > 0

    def rounds_tried(self, target: Target) -> int:
        return len(self.rounds[target]) - self.further_rings[target]

    def good_rounds(self, target: Target, *sides: Side) -> int:
        """The number of rounds that count, and in which all of these sides gave a number."""
        fewest_sides = self._fewest_sides(target)
        count = 0
        for one_round in self.rounds[target]:
            working = _working_sides(one_round)
            if len(working) >= fewest_sides and all(side in working for side in sides):
                count += 1
        return count

    def rounds_in(self, stage: ScreenStage, target: Target, *sides: Side) -> list[RoundReadings]:
        """Those of one stage of a screen that count, and in which all of these gave a number."""
        fewest_sides = self._fewest_sides(target)
        found = []
        for one_round in self.rounds[target]:
            if not all(side in one_round and one_round[side].value is not None for side in sides):
                continue
            is_of_stage = one_round[sides[0]].details.get(_STAGE) is stage
            if is_of_stage and len(_working_sides(one_round)) >= fewest_sides:
                found.append(one_round)
        return found

    def _fewest_sides(self, target: Target) -> int:
        """For a round to count. A time means nothing without another beside it."""
        return 2 if self.takes_turns(target) else 1

    def want(self, side: Side, target: Target) -> None:
        self.wanted[side] = (*self.wanted.get(side, ()), target)

    def forget_times(self) -> None:
        """Those of its rounds so far. Their failures still count."""
        for target in self.targets_in_turns:
            failures_by_round = []
            for one_round in self.rounds[target]:
                failures = {side: one for side, one in one_round.items() if one.value is None}
                if failures:
                    failures_by_round.append(failures)
            self.rounds[target] = failures_by_round

    def record_alone(self, reports: Mapping[Side, Report], seconds: float) -> None:
        self.seconds_alone = seconds
        for side, report in reports.items():
            self.footprints[side] = Footprint(report.bytes, report.gpu_share)
            self.heap_bytes.setdefault(side, report.heap_bytes)
            self.outputs[side] = report.output
            if _ignores_the_library(self.case, side, report):
                del self.wanted[side]
        for target in self.targets:
            by_stage: dict[ScreenStage | None, RoundReadings] = defaultdict(dict)
            for side, report in reports.items():
                reading = report.readings.get(target.benchmark)
                if reading is None or side not in self.wanted:
                    continue
                if target.is_time and reading.value is not None:
                    self.verified[target, side] = reading
                else:
                    stage = self._stage_alone(report)
                    by_stage[stage][side] = _with_stage(reading, stage)
            self.rounds[target] += by_stage.values()

    def _stage_alone(self, report: Report) -> ScreenStage | None:
        if not self.is_screened:
            return None
        return ScreenStage.SCREEN if report.was_shared else ScreenStage.CONFIRMATION

    def record_round(
        self, reports: Mapping[Side, Report], seconds: float, cases: int, stage: ScreenStage | None
    ) -> None:
        """`cases` is the number of cases in the ring: this one and its rivals."""
        for target in self.targets:
            if not any(target.benchmark in report.readings for report in reports.values()):
                continue
            live = self.live_sides(target)
            one_round = {
                side: _with_stage(_with_rivals(report.readings[target.benchmark], cases), stage)
                for side, report in reports.items()
                if side in live
            }
            self.rounds[target].append(one_round)
        for side, report in reports.items():
            if not self.outputs.get(side):
                self.outputs[side] = report.output
        self.last_round_seconds = seconds
        self.seconds_in_rounds += seconds

    def record_readings(
        self, target: Target, readings: RoundReadings, *, is_sample: bool, is_further: bool
    ) -> None:
        """One ring of a command's round. A time that `is_sample` counts as if it had run alone."""
        live, one_round = self.live_sides(target), {}
        for side, reading in readings.items():
            if side not in live:
                continue
            is_time = target.is_time and reading.value is not None
            if is_time and not side.is_baseline:
                self.verified.setdefault((target, side), reading)
            if not (is_time and is_sample):
                one_round[side] = reading
        if one_round:
            self.rounds[target].append(one_round)
            if is_further:
                self.further_rings[target] += 1

    def all_rings(self) -> Iterator[Ring]:
        for target in self.targets:
            yield from self.rings(target)

    def rings(self, target: Target) -> Iterator[Ring]:
        """All that is to be stored of a target. A lone sample or a failure is a ring of one."""
        grouped = self._rounds_by_ring(target)
        for key, rounds in grouped.items():
            yield self._ring_from_rounds(target, key, rounds)
        in_a_ring = {side for key in grouped for side in key.sides}
        for (its_target, side), reading in self.verified.items():
            if its_target == target and side not in in_a_ring:
                yield self._lone_ring(target, side, dataclasses.replace(reading, one_sample=True))
        for one_round in self.rounds[target]:
            for side, reading in one_round.items():
                if reading.value is None and not side.is_baseline:
                    yield self._lone_ring(target, side, reading)

    def _rounds_by_ring(self, target: Target) -> dict[_RingKey, list[RoundReadings]]:
        grouped = defaultdict(list)
        stored_order = sorted(self.wanted, key=lambda side: not side.is_baseline)  # baselines first
        fewest_sides = self._fewest_sides(target)
        for one_round in self.rounds[target]:
            sides = tuple(sorted(_working_sides(one_round), key=stored_order.index))
            if len(sides) < fewest_sides or all(side.is_baseline for side in sides):
                continue
            is_busy = any(one_round[side].details.get(_BUSY) for side in sides)
            methods = tuple(one_round[side].method for side in sides)
            stage = one_round[sides[0]].details.get(_STAGE)
            grouped[_RingKey(sides, is_busy, methods, stage)].append(one_round)
        return grouped

    def _ring_from_rounds(self, target: Target, key: _RingKey, rounds: list[RoundReadings]) -> Ring:
        stored_sides = []
        for side in key.sides:
            readings = [one_round[side] for one_round in rounds]
            stored_sides.append(self._stored_side(target, side, readings))
        details = rounds[0][key.sides[0]].details
        rival_group = (details[_SERIES], details[_RIVALS]) if _RIVALS in details else None
        ring = self._ring(target, *stored_sides)
        return dataclasses.replace(ring, busy=key.is_busy, rival_group=rival_group, stage=key.stage)

    def _lone_ring(self, target: Target, side: Side, reading: Reading) -> Ring:
        details = {name: value for name, value in reading.details.items() if name != _STAGE}
        stored = runs.side_of(side.name, [dataclasses.replace(reading, details=details)])
        return self._ring(target, stored)

    def _ring(self, target: Target, *sides: runs.StoredSide) -> Ring:
        return Ring(target.benchmark, self.case.params, target.version, target.unit, sides)

    def _stored_side(self, target: Target, side: Side, readings: list[Reading]) -> runs.StoredSide:
        """Its first reading describes it, with what only the run alone has found out."""
        first, *later = readings
        verified = self.verified.get((target, side), first)
        first = dataclasses.replace(
            first,
            method=first.method or verified.method,
            details={} if side.is_baseline else _stored_details(verified, readings),
            provenance=verified.provenance,
        )
        its_fingerprint = fingerprint(first) if side.is_baseline else ""
        return runs.side_of(side.name, [first, *later], its_fingerprint)


def progress_for_each_case(selection: Mapping[Side, Sequence[Case]]) -> list[CaseProgress]:
    """Equal cases on several sides are one case, though each side may want other targets."""
    by_case: dict[Case, CaseProgress] = {}
    for side, cases in selection.items():
        for case in cases:
            if case not in by_case:
                by_case[case] = CaseProgress(case, wanted={})
            by_case[case].wanted[side] = case.targets
    return list(by_case.values())


def fingerprint(reading: Reading) -> str:
    """Two readings of a baseline are of the same thing if they agree in this."""
    facts = dict(reading.provenance)
    if reading.method:
        facts["method"] = reading.method
    return provenance_diff.fingerprint(facts)


def _working_sides(one_round: RoundReadings) -> list[Side]:
    return [side for side, reading in one_round.items() if reading.value is not None]


def _with_rivals(reading: Reading, cases: int) -> Reading:
    if cases > 1 and _SERIES in reading.details:
        return reading.with_details(**{_RIVALS: cases})
    return reading


def _with_stage(reading: Reading, stage: ScreenStage | None) -> Reading:
    return reading.with_details(**{_STAGE: stage}) if stage else reading


def _stored_details(verified: Reading, readings: list[Reading]) -> dict[str, object]:
    details = {**verified.details, **readings[0].details}
    for name in (_BUSY, _SERIES, _RIVALS, _STAGE):
        details.pop(name, None)
    if PROFILE in readings[-1].details:  # a screen takes one in its last round
        details[PROFILE] = readings[-1].details[PROFILE]
    if any(reading.details.get(_THROTTLED) for reading in readings):
        details[_THROTTLED] = True
    return details


def _ignores_the_library(case: Case, side: Side, report: Report) -> bool:
    """Whether a case on a library's axis has turned out not to import that library."""
    if not side.library or side.library in case.uses:
        return False
    if case.kind is CaseKind.PLAIN_BENCHMARK:
        return False  # its provenance does not tell
    for reading in report.readings.values():
        if side.library in reading.provenance:
            return False
        if reading.value is None and reading.reason != NO_CUDA:
            return False  # it may be the library's import that failed
    return True
