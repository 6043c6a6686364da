"""CUDA graphs against streams: the gain, the break-even point, and the captured diamond."""

from __future__ import annotations

import graphlib
import re
from collections import defaultdict

from kernelwatch.analysis import derived
from kernelwatch.measure import metrics
from kernelwatch.reporting.text import counted, quantity, times
from kernelwatch.site import blocks
from kernelwatch.site.blocks import Axis, Block, Chart, Dot, Drawing, Entry, Line, Page, TableBlock
from kernelwatch.site.histories import Site, Snapshot

_MODES = {
    "stream": f"launches.Stream.{metrics.TIME.method_name}",
    "graph": f"launches.Graph.{metrics.TIME.method_name}",
}
_EXAMPLE = "chain-k100-n8"
_COLUMN, _ROW, _NODE_HEIGHT = 110, 64, 28


def build(site: Site) -> Page:
    missing = blocks.not_measured("Launches need a GPU.", "asv run HEAD -b launches")
    return Page(
        "Graphs against streams",
        "The same work, launched kernel by kernel on streams or replayed as a CUDA graph."
        " chain-k100-n8 is 100 dependent kernels on 8 floats; a fan-out's are independent.",
        blocks.by_device(site, "launches.", _blocks) or missing,
    )


def _blocks(site: Site, snapshot: Snapshot) -> list[Block]:
    evens = {one.work: one for one in derived.break_evens(snapshot.point)}
    rows: list[list[Entry | str]] = []
    for (work,) in dict.fromkeys(key for name in _MODES.values() for key in snapshot.cells(name)):
        rows.append([work, *(blocks.entry(site, snapshot, b, (work,)) for b in _MODES.values())])
        if one := evens.get(work):
            pays = counted(one.replays, "replay") if one.replays else "never"
            gain = times(one.stream_seconds / one.graph_seconds)
            rows[-1] += [gain, quantity(one.setup_seconds, "seconds"), pays]
        else:
            rows[-1] += [Entry("unknown", gap=True)] * 3
    headers = ["work", *_MODES, "the graph's gain", "making the graph", "pays off after"]
    example = evens.get(_EXAMPLE) or next(iter(evens.values()), None)
    dot = derived.diamond_dot(snapshot.point)
    found = _by_kernels(snapshot)
    if example:
        found.append(_break_even(example))
    found.append(TableBlock("Time from the launch until the work is done", headers, rows))
    if dot:
        found.append(drawing(dot))
    return found


def _by_kernels(snapshot: Snapshot) -> list[Block]:
    lines = defaultdict(list)
    for mode, benchmark in _MODES.items():
        for key, cell in snapshot.cells(benchmark).items():
            match = re.fullmatch(r"(\w+)-k(\d+)-n8", key[0])
            if match and cell.value:
                link = blocks.link(snapshot, benchmark, key)
                lines[f"{match[1]}, {mode}"].append(Dot(int(match[2]), cell.value, link=link))
    found = [Line(name, dots, style) for style, (name, dots) in enumerate(lines.items())]
    caption = "Time against the number of tiny kernels"
    return [Chart(caption, Axis("kernels"), Axis("time", "seconds"), found)] if found else []


def _break_even(one: derived.BreakEven) -> Chart:
    last = 10 * max(one.replays or 10, 10)
    counts = sorted({round(last ** (step / 8)) for step in range(9)})
    lines = [
        Line("stream", [Dot(n, n * one.stream_seconds) for n in counts], 0),
        Line("graph", [Dot(n, one.setup_seconds + n * one.graph_seconds) for n in counts], 1),
    ]
    return Chart(
        f"Break-even of {one.work}, computed from the table below",
        Axis("launches"),
        Axis("total time", "seconds"),
        lines,
        marks=[blocks.Mark(one.replays, f"paid off after {one.replays}")] if one.replays else [],
    )


def drawing(dot: str) -> Drawing:
    """The driver's DOT, with each node one row below the last that it waits for."""
    labels = dict(re.findall(r'"(\w+)"\s*\[[^\]]*label="\d+\s+([^"]*?)\s*"', dot))
    edges = [pair for pair in re.findall(r'"(\w+)" -> "(\w+)"', dot) if set(pair) <= set(labels)]
    waits: dict[str, list[str]] = {node: [] for node in labels}
    for earlier, later in edges:
        waits[later].append(earlier)
    depth: dict[str, int] = {}
    for node in graphlib.TopologicalSorter(waits).static_order():
        depth[node] = 1 + max((depth[before] for before in waits[node]), default=-1)
    rows = []
    for level in sorted(set(depth.values())):
        rows.append([node for node in labels if depth[node] == level])
    width = _COLUMN * max(map(len, rows), default=1)
    places = {
        node: (width * (2 * at + 1) // (2 * len(row)), _ROW * depth[node] + _NODE_HEIGHT)
        for row in rows
        for at, node in enumerate(row)
    }
    half = _NODE_HEIGHT // 2
    return Drawing(
        "The diamond, as the driver captured it",
        (width, _ROW * len(rows)),
        [(*places[node], label) for node, label in labels.items()],
        [(places[a][0], places[a][1] + half, places[b][0], places[b][1] - half) for a, b in edges],
    )
