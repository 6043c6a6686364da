"""From stored runs to points, each with a cell for every case that was tried there.

Runs are stored by when they were measured, and readers ask by what was measured. This module sorts
every ring by its machine, its environment and its case, and has `cells.py` fit each case.

Fitting is most of the time that a command takes. One that needs only a point or two asks for them
by their ids, and gets the same figures as from the whole history. What is read from a folder is
also kept in the user's cache (`results/cache.py`), from which it loads in a tenth of the time.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kernelwatch.analysis import cells
from kernelwatch.measure.record import Outcome
from kernelwatch.results import asv_files, cache, removals, runs, store
from kernelwatch.results.points import Point, Table, header_of, suite_of
from kernelwatch.results.quantities import SECONDS, Quantity
from kernelwatch.results.runs import Params, Ring, Run

_Definitions = Mapping[str, Any]  # as `store.definitions` gives them
_RingsByCase = dict[tuple[str | None, Params], list[Ring]]  # by version and parameters


class PointPair(NamedTuple):
    """Of one machine and environment."""

    before: Point
    after: Point


class FittedHistory(NamedTuple):
    points: list[Point]  # all, or those that were asked for
    lengths: dict[tuple[str, str], int]  # the number of all points, by machine and environment


# From a folder of results.


def all_points(results: Path, machine: str | None = None) -> list[Point]:
    return read(results, machine).points


def read_points_with_ids(results: Path, ids: Collection[str]) -> list[Point]:
    """On every machine that has them."""
    return read(results, ids=ids).points


@store.without_collecting()
def read(
    results: Path, machine: str | None = None, ids: Collection[str] | None = None
) -> FittedHistory:
    """With `ids`, only those points are wanted. An id may be cut short."""
    state = cache.state_of(results, machine)
    key = state if ids is None else f"{state} {sorted(ids)}"
    if isinstance(kept := cache.load(key), FittedHistory):
        return kept
    if ids is not None and isinstance(whole := cache.load(state), FittedHistory):
        wanted = [point for point in whole.points if point.id.startswith(tuple(ids))]
        return FittedHistory(wanted, whole.lengths)

    stored = store.evidence(results, machine, naming=ids)
    points = points_of(stored.runs, store.definitions(results), ids)
    fitted = FittedHistory(points, _lengths(stored.runs))
    # Every command must name a damaged file, and another command may have stored a run meanwhile.
    if stored.is_whole and cache.state_of(results, machine) == state:
        cache.keep(key, fitted)
    return fitted


# From runs.


def points_of(
    stored: Sequence[Run], definitions: _Definitions, ids: Collection[str] | None = None
) -> list[Point]:
    """All, or those whose ids start with one of `ids`.

    `stored` is as `store.read` gives it. `definitions` give units, and the order of cases.
    """
    prefixes = ("",) if ids is None else tuple(ids)
    dates: dict[str, int] = {}
    runs_by_machine = defaultdict(list)
    for run in stored:
        dates.update(run.dates)
        runs_by_machine[run.machine, run.environment].append(run)
    points = []
    for own_runs in runs_by_machine.values():
        rings = _SortedRings(own_runs, dates, definitions)
        points += rings.points(lambda id: id.startswith(prefixes))
    return points


def _lengths(stored: Iterable[Run]) -> dict[tuple[str, str], int]:
    ids: dict[tuple[str, str], set[str]] = defaultdict(set)
    for run in stored:
        found = ids[run.machine, run.environment]
        found.update(run.same)
        for ring in run.rings:
            found.update(ring.points)
    return {key: len(found) for key, found in ids.items()}


def pairs_of(points: Sequence[Point], before: str, after: str) -> list[PointPair]:
    """For each machine and environment that has both. An id may be cut short."""
    earlier, later = _by_machine(points, before), _by_machine(points, after)
    return [PointPair(earlier[key], later[key]) for key in sorted(earlier.keys() & later.keys())]


def _by_machine(points: Sequence[Point], id: str) -> dict[tuple[str, str], Point]:
    return {(one.machine, one.environment): one for one in points if one.id.startswith(id)}


class _SortedRings:
    """The runs of one machine and environment."""

    def __init__(self, stored: list[Run], dates: dict[str, int], definitions: _Definitions) -> None:
        self._dates = dates
        self._definitions = definitions
        self._stand_ins = _stand_ins(stored)
        self._removed = removals.not_measured_since(stored)
        self._rings: dict[str, _RingsByCase] = defaultdict(lambda: defaultdict(list))
        self._points: dict[str, Point] = {}  # their tables have no cells until `points` is called
        for run in stored:
            self._add(run)

    def points(self, is_wanted: Callable[[str], bool]) -> list[Point]:
        """To be called once."""
        wanted = filter(is_wanted, [*self._points, *self._stand_ins])
        self._fill_tables({self._stand_ins.get(id, id) for id in wanted})
        for point in self._points.values():
            tables = sorted(point.tables.items())
            point.tables = {benchmark: table for benchmark, table in tables if table.cells}
            _mark_errors_of_wrong_results(point)
        self._add_unmeasured_commits()
        self._drop_removed_tables()
        return [point for id, point in self._points.items() if is_wanted(id)]

    def _add(self, run: Run) -> None:
        tables_by_point: dict[str, dict[str, Table]] = {}
        for stored_ring in run.rings:
            ring = _with_stand_ins(stored_ring, self._stand_ins) if self._stand_ins else stored_ring
            self._rings[ring.benchmark][ring.version, ring.params].append(ring)
            for id in ring.points:
                if id not in tables_by_point:
                    tables_by_point[id] = self._point_in(run, id).tables
                tables = tables_by_point[id]
                table = tables.get(ring.benchmark)
                if not table or table.version != ring.version:  # the version that ran last counts
                    table = tables[ring.benchmark] = Table(ring.version, self._unit_of(ring), {})
                table.finished = run.finished

    def _point_in(self, run: Run, id: str) -> Point:
        """Its header is from the first `asv run` that measured it, or else from the first check."""
        is_check = run.command == runs.CHECK
        point = self._points.get(id)
        if point and (is_check or not point.only_checked):
            return point
        header = header_of(run.setup, id, self._dates.get(id, run.finished))
        self._points[id] = Point(header, point.tables if point else {}, only_checked=is_check)
        return self._points[id]

    def _unit_of(self, ring: Ring) -> str:
        """Result files of format 1, and plain asv's, do not store it."""
        defined = self._definitions.get(ring.benchmark, {}).get("unit")
        if unit := ring.unit or defined or asv_files.implied_unit(ring.benchmark):
            return unit
        return SECONDS if ring.stated else ""

    def _fill_tables(self, ids: set[str]) -> None:
        units = {}
        for point in self._points.values():
            units.update({benchmark: table.unit for benchmark, table in point.tables.items()})
        for benchmark, cases in self._rings.items():
            for version, params in _in_order_of_grid(cases, self._definitions.get(benchmark, {})):
                rings = cases[version, params]
                if not any(side.point in ids for ring in rings for side in ring.sides):
                    continue
                for id, cell in cells.fit_rings(rings, units.get(benchmark, ""), ids).items():
                    table = self._points[id].tables[benchmark]
                    if table.version == version:
                        table.cells[params] = cell

    def _add_unmeasured_commits(self) -> None:
        for id, measured_id in self._stand_ins.items():
            measured = self._points.get(measured_id)
            if measured and measured.tables:
                header = header_of(measured.header, id, self._dates.get(id, measured.date))
                self._points[id] = Point(header, dict(measured.tables))

    def _drop_removed_tables(self) -> None:
        for id, benchmark in self._removed:
            if point := self._points.get(id):
                point.tables.pop(benchmark, None)
                if not point.tables:
                    del self._points[id]


