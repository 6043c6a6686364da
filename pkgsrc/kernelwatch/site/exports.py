"""The data behind the pages, as JSON and CSV. docs/formats.md describes both."""

from __future__ import annotations

import csv
import datetime
import gzip
import io
import json
import re
import statistics
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from kernelwatch.analysis.steps import Step
from kernelwatch.reporting import explanations, names
from kernelwatch.reporting.sentences import effects
from kernelwatch.reporting.text import how_taken
from kernelwatch.results import provenance_diff
from kernelwatch.results.points import Cell, Params, plain, suite_of
from kernelwatch.site.histories import MachineHistory, Site

FORMAT = 1
_Cells = dict[tuple[str, Params], list[Cell | None]]


class Numbering:
    """Gives each distinct value a position, so that it is written once."""

    def __init__(self) -> None:
        self.values: dict[Any, int] = {}

    def __call__(self, value: Hashable) -> int:
        return self.values.setdefault(value, len(self.values))


def to_json(data: object) -> str:
    return json.dumps(data, separators=(",", ":"), allow_nan=False)


def compressed(text: str) -> bytes:
    """Without a date, so that the same text gives the same bytes."""
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as file:
        file.write(text.encode(errors="replace"))
    return packed.getvalue()


def cells_of(history: MachineHistory) -> _Cells:
    found: _Cells = defaultdict(lambda: [None] * len(history.points))
    for at, point in enumerate(history.points.values()):
        for name, params, cell in point.cells():
            found[name, params][at] = cell
    return dict(sorted(found.items(), key=lambda item: item[0][0]))


def everything(site: Site) -> dict[str, Any]:
    origins, gaps = Numbering(), Numbering()
    histories = [_history(site, history, origins, gaps) for history in site.histories]
    return {
        "format": FORMAT,
        "benchmarks": {
            name: {
                "suite": suite_of(name),
                "metric": names.metric(name),
                "unit": definition.unit,
                "version": definition.version,
                "param_names": definition.param_names,
            }
            for name, definition in site.definitions.items()
        },
        "histories": histories,
        "origins": [dict(origin) for origin in origins.values],
        "gaps": [{"outcome": outcome, "reason": reason} for outcome, reason in gaps.values],
    }


def _history(
    site: Site, history: MachineHistory, origins: Numbering, gaps: Numbering
) -> dict[str, Any]:
    order = {name: at for at, name in enumerate(history.points)}
    steps = defaultdict(list)
    for step in site.steps:
        if history.holds(step.series):
            steps[step.series.benchmark, step.series.params].append(_step(step, order))
    cases: dict[tuple[str, Params], dict[str, Any]] = defaultdict(dict)
    for (benchmark, params), cells in cells_of(history).items():
        found = _series(cells, origins, gaps, history.axis)
        marked = {"steps": steps[benchmark, params]} if (benchmark, params) in steps else {}
        cases[suite_of(benchmark), params][benchmark.rpartition(".")[2]] = found | marked
    return {
        "machine": history.machine,
        "label": history.label,
        "hardware": history.hardware,
        "axis": history.axis,
        "points": [{"name": n, "date": day_of(p.date)} for n, p in history.points.items()],
        "cases": [{"suite": s, "params": p, "metrics": found} for (s, p), found in cases.items()],
    }


def _step(step: Step, order: dict[str, int]) -> dict[str, Any]:
    series = step.series
    operators = explanations.sentence_on_case(
        series.benchmark, series.params, step.operators, series.unit, step.added
    )
    effect = effects.effect_of(step.judged)
    exported: dict[str, Any] = {
        "at": order[step.after.name],
        "kind": step.kind,
        "ratio": _short(step.judged.ratio),
        "check": "confirmed" if step.is_direct else "unchecked",
        "from": order[step.before.name],
        "figure": step.judged.ratio,  # rounding it twice could move a digit
    }
    if operators:
        exported["operators"] = operators
    if effect:
        exported["effect"] = effect.label
    return exported


def _series(
    cells: list[Cell | None], origins: Numbering, gaps: Numbering, axis: str
) -> dict[str, Any]:
    """Lists with an entry for each point. One that would be all null is left out."""
    columns: dict[str, list[Any]] = defaultdict(lambda: [None] * len(cells))
    values, earlier = columns["values"], None
    for at, cell in enumerate(cells):
        if cell is None:
            continue
        reading = cell.reading
        columns["origins"][at] = origins(tuple(reading.provenance.items()))
        if cell.value is None:
            columns["gaps"][at] = gaps((reading.outcome.value, reading.reason))
            continue
        values[at] = _short(reading.value)
        if reading.value != cell.value:
            columns["floors"][at] = _short(cell.value)
        if cell.quartiles:
            columns["low"][at], columns["high"][at] = map(_short, cell.quartiles)
        notes = how_taken(cell)
        if cell.one_sample:
            notes.insert(0, "one sample")
        if cell.way_measured:
            columns["methods"][at] = cell.way_measured
        if cell.pairing:
            columns["raw"][at] = _short(statistics.median(cell.values))
        if earlier is not None and earlier != reading.provenance:
            moved = provenance_diff.differences(earlier, reading.provenance, axis)
            if moved:
                notes.append(f"also changed: {', '.join(moved)}")
        if notes:
            columns["notes"][at] = "; ".join(notes)
        earlier = reading.provenance
    return dict(columns)


def _short(value: float | None) -> float | None:
    """Four digits, which is more than any of these measurements has."""
    if value is None:
        return None
    rounded = float(f"{value:.4g}")
    return int(rounded) if rounded.is_integer() else rounded


def day_of(milliseconds: float) -> str:
    return datetime.datetime.fromtimestamp(milliseconds / 1000, datetime.UTC).date().isoformat()


def csv_name(history: MachineHistory) -> str:
    name = re.sub(r"[^A-Za-z0-9.-]", lambda match: f"_{ord(match[0]):x}", history.machine)
    return f"{name}-{history.axis}.csv"


def to_csv(site: Site, history: MachineHistory) -> bytes:
    """A row for each metric of each case, and a column for each point."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, ["benchmark", "params", "unit", *history.points]))
    for (benchmark, params), cells in cells_of(history).items():
        labels = (benchmark, " ".join(plain(params)), site.definitions[benchmark].unit)
        writer.writerow([*map(_inert, labels), *map(_csv_cell, cells)])
    return text.getvalue().encode("utf-8-sig", "replace")  # a spreadsheet needs the mark


def _csv_cell(cell: Cell | None) -> object:
    if cell is None:
        return ""
    return cell.reading.outcome.value if cell.value is None else _short(cell.reading.value)


def _inert(text: str) -> str:
    """A spreadsheet would run it as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] in ("\t", "\r")
    return f"'{text}" if is_formula else text
