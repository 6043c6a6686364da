"""Points, regrouped into one ordered series for each case on each machine.

A point holds all the cases of one commit or release. To find out when a case changed, one needs
the opposite: that one case at all the points of an axis, the oldest first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from kernelwatch.measure.record import Outcome
from kernelwatch.results import points
from kernelwatch.results.axes import Place, Placer
from kernelwatch.results.points import Cell, Params, Point

_FEWEST_FAILURES_OF_A_BUILD = 10


class Sample(NamedTuple):
    """A series' cell at one point."""

    id: str
    name: str  # a commit's hash or a release's name
    position: int  # among all the points of its axis, on any machine
    cell: Cell

    @property
    def is_wrong(self) -> bool:
        return self.cell.reading.outcome is Outcome.WRONG


class SeriesKey(NamedTuple):
    """What tells one series from all others."""

    benchmark: str
    params: Params
    machine: str
    environment: str
    axis: str


@dataclass(eq=False)
class Series:
    benchmark: str
    params: Params
    version: str | None
    unit: str
    param_names: list[str]
    machine: str
    environment: str
    axis: str
    samples: list[Sample] = field(default_factory=list)

    @cached_property
    def name(self) -> str:
        return points.case_name(self.benchmark, self.params)

    @property
    def key(self) -> SeriesKey:
        return SeriesKey(self.benchmark, self.params, self.machine, self.environment, self.axis)

    def samples_with_numbers(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.cell.value is not None]

    def cell_at(self, id: str) -> Cell | None:
        for sample in self.samples:
            if sample.id == id:
                return sample.cell
        return None


def is_broken_build(point: Point) -> bool:
    """Many cases, all failed before they imported anything. That is one fault, and not many."""
    failures = 0
    for _, _, cell in point.cells():
        if cell.value is not None or cell.reading.provenance:
            return False
        failures += 1
    return failures >= _FEWEST_FAILURES_OF_A_BUILD


def collect(stored: Iterable[Point], place_of: Placer, known: dict[str, Any]) -> list[Series]:
    """Of each benchmark's present version. Cases that could never be tried are left out.

    `known` are the benchmarks' definitions.
    """
    placed = [(place, point) for point in stored if (place := place_of(point))]
    placed.sort(key=lambda pair: (pair[0].axis, pair[0].order))
    collector = _SeriesCollector(known, _newest_versions(point for _, point in placed))
    for place, point in placed:
        collector.add(point, place)
    return [series for series in collector.series.values() if _was_ever_tried(series)]


def _newest_versions(oldest_first: Iterable[Point]) -> dict[str, str | None]:
    versions = {}
    for point in oldest_first:
        versions.update({benchmark: table.version for benchmark, table in point.tables.items()})
    return versions


def _was_ever_tried(series: Series) -> bool:
    return not all(sample.cell.reading.outcome.skipped for sample in series.samples)


class _SeriesCollector:
    """It is given each axis's points in their order."""

    def __init__(self, definitions: dict[str, Any], newest_versions: dict[str, str | None]) -> None:
        self._definitions = definitions
        self._newest_versions = newest_versions  # for benchmarks that are no longer defined
        self._positions: dict[str, dict[str, int]] = defaultdict(dict)  # by axis, and then by id
        self.series: dict[tuple[object, ...], Series] = {}

    def add(self, point: Point, place: Place) -> None:
        id, machine, environment, axis = point.id, point.machine, point.environment, place.axis
        positions = self._positions[axis]
        position = positions.setdefault(id, len(positions))
        for benchmark, table in point.tables.items():
            definition = self._definitions.get(benchmark, {})
            version = definition.get("version", self._newest_versions[benchmark])
            if table.version not in (None, version):  # as in asv, None matches any version
                continue
            names = definition.get("param_names", [])
            for params, cell in table.cells.items():
                if points.is_unobtainable(benchmark, cell):
                    continue
                key = (benchmark, params, machine, environment, axis)
                if key not in self.series:
                    self.series[key] = Series(
                        benchmark, params, version, table.unit, names, machine, environment, axis
                    )
                self.series[key].samples.append(Sample(id, place.name, position, cell))
