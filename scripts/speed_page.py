"""Write the tables of docs/speed.md from the stored runs.

Each table lies between two comments. The first names the machine and the point that it shows, so
further runs change the page only when `--show` moves a table to them.

A machine's speed drifts, so two stored times cannot be divided. A row therefore has only the time
of tunedops, and its ratio to a rival from the turns that they took together.
"""

from __future__ import annotations

import argparse
import datetime
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.analysis import history
from kernelwatch.analysis.rivals import compare_rivals
from kernelwatch.cli.errors import exit_status
from kernelwatch.errors import UserError
from kernelwatch.reporting import names
from kernelwatch.reporting.text import counted
from kernelwatch.results import axes
from kernelwatch.results.points import Cell, Point, plain
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.verdicts import Verdict
from kernelwatch.workloads.whole_steps.tasks import TASKS
from kernelwatch.workloads.whole_steps.ways import WAYS

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/speed.md"

_SECTION = re.compile(
    r"<!-- (?P<topic>\w+) on (?P<device>cpu|cuda)(?:: (?P<machine>\S+) (?P<point>\w+))? -->\n"
    r".*?<!-- end -->",
    re.DOTALL,
)
_THRESHOLDS = Thresholds(risk=0.05)
_MOST_NAMED = 3  # of the other rivals; more are counted
_FEW_ROUNDS = 2  # up to which a table says why its intervals are wide


@dataclass(frozen=True)
class Topic:
    time: str  # the name of a benchmark
    memory: str
    rival_at: int  # the place of the parameter in which rivals differ. The device is the first
    case_label: Callable[..., str]  # from the other parameters
    rival_label: Callable[[str], str]


def _graph_label(graph: str) -> str:
    """From a name such as "powerlaw-n5k-e160k-w64"."""
    family, nodes, edges, width = graph.split("-")
    family = family.replace("powerlaw", "power-law")
    return f"{family}: {nodes[1:]} nodes, {edges[1:]} edges, {width[1:]} features"


def _way_label(name: str) -> str:
    label = WAYS[name].label
    return label if _is_ours(name) else f"PyG {label}"


def _is_ours(rival: str) -> bool:
    return "tunedops" in rival


TOPICS = {
    "steps": Topic(
        "whole_steps.WholeStep.track_time",
        "whole_steps.WholeStep.track_peak_memory",
        rival_at=2,
        case_label=lambda model: TASKS[model].label,
        rival_label=_way_label,
    ),
    "spmm": Topic(
        "spmm.Spmm.track_forward_backward_time",
        "spmm.Spmm.track_forward_backward_memory",
        rival_at=2,
        case_label=_graph_label,
        rival_label=names.backend,
    ),
}


@dataclass(frozen=True)
class TimedRival:
    label: str
    is_ours: bool
    time: Cell
    seconds: float
    peak_bytes: float | None


@dataclass(frozen=True)
class Row:
    """One way of tunedops against one rival, from the turns that they took together."""

    case: str
    ours: TimedRival
    rival: TimedRival
    speed_up: float
    interval: tuple[float, float]
    verdict: Verdict  # on the rival, so `slower` means that tunedops wins
    other_rivals: list[str]


@dataclass(frozen=True)
class SpeedTable:
    rows: list[Row]
    left_out: list[str]  # cases whose fastest rival took no turns with tunedops

    @property
    def is_empty(self) -> bool:
        return not self.rows and not self.left_out


def rewritten(page: str, points: Sequence[Point], show: str | None = None) -> str:
    """With `show`, the start of a point's id, each table that has rows there moves to it."""

    def section(found: re.Match[str]) -> str:
        topic, device = TOPICS[found["topic"]], found["device"]
        title = f"{found['topic']} on {device}"
        point = _newest_with_rows(points, show, topic, device) if show else None
        if point is None and found["point"]:
            point = _named_point(points, found["machine"], found["point"])
        if point is None:
            return f"<!-- {title} -->\n<!-- end -->"
        caption = _caption(point, topic, device, points)
        text = "\n\n".join([caption, *_paragraphs(_speed_table(point, topic, device))])
        return f"<!-- {title}: {point.machine} {point.id[:12]} -->\n{text}\n<!-- end -->"

    if show and not any(point.id.startswith(show) for point in points):
        raise UserError(f"No stored run has measured {show}. Give the start of a hash.")
    return _SECTION.sub(section, page)


