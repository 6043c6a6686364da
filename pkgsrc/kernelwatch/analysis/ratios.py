"""From pairs of readings to a ratio and its interval. A pack runs this, so it needs no SciPy."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from kernelwatch.measure.record import Reading

# Standard deviations of a log ratio: of a turn where too few tell, of two processes' luck apart
# from their turns, and of a pair that took none.
_OF_A_TURN, _OF_PROCESSES, _WITHOUT_TURNS = 0.08, 0.02, 0.15
_ENOUGH_TURNS = 4
_FORESEEN_WEIGHT = 5  # pairs that the scatter foreseen from the turns counts for


@dataclass(frozen=True)
class Ratio:
    value: float
    scatter: float = _WITHOUT_TURNS  # the standard deviation that its logarithm should have


def of_pair(before: Reading, after: Reading) -> Ratio:
    """Where the two took turns, each sample is held against the one beside it."""
    assert before.value and after.value
    in_turns = before.details.get("in_turns") and after.details.get("in_turns")
    turns = zip(before.samples, after.samples, strict=False) if in_turns else ()
    # A coarse timer of the user's may read zero.
    if not (logs := [math.log(b / a) for a, b in turns if a > 0 and b > 0]):
        return Ratio(after.value / before.value)
    middle, of_a_turn = statistics.median(logs), _OF_A_TURN
    if len(logs) >= _ENOUGH_TURNS:
        of_a_turn = 1.48 * statistics.median(abs(log - middle) for log in logs)
    of_the_median = 1.25 * of_a_turn / math.sqrt(len(logs))
    return Ratio(math.exp(middle), math.hypot(of_the_median, _OF_PROCESSES))


def estimate(ratios: Sequence[Ratio]) -> tuple[float, float, float]:
    """The low end of the 99% interval, the 20% trimmed mean, and the high end.

    A few pairs say little about their own scatter, so it is pooled with what their turns foresee.
    """
    logs = sorted(math.log(ratio.value) for ratio in ratios)
    count, cut = len(logs), len(logs) // 5
    kept = logs[cut : count - cut]
    winsorised = [min(max(value, kept[0]), kept[-1]) for value in logs]
    squares = statistics.pvariance(winsorised) * count * count / len(kept)
    foreseen = statistics.median(ratio.scatter for ratio in ratios)
    weight = 1 if foreseen == _WITHOUT_TURNS else _FORESEEN_WEIGHT  # that one is a mere guess
    freedom = len(kept) - 1 + weight
    scatter = math.sqrt((squares + weight * foreseen**2) / freedom)
    reach, middle = student_99(freedom) * scatter / math.sqrt(count), statistics.fmean(kept)
    return math.exp(middle - reach), math.exp(middle), math.exp(middle + reach)


def student_99(freedom: float) -> float:
    """The two-sided quantile: within 1% from four degrees of freedom on, and too high below."""
    return 2.576 + 4.95 / (freedom - 1.6)
