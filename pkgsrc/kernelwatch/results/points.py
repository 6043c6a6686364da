"""What the stored runs add up to at each point: one commit or release, on one machine.

A point has a table for each benchmark, and a table has a cell for each set of parameters. A cell
holds one figure, or the reason that there is none, from all the runs that ever measured it.
`analysis/history.py` makes the points; the commands, asv's files and the site only read them.
"""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from kernelwatch.measure.metrics import metric_of
from kernelwatch.measure.record import NO_CUDA, Outcome, Reading
from kernelwatch.results import machines
from kernelwatch.results.quantities import SECONDS
from kernelwatch.results.runs import Params, Samples

__all__ = ["Params"]

UNKNOWN_METHOD = "an earlier check's"  # of memory, where a check of format 1 did not store it
# Details of a reading.
QUARTILES = "quartiles"  # of an unpaired time's samples
HELD = "held"  # the bytes that each call of a plain benchmark keeps

_ASV_RISK = 0.01  # asv's files hold 99% intervals

Profile = dict[str, Any]  # as `measure/profiles.py` writes it


class RatioInterval(NamedTuple):
    """A ratio, between the ends of its confidence interval."""

    low: float
    ratio: float
    high: float


class Fit(Protocol):
    """The times of one case that rings connect. See `analysis/fits/network.py`."""

    def ratio(self, before: Hashable, after: Hashable, risk: float) -> RatioInterval:
        """`risk` is the probability that the interval misses the true ratio."""

    def bare_ratio(self, before: Hashable, after: Hashable) -> float:
        """Without its interval, which is most of the work."""

    def is_confirmed(self, before: Hashable, after: Hashable) -> bool:
        """Whether their ratio comes from enough fresh processes, and not from a screen."""


class BaselineId(NamedTuple):
    name: str
    fingerprint: str


class RivalRounds(NamedTuple):
    """A cell's own rounds of one ring, in which rival cases took turns with it."""

    rounds: tuple[Samples, ...]
    busy: bool


class RingProfile(NamedTuple):
    points: frozenset[str]  # of the ring in which it was taken
    profile: Profile


@dataclass(frozen=True, eq=False)
class Pairing:
    """What is known of a time that took turns with others.

    Only its ratios to them can be trusted. To show it in seconds, its ratio to one fixed side,
    usually the baseline, is multiplied by what that side once took.
    """

    fit: Fit
    node: Hashable  # this time, in the fit
    fixed: Hashable  # the fixed side, in the fit
    fixed_seconds: float
    rounds: int
    busy: bool  # in every round
    partners: frozenset[str]  # the points that it took turns with
    baselines: tuple[BaselineId, ...]  # those in its rings
    rival_group: int | None = None  # the rival mark of the ring that gave `fixed_seconds`
    growth: Fit | None = None  # of a long run's time, from its first call to its last
    with_rivals: Mapping[int, RivalRounds] = field(default_factory=dict)  # by rival mark

    @property
    def ratio(self) -> float:
        """To the fixed side."""
        return self.fit.bare_ratio(self.fixed, self.node)

    @cached_property
    def interval(self) -> tuple[float, float]:
        """Of that ratio, at 99%."""
        found = self.fit.ratio(self.fixed, self.node, _ASV_RISK)
        return found.low, found.high

    @property
    def seconds(self) -> float:
        return self.ratio * self.fixed_seconds


@dataclass(frozen=True, eq=False)
class Cell:
    """One metric of one case, at one point."""

    value: float | None  # as asv sees it, and so never under the floor; None if it has no number
    reading: Reading
    values: tuple[float, ...] = ()  # as measured, in each round
    way_measured: str = ""  # numbers that differ in this are never joined or compared
    pairing: Pairing | None = None
    profiles: tuple[RingProfile, ...] = ()
    growth: float = 1.0  # of a long run's own time
    wrong: bool = False  # it is the error of a wrong result
    is_screened: bool = False  # only processes that served many cases have measured it
    failed_too: Reading | None = None  # in a later round, which does not outweigh the numbers
    others: tuple[Cell, ...] = field(
        default=(), repr=False
    )  # the same point, measured in other ways

    @property
    def one_sample(self) -> bool:
        return self.reading.one_sample

    @property
    def quartiles(self) -> tuple[float, float] | None:
        """The lower and upper ones of a time's rounds, around the time as it is shown."""
        if not self.pairing:
            stored = self.reading.details.get(QUARTILES)
            return (stored[0], stored[1]) if stored else None
        # Each value counts twice, since `quantiles` refuses a single one.
        low, median, high = statistics.quantiles(self.values * 2, method="inclusive")
        seconds = self.pairing.seconds
        return seconds * low / median, seconds * high / median


