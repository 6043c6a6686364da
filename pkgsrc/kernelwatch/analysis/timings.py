"""Pairing a point's times with their baselines: which baseline, and how many pairs."""

from __future__ import annotations

import dataclasses
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kernelwatch.analysis import ratios
from kernelwatch.analysis.sampling import Case, RingSampler, Target, rings_of
from kernelwatch.measure.record import Reading
from kernelwatch.results import provenance_diff
from kernelwatch.results.points import ONE_SAMPLE, Point
from kernelwatch.results.runs import Params, Ring

_RETRIES = 3  # of pairs taken on a busy machine
_FIRST_CALLS_SHARE = 0.2  # of a case's time; as one sample a process, they would take all of it


@dataclass(frozen=True)
class Precision:
    fewest: int  # pairs
    most: int
    band: float  # pairs are added until the interval's ends lie within this factor of each other
    seconds: float  # or until a case has taken so long
    rounds: int  # over which the fewest pairs are spread, each with servers of its own
    further_rounds: int
    series_seconds: float  # of samples, by each side of a pair


PRESET = Precision(
    fewest=3, most=9, band=1.1, seconds=3, rounds=2, further_rounds=1, series_seconds=0.06
)
# For cases that are picked with -b.
CHOSEN = Precision(
    fewest=5, most=30, band=1.08, seconds=90, rounds=3, further_rounds=3, series_seconds=0.25
)


@dataclass(frozen=True)
class Known:
    """A baseline that a stored time of the case took turns with."""

    name: str
    fingerprint: str
    basis: str  # equal for those that rings connect


def known_baselines(points: Sequence[Point], target: Target, params: Params) -> list[Known]:
    tables = (point.tables.get(target.benchmark) for point in points)
    leading = (t.cells.get(params) for t in tables if t and t.version == target.version)
    cells = (cell for first in leading if first for cell in (first, *first.others))
    return [Known(*one, c.basis) for c in cells if c.pairing for one in c.pairing.baselines]


@dataclass
class Timing:
    """One time of one case, on its way to a ratio."""

    target: Target
    first: Reading  # from the process that checked the case
    known: Sequence[Known]
    candidates: list[str]  # the first is the baseline; each that cannot run the case is dropped
    rounds: list[tuple[Reading, dict[str, Reading]]] = field(default_factory=list)
    other: str | None = None  # an earlier baseline, which connects the new times to the stored
    failure: Reading | None = None  # of the point itself

    @property
    def sides(self) -> tuple[str, ...]:
        return (self.candidates[0], self.other) if self.other else (self.candidates[0],)

    @property
    def count(self) -> int:
        return len(self.rounds)

    def missing(self, precision: Precision) -> int:
        """How many of the fewest pairs it still lacks. Busy ones are retried a few times."""
        if not self.candidates:
            return 0
        busy = self.count - len(self._quiet(self.candidates[0]))
        retries = 0 if precision.fewest == precision.most else min(busy, _RETRIES)
        with_other = sum(self.other in others for _, others in self.rounds)
        return max(
            precision.fewest + retries - self.count,
            precision.fewest - with_other if self.other else 0,
            0,
        )

    def disagrees(self, precision: Precision) -> bool:
        if not self.candidates or self.count >= precision.most:
            return False
        found = (self._quiet(side) for side in self.sides)
        intervals = (ratios.of_rounds(rounds).interval(0.01) for rounds in found if len(rounds) > 1)
        return any(high / low > precision.band for low, _, high in intervals)

    def _quiet(self, side: str) -> list[tuple[tuple[float, ...], tuple[float, ...]]]:
        pairs = ((others[side], own) for own, others in self.rounds if side in others)
        quiet = (pair for pair in pairs if not any(one.details.get("busy") for one in pair))
        return [(_samples(baseline), _samples(own)) for baseline, own in quiet]

    def add(self, own: Reading, *baselines: Reading) -> None:
        if not own.value:
            self.failure = own if own.value is None and not own.outcome.skipped else None
            self.candidates.clear()
        elif not baselines[0].value:
            del self.candidates[0]
            self.rounds, self.other = [], None
        else:
            found = {n: one for n, one in zip(self.sides, baselines, strict=True) if one.value}
            self.rounds.append((own, found))
            if self.count == 1:
                self.other = self._unconnected(provenance_diff.fingerprint(baselines[0].provenance))
            elif self.other not in found:
                self.other = None

    def _unconnected(self, fingerprint: str) -> str | None:
        """The most used baseline whose times could not be compared with this one's."""
        bases = {old.basis for old in self.known if old.fingerprint == fingerprint}
        tried = {self.candidates[0], *(old.name for old in self.known if old.basis in bases)}
        apart = Counter(old.name for old in self.known if old.basis not in bases)
        return next((name for name, _ in apart.most_common() if name not in tried), None)

    def rings(self, point: str, params: Params) -> Iterator[Ring]:
        def checked(own: Reading) -> Reading:
            details = {**own.details, **self.first.details, "busy": own.details.get("busy")}
            return dataclasses.replace(own, details=details, provenance=self.first.provenance)

        rounds = [{**others, point: checked(own)} for own, others in self.rounds]
        rounds = rounds or [{point: self.first.with_details(**{ONE_SAMPLE: True})}]
        rounds += [{point: self.failure}] if self.failure else []
        baselines = [name for _, others in self.rounds for name in others]
        return rings_of(self.target, params, rounds, baselines)


