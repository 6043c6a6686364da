"""Points of a plain asv history at which nearly all times moved together.

Such times took no turns, so they also move when the machine does. A commit seldom speeds up every
benchmark at once, and a quieter machine does. So `steps.py` does not let such a point, while it is
the newest, count as the fix of a regression.
"""

from __future__ import annotations

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from kernelwatch.analysis.series import Series
from kernelwatch.results.quantities import Quantity

_FEWEST_SERIES = 5
_NEARLY_ALL = 0.75


@dataclass(frozen=True)
class CommonMoves:
    """The ids of the points."""

    rises: frozenset[str] = frozenset()
    falls: frozenset[str] = frozenset()


def by_environment(of_one_machine: Iterable[Series], factor: float) -> dict[str, CommonMoves]:
    """Where nearly all have moved one way, and half of them by `factor`."""
    environments = defaultdict(list)
    for series in of_one_machine:
        environments[series.environment].append(series)
    return {name: _common_moves(found, factor) for name, found in environments.items()}


def _common_moves(of_one_environment: Iterable[Series], factor: float) -> CommonMoves:
    rises, falls = set(), set()
    for id, ratios in _ratios_by_point(of_one_environment).items():
        if len(ratios) < _FEWEST_SERIES:
            continue
        if _have_risen(ratios, factor):
            rises.add(id)
        elif _have_risen([1 / ratio for ratio in ratios], factor):
            falls.add(id)
    return CommonMoves(frozenset(rises), frozenset(falls))


def _have_risen(ratios: list[float], factor: float) -> bool:
    risen = [ratio for ratio in ratios if ratio > 1]
    return len(risen) >= _NEARLY_ALL * len(ratios) and statistics.median(ratios) >= factor


def _ratios_by_point(everything: Iterable[Series]) -> dict[str, list[float]]:
    """Of each time at that point to the one before it."""
    ratios = defaultdict(list)
    for series in everything:
        if Quantity.from_unit(series.unit) is not Quantity.TIME:
            continue
        times = [(sample.id, sample.cell.value) for sample in series.samples if sample.cell.value]
        for (_, before), (id, after) in itertools.pairwise(times):
            ratios[id].append(after / before)
    return ratios
