"""From the rings in which one case took turns to a time in seconds for each of its measurements.

Every two sides of a ring give an edge, and `network.py` fits the edges that are connected. That
yields only ratios. People and asv's graphs want seconds, so each network is scaled to what one of
its sides took in one ring. That ring is the earliest good one, so later runs do not move the graph.
"""

from __future__ import annotations

import dataclasses
import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

from kernelwatch.analysis import ratios
from kernelwatch.analysis.fits import network
from kernelwatch.analysis.fits.network import AnyEdge, Edge, Network, Node
from kernelwatch.analysis.fits.screened import FreshRounds, PointOrder, ScreenedFit
from kernelwatch.analysis.measurements import Measurement, PairedRing, is_long_run, without_repeats
from kernelwatch.analysis.ratios import Estimate
from kernelwatch.results.points import BaselineId, Pairing, RivalRounds
from kernelwatch.results.runs import Ring, Samples, ScreenStage, StoredSide

# Rivals take their first rounds together. Further ones go only to the cases that need them.
_ROUNDS_SHARED_BY_RIVALS = 3
_FEWEST_GROWTHS = 3  # in a round, for it to say anything of growth

_RoundPair = tuple[Samples, Samples]  # the turns of two sides in one round
_AnyFit = TypeVar("_AnyFit", bound=Network | ScreenedFit)


class _Scale(NamedTuple):
    """What turns a network's ratios into seconds."""

    node: Node
    seconds: float
    rival_mark: int | None


class CaseFit:
    """All the networks of one case."""

    def __init__(self, rings: Sequence[PairedRing]) -> None:
        networks = _fits_of_times(rings)
        self._ranks = {fit: rank for rank, fit in enumerate(networks, 1)}
        self._networks = _by_node(networks)
        self._growths = _by_node(_largest_networks_first(_growth_edges(rings)))
        self._scales: dict[Network | ScreenedFit, _Scale] = {}
        for ring, nodes in sorted(rings, key=_unfitness_as_a_scale):
            fit = self._networks.get(nodes[0])
            if fit and fit not in self._scales:
                self._scales[fit] = _Scale(nodes[0], _first_side_seconds(ring), ring.rival_mark)

    def network_name(self, measurement: Measurement) -> str:
        """Times of two networks cannot be compared, so this is part of a cell's `way_measured`."""
        rank = self._ranks[self._networks[measurement.node]]
        return "paired" if rank == 1 else f"paired, group {rank}"

    def pairing(self, measurement: Measurement) -> Pairing | None:
        """None if it took no turns with anything else."""
        fit = self._networks.get(measurement.node)
        if not fit:
            return None
        scale = self._scales[fit]
        partners, baselines = _partners_and_baselines(measurement)
        return Pairing(
            fit=fit,
            node=measurement.node,
            fixed=scale.node,
            fixed_seconds=scale.seconds,
            rounds=_round_count(measurement),
            busy=all(ring.busy for ring in measurement.rings),
            partners=partners,
            baselines=baselines,
            rival_group=scale.rival_mark,
            growth=self._growths.get(measurement.node),
            with_rivals=_rounds_with_rivals(measurement),
        )


def _fits_of_times(rings: Sequence[PairedRing]) -> Sequence[Network | ScreenedFit]:
    networks = _largest_networks_first(_time_edges(rings))
    if not any(paired.ring.stage for paired in rings):
        return networks
    fresh = _fresh_rounds(
        [paired for paired in rings if paired.ring.stage is not ScreenStage.SCREEN]
    )
    order = PointOrder(_nodes_of_points(paired) for paired in rings if paired.ring.stage)
    return [ScreenedFit(whole, fresh, order) for whole in networks]


def _nodes_of_points(paired: PairedRing) -> list[Node]:
    """Without the baselines."""
    members = zip(paired.nodes, paired.ring.sides, strict=True)
    return [node for node, side in members if not side.is_baseline]


def _fresh_rounds(rings: Sequence[PairedRing]) -> FreshRounds:
    rounds: dict[Node, list[Sequence[Samples]]] = defaultdict(list)
    pairs: dict[tuple[Node, Node], None] = {}
    for paired in rings:
        for node, side in zip(paired.nodes, paired.ring.sides, strict=True):
            rounds[node].append(side.rounds)
        pairs.update(dict.fromkeys(itertools.combinations(_nodes_of_points(paired), 2)))
    outside_a_screen = [paired for paired in rings if not paired.ring.stage]
    return FreshRounds(
        networks=_by_node(_largest_networks_first(_time_edges(rings))),
        counts={node: len(without_repeats(by_ring)) for node, by_ring in rounds.items()},
        pairs=list(pairs),
        checked=_by_node(_largest_networks_first(_time_edges(outside_a_screen))),
    )


def _largest_networks_first(edges: list[AnyEdge]) -> list[Network]:
    return [Network(part) for part in sorted(network.connected(edges), key=len, reverse=True)]


def _by_node(networks: Iterable[_AnyFit]) -> dict[Node, _AnyFit]:
    return {node: fit for fit in networks for node in fit.nodes}


def _is_of_long_runs(ring: Ring) -> bool:
    return is_long_run(ring.sides[-1].reading)


# The scale.


def _unfitness_as_a_scale(paired: PairedRing) -> tuple[bool, bool, int]:
    """The best ring has a baseline, was quiet, and took turns with the most rivals."""
    ring = paired.ring
    return not ring.sides[0].is_baseline, ring.busy, -ring.rival_count


