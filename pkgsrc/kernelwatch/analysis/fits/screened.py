"""The times of a case that was screened, and which of their ratios may be called a change.

A screen measures many cases in one process, whose state can fake a difference. It is built to find
steps of `SCREENED_STEP`, and has fresh processes confirm each (see `engine/screening.py`). So:

- Points that fresh processes have compared keep exactly that ratio. The screen only places them
  among the other points.
- Any ratio that is not a confirmed step gets an interval that reaches at least to such a step,
  either way. So the judge finds no change in it, and no report claims more than the screen can.
- What a check has compared is known as closely as ever.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from kernelwatch.analysis import ratios
from kernelwatch.analysis.fits.network import Network, Node, reachable
from kernelwatch.results.points import Cell, RatioInterval
from kernelwatch.results.quantities import SCREENED_STEP, Thresholds

ROUNDS_THAT_CONFIRM = 3  # of fresh processes


@dataclass(frozen=True)
class FreshRounds:
    """What fresh processes have measured of one case."""

    networks: Mapping[Node, Network]
    counts: Mapping[Node, int]  # of the rounds
    pairs: Sequence[tuple[Node, Node]]  # the points that took turns with each other
    checked: Mapping[Node, Network]  # of the rings that were no part of a screen


class PointOrder:
    """Which points come before which. The rings of a screen list theirs oldest first."""

    def __init__(self, rings: Iterable[Sequence[Node]]) -> None:
        neighbours = [pair for points in rings for pair in itertools.pairwise(points)]
        self._neighbours = list(dict.fromkeys(neighbours))

    def stretch(self, one: Node, other: Node) -> set[Node]:
        """The two, and the points between them."""
        later, earlier = defaultdict(list), defaultdict(list)
        for older, newer in self._neighbours:
            later[older].append(newer)
            earlier[newer].append(older)
        forwards = reachable(one, later) & reachable(other, earlier)
        backwards = reachable(other, later) & reachable(one, earlier)
        return forwards | backwards


class ScreenedFit:
    """`whole` is fitted to all rounds, of either kind of process."""

    def __init__(self, whole: Network, fresh: FreshRounds, order: PointOrder) -> None:
        self.nodes = whole.nodes
        self._whole = whole
        self._fresh = fresh
        self._order = order
        self._logs: dict[Node, float] = {}

    def bare_ratio(self, before: Node, after: Node) -> float:
        return ratios.bounded_exp(self._log(after) - self._log(before))

    def ratio(self, before: Node, after: Node, risk: float) -> RatioInterval:
        found = self._measured_ratio(before, after, risk)
        if _common_network(self._fresh.checked, before, after):
            return found
        if _is_as_large_as_a_step(found.ratio) and self._have_a_step_between(before, after):
            return found
        low, high = min(found.low, 1 / SCREENED_STEP), max(found.high, SCREENED_STEP)
        return RatioInterval(low, found.ratio, high)

    def is_confirmed(self, before: Node, after: Node) -> bool:
        if _common_network(self._fresh.checked, before, after):
            return True
        if not _common_network(self._fresh.networks, before, after):
            return False
        return min(self._fresh.counts[before], self._fresh.counts[after]) >= ROUNDS_THAT_CONFIRM

    def _measured_ratio(self, before: Node, after: Node, risk: float) -> RatioInterval:
        if fresh := _common_network(self._fresh.networks, before, after):
            return fresh.ratio(before, after, risk)
        low, of_the_whole, high = self._whole.ratio(before, after, risk)
        ratio = self.bare_ratio(before, after)
        return RatioInterval(low * ratio / of_the_whole, ratio, high * ratio / of_the_whole)

    def _log(self, node: Node) -> float:
        """Of its ratio to the first node."""
        if node not in self._logs:
            if fresh := self._fresh.networks.get(node):
                self._place(fresh)
            else:
                self._logs[node] = self._log_in_the_whole(node)
        return self._logs[node]

    def _place(self, fresh: Network) -> None:
        """Its nodes keep their ratios, and on average lie where the whole has them."""
        own = {node: math.log(fresh.bare_ratio(fresh.nodes[0], node)) for node in fresh.nodes}
        shift = statistics.fmean([self._log_in_the_whole(node) - log for node, log in own.items()])
        for node, log in own.items():
            self._logs[node] = log + shift

    def _log_in_the_whole(self, node: Node) -> float:
        return math.log(self._whole.bare_ratio(self.nodes[0], node))

    def _have_a_step_between(self, before: Node, after: Node) -> bool:
        """Releases that lie far apart never met in fresh processes. For those, confirmed steps
        between them must lead from the level of the one to that of the other.
        """
        if self.is_confirmed(before, after):
            return True
        low, high = sorted((self._log(before), self._log(after)))
        middles = self._middles_between_levels(self._order.stretch(before, after))
        return any(low < middle < high for middle in middles)

    def _middles_between_levels(self, stretch: set[Node]) -> list[float]:
        """Of each confirmed step, and of what several leave, such as a rise and a lesser fall.

        The screen places one step against another, so their ends must lie twice as far apart.
        """
        steps = [
            (self._log(before), self._log(after))
            for before, after in self._confirmed_steps
            if before in stretch and after in stretch
        ]
        ends = sorted({log for step in steps for log in step})
        least_gap = 2 * math.log(SCREENED_STEP)
        far_apart = [(a, b) for a, b in itertools.combinations(ends, 2) if b - a >= least_gap]
        return [(one + other) / 2 for one, other in (*steps, *far_apart)]

    @cached_property
    def _confirmed_steps(self) -> list[tuple[Node, Node]]:
        steps = []
        for before, after in self._fresh.pairs:
            if before not in self.nodes or not self.is_confirmed(before, after):
                continue
            low, ratio, high = self._measured_ratio(before, after, Thresholds.risk)
            if _is_as_large_as_a_step(ratio) and not low <= 1 <= high:
                steps.append((before, after))
        return steps


def belongs_to_a_screen(time: Cell) -> bool:
    """Unlike `Cell.is_screened`, this holds too where fresh processes have confirmed a step."""
    return time.is_screened or bool(time.pairing and isinstance(time.pairing.fit, ScreenedFit))


def _is_as_large_as_a_step(ratio: float) -> bool:
    return not 1 / SCREENED_STEP < ratio < SCREENED_STEP


def _common_network(networks: Mapping[Node, Network], one: Node, other: Node) -> Network | None:
    network = networks.get(one)
    return network if network is networks.get(other) else None
