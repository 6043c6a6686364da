"""Points, regrouped into one ordered series for each case on each machine."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kernelwatch.measure.record import Outcome
from kernelwatch.results import points
from kernelwatch.results.axes import Placer
from kernelwatch.results.points import Cell, Params, Point

_MANY = 10


@dataclass(frozen=True)
class Sample:
    id: str
    name: str
    position: int  # among all the points of its axis, on any machine
    cell: Cell

    @property
    def is_wrong(self) -> bool:
        return self.cell.reading.outcome is Outcome.WRONG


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


def is_broken_build(point: Point) -> bool:
    """Many cases, all failed with no reason stored. That is one fault, and not one for each."""
    cells = [cell for _, _, cell in point.cells()]
    return len(cells) >= _MANY and all(c.value is None and not c.reading.provenance for c in cells)


def collect(stored: Iterable[Point], place_of: Placer, known: dict[str, Any]) -> list[Series]:
    """Of each benchmark's present version. Cases that could not be tried are left out."""
    placed = [(place, point) for point in stored if (place := place_of(point))]
    placed.sort(key=lambda pair: (pair[0].axis, pair[0].order))
    newest = {name: t.version for _, point in placed for name, t in point.tables.items()}
    positions: dict[str, dict[str, int]] = {}
    found: dict[tuple[object, ...], Series] = {}
    for place, point in placed:
        where, order = (
            (point.machine, point.environment, place.axis),
            positions.setdefault(place.axis, {}),
        )
        position = order.setdefault(point.id, len(order))
        for name, table in point.tables.items():
            entry = known.get(name, {})
            version = entry.get("version", newest[name])
            if table.version not in (None, version):  # as in asv, none matches any
                continue
            for params, cell in table.cells.items():
                if points.is_unobtainable(name, cell):
                    continue
                if (key := (name, params, *where)) not in found:
                    names = entry.get("param_names", [])
                    found[key] = Series(name, params, version, table.unit, names, *where)
                found[key].samples.append(Sample(point.id, place.name, position, cell))
    return [s for s in found.values() if not all(x.cell.reading.outcome.skipped for x in s.samples)]
