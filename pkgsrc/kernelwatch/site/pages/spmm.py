"""The backends side by side, their laws of memory, training steps, and the ablation."""

from __future__ import annotations

import dataclasses
from collections import defaultdict

from kernelwatch.measure import metrics
from kernelwatch.reporting import names
from kernelwatch.reporting.text import shown
from kernelwatch.site import blocks, graph_names, links
from kernelwatch.site.blocks import Axis, Block, Chart, Dot, Entry, Line, Page, Section, TableBlock
from kernelwatch.site.graph_names import Shape
from kernelwatch.site.histories import Site, Snapshot
from kernelwatch.site.pages import winners

_MEMORY = f"spmm.Spmm.{metrics.FORWARD_BACKWARD_MEMORY.method_name}"
_TABLES = {
    f"spmm.Spmm.{metrics.FORWARD_BACKWARD_TIME.method_name}": "Time, forward and backward",
    f"spmm.Spmm.{metrics.FORWARD_TIME.method_name}": "Time, forward alone",
    _MEMORY: "Peak memory, forward and backward",
    f"training.Training.{metrics.TIME.method_name}": "A whole training step",
}
_ABLATION = [
    f"spmm.Ablation.{metrics.FORWARD_TIME.method_name}",
    f"spmm.Ablation.{metrics.FORWARD_BACKWARD_TIME.method_name}",
]


def build(site: Site) -> Page:
    found = blocks.by_device(site, winners.SUITES, _blocks)
    ablations = [
        Section(f"Ablation of tunedops: {links.snapshot(one)}", _ablation(one), folded=at > 1)
        for at, one in enumerate(site.snapshots("spmm.Ablation"))
    ]
    return Page(
        "Sparse × dense",
        "A @ Y in float32. ★ marks the lowest of a row, and a longer bar is better."
        " uniform-n5k-e40k-w64 has 5,000 nodes and 40,000 edges, at width 64."
        " Each number leads to its history.",
        [
            *(found or blocks.not_measured("There is no spmm result.", "asv run HEAD -b spmm")),
            *(
                ablations
                or blocks.not_measured(
                    "There is no ablation.", "KERNELWATCH_PRESET=full asv run HEAD -b Ablation"
                )
            ),
        ],
    )


def _blocks(site: Site, snapshot: Snapshot) -> list[Block]:
    first, *others = (blocks.side_by_side(site, snapshot, *table) for table in _TABLES.items())
    charts = [chart for swept in ("nodes", "edges") for chart in _sweeps(snapshot, swept)]
    tables = [table[0] for table in others if table]
    hint = "Memory against nodes and edges takes the sweeps."
    return [*first, *(charts or blocks.not_measured(hint, "asv run HEAD -b spmm")), *tables]


def _sweeps(snapshot: Snapshot, swept: str) -> list[Block]:
    """A chart for each three or more graphs that differ in this alone."""
    cells = snapshot.cells(_MEMORY)
    groups: dict[Shape, dict[str, int]] = defaultdict(dict)
    for graph, _ in cells:
        if shape := graph_names.shape_of(graph):
            groups[dataclasses.replace(shape, **{swept: 0})][graph] = getattr(shape, swept)  # type: ignore[arg-type]
    backends = sorted({backend for _, backend in cells})
    charts: list[Block] = []
    for shape, sizes in groups.items():
        lines = []
        for style, backend in enumerate(backends):
            if dots := _memory_dots(snapshot, backend, sizes):
                lines.append(Line(names.backend(backend), dots, style))
        fixed = f"{shape.edges:,} edges" if swept == "nodes" else f"{shape.nodes:,} nodes"
        caption = f"Memory against {swept}: {shape.family}, {fixed}, width {shape.width}"
        if len(sizes) >= 3 and lines:
            charts.append(Chart(caption, Axis(swept), Axis("peak memory", "bytes"), lines))
    return charts


def _memory_dots(snapshot: Snapshot, backend: str, sizes: dict[str, int]) -> list[Dot]:
    """`sizes` has each graph's place on the horizontal axis."""
    dots = []
    for graph in sorted(sizes, key=lambda graph: sizes[graph]):
        cell = snapshot.cells(_MEMORY).get((graph, backend))
        if not cell or cell.reading.outcome.skipped:
            continue
        failure = cell.reading.outcome.value if cell.value is None else ""
        link = blocks.link(snapshot, _MEMORY, (graph, backend))
        dots.append(Dot(sizes[graph], cell.reading.value, failure, link))
    return dots


def _ablation(snapshot: Snapshot) -> list[Block]:
    found = {benchmark: snapshot.cells(benchmark) for benchmark in _ABLATION}
    keys = [key for cells in found.values() for key in cells]
    graphs = dict.fromkeys(key[0] for key in keys)
    variants = dict.fromkeys(key[1] for key in keys)

    def slowdown(benchmark: str, graph: str, variant: str) -> Entry:
        cell, whole = (found[benchmark].get((graph, name)) for name in (variant, "everything"))
        if not cell or not cell.value or not whole or not whole.value:
            return Entry(cell.reading.outcome.value if cell and whole else "not run", gap=True)
        link = blocks.link(snapshot, benchmark, (graph, variant))
        aside = "; ".join([shown(cell, "seconds"), *blocks.doubts([cell, whole])])
        return Entry(f"{cell.value / whole.value:.2f}×", link, aside)

    columns = [(benchmark, graph) for graph in graphs for benchmark in _ABLATION]
    headers = [f"{graph}, {names.metric(benchmark)}" for benchmark, graph in columns]
    rows: list[list[Entry | str]] = []
    for variant in variants:
        entries = [slowdown(benchmark, graph, variant) for benchmark, graph in columns]
        rows.append([variant.replace("_", " "), *entries])
    caption = "Time with one technique off, over the time with all on"
    return [TableBlock(caption, ["variant", *headers], rows)]
