"""The parts that a page is made of. templates/blocks.html renders each."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import ClassVar

from kernelwatch.reporting import names
from kernelwatch.reporting.text import quantity, shown, times
from kernelwatch.results.points import Cell
from kernelwatch.site import links
from kernelwatch.site.histories import Prefix, Site, Snapshot
from kernelwatch.site.wrong_backends import name_with_fault, wrong_backends


@dataclass(frozen=True)
class Entry:
    text: str
    link: str = ""
    aside: str = ""
    bar: float | None = None  # from 0 to 1
    best: bool = False
    gap: bool = False


@dataclass(frozen=True)
class TableBlock:
    kind: ClassVar[str] = "table"
    caption: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Entry | str]]
    prose: bool = False  # its cells wrap


@dataclass(frozen=True)
class Dot:
    x: float  # in a history, the index of its tick
    y: float | None  # None for a failure, which is marked above the plot
    note: str = ""  # a failure's name, a scatter's label, or an addition to the tooltip
    link: str = ""
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Line:
    name: str
    dots: list[Dot]
    style: int = 0  # which colour
    muted: bool = False
    dashed: bool = False
    aside: str = ""  # under its name


@dataclass(frozen=True)
class Axis:
    label: str
    unit: str = ""


class Tone(StrEnum):
    WORSE = "worse"
    BETTER = "better"
    NEUTRAL = "neutral"


@dataclass(frozen=True)
class Mark:
    """A named step of a history, or a named place along a curve's horizontal axis."""

    x: float
    note: str
    tone: Tone = Tone.NEUTRAL
    start: int | None = None  # of a step; by default the dot before


@dataclass(frozen=True)
class Plot:
    """A chart that static/charts.js draws."""

    kind: ClassVar[str]
    caption: str
    detail: str = field(default="", kw_only=True)  # under the caption, such as the device

    @property
    def for_script(self) -> dict[str, object]:
        return {"kind": self.kind, **dataclasses.asdict(self, dict_factory=_in_brief)}


def _in_brief(fields: list[tuple[str, object]]) -> dict[str, object]:
    """Without what is not set, and without digits that no chart can show."""
    brief: dict[str, object] = {}
    for name, value in fields:
        if isinstance(value, float):
            brief[name] = float(f"{value:.6g}")
        elif name in ("name", "label") or (value not in (None, "") and value is not False):
            brief[name] = value
    return brief


@dataclass(frozen=True)
class HistoryChart(Plot):
    kind: ClassVar[str] = "history"
    ticks: list[str]  # releases or commits, the oldest first
    y: Axis
    lines: list[Line]
    marks: list[Mark] = field(default_factory=list)
    x: Axis | None = None
    tick_prefix: str = ""  # in the tooltip, such as "torch "
    tick_notes: list[str] = field(default_factory=list)  # in the tooltip
    small: bool = False  # for a wall of many: no caption, vertical axis or tooltip
    label: str = ""  # for screen readers, if there is no caption


@dataclass(frozen=True)
class Chart(Plot):
    """Lines on logarithmic scales."""

    kind: ClassVar[str] = "curve"
    x: Axis
    y: Axis
    lines: list[Line]
    marks: list[Mark] = field(default_factory=list)


@dataclass(frozen=True)
class ScatterChart(Plot):
    """Dots on logarithmic scales, each named by its note or else by its line."""

    kind: ClassVar[str] = "scatter"
    x: Axis
    y: Axis
    lines: list[Line]


@dataclass(frozen=True)
class Bar:
    name: str
    value: float | None  # None if there is none, and the note says why
    note: str = ""
    link: str = ""
    best: bool = False
    warning: str = ""  # such as "wrong in float16"
    text: str = ""  # in place of the value in the chart's unit


@dataclass(frozen=True)
class BarChart:
    kind: ClassVar[str] = "bars"
    caption: str
    unit: str
    bars: list[Bar]
    detail: str = ""

    @property
    def shortest_first(self) -> list[Bar]:
        return sorted(self.bars, key=lambda bar: (bar.value is None, bar.value or 0, not bar.best))

    def share(self, bar: Bar) -> float:
        """Of the longest bar."""
        longest = max(other.value or 0 for other in self.bars)
        return round((bar.value or 0) / longest, 4) if longest else 0

    def text(self, bar: Bar) -> str:
        return bar.text or quantity(bar.value or 0, self.unit)


