"""What differs between any two stored points of a series."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from kernelwatch.analysis import regressions, steps
from kernelwatch.analysis.best_values import Standing
from kernelwatch.analysis.regressions import Regression
from kernelwatch.analysis.series import Sample, Series
from kernelwatch.results.check_records import Check, Comparison, Verdict
from kernelwatch.results.points import Cell
from kernelwatch.results.quantities import Quantity, Thresholds

# Of the difference of two points. An upgrade compares hundreds of times, and a shared machine's
# noise has long tails.
_DEVIATIONS = 3.5


class Effect(StrEnum):
    """In the order of a report."""

    BROKEN = "broken"
    SLOWER = "slower"
    MORE_MEMORY = "more memory"
    LESS_ACCURATE = "less accurate"
    HIGHER = "higher"
    WORKING = "newly working"
    FASTER = "faster"
    LESS_MEMORY = "less memory"
    MORE_ACCURATE = "more accurate"
    LOWER = "lower"
    NONE = "no change found"
    APART = "not comparable"  # measured in two ways


WORSE = tuple(Effect)[:5]
RISE_AND_FALL = {
    Quantity.TIME: (Effect.SLOWER, Effect.FASTER),
    Quantity.MEMORY: (Effect.MORE_MEMORY, Effect.LESS_MEMORY),
    Quantity.ERROR: (Effect.LESS_ACCURATE, Effect.MORE_ACCURATE),
    Quantity.OTHER: (Effect.HIGHER, Effect.LOWER),
}


@dataclass(frozen=True)
class Difference:
    series: Series
    before: Sample
    after: Sample
    effect: Effect
    check: Comparison | None  # of these two points, if one decides


class Verdicts:
    """The checks of each case between each two points."""

    def __init__(self, checks: Sequence[Check]) -> None:
        self.machines = {check.machine["machine"]: check.machine for check in checks}
        self._found: dict[tuple[str | None, ...], list[Comparison]] = defaultdict(list)
        for check in checks:
            where = (check.machine["machine"], check.before.id, check.after.id)
            for case in check.cases:
                self._found[*where, case.name, case.version].append(case)
        self._ends = sorted({(check.before.id, check.after.id) for check in checks})

    def of(
        self,
        machine: str,
        ends: tuple[str, str],
        case: str,
        version: str | None,
        cells: tuple[Cell | None, Cell | None],
    ) -> Comparison | None:
        checks = self._found.get((machine, *ends, case, version), [])
        return regressions.deciding_check(checks, *cells)

    def between(self, series: Series, before: Sample, after: Sample) -> Comparison | None:
        ends, cells = (before.id, after.id), (before.cell, after.cell)
        return self.of(series.machine, ends, series.name, series.version, cells)

    def checked_pairs(self, series: Series) -> Iterator[tuple[Sample, Sample]]:
        samples = {sample.id: sample for sample in series.samples}
        pairs = ((samples[a], samples[b]) for a, b in self._ends if a in samples and b in samples)
        return (pair for pair in pairs if self.between(series, *pair))


def noise_band(noise: float) -> float:
    """The factor by which two unpaired times may differ by chance."""
    return math.exp(_DEVIATIONS * math.sqrt(2) * noise)


def smallest_step(old: Cell, new: Cell) -> float | None:
    """That two paired times can show, which is when `asv compare` marks them."""
    if old.pairing and new.pairing:
        return max(steps.PAIRED_FACTOR, math.sqrt(old.pairing.band * new.pairing.band))
    return None


def unpaired_factor(series: Series, usual: float, thresholds: Thresholds) -> float:
    """By which two of its numbers must differ, unless they are paired times."""
    factor = thresholds.factor(series.unit)
    if Quantity.of(series.unit).repeatable:
        return factor
    values = [value for _, value in regressions.by_basis(series).get("", []) if value > 0]
    return max(factor, noise_band(steps.noise_of(values, usual)))


def figure(old: Cell | None, new: Cell | None, check: Comparison | None) -> float | None:
    """The size of a change, as every page gives it. A check's time is surer than two points."""
    if check and check.ratio and not Quantity.of(check.unit).repeatable:
        return check.ratio
    before, after = (cell.value if cell and cell.value else 0 for cell in (old, new))
    return after / before if before > 0 and after > 0 else None


def between(
    series: Series,
    pairs: Iterable[tuple[Sample, Sample]],
    usual: float,
    verdicts: Verdicts,
    thresholds: Thresholds,
) -> Iterator[Difference]:
    """Unless the case worked on neither side. site/static/upgrade.js judges in the same way."""
    factor = unpaired_factor(series, usual, thresholds)
    rise, fall = RISE_AND_FALL[Quantity.of(series.unit)]
    by_verdict = {
        Verdict.BROKEN: Effect.BROKEN,
        Verdict.FIXED: Effect.WORKING,
        Verdict.SLOWER: rise,
        Verdict.FASTER: fall,
        Verdict.SAME: Effect.NONE,
        Verdict.INCONCLUSIVE: Effect.NONE,  # it decides only by ruling the step out
    }
    for before, after in pairs:
        old, new = before.cell.value, after.cell.value
        if old is None and new is None:
            continue
        if check := verdicts.between(series, before, after):
            effect = by_verdict[check.verdict]
        elif old is None or new is None:
            effect = Effect.WORKING if old is None else Effect.BROKEN
        elif before.cell.basis != after.cell.basis:
            effect = Effect.APART
        else:
            old, new = (regressions.floored(s.cell, series.unit) for s in (before, after))
            least = smallest_step(before.cell, after.cell) or factor
            moved = abs(new - old) > (least - 1) * min(abs(old), abs(new))
            effect = Effect.NONE if not moved else rise if new > old else fall
        yield Difference(series, before, after, effect, check)


def rises_in_checks(series: Series, standing: Standing, verdicts: Verdicts) -> Iterator[Regression]:
    """Between neighbours. A check sees what the noise of stored points hides."""
    for before, after in itertools.pairwise(series.samples):
        check = verdicts.between(series, before, after)
        if check and check.verdict is Verdict.SLOWER:
            change = regressions.Change("checked", before, after, (check.before, check.after), None)
            found = regressions.record(
                series, standing, change, ratio=check.ratio, check="confirmed", note=""
            )
            yield dataclasses.replace(found, operators=check.operators, added=check.added)
