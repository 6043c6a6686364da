"""One page without scripts: each case across the points of an axis, with every gap explained."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from kernelwatch.measure import metrics
from kernelwatch.project.releases import Releases
from kernelwatch.reporting import names
from kernelwatch.reporting.text import point_noun
from kernelwatch.results import axes, provenance_diff
from kernelwatch.results.points import Cell, Params, Point, plain
from kernelwatch.site import rendering

_MOST_COMMITS = 12


@dataclass(frozen=True)
class Definition:
    name: str
    version: str
    unit: str
    param_names: Sequence[str]


@dataclass(frozen=True)
class Column:
    label: str
    origins: dict[str, str]
    confounders: list[str]  # since the column before


@dataclass(frozen=True)
class Grid:
    definition: Definition
    rows: list[tuple[Params, list[Cell | None]]]
    skips: Counter[str]  # the reasons of cases that no point could try

    @property
    def is_open(self) -> bool:
        """The page opens with one table unfolded, as an example of the others."""
        return metrics.metric_of(self.definition.name) is metrics.FORWARD_BACKWARD_MEMORY

    @cached_property
    def reasons(self) -> list[str]:
        gaps = (cell for _, row in self.rows for cell in row if cell and cell.value is None)
        return list(dict.fromkeys(cell.reading.reason for cell in gaps))

    @cached_property
    def labels(self) -> list[list[tuple[str, int]]]:
        """For each row, the parameters that start there, and the rows that each spans."""
        cases = [plain(params) for params, _ in self.rows]
        found: list[list[tuple[str, int]]] = [[] for _ in cases]
        if not cases:
            return found
        for depth in range(1, len(cases[0]) + 1):
            at = 0
            for start, run in itertools.groupby(case[:depth] for case in cases):
                span = len(list(run))
                found[at].append((start[-1], span))
                at += span
        return found


@dataclass(frozen=True)
class MachineSection:
    machine: str
    axis: str
    columns: list[Column]
    grids: list[Grid]


def render(
    stored: Sequence[Point],
    definitions: Sequence[Definition],
    rows: Releases,
    project: str = "kernelwatch",
    has_our_suites: bool = True,
) -> str:
    """`stored` is in the order of the history."""
    sections = []
    for machine, axis in itertools.product(
        sorted({p.machine for p in stored}), [*rows.axes, axes.MAIN]
    ):
        series = [
            p for p in stored if p.machine == machine and axes.axis_name(rows.find(p.id)) == axis
        ]
        if axis == axes.MAIN:
            series = series[-_MOST_COMMITS:]
        if series:
            grids = [_grid(definition, series) for definition in definitions]
            sections.append(
                MachineSection(
                    names.machine(machine, series[-1].hardware),
                    "Latest commits" if axis == axes.MAIN else f"{point_noun(axis)}s",
                    _columns(series, rows),
                    [grid for grid in grids if grid.rows or grid.skips],
                )
            )
    shared = {"project": project, "has_our_suites": has_our_suites}
    return rendering.render("tables.html", file="tables.html", sections=sections, **shared)


def _columns(series: Sequence[Point], rows: Releases) -> list[Column]:
    columns = []
    for before, point in zip([None, *series], series, strict=False):
        release = rows.find(point.id)
        moved = (
            provenance_diff.confounders(before, point, axes.axis_name(release)) if before else []
        )
        columns.append(
            Column(release.name if release else point.id[:8], provenance_diff.origins(point), moved)
        )
    return columns


def _grid(definition: Definition, series: Sequence[Point]) -> Grid:
    tables = [point.tables.get(definition.name) for point in series]
    cells = [
        table.cells if table and table.version == definition.version else {} for table in tables
    ]
    grid = Grid(definition, [], Counter())
    for params in dict.fromkeys(itertools.chain(*cells)):
        row = [by_params.get(params) for by_params in cells]
        readings = [cell.reading for cell in row if cell]
        if all(reading.outcome.skipped for reading in readings):
            grid.skips[f"{readings[-1].outcome.value}: {readings[-1].reason}"] += 1
        else:
            grid.rows.append((params, row))
    return grid
