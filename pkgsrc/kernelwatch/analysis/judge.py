"""The one comparison of two points of a case. Every command and page gives its answer.

docs/verdicts.md explains the rules.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kernelwatch.measure.metrics import metric_of
from kernelwatch.measure.record import LONG_TURNS, NO_CUDA, Outcome
from kernelwatch.results.points import HELD, Cell, Params, Point, is_unobtainable
from kernelwatch.results.quantities import Quantity, Thresholds, floor_of
from kernelwatch.results.verdicts import Verdict

UNPAIRED = "a time took no turns with another"
_WIDEST = 4  # the factor between the ends of an interval that still says something
LEAST_LEAK = 5e4  # bytes a call


class Judgement(NamedTuple):
    verdict: Verdict
    before: Cell | None  # None where it was not run
    after: Cell | None
    ratio: float | None = None  # None without two positive numbers to compare
    interval: tuple[float, float] | None = None
    reason: str = ""  # of a failure, why it is not comparable, or what a long run will pay

    @property
    def values(self) -> tuple[float | None, float | None]:
        old, new = (cell.value if cell else None for cell in (self.before, self.after))
        return old, new

    @property
    def reach(self) -> float:
        """The factor from which a change would have shown."""
        return math.sqrt(self.interval[1] / self.interval[0]) if self.interval else math.inf


def compare(
    before: Cell | None, after: Cell | None, benchmark: str, unit: str, thresholds: Thresholds
) -> Judgement:
    if not before or not after:
        return Judgement(Verdict.NOT_COMPARABLE, before, after, reason="not run")
    if before.value is None or after.value is None:
        return _by_outcomes(before, after, benchmark)
    for old, new in itertools.product((before, *before.others), (after, *after.others)):
        if not _obstacle(old, new, unit):
            judged = _by_numbers(old, new, unit, thresholds)
            if metric_of(benchmark).is_first_call and judged.reach**2 > _WIDEST:
                return judged._replace(verdict=Verdict.INCONCLUSIVE, interval=None)
            return _in_the_long_run(judged, old, new, thresholds)
    return Judgement(Verdict.NOT_COMPARABLE, before, after, reason=_obstacle(before, after, unit))


def _by_outcomes(before: Cell, after: Cell, benchmark: str) -> Judgement:
    gap = after if after.value is None else before
    verdict = Verdict.BROKEN if gap is after else Verdict.FIXED
    reason = f"{gap.reading.outcome.value}: {gap.reading.reason}"
    says_nothing = is_unobtainable(benchmark, gap) or gap.reading.reason == NO_CUDA
    # An error has become a wrong answer that nothing warns of.
    is_silenced = after.reading.outcome is Outcome.WRONG and (
        before.reading.outcome is Outcome.UNSUPPORTED and not is_unobtainable(benchmark, before)
    )
    if (before.value is after.value and not is_silenced) or after.wrong or says_nothing:
        verdict = Verdict.NOT_COMPARABLE
    elif obstacle := _other_variant(before, after):
        verdict, reason = Verdict.NOT_COMPARABLE, obstacle
    return Judgement(verdict, before, after, reason=reason)


def _other_variant(old: Cell, new: Cell) -> str:
    first, second = (cell.reading.variant for cell in (old, new))
    return f"only one side ran {first or second}" if first != second else ""


def _obstacle(old: Cell, new: Cell, unit: str) -> str:
    if variant := _other_variant(old, new):
        return variant
    if Quantity.from_unit(unit) is Quantity.TIME and not (
        old.basis and new.basis and _is_sure(old, new)
    ):
        return UNPAIRED
    fits = {id(cell.pairing.fit) for cell in (old, new) if cell.pairing}
    if old.basis == new.basis and len(fits) < 2:
        return ""
    return "no rounds connect the two times" if old.pairing else "it was measured in two ways"


def _is_sure(*cells: Cell) -> bool:
    """A time without turns counts only as the level that a detector has found in a long series."""
    return all(cell.pairing or cell.reading.method for cell in cells)


def _by_numbers(old: Cell, new: Cell, unit: str, thresholds: Thresholds) -> Judgement:
    factor = thresholds.factor(unit)
    if old.pairing and new.pairing:
        low, ratio, high = old.pairing.fit.ratio(
            old.pairing.node, new.pairing.node, thresholds.risk
        )
    else:
        (least, was, most), (lowest, now, highest) = _span(old, unit), _span(new, unit)
        if min(least, lowest) <= 0:  # a count can be zero or negative, and then has no ratio
            moved = abs(now - was) > (factor - 1) * min(abs(was), abs(now))
            verdict = Verdict.SLOWER if now > was else Verdict.FASTER
            return Judgement(verdict if moved else Verdict.SAME, old, new)
        low, ratio, high = lowest / most, now / was, highest / least
    verdict = verdict_of_interval(low, ratio, high, factor)
    says_nothing = verdict is Verdict.INCONCLUSIVE and high > _WIDEST * low
    return Judgement(verdict, old, new, ratio, None if says_nothing else (low, high))


def verdict_of_interval(low: float, ratio: float, high: float, factor: float) -> Verdict:
    """`factor` is the smallest ratio that matters."""
    if low > 1 and ratio > factor:
        return Verdict.SLOWER
    if high < 1 and ratio < 1 / factor:
        return Verdict.FASTER
    return Verdict.SAME if 1 / factor <= low and high <= factor else Verdict.INCONCLUSIVE


def leaks_more(was: float, now: float, thresholds: Thresholds) -> bool:
    """Both are the bytes that a call leaves behind."""
    return now - was > max(LEAST_LEAK, thresholds.memory * was)


def _in_the_long_run(judged: Judgement, old: Cell, new: Cell, thresholds: Thresholds) -> Judgement:
    """A call that keeps memory, or gets slower with each repeat, is worse whatever its mean."""
    was, now = (cell.reading.details.get(HELD) for cell in (old, new))
    if was is not None and now is not None and leaks_more(was, now, thresholds):
        reason = f"holds {float(f'{(now - was) / 1e6:.2g}'):g} MB more with each call"
        return judged._replace(verdict=Verdict.SLOWER, reason=reason)
    fit = new.pairing and new.pairing.growth
    if not (old.pairing and new.pairing and fit and old.pairing.growth is fit):
        return judged
    low, growth, _ = fit.ratio(old.pairing.node, new.pairing.node, thresholds.risk)
    # The earlier side may be the one that changes, by warming up.
    if min(growth, new.growth**2) <= 1 + thresholds.time:
        return judged
    if low > 1:
        share = float(f"{100 * math.log(growth) / (LONG_TURNS * new.reading.number):.1g}")
        return judged._replace(verdict=Verdict.SLOWER, reason=f"grows by {share:g}% a call")
    return (
        judged._replace(verdict=Verdict.INCONCLUSIVE) if judged.verdict is Verdict.SAME else judged
    )


def _span(cell: Cell, unit: str) -> tuple[float, float, float]:
    """The least, the median and the most of a number that repeats closely, above its floor.

    Counted memory has had its own floor, which is lower than that of a plain benchmark.
    """
    assert cell.value is not None
    has_own = Quantity.from_unit(unit) is Quantity.MEMORY and cell.reading.method
    floor = max(cell.reading.floor, 0 if has_own else floor_of(unit)) or -math.inf
    ordered, cut = sorted(cell.values), len(cell.values) // 5
    return max(ordered[cut], floor), max(cell.value, floor), max(ordered[-1 - cut], floor)


@dataclass(frozen=True)
class Row:
    benchmark: str
    params: Params
    version: str | None
    unit: str
    judged: Judgement


def compare_points(before: Point, after: Point, thresholds: Thresholds) -> Iterator[Row]:
    """Each case that either has tried."""
    for name, table in sorted({**before.tables, **after.tables}.items()):
        tables = [point.tables[name] for point in (before, after) if name in point.tables]
        is_one_version = len({one.version for one in tables} - {None}) < 2
        for params in dict.fromkeys(params for one in tables for params in one.cells):
            old, new = before.cell(name, params), after.cell(name, params)
            judged = compare(old, new, name, table.unit, thresholds)
            if old and new and not is_one_version:
                judged = Judgement(Verdict.NOT_COMPARABLE, old, new, reason="its version differs")
            yield Row(name, params, table.version, table.unit, judged)
