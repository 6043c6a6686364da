"""The levels of a plain asv history, whose times took no turns. docs/verdicts.md has the rules."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import ruptures
from numpy.typing import NDArray
from scipy import special

from kernelwatch.analysis.series import Sample, Series
from kernelwatch.results.points import Cell
from kernelwatch.results.quantities import Quantity, floor_of

Array = NDArray[np.float64]

_STEP_RISK = 0.001  # for all the places in a series together
_NEWEST_RISK = 0.004  # and less, but more than elsewhere, for the few points before it
# A short series says little about its own noise, so it is taken to have shown the usual twice.
_USUAL_WEIGHT = 2
_LEAST_USUAL, _USUAL_IF_REPEATABLE = 0.05, 0.005
_ENOUGH_POINTS, _ENOUGH_SERIES = 8, 20  # to tell the noise
_FLIPPING = 5  # levels
_LEVEL = "a level of the series"


@dataclass(frozen=True)
class Level:
    first: int  # positions in the series; outliers between levels belong to neither
    last: int
    value: float


def usual_noise(machines: Iterable[Series]) -> float:
    """What to expect of a short series, from all those of its machine."""
    timings = (
        [sample.cell.value for sample in one.samples if sample.cell.value is not None]
        for one in machines
        if Quantity.from_unit(one.unit) is Quantity.TIME
    )
    found = [_scatter(np.log(values)) for values in timings if len(values) > 1 and min(values) > 0]
    return (
        max(float(np.median(found)), _LEAST_USUAL) if len(found) >= _ENOUGH_SERIES else _LEAST_USUAL
    )


def levelled(
    series: Series, factor: float, usual: float, common_falls: Collection[str]
) -> list[Sample]:
    """Each number is replaced by its level. Outliers are left out, and so are lone failures."""
    numbers = [sample for sample in series.samples if sample.cell.value is not None]
    values = [max(s.cell.value or 0, floor_of(series.unit) or -math.inf) for s in numbers]
    found = [Level(0, len(values) - 1, values[0])] if values else []
    if len(set(values)) > 1:
        # A count can be zero or negative. Lifted, the series has ratios again.
        lift = 0 if min(values) > 0 else min(abs(value) for value in values if value) - min(values)
        repeatable = Quantity.from_unit(series.unit).repeatable
        lifted = levels([v + lift for v in values], factor, usual=usual, repeatable=repeatable)
        # A newest point at which everything fell does not show that it ends where it began.
        if not (lifted[-1].first == len(numbers) - 1 and numbers[-1].id in common_falls):
            lifted = _without_flips(lifted, factor)
        found = [Level(x.first, x.last, x.value - lift) for x in lifted]
    cells = {}
    for level in found:
        for sample in numbers[level.first : level.last + 1]:
            reading = dataclasses.replace(sample.cell.reading, method=_LEVEL)
            reading = dataclasses.replace(reading, value=level.value)
            cells[sample.id] = Cell(level.value, reading, (level.value,), _LEVEL)
    worked = [False, *(sample.cell.value is not None for sample in series.samples), False]
    return [
        dataclasses.replace(sample, cell=cells.get(sample.id, sample.cell))
        for at, sample in enumerate(series.samples, 1)
        if (sample.id in cells if worked[at] else not (worked[at - 1] and worked[at + 1]))
    ]


def _without_flips(found: list[Level], factor: float) -> list[Level]:
    """A series that flips between two levels, and ends where it began, has a noisy machine."""
    pairs = zip(found, found[2:], strict=False)
    flips = all(1 / factor < new.value / old.value < factor for old, new in pairs)
    if flips and len(found) >= _FLIPPING and len(found) % 2:
        return [Level(found[0].first, found[-1].last, found[0].value)]
    return found


def levels(
    values: Sequence[float], factor: float, *, usual: float = _LEAST_USUAL, repeatable: bool = False
) -> list[Level]:
    """The levels of a series of positive numbers. Neighbours differ by `factor` or more.

    A lone point is an outlier, unless it ends the series or the numbers are repeatable.
    """
    logs = np.log(np.asarray(values, dtype=float))
    usual = _USUAL_IF_REPEATABLE if repeatable else usual
    noise = _scatter(logs) if len(logs) > 1 else usual
    noise = max(noise if len(logs) >= _ENOUGH_POINTS else min(noise, usual), 0.002)
    kept = np.arange(len(logs)) if repeatable else _without_spikes(logs, noise)
    while True:
        cuts = _prune(logs[kept], _propose(logs[kept], noise), math.log(factor), usual)
        found = [
            Level(int(kept[a]), int(kept[b - 1]), math.exp(np.median(logs[kept[a:b]])))
            for a, b in itertools.pairwise(cuts)
        ]
        lone = [
            level.first
            for old, level, new in zip(found, found[1:], found[2:], strict=False)
            if level.first == level.last and (level.value > old.value) == (level.value > new.value)
        ]
        if repeatable or not lone:
            return found[:1] + [_with_overshoot(logs, *pair) for pair in itertools.pairwise(found)]
        kept = np.setdiff1d(kept, lone)


def _with_overshoot(logs: Array, old: Level, new: Level) -> Level:
    """Outliers just before a step, and on its side, are where it began."""
    first, middle = new.first, math.log(old.value * new.value) / 2
    while first - 1 > old.last and (logs[first - 1] > middle) == (new.value > old.value):
        first -= 1
    return Level(first, new.last, new.value)


def _scatter(logs: Array) -> float:
    """The standard deviation, from the differences of neighbours; a step spoils only one."""
    return float(np.median(np.abs(np.diff(logs)))) / (0.6745 * math.sqrt(2))


def _without_spikes(logs: Array, noise: float) -> NDArray[np.intp]:
    """A spike is far from both neighbours, on the same side of them. The worst go first."""
    kept = np.arange(len(logs))
    while len(kept) > 2:
        rises = np.diff(logs[kept])
        heights = np.where(
            rises[:-1] * rises[1:] < 0, np.minimum(abs(rises[:-1]), abs(rises[1:])), 0
        )
        if heights.max() <= 3.5 * noise:
            break
        # Of two in a row, the spike is the one that is further from its surroundings.
        worst = int(heights.argmax()) + 1
        middle = np.median(logs[kept[max(0, worst - 3) : worst + 4]])
        near = [at for at in (worst - 1, worst, worst + 1) if 0 < at < len(kept) - 1]
        near = [at for at in near if heights[at - 1] > 3.5 * noise]
        kept = np.delete(kept, max(near, key=lambda at: abs(logs[kept[at]] - middle)))
    return kept


def _propose(logs: Array, noise: float) -> list[int]:
    """By PELT, generously, and always before the newest point."""
    count = len(logs)
    if count < 4:
        return list(range(count + 1))
    search = ruptures.KernelCPD(kernel="linear", min_size=1).fit((logs - logs.mean()) / noise)
    return sorted({0, count - 1, *map(int, search.predict(pen=3 * math.log(count)))})


def _prune(logs: Array, proposed: list[int], smallest: float, usual: float) -> list[int]:
    """Take out the weakest cut until each passes a t-test and is large enough to matter."""
    cuts, count = np.array(proposed), len(logs)
    logs = logs - logs.mean()
    sums = np.concatenate([[0], logs.cumsum()])
    while len(cuts) > 2:
        sizes = np.diff(cuts)
        means = np.diff(sums[cuts]) / sizes
        freedom = count - len(sizes) + _USUAL_WEIGHT
        spread = (logs @ logs - sizes @ means**2 + _USUAL_WEIGHT * usual**2) / freedom
        rises = np.abs(np.diff(means))
        risks = np.maximum(_NEWEST_RISK / (count - cuts[1:-1]) ** 3, _STEP_RISK / (count - 1))
        strength = rises / np.sqrt(spread * (1 / sizes[:-1] + 1 / sizes[1:]))
        margins = strength / -special.stdtrit(freedom, risks)
        failing = (margins < 1) | (rises < smallest)
        if not failing.any():
            break
        cuts = np.delete(cuts, np.where(failing, margins, np.inf).argmin() + 1)
    return [int(cut) for cut in cuts]