@dataclass
class Table:
    """One benchmark's cells, of the version that ran last. A case that was never tried has none."""

    version: str | None
    unit: str
    cells: dict[Params, Cell]
    finished: int = 0  # the date of its last run


@dataclass
class Point:
    # The top of its result file for asv: its run's `setup`, with `commit_hash` and `date`. Only the
    # export needs it whole. Read it through the properties below.
    header: dict[str, Any]
    tables: dict[str, Table]  # by benchmark
    only_checked: bool = False  # no `asv run` has measured it

    @property
    def id(self) -> str:
        """A commit's hash, or the SHA-1 of a release's name."""
        return str(self.header["commit_hash"])

    @property
    def date(self) -> int:
        """Of the commit or the release, in milliseconds since 1970."""
        return int(self.header["date"])

    @property
    def machine(self) -> str:
        return str(self.header["params"]["machine"])

    @property
    def hardware(self) -> dict[str, str]:
        """As in the machine's `machine.json`."""
        return machines.machine_in_header(self.header)

    @property
    def environment(self) -> str:
        return str(self.header["env_name"])

    def cell(self, benchmark: str, params: Params) -> Cell | None:
        table = self.tables.get(benchmark)
        return table.cells.get(params) if table else None

    def cells(self) -> Iterator[tuple[str, Params, Cell]]:
        """Each with its benchmark and its parameters."""
        for benchmark, table in self.tables.items():
            for params, cell in table.cells.items():
                yield benchmark, params, cell

    def current(self, definitions: Mapping[str, Any]) -> Point:
        """Today's benchmarks at today's versions, less the CUDA cases of a machine without it."""
        tables = {}
        for benchmark, table in sorted(self.tables.items()):
            if benchmark not in definitions:
                continue
            version = definitions[benchmark]["version"]
            if table.version in (None, version):
                cells = _without_missing_cuda(table.cells)
                tables[benchmark] = dataclasses.replace(table, version=version, cells=cells)
        return dataclasses.replace(self, tables=tables)


def header_of(setup: Mapping[str, Any], id: str, date: int) -> dict[str, Any]:
    """A point's header, from a run's setup or from another point's header."""
    return {**setup, "commit_hash": id, "date": date}


def _without_missing_cuda(cells: dict[Params, Cell]) -> dict[Params, Cell]:
    return {params: cell for params, cell in cells.items() if cell.reading.reason != NO_CUDA}


def case_name(benchmark: str, params: Params) -> str:
    """As asv prints it and as `--bench` matches it."""
    return f"{benchmark}({', '.join(params)})" if params else benchmark


def suite_of(benchmark: str) -> str:
    """Such as "spmm.Spmm", of "spmm.Spmm.track_forward_time"."""
    return benchmark.rpartition(".")[0] or benchmark


def module_of(benchmark: str) -> str:
    """Such as "spmm", of "spmm.Spmm.track_forward_time"."""
    return benchmark.partition(".")[0]


def plain(params: Params) -> tuple[str, ...]:
    """Without the quotes that asv's reprs put around texts."""
    return tuple(map(_unquoted, params))


def _unquoted(param: str) -> str:
    is_quoted = len(param) > 1 and param[0] == param[-1] and param[0] in "'\""
    return param[1:-1] if is_quoted else param


def is_ours(environment: str) -> bool:
    """False for the results of plain asv."""
    return environment.startswith("kernelwatch")


def is_main_time(benchmark: str, unit: str) -> bool:
    return unit == SECONDS and not is_minor(benchmark)


def is_minor(benchmark: str) -> bool:
    """It is a single sample, or repeats another metric, or says nothing of the code under test."""
    return metric_of(benchmark).is_minor


def is_unobtainable(benchmark: str, cell: Cell) -> bool:
    """A gap that says nothing of the code: a missing library, or a GPU's time without a GPU."""
    if cell.value is not None:
        return False
    outcome = cell.reading.outcome
    if outcome is Outcome.NOT_INSTALLED:
        return True
    return outcome.skipped and metric_of(benchmark).needs_gpu