@dataclass(frozen=True)
class Drawing:
    kind: ClassVar[str] = "drawing"
    caption: str
    size: tuple[int, int]
    nodes: list[tuple[int, int, str]]
    edges: list[tuple[int, int, int, int]]


@dataclass(frozen=True)
class Text:
    kind: ClassVar[str] = "text"
    text: str
    code: str = ""


@dataclass(frozen=True)
class Section:
    kind: ClassVar[str] = "section"
    title: str
    blocks: Sequence[Block]
    folded: bool = False


Block = TableBlock | Plot | BarChart | Drawing | Text | Section


@dataclass(frozen=True)
class Page:
    title: str
    lead: str
    blocks: Sequence[Block]


def by_device(
    site: Site,
    prefix: Prefix,
    blocks_of: Callable[[Site, Snapshot], list[Block]],
    where: Callable[[Snapshot], bool] = bool,
) -> list[Block]:
    """A section for each machine's devices. Only the first CPU and the first GPU are unfolded."""
    sections: list[Block] = []
    seen = set()
    for one in filter(where, site.snapshots(prefix)):
        title, blocks = links.snapshot(one), blocks_of(site, one)
        if one.history.label == one.history.machine:
            blocks.insert(0, Text(f"Measured on {one.history.machine}."))
        sections.append(Section(title, blocks, folded=one.device in seen))
        seen.add(one.device)
    return sections


def not_measured(what: str, command: str) -> list[Block]:
    return [Text(f"{what} Measure it with:", command)]


def link(snapshot: Snapshot, benchmark: str, key: tuple[str, ...]) -> str:
    return links.case_link(snapshot.history, benchmark, snapshot.params(benchmark, key))


def entry(site: Site, snapshot: Snapshot, benchmark: str, key: tuple[str, ...]) -> Entry:
    cell = snapshot.cells(benchmark).get(key)
    if cell is None:
        return Entry("not run", gap=True)
    text = shown(cell, site.definitions[benchmark].unit)
    return Entry(text, link(snapshot, benchmark, key), gap=cell.value is None)


def printed(cell: Cell) -> float:
    """The number as it is shown, with no floor under it; 0 for a gap."""
    return 0 if cell.value is None else float(f"{cell.reading.value or 0:.3g}")


def doubts(cells: Iterable[Cell]) -> list[str]:
    """About a ratio of these. A machine's speed may have changed between their runs."""
    kinds = {bool(cell.pairing) for cell in cells if cell.value is not None}
    return ["doubtful: only some of these times are paired"] if len(kinds) > 1 else []


def side_by_side(site: Site, snapshot: Snapshot, benchmark: str, caption: str) -> list[Block]:
    """The last parameter across the columns, each against the lowest of its row."""
    cells = snapshot.cells(benchmark)
    tried = [key for key, cell in cells.items() if not cell.reading.outcome.skipped]
    used = {key[-1] for key in tried}
    columns = list(dict.fromkeys(key[-1] for key in cells if key[-1] in used))
    rows: list[list[Entry | str]] = []
    for start in dict.fromkeys(key[:-1] for key in tried):
        keys = [(*start, column) for column in columns]
        values = {key: printed(cells[key]) for key in keys if key in cells and printed(cells[key])}
        least = min(values.values(), default=1)
        rows.append(["; ".join([" ".join(start), *doubts(cells[key] for key in values)])])
        for key in keys:
            found = entry(site, snapshot, benchmark, key)
            if key in values:
                best = values[key] == least
                aside = "" if best else times(values[key] / least)
                found = Entry(found.text, found.link, aside, least / values[key], best)
            rows[-1].append(found)
    if not rows:
        return []
    first = " ".join(site.definitions[benchmark].param_names[1:-1])
    wrong = wrong_backends(site, snapshot)
    headers = [name_with_fault(name, wrong) for name in columns]
    found_blocks: list[Block] = [TableBlock(caption, [first, *headers], rows)]
    if site.definitions[benchmark].unit == "seconds":  # the table of memory would repeat them
        absent = {key[-1]: cell for key, cell in cells.items() if key[-1] not in columns}
        for name, cell in absent.items():
            note = f"Not measured: {names.backend(name)} ({cell.reading.reason})."
            found_blocks.append(Text(note))
    return found_blocks
