"""The front page's answer to "which backend should I use?", for each kind of graph.

The backend with the lowest figure wins, and shares first place with every one that the judge does
not find worse. Two backends that were not timed side by side have no verdict between them, and the
page says so. One that gives a wrong result anywhere on that device cannot win.
"""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kernelwatch.analysis import ranking, rivals
from kernelwatch.measure import metrics
from kernelwatch.measure.record import HEAP_KEPT
from kernelwatch.reporting import names
from kernelwatch.reporting.text import listed, times
from kernelwatch.results.points import Cell
from kernelwatch.results.quantities import SECONDS, Thresholds
from kernelwatch.results.verdicts import Verdict
from kernelwatch.site import graph_names
from kernelwatch.site.blocks import Block, Entry, TableBlock, Text, by_device, doubts, printed
from kernelwatch.site.histories import Site, Snapshot
from kernelwatch.site.wrong_backends import name_with_fault, wrong_backends

_SPMM, _TRAINING = SUITES = ("spmm.Spmm", "training.Training")
_MOST_WINNERS_NAMED = 4
_MOST_LOSERS_NAMED = 3
_LARGE_GRAPH_NODES = 50_000

_INFERENCE_TIME = f"{_SPMM}.{metrics.FORWARD_TIME.method_name}"
_STEP_TIME = f"{_TRAINING}.{metrics.TIME.method_name}"
# The benchmark under each heading.
_SPMM_COLUMNS = {
    "fastest inference": _INFERENCE_TIME,
    "fastest training": f"{_SPMM}.{metrics.FORWARD_BACKWARD_TIME.method_name}",
    "least memory in training": f"{_SPMM}.{metrics.FORWARD_BACKWARD_MEMORY.method_name}",
}
_TRAINING_COLUMNS = {
    "fastest": _STEP_TIME,
    "least memory": f"{_TRAINING}.{metrics.PEAK_MEMORY.method_name}",
}
_TRAINING_GRAPHS = {
    "synthetic-small": "a small graph with wide features",
    "synthetic-batched": "a batch of small graphs",
    "synthetic-large": "a large graph with communities",
}

_Input = tuple[str, ...]  # a case's parameters between the device and the backend
_Faults = Mapping[str, str]  # by backend, such as "wrong in float16"
_Rows = dict[str, list[Entry]]  # by their titles


# The tables.


def blocks(site: Site) -> list[Block]:
    return by_device(site, SUITES, _tables, where=_has_rivals)


def _has_rivals(snapshot: Snapshot) -> bool:
    backends = set()
    for benchmark in _SPMM_COLUMNS.values():
        backends |= {key[-1] for key, cell in snapshot.cells(benchmark).items() if cell.value}
    return len(backends) > 1


def _tables(site: Site, snapshot: Snapshot) -> list[Block]:
    found: list[Block] = [
        _table(site, snapshot, ["spmm on", *_SPMM_COLUMNS], _spmm_rows),
        _table(site, snapshot, ["a training step of", *_TRAINING_COLUMNS], _training_rows),
    ]
    if any(cell.reading.method == HEAP_KEPT for cell in snapshot.cells(_INFERENCE_TIME).values()):
        note = "These times leave out page faults: glibc's malloc kept the memory that was freed."
        found.append(Text(note))
    return found


def _table(
    site: Site,
    snapshot: Snapshot,
    headers: list[str],
    rows_in: Callable[[Snapshot, _Faults], _Rows],
) -> TableBlock:
    rows: dict[str, list[Entry | str]] = {}
    for source in _sources(site, snapshot):
        where = "" if source.history is snapshot.history else f"on {source.history.label}"
        for title, entries in rows_in(source, wrong_backends(site, source)).items():
            rows.setdefault(title, [Entry(title, aside=where), *entries])
    return TableBlock("", headers, list(rows.values()), prose=True)


def _sources(site: Site, snapshot: Snapshot) -> list[Snapshot]:
    """A device's first section, which is the open one, also has the rows that only others ran."""
    on_its_device = [one for one in site.snapshots(SUITES) if one.device == snapshot.device]
    with_rivals = list(filter(_has_rivals, on_its_device))
    return with_rivals if with_rivals[0].history is snapshot.history else [snapshot]


def _spmm_rows(snapshot: Snapshot, wrong: _Faults) -> _Rows:
    graphs = [key[0] for benchmark in _SPMM_COLUMNS.values() for key in snapshot.cells(benchmark)]
    inputs_by_kind = defaultdict(list)
    for graph in dict.fromkeys(graphs):
        inputs_by_kind[_kind_of_graph(graph)].append((graph,))
    return {
        kind: [winner(snapshot, benchmark, inputs, wrong) for benchmark in _SPMM_COLUMNS.values()]
        for kind, inputs in inputs_by_kind.items()
    }


def _kind_of_graph(graph: str) -> str:
    """A user's own graph is a kind by itself."""
    shape = graph_names.shape_of(graph)
    if not shape:
        return graph
    size = "large" if shape.nodes >= _LARGE_GRAPH_NODES else "small"
    return f"{size} {shape.family} graphs"


def _training_rows(snapshot: Snapshot, wrong: _Faults) -> _Rows:
    rows = {}
    for model, graph in dict.fromkeys(key[:2] for key in snapshot.cells(_STEP_TIME)):
        title = f"{model.upper()} on {_TRAINING_GRAPHS.get(graph, graph)}"
        rows[title] = [
            winner(snapshot, benchmark, [(model, graph)], wrong)
            for benchmark in _TRAINING_COLUMNS.values()
        ]
    return rows


# One entry.


class _Contest:
    """The backends that were tried on some inputs, over the inputs that all of them were tried on.

    A backend's figure is its geometric mean over those. One that fails on any has no figure.
    """

    def __init__(self, snapshot: Snapshot, benchmark: str, inputs: Sequence[_Input]) -> None:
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


