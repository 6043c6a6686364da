"""From pairs of readings to a ratio and its interval. A pack runs this, so it needs no SciPy."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from kernelwatch.measure.record import Reading

_USUAL_SCATTER, _USUAL_WEIGHT = 0.03, 2


def of_pair(before: Reading, after: Reading) -> float:
    """Where the two took turns, each sample is held against the one beside it."""
    assert before.value and after.value
    if not (before.details.get("in_turns") and after.details.get("in_turns")):
        return after.value / before.value
    turns = zip(before.samples, after.samples, strict=False)
    return math.exp(statistics.median(math.log(b / a) for a, b in turns))


def estimate(ratios: Sequence[float]) -> tuple[float, float, float]:
    """The low end of the 99% interval, the estimate, and the high end."""
    logs = sorted(map(math.log, ratios))
    count, cut = len(logs), len(logs) // 5
    kept = logs[cut : count - cut]
    winsorised = [min(max(value, kept[0]), kept[-1]) for value in logs]
    squares = statistics.pvariance(winsorised) * count * count / len(kept)
    freedom = len(kept) - 1 + _USUAL_WEIGHT
    scatter = math.sqrt((squares + _USUAL_WEIGHT * _USUAL_SCATTER**2) / freedom)
    reach, middle = _t_99(freedom) * scatter / math.sqrt(count), statistics.fmean(kept)
    return math.exp(middle - reach), math.exp(middle), math.exp(middle + reach)


def _t_99(freedom: float) -> float:
    """Student's two-sided quantile, to within 2% from three degrees of freedom on."""
    return 2.576 + 4.9 / (freedom - 1.5)
