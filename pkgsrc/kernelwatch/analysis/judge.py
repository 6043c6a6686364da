"""Whether a case has changed between two points. Every command and page gives this answer.

A change needs two things. It must be real: its confidence interval leaves out a ratio of 1. And it
must matter: its ratio passes the threshold. "Same" needs the whole interval to lie within the
threshold. All else is inconclusive, since seeing no change does not show that there is none.

Before any of that, the two numbers must have been measured in the same way, and two times must be
connected by turns. `rivals.py` applies the same rule to two cases at one point, and
docs/timing.md explains it to users.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kernelwatch.analysis import awkward_values
from kernelwatch.measure.metrics import metric_of
from kernelwatch.measure.record import LONG_TURNS, NO_CUDA, Outcome
from kernelwatch.results.points import HELD, Cell, Params, Point, RatioInterval, is_unobtainable
from kernelwatch.results.quantities import Quantity, Thresholds, floor_of
from kernelwatch.results.verdicts import Verdict

LEAST_LEAK = 5e4  # bytes a call
_WIDEST = 4  # the factor between the ends of an interval that still says something

# Why two numbers are not comparable.
UNPAIRED = "timed alone, with nothing to cancel the machine's drift"
UNCONNECTED = "never timed side by side, or against the same baseline"
OTHER_METHOD = "it was measured in two ways"
OTHER_INPUTS = "the two sides drew other inputs from the same seed"
DOES_NOT_RUN = "the call does not run on both sides"
OTHER_VERSION = "the benchmark's version differs"


class Judgement(NamedTuple):
    verdict: Verdict
    before: Cell | None  # None where it was not run
    after: Cell | None
    ratio: float | None = None  # None without two positive numbers to compare
    interval: tuple[float, float] | None = None  # None also where it is too wide to say anything
    reason: str = ""  # of a failure, why it is not comparable, or what a long run will pay

    @property
    def values(self) -> tuple[float | None, float | None]:
        old = self.before.value if self.before else None
        new = self.after.value if self.after else None
        return old, new

    @property
    def reach(self) -> float:
        """The factor from which a change would have shown."""
        if not self.interval:
            return math.inf
        low, high = self.interval
        return math.sqrt(high / low)


@dataclass(frozen=True)
class ComparedCase:
    """One case of a comparison of two points."""

    benchmark: str
    params: Params
    version: str | None
    unit: str
    judged: Judgement


class ReadingRange(NamedTuple):
    """Of a number that repeats closely, such as memory. It stands in for an interval."""

    least: float
    median: float
    most: float


def compare_points(before: Point, after: Point, thresholds: Thresholds) -> Iterator[ComparedCase]:
    """Each case that either has tried."""
    for benchmark in sorted(before.tables.keys() | after.tables.keys()):
        tables = [point.tables[benchmark] for point in (before, after) if benchmark in point.tables]
        versions = {table.version for table in tables if table.version is not None}
        newest = tables[-1]
        for params in dict.fromkeys(params for table in tables for params in table.cells):
            old, new = before.cell(benchmark, params), after.cell(benchmark, params)
            if old and new and len(versions) > 1:
                judged = Judgement(Verdict.NOT_COMPARABLE, old, new, reason=OTHER_VERSION)
            else:
                judged = compare(old, new, benchmark, newest.unit, thresholds)
            yield ComparedCase(benchmark, params, newest.version, newest.unit, judged)


def compare(
    before: Cell | None, after: Cell | None, benchmark: str, unit: str, thresholds: Thresholds
) -> Judgement:
    if not before or not after:
        return Judgement(Verdict.NOT_COMPARABLE, before, after, reason="not run")
    if Quantity.from_unit(unit) is Quantity.BEHAVIOUR:
        return _compare_behaviours(before, after)
    if before.value is None or after.value is None:
        return _compare_outcomes(before, after, benchmark)
    # A point that was measured in several ways is compared in the best way that both have.
    for old in (before, *before.others):
        for new in (after, *after.others):
            if not _obstacle(old, new, unit):
                return _compare_numbers(old, new, benchmark, unit, thresholds)
    return Judgement(Verdict.NOT_COMPARABLE, before, after, reason=_obstacle(before, after, unit))


def verdict_of_interval(low: float, ratio: float, high: float, factor: float) -> Verdict:
    """The one rule. `factor` is the smallest ratio that matters."""
    if low > 1 and ratio > factor:
        return Verdict.SLOWER
    if high < 1 and ratio < 1 / factor:
        return Verdict.FASTER
    if 1 / factor <= low and high <= factor:
        return Verdict.SAME
    return Verdict.INCONCLUSIVE


# What a call answers to awkward values.


def _compare_behaviours(before: Cell, after: Cell) -> Judgement:
    """A call that stops or begins to work at all is told of by its time."""
    if before.value is None or after.value is None:
        return Judgement(Verdict.NOT_COMPARABLE, before, after, reason=DOES_NOT_RUN)
    if not awkward_values.had_same_inputs(before, after):
        return Judgement(Verdict.NOT_COMPARABLE, before, after, reason=OTHER_INPUTS)
    changes = awkward_values.changes(before, after)
    if not changes:
        return Judgement(Verdict.SAME, before, after)
    gravest = changes[0]
    verdict = Verdict.FASTER if gravest.is_repair else Verdict.SLOWER
    return Judgement(verdict, before, after, reason=gravest.in_words)


# Where a side has no number.


def _compare_outcomes(before: Cell, after: Cell, benchmark: str) -> Judgement:
    if after.value is None:
        gap, verdict = after, Verdict.BROKEN
    else:
        gap, verdict = before, Verdict.FIXED
    reason = f"{gap.reading.outcome.value}: {gap.reading.reason}"

    works_on_neither = before.value is None and after.value is None
    is_no_news = works_on_neither and not _error_became_wrong_result(before, after, benchmark)
    says_nothing_of_the_code = is_unobtainable(benchmark, gap) or gap.reading.reason == NO_CUDA
    if is_no_news or says_nothing_of_the_code or after.wrong:
        return Judgement(Verdict.NOT_COMPARABLE, before, after, reason=reason)
    if obstacle := _variant_obstacle(before, after):
        return Judgement(Verdict.NOT_COMPARABLE, before, after, reason=obstacle)
    return Judgement(verdict, before, after, reason=reason)


def _error_became_wrong_result(before: Cell, after: Cell, benchmark: str) -> bool:
    """That is worse, since now nothing warns the user."""
    was_refused = before.reading.outcome is Outcome.UNSUPPORTED
    is_wrong = after.reading.outcome is Outcome.WRONG
    return was_refused and is_wrong and not is_unobtainable(benchmark, before)


# Whether two numbers can be compared.


def _obstacle(old: Cell, new: Cell, unit: str) -> str:
    """Why they cannot, or nothing."""
    if obstacle := _variant_obstacle(old, new):
        return obstacle
    is_time = Quantity.from_unit(unit) is Quantity.TIME
    if is_time and not (_is_trusted_time(old) and _is_trusted_time(new)):
        return UNPAIRED
    are_fitted_apart = old.pairing and new.pairing and old.pairing.fit is not new.pairing.fit
    if old.way_measured == new.way_measured and not are_fitted_apart:
        return ""
    return UNCONNECTED if old.pairing else OTHER_METHOD


def _variant_obstacle(old: Cell, new: Cell) -> str:
    if old.reading.variant == new.reading.variant:
        return ""
    return f"only one side ran {old.reading.variant or new.reading.variant}"


def _is_trusted_time(cell: Cell) -> bool:
    """One without turns needs a method, as the levels from `change_points.py` have."""
    return bool(cell.way_measured and (cell.pairing or cell.reading.method))


# Two numbers.


def _compare_numbers(
    old: Cell, new: Cell, benchmark: str, unit: str, thresholds: Thresholds
) -> Judgement:
    factor = thresholds.factor(unit)
    if old.pairing and new.pairing:
        interval = old.pairing.fit.ratio(old.pairing.node, new.pairing.node, thresholds.risk)
        judged = _judged_by_interval(old, new, interval, factor)
    else:
        judged = _judged_by_ranges(old, new, unit, factor)
    if judged.reach**2 > _WIDEST and metric_of(benchmark).is_first_call:
        return judged._replace(verdict=Verdict.INCONCLUSIVE, interval=None)
    if leak := _leak_in_words(old, new, thresholds):
        return judged._replace(verdict=Verdict.SLOWER, reason=leak)
    return _with_growth(judged, old, new, thresholds)


def _judged_by_interval(old: Cell, new: Cell, interval: RatioInterval, factor: float) -> Judgement:
    low, ratio, high = interval
    verdict = verdict_of_interval(low, ratio, high, factor)
    if verdict is Verdict.INCONCLUSIVE and high > _WIDEST * low:
        return Judgement(verdict, old, new, ratio)
    return Judgement(verdict, old, new, ratio, (low, high))


def _judged_by_ranges(old: Cell, new: Cell, unit: str, factor: float) -> Judgement:
    was, now = reading_range(old, unit), reading_range(new, unit)
    if interval := ratio_of_ranges(was, now):
        return _judged_by_interval(old, new, interval, factor)
    has_moved = abs(now.median - was.median) > (factor - 1) * min(abs(was.median), abs(now.median))
    if not has_moved:
        return Judgement(Verdict.SAME, old, new)
    return Judgement(Verdict.SLOWER if now.median > was.median else Verdict.FASTER, old, new)


def ratio_of_ranges(was: ReadingRange, now: ReadingRange) -> RatioInterval | None:
    """None where a count is zero or negative, and so has no ratio."""
    if was.least <= 0 or now.least <= 0:
        return None
    return RatioInterval(now.least / was.most, now.median / was.median, now.most / was.least)


def reading_range(cell: Cell, unit: str) -> ReadingRange:
    """A fifth of the readings is left out at each end, and none counts as under the floor."""
    assert cell.value is not None
    ordered = sorted(cell.values)
    trimmed = len(ordered) // 5
    least, median, most = ordered[trimmed], cell.value, ordered[-1 - trimmed]
    if floor := _floor_for(cell, unit):
        return ReadingRange(max(least, floor), max(median, floor), max(most, floor))
    return ReadingRange(least, median, most)


def _floor_for(cell: Cell, unit: str) -> float:
    """Counted memory brings its own floor, which is lower than that of a plain benchmark."""
    if cell.reading.method and Quantity.from_unit(unit) is Quantity.MEMORY:
        return cell.reading.floor
    return max(cell.reading.floor, floor_of(unit))


# A call that keeps memory, or gets slower with each repeat, is worse whatever its mean.


def leaks_more(was: float, now: float, thresholds: Thresholds) -> bool:
    """Both are the bytes that a call leaves behind."""
    return now - was > max(LEAST_LEAK, thresholds.memory * was)


def _leak_in_words(old: Cell, new: Cell, thresholds: Thresholds) -> str:
    """Nothing, unless the later side leaks more."""
    was, now = old.reading.details.get(HELD), new.reading.details.get(HELD)
    if was is None or now is None or not leaks_more(was, now, thresholds):
        return ""
    return f"holds {_rounded((now - was) / 1e6, digits=2)} MB more with each call"


def _with_growth(judged: Judgement, old: Cell, new: Cell, thresholds: Thresholds) -> Judgement:
    growth = _growth_ratio(old, new, thresholds.risk)
    if not growth:
        return judged
    # The earlier side may be the one that changes, by warming up. So the later side must also
    # grow by itself, though half of the threshold is enough for that.
    if min(growth.ratio, new.growth**2) <= 1 + thresholds.time:
        return judged
    if growth.low > 1:
        percent = 100 * math.log(growth.ratio) / (LONG_TURNS * new.reading.number)
        reason = f"grows by {_rounded(percent, digits=1)}% a call"
        return judged._replace(verdict=Verdict.SLOWER, reason=reason)
    if judged.verdict is Verdict.SAME:
        return judged._replace(verdict=Verdict.INCONCLUSIVE)
    return judged


def _growth_ratio(old: Cell, new: Cell, risk: float) -> RatioInterval | None:
    """How much more the later side slows down over a long run. None if that was not measured."""
    if not old.pairing or not new.pairing:
        return None
    fit = new.pairing.growth
    if not fit or fit is not old.pairing.growth:
        return None
    return fit.ratio(old.pairing.node, new.pairing.node, risk)


def _rounded(value: float, *, digits: int) -> str:
    """To so many significant digits, as 120 and not as 1.2e+02."""
    return f"{float(f'{value:.{digits}g}'):g}"
