"""How each spmm backend's memory grows, read off graphs that differ in nodes or edges alone."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from kernelwatch.reporting import names
from kernelwatch.reporting.naming.parameters import GraphShape
from kernelwatch.reporting.text import counted, listed, quantity
from kernelwatch.site import figures, terms
from kernelwatch.site.blocks import Axis, Block, Columns, CurveChart, Dot, Line, Section, Text
from kernelwatch.site.histories import Site, Snapshot
from kernelwatch.site.pages.winners import MEMORY
from kernelwatch.site.wrong_backends import wrong_backends

_FLOAT32 = 4  # bytes
_LEAST_SQUARE_EXPONENT = 1.75
_MOST_OVER_THE_RESULT = 1.1
_MOST_LINES_OF_A_LAW = 2


class Law(Enum):
    """The worst first. The values stand under the lines' names."""

    NODES_SQUARED = "grows with nodes²"
    FEATURES_OF_EDGES = "grows with edges × features"
    BETWEEN = ""
    RESULT = "output and gradients only"


_STYLES = {Law.NODES_SQUARED: 1, Law.FEATURES_OF_EDGES: 5, Law.BETWEEN: 2, Law.RESULT: 0}


@dataclass(frozen=True)
class _Sweep:
    """Graphs that differ only in how many of one thing they have."""

    swept: str  # "nodes" or "edges"
    sizes: dict[str, int]  # by graph, the smallest first
    shape: GraphShape  # of any of them

    @property
    def held_fixed(self) -> str:
        if self.swept == "nodes":
            return f"{self.shape.edges:,} edges, {self.shape.features} features"
        return f"{self.shape.nodes:,} nodes, {self.shape.features} features"


class Growth:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.peaks: dict[str, dict[str, float]] = defaultdict(dict)  # by backend and graph
        self.shapes: dict[str, GraphShape] = {}
        for (graph, backend), cell in snapshot.cells(MEMORY).items():
            if shape := names.graph_shape(graph):
                self.shapes[graph] = shape
                if cell.value:
                    self.peaks[backend][graph] = cell.value
        self.sweeps = {swept: self._sweeps(swept) for swept in ("nodes", "edges")}
        self.backends: dict[Law, list[str]] = defaultdict(list)
        for backend in self.peaks:
            if law := self._law(backend):
                self.backends[law].append(backend)

    def _sweeps(self, swept: str) -> list[_Sweep]:
        """Those with the most numbers first."""
        groups: dict[tuple[str, int, int], dict[str, int]] = defaultdict(dict)
        for graph, shape in self.shapes.items():
            if swept == "nodes":
                groups[shape.family, shape.edges, shape.features][graph] = shape.nodes
            else:
                groups[shape.family, shape.nodes, shape.features][graph] = shape.edges
        sweeps = []
        for sizes in groups.values():
            graphs = sorted(sizes, key=sizes.__getitem__)
            sweep = _Sweep(swept, {one: sizes[one] for one in graphs}, self.shapes[graphs[0]])
            if any(len(self.measured(backend, sweep)) > 1 for backend in self.peaks):
                sweeps.append(sweep)
        return sorted(sweeps, key=lambda one: -sum(len(self.measured(b, one)) for b in self.peaks))

    def measured(self, backend: str, sweep: _Sweep) -> list[tuple[int, float]]:
        """The sizes at which it has a number, and its bytes there."""
        peaks = self.peaks[backend]
        return [(size, peaks[graph]) for graph, size in sweep.sizes.items() if graph in peaks]

    def _law(self, backend: str) -> Law | None:
        """From the two largest graphs of each sweep. None if it is in no sweep twice."""
        is_swept = False
        for sweep in [*self.sweeps["nodes"], *self.sweeps["edges"]]:
            measured = self.measured(backend, sweep)
            if len(measured) < 2:
                continue
            is_swept = True
            (smaller, fewer_bytes), (larger, more_bytes) = measured[-2:]
            if sweep.swept == "nodes":
                if math.log(more_bytes / fewer_bytes, larger / smaller) >= _LEAST_SQUARE_EXPONENT:
                    return Law.NODES_SQUARED
            elif (more_bytes - fewer_bytes) / (larger - smaller) >= _FLOAT32 * sweep.shape.features:
                return Law.FEATURES_OF_EDGES
        if not is_swept:
            return None
        needs_no_more = all(
            peak <= _MOST_OVER_THE_RESULT * _bytes_of_result(self.shapes[graph])
            for graph, peak in self.peaks[backend].items()
        )
        return Law.RESULT if needs_no_more else Law.BETWEEN

    @property
    def laws(self) -> list[Law]:
        """Those that were found and are worth telling, the worst first."""
        return [law for law in Law if law is not Law.BETWEEN and self.backends[law]]


