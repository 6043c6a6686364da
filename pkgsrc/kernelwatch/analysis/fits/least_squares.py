"""Values for the nodes of a graph, fitted to measured differences between them.

Each measurement says "this node is so much above that one", and has a weight. The fit minimises
the weighted squares of the misses, with one node, the ground, held at zero.

Its equations are those of an electrical circuit: a weight is a conductance, and a value is a
voltage. They are solved by Gaussian elimination, taking the node with the fewest neighbours first.
A history is mostly a chain, so that takes time in proportion to its length, and needs no NumPy.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

Node = Hashable
_Weights = dict[Node, dict[Node, float]]  # from each node to each of its neighbours


class Difference(NamedTuple):
    before: Node
    after: Node
    rise: float  # from `before` to `after`
    weight: float


class _EliminatedNode(NamedTuple):
    node: Node
    total_weight: float
    neighbours: dict[Node, float]  # their weights, of those left at that moment but the ground


class LeastSquares:
    """The differences must connect every node to the ground. No result lists the ground."""

    def __init__(self, differences: Iterable[Difference], ground: Node) -> None:
        weights: _Weights = defaultdict(dict)
        currents: dict[Node, float] = defaultdict(float)
        for before, after, rise, weight in differences:
            between = weights[after].get(before, 0.0) + weight
            weights[after][before] = weights[before][after] = between
            currents[after] += weight * rise
            currents[before] -= weight * rise
        self._eliminated = _eliminate_all(weights, ground)
        self.values = self.voltages(currents)

    def voltages(self, currents: Mapping[Node, float]) -> dict[Node, float]:
        """At each node, when these currents flow into the circuit and the rest into the ground."""
        flowing = defaultdict(float, currents)
        for node, total_weight, neighbours in self._eliminated:
            if current := flowing[node]:
                for neighbour, weight in neighbours.items():
                    flowing[neighbour] += current * weight / total_weight
        voltages: dict[Node, float] = {}
        for node, total_weight, neighbours in reversed(self._eliminated):
            from_neighbours = 0.0
            for neighbour, weight in neighbours.items():
                from_neighbours += weight * voltages[neighbour]
            voltages[node] = (flowing[node] + from_neighbours) / total_weight
        return voltages


def _eliminate_all(weights: _Weights, ground: Node) -> list[_EliminatedNode]:
    """In the order of their elimination. This uses up `weights`."""
    tie_breaks = {node: position for position, node in enumerate(weights) if node != ground}
    queue = [(len(weights[node]), position, node) for node, position in tie_breaks.items()]
    heapq.heapify(queue)
    eliminated = []
    while queue:
        neighbour_count, _, node = heapq.heappop(queue)
        is_outdated = node not in weights or neighbour_count != len(weights[node])
        if is_outdated:
            continue
        eliminated.append(_eliminate(node, weights, ground))
        for neighbour in eliminated[-1].neighbours:
            heapq.heappush(queue, (len(weights[neighbour]), tie_breaks[neighbour], neighbour))
    return eliminated


def _eliminate(node: Node, weights: _Weights, ground: Node) -> _EliminatedNode:
    """Takes the node out, and joins its neighbours so that the rest of the circuit is unchanged."""
    neighbours = weights.pop(node)
    total_weight = sum(neighbours.values())
    ungrounded = {other: weight for other, weight in neighbours.items() if other != ground}
    for one, weight in ungrounded.items():
        its_weights = weights[one]
        del its_weights[node]
        for other, other_weight in neighbours.items():
            if other != one:
                joined = weight * other_weight / total_weight
                its_weights[other] = its_weights.get(other, 0.0) + joined
    return _EliminatedNode(node, total_weight, ungrounded)
