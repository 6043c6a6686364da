"""What the runs show at each point: a commit or a release, on one machine."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from kernelwatch.measure.metrics import metric_of
from kernelwatch.measure.record import NO_CUDA, Outcome, Reading
from kernelwatch.results.runs import Params

__all__ = ["Params"]

UNKNOWN_METHOD = "an earlier check's"
# Details of a reading.
QUARTILES = "quartiles"  # of an unpaired time's samples
HELD = "held"  # the bytes that each call of a plain benchmark keeps

Profile = dict[str, Any]  # as `measure/profiles.py` writes it


class Fit(Protocol):
    """The times of one case that rings connect."""

    def ratio(self, before: Hashable, after: Hashable, risk: float) -> tuple[float, float, float]:
        """The low end, the estimate and the high end."""


@dataclass(frozen=True, eq=False)
class Pairing:
    """A time that took turns with others. It is drawn as its ratio to a fixed side's time."""

    fit: Fit
    node: Hashable
    fixed: Hashable
    fixed_seconds: float
    rounds: int
    busy: bool  # in every round
    partners: frozenset[str]  # the points that it took turns with
    baselines: tuple[tuple[str, str], ...]  # the names and fingerprints of those in its rings
    company: int | None = None  # equal for rivals that are drawn from the same turns
    growth: Fit | None = None  # of a long run's time, from its first call to its last

    @cached_property
    def _ratio(self) -> tuple[float, float, float]:
        return self.fit.ratio(self.fixed, self.node, 0.01)

    @property
    def ratio(self) -> float:
        return self._ratio[1]

    @property
    def interval(self) -> tuple[float, float]:
        """Of the ratio, at 99%, which is what asv's files hold."""
        return self._ratio[0], self._ratio[2]

    @property
    def seconds(self) -> float:
        return self.ratio * self.fixed_seconds


@dataclass(frozen=True, eq=False)
class Cell:
    """One metric of one case."""

    value: float | None  # as asv sees it, and so never under the floor
    reading: Reading
    values: tuple[float, ...] = ()  # as measured, in each round
    basis: str = ""  # how it was measured; numbers on two bases are never joined or compared
    pairing: Pairing | None = None
    profiles: tuple[tuple[frozenset[str], Profile], ...] = ()  # each with its ring's points
    growth: float = 1.0  # of a long run's own time
    wrong: bool = False  # it is the error of a wrong result
    failed_too: Reading | None = None  # in a later round, which does not outweigh the numbers
    others: tuple[Cell, ...] = field(default=(), repr=False)  # the same point on other bases

    @property
    def one_sample(self) -> bool:
        return self.reading.one_sample

    @property
    def quartiles(self) -> tuple[float, float] | None:
        """Of a time's rounds, around the time as it is drawn."""
        if not self.pairing:
            stored = self.reading.details.get(QUARTILES)
            return (stored[0], stored[1]) if stored else None
        low, middle, high = statistics.quantiles(self.values * 2, method="inclusive")
        return self.pairing.seconds * low / middle, self.pairing.seconds * high / middle


@dataclass
class Table:
    """One benchmark's cells, of the version that ran last. A case that was never tried has none."""

    version: str | None
    unit: str
    cells: dict[Params, Cell]
    finished: int = 0


@dataclass
class Point:
    header: dict[str, Any]  # as in asv's files
    tables: dict[str, Table]
    only_checked: bool = False  # no `asv run` has measured it

    @property
    def id(self) -> str:
        return str(self.header["commit_hash"])

    @property
    def machine(self) -> str:
        return str(self.header["params"]["machine"])

    @property
    def environment(self) -> str:
        return str(self.header["env_name"])

    def cell(self, benchmark: str, params: Params) -> Cell | None:
        table = self.tables.get(benchmark)
        return table.cells.get(params) if table else None

    def cells(self) -> Iterator[tuple[str, Params, Cell]]:
        for name, table in self.tables.items():
            for params, cell in table.cells.items():
                yield name, params, cell

    def current(self, definitions: Mapping[str, Any]) -> Point:
        """Today's benchmarks at today's versions, less the CUDA cases of a machine without it."""
        tables = {}
        for name, table in sorted(self.tables.items()):
            if name in definitions and table.version in (None, definitions[name]["version"]):
                cells = {k: c for k, c in table.cells.items() if c.reading.reason != NO_CUDA}
                tables[name] = dataclasses.replace(
                    table, version=definitions[name]["version"], cells=cells
                )
        return dataclasses.replace(self, tables=tables)


def case_name(benchmark: str, params: Params) -> str:
    """As asv prints it and as `--bench` matches it."""
    return f"{benchmark}({', '.join(params)})" if params else benchmark


def suite_of(benchmark: str) -> str:
    return benchmark.rpartition(".")[0] or benchmark


def plain(params: Params) -> tuple[str, ...]:
    """asv keeps the repr of each parameter."""
    return tuple(
        param[1:-1] if len(param) > 1 and param[0] == param[-1] in "'\"" else param
        for param in params
    )


def is_ours(environment: str) -> bool:
    """False for the results of plain asv."""
    return environment.startswith("kernelwatch")


def is_minor(benchmark: str) -> bool:
    """It is a single sample, or repeats another metric, or says nothing of the code under test."""
    return metric_of(benchmark).is_minor


def is_unobtainable(benchmark: str, cell: Cell) -> bool:
    """A gap that says nothing of the code: a missing library, or no time apart from the host's."""
    outcome = cell.reading.outcome
    return outcome is Outcome.NOT_INSTALLED or (outcome.skipped and metric_of(benchmark).needs_gpu)