def _samples(reading: Reading) -> tuple[float, ...]:
    return tuple(reading.samples) or (reading.value or 0,)


def candidates(configured: str, known: Sequence[Known], itself: str) -> list[str]:
    """A case that cannot run at the configured baseline keeps the first point where it ran."""
    used = Counter(one.name for one in known)
    return list(dict.fromkeys([configured, *(name for name, _ in used.most_common()), itself]))


class Rounds:
    """Takes the pairs of cases that share their libraries."""

    def __init__(
        self,
        sampler: RingSampler,
        point: str,
        timings: Mapping[Case, Sequence[Timing]],
        precision: Precision,
        after_each_pair: Callable[[], None] = lambda: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._sampler, self._point, self._timings = sampler, point, timings
        self._precision, self._after_each_pair, self._clock = precision, after_each_pair, clock
        self._spent = dict.fromkeys(timings, 0.0)
        self._random = random.Random(0)
        self._done = 0

    def take_round(self) -> None:
        """With the servers that are running now."""
        left = max(min(self._precision.rounds, self._precision.fewest - 1) - self._done, 1)
        order = [case for case in self._timings for _ in range(self._share(case, left))]
        self._random.shuffle(order)
        for case in order:
            self._pair(case)
            self._after_each_pair()
        self._done += 1

    def finish(self, libraries: Sequence[str]) -> None:
        while any(self._open(case) for case in self._timings):
            with self._sampler.fresh(libraries):
                self.take_round()

    def _share(self, case: Case, rounds_left: int) -> int:
        """Of this round's pairs. Where the pairs disagree, a case gets as many again."""
        timings = self._open(case)
        missing = max((timing.missing(self._precision) for timing in timings), default=0)
        taken = max((timing.count for timing in timings), default=0)
        return math.ceil(missing / rounds_left) or taken

    def _open(self, case: Case) -> list[Timing]:
        precision = self._precision
        has_rounds_left = self._done < precision.rounds + precision.further_rounds

        def affordable(timing: Timing) -> bool:
            share = _FIRST_CALLS_SHARE if "first_call" in timing.target.benchmark else 1
            return has_rounds_left and self._spent[case] < share * precision.seconds

        return [
            timing
            for timing in self._timings[case]
            if timing.missing(precision) or (affordable(timing) and timing.disagrees(precision))
        ]

    def _pair(self, case: Case) -> None:
        groups: dict[tuple[str, ...], list[Timing]] = {}
        for timing in self._open(case):
            groups.setdefault(timing.sides, []).append(timing)
        start = self._clock()
        for baselines, timings in groups.items():
            sides = [self._point, *baselines]
            # Each side starts in turn, since the first may find the machine in another state.
            shift = (timings[0].count + case.index) % len(sides)
            wanted = [timing.target for timing in timings]
            found = self._sampler.ring(case, wanted, sides[shift:] + sides[:shift])
            found = found[-shift:] + found[:-shift]
            for timing in timings:
                timing.add(*(side[timing.target] for side in found))
        self._spent[case] += self._clock() - start
