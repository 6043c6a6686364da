"""Two stored points side by side, as `asv compare` lists them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kernelwatch.results.points import Cell, Params, Point


@dataclass(frozen=True)
class Row:
    benchmark: str
    params: Params
    unit: str
    before: Cell | None  # None where it was not run
    after: Cell | None
    same_version: bool

    @property
    def was_tried(self) -> bool:
        """On both sides."""
        return all(cell and not cell.reading.outcome.skipped for cell in (self.before, self.after))

    @property
    def numbers(self) -> tuple[Cell, Cell] | None:
        old, new = self.before, self.after
        return (old, new) if old and new and None not in (old.value, new.value) else None

    @property
    def is_listed(self) -> bool:
        """It has two numbers, or a number and a failure."""
        return self.was_tried and any(c and c.value is not None for c in (self.before, self.after))

    @property
    def obstacle(self) -> str | None:
        """Why its two numbers support no verdict."""
        if not self.same_version:
            return "the benchmark's version differs"
        return obstacle(*self.numbers, self.unit) if self.numbers else None


def obstacle(old: Cell, new: Cell, unit: str) -> str | None:
    if unit == "seconds" and (old.one_sample or new.one_sample):
        return "a time is a single sample, as after --quick"
    if old.basis == new.basis:
        return None
    if old.pairing and new.pairing:
        return "the times were paired with baselines that no run has bridged"
    if old.pairing or new.pairing:
        return "one time is paired and the other is not"
    return "memory was measured in an earlier way on one side"


def rows(before: Point, after: Point, units: Mapping[str, str]) -> Iterator[Row]:
    for name in sorted(before.tables.keys() | after.tables.keys()):
        tables = [point.tables.get(name) for point in (before, after)]
        old, new = (table.cells if table else {} for table in tables)
        versions = {table.version for table in tables if table} - {None}
        for params in {**old, **new}:
            cells = (old.get(params), new.get(params))
            yield Row(name, params, units.get(name, ""), *cells, len(versions) < 2)
