"""What the judge lets a page say of rivals, such as the backends on one graph.

The one with the lowest figure wins, and shares first place with every one that the judge does not
find worse. Two that were not timed side by side have no verdict between them. A backend that gives
a wrong result anywhere on that device cannot win.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from kernelwatch.analysis import ranking, rivals
from kernelwatch.measure import metrics
from kernelwatch.reporting.text import times
from kernelwatch.results.points import Cell
from kernelwatch.results.quantities import SECONDS, Thresholds
from kernelwatch.results.verdicts import Verdict
from kernelwatch.site.histories import Snapshot

Input = tuple[str, ...]  # a case's parameters between the device and the backend
Faults = Mapping[str, str]  # by backend, such as "wrong in float16"

_MOST_DRIFT = 2  # of a shared machine's speed, between times that took no turns with each other


def printed(cell: Cell) -> float:
    """The number as it is shown, with no floor under it; 0 for a gap."""
    return 0 if cell.value is None else float(f"{cell.reading.value or 0:.3g}")


def doubts(cells: Iterable[Cell]) -> list[str]:
    """About a ratio of these. A machine's speed may have changed between their runs."""
    kinds = {bool(cell.pairing) for cell in cells if cell.value is not None}
    return ["doubtful: only some of these times were measured in turns"] if len(kinds) > 1 else []


@dataclass(frozen=True)
class Speed:
    """Of one time against another."""

    gain: float  # over 1 if it is faster
    verdict: Verdict

    @property
    def is_judged(self) -> bool:
        return self.verdict is not Verdict.NOT_COMPARABLE

    @property
    def words(self) -> str:
        """Such as "6.9× faster"."""
        size = max(self.gain, 1 / self.gain)
        direction = "faster" if self.gain >= 1 else "slower"
        if self.verdict in (Verdict.FASTER, Verdict.SLOWER):
            return f"{times(size)} {direction}"
        if self.verdict is Verdict.SAME:
            return f"no {direction}"
        if not self.is_judged and size > _MOST_DRIFT:
            return f"about {times(size)} {direction}"
        return f"not clearly {direction}"


def speed_against(cell: Cell | None, reference: Cell | None) -> Speed | None:
    """None unless both have a number."""
    if not cell or not reference or not printed(cell) or not printed(reference):
        return None
    judged = rivals.compare_rivals(reference, cell, SECONDS, Thresholds())
    return Speed(printed(reference) / printed(cell), judged.verdict)


class Contest:
    """The backends that were tried on some inputs, over the inputs that all of them were tried on.

    A backend's figure is its geometric mean over those. One that fails on any has no figure.
    """

    def __init__(self, snapshot: Snapshot, benchmark: str, inputs: Sequence[Input]) -> None:
        tried = {
            key: cell
            for key, cell in snapshot.cells(benchmark).items()
            if key[:-1] in inputs and not cell.reading.outcome.skipped
        }
        self.unit = metrics.metric_of(benchmark).unit
        self.backends = list(dict.fromkeys(key[-1] for key in tried))
        self.tried_inputs = {key[:-1] for key in tried}
        self.shared_inputs = [
            one for one in inputs if all((*one, backend) in tried for backend in self.backends)
        ]
        self.cells: dict[str, list[Cell]] = {}
        self.figures: dict[str, float] = {}
        for backend in self.backends:
            self.cells[backend] = [tried[*one, backend] for one in self.shared_inputs]
            values = [printed(cell) for cell in self.cells[backend]]
            if values and all(values):
                self.figures[backend] = statistics.geometric_mean(values)

    def lowest_first(self) -> list[str]:
        return sorted(self.figures, key=lambda backend: (self.figures[backend], backend))

    def compare(self, best: str, other: str) -> rivals.RivalJudgement:
        first, second = self.cells[best], self.cells[other]
        return rivals.compare_rivals_overall(first, second, self.unit, Thresholds())

    def times_the(self, best: str, other: str) -> str:
        return times(self.figures[other] / self.figures[best])

    @property
    def not_alike(self) -> str:
        """Why two have no verdict between them."""
        if self.unit == SECONDS:
            return "not timed side by side"
        return "not measured in the same way"

    @property
    def doubts(self) -> list[str]:
        return doubts(cell for cells in self.cells.values() for cell in cells)


@dataclass(frozen=True)
class Podium:
    """Each list has the lowest figure first."""

    winners: list[str]  # the best, and those that the judge does not find worse
    passed_over: list[str]  # they would be among those, were they not wrong elsewhere
    beaten: list[str]
    unjudged: list[str]  # they cannot be compared with the best

    @property
    def best(self) -> str:
        return self.winners[0]

    @property
    def has_a_verdict(self) -> bool:
        """False if the best has rivals, and cannot be compared with any of them."""
        return len(self.winners) > 1 or bool(self.passed_over or self.beaten) or not self.unjudged


def podium_of(contest: Contest, wrong: Faults) -> Podium | None:
    """None if no backend that may win has a figure."""
    backends = contest.lowest_first()
    eligible = [backend for backend in backends if backend not in wrong]
    if not eligible:
        return None
    standings = ranking.ranked(eligible, contest.figures.__getitem__, contest.compare)
    best = standings[0].contender
    by_backend = {standing.contender: standing for standing in standings}
    podium = Podium(winners=[], passed_over=[], beaten=[], unjudged=[])
    for backend in backends:
        if backend in wrong:
            standing = ranking.Standing(backend, contest.compare(best, backend))
        else:
            standing = by_backend[backend]
        if standing.shares_first_place and backend in wrong:
            podium.passed_over.append(backend)
        elif standing.shares_first_place:
            podium.winners.append(backend)
        elif standing.against_best and standing.against_best.verdict is Verdict.SLOWER:
            podium.beaten.append(backend)
        else:
            podium.unjudged.append(backend)
    return podium
