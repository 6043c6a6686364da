"""What a CUDA graph gains over launching each kernel on a stream, and when it has paid off."""

from __future__ import annotations

import dataclasses
import graphlib
import re

from kernelwatch.analysis import derived
from kernelwatch.measure import metrics
from kernelwatch.reporting import names
from kernelwatch.reporting.text import counted, quantity
from kernelwatch.results import axes
from kernelwatch.site import contests, figures, terms
from kernelwatch.site.blocks import (
    Axis,
    BarChart,
    Block,
    ChartMark,
    Columns,
    CurveChart,
    Dot,
    Drawing,
    Entry,
    Fold,
    HistoryChart,
    Line,
    Page,
    Section,
    TableBlock,
    Text,
    Tone,
)
from kernelwatch.site.contests import Speed
from kernelwatch.site.figures import CaseTimeline, TracedCase
from kernelwatch.site.histories import Site, Snapshot


@dataclasses.dataclass(frozen=True)
class _Mode:
    name: str
    benchmark: str
    style: int
    subject: str


_STREAM = _Mode("stream", f"launches.Stream.{metrics.TIME.method_name}", 1, "The stream")
_GRAPH = _Mode("CUDA graph", f"launches.Graph.{metrics.TIME.method_name}", 0, "The CUDA graph")
_MODES = (_STREAM, _GRAPH)
_EXAMPLE = "chain-k100-n8"
_TINY = 8  # elements
_TINY_CHAIN = re.compile(rf"chain-k(\d+)-n{_TINY}")
_TIME_AXIS = Axis("time until the work is done", "seconds")
_MOST_HISTORIES_OPEN = 4
_COLUMN, _ROW, _NODE_HEIGHT = 110, 64, 28
_HOW_TO_USE_ONE = Text(
    "The command below tries a CUDA graph on your own training, among other remedies, and gives"
    " you the lines to change.",
    "kernelwatch tune -- train.py",
    title="How to use one",
)
_TERMS = (
    ("Stream", "The usual way: Python launches each kernel, a function on the GPU, one by one."),
    ("CUDA graph", "The same launches, recorded once and then replayed by a single call."),
    terms.TUNEDOPS,
)


def build(site: Site) -> Page:
    snapshots = site.snapshots((_STREAM.benchmark, _GRAPH.benchmark))
    timelines = _timelines(site)
    sections: list[Section | None] = [
        figures.nothing_measured(
            "CUDA graphs have not been measured here",
            "asv run HEAD -b launches",
            "These benchmarks need a machine with an NVIDIA GPU.",
        )
    ]
    if snapshots:
        sections = [
            _gain(site, snapshots[0]),
            _break_even(snapshots[0]),
            _history(timelines),
            _every_workload(site, snapshots),
        ]
    subject = "replaying recorded work on a GPU, against launching each kernel on a stream"
    return Page("CUDA graphs", subject, [one for one in sections if one], _TERMS)


def _works(snapshot: Snapshot) -> list[str]:
    return list(dict.fromkeys(key[0] for mode in _MODES for key in snapshot.cells(mode.benchmark)))


def _in_words(work: str) -> str:
    return names.parameter("launches.Graph", "work", work)


def _in_brief(work: str) -> str:
    match = _TINY_CHAIN.fullmatch(work)
    return f"{int(match[1]):,} tiny kernels" if match else _in_words(work)


def _speed(snapshot: Snapshot, work: str) -> Speed | None:
    """Of the CUDA graph against the stream."""
    stream, graph = (snapshot.cells(mode.benchmark).get((work,)) for mode in _MODES)
    return contests.speed_against(graph, stream)


# The gain.


