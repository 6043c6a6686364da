"""The answer to "which backend should I use?": in a sentence, and for each kind of graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelwatch.measure import metrics
from kernelwatch.measure.record import HEAP_KEPT
from kernelwatch.reporting import names
from kernelwatch.reporting.text import listed
from kernelwatch.results.verdicts import Verdict
from kernelwatch.site import figures, terms
from kernelwatch.site.blocks import Block, Entry, Fold, TableBlock, Text
from kernelwatch.site.contests import Contest, Faults, Input, Podium, podium_of
from kernelwatch.site.histories import Site, Snapshot
from kernelwatch.site.wrong_backends import name_with_fault, wrong_backends

_SPMM, _TRAINING = SUITES = ("spmm.Spmm", "training.Training")
INFERENCE_TIME = f"{_SPMM}.{metrics.FORWARD_TIME.method_name}"
TIME = f"{_SPMM}.{metrics.FORWARD_BACKWARD_TIME.method_name}"
MEMORY = f"{_SPMM}.{metrics.FORWARD_BACKWARD_MEMORY.method_name}"
STEP_TIME = f"{_TRAINING}.{metrics.TIME.method_name}"
STEP_MEMORY = f"{_TRAINING}.{metrics.PEAK_MEMORY.method_name}"

LARGE_GRAPH_NODES = 50_000
_MOST_WINNERS_NAMED = 4
_MOST_LOSERS_NAMED = 3
_WIDEST_PRECISE_INTERVAL = 3  # its upper end over its lower one

# The benchmark under each heading.
_SPMM_COLUMNS = {
    "fastest inference": INFERENCE_TIME,
    "fastest training": TIME,
    "least memory in training": MEMORY,
}
_TRAINING_COLUMNS = {"fastest": STEP_TIME, "least memory": STEP_MEMORY}

_Rows = dict[str, list[Entry]]  # by their titles


# In a sentence.


@dataclass(frozen=True)
class WinnerSummary:
    device: str
    sentence: str
    link: str


def advice(site: Site) -> list[WinnerSummary]:
    """For the CPU and for the GPU, where backends have been timed against each other."""
    found = []
    for snapshot in figures.one_for_each_device(site.snapshots(SUITES)):
        graph = best_covered_graph(snapshot)
        if graph and len(Contest(snapshot, TIME, [(graph,)]).figures) > 1:
            sentence = f"{who_is_fastest(site, snapshot, graph)} ({names.graph(graph)})."
            found.append(
                WinnerSummary(snapshot.device, terms.owning_up(sentence), "spmm.html#speed")
            )
    return found


def best_covered_graph(snapshot: Snapshot) -> str | None:
    """The one on which the most backends are timed precisely, or else at all, then the largest.

    Who wins there, and by how much, plays no part in the choice.
    """

    def merit(graph: str) -> tuple[int, int, int]:
        contest = Contest(snapshot, TIME, [(graph,)])
        shape = names.graph_shape(graph)
        return _count_of_precise_ratios(contest), len(contest.figures), shape.edges if shape else 0

    timed = dict.fromkeys(key[0] for key, cell in snapshot.cells(TIME).items() if cell.value)
    return max(timed, key=merit, default=None)


def _count_of_precise_ratios(contest: Contest) -> int:
    """Of those between the backend with the lowest time and the others."""
    backends = contest.lowest_first()
    count = 0
    for other in backends[1:]:
        if interval := contest.compare(backends[0], other).interval:
            low, high = interval
            if high / low <= _WIDEST_PRECISE_INTERVAL:
                count += 1
    return count


def who_is_fastest(site: Site, snapshot: Snapshot, graph: str) -> str:
    """Forward and backward. It has no full stop."""
    contest = Contest(snapshot, TIME, [(graph,)])
    podium = podium_of(contest, wrong_backends(site, snapshot))
    where = f"On {names.device(snapshot.device)}"
    if not podium:
        return f"{where}, no backend that always gives the right result has been timed"
    if len(contest.figures) == 1:
        return f"{where}, only {names.backend(podium.best)} has been timed"
    if contest.figures[podium.best] > min(contest.figures.values()):
        where += ", of the backends that are never wrong"
    return f"{where}, {_lead_of_the_best(contest, podium)}"


def _lead_of_the_best(contest: Contest, podium: Podium) -> str:
    """A backend that is wrong elsewhere cannot win, but its tie with the winner is still told."""
    best, lowest = names.backend(podium.best), contest.figures[podium.best]
    if not podium.has_a_verdict:
        return f"{best} has the lowest time, but the backends were {contest.not_alike}"
    tied = podium.winners[1:] + [b for b in podium.passed_over if contest.figures[b] >= lowest]
    if tied:
        others = _backends_in_words(tied)
        if len(tied) > _MOST_LOSERS_NAMED:
            others = f"{len(tied)} others"
        doubt = f"the timings are too close or too few to tell it from {others}"
        return f"{best} has the lowest time, but {doubt}"
    told = f"{best} has the lowest time" if podium.unjudged else f"{best} is the fastest"
    if not podium.beaten:
        return told
    nearest = podium.beaten[0]
    margin = f"{contest.times_the(podium.best, nearest)} faster than {names.backend(nearest)}"
    if any(contest.figures[one] < contest.figures[nearest] for one in podium.unjudged):
        margin += ", the nearest that was timed side by side with it"
    return f"{told}, {margin}"


# The tables.


def blocks(site: Site) -> list[Block]:
    """Those of the first CPU and the first GPU are open."""
    with_rivals = list(filter(_has_rivals, site.snapshots(SUITES)))
    leading = figures.one_for_each_device(with_rivals)
    found: list[Block] = []
    for snapshot in leading:
        on_its_device = [one for one in with_rivals if one.device == snapshot.device]
        found += _tables(site, on_its_device)
    for snapshot in with_rivals:
        if snapshot not in leading:
            found.append(Fold(figures.place(snapshot), _tables(site, [snapshot])))
    return found


def _has_rivals(snapshot: Snapshot) -> bool:
    backends = set()
    for benchmark in _SPMM_COLUMNS.values():
        backends |= {key[-1] for key, cell in snapshot.cells(benchmark).items() if cell.value}
    return len(backends) > 1


def _tables(site: Site, sources: list[Snapshot]) -> list[Block]:
    """Of the first of these, with the rows that only the others ran."""
    where = f"on {names.device(sources[0].device)}"
    found: list[Block] = [
        _table(site, sources, f"The sparse product {where}", _SPMM_COLUMNS, _spmm_rows),
        _table(site, sources, f"A whole training step {where}", _TRAINING_COLUMNS, _training_rows),
    ]
    if any(cell.reading.method == HEAP_KEPT for cell in sources[0].cells(INFERENCE_TIME).values()):
        note = "These times leave out page faults: glibc's malloc kept the memory that was freed."
        found.append(Text(note))
    return found


def _table(
    site: Site,
    sources: list[Snapshot],
    caption: str,
    columns: dict[str, str],
    rows_in: Callable[[Snapshot, Faults], _Rows],
) -> TableBlock:
    rows: dict[str, list[Entry | str]] = {}
    for source in sources:
        where = "" if source is sources[0] else f"on {source.history.label}"
        for title, entries in rows_in(source, wrong_backends(site, source)).items():
            rows.setdefault(title, [Entry(title, aside=where), *entries])
    return TableBlock(
        caption,
        ["", *columns],
        list(rows.values()),
        prose=True,
        detail=figures.place(sources[0]),
        asides_behind="how sure, and by how much",
    )


def _spmm_rows(snapshot: Snapshot, wrong: Faults) -> _Rows:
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
    shape = names.graph_shape(graph)
    if not shape:
        return graph
    size = "large" if shape.nodes >= LARGE_GRAPH_NODES else "small"
    return f"{size} {shape.family} graphs"


def _training_rows(snapshot: Snapshot, wrong: Faults) -> _Rows:
    rows = {}
    for model, graph in dict.fromkeys(key[:2] for key in snapshot.cells(STEP_TIME)):
        title = f"{model.upper()} on {names.graph(graph)}"
        rows[title] = [
            winner(snapshot, benchmark, [(model, graph)], wrong)
            for benchmark in _TRAINING_COLUMNS.values()
        ]
    return rows


# One entry.


def winner(snapshot: Snapshot, benchmark: str, keys: Sequence[Input], wrong: Faults) -> Entry:
    """`keys` are the inputs over which the backends are ranked."""
    contest = Contest(snapshot, benchmark, keys)
    if not contest.figures:
        return Entry("not compared", gap=True)
    podium = podium_of(contest, wrong)
    if not podium:
        faulty = [name_with_fault(backend, wrong) for backend in contest.lowest_first()]
        return Entry("none", aside=listed(faulty), gap=True)
    if not podium.has_a_verdict:
        remarks = [_why_no_verdict(contest, podium), *_remarks_on_evidence(contest)]
        return Entry("no verdict", aside="; ".join(remarks), gap=True)
    remarks = [*_remarks_on_rivals(contest, podium, wrong), *_remarks_on_evidence(contest)]
    return Entry(_winners_in_words(contest, podium), aside="; ".join(remarks), best=True)


def _winners_in_words(contest: Contest, podium: Podium) -> str:
    """A wide tie is told by the few that are not in it."""
    others = [backend for backend in contest.backends if backend not in podium.winners]
    is_wide = len(podium.winners) > max(_MOST_WINNERS_NAMED, len(others))
    if not is_wide or podium.passed_over or podium.unjudged:
        return _backends_in_words(podium.winners)
    return f"any but {_backends_in_words(others)}" if others else "any"


def _backends_in_words(backends: Sequence[str]) -> str:
    return listed([names.backend(backend) for backend in backends])


def _why_no_verdict(contest: Contest, podium: Podium) -> str:
    return f"{names.backend(podium.best)} has the lowest figure, but they were {contest.not_alike}"


def _remarks_on_rivals(contest: Contest, podium: Podium, wrong: Faults) -> list[str]:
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


def _remarks_on_a_tie(contest: Contest, podium: Podium) -> list[str]:
    """Noisy times can lie far apart and still tie, which the reader should know."""
    best, *others = podium.winners
    if not others:
        return []
    if all(contest.compare(best, other).verdict is Verdict.SAME for other in others):
        return ["too close to call"]
    return [f"too close to call for the noise, at up to {contest.times_the(best, others[-1])}"]


def _remarks_on_beaten(contest: Contest, podium: Podium, wrong: Faults) -> list[str]:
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


def _remarks_on_unjudged(contest: Contest, podium: Podium, wrong: Faults) -> list[str]:
    if not podium.unjudged:
        return []
    nearest, *rest = podium.unjudged
    named = f"{name_with_fault(nearest, wrong)}, at {contest.times_the(podium.best, nearest)}"
    if rest:
        named += f", and {len(rest)} more"
    return [f"{contest.not_alike}, so without a verdict: {named}"]


def _remarks_on_passed_over(contest: Contest, podium: Podium, wrong: Faults) -> list[str]:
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


def _remarks_on_evidence(contest: Contest) -> list[str]:
    remarks = []
    if len(contest.figures) <= 2:
        remarks.append("no other has a number")
    shared, tried = len(contest.shared_inputs), len(contest.tried_inputs)
    if shared < tried:
        remarks.append(f"on the {shared} of {tried} graphs that all were run on")
    return remarks + contest.doubts