def _newest_with_rows(
    points: Sequence[Point], start: str, topic: Topic, device: str
) -> Point | None:
    named = [point for point in points if point.id.startswith(start)]
    found = [point for point in named if not _speed_table(point, topic, device).is_empty]
    return max(found, key=lambda point: point.tables[topic.time].finished, default=None)


def _named_point(points: Sequence[Point], machine: str, start: str) -> Point:
    for point in points:
        if point.machine == machine and point.id.startswith(start):
            return point
    raise UserError(f"The page shows {start} on {machine}, which no stored run has measured.")


# What was measured.


def _speed_table(point: Point, topic: Topic, device: str) -> SpeedTable:
    rows, left_out = [], []
    for case, contenders in _rivals_by_case(point, topic, device).items():
        our_ways = [one for one in contenders if one.is_ours]
        rivals = [one for one in contenders if not one.is_ours]
        if not rivals:
            continue
        for ours in our_ways:
            if row := _row_against_fastest(case, ours, rivals):
                rows.append(row)
            elif len(our_ways) > 1:
                left_out.append(f"{case} ({ours.label})")
            else:
                left_out.append(case)
    return SpeedTable(rows, left_out)


def _row_against_fastest(case: str, ours: TimedRival, rivals: Sequence[TimedRival]) -> Row | None:
    """None if a rival that took no turns with ours looks faster than those that did.

    A ratio to one of those would flatter tunedops.
    """
    rows, unpaired = [], []
    for rival in rivals:
        judged = compare_rivals(ours.time, rival.time, "seconds", _THRESHOLDS)
        if judged.ratio is None or judged.interval is None:
            unpaired.append(rival)
            continue
        others = [other.label for other in rivals if other is not rival]
        rows.append(Row(case, ours, rival, judged.ratio, judged.interval, judged.verdict, others))
    if not rows:
        return None
    closest = min(rows, key=lambda row: row.speed_up)
    if any(rival.seconds < closest.rival.seconds for rival in unpaired):
        return None
    return closest


def _rivals_by_case(point: Point, topic: Topic, device: str) -> dict[str, list[TimedRival]]:
    rivals: dict[str, list[TimedRival]] = defaultdict(list)
    if topic.time not in point.tables:
        return rivals
    for params, cell in point.tables[topic.time].cells.items():
        values = list(plain(params))
        name = values.pop(topic.rival_at)
        if values[0] != device or cell.value is None or not cell.pairing:
            continue
        memory = point.cell(topic.memory, params)
        peak = memory.value if memory else None
        rival = TimedRival(topic.rival_label(name), _is_ours(name), cell, cell.value, peak)
        rivals[topic.case_label(*values[1:])].append(rival)
    return rivals


def _date_of_tunedops(tree: str, points: Sequence[Point]) -> datetime.date | None:
    """That of the first measured commit with this source. A result names only its git tree."""
    dates = []
    for point in points:
        has_tree = any(
            cell.reading.provenance.get("tunedops") == tree for *_, cell in point.cells()
        )
        if has_tree and axes.by_date(point).axis == axes.MAIN:
            dates.append(point.date)
    return _date(min(dates)) if dates else None


def _date(milliseconds: int) -> datetime.date:
    return datetime.datetime.fromtimestamp(milliseconds / 1000, datetime.UTC).date()


# In words.


