"""The sides of a check, from the fastest to the slowest. They have shared all of its rounds."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelwatch.analysis import ranking
from kernelwatch.measure import metrics
from kernelwatch.results.verdicts import Check, Comparison, RankedSide, Verdict

# The rows of one side against another, by their numbers. The first side is 0.
RowsBetween = Callable[[int, int], Sequence[Comparison]]


@dataclass(frozen=True)
class _OverallTime:
    """Of one side against another. Several steady times count by their geometric mean."""

    verdict: Verdict
    ratio: float | None
    interval: tuple[float, float] | None


def ranked_sides(checks: Sequence[Check], rows_between: RowsBetween) -> list[RankedSide]:
    """Those that have no time come last. Empty for two sides, unless the user has varied them."""
    if len(checks) < 2 and not checks[0].is_varied:
        return []
    against_first = {0: 1.0}
    for number, check in enumerate(checks, 1):
        ratio = _overall_time(check.cases).ratio
        if ratio and not _is_broken(check):
            against_first[number] = ratio
    standings = ranking.ranked(
        list(against_first),
        against_first.__getitem__,
        lambda best, other: _overall_time(rows_between(best, other)),
    )
    found = [_ranked_side(checks, standing) for standing in standings]
    for number, check in enumerate(checks, 1):
        if number not in against_first:
            found.append(RankedSide(check.after.label, None, is_broken=_is_broken(check)))
    return found


def _ranked_side(checks: Sequence[Check], standing: ranking.Standing[int]) -> RankedSide:
    judged = standing.against_best
    if standing.contender == 0:
        check = max(checks, key=lambda one: len(_steady_times(one.cases)))
        label, has_other_results = check.before.label, False
    else:
        check = checks[standing.contender - 1]
        label, has_other_results = check.after.label, any(one.has_changed for one in check.results)

    def only_figure(rows: Sequence[Comparison]) -> float | None:
        if len(rows) != 1:
            return None
        return rows[0].before if standing.contender == 0 else rows[0].after

    peaks = [row for row in check.cases if metrics.metric_of(row.benchmark) is metrics.PEAK_MEMORY]
    return RankedSide(
        label,
        judged.ratio if judged else 1.0,
        judged.interval if judged else None,
        is_first=standing.shares_first_place,
        seconds=only_figure(_steady_times(check.cases)),
        peak_memory=only_figure(peaks),
        has_other_results=has_other_results,
    )


def _is_broken(check: Check) -> bool:
    return any(case.verdict is Verdict.BROKEN for case in check.cases)


def _steady_times(rows: Sequence[Comparison]) -> list[Comparison]:
    return [row for row in rows if row.unit == "seconds" and row.ratio and not row.is_first_call]


def _overall_time(rows: Sequence[Comparison]) -> _OverallTime:
    times = _steady_times(rows)
    if not times:
        return _OverallTime(Verdict.NOT_COMPARABLE, None, None)
    if len(times) == 1:
        return _OverallTime(times[0].verdict, times[0].ratio, times[0].interval)
    is_slower = any(row.verdict is Verdict.SLOWER for row in times)
    mean = statistics.geometric_mean(row.ratio or 1 for row in times)
    return _OverallTime(Verdict.SLOWER if is_slower else Verdict.INCONCLUSIVE, mean, None)
