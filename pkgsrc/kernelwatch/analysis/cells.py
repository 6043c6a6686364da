"""From all the rings of one case on one machine to what each point shows."""

from __future__ import annotations

import dataclasses
import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from kernelwatch.analysis import network, ratios
from kernelwatch.analysis.network import Edge, Network, Node
from kernelwatch.measure.record import LONG_RUN, PROFILE, Outcome, Reading
from kernelwatch.results import provenance_diff
from kernelwatch.results.points import (
    UNKNOWN_METHOD,
    Cell,
    Pairing,
    Profile,
)
from kernelwatch.results.quantities import Quantity
from kernelwatch.results.runs import Ring, Samples, StoredSide

_REPEATED = 2  # crashes in a row that outweigh earlier numbers
_SHARED_ROUNDS = 3  # that every time has
RANKS = "ranks"  # a detail of a collective: each rank's own figure


@dataclass(eq=False)
class _Group:
    """A point's sides that measured the same thing in the same way, oldest first."""

    point: str
    kind: tuple[object, ...]
    members: list[tuple[Ring, StoredSide]] = field(default_factory=list)
    newest: int = 0

    def admits(self, kind: tuple[object, ...], side: StoredSide) -> bool:
        origins = (member.reading.provenance for _, member in self.members[-3:])
        agree = (provenance_diff.agree(origin, side.reading.provenance) for origin in origins)
        return kind == self.kind and all(agree)


def fit_rings(rings: Sequence[Ring], unit: str) -> dict[str, Cell]:
    """By point. The rings are of one version, and in the order of their measuring."""
    groups: dict[str, list[_Group]] = defaultdict(list)
    failures: dict[str, list[tuple[int, Reading]]] = defaultdict(list)
    profiles: dict[str, list[tuple[frozenset[str], Profile]]] = defaultdict(list)
    paired: list[tuple[Ring, list[Node]]] = []
    for at, ring in enumerate(rings):
        is_paired, nodes = _is_paired(ring, unit), list[Node]()
        for side in ring.sides:
            if side.fingerprint:
                nodes.append(side.fingerprint)
            elif side.reading.outcome is not Outcome.OK:
                failures[side.point].append((at, side.reading))
            elif side.rounds:
                group = _group_for(groups[side.point], side, is_paired)
                group.members.append((ring, side))
                group.newest = at
                nodes.append(group)
            if PROFILE in side.reading.details:
                points = frozenset(one.point for one in ring.sides if not one.fingerprint)
                profiles[side.point].append((points, side.reading.details[PROFILE]))
        if is_paired:
            paired.append((ring, nodes))
    pairings = _pairings(paired) if paired else {}
    return {
        point: _leading(
            [_cell(group, pairings.get(group), profiles[point]) for group in groups[point]],
            groups[point],
            failures[point],
        )
        for point in {**groups, **failures}
    }


def _is_paired(ring: Ring, unit: str) -> bool:
    if len(ring.sides) < 2 or Quantity.from_unit(unit).repeatable:
        return False
    numbers = [[statistics.median(one) for one in side.rounds] for side in ring.sides]
    if ring.stated or not all(side and min(side) > 0 for side in numbers):
        return bool(ring.stated)
    # A count that never varies needs no statistics.
    return Quantity.from_unit(unit) is Quantity.TIME or any(
        min(side) < max(side) for side in numbers
    )


def _group_for(known: list[_Group], side: StoredSide, is_paired: bool) -> _Group:
    kind = (is_paired, not is_paired and side.reading.one_sample, *_ways(side.reading))
    group = next((one for one in reversed(known) if one.admits(kind, side)), None)
    if not group:
        known.append(group := _Group(side.point, kind))
    return group


def _ways(reading: Reading) -> list[str]:
    # Resident memory spanned fewer calls where they were slow, and a leak grows with them.
    calls = (
        f"over {reading.calls} calls" if reading.calls is not None and not reading.method else ""
    )
    return [str(way) for way in (reading.method, reading.variant, calls) if way]