def _gain(site: Site, snapshot: Snapshot) -> Section:
    speeds = {work: speed for work in _works(snapshot) if (speed := _speed(snapshot, work))}
    work = _EXAMPLE if _EXAMPLE in speeds else next(iter(speeds), _works(snapshot)[0])
    chart = _by_kernels(snapshot, work) or _bars(site, snapshot, work)
    if not speeds:
        finding = "No work has been timed both on a stream and as a CUDA graph"
        return Section("gain", "The gain", finding, "", [chart])
    finding = (
        f"A CUDA graph runs {_in_brief(work)} {speeds[work].words} than launching each on a stream"
    )
    lead = ["It spares Python and the driver the work of launching each kernel."]
    if _TINY_CHAIN.fullmatch(work):
        lead.append(f"A tiny kernel works on only {_TINY} numbers.")
    if len(speeds) > 1:
        least, *_, most = sorted(speeds.values(), key=lambda speed: speed.gain)
        lead.append(
            f"Over the {len(speeds)} workloads measured, a CUDA graph is from {least.words}"
            f" to {most.words}."
        )
    if not speeds[work].is_judged:
        lead.append("The two ways were timed one after the other, so the ratios are approximate.")
    return Section("gain", "The gain", finding, " ".join(lead), [Columns([chart, _HOW_TO_USE_ONE])])


def _bars(site: Site, snapshot: Snapshot, work: str) -> BarChart:
    bars = [figures.bar(site, snapshot, mode.benchmark, (work,), mode.name) for mode in _MODES]
    return BarChart(f"The time of {_in_words(work)}", "seconds", bars, figures.place(snapshot))


def _by_kernels(snapshot: Snapshot, work: str) -> CurveChart | None:
    """None unless chains of several lengths were timed. It marks the gain on that work."""
    lines = []
    for mode in _MODES:
        dots = []
        for key, cell in snapshot.cells(mode.benchmark).items():
            if match := _TINY_CHAIN.fullmatch(key[0]):
                failure = cell.reading.outcome.value if cell.value is None else ""
                link = figures.history_link(snapshot, mode.benchmark, key)
                dots.append(Dot(int(match[1]), cell.value, failure, link))
        lines.append(Line(mode.name, sorted(dots, key=lambda dot: dot.x), mode.style))
    if any(len(line.dots) < 2 for line in lines):
        return None
    marks = []
    chain, speed = _TINY_CHAIN.fullmatch(work), _speed(snapshot, work)
    if chain and speed:
        tone = Tone.BETTER if speed.gain > 1 else Tone.WORSE
        marks.append(ChartMark(int(chain[1]), speed.words, tone))
    caption, x = "Chains of tiny kernels, by their length", Axis("kernels")
    return CurveChart(caption, x, _TIME_AXIS, lines, marks, detail=figures.place(snapshot))


def _break_even(snapshot: Snapshot) -> Section | None:
    evens = {one.work: one for one in derived.break_evens(snapshot.point)}
    even = evens.get(_EXAMPLE) or next(iter(evens.values()), None)
    if not even:
        return None
    last = 10 * max(even.replays or 10, 10)
    counts = [10**power for power in range(len(str(last)))]
    counts = sorted({*counts, *(lead * count for count in counts[:-1] for lead in (2, 3, 5))})
    totals = {
        _STREAM: [Dot(n, n * even.stream_seconds) for n in counts],
        _GRAPH: [Dot(n, even.setup_seconds + n * even.graph_seconds) for n in counts],
    }
    finding, marks = "Making the CUDA graph never pays off", []
    if even.replays:
        finding = f"Making the CUDA graph pays off after {counted(even.replays, 'replay')}"
        marks = [ChartMark(even.replays, f"paid off after {even.replays:,}")]
    chart = CurveChart(
        "The total time with its making, worked out from the time of one run",
        Axis("runs"),
        Axis("total time", "seconds"),
        [Line(mode.name, dots, mode.style) for mode, dots in totals.items()],
        marks,
        detail=figures.place(snapshot),
    )
    lead = (
        f"For {_in_brief(even.work)}, making it takes {quantity(even.setup_seconds, 'seconds')},"
        f" once. A run then takes {quantity(even.graph_seconds, 'seconds')}, against"
        f" {quantity(even.stream_seconds, 'seconds')} on a stream."
    )
    return Section("break-even", "When it pays off", finding, lead, [chart])


