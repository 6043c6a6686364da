"""From paired readings of one benchmark to a verdict. docs/verdicts.md explains the rules."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from kernelwatch.analysis import ratios
from kernelwatch.measure.record import UNCHECKED, Outcome, Reading
from kernelwatch.results.check_records import Comparison, Verdict
from kernelwatch.results.quantities import Quantity, floor_of

# The numbers of pairs at which a time is judged. Each look spends an equal part of the risk.
LOOKS = (4, 8, 12, 16, 24, 32, 48, 80, 160)
_TRIM = 0.15
_REPEATS = 2  # pairs that must agree on a repeatable number, or on a failure
_MOST_REPEATS = 4
_MOST_FAILURES = 4


def interval(logs: Sequence[float], risk: float) -> tuple[float, float, float]:
    """The low end, the estimate and the high end of a ratio, from the logarithms of its pairs.

    Tukey and McLaughlin's interval for a trimmed mean, so that a burst of load spoils one pair
    and not the case.
    """
    count = len(logs)
    cut = int(_TRIM * count)
    kept = np.sort(logs)[cut : count - cut]
    # SciPy's `trimmed_mean_ci` cannot trim nothing, and assumes that the trim is a whole number.
    winsorised = np.clip(logs, kept[0], kept[-1])
    error = math.sqrt(count * winsorised.var() / (len(kept) * (len(kept) - 1)))
    reach = -special.stdtrit(len(kept) - 1, risk / 2) * error
    ends = (kept.mean() - reach, kept.mean(), kept.mean() + reach)
    low, middle, high = (math.exp(max(-100, min(100, end))) for end in ends)
    return low, middle, high


@dataclass
class Evidence:
    benchmark: str
    params: tuple[str, ...]
    version: str | None
    unit: str
    factor: float  # the smallest ratio that matters
    risk: float  # of this benchmark's interval missing its true ratio at any look
    same_stack: bool  # then a library that goes missing is the fault of the code under test
    pairs: list[tuple[Reading, Reading]] = field(default_factory=list)
    settled: Comparison | None = None

    def add(self, before: Reading, after: Reading) -> None:
        self.pairs.append((before, after))
        self.settled = self._by_outcomes() or self._by_numbers(last=False)

    def conclude(self) -> Comparison:
        """When the time is up."""
        found = self.settled or self._by_numbers(last=True)
        assert found
        return found

    @property
    def suspect(self) -> bool:
        """It looks changed, so more pairs are likely to settle it."""
        logs = self._logs()
        if not logs:
            return bool(self.pairs)
        # A first pair or two may understate a slowdown.
        middle, bar = statistics.median(logs), math.log(self.factor)
        return middle > bar * (0.7 if len(logs) < LOOKS[1] else 1) or middle < -bar * (
            1 + (len(logs) < LOOKS[0])
        )

    def _numbers(self) -> list[tuple[float, float]]:
        floor = floor_of(self.unit) or -math.inf
        numbers = []
        for a, b in self.pairs:
            if a.value is not None and b.value is not None:
                least = max(a.floor or floor, b.floor or floor)
                numbers.append((max(a.value, least), max(b.value, least)))
        return numbers

    def _logs(self) -> list[float]:
        """Empty if any number is zero or negative, and so has no ratio."""
        numbers = self._numbers()
        if not all(min(pair) > 0 for pair in numbers):
            return []
        whole = [pair for pair in self.pairs if None not in (pair[0].value, pair[1].value)]
        return [
            math.log(ratios.of_pair(*pair).value if pair[0].details.get("in_turns") else b / a)
            for pair, (a, b) in zip(whole, numbers, strict=True)
        ]

    def _by_outcomes(self) -> Comparison | None:
        before, after = (
            [reading for reading in side if reading.outcome is not Outcome.OK]
            for side in zip(*self.pairs, strict=True)
        )
        if not before and not after:
            return None
        gap = (after or before)[-1]
        note = f"{gap.outcome.value}: {gap.reason}"
        certain = len(self.pairs) == len(before) == len(after)
        if certain and (gap.outcome.skipped or len(self.pairs) >= _REPEATS):
            return self._record(Verdict.NOT_COMPARED, f"on both sides, {note}")
        if gap.outcome is Outcome.NOT_INSTALLED and not self.same_stack:
            return self._record(Verdict.NOT_COMPARED, f"{'after' if after else 'before'}, {note}")
        if len(after) >= _REPEATS and not before:
            return self._record(Verdict.BROKEN, f"after, {note}")
        if len(before) == len(self.pairs) >= _REPEATS and not after:
            return self._record(Verdict.FIXED, f"before, {note}")
        if len(before) + len(after) >= _MOST_FAILURES and len(self.pairs) >= _MOST_FAILURES:
            return self._record(Verdict.INCONCLUSIVE, f"fails at times: {note}")
        return None

    def _by_numbers(self, *, last: bool) -> Comparison | None:
        numbers, logs = self._numbers(), self._logs()
        if Quantity.of(self.unit).repeatable or not logs:
            span = (math.exp(min(logs)), math.exp(max(logs))) if logs else None
            ratio = math.exp(statistics.median(logs)) if logs else None
            verdict = self._if_all_agree(numbers)
            ended = last or len(numbers) >= _MOST_REPEATS
        elif len(logs) in LOOKS or (last and len(logs) > LOOKS[0]):
            low, ratio, high = interval(logs, self.risk / (len(LOOKS) + 1))
            span, verdict = (low, high), self._from_interval(low, ratio, high)
            ended = last or len(logs) == LOOKS[-1]
        else:
            span, ratio, verdict, ended = None, math.exp(statistics.median(logs)), None, last

        note = ""
        if len(numbers) < len(self.pairs):
            failed = next(r for pair in self.pairs for r in pair if r.outcome is not Outcome.OK)
            note = f"at times {failed.outcome.value}: {failed.reason}"
            if verdict is Verdict.SAME:
                verdict, ended = None, True
        if not verdict and not ended:
            return None
        if not verdict and not note:
            note = "the time ran out" if last else "too noisy"
        return self._record(verdict or Verdict.INCONCLUSIVE, note, ratio, span)

    def _from_interval(self, low: float, ratio: float, high: float) -> Verdict | None:
        if low > 1 and ratio > self.factor:
            return Verdict.SLOWER
        if high < 1 and ratio < 1 / self.factor:
            return Verdict.FASTER
        return Verdict.SAME if 1 / self.factor < low and high < self.factor else None

    def _if_all_agree(self, numbers: list[tuple[float, float]]) -> Verdict | None:
        def judged(before: float, after: float) -> Verdict:
            if abs(after - before) <= (self.factor - 1) * min(abs(before), abs(after)):
                return Verdict.SAME
            return Verdict.SLOWER if after > before else Verdict.FASTER

        verdicts = {judged(*pair) for pair in numbers}
        needed = _REPEATS if verdicts == {Verdict.SAME} else _MOST_REPEATS
        return verdicts.pop() if len(verdicts) == 1 and len(numbers) >= needed else None

    def _record(
        self,
        verdict: Verdict,
        note: str,
        ratio: float | None = None,
        span: tuple[float, float] | None = None,
    ) -> Comparison:
        sides = [[pair[side].value for pair in self.pairs] for side in (0, 1)]
        values = [[value for value in side if value is not None] for side in sides]
        before, after = (statistics.median(side) if side else None for side in values)
        identity = (self.benchmark, self.params, self.version, self.unit)
        checked = not any(UNCHECKED in side.details for pair in self.pairs for side in pair)
        count = len(self.pairs)
        return Comparison(
            *identity, verdict, count, before, after, ratio, span, note, checked=checked
        )