def _caption(point: Point, topic: Topic, device: str, points: Sequence[Point]) -> str:
    versions: dict[str, str] = {}
    for rivals in _rivals_by_case(point, topic, device).values():
        for rival in rivals:
            versions.update(rival.time.reading.provenance)
    libraries = []
    for module, label in (("torch", "torch"), ("torch_geometric", "PyG")):
        if module in versions:
            libraries.append(f"{label} {versions[module].partition('+')[0]}")
    if tree := versions.get("tunedops"):
        written = _date_of_tunedops(tree, points)
        libraries.append(f"tunedops as of {written}" if written else f"tunedops' git tree {tree}")
    machine = point.header["params"]
    hardware = machine["gpu"] if device == "cuda" else names.cpu(machine)
    measured = _date(point.tables[topic.time].finished)
    return f"**{hardware}**, with {', '.join(libraries)}. Last measured on {measured}."


def _paragraphs(table: SpeedTable) -> list[str]:
    paragraphs = []
    if table.rows:
        paragraphs += [" ".join(_comments(table.rows)), _markdown(table.rows)]
    if table.left_out:
        reason = "These were not timed side by side with their fastest rival, so they have no row:"
        paragraphs += [reason, "\n".join(f"- {case}" for case in table.left_out)]
    return paragraphs


def _comments(rows: Sequence[Row]) -> list[str]:
    """Sentences that say what the table shows."""
    wins = [row.speed_up for row in rows if row.verdict is Verdict.SLOWER]
    losses = [1 / row.speed_up for row in rows if row.verdict is Verdict.FASTER]
    ties = len(rows) - len(wins) - len(losses)
    sentences = []
    if wins:
        sentences.append(f"tunedops is {_span(wins)} faster in {counted(len(wins), 'row')}.")
    if losses:
        sentences.append(f"tunedops is {_span(losses)} slower in {counted(len(losses), 'row')}.")
    if ties:
        sentences.append(f"It is too close to call in {counted(ties, 'row')}.")
    rivals = {row.rival.label for row in rows}
    if len(rivals) == 1 and not any(row.other_rivals for row in rows):
        sentences.append(f"Of the rivals, only {rivals.pop()} was measured.")
    pairings = [row.ours.time.pairing for row in rows]
    if any(pairing and pairing.rounds <= _FEW_ROUNDS for pairing in pairings):
        sentences.append("Where a ratio rests on only one or two rounds, its interval is wide.")
    return sentences


def _span(factors: Sequence[float]) -> str:
    least, most = _rounded(min(factors)), _rounded(max(factors))
    return f"{least}×" if least == most else f"{least}× to {most}×"


def _markdown(rows: Sequence[Row]) -> str:
    """The last column is there only if some row has several rivals."""
    has_other_rivals = any(row.other_rivals for row in rows)
    headers = ["case", "tunedops", "fastest rival" if has_other_rivals else "rival"]
    headers += ["speed-up", "peak MB: tunedops / rival"]
    if has_other_rivals:
        headers.append("other rivals")
    lines = [headers, ["---"] * len(headers)]
    for row in rows:
        low, high = map(_rounded, row.interval)
        cells = [
            row.case,
            f"{_rounded(row.ours.seconds * 1e3, digits=2)} ms, {row.ours.label}",
            row.rival.label,
            f"**{_rounded(row.speed_up)}×** ({low} to {high})",
            f"{_megabytes(row.ours)} / {_megabytes(row.rival)}",
        ]
        if has_other_rivals:
            cells.append(_listed(row.other_rivals))
        lines.append(cells)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _megabytes(rival: TimedRival) -> str:
    return "–" if rival.peak_bytes is None else _rounded(rival.peak_bytes / 1e6)


def _listed(rivals: Sequence[str]) -> str:
    if len(rivals) > _MOST_NAMED:
        return f"{len(rivals)} more"
    return "; ".join(rivals) or "none"


def _rounded(number: float, digits: int = 3) -> str:
    """With no exponent."""
    return f"{float(f'{number:.{digits}g}'):,g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--show", metavar="HASH", help="a commit that has been measured")
    options = parser.parse_args()
    points = history.all_points(ROOT / "results")
    PAGE.write_text(rewritten(PAGE.read_text("utf-8"), points, options.show), "utf-8")


if __name__ == "__main__":
    raise SystemExit(exit_status(main))