def _edges(paired: Sequence[tuple[Ring, list[Node]]], *, of_growth: bool = False) -> list[Edge]:
    """Rounds that two runs both hold, as a resumed one and the one before it do, count once."""
    pooled: dict[tuple[Node, Node, bool, bool], Counter[tuple[Samples, Samples, int]]] = {}
    stated: dict[tuple[object, ...], Edge] = {}
    for ring, nodes in paired:
        if ring.stated:
            # The level may have been rescaled since the ratio was measured.
            key = (*nodes, dataclasses.replace(ring.stated, first_seconds=0))
            stated[key] = Edge(
                nodes[0], nodes[1], ratios.estimate_from_stated(ring.stated), busy=ring.busy
            )
            continue
        kind = (ring.busy, _is_long_run(ring.sides[-1].reading) and not of_growth)
        for (a, old), (b, new) in itertools.combinations(zip(nodes, ring.sides, strict=True), 2):
            if (b, a, *kind) in pooled:
                a, old, b, new = b, new, a, old
            rounds = zip(old.rounds, new.rounds, strict=False)
            if of_growth:
                grown = ((ratios.growths(x), ratios.growths(y)) for x, y in rounds)
                rounds = zip(
                    *zip(*(pair for pair in grown if min(map(len, pair)) > 2), strict=True),
                    strict=True,
                )
            known = pooled.setdefault((a, b, *kind), Counter())
            known |= Counter((x, y, len(nodes)) for x, y in rounds)
    measured = []
    for (a, b, busy, long_run), known in pooled.items():
        if found := list(known.elements()):
            estimate = ratios.estimate_from_rounds(
                [one[:2] for one in found], busy=busy, long_run=long_run
            )
            measured.append(Edge(a, b, estimate, statistics.fmean(2 / n for *_, n in found), busy))
    return [edge for edge in (*stated.values(), *measured) if edge.before != edge.after]


def _is_long_run(reading: Reading) -> bool:
    return reading.method == LONG_RUN


def _fits(edges: list[Edge]) -> dict[Node, tuple[int, Network]]:
    """For each node, the number of its part of the network, the largest first, and its fit."""
    parts = enumerate(sorted(network.connected(edges), key=len, reverse=True))
    fitted = ((at, part, Network(part)) for at, part in parts)
    return {n: (at, fit) for at, part, fit in fitted for e in part for n in (e.before, e.after)}


def _pairings(paired: Sequence[tuple[Ring, list[Node]]]) -> dict[Node, tuple[Pairing, str]]:
    """Each with the name of its part of the network."""
    fits = _fits(_edges(paired))
    long_runs = [one for one in paired if _is_long_run(one[0].sides[-1].reading)]
    growths = _fits(_edges(long_runs, of_growth=True))
    # A part is drawn at one time of a baseline, so that later runs do not move it: the first quiet
    # one of those that took turns with the most rivals.
    fixed: dict[int, tuple[Node, Ring]] = {}
    for ring, nodes in sorted(paired, key=lambda one: _as_a_level(one[0])):
        if nodes[0] in fits:
            fixed.setdefault(fits[nodes[0]][0], (nodes[0], ring))
    found: dict[Node, tuple[Pairing, str]] = {}
    for group, (at, fit) in fits.items():
        if isinstance(group, _Group):
            rings, (node, first) = [ring for ring, _ in group.members], fixed[at]
            sides = [side for ring in rings for side in ring.sides]
            stated = {ring.stated for ring in rings if ring.stated}
            measured = _rounds([member for member in group.members if not member[0].stated])
            pairing = Pairing(
                *(fit, group, node, _first_seconds(first)),
                rounds=sum(one.rounds for one in stated) + len(measured),
                busy=all(ring.busy for ring in rings),
                partners=frozenset(s.point for s in sides if not s.fingerprint) - {group.point},
                baselines=tuple({(s.point, s.fingerprint): 0 for s in sides if s.fingerprint}),
                company=first.company[0] if first.company else None,
                growth=growths[group][1] if group in growths else None,
            )
            found[group] = pairing, f"paired, group {at + 1}" if at else "paired"
    return found


def _as_a_level(ring: Ring) -> tuple[object, ...]:
    return not ring.sides[0].fingerprint, ring.busy, -ring.company[1] if ring.company else 0