def _bytes_of_result(shape: GraphShape) -> int:
    """The product, and the gradients of the features and of the edges' weights."""
    return _FLOAT32 * (2 * shape.nodes * shape.features + shape.edges)


def section(site: Site, snapshots: Sequence[Snapshot], familiar: Sequence[str]) -> Section | None:
    """From the snapshot that shows the most. `familiar` backends are the first to get a line."""
    growths = [growth for growth in map(Growth, snapshots) if growth.laws]
    if not growths:
        return None
    growth = max(growths, key=lambda one: len(one.laws))
    charts = [_chart(growth, sweeps[0], familiar) for sweeps in growth.sweeps.values() if sweeps]
    worst, *others = growth.laws
    lead = terms.owning_up(_example(site, growth, worst, familiar))
    remarks = [f"{_told(growth, law)}." for law in others]
    drawn = {line.name for chart in charts for line in chart.lines}
    if left_out := len(growth.peaks) - len(drawn):
        remarks.append(f"The next section compares {counted(left_out, 'more backend')}.")
    blocks: list[Block] = [Columns(charts)]
    if remarks:
        blocks.append(Text(terms.owning_up(" ".join(remarks))))
    return Section("memory", "Memory", _told(growth, worst), lead, blocks)


def _told(growth: Growth, law: Law) -> str:
    backends = listed([names.backend(backend) for backend in growth.backends[law]])
    if law is Law.NODES_SQUARED:
        return f"With {backends}, training memory grows with the square of the number of nodes"
    if law is Law.FEATURES_OF_EDGES:
        return f"With {backends}, memory grows with edges × features, as in a gather and scatter"
    return f"With {backends}, only the output and the gradients take memory"


def _familiar_first(backends: list[str], familiar: Sequence[str]) -> list[str]:
    return sorted(
        backends, key=lambda one: familiar.index(one) if one in familiar else len(familiar)
    )


def _example(site: Site, growth: Growth, law: Law, familiar: Sequence[str]) -> str:
    """What it comes to at the right end of its chart, and which backend to use instead."""
    sweeps = growth.sweeps["nodes" if law is Law.NODES_SQUARED else "edges"]
    peaks = growth.peaks[growth.backends[law][0]]
    graphs = [graph for graph in sweeps[0].sizes if graph in peaks] if sweeps else []
    if not graphs:
        return ""
    sweep, graph = sweeps[0], graphs[-1]
    told = (
        f"At {sweep.sizes[graph]:,} {sweep.swept}, it takes {quantity(peaks[graph], 'bytes')}"
        f" on {names.device(growth.snapshot.device)}."
    )
    wrong = wrong_backends(site, growth.snapshot)
    lean = [*growth.backends[Law.BETWEEN], *growth.backends[Law.RESULT]]
    for backend in _familiar_first(lean, familiar):
        peak = growth.peaks[backend].get(graph)
        if peak and peak * _MOST_OVER_THE_RESULT < peaks[graph] and backend not in wrong:
            instead = f"Use {names.backend(backend)} instead, which takes {quantity(peak, 'bytes')}"
            return f"{told} {instead}."
    return told


def _chart(growth: Growth, sweep: _Sweep, familiar: Sequence[str]) -> CurveChart:
    """A few lines for each law, in its colour. A law is named on the chart that shows it."""
    shown_here = {"nodes": Law.NODES_SQUARED, "edges": Law.FEATURES_OF_EDGES}[sweep.swept]
    lines = []
    for law in Law:
        swept = [one for one in growth.backends[law] if len(growth.measured(one, sweep)) > 1]
        chosen = _familiar_first(swept, familiar)[
            : 1 if law is Law.BETWEEN else _MOST_LINES_OF_A_LAW
        ]
        for backend in chosen:
            is_explained = backend == chosen[-1] and law in (shown_here, Law.RESULT)
            line = Line(
                names.backend(backend),
                _dots(growth.snapshot, backend, sweep),
                style=_STYLES[law],
                aside=law.value if is_explained else "",
            )
            lines.append(line)
    return CurveChart(
        f"More {sweep.swept}, with {sweep.held_fixed}",
        Axis(sweep.swept),
        Axis("peak memory, forward and backward", "bytes"),
        lines,
        detail=figures.place(growth.snapshot),
    )


def _dots(snapshot: Snapshot, backend: str, sweep: _Sweep) -> list[Dot]:
    dots = []
    for graph, size in sweep.sizes.items():
        if cell := snapshot.cells(MEMORY).get((graph, backend)):
            failure = cell.reading.outcome.value if cell.value is None else ""
            link = figures.history_link(snapshot, MEMORY, (graph, backend))
            dots.append(Dot(size, cell.value, failure, link))
    return dots
