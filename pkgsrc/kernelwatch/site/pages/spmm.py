"""Which way of multiplying by a sparse matrix is fastest and leanest, and how that has changed."""

from __future__ import annotations

from collections import Counter

from kernelwatch.measure import metrics
from kernelwatch.reporting import names
from kernelwatch.reporting.text import listed, quantity
from kernelwatch.results import axes
from kernelwatch.site import contests, figures, terms
from kernelwatch.site.blocks import (
    Axis,
    BarChart,
    Block,
    Columns,
    Entry,
    Fold,
    Page,
    Section,
    TableBlock,
    Text,
)
from kernelwatch.site.figures import CaseTimeline, Rivals, TracedCase
from kernelwatch.site.histories import MachineHistory, Site, Snapshot
from kernelwatch.site.pages import memory_growth, winners
from kernelwatch.site.pages.winners import INFERENCE_TIME, MEMORY, STEP_MEMORY, STEP_TIME, TIME
from kernelwatch.site.wrong_backends import wrong_backends

# Where a chart has room for only a few lines, it takes these. Each has its colour in the history.
_FAMILIAR = {
    "torch_coo": 1,
    "torch_csr": 2,
    "pyg_edge_index": 5,
    "torch_sparse_tensor": 3,
    "dgl": 4,
    "tunedops": 0,
}
_SPARE_STYLES = (6, 7)
_REFERENCE_NODES = 60_000  # of the graphs whose results are checked against published values
_TRAINING = {TIME: "Time", MEMORY: "Peak memory"}
_EVERY_METRIC = {
    TIME: "Time, forward and backward",
    MEMORY: "Peak memory, forward and backward",
    INFERENCE_TIME: "Time, forward alone",
}
_WHOLE_STEP = {STEP_TIME: "Time of a training step", STEP_MEMORY: "Peak memory of a training step"}
_ABLATION = {
    f"spmm.Ablation.{metrics.FORWARD_TIME.method_name}": "forward",
    f"spmm.Ablation.{metrics.FORWARD_BACKWARD_TIME.method_name}": "forward and backward",
}
_ALL_TECHNIQUES = "everything"
_TERMS = (
    ("COO", "torch's usual sparse layout, a list of coordinates."),
    ("CSR", "torch's layout of compressed rows. Convert once, with matrix.to_sparse_csr()."),
    ("gspmm", f"The sparse product of the {terms.spelled_out('DGL')}."),
    ("Backend", "A way to compute the product: a function of torch, PyG, DGL or another library."),
    ("Training", "A forward and a backward pass, with gradients for features and edge weights."),
    terms.TUNEDOPS,
    ("PyG", f"{terms.FULL_NAMES['PyG']}, a library for graph neural networks."),
)


def build(site: Site) -> Page:
    snapshots = site.snapshots(winners.SUITES)
    leading = figures.one_for_each_device(snapshots)
    growth = memory_growth.section(site, snapshots, list(_FAMILIAR))
    sections = [
        growth,
        _speed(site, leading),
        _history(site),
        _reference_graphs(site, leading),
        _best_for_each_kind(site),
        _every_graph(site, snapshots),
        _ablation(site),
    ]
    if not growth:
        missing = "How memory grows has not been measured" if snapshots else "No result yet"
        sections.append(figures.nothing_measured(missing, "asv run HEAD -b spmm"))
    subject = "a graph's adjacency matrix times its features, as in each layer of a GNN"
    return Page("Sparse × dense", subject, [one for one in sections if one], _TERMS)


# The backends as bars.


def _bars(
    site: Site, snapshot: Snapshot, shared: contests.Input, captions: dict[str, str]
) -> list[BarChart]:
    """A chart for each of these benchmarks that was run. Each lists the others' backends too."""
    rivals = Rivals(site, snapshot, shared, wrong_backends(site, snapshot))
    tried = {
        benchmark: [key[-1] for key in snapshot.cells(benchmark) if key[:-1] == shared]
        for benchmark in captions
    }
    backends = [backend for some in tried.values() for backend in some]
    return [rivals.bars(name, captions[name], backends) for name in captions if tried[name]]