def _first_seconds(ring: Ring) -> float:
    """Rivals are drawn at their mean over the same rounds, which drift has hit alike."""
    if ring.stated:
        return ring.stated.first_seconds
    long_run = _is_long_run(ring.sides[-1].reading)
    times = [ratios.level(one, long_run=long_run) for one in ring.sides[0].rounds]
    return (
        statistics.geometric_mean(times[:_SHARED_ROUNDS])
        if ring.company
        else ratios.quiet_time(times)
    )


def _rounds(members: Sequence[tuple[Ring, StoredSide]]) -> list[Samples]:
    known: Counter[Samples] = Counter()
    for _, side in members:
        known |= Counter(side.rounds)
    return list(known.elements())


def _cell(
    group: _Group,
    paired: tuple[Pairing, str] | None,
    profiles: list[tuple[frozenset[str], Profile]],
) -> Cell:
    readings = [side.reading for _, side in group.members]
    growths: list[float] = []
    if paired:
        rounds, long_run = _rounds(group.members), _is_long_run(readings[-1])
        values = tuple(ratios.level(one, long_run=long_run) for one in rounds)
        growths = [growth for one in rounds if long_run for growth in ratios.growths(one)]
    else:
        values = tuple(statistics.median(one) for _, side in group.members for one in side.rounds)
    measured = paired[0].seconds if paired else statistics.median(values)
    details = {key: value for reading in readings for key, value in reading.details.items()}
    if RANKS in details:
        details[RANKS] = [share * measured for share in _shares_of_ranks(group)]
    # The process that checked the case has imported the most, and a stored check names too much.
    alone = [side.reading for ring, side in group.members if ring.sides[0].fingerprint]
    reading = dataclasses.replace((alone or readings)[-1], value=measured, details=details)
    if paired:
        reading = dataclasses.replace(reading, one_sample=False)
    return Cell(
        max(measured, reading.floor) if reading.floor else measured,
        reading,
        values,
        ", ".join([*([paired[1]] if paired else []), *_ways(reading)]),
        paired[0] if paired else None,
        tuple(profiles),
        growth=statistics.median(growths or [1.0]),
    )


def _shares_of_ranks(group: _Group) -> list[float]:
    """Each rank's figure over that of the slowest rank of each call, in the same calls.

    A ring stores its ranks for the first round alone, at the machine's speed in that moment. The
    cell's value comes from all rounds, with that speed taken out, so only the shares carry over.
    """
    shares = []
    for ring, side in group.members:
        if ranks := side.reading.details.get(RANKS):
            slowest = max(ranks)
            if not ring.stated:  # such a ring has not kept the round that its ranks are from
                slowest = max(slowest, statistics.median(side.rounds[0]))
            shares.append([rank / slowest if slowest else 0.0 for rank in ranks])
    return [statistics.median(of_a_rank) for of_a_rank in zip(*shares, strict=False)]


def _leading(cells: list[Cell], groups: list[_Group], failures: list[tuple[int, Reading]]) -> Cell:
    """The newest of the best kind. A failure leads only where it is no accident."""
    if len(cells) == 1 and not failures:
        return cells[0]

    def rank(pair: tuple[Cell, _Group]) -> tuple[object, ...]:
        cell, group = pair
        is_known = cell.reading.method != UNKNOWN_METHOD
        is_quiet = bool(cell.pairing and not cell.pairing.busy)
        return not cell.one_sample, bool(cell.pairing), is_quiet, is_known, group.newest

    ranked = sorted(zip(cells, groups, strict=True), key=rank, reverse=True)
    careful = [group.newest for cell, group in ranked if not cell.one_sample]
    newest = max(careful or [group.newest for group in groups] or [-1])
    since = [reading for at, reading in failures if at >= newest]
    failed = [reading for reading in since if not reading.outcome.skipped]
    faults = [reading.outcome for reading in failed if reading.outcome.faulty]
    is_proven = len(faults) >= _REPEATED or any(one is not Outcome.CRASHED for one in faults)
    if not cells or is_proven or (failed and not careful):
        reading = (failed or since)[-1]
        return Cell(None, reading, basis=reading.variant)
    first, *others = (cell for cell, _ in ranked)
    return dataclasses.replace(first, others=tuple(others), failed_too=next(iter(failed), None))
