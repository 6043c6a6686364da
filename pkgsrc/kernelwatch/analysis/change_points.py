"""The levels of a series from plain asv, whose times took no turns.

Such a series has one noisy number for each point, and two neighbours alone prove nothing. The
evidence is in the stretches: ten points around 5 ms followed by ten around 7 ms. So the series is
cut at its change points, and each number is replaced by the median of its stretch, its level.

All the work is on logarithms:

1. Spikes are left out: single points that lie far from both of their neighbours.
2. PELT, a standard search for change points, proposes more cuts than there are.
3. The weakest cut is dropped until each one passes a t-test and is large enough to matter.

docs/timing.md gives the rules to users, with how often they raise a false alarm.
"""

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
_Positions = NDArray[np.intp]

# The probabilities of a false cut.
_STEP_RISK = 0.001  # for all the places in a series together
_NEWEST_RISK = 0.004  # before the newest point, where users most want to know; it falls off fast
# A short series says little about its own noise, so it is taken to have shown the usual twice.
_USUAL_WEIGHT = 2
# Noise is the standard deviation of the logarithms.
_LEAST_USUAL_NOISE, _USUAL_NOISE_IF_REPEATABLE, _LEAST_NOISE = 0.05, 0.005, 0.002
_ENOUGH_POINTS, _ENOUGH_SERIES = 8, 20  # to tell the noise of a series, and of a machine
_SPIKE_HEIGHT = 3.5  # times the noise
_FEWEST_LEVELS_TO_FLIP = 5
_LEVEL = "a level of the series"  # the method of the numbers that this module makes


@dataclass(frozen=True)
class Level:
    first: int  # positions in the series; outliers between levels belong to neither
    last: int
    value: float


# Series.


def usual_noise(of_one_machine: Iterable[Series]) -> float:
    """What to expect of a short series, from all the times of its machine."""
    noises = []
    for series in of_one_machine:
        if Quantity.from_unit(series.unit) is not Quantity.TIME:
            continue
        times = [sample.cell.value for sample in series.samples if sample.cell.value is not None]
        if len(times) > 1 and min(times) > 0:
            noises.append(_noise_between_neighbours(np.log(times)))
    if len(noises) < _ENOUGH_SERIES:
        return _LEAST_USUAL_NOISE
    return max(float(np.median(noises)), _LEAST_USUAL_NOISE)


def levelled(
    series: Series, factor: float, usual: float, common_falls: Collection[str]
) -> list[Sample]:
    """Each number is replaced by its level. Outliers are left out, and so are lone failures."""
    numbers = series.samples_with_numbers()
    at_level = {}
    for level in _series_levels(numbers, series.unit, factor, usual, common_falls):
        for sample in numbers[level.first : level.last + 1]:
            at_level[sample.id] = _with_value(sample, level.value)
    kept = []
    for position, sample in enumerate(series.samples):
        if sample.cell.value is None:
            if not _lies_between_numbers(series.samples, position):
                kept.append(sample)
        elif sample.id in at_level:
            kept.append(at_level[sample.id])
    return kept


def _with_value(sample: Sample, value: float) -> Sample:
    reading = dataclasses.replace(sample.cell.reading, method=_LEVEL, value=value)
    return sample._replace(cell=Cell(value, reading, (value,), _LEVEL))


def _lies_between_numbers(samples: list[Sample], position: int) -> bool:
    if not 0 < position < len(samples) - 1:
        return False
    return None not in (samples[position - 1].cell.value, samples[position + 1].cell.value)


def _series_levels(
    numbers: list[Sample], unit: str, factor: float, usual: float, common_falls: Collection[str]
) -> list[Level]:
    values = [sample.cell.value or 0 for sample in numbers]
    if floor := floor_of(unit):
        values = [max(value, floor) for value in values]
    if not values:
        return []
    if len(set(values)) == 1:
        return [Level(0, len(values) - 1, values[0])]
    lift = _lift_above_zero(values)
    repeatable = Quantity.from_unit(unit).repeatable
    found = levels([value + lift for value in values], factor, usual=usual, repeatable=repeatable)
    # A newest point at which everything fell does not show that the series ends where it began.
    ends_in_a_common_fall = found[-1].first == len(numbers) - 1 and numbers[-1].id in common_falls
    if not ends_in_a_common_fall and _only_flips(found, factor):
        found = [Level(found[0].first, found[-1].last, found[0].value)]
    return [Level(level.first, level.last, level.value - lift) for level in found]


def _lift_above_zero(values: list[float]) -> float:
    """A count can be zero or negative. With this added, the series has logarithms again."""
    if min(values) > 0:
        return 0
    return min(abs(value) for value in values if value) - min(values)


def _only_flips(found: list[Level], factor: float) -> bool:
    """A series that flips between two levels, and ends where it began, has a noisy machine."""
    if len(found) < _FEWEST_LEVELS_TO_FLIP or len(found) % 2 == 0:
        return False
    every_other = zip(found, found[2:], strict=False)
    return all(1 / factor < new.value / old.value < factor for old, new in every_other)


# Numbers.


