"""One time for each side of a case, fitted to all the ratios that rings have measured.

Only ratios within a ring can be trusted, and most pairs of points never met in one. But if A took
turns with the baseline on Monday and B did on Friday, A and B can be compared through it. If they
also met in a check, there are two ways to compare them, and both should count.

So the sides are the nodes of a graph, and each measured ratio is an edge. Weighted least squares
on the logarithms gives each node one value, and a surer edge weighs more. The ratio of any two
nodes then follows, and its confidence interval from the variances of the edges that it rests on.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from kernelwatch.analysis import ratios
from kernelwatch.analysis.fits.least_squares import Difference, LeastSquares, Node
from kernelwatch.analysis.ratios import Estimate
from kernelwatch.results.points import RatioInterval
from kernelwatch.results.quantities import Thresholds

__all__ = ["AnyEdge", "Edge", "Network", "Node", "connected", "reachable"]

_CONFLICT = 2.5  # standard deviations by which a ratio may lie off what most rounds say
_BUSY_ROUNDS_PER_QUIET = 10  # how many busy rounds count as one, where ratios conflict
_ENOUGH_FREEDOM = 6  # from here on, an edge's variance is taken at its word
_THE_GROUND = Estimate(log=0, variance=0, freedom=1, rounds=0)


class AnyEdge(Protocol):
    """A measured ratio, of `after` to `before`. It is estimated only if a question needs it."""

    @property
    def before(self) -> Node: ...

    @property
    def after(self) -> Node: ...

    @property
    def estimate(self) -> Estimate: ...

    @property
    def share(self) -> float:
        """The pairs of a ring of n sides repeat each other's turns, and so count 2/n each."""

    @property
    def busy(self) -> bool: ...


@dataclass(frozen=True)
class Edge:
    """One whose estimate is already known."""

    before: Node
    after: Node
    estimate: Estimate
    share: float = 1.0
    busy: bool = False


def edge_weight(variance: float, freedom: float) -> float:
    """One over the variance, and less where that variance is itself unsure.

    The variance of one or two rounds is little more than a guess. Taken at its word, one quiet
    round would outweigh many busy ones, and leave the fit with a uselessly wide interval.
    """
    own = ratios.student(min(int(freedom), _ENOUGH_FREEDOM), Thresholds.risk)
    doubt = own / ratios.student(_ENOUGH_FREEDOM, Thresholds.risk)
    return 1 / (variance * doubt**2)


def connected(edges: Iterable[AnyEdge], without: Node = None) -> list[list[AnyEdge]]:
    """The parts that no edge joins, other than through the node `without`."""
    edges = list(edges)
    neighbours = defaultdict(list)
    for edge in edges:
        if edge.before != without and edge.after != without:
            neighbours[edge.before].append(edge.after)
            neighbours[edge.after].append(edge.before)
    parts: list[list[AnyEdge]] = []
    part_by_node: dict[Node, list[AnyEdge]] = {}
    for edge in edges:
        node = edge.after if edge.before == without else edge.before
        if node not in part_by_node:
            parts.append([])
            part_by_node.update(dict.fromkeys(reachable(node, neighbours), parts[-1]))
        part_by_node[node].append(edge)
    return parts


def reachable(start: Node, neighbours: dict[Node, list[Node]]) -> set[Node]:
    """It includes the start."""
    found, unvisited = {start}, [start]
    while unvisited:
        for node in neighbours.get(unvisited.pop(), ()):
            if node not in found:
                found.add(node)
                unvisited.append(node)
    return found


class Network:
    """The fit of connected edges.

    The node with the most edges, usually the baseline, is the ground. Without it a history falls
    into many small blocks that share no edge, and each is solved when it is first asked about.
    """

    def __init__(self, edges: Sequence[AnyEdge]) -> None:
        degrees = Counter([node for edge in edges for node in (edge.before, edge.after)])
        self.nodes = list(degrees)
        self._ground = max(degrees, key=degrees.__getitem__)
        self._unsolved: dict[Node, list[AnyEdge]] = {}
        for block in connected(edges, without=self._ground):
            for edge in block:
                self._unsolved[edge.before] = self._unsolved[edge.after] = block
        self._unsolved.pop(self._ground)
        self._solved: dict[Node, _SolvedBlock] = {}

    def bare_ratio(self, before: Node, after: Node) -> float:
        return ratios.bounded_exp(self._log(after) - self._log(before))

    def is_confirmed(self, before: Node, after: Node) -> bool:
        return True

    def ratio(self, before: Node, after: Node, risk: float) -> RatioInterval:
        block = self._block_with(before)
        if block and block is self._block_with(after):
            return block.estimate(before, after).interval(risk)
        # They share no edge, so their ratios to the ground are independent.
        old, new = self._estimate_from_ground(before), self._estimate_from_ground(after)
        variance, freedom = ratios.summed_variance([old, new])
        return Estimate(new.log - old.log, variance, freedom, rounds=0).interval(risk)

    def _log(self, node: Node) -> float:
        block = self._block_with(node)
        return block.logs[node] if block else 0.0

    def _estimate_from_ground(self, node: Node) -> Estimate:
        block = self._block_with(node)
        return block.estimate(self._ground, node) if block else _THE_GROUND

    def _block_with(self, node: Node) -> _SolvedBlock | None:
        """None for the ground, which is in every block."""
        if node == self._ground:
            return None
        if node not in self._solved:
            block = _SolvedBlock(self._unsolved[node], self._ground)
            for solved in block.logs:
                self._solved[solved] = block
                del self._unsolved[solved]  # its edges hold every turn
        return self._solved[node]