def _time_and_memory(site: Site, snapshot: Snapshot, graph: str) -> Columns:
    where = f"on {names.device(snapshot.device)}"
    captions = {benchmark: f"{title} {where}" for benchmark, title in _TRAINING.items()}
    return Columns(_bars(site, snapshot, (graph,), captions))


def _speed(site: Site, leading: list[Snapshot]) -> Section | None:
    graphs = {one: graph for one in leading if (graph := winners.best_covered_graph(one))}
    if not graphs:
        return None
    finding, *others = (winners.who_is_fastest(site, *pair) for pair in graphs.items())
    lead = [
        *(f"{sentence}." for sentence in others),
        "The bars show a forward and a backward pass in float32, and shorter is better.",
    ]
    if "tunedops" in "".join([finding, *others]):
        lead.append("tunedops is our own library.")
    charts = [_time_and_memory(site, *pair) for pair in graphs.items()]
    return Section("speed", "Speed", finding, " ".join(lead), charts)


def _reference_graphs(site: Site, leading: list[Snapshot]) -> Section | None:
    """The one with the most edges is open."""
    graphs = {one: found for one in leading if (found := _reference_graphs_of(one))}
    if not graphs:
        return None
    blocks: list[Block] = [_time_and_memory(site, one, found[0]) for one, found in graphs.items()]
    for snapshot, (_, *sparser) in graphs.items():
        for graph in sparser:
            title = f"{names.graph(graph)}, on {names.device(snapshot.device)}"
            blocks.append(Fold(title, [_time_and_memory(site, snapshot, graph)]))
    lead = [
        f"{winners.who_is_fastest(site, snapshot, graph)}."
        for snapshot, (graph, *_) in graphs.items()
        if contests.Contest(snapshot, TIME, [(graph,)]).figures
    ]
    snapshot, (graph, *_) = next(iter(graphs.items()))
    peaks = contests.Contest(snapshot, MEMORY, [(graph,)]).figures.values()
    least, most = quantity(min(peaks), "bytes"), quantity(max(peaks), "bytes")
    extent = least if least == most else f"from {least} to {most}"
    label = f"At {_REFERENCE_NODES:,} nodes"
    finding = f"{label}, one product takes {extent} of memory on {names.device(snapshot.device)}"
    return Section("large", label, finding, " ".join(lead), blocks)


def _reference_graphs_of(snapshot: Snapshot) -> list[str]:
    """Those whose memory was measured, with the most edges first."""
    edges = {}
    for (graph, _), cell in snapshot.cells(MEMORY).items():
        shape = names.graph_shape(graph)
        if contests.printed(cell) and shape and shape.nodes == _REFERENCE_NODES:
            edges[graph] = shape.edges
    return sorted(edges, key=lambda graph: -edges[graph])


def _every_graph(site: Site, snapshots: list[Snapshot]) -> Section | None:
    folds = []
    for snapshot in snapshots:
        inner = []
        for captions in (_EVERY_METRIC, _WHOLE_STEP):
            tried = {key[:-1]: name for name in captions for key in snapshot.cells(name)}
            for shared, benchmark in tried.items():
                title = figures.inputs(site, benchmark, shared)
                if captions is _WHOLE_STEP:
                    title = f"A whole training step: {title}"
                inner.append(Fold(title, [Columns(_bars(site, snapshot, shared, captions))]))
        folds.append(Fold(figures.place(snapshot), inner))
    if not folds:
        return None
    lead = "An underlined number leads to its history."
    return Section("all", "Every graph", "Every graph, on every machine", lead, folds)


def _best_for_each_kind(site: Site) -> Section | None:
    tables = winners.blocks(site)
    if not tables:
        return None
    lead = (
        "Where several are named, the measurements cannot part them. A winner has beaten only the"
        " backends that were timed side by side with it, which may be few. A large graph has"
        f" {winners.LARGE_GRAPH_NODES:,} nodes or more. In a power-law graph a few nodes have most"
        " of the edges, and in a uniform one all have about as many. A backend that gives a wrong"
        " result in any dtype on that device cannot win."
    )
    return Section("best", "Best backend", "The best backend for each kind of graph", lead, tables)