def _stand_ins(stored: Sequence[Run]) -> dict[str, str]:
    """For each commit that was not measured again, the one with the same code that was."""
    stand_ins: dict[str, str] = {}
    for run in stored:
        for commit, measured in run.same.items():
            replaced, replacement = stand_ins.get(commit, commit), stand_ins.get(measured, measured)
            if replaced == replacement:
                continue
            for other, its_stand_in in stand_ins.items():
                if its_stand_in == replaced:
                    stand_ins[other] = replacement
            stand_ins[replaced] = replacement
    return stand_ins


def _with_stand_ins(ring: Ring, stand_ins: dict[str, str]) -> Ring:
    """What was measured of commits with the same code all counts for one of them."""
    if stand_ins.keys().isdisjoint([side.point for side in ring.sides]):
        return ring
    sides = [
        dataclasses.replace(side, point=stand_ins.get(side.point, side.point))
        for side in ring.sides
    ]
    return dataclasses.replace(ring, sides=tuple(sides))


def _in_order_of_grid(
    cases: _RingsByCase, definition: Mapping[str, Any]
) -> list[tuple[str | None, Params]]:
    """As the benchmark lists them today. Those that it no longer has come last."""
    grid = itertools.product(*definition.get("params", []))
    positions = {params: position for position, params in enumerate(grid)}
    return sorted(cases, key=lambda case: positions.get(case[1], math.inf))


def _mark_errors_of_wrong_results(point: Point) -> None:
    """A wrong result keeps its error as a number, which must not pass for a working case."""
    wrong: dict[str, set[Params]] = defaultdict(set)
    for benchmark, params, cell in point.cells():
        if cell.value is None and cell.reading.outcome is Outcome.WRONG:
            wrong[suite_of(benchmark)].add(params)
    for benchmark, table in point.tables.items():
        if Quantity.from_unit(table.unit) is Quantity.ERROR:
            for params in wrong[suite_of(benchmark)] & table.cells.keys():
                table.cells[params] = dataclasses.replace(table.cells[params], wrong=True)
