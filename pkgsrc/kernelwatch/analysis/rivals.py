"""The judge's comparison of two rival cases at one point, such as two backends on one graph.

`judge.py` compares one case at two points, and the rule here is the same. Only the interval comes
from elsewhere. Each case has a fit of its own, so their times in seconds may be from different
minutes, in which a shared machine's speed can differ twofold. But rivals take their first rounds
together, turn by turn, and their ratio is estimated from those rounds alone. Two times that shared
no turns are not comparable, however far apart they look.

Memory and error do not depend on the moment, and are compared by the ranges of their readings.
"""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from kernelwatch.analysis import judge, ratios
from kernelwatch.analysis.measurements import is_long_run
from kernelwatch.analysis.ratios import Estimate
from kernelwatch.results.points import Cell, RatioInterval
from kernelwatch.results.quantities import Quantity, Thresholds
from kernelwatch.results.runs import Samples
from kernelwatch.results.verdicts import Verdict


@dataclass(frozen=True)
class RivalJudgement:
    """Of the second rival against the first. It suits `ranking.ranked`."""

    verdict: Verdict
    ratio: float | None = None  # None if they are not comparable
    interval: tuple[float, float] | None = None


def compare_rivals(first: Cell, second: Cell, unit: str, thresholds: Thresholds) -> RivalJudgement:
    return compare_rivals_overall([first], [second], unit, thresholds)


def compare_rivals_overall(
    first: Sequence[Cell], second: Sequence[Cell], unit: str, thresholds: Thresholds
) -> RivalJudgement:
    """By the geometric mean over several inputs, on each of which they must be comparable.

    Each rival has a cell for each input, in the same order.
    """
    pairs = list(zip(first, second, strict=True))
    if Quantity.from_unit(unit).repeatable:
        interval = _mean_ratio_of_readings(pairs, unit)
    else:
        interval = _mean_ratio_of_turns(pairs, thresholds.risk)
    if not interval:
        return RivalJudgement(Verdict.NOT_COMPARABLE)
    low, ratio, high = interval
    verdict = judge.verdict_of_interval(low, ratio, high, thresholds.factor(unit))
    return RivalJudgement(verdict, ratio, (low, high))


def _mean_ratio_of_turns(pairs: list[tuple[Cell, Cell]], risk: float) -> RatioInterval | None:
    estimates = []
    for first, second in pairs:
        estimate = _estimate_from_shared_rounds(first, second)
        if not estimate:
            return None
        estimates.append(estimate)
    log = statistics.fmean([estimate.log for estimate in estimates])
    variance_of_sum, freedom = ratios.summed_variance(estimates)
    rounds = sum(estimate.rounds for estimate in estimates)
    return Estimate(log, variance_of_sum / len(estimates) ** 2, freedom, rounds).interval(risk)


def _estimate_from_shared_rounds(first: Cell, second: Cell) -> Estimate | None:
    """None if they shared none. Rounds on a busy machine count only where there are no others."""
    if not first.pairing or not second.pairing:
        return None
    quiet: list[tuple[Samples, Samples]] = []
    busy: list[tuple[Samples, Samples]] = []
    for mark, own in first.pairing.with_rivals.items():
        if other := second.pairing.with_rivals.get(mark):
            shared = busy if own.busy or other.busy else quiet
            shared.extend(zip(own.rounds, other.rounds, strict=False))
    if not quiet and not busy:
        return None
    long_run = is_long_run(first.reading) or is_long_run(second.reading)
    return ratios.estimate_from_rounds(quiet or busy, busy=not quiet, long_run=long_run)


def _mean_ratio_of_readings(pairs: list[tuple[Cell, Cell]], unit: str) -> RatioInterval | None:
    intervals = []
    for first, second in pairs:
        if first.value is None or second.value is None or not _are_counted_alike(first, second):
            return None
        ranges = judge.reading_range(first, unit), judge.reading_range(second, unit)
        interval = judge.ratio_of_ranges(*ranges)
        if not interval:
            return None
        intervals.append(interval)
    return RatioInterval(
        low=statistics.geometric_mean([one.low for one in intervals]),
        ratio=statistics.geometric_mean([one.ratio for one in intervals]),
        high=statistics.geometric_mean([one.high for one in intervals]),
    )


def _are_counted_alike(first: Cell, second: Cell) -> bool:
    """Their variants may differ, since they are different cases anyway."""
    one, other = first.reading, second.reading
    if one.method or other.method:
        return one.method == other.method
    return one.calls == other.calls