# Their history.


def _history(site: Site) -> Section | None:
    """Of the graph that has the most numbers, on the machine that has timed it most often."""
    counts: Counter[tuple[MachineHistory, str, str]] = Counter()
    for one in site.all_snapshots():
        if one.history.axis in (axes.RELEASES, axes.MAIN) and len(one.history.points) > 1:
            timed = (key[0] for key, cell in one.cells(TIME).items() if cell.value)
            counts.update((one.history, one.device, graph) for graph in timed)
    for (history, device, graph), _ in counts.most_common():
        styles, others = _backends_to_draw(history, device, graph)
        timelines = {}
        for benchmark in _TRAINING:
            traces = [
                TracedCase(names.backend(b), benchmark, (graph, b), styles[b]) for b in styles
            ]
            timelines[benchmark] = CaseTimeline(site, history, device, traces, "the product")
        if len(timelines[TIME].snapshots) > 1:
            return _history_section(timelines, graph, others)
    return None


def _backends_to_draw(
    history: MachineHistory, device: str, graph: str
) -> tuple[dict[str, int], list[str]]:
    """Each with its colour, and then those for which there is no room."""
    timed: dict[str, None] = {}
    for name in history.points:
        for key, cell in Snapshot(history, name, device).cells(TIME).items():
            if key[0] == graph and cell.value:
                timed[key[1]] = None
    styles = {backend: style for backend, style in _FAMILIAR.items() if backend in timed}
    others = [backend for backend in timed if backend not in styles]
    for style in _SPARE_STYLES:
        if others and len(styles) < len(_FAMILIAR):
            styles[others.pop(0)] = style
    return styles, others


def _history_section(timelines: dict[str, CaseTimeline], graph: str, others: list[str]) -> Section:
    time, memory = timelines[TIME], timelines[MEMORY]
    where, size = f"on {names.device(time.device)}, across {time.extent}", names.graph(graph)
    blocks: list[Block] = [
        time.chart(f"Time {where}", Axis("forward and backward", "seconds"), size)
    ]
    if len(memory.snapshots) > 1:
        chart = memory.chart(f"Peak memory {where}", Axis("forward and backward", "bytes"), size)
        blocks.append(Fold("The history of their memory", [chart]))
    if others:
        left_out = listed([names.backend(backend) for backend in others])
        blocks.append(
            Text(f"Not drawn: {left_out}. A number in the bars leads to its backend's history.")
        )
    lead = "A line starts where its backend could first be run."
    if time.steps:
        lead = f"That is the largest change in this chart. {lead}"
    return Section("history", "History", time.finding, lead, blocks)


# What each technique of tunedops contributes.


def _ablation(site: Site) -> Section | None:
    folds = [
        Fold(figures.place(snapshot), _ablation_tables(site, snapshot))
        for snapshot in site.snapshots("spmm.Ablation")
    ]
    if not folds:
        return None
    lead = "One technique at a time is switched off, and the time is compared with all of them on."
    return Section("ablation", "Inside tunedops", "Where tunedops gets its speed", lead, folds)


def _ablation_tables(site: Site, snapshot: Snapshot) -> list[Block]:
    keys = dict.fromkeys(key for benchmark in _ABLATION for key in snapshot.cells(benchmark))
    rows: dict[str, list[list[Entry | str]]] = {}
    for graph, variant in keys:
        entries = [_without_technique(site, snapshot, name, graph, variant) for name in _ABLATION]
        title = names.parameter("spmm.Ablation", "variant", variant)
        rows.setdefault(graph, []).append([title, *entries])
    headers = ["", *_ABLATION.values()]
    return [TableBlock(names.graph(graph), headers, found) for graph, found in rows.items()]


def _without_technique(
    site: Site, snapshot: Snapshot, benchmark: str, graph: str, variant: str
) -> Entry:
    cells = snapshot.cells(benchmark)
    speed = contests.speed_against(cells.get((graph, variant)), cells.get((graph, _ALL_TECHNIQUES)))
    aside = speed.words if speed and variant != _ALL_TECHNIQUES else ""
    return figures.entry(site, snapshot, benchmark, (graph, variant), aside)