# An edge's two nodes, its weight, its variance (raised for the turns that it shares with others),
# the freedom of that, and its share. A named tuple would double the time that a cached history,
# which has a hundred thousand of them, takes to load.
_WeightedEdge = tuple[Node, Node, float, float, float, float]


class _SolvedBlock:
    def __init__(self, edges: Sequence[AnyEdge], ground: Node) -> None:
        estimates = [edge.estimate for edge in edges]
        variances = _reconciled_variances(edges, estimates, ground)
        self._edges: list[_WeightedEdge] = []
        differences = []
        for edge, estimate, own_variance in zip(edges, estimates, variances, strict=True):
            before, after, share = edge.before, edge.after, edge.share
            variance = own_variance / share
            weight = edge_weight(variance, estimate.freedom)
            self._edges.append((before, after, weight, variance, estimate.freedom, share))
            differences.append(Difference(before, after, estimate.log, weight))
        self._ground = ground
        self._fit = LeastSquares(differences, ground)
        self._least_freedom = min([estimate.freedom for estimate in estimates])
        self._estimates: dict[tuple[Node, Node], Estimate] = {}
        self.logs = self._fit.values  # of each node's ratio to the ground

    def estimate(self, before: Node, after: Node) -> Estimate:
        if (before, after) not in self._estimates:
            self._estimates[before, after] = self._new_estimate(before, after)
        return self._estimates[before, after]

    def _new_estimate(self, before: Node, after: Node) -> Estimate:
        """The fitted log ratio is a weighted sum of the edges' own, and its variance follows.

        An edge's factor in that sum is the current through it, when a current of 1 is sent from
        one node to the other. The degrees of freedom are Satterthwaite's. There, a ring of n sides
        tells n/2 times as much about their scatter as a pair does.
        """
        voltages = self._fit.voltages({after: 1.0, before: -1.0} if before != after else {})
        voltages[self._ground] = 0.0
        variance = doubt = 0.0
        for start, end, weight, edge_variance, edge_freedom, share in self._edges:
            current = weight * (voltages[end] - voltages[start])
            contribution = current**2 * edge_variance
            variance += contribution
            doubt += contribution**2 / edge_freedom / share
        freedom = max(variance**2 / doubt, self._least_freedom) if doubt else 1
        log = self.logs.get(after, 0) - self.logs.get(before, 0)
        return Estimate(log, variance, freedom, rounds=0)


def _reconciled_variances(
    edges: Sequence[AnyEdge], estimates: Sequence[Estimate], ground: Node
) -> list[float]:
    """Each edge's own variance, or a larger one where the edges of more rounds contradict it.

    A few processes can all be slow by chance, which their own scatter does not show. So a first
    fit goes by the number of rounds alone. An edge that lies far from it is as unsure as it is off.
    """
    variances = [estimate.variance for estimate in estimates]
    nodes = {node for edge in edges for node in (edge.before, edge.after)}
    if len(edges) < len(nodes):  # without a loop, nothing can contradict anything
        return variances
    differences = []
    for edge, estimate in zip(edges, estimates, strict=True):
        rounds = estimate.rounds / _BUSY_ROUNDS_PER_QUIET if edge.busy else estimate.rounds
        differences.append(Difference(edge.before, edge.after, estimate.log, rounds**2))
    logs = LeastSquares(differences, ground).values
    for position, (before, after, rise, _) in enumerate(differences):
        squared_miss = (rise - logs.get(after, 0) + logs.get(before, 0)) ** 2
        if squared_miss > _CONFLICT**2 * variances[position]:
            variances[position] = squared_miss
    return variances