def levels(
    values: Sequence[float],
    factor: float,
    *,
    usual: float = _LEAST_USUAL_NOISE,
    repeatable: bool = False,
) -> list[Level]:
    """The levels of a series of positive numbers. Neighbours differ by `factor` or more.

    A lone point is an outlier, unless it ends the series or the numbers are repeatable.
    """
    logs = np.log(np.asarray(values, dtype=float))
    if repeatable:
        usual = _USUAL_NOISE_IF_REPEATABLE
    noise = _noise(logs, usual)
    kept = np.arange(len(logs)) if repeatable else _positions_without_spikes(logs, noise)
    while True:
        cuts = _proven_cuts(logs[kept], _proposed_cuts(logs[kept], noise), math.log(factor), usual)
        found = [_level_at(kept[start:end], logs) for start, end in itertools.pairwise(cuts)]
        outliers = _lone_outliers(found)
        if repeatable or not outliers:
            break
        kept = np.setdiff1d(kept, outliers)
    return [found[0], *(_from_its_start(new, old, logs) for old, new in itertools.pairwise(found))]


def _level_at(positions: _Positions, logs: Array) -> Level:
    return Level(int(positions[0]), int(positions[-1]), math.exp(np.median(logs[positions])))


def _lone_outliers(found: list[Level]) -> list[int]:
    """The positions of levels of one point that lie above both neighbours, or below both."""
    outliers = []
    for old, level, new in zip(found, found[1:], found[2:], strict=False):
        if level.first == level.last and (level.value > old.value) == (level.value > new.value):
            outliers.append(level.first)
    return outliers


def _from_its_start(new: Level, old: Level, logs: Array) -> Level:
    """Outliers just before a step, and on its side, are where it began."""
    halfway, rises = math.log(old.value * new.value) / 2, new.value > old.value
    first = new.first
    while first - 1 > old.last and (logs[first - 1] > halfway) == rises:
        first -= 1
    return Level(first, new.last, new.value)


def _noise(logs: Array, usual: float) -> float:
    """In a short series a step would pass for noise, so there it is at most the usual."""
    noise = _noise_between_neighbours(logs) if len(logs) > 1 else usual
    if len(logs) < _ENOUGH_POINTS:
        noise = min(noise, usual)
    return max(noise, _LEAST_NOISE)


def _noise_between_neighbours(logs: Array) -> float:
    """The standard deviation, from the median difference of neighbours; a step spoils only one."""
    return float(np.median(np.abs(np.diff(logs)))) / (0.6745 * math.sqrt(2))


def _positions_without_spikes(logs: Array, noise: float) -> _Positions:
    """The worst spike goes first, since that changes the heights of its neighbours."""
    kept = np.arange(len(logs))
    while (spike := _worst_spike(logs[kept], _SPIKE_HEIGHT * noise)) is not None:
        kept = np.delete(kept, spike)
    return kept


def _worst_spike(logs: Array, least_height: float) -> int | None:
    """A spike is far from both neighbours, on the same side of them."""
    if len(logs) < 3:
        return None
    rises = np.diff(logs)
    into, out_of = rises[:-1], rises[1:]
    heights = np.zeros(len(logs))
    heights[1:-1] = np.where(into * out_of < 0, np.minimum(abs(into), abs(out_of)), 0)
    highest = int(heights.argmax())
    if heights[highest] <= least_height:
        return None
    # Of two in a row, the spike is the one that is further from its surroundings.
    surroundings = np.median(logs[max(0, highest - 3) : highest + 4])
    suspects = [at for at in (highest - 1, highest, highest + 1) if heights[at] > least_height]
    return max(suspects, key=lambda at: abs(logs[at] - surroundings))


def _proposed_cuts(logs: Array, noise: float) -> list[int]:
    """The position at which each stretch starts, and the end. One is before the newest point."""
    count = len(logs)
    if count < 4:
        return list(range(count + 1))
    search = ruptures.KernelCPD(kernel="linear", min_size=1).fit((logs - logs.mean()) / noise)
    return sorted({0, count - 1, *map(int, search.predict(pen=3 * math.log(count)))})


def _proven_cuts(logs: Array, proposed: list[int], least_rise: float, usual: float) -> list[int]:
    """The weakest cut is dropped until each passes a t-test and is large enough to matter."""
    cuts = np.array(proposed)
    centred = logs - logs.mean()
    while len(cuts) > 2:
        rises, margins = _rises_and_margins(centred, cuts, usual)
        failing = (margins < 1) | (rises < least_rise)
        if not failing.any():
            break
        weakest = np.where(failing, margins, np.inf).argmin()
        cuts = np.delete(cuts, weakest + 1)  # the first entry is the start, and no cut
    return [int(cut) for cut in cuts]


def _rises_and_margins(logs: Array, cuts: _Positions, usual: float) -> tuple[Array, Array]:
    """For each cut: the difference of the means beside it, and its t over the t that it needs."""
    count, sizes = len(logs), np.diff(cuts)
    sums = np.concatenate([[0], logs.cumsum()])
    means = np.diff(sums[cuts]) / sizes
    rises = np.abs(np.diff(means))

    freedom = count - len(sizes) + _USUAL_WEIGHT
    variance = (logs @ logs - sizes @ means**2 + _USUAL_WEIGHT * usual**2) / freedom
    t_values = rises / np.sqrt(variance * (1 / sizes[:-1] + 1 / sizes[1:]))
    points_after = count - cuts[1:-1]
    risks = np.maximum(_NEWEST_RISK / points_after**3, _STEP_RISK / (count - 1))
    return rises, t_values / -special.stdtrit(freedom, risks)