def _first_side_seconds(ring: Ring) -> float:
    if ring.stated:
        return ring.stated.first_seconds
    long_run = _is_of_long_runs(ring)
    times = [ratios.level(turns, long_run=long_run) for turns in ring.sides[0].rounds]
    if ring.rival_count:
        # Readers compare rivals' seconds. Over the same rounds, drift has hit them alike.
        return statistics.geometric_mean(times[:_ROUNDS_SHARED_BY_RIVALS])
    return ratios.quiet_time(times)


# What a pairing tells of its measurement.


def _partners_and_baselines(
    measurement: Measurement,
) -> tuple[frozenset[str], tuple[BaselineId, ...]]:
    partners, baselines = set(), []
    for ring in measurement.rings:
        for side in ring.sides:
            if side.fingerprint:
                baselines.append(BaselineId(side.point, side.fingerprint))
            else:
                partners.add(side.point)
    partners.discard(measurement.point)
    return frozenset(partners), tuple(dict.fromkeys(baselines))


def _round_count(measurement: Measurement) -> int:
    stated, kept = set(), []
    for ring, side in zip(measurement.rings, measurement.sides, strict=True):
        if ring.stated:
            stated.add(ring.stated)
        else:
            kept.append(side.rounds)
    count = sum([ratio.rounds for ratio in stated])
    return count + len(without_repeats(kept)) if kept else count


def _rounds_with_rivals(measurement: Measurement) -> dict[int, RivalRounds]:
    """A resumed run repeats a ring's mark with more of its rounds, so the later one counts."""
    found = {}
    for ring, side in zip(measurement.rings, measurement.sides, strict=True):
        mark = ring.rival_mark
        if mark is not None:
            found[mark] = RivalRounds(side.rounds[:_ROUNDS_SHARED_BY_RIVALS], ring.busy)
    return found


# The edges.


@dataclass(eq=False)
class _MeasuredEdge:
    """The rounds that two nodes shared, from every ring of one kind that had both."""

    before: Node
    after: Node
    busy: bool
    long_run: bool
    # For each ring, its rounds: each with the number of sides that took part in it.
    rounds_by_ring: list[list[tuple[_RoundPair, int]]] = field(default_factory=list)

    @cached_property
    def _rounds(self) -> Sequence[tuple[_RoundPair, int]]:
        return without_repeats(self.rounds_by_ring)

    @property
    def estimate(self) -> Estimate:
        rounds = [pair for pair, _ in self._rounds]
        return ratios.estimate_from_rounds(rounds, busy=self.busy, long_run=self.long_run)

    @property
    def share(self) -> float:
        return statistics.fmean([2 / sides for _, sides in self._rounds])


class _EdgeCollector:
    """`rounds_between` gives the pairs of turns that two sides of a ring are compared by."""

    def __init__(
        self, rounds_between: Callable[[StoredSide, StoredSide], Iterable[_RoundPair]]
    ) -> None:
        self._rounds_between = rounds_between
        self._stated: dict[Hashable, Edge] = {}
        self._measured: dict[tuple[Node, Node, bool, bool], _MeasuredEdge] = {}

    def add(self, paired: PairedRing, *, long_run: bool) -> None:
        ring, nodes = paired
        if ring.stated:
            before, after = nodes
            # The same ratio may have been stored again on another scale.
            key = (before, after, dataclasses.replace(ring.stated, first_seconds=0))
            estimate = ratios.estimate_from_stated(ring.stated)
            self._stated[key] = Edge(before, after, estimate, busy=ring.busy)
            return
        members = zip(nodes, ring.sides, strict=True)
        for (before, old), (after, new) in itertools.combinations(members, 2):
            if (after, before, ring.busy, long_run) in self._measured:  # it met them the other way
                before, old, after, new = after, new, before, old
            rounds = [(pair, len(nodes)) for pair in self._rounds_between(old, new)]
            if rounds:
                self._edge(before, after, ring.busy, long_run).rounds_by_ring.append(rounds)

    def _edge(self, before: Node, after: Node, busy: bool, long_run: bool) -> _MeasuredEdge:
        key = (before, after, busy, long_run)
        if key not in self._measured:
            self._measured[key] = _MeasuredEdge(*key)
        return self._measured[key]

    def edges(self) -> list[AnyEdge]:
        found: list[AnyEdge] = [*self._stated.values(), *self._measured.values()]
        return [edge for edge in found if edge.before != edge.after]


def _time_edges(rings: Iterable[PairedRing]) -> list[AnyEdge]:
    collector = _EdgeCollector(_times_by_round)
    for paired in rings:
        collector.add(paired, long_run=_is_of_long_runs(paired.ring))
    return collector.edges()


def _times_by_round(old: StoredSide, new: StoredSide) -> Iterable[_RoundPair]:
    return zip(old.rounds, new.rounds, strict=False)


def _growth_edges(rings: Iterable[PairedRing]) -> list[AnyEdge]:
    """These compare how much two sides' calls slow down over a long run."""
    collector = _EdgeCollector(_growths_by_round)
    for paired in rings:
        if _is_of_long_runs(paired.ring):
            collector.add(paired, long_run=False)  # growths are samples, whose median counts
    return collector.edges()


def _growths_by_round(old: StoredSide, new: StoredSide) -> Iterable[_RoundPair]:
    for old_turns, new_turns in _times_by_round(old, new):
        old_growths, new_growths = ratios.growths(old_turns), ratios.growths(new_turns)
        if min(len(old_growths), len(new_growths)) >= _FEWEST_GROWTHS:
            yield old_growths, new_growths
