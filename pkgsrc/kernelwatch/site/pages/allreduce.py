"""How long it takes to sum a tensor over one machine's processes, by release and by process."""

from __future__ import annotations

import math

from kernelwatch.analysis.cells import RANKS
from kernelwatch.measure import metrics
from kernelwatch.measure.record import DEVICES
from kernelwatch.reporting import names
from kernelwatch.reporting.text import quantity
from kernelwatch.site import figures
from kernelwatch.site.blocks import Axis, BarChart, Block, Entry, Fold, Page, Section, TableBlock
from kernelwatch.site.contests import Input, printed
from kernelwatch.site.figures import CaseTimeline, TracedCase
from kernelwatch.site.histories import Site, Snapshot

_TIME = f"allreduce.AllReduce.{metrics.TIME.method_name}"
_BYTES_OF_AN_ELEMENT = {"int64": 8, "float32": 4}
_USUAL_DTYPE = "float32"
_TERMS = (
    ("All-reduce", "Each process gives a tensor, and all get the sum, as with gradients in DDP."),
    ("Time", "A call lasts until its slowest process is done. CPUs use gloo, and GPUs use NCCL."),
    ("Small tensors", "Their time is mostly the processes' wait for each other, not the sum."),
)


def build(site: Site) -> Page:
    snapshots = site.snapshots(_TIME)
    timelines = _timelines(site)
    sections = [figures.nothing_measured("No result yet", "asv run HEAD -b allreduce")]
    if snapshots:
        sections = [_opening(site, snapshots[0], timelines), _by_process(site, snapshots)]
        if timelines:
            sections.append(_by_release(site, timelines))
    subject = "torch.distributed.all_reduce among the processes of one machine"
    return Page("All-reduce", subject, sections, _TERMS)


def _bytes(key: Input) -> int:
    _, shape, dtype = key
    return math.prod(map(int, shape.split("x"))) * _BYTES_OF_AN_ELEMENT[dtype]


def _tensor(key: Input) -> str:
    return f"{quantity(_bytes(key), 'bytes')} of {key[2]}"


def _summing(key: Input) -> str:
    return f"Summing {_tensor(key)} over {key[0]} processes"


def _label(key: Input) -> str:
    return f"{_tensor(key)}, {key[0]} processes"


def _trace(key: Input, style: int, dashed: bool) -> TracedCase:
    return TracedCase(_label(key), _TIME, key, style, dashed, subject=_summing(key))


def _timelines(site: Site) -> list[CaseTimeline]:
    """A line's colour tells the tensor, and it is dashed for more than the fewest processes."""
    found = []
    for history in site.histories:
        for device in DEVICES:
            snapshots = [Snapshot(history, name, device) for name in history.points]
            keys = sorted({key for one in snapshots for key in one.cells(_TIME)})
            tensors = sorted({key[1:] for key in keys})
            traces = [
                _trace(key, tensors.index(key[1:]), dashed=key[0] != keys[0][0]) for key in keys
            ]
            subject = f"all-reduce on {names.device(device)}"
            timeline = CaseTimeline(site, history, device, traces, subject)
            if len(timeline.snapshots) > 1:
                found.append(timeline)
    return found


def _chart(timeline: CaseTimeline) -> Block:
    caption = f"One all-reduce on {names.device(timeline.device)}, across {timeline.extent}"
    return timeline.chart(caption, Axis("time", "seconds"))


def _opening(site: Site, snapshot: Snapshot, timelines: list[CaseTimeline]) -> Section:
    times = {key: printed(cell) for key, cell in snapshot.cells(_TIME).items() if printed(cell)}
    largest = max(times, key=lambda key: (key[2] == _USUAL_DTYPE, -int(key[0]), _bytes(key)))
    alike = [key for key in times if (key[0], key[2]) == (largest[0], largest[2])]
    smallest = min(alike, key=_bytes)
    numbers = (
        f"{_summing(largest)} takes"
        f" {quantity(times[largest], 'seconds')} on {names.device(snapshot.device)}"
    )
    if smallest != largest:
        size, time = quantity(_bytes(smallest), "bytes"), quantity(times[smallest], "seconds")
        numbers += f", and {size} takes {time}"
    release = names.point(snapshot.name)
    for timeline in timelines:
        if (timeline.history, timeline.device) == (snapshot.history, snapshot.device):
            lead = f"{numbers}, with {release}."
            return Section("time", "Time", timeline.finding, lead, [_chart(timeline)])
    bars = [figures.bar(site, snapshot, _TIME, key, _label(key)) for key in snapshot.cells(_TIME)]
    chart = BarChart("The time of one all-reduce", "seconds", bars, figures.place(snapshot))
    return Section("time", "Time", numbers, f"That is with {release}.", [chart])


def _by_process(site: Site, snapshots: list[Snapshot]) -> Section:
    tables = [_process_table(site, snapshot) for snapshot in snapshots]
    lead = (
        "These are medians. The slowest process is not the same in every call, so the first column"
        " can exceed all the others. With more processes than cores, they also wait for a core."
    )
    return Section("processes", "By process", "The time in each process", lead, tables)


def _process_table(site: Site, snapshot: Snapshot) -> TableBlock:
    each = {key: cell.reading.details.get(RANKS, []) for key, cell in snapshot.cells(_TIME).items()}
    most = max(map(len, each.values()))
    rows: list[list[Entry | str]] = []
    for key, times in each.items():
        entries = [Entry(quantity(seconds, "seconds")) for seconds in times]
        padding = [""] * (most - len(times))
        rows.append([_label(key), figures.entry(site, snapshot, _TIME, key), *entries, *padding])
    headers = ["", "slowest in each call", *(f"process {rank}" for rank in range(most))]
    return TableBlock(figures.place(snapshot), headers, rows)


def _by_release(site: Site, timelines: list[CaseTimeline]) -> Section:
    folds = []
    for timeline in timelines:
        rows: list[list[Entry | str]] = []
        for snapshot in reversed(timeline.snapshots):
            entries = [figures.entry(site, snapshot, _TIME, one.key) for one in timeline.traces]
            rows.append([names.point(snapshot.name), *entries])
        table = TableBlock("", ["", *(trace.name for trace in timeline.traces)], rows)
        title = f"{timeline.extent} on {figures.hardware(timeline.history, timeline.device)}"
        folds.append(Fold(title, [_chart(timeline), table]))
    return Section("history", "History", "Every release and commit", "", folds)
