"""Adding new results to stored ones without losing any."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.measure.record import Outcome
from kernelwatch.results import points
from kernelwatch.results.points import Cell, Point, Table


@dataclass(frozen=True)
class Clash:
    case: str
    stored: Cell
    offered: Cell


@dataclass
class Merge:
    point: Point
    changed: int = 0
    replaced: list[Clash] = field(default_factory=list)  # a real result gave way to another
    kept: list[Clash] = field(default_factory=list)  # the offer was worth less than the stored


def merge_with_stored(offer: Point, results: Path) -> Merge:
    """What the stored point becomes. The caller holds the results' lock and does the writing."""
    path = offer.path(results)
    return merge(points.read(path) if path.exists() else Point(offer.header, {}), offer)


def merge(stored: Point, offer: Point) -> Merge:
    result = Merge(Point(offer.header, dict(stored.tables), list(stored.superseded)))
    for name, offered in offer.tables.items():
        table = stored.tables.get(name)
        if table and (table.version, len(table.grid)) != (offered.version, len(offered.grid)):
            result.point.superseded.append((name, table))
            table = None
        table = table or Table(offered.version, offered.grid, {})
        cells, displaced = dict(table.cells), {}
        for params, cell in offered.cells.items():
            old = cells.get(params)
            if old == cell:
                continue
            if old is not None:
                clash = Clash(points.case_name(name, params), old, cell)
                if not _may_replace(old, cell):
                    result.kept.append(clash)
                    continue
                if not old.reading.outcome.skipped and not old.one_sample:
                    result.replaced.append(clash)
                    if None not in (old.value, cell.value) and cell.basis and not old.basis:
                        displaced[params] = old  # the new number has another meaning
            cells[params] = cell
            result.changed += 1
        if displaced:
            result.point.superseded.append((name, dataclasses.replace(table, cells=displaced)))
        if cells != table.cells:
            grid = [
                list(dict.fromkeys(new + known))
                for new, known in zip(offered.grid, table.grid, strict=True)
            ]
            result.point.tables[name] = Table(offered.version, grid, cells, offered.extras)
    return result


def _care(cell: Cell) -> int:
    """A failure counts as the most careful; whether it may replace a number is decided apart."""
    if cell.one_sample:
        return 0
    return 1 if cell.pairing and cell.pairing.busy else 2


def _may_replace(old: Cell, new: Cell) -> bool:
    """A number gives way only to as careful a number, or to proof that the code is faulty."""
    was, now = old.reading.outcome, new.reading.outcome
    if was.skipped:
        return True
    if now.skipped or _care(new) < _care(old):
        return False
    return was is not Outcome.OK or now is Outcome.OK or now.faulty