# Across versions and commits.


def _timelines(site: Site) -> list[CaseTimeline]:
    """One for each piece of work that a machine has timed at several releases or commits."""
    found = []
    for history in site.histories:
        snapshots = (Snapshot(history, name, "cuda") for name in history.points)
        for work in dict.fromkeys(work for one in snapshots for work in _works(one)):
            traces = [
                TracedCase(mode.name, mode.benchmark, (work,), mode.style, subject=mode.subject)
                for mode in _MODES
            ]
            timeline = CaseTimeline(site, history, "cuda", traces)
            if len(timeline.snapshots) > 1:
                found.append(timeline)
    return sorted(found, key=lambda one: (one.traces[0].key != (_EXAMPLE,), -len(one.snapshots)))


def _history_chart(timeline: CaseTimeline) -> HistoryChart:
    (work,) = timeline.traces[0].key
    return timeline.chart(f"Across {timeline.extent}: {_in_brief(work)}", _TIME_AXIS)


def _history(timelines: list[CaseTimeline]) -> Section | None:
    """The usual example comes first, and then the work that has changed most."""
    if not timelines:
        return None
    others = sorted(timelines[1:], key=lambda one: -one.steps[0][1].size if one.steps else 0)
    ordered = [timelines[0], *others]
    charts = [_history_chart(timeline) for timeline in ordered]
    blocks: list[Block] = [
        Columns(charts[:_MOST_HISTORIES_OPEN]),
        Fold("The other workloads", [Columns([chart]) for chart in charts[_MOST_HISTORIES_OPEN:]]),
    ]
    lead = [
        *dict.fromkeys(f"{one.finding}." for one in ordered[:_MOST_HISTORIES_OPEN]),
        "The gain depends on the GPU's host, so it can differ from the one above.",
    ]
    if any(one.history.axis == axes.MAIN for one in ordered):
        lead.append("A commit is a version of this project's code: tap one to read what it did.")
    heading = "CUDA graph and stream, across versions and commits"
    return Section("history", "History", heading, " ".join(lead), blocks)


# All the numbers.


def _every_workload(site: Site, snapshots: list[Snapshot]) -> Section:
    blocks: list[Block] = [Fold(figures.place(one), [_table(site, one)]) for one in snapshots]
    drawings = (derived.diamond_dot(one.point) for one in snapshots)
    if dot := next(filter(None, drawings), None):
        blocks.append(Fold("What a CUDA graph looks like", [drawing(dot)]))
    lead = (
        "In a chain, each kernel needs the result of the one before. Independent kernels run on"
        " several streams. Those that fork and join are one kernel, three side by side, and one"
        " more, and then a function runs on the CPU."
    )
    return Section("all", "Every workload", "Every workload, on every machine", lead, blocks)


def _table(site: Site, snapshot: Snapshot) -> TableBlock:
    evens = {one.work: one for one in derived.break_evens(snapshot.point)}
    rows: list[list[Entry | str]] = []
    for work in _works(snapshot):
        speed = _speed(snapshot, work)
        setup = pays_off = figures.gap_entry(None)
        if even := evens.get(work):
            setup = Entry(quantity(even.setup_seconds, "seconds"))
            pays_off = Entry(counted(even.replays, "replay") if even.replays else "never")
        stream = figures.entry(site, snapshot, _STREAM.benchmark, (work,))
        graph = figures.entry(
            site, snapshot, _GRAPH.benchmark, (work,), speed.words if speed else ""
        )
        rows.append([_in_words(work), stream, graph, setup, pays_off])
    headers = ["", "stream", "CUDA graph", "making the CUDA graph", "pays off after"]
    return TableBlock("", headers, rows)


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
        "The kernels that fork and join, as the driver captured them",
        (width, _ROW * len(rows)),
        [(*places[node], label) for node, label in labels.items()],
        [(places[a][0], places[a][1] + half, places[b][0], places[b][1] - half) for a, b in edges],
    )
