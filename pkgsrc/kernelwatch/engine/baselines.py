"""Chooses the baselines that a case takes turns with, so that new times connect to stored ones.

Times from different days cannot be compared directly. Their ratios to one fixed side, the baseline,
can. As a rule the configured baseline is enough. A further one joins the ring if the configured one
has been moved since earlier runs, or cannot run the case.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelwatch.analysis import cells
from kernelwatch.engine import case_progress
from kernelwatch.engine.case_progress import CaseProgress
from kernelwatch.engine.cases import Side, Target
from kernelwatch.engine.needs import Stored
from kernelwatch.measure.record import Reading
from kernelwatch.results.runs import Ring


@dataclass(frozen=True)
class Baselines:
    configured: Side
    side_named: Callable[[str], Side | None]  # None for an earlier one that can no longer be made
    name_as_baseline: Callable[[Side], str]  # of a point that is to serve as one

    def join(self, progress: CaseProgress, stored: Stored, fewest_rounds: int) -> bool:
        """To be called after each round. Return whether a further baseline joins the next."""
        has_joined = False
        for target in progress.targets_in_turns:
            if progress.rounds_tried(target) > fewest_rounds:
                continue
            if side := self._one_to_add(progress, target, stored.rings_for(progress.case, target)):
                progress.want(side, target)
                has_joined = True
        return has_joined

    def _one_to_add(
        self, progress: CaseProgress, target: Target, stored: Sequence[Ring]
    ) -> Side | None:
        live = progress.live_sides(target)
        points = [side for side in live if not side.is_baseline]
        baselines = [side for side in live if side.is_baseline]
        numbers = _latest_numbers(progress, target)
        if not numbers or not points:
            return None
        if any(side not in numbers for side in baselines):
            return None  # its first round will show whether it is enough

        working = [numbers[side] for side in baselines]
        if working and _have_no_other_baseline(stored, working):
            return None  # the usual case, which needs no fit
        method = next(iter(numbers.values())).method
        earlier = _stored_baselines(stored, target, method)
        candidates = _unconnected(earlier, working)
        if baselines:
            candidates = candidates[:1]
        else:
            # A case that no baseline can run keeps the first point where it ran.
            candidates.append(self.name_as_baseline(points[0]))

        tried = {side.name for side, targets in progress.wanted.items() if target in targets}
        for name in candidates:
            if name not in tried and (side := self.side_named(name)):
                return side
        return None


@dataclass(frozen=True)
class _StoredBaseline:
    """A baseline that one stored time took turns with."""

    name: str
    fingerprint: str
    way_measured: str  # equal for times that stored rings connect


def _latest_numbers(progress: CaseProgress, target: Target) -> dict[Side, Reading]:
    numbers = {}
    for one_round in progress.rounds[target]:
        for side, reading in one_round.items():
            if reading.value is not None:
                numbers[side] = reading
    return numbers


def _have_no_other_baseline(stored: Sequence[Ring], working: Sequence[Reading]) -> bool:
    earlier = {side.fingerprint for ring in stored for side in ring.sides if side.is_baseline}
    return not earlier or earlier <= {case_progress.fingerprint(reading) for reading in working}


def _stored_baselines(stored: Sequence[Ring], target: Target, method: str) -> list[_StoredBaseline]:
    """Of the times that were taken by this method, since no other can be compared."""
    found = []
    for leading in cells.fit_rings(stored, target.unit).values():
        for cell in (leading, *leading.others):
            if cell.pairing and cell.reading.method == method:
                for name, fingerprint in cell.pairing.baselines:
                    found.append(_StoredBaseline(name, fingerprint, cell.way_measured))
    return found


def _unconnected(earlier: Sequence[_StoredBaseline], working: Sequence[Reading]) -> list[str]:
    """The names of those that no ring connects to the working baselines, the most used first."""
    fingerprints = {case_progress.fingerprint(reading) for reading in working}
    ways = {one.way_measured for one in earlier if one.fingerprint in fingerprints}
    connected = {one.name for one in earlier if one.way_measured in ways}
    uses = Counter(one.name for one in earlier if one.name not in connected)
    return [name for name, _ in uses.most_common()]
