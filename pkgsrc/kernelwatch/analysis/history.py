"""From stored runs to points, each with a cell for every case that was tried there."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kernelwatch.analysis import cells
from kernelwatch.measure.record import Outcome
from kernelwatch.results import removals, runs, store
from kernelwatch.results.points import Point, Table, suite_of
from kernelwatch.results.quantities import Quantity
from kernelwatch.results.runs import Params, Ring, Run

_UNITS = {"time": "seconds", "timeraw": "seconds", "mem": "bytes", "peakmem": "bytes"}


@store.without_collecting()
def all_points(results: Path, machine: str | None = None) -> list[Point]:
    return points_of(store.read(results, machine), store.definitions(results))


def points_of(stored: Sequence[Run], definitions: Mapping[str, Any]) -> list[Point]:
    """`stored` is as `store.read` gives it. `definitions` give units, and the order of cases."""
    dates = {point: date for run in stored for point, date in run.dates.items()}
    places: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in stored:
        places[run.machine, run.environment].append(run)
    return [point for found in places.values() for point in _of_place(found, dates, definitions)]


def _of_place(stored: list[Run], dates: dict[str, int], known: Mapping[str, Any]) -> list[Point]:
    same = _same_code(stored)
    cases: dict[tuple[str, str | None, Params], list[Ring]] = defaultdict(list)
    points: dict[str, Point] = {}
    for run in stored:
        for ring in run.rings:
            name = ring.benchmark
            if any(side.point in same for side in ring.sides):
                sides = tuple(
                    dataclasses.replace(s, point=same.get(s.point, s.point)) for s in ring.sides
                )
                ring = dataclasses.replace(ring, sides=sides)
            cases[name, ring.version, ring.params].append(ring)
            for side in ring.sides:
                if not side.fingerprint:
                    _note(points, side.point, ring, run, dates, known.get(name, {}))
    units = {name: table.unit for p in points.values() for name, table in p.tables.items()}
    for (name, version, params), rings in _in_order(cases, known):
        for point, cell in cells.fit_rings(rings, units.get(name, "")).items():
            if (table := points[point].tables[name]).version == version:
                table.cells[params] = cell
    for one in points.values():
        one.tables = {name: table for name, table in sorted(one.tables.items()) if table.cells}
        _mark_wrong(one)
    for id, measured in same.items():
        if measured in points:
            one = points[measured]
            header = {**one.header, "commit_hash": id, "date": dates.get(id, one.header["date"])}
            if one.tables:
                points[id] = Point(header, dict(one.tables))
    for id, name in removals.not_measured_since(stored):
        if id in points:
            points[id].tables.pop(name, None)
            if not points[id].tables:
                del points[id]
    return list(points.values())


def _same_code(stored: Sequence[Run]) -> dict[str, str]:
    """For each commit that was not measured again, the one whose results it shows."""
    same: dict[str, str] = {}
    for id, measured in (pair for run in stored for pair in run.same.items()):
        old, new = same.get(id, id), same.get(measured, measured)
        if old != new:
            same = {point: new if other == old else other for point, other in same.items()} | {
                old: new
            }
    return same


def _note(
    points: dict[str, Point], id: str, ring: Ring, run: Run, dates: dict[str, int], entry: Any
) -> None:
    is_check = run.command == runs.CHECK
    point = points.get(id)
    if not point or (point.only_checked and not is_check):
        header = {**run.setup, "commit_hash": id, "date": dates.get(id, run.finished)}
        point = points[id] = Point(header, point.tables if point else {}, is_check)
    table = point.tables.get(ring.benchmark)
    if not table or table.version != ring.version:
        kind = ring.benchmark.rpartition(".")[2].partition("_")[0]
        unit = ring.unit or entry.get("unit") or _UNITS.get(kind, "seconds" * bool(ring.stated))
        table = point.tables[ring.benchmark] = Table(ring.version, unit, {})
    table.finished = run.finished


def _in_order(
    cases: dict[tuple[str, str | None, Params], list[Ring]], known: Mapping[str, Any]
) -> list[tuple[tuple[str, str | None, Params], list[Ring]]]:
    orders = {
        name: {p: at for at, p in enumerate(itertools.product(*known[name].get("params", [])))}
        for name in {name for name, _, _ in cases} & known.keys()
    }
    return sorted(
        cases.items(), key=lambda c: orders.get(c[0][0], {}).get(c[0][2], len(cases) << 20)
    )


def _mark_wrong(point: Point) -> None:
    """A wrong result keeps its error as a number, which must not pass for a working case."""
    wrong = {
        (suite_of(name), params)
        for name, params, cell in point.cells()
        if cell.reading.outcome is Outcome.WRONG
    }
    for name, table in point.tables.items() if wrong else ():
        for params, cell in (
            table.cells.items() if Quantity.from_unit(table.unit) is Quantity.ERROR else ()
        ):
            if (suite_of(name), params) in wrong:
                table.cells[params] = dataclasses.replace(cell, wrong=True)


def pairs_of(points: Sequence[Point], before: str, after: str) -> list[tuple[Point, Point]]:
    """For each machine and environment that has both. An id may be cut short."""
    earlier = {(p.machine, p.environment): p for p in points if p.id.startswith(before)}
    later = {(p.machine, p.environment): p for p in points if p.id.startswith(after)}
    return [(earlier[place], later[place]) for place in sorted(earlier.keys() & later.keys())]