@dataclass(frozen=True)
class _Podium:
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


def winner(snapshot: Snapshot, benchmark: str, keys: Sequence[_Input], wrong: _Faults) -> Entry:
    """`keys` are the inputs over which the backends are ranked."""
    contest = _Contest(snapshot, benchmark, keys)
    if not contest.figures:
        return Entry("not compared", gap=True)
    if all(backend in wrong for backend in contest.figures):
        faulty = [name_with_fault(backend, wrong) for backend in contest.lowest_first()]
        return Entry("none", aside=listed(faulty), gap=True)
    podium = _podium(contest, wrong)
    if not podium.has_a_verdict:
        remarks = [_why_no_verdict(contest, podium), *_remarks_on_evidence(contest)]
        return Entry("no verdict", aside="; ".join(remarks), gap=True)
    remarks = [*_remarks_on_rivals(contest, podium, wrong), *_remarks_on_evidence(contest)]
    return Entry(_winners_in_words(contest, podium), aside="; ".join(remarks))


def _podium(contest: _Contest, wrong: _Faults) -> _Podium:
    backends = contest.lowest_first()
    eligible = [backend for backend in backends if backend not in wrong]
    standings = ranking.ranked(eligible, contest.figures.__getitem__, contest.compare)
    best = standings[0].contender
    by_backend = {standing.contender: standing for standing in standings}
    podium = _Podium(winners=[], passed_over=[], beaten=[], unjudged=[])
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


def _winners_in_words(contest: _Contest, podium: _Podium) -> str:
    """A wide tie is told by the few that are not in it."""
    others = [backend for backend in contest.backends if backend not in podium.winners]
    is_wide = len(podium.winners) > max(_MOST_WINNERS_NAMED, len(others))
    if not is_wide or podium.passed_over or podium.unjudged:
        return _backends_in_words(podium.winners)
    return f"any but {_backends_in_words(others)}" if others else "any"


def _backends_in_words(backends: Sequence[str]) -> str:
    return listed([names.backend(backend) for backend in backends])


def _not_alike(contest: _Contest) -> str:
    return "not timed side by side" if contest.unit == SECONDS else "not measured in the same way"


def _why_no_verdict(contest: _Contest, podium: _Podium) -> str:
    return (
        f"{names.backend(podium.best)} has the lowest figure, but they were {_not_alike(contest)}"
    )


def _remarks_on_rivals(contest: _Contest, podium: _Podium, wrong: _Faults) -> list[str]:
    """Of the beaten and the unjudged, those who come nearer to the best are told first."""
    remarks = [
        *_remarks_on_a_tie(contest, podium),
        *_remarks_on_passed_over(contest, podium, wrong),
    ]
    on_beaten = _remarks_on_beaten(contest, podium, wrong)
    on_unjudged = _remarks_on_unjudged(contest, podium, wrong)
    rest = [one for one in contest.lowest_first() if one in (*podium.beaten, *podium.unjudged)]
    if rest and rest[0] in podium.unjudged:
        return remarks + on_unjudged + on_beaten
    return remarks + on_beaten + on_unjudged


def _remarks_on_a_tie(contest: _Contest, podium: _Podium) -> list[str]:
    """Noisy times can lie far apart and still tie, which the reader should know."""
    best, *others = podium.winners
    if not others:
        return []
    if all(contest.compare(best, other).verdict is Verdict.SAME for other in others):
        return ["too close to call"]
    return [f"too close to call for the noise, at up to {contest.times_the(best, others[-1])}"]


def _remarks_on_beaten(contest: _Contest, podium: _Podium, wrong: _Faults) -> list[str]:
    if not podium.beaten:
        return []
    nearest, *rest = podium.beaten
    margin = contest.times_the(podium.best, nearest)
    remarks = [f"next is {name_with_fault(nearest, wrong)}, at {margin}"]
    if len(podium.beaten) > _MOST_LOSERS_NAMED:
        remarks.append(f"then {len(rest)} more")
    elif rest:
        remarks.append(f"then {listed([name_with_fault(one, wrong) for one in rest])}")
    return remarks


def _remarks_on_unjudged(contest: _Contest, podium: _Podium, wrong: _Faults) -> list[str]:
    if not podium.unjudged:
        return []
    nearest, *rest = podium.unjudged
    named = f"{name_with_fault(nearest, wrong)}, at {contest.times_the(podium.best, nearest)}"
    if rest:
        named += f", and {len(rest)} more"
    return [f"{_not_alike(contest)}, so without a verdict: {named}"]


def _remarks_on_passed_over(contest: _Contest, podium: _Podium, wrong: _Faults) -> list[str]:
    """Backends of which the same is to be said share a remark."""
    backends_by_remark = defaultdict(list)
    for backend in podium.passed_over:
        is_lower = contest.figures[backend] < contest.figures[podium.best]
        if is_lower and contest.compare(podium.best, backend).verdict is Verdict.FASTER:
            lead = f"{contest.times_the(backend, podium.best)} better"
        else:
            lead = "as good"
        backends_by_remark[f"{lead} here, but {wrong[backend]}"].append(backend)
    return [f"{why}: {_backends_in_words(found)}" for why, found in backends_by_remark.items()]


def _remarks_on_evidence(contest: _Contest) -> list[str]:
    remarks = []
    if len(contest.figures) <= 2:
        remarks.append("no other has a number")
    shared, tried = len(contest.shared_inputs), len(contest.tried_inputs)
    if shared < tried:
        remarks.append(f"on the {shared} of {tried} graphs that all were run on")
    return remarks + doubts(cell for cells in contest.cells.values() for cell in cells)
