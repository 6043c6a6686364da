"""Finds the comparisons that a reader will be shown, and judges them on the rounds so far.

More rounds are worth taking only where they sharpen one of these. So they are the same pairs that
`analysis/steps.py` will walk: each new point against its neighbours on an axis. A change also
counts where it shows only across points that are too noisy to tell, or only between two new points
that lie further apart.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kernelwatch.analysis import judge, steps
from kernelwatch.analysis.judge import Judgement
from kernelwatch.engine.cases import Target
from kernelwatch.results.points import Cell, Pairing
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.verdicts import Verdict


@dataclass(frozen=True)
class JudgedNeighbours:
    before: str  # a point's id. Both are the same for a point that has no neighbour yet
    after: str
    judged: Judgement


@dataclass(frozen=True)
class Neighbourhood:
    """One target of one case, at all the points that have been measured."""

    target: Target
    cells: Mapping[str, Cell]  # by point, from the stored rings and the new ones
    new: Sequence[str]  # the points that this run measures
    thresholds: Thresholds

    def judged_pairs(self, axes: Sequence[Sequence[str]]) -> list[JudgedNeighbours]:
        """Each axis lists its points in their order."""
        pairs = []
        with_neighbour = set()
        for axis in axes:
            points = [point for point in axis if self._has_number(point)]
            if set(self.new).isdisjoint(points):
                continue
            walked = list(self._walk(points))
            for pair in self._that_concern_new_points(walked):
                with_neighbour |= {pair.before, pair.after}
                pairs.append(pair)
            pairs += self._distant_changes(points, walked)
        for point in sorted(set(self.new) - with_neighbour):
            cell = self.cells.get(point)
            if cell and cell.pairing:
                pairs.append(JudgedNeighbours(point, point, self._foreseen(cell, cell.pairing)))
        return pairs

    def _has_number(self, point: str) -> bool:
        return point in self.cells and self.cells[point].value is not None

    def _walk(self, points: Sequence[str]) -> Iterator[JudgedNeighbours]:
        """Each point against its neighbour first, and then against any beyond a noisy one."""
        along = [self.cells[point] for point in points]
        benchmark, unit = self.target.benchmark, self.target.unit
        for before, after, judged in steps.judged_pairs(along, benchmark, unit, self.thresholds):
            yield JudgedNeighbours(points[before], points[after], judged)

    def _that_concern_new_points(
        self, walked: Sequence[JudgedNeighbours]
    ) -> Iterator[JudgedNeighbours]:
        met_its_neighbour = set()
        for pair in walked:
            are_neighbours = pair.after not in met_its_neighbour
            met_its_neighbour.add(pair.after)
            is_new = pair.before in self.new or pair.after in self.new
            if is_new and (are_neighbours or pair.judged.verdict.is_change):
                yield pair

    def _distant_changes(
        self, points: Sequence[str], walked: Sequence[JudgedNeighbours]
    ) -> list[JudgedNeighbours]:
        """Those between two new points that have no shorter change between them, as in a drift."""
        place = {point: number for number, point in enumerate(points)}
        changes = [pair for pair in walked if pair.judged.verdict.is_change]

        def holds_a_change(before: str, after: str) -> bool:
            return any(
                place[before] <= place[change.before] and place[change.after] <= place[after]
                for change in changes
            )

        candidates = itertools.combinations([point for point in points if point in self.new], 2)
        distant = []
        for before, after in sorted(candidates, key=lambda ends: place[ends[1]] - place[ends[0]]):
            if holds_a_change(before, after):
                continue
            pair = self.compare(before, after)
            if pair.judged.verdict.is_change:
                changes.append(pair)
                distant.append(pair)
        return distant

    def compare(self, before: str, after: str) -> JudgedNeighbours:
        old, new = self.cells[before], self.cells[after]
        judged = judge.compare(old, new, self.target.benchmark, self.target.unit, self.thresholds)
        return JudgedNeighbours(before, after, judged)

    def _foreseen(self, cell: Cell, pairing: Pairing) -> Judgement:
        """How a point would compare with a later one of the same time, known as closely."""
        low, _, high = pairing.fit.ratio(pairing.fixed, pairing.node, self.thresholds.risk)
        # Half the interval's width, times √2 for the error of two such times.
        reach = (high / low) ** math.sqrt(0.5)
        return Judgement(Verdict.INCONCLUSIVE, None, cell, 1, (1 / reach, reach))
