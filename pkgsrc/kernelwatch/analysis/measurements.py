"""Sorting one case's stored sides by their point, and by how they were measured.

A point may be measured many times: by several runs and checks, quickly and carefully, or with two
threads and later with eight. Only sides that measured the same thing in the same way may be added
up, and each such group is one `Measurement`.
"""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from kernelwatch.analysis.fits.network import Node
from kernelwatch.measure.record import LONG_RUN, PROFILE, Outcome, Reading
from kernelwatch.results import provenance_diff
from kernelwatch.results.points import RingProfile
from kernelwatch.results.quantities import Quantity
from kernelwatch.results.runs import Ring, Samples, ScreenStage, StoredSide

_SIDES_TO_AGREE_WITH = 3  # the newest of a measurement, since each may list only some versions

_Round = TypeVar("_Round", bound=Hashable)


@dataclass(eq=False)
class Measurement:
    """A point's sides that measured the same thing in the same way, oldest first."""

    point: str
    node: str  # its name in a network, which so holds on to none of its rings
    is_paired: bool  # they took turns with others
    is_one_sample: bool
    method: str  # see `method_in_words`
    rings: list[Ring] = field(default_factory=list)
    sides: list[StoredSide] = field(default_factory=list)  # its own, one in each of those rings
    newest: int = 0  # the position of its last ring among those of the case

    def has_software_of(self, side: StoredSide) -> bool:
        provenance = side.reading.provenance
        recent = self.sides[-_SIDES_TO_AGREE_WITH:]
        return all(provenance_diff.agree(own.reading.provenance, provenance) for own in recent)

    @property
    def is_screened(self) -> bool:
        """No fresh process has measured it."""
        return all(ring.stage is ScreenStage.SCREEN for ring in self.rings)

    def trusted_sides(self) -> list[StoredSide]:
        """A screen's reading counts only until a fresh process has given one."""
        both = zip(self.rings, self.sides, strict=True)
        return [side for ring, side in both if ring.stage is not ScreenStage.SCREEN] or self.sides

    def distinct_rounds(self) -> Sequence[Samples]:
        return without_repeats([side.rounds for side in self.sides])


class FailedTry(NamedTuple):
    position: int  # of its ring among those of the case
    reading: Reading


class PairedRing(NamedTuple):
    """A ring whose sides took turns."""

    ring: Ring
    nodes: list[Node]  # for each side: that of its measurement, or a baseline's fingerprint


class SortedSides:
    """Of one case. The rings are of one version, and in the order of their measuring."""

    def __init__(self, rings: Sequence[Ring], unit: str) -> None:
        # These three are by point.
        self.measurements: dict[str, list[Measurement]] = defaultdict(list)
        self.failures: dict[str, list[FailedTry]] = defaultdict(list)
        self.profiles: dict[str, list[RingProfile]] = defaultdict(list)
        self.paired_rings: list[PairedRing] = []
        quantity = Quantity.from_unit(unit)
        for position, ring in enumerate(rings):
            self._add(ring, position, _took_turns(ring, quantity))

    def _add(self, ring: Ring, position: int, is_paired: bool) -> None:
        nodes: list[Node] = []
        for side in ring.sides:
            reading = side.reading
            if side.fingerprint:
                nodes.append(side.fingerprint)
            elif reading.outcome is not Outcome.OK:
                self.failures[side.point].append(FailedTry(position, reading))
            elif side.rounds:
                measurement = self._measurement_for(side, is_paired)
                measurement.rings.append(ring)
                measurement.sides.append(side)
                measurement.newest = position
                nodes.append(measurement.node)
            if PROFILE in reading.details:
                profile = RingProfile(frozenset(ring.points), reading.details[PROFILE])
                self.profiles[side.point].append(profile)
        if is_paired:
            self.paired_rings.append(PairedRing(ring, nodes))

    def _measurement_for(self, side: StoredSide, is_paired: bool) -> Measurement:
        """The newest that it belongs to, or a new one."""
        is_one_sample = side.reading.one_sample and not is_paired
        method = method_in_words(side.reading)
        known = self.measurements[side.point]
        for one in reversed(known):
            is_alike = one.is_paired == is_paired and one.is_one_sample == is_one_sample
            if is_alike and one.method == method and one.has_software_of(side):
                return one
        node = f"{side.point}, measurement {len(known)}"
        known.append(Measurement(side.point, node, is_paired, is_one_sample, method))
        return known[-1]


def _took_turns(ring: Ring, quantity: Quantity) -> bool:
    """Whether its numbers are to be read as ratios between its sides."""
    if len(ring.sides) < 2 or quantity.repeatable:
        return False
    if ring.stated:
        return True
    medians = [list(map(statistics.median, side.rounds)) for side in ring.sides]
    if not all(of_a_side and min(of_a_side) > 0 for of_a_side in medians):
        return False  # they have no ratio
    if quantity is Quantity.TIME:
        return True
    # A count that never varies needs no statistics.
    return any(min(of_a_side) < max(of_a_side) for of_a_side in medians)


def method_in_words(reading: Reading) -> str:
    """All that must be equal of how two numbers were taken, for them to be compared."""
    words = []
    if reading.method:
        words.append(str(reading.method))
    if reading.variant:
        words.append(str(reading.variant))
    if reading.calls is not None and not reading.method:
        # Resident memory spanned fewer calls where they were slow, and a leak grows with them.
        words.append(f"over {reading.calls} calls")
    return ", ".join(words)


def is_long_run(reading: Reading) -> bool:
    return reading.method == LONG_RUN


def without_repeats(rounds_by_ring: Sequence[Sequence[_Round]]) -> Sequence[_Round]:
    """The rounds of several rings. One that two of them hold counts once.

    A resumed run stores again the rounds of the run that it has taken up.
    """
    if len(rounds_by_ring) == 1:
        return rounds_by_ring[0]
    every_round = [one for rounds in rounds_by_ring for one in rounds]
    if len(set(every_round)) == len(every_round):
        return every_round
    counts: Counter[_Round] = Counter()  # equal rounds within one ring are no repeats
    for rounds in rounds_by_ring:
        counts |= Counter(rounds)
    return list(counts.elements())
