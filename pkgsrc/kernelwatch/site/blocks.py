"""The parts that a page is made of. templates/blocks.html renders each, and all text as it is."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import ClassVar

from kernelwatch.reporting.text import quantity

_LONGEST_NAME_BESIDE_A_BAR = 12


@dataclass(frozen=True)
class Entry:
    text: str
    link: str = ""
    aside: str = ""
    best: bool = False
    gap: bool = False  # it has no number
    fault: bool = False  # for which the code under test is to blame


@dataclass(frozen=True)
class TableBlock:
    kind: ClassVar[str] = "table"
    caption: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Entry | str]]
    prose: bool = False  # its cells wrap
    detail: str = ""  # under the caption
    asides_behind: str = ""  # if set, the reader opens each entry's aside by these words


@dataclass(frozen=True)
class Dot:
    x: float  # in a history, the index of its tick
    y: float | None  # None for a failure, which is marked above the plot
    note: str = ""  # a failure's name, a scatter's label, or an addition to the tooltip
    link: str = ""
    low: float | None = None
    high: float | None = None
    apart: bool = False  # it cannot be compared with the dot before, and is not joined to it


@dataclass(frozen=True)
class Line:
    name: str
    dots: list[Dot]
    style: int = 0  # which colour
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
class ChartMark:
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
    marks: list[ChartMark] = field(default_factory=list)
    x: Axis | None = None
    tick_prefix: str = ""  # in the tooltip, such as "torch "
    tick_notes: list[str] = field(default_factory=list)  # in the tooltip
    small: bool = False  # for a wall of many: no caption, vertical axis or tooltip
    label: str = ""  # for screen readers, if there is no caption


@dataclass(frozen=True)
class CurveChart(Plot):
    """Lines on logarithmic scales."""

    kind: ClassVar[str] = "curve"
    x: Axis
    y: Axis
    lines: list[Line]
    marks: list[ChartMark] = field(default_factory=list)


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
    value: float | None  # None if there is none, and the note says why. A negative one points left
    note: str = ""
    link: str = ""
    best: bool = False
    warning: str = ""  # such as "wrong in float16"; a footnote if the bar has a value
    text: str = ""  # in place of the value in the chart's unit
    tone: Tone | None = None
    toned_share: float = 1  # of its length; the rest is grey


@dataclass(frozen=True)
class BarChart:
    kind: ClassVar[str] = "bars"
    caption: str
    unit: str
    bars: list[Bar]
    detail: str = ""
    remark: str = ""  # under the bars
    higher_is_better: bool = False

    @property
    def best_first(self) -> list[Bar]:
        """Those without a value come last."""
        valued = [bar for bar in self.bars if bar.value is not None]
        valued.sort(key=lambda bar: bar.value or 0, reverse=self.higher_is_better)
        return valued + [bar for bar in self.bars if bar.value is None]

    @property
    def has_long_names(self) -> bool:
        """On a phone, they then stand above their bars."""
        return any(len(bar.name) > _LONGEST_NAME_BESIDE_A_BAR for bar in self.bars)

    @property
    def footnotes(self) -> dict[str, str]:
        """The mark of each warning."""
        warnings = (bar.warning for bar in self.best_first if bar.warning and bar.value is not None)
        return {text: "*" * count for count, text in enumerate(dict.fromkeys(warnings), 1)}

    @property
    def label_length(self) -> int:
        """In characters, of what follows the longest bar, for which it leaves room."""
        longest = max(self.bars, key=lambda bar: bar.value or 0)
        return len(f"{self.text(longest)} {longest.note}")

    def share(self, bar: Bar) -> float:
        """Its length, as a share of the chart's width."""
        return self._share_of_width(abs(bar.value or 0))

    def start(self, bar: Bar) -> float:
        """Of its left end, likewise. It is 0 unless another bar points left."""
        return self._share_of_width(min(0, bar.value or 0) - min(self._values_and_zero))

    @property
    def _values_and_zero(self) -> list[float]:
        return [0, *(bar.value or 0 for bar in self.bars)]

    def _share_of_width(self, length: float) -> float:
        width = max(self._values_and_zero) - min(self._values_and_zero)
        return round(length / width, 4) if width else 0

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
    title: str = ""  # with one, it stands in a box


@dataclass(frozen=True)
class Columns:
    """Side by side, where there is room."""

    kind: ClassVar[str] = "columns"
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Fold:
    """Closed until the reader opens it."""

    kind: ClassVar[str] = "fold"
    title: str
    blocks: Sequence[Block]


Block = TableBlock | Plot | BarChart | Drawing | Text | Columns | Fold


@dataclass(frozen=True)
class Section:
    anchor: str
    label: str  # a word or two, for the page's list of its sections
    finding: str  # its heading
    lead: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    """It opens with its first section. Each term is explained after the first that uses it."""

    title: str
    subject: str  # what the page is about, in a line
    sections: Sequence[Section]
    terms: Sequence[tuple[str, str]] = ()

    @property
    def finding(self) -> str:
        return self.sections[0].finding
