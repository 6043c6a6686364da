"""One time for each side of a case, fitted to all the ratios that rings have measured.

Each ratio is an edge between two sides, weighted by its precision. The least-squares fit is that of
an electrical network: a current between two sides tells how much each edge adds to their contrast.
"""

from __future__ import annotations

import dataclasses
import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from kernelwatch.analysis.ratios import Estimate, student
from kernelwatch.results.quantities import Thresholds

Node = Hashable
_CONFLICT = 2.5  # standard deviations by which a ratio lies off what most rounds say
_ENOUGH_FREEDOM = 6


@dataclass(frozen=True)
class Edge:
    before: Node
    after: Node
    estimate: Estimate
    share: float = 1.0  # the pairs of a ring of n sides repeat each other, and count 2/n each
    busy: bool = False

    @property
    def variance(self) -> float:
        return self.estimate.variance / self.share

    @property
    def weight(self) -> float:
        """One that hardly knows its own scatter counts only as far as its interval is narrow.

        Or else one quiet round would outweigh many busy ones, and leave the fit no interval.
        """
        freedom = min(int(self.estimate.freedom), _ENOUGH_FREEDOM)
        doubt = student(freedom, Thresholds.risk) / student(_ENOUGH_FREEDOM, Thresholds.risk)
        return 1 / (self.variance * doubt**2)


def connected(edges: Iterable[Edge], without: Node = None) -> list[list[Edge]]:
    """The parts that no edge joins, other than through the node `without`."""
    parent: dict[Node, Node] = {}

    def root(node: Node) -> Node:
        while (up := parent.setdefault(node, node)) != node:
            parent[node] = node = parent.setdefault(up, up)
        return node

    ends = [(edge, [n for n in (edge.before, edge.after) if n != without]) for edge in edges]
    for _, nodes in ends:
        parent[root(nodes[0])] = root(nodes[-1])
    parts = defaultdict(list)
    for edge, nodes in ends:
        parts[root(nodes[0])].append(edge)
    return list(parts.values())


class Network:
    """Of connected edges. Without its busiest node, a baseline as a rule, it falls into blocks."""

    def __init__(self, edges: Sequence[Edge]) -> None:
        degrees = Counter(node for edge in edges for node in (edge.before, edge.after))
        ground = max(degrees, key=degrees.__getitem__)
        blocks = [_reconciled(part, ground) for part in connected(edges, without=ground)]
        self._blocks = {node: block for block in blocks for node in block.logs}
        self._from_ground: dict[Node, Estimate] = {}

    def ratio(self, before: Node, after: Node, risk: float) -> tuple[float, float, float]:
        block = self._blocks.get(before)
        if block and block is self._blocks.get(after):
            return block.contrast(before, after).interval(risk)
        old, new = self._estimate(before), self._estimate(after)
        variance = old.variance + new.variance
        spread = old.variance**2 / old.freedom + new.variance**2 / new.freedom
        freedom = variance**2 / spread if spread else 1
        return Estimate(new.log - old.log, variance, freedom, 0).interval(risk)

    def _estimate(self, node: Node) -> Estimate:
        if node not in self._from_ground:
            block = self._blocks.get(node)
            self._from_ground[node] = block.contrast(None, node) if block else Estimate(0, 0, 1, 0)
        return self._from_ground[node]


def _reconciled(edges: list[Edge], ground: Node) -> _Block:
    """Where ratios contradict each other, those of few rounds take the blame, and count less.

    A few processes can all be unlucky in the same way, which their own scatter does not show.
    """
    if len(edges) >= len({node for edge in edges for node in (edge.before, edge.after)}):  # loops
        by_rounds = _Block(
            edges, [(e.estimate.rounds / (1 + 9 * e.busy)) ** 2 for e in edges], ground
        )
        for at, edge in enumerate(edges):
            if (squared := by_rounds.residual(edge) ** 2) > _CONFLICT**2 * edge.estimate.variance:
                widened = dataclasses.replace(edge.estimate, variance=squared)
                edges[at] = dataclasses.replace(edge, estimate=widened)
    return _Block(edges, [edge.weight for edge in edges], ground)


class _Block:
    """The normal equations, solved by eliminating the least connected node first."""

    def __init__(self, edges: Sequence[Edge], weights: Sequence[float], ground: Node) -> None:
        self._edges = list(zip(edges, weights, strict=True))
        links: dict[Node, dict[Node, float]] = defaultdict(lambda: defaultdict(float))
        loads: dict[Node, float] = defaultdict(float)
        for edge, weight in self._edges:
            for node, other, sign in ((edge.after, edge.before, 1), (edge.before, edge.after, -1)):
                links[node][other] += weight
                loads[node] += sign * weight * edge.estimate.log
        order = {node: at for at, node in enumerate(links) if node != ground}
        queue = [(len(links[node]), at, node) for node, at in order.items()]
        heapq.heapify(queue)
        self._pivots: list[tuple[Node, float, dict[Node, float]]] = []
        while queue:
            degree, _, node = heapq.heappop(queue)
            if node not in links or degree != len(links[node]):
                continue
            around = links.pop(node)
            total = sum(around.values())
            self._pivots.append((node, total, {n: w for n, w in around.items() if n != ground}))
            for one, weight in self._pivots[-1][2].items():
                del links[one][node]
                for other in around:
                    if other != one:
                        links[one][other] += weight * around[other] / total
                heapq.heappush(queue, (len(links[one]), order[one], one))
        self.logs = self._solve(loads)

    def _solve(self, loads: dict[Node, float]) -> dict[Node, float]:
        left = defaultdict(float, loads)
        for node, total, around in self._pivots:
            for other, weight in around.items():
                left[other] += left[node] * weight / total
        found: dict[Node, float] = {}
        for node, total, around in reversed(self._pivots):
            found[node] = (left[node] + sum(w * found[n] for n, w in around.items())) / total
        return found

    def contrast(self, before: Node, after: Node) -> Estimate:
        """Its degrees of freedom are Satterthwaite's, from each edge's part of its variance.

        A ring of n sides tells n/2 times as much about their scatter as a pair does.
        """
        potentials = self._solve({after: 1.0, before: -1.0} if before != after else {})
        variance = spread = 0.0
        for edge, weight in self._edges:
            drop = potentials.get(edge.after, 0) - potentials.get(edge.before, 0)
            variance += (part := (weight * drop) ** 2 * edge.variance)
            spread += part**2 / edge.estimate.freedom / edge.share
        log = self.logs.get(after, 0) - self.logs.get(before, 0)
        least = min(edge.estimate.freedom for edge, _ in self._edges)
        return Estimate(log, variance, max(variance**2 / spread, least) if spread else 1, 0)

    def residual(self, edge: Edge) -> float:
        return edge.estimate.log - self.logs.get(edge.after, 0) + self.logs.get(edge.before, 0)
