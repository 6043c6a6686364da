"""Write the tables of docs/speed.md from the stored runs.

Each table lies between two comments. The first names the machine and the point that it shows, so
further runs change the page only when `--show` moves a table to them.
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
from kernelwatch.results.points import Cell, Point, plain
from kernelwatch.results.quantities import Thresholds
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
_HEADERS = ["case", "tunedops", "fastest rival", "its time over ours", "peak MB", "other rivals"]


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


def _library_label(library: str) -> str:
    return "`accelerate`" if library == "PyG-tunedops" else library


TOPICS = {
    "steps": Topic(
        "whole_steps.WholeStep.track_time",
        "whole_steps.WholeStep.track_peak_memory",
        rival_at=2,
        case_label=lambda model: TASKS[model].label,
        rival_label=lambda way: WAYS[way].label,
    ),
    "layers": Topic(
        "message_passing.TrainingStep.track_time",
        "message_passing.TrainingStep.track_peak_memory",
        rival_at=1,
        case_label=lambda model, graph: f"{model}, {graph.replace('-', ' ')}",
        rival_label=_library_label,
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
        table = "\n".join(_table(point, topic, device))
        return f"<!-- {title}: {point.machine} {point.id[:12]} -->\n{table}\n<!-- end -->"

    if show and not any(point.id.startswith(show) for point in points):
        raise UserError(f"No stored run has measured {show}. Give the start of a hash.")
    return _SECTION.sub(section, page)


def _newest_with_rows(
    points: Sequence[Point], start: str, topic: Topic, device: str
) -> Point | None:
    found = [one for one in points if one.id.startswith(start) and _rows(one, topic, device)]
    return max(found, key=lambda point: point.tables[topic.time].finished, default=None)


def _named_point(points: Sequence[Point], machine: str, start: str) -> Point:
    for point in points:
        if point.machine == machine and point.id.startswith(start):
            return point
    raise UserError(f"The page shows {start} on {machine}, which no stored run has measured.")


def _table(point: Point, topic: Topic, device: str) -> list[str]:
    rows = [_HEADERS, ["---"] * len(_HEADERS), *_rows(point, topic, device)]
    return [_caption(point, topic, device), "", *(f"| {' | '.join(row)} |" for row in rows)]


def _caption(point: Point, topic: Topic, device: str) -> str:
    machine, table = point.header["params"], point.tables[topic.time]
    versions: dict[str, str] = {}
    for rivals in _rivals_by_case(point, topic, device).values():
        for rival in rivals:
            versions.update(rival.time.reading.provenance)
    parts = [machine["gpu"] if device == "cuda" else names.cpu(machine)]
    for module, label in (("torch", "torch"), ("torch_geometric", "PyG")):
        if module in versions:
            parts.append(f"{label} {versions[module].partition('+')[0]}")
    day = datetime.datetime.fromtimestamp(table.finished / 1000, datetime.UTC).date()
    return f"{', '.join(parts)}; measured on {day}:"


def _rows(point: Point, topic: Topic, device: str) -> list[list[str]]:
    """One for each way of tunedops, against the fastest of the others."""
    rows = []
    for case, rivals in _rivals_by_case(point, topic, device).items():
        others = [rival for rival in rivals if not rival.is_ours]
        if not others:
            continue
        fastest, *slower = sorted(others, key=lambda rival: rival.seconds)
        for ours in rivals:
            if ours.is_ours:
                ratio = _ratio(ours, fastest)
                peaks = f"{_megabytes(ours)} / {_megabytes(fastest)}"
                rows.append([case, _time(ours), _time(fastest), ratio, peaks, _listed(slower)])
    return rows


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
        rival = TimedRival(topic.rival_label(name), "tunedops" in name, cell, cell.value, peak)
        rivals[topic.case_label(*values[1:])].append(rival)
    return rivals


def _ratio(ours: TimedRival, other: TimedRival) -> str:
    judged = compare_rivals(ours.time, other.time, "seconds", _THRESHOLDS)
    if judged.ratio is None or judged.interval is None:
        return "not timed in turns"
    low, high = map(_rounded, judged.interval)
    return f"**{_rounded(judged.ratio)}×** ({low} to {high})"


def _time(rival: TimedRival) -> str:
    return f"{_rounded(rival.seconds * 1e3)} ms, {rival.label}"


def _megabytes(rival: TimedRival) -> str:
    return "–" if rival.peak_bytes is None else _rounded(rival.peak_bytes / 1e6)


def _listed(rivals: Sequence[TimedRival]) -> str:
    if len(rivals) > _MOST_NAMED:
        return f"{len(rivals)} more"
    return "; ".join(rival.label for rival in rivals) or "none"


def _rounded(number: float) -> str:
    """To three digits, and with no exponent."""
    return f"{float(f'{number:.3g}'):,g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--show", metavar="HASH", help="a commit that has been measured")
    options = parser.parse_args()
    points = history.all_points(ROOT / "results")
    PAGE.write_text(rewritten(PAGE.read_text("utf-8"), points, options.show), "utf-8")


if __name__ == "__main__":
    raise SystemExit(exit_status(main))
