"""Pairing a point's times with their baselines: which baseline, and how many pairs."""

from __future__ import annotations

import hashlib
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from kernelwatch.analysis import ratios
from kernelwatch.analysis.ratios import Ratio
from kernelwatch.analysis.sampling import Case, RingSampler, Target
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.results import pairings, references
from kernelwatch.results.pairings import Bridge, Pairing

_RETRIES = 3  # of pairs taken on a busy machine
_FIRST_CALLS_SHARE = 0.2  # of a case's time; as one sample a process, they would take all of it
_BUSY_REACH = 1.5  # the least factor between a busy time and the ends of its interval
# Both sides of a pair share these, so they do not tell one baseline from another.
_SHARED = ("kernel", "driver", "sdk", "harness")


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


def fingerprint(provenance: Mapping[str, str]) -> str:
    own = {key: value for key, value in provenance.items() if key not in _SHARED}
    own["python"] = own.get("python", "").rpartition(".")[0]  # a stack takes any patch release
    return hashlib.sha256(repr(sorted(own.items())).encode()).hexdigest()[:8]


@dataclass(frozen=True)
class Pair:
    ratio: Ratio
    seconds: float
    baseline_seconds: float
    busy: bool


@dataclass
class Timing:
    """One time of one case, on its way to a ratio."""

    target: Target
    first: Reading  # from the process that checked the case
    known: Sequence[Pairing]  # of this case on this machine
    candidates: list[str]  # the first is the baseline; each that cannot run the case is dropped
    appended_to: Pairing | None = None  # the point's stored pairs, with `--append-samples`
    pairs: list[Pair] = field(default_factory=list)
    fingerprint: str = ""
    other: str | None = None  # an earlier baseline to build a bridge to
    to_other: list[Ratio] = field(default_factory=list)
    other_fingerprint: str = ""
    failure: Reading | None = None  # of the point itself
    throttled: bool = False
    number: int = 1  # calls a sample

    @property
    def sides(self) -> tuple[str, ...]:
        return (self.candidates[0], self.other) if self.other else (self.candidates[0],)

    def missing(self, precision: Precision) -> int:
        """How many of the fewest pairs it still lacks. Busy ones are retried a few times."""
        if self.failure or not self.candidates:
            return 0
        busy = sum(pair.busy for pair in self.pairs)
        retries = 0 if precision.fewest == precision.most else min(busy, _RETRIES)
        lacking = precision.fewest + retries - len(self.pairs)
        return max(lacking, precision.fewest - len(self.to_other) if self.other else 0, 0)

    def disagrees(self, precision: Precision) -> bool:
        clean = [pair.ratio for pair in self.pairs if not pair.busy]
        if self.failure or len(clean) < 2 or len(self.pairs) >= precision.most:
            return False
        intervals = (ratios.estimate(found) for found in (clean, self.to_other) if len(found) > 1)
        return any(high / low > precision.band for low, _, high in intervals)

    def add(self, own: Reading, baseline: Reading, other: Reading | None = None) -> None:
        if not own.value:
            if not own.outcome.skipped and own.outcome is not Outcome.OK:
                self.failure = own
            self.candidates.clear()
            return
        if not baseline.value:
            del self.candidates[0]
            self.pairs, self.to_other, self.other, self.fingerprint = [], [], None, ""
            return
        busy = bool(own.details.get("busy") or baseline.details.get("busy"))
        self.pairs.append(Pair(ratios.of_pair(baseline, own), own.value, baseline.value, busy))
        self.number = own.number
        self.throttled |= bool(own.details.get("throttled"))
        if other and other.value:
            self.to_other.append(ratios.of_pair(other, baseline))
            self.other_fingerprint = fingerprint(other.provenance)
        elif other:
            self.other, self.to_other = None, []
        if not self.fingerprint:
            self.fingerprint = fingerprint(baseline.provenance)
            self.other = self._unbridged()

    def _unbridged(self) -> str | None:
        """The most used baseline whose times could not be compared with this one's."""
        scales = {old.scale for old in self.known if old.fingerprint == self.fingerprint}
        tried = {self.candidates[0], *(bridge.baseline for bridge in self._bridges())}
        apart = Counter(old.baseline for old in self.known if old.scale not in scales)
        return next((name for name, _ in apart.most_common() if name not in tried), None)

    def _bridges(self) -> list[Bridge]:
        """Each new time repeats them, so that they outlive any point that is measured again."""
        own = (old for old in self.known if old.fingerprint == self.fingerprint)
        return list(dict.fromkeys(bridge for old in own for bridge in old.bridges))

    def reading(self) -> Reading:
        if self.failure:
            return self.failure
        if len(self.pairs) < 2 or not self.candidates:
            return self.first.with_details(one_sample=True)
        pairing = references.adopt(self._pairing(), self.known)
        details = {**self.first.details, pairings.KEY: pairing.encode()}
        if self.throttled:
            details["throttled"] = True
        return Reading(
            pairing.seconds,
            samples=[ratio * pairing.reference for ratio in pairing.ratios],
            number=self.number,
            details=details,
            provenance=self.first.provenance,
        )

    def _pairing(self) -> Pairing:
        pairs = list(self.pairs)
        if (old := self.appended_to) and old.fingerprint == self.fingerprint:
            stored = zip(old.ratios, old.times, old.baseline_times, strict=True)
            pairs += [Pair(Ratio(ratio), own, base, old.busy) for ratio, own, base in stored]
        clean = [pair for pair in pairs if not pair.busy]
        busy = len(clean) < 2
        pairs = pairs if busy else clean
        low, ratio, high = ratios.estimate([pair.ratio for pair in pairs])
        if busy:
            low, high = min(low, ratio / _BUSY_REACH), max(high, ratio * _BUSY_REACH)
        bridges = self._bridges()
        if self.other and len(self.to_other) > 1:
            factor = _short(ratios.estimate(self.to_other)[1])
            bridges.append(Bridge(self.other, self.other_fingerprint, factor))
        baseline_times = tuple(_short(pair.baseline_seconds) for pair in pairs)
        return Pairing(
            baseline=self.candidates[0],
            fingerprint=self.fingerprint,
            ratio=_short(ratio),
            interval=(_short(low), _short(high)),
            ratios=tuple(_short(pair.ratio.value) for pair in pairs),
            times=tuple(_short(pair.seconds) for pair in pairs),
            baseline_times=baseline_times,
            reference=references.careful(baseline_times),
            scale=self.fingerprint,
            busy=busy,
            bridges=tuple(bridges),
        )


def _short(value: float) -> float:
    return float(f"{value:.5g}")


def candidates(configured: str, known: Sequence[Pairing], itself: str) -> list[str]:
    """A case that cannot run at the configured baseline keeps the first point where it ran."""
    used = Counter(pairing.baseline for pairing in known)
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
        taken = max((len(timing.pairs) for timing in timings), default=0)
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
            shift = (len(timings[0].pairs) + case.index) % len(sides)
            wanted = [timing.target for timing in timings]
            found = self._sampler.ring(case, wanted, sides[shift:] + sides[:shift])
            found = found[-shift:] + found[:-shift]
            for timing in timings:
                timing.add(*(side[timing.target] for side in found))
        self._spent[case] += self._clock() - start
