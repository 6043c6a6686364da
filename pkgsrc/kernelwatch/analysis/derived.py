"""Figures that are worked out from the stored ones for display, and are never stored.

asv takes a rise for a regression, so only seconds, bytes and errors are stored. From those come:
how near each case is to the hardware's limits, when a CUDA graph pays off, each rank's time in a
collective, how an operator's implementations rank, and how much of a regression is left today.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernelwatch.analysis import judge, ranking, rivals
from kernelwatch.analysis.cells import RANKS
from kernelwatch.analysis.judge import Judgement
from kernelwatch.analysis.steps import State, Step
from kernelwatch.measure import metrics
from kernelwatch.measure.metrics import Metric
from kernelwatch.results.points import Cell, Params, Point, plain
from kernelwatch.results.quantities import SECONDS, Thresholds
from kernelwatch.results.verdicts import Verdict

BANDWIDTH = "bandwidth"  # the limit on moving bytes; each dtype's arithmetic is another
_STREAM_SUITE, _GRAPH_SUITE = "launches.Stream", "launches.Graph"
_IMPLEMENTATION = "implementation"  # the last parameter of an `Operator` that lists several


# The hardware's limits.


@dataclass(frozen=True)
class Ceiling:
    """The highest rate that was measured on a device."""

    device: str
    limit: str  # BANDWIDTH, or the arithmetic of a matmul
    measured: float  # bytes or operations a second
    paper: float | None  # from the maker's data sheet


@dataclass(frozen=True)
class Share:
    """How near a case comes to the ceilings."""

    benchmark: str
    params: Params
    seconds: float
    bytes_per_second: float
    operations_per_second: float
    share: float | None  # the least time that the ceilings allow, over the measured time
    bound: str | None  # the ceiling that sets that least time


class _TimedWork(NamedTuple):
    """A time whose case declares, in its details, the bytes and operations of a call."""

    benchmark: str
    params: Params
    seconds: float
    details: dict[str, Any]

    @property
    def device(self) -> str:
        return plain(self.params)[0]

    @property
    def is_of_a_ceiling(self) -> bool:
        """The case exists to measure one."""
        return "ceiling" in self.details

    @property
    def limit_that_it_tests(self) -> str | None:
        """Any matmul counts, since a smaller one sometimes beats the ceiling's own."""
        key = "arithmetic" if self.details.get("matmul") else "ceiling"
        return self.details.get(key)

    def work_under(self, limit: str) -> float:
        return float(self.details["bytes" if limit == BANDWIDTH else "operations"])


def _timed_work(point: Point) -> Iterator[_TimedWork]:
    for benchmark, params, cell in point.cells():
        if cell.value and "bytes" in cell.reading.details:
            yield _TimedWork(benchmark, params, cell.value, cell.reading.details)


def ceilings(point: Point) -> list[Ceiling]:
    best_rates: dict[tuple[str, str], float] = defaultdict(float)
    paper_rates = {}
    for timed in _timed_work(point):
        if limit := timed.limit_that_it_tests:
            key = (timed.device, limit)
            best_rates[key] = max(best_rates[key], timed.work_under(limit) / timed.seconds)
            if timed.is_of_a_ceiling:
                paper_rates[key] = timed.details["paper_peak"]
    return [
        Ceiling(device, limit, best_rates[device, limit], paper)
        for (device, limit), paper in paper_rates.items()
    ]


def shares(point: Point) -> list[Share]:
    rates = {(ceiling.device, ceiling.limit): ceiling.measured for ceiling in ceilings(point)}
    return [_share(timed, rates) for timed in _timed_work(point) if not timed.is_of_a_ceiling]


def _share(timed: _TimedWork, rates: dict[tuple[str, str], float]) -> Share:
    share = bound = None
    if least_times := _least_times(timed, rates):
        least_seconds, bound = max((seconds, limit) for limit, seconds in least_times.items())
        share = least_seconds / timed.seconds
    return Share(
        benchmark=timed.benchmark,
        params=timed.params,
        seconds=timed.seconds,
        bytes_per_second=timed.details["bytes"] / timed.seconds,
        operations_per_second=timed.details["operations"] / timed.seconds,
        share=share,
        bound=bound,
    )


def _least_times(timed: _TimedWork, rates: dict[tuple[str, str], float]) -> dict[str, float]:
    """What the call would take at each ceiling alone. Nothing, unless all of those are known."""
    if timed.details.get("crosses_link"):
        return {}  # the memory's bandwidth says nothing about a bus or a network
    least_times = {}
    for limit in (BANDWIDTH, timed.details.get("arithmetic", "float32")):
        if work := timed.work_under(limit):
            if (timed.device, limit) not in rates:
                return {}
            least_times[limit] = work / rates[timed.device, limit]
    return least_times


# CUDA graphs.


@dataclass(frozen=True)
class BreakEven:
    """After how many replays a CUDA graph has saved the time that it took to make."""

    work: str
    stream_seconds: float
    graph_seconds: float
    setup_seconds: float  # defining, instantiating, and what the first replay costs extra
    replays: int | None  # None if the graph is no faster


def break_evens(point: Point) -> list[BreakEven]:
    graph_times = point.tables.get(f"{_GRAPH_SUITE}.{metrics.TIME.method_name}")
    if not graph_times:
        return []
    return [found for params in graph_times.cells if (found := _break_even(point, params))]


def _break_even(point: Point, params: Params) -> BreakEven | None:
    def seconds(suite: str, metric: Metric) -> float | None:
        cell = point.cell(f"{suite}.{metric.method_name}", params)
        return cell.value if cell else None

    stream = seconds(_STREAM_SUITE, metrics.TIME)
    replay = seconds(_GRAPH_SUITE, metrics.TIME)
    first_replay = seconds(_GRAPH_SUITE, metrics.FIRST_CALL_TIME)
    definition = seconds(_GRAPH_SUITE, metrics.DEFINITION_TIME)
    instantiation = seconds(_GRAPH_SUITE, metrics.INSTANTIATION_TIME)
    if not (stream and replay and first_replay and definition and instantiation):
        return None
    setup = definition + instantiation + max(first_replay - replay, 0)
    replays = math.ceil(setup / (stream - replay)) if replay < stream else None
    return BreakEven(plain(params)[-1], stream, replay, setup, replays)


def diamond_dot(point: Point) -> str | None:
    """The drawing, in Graphviz's DOT, of a CUDA graph that forks into two streams and joins."""
    for _, _, cell in point.cells():
        if drawing := cell.reading.details.get("dot"):
            return str(drawing)
    return None


# Collectives.


@dataclass(frozen=True)
class Ranks:
    params: Params
    slowest: float  # a call's time is that of its slowest rank, which need not always be the same
    each: list[float]


def ranks(point: Point) -> list[Ranks]:
    return [
        Ranks(timed.params, timed.seconds, timed.details[RANKS])
        for timed in _timed_work(point)
        if RANKS in timed.details
    ]


# An operator's implementations.


@dataclass(frozen=True)
class Implementation:
    benchmark: str
    params: Params  # without the implementation
    name: str
    seconds: float
    over_fastest: float
    verdict: Verdict | None  # the judge's, against the fastest; None for the fastest itself


def implementations(point: Point, definitions: Mapping[str, Any]) -> list[Implementation]:
    """The times of each `Operator` that lists several, the fastest of each case first."""
    cases: dict[tuple[str, Params], dict[str, Cell]] = defaultdict(dict)
    for benchmark, params, cell in point.cells():
        param_names = definitions.get(benchmark, {}).get("param_names", [])
        has_several = param_names[-1:] == [_IMPLEMENTATION]
        if has_several and metrics.metric_of(benchmark) is metrics.TIME and cell.value:
            cases[benchmark, params[:-1]][plain(params)[-1]] = cell
    found = []
    for (benchmark, params), cells in cases.items():
        found += _ranked_implementations(benchmark, params, cells)
    return found


def _ranked_implementations(
    benchmark: str, params: Params, cells: dict[str, Cell]
) -> list[Implementation]:
    seconds = {name: cell.value or 0.0 for name, cell in cells.items()}

    def compare(fastest: str, other: str) -> rivals.RivalJudgement:
        return rivals.compare_rivals(cells[fastest], cells[other], SECONDS, Thresholds())

    found = []
    for standing in ranking.ranked(sorted(cells), seconds.__getitem__, compare):
        name = standing.contender
        over_fastest = seconds[name] / min(seconds.values())
        verdict = standing.against_best.verdict if standing.against_best else None
        found.append(Implementation(benchmark, params, name, seconds[name], over_fastest, verdict))
    return found


# Regressions.


def what_remains(step: Step) -> Judgement | None:
    """Of a step that stands: the newest point that shows it, against the one before the step."""
    if not step.stands:
        return None
    if step.as_of.id == step.after.id:
        return step.judged
    benchmark, unit = step.series.benchmark, step.series.unit
    # Only its figures are used, and a ratio does not depend on the thresholds.
    return judge.compare(step.before.cell, step.as_of.cell, benchmark, unit, Thresholds())


class LaterJudgement(NamedTuple):
    point: str
    judged: Judgement  # against the point before the step


def newest_in_doubt(step: Step) -> LaterJudgement | None:
    """Of a step whose later points neither show it nor undo it: the newest that has a ratio."""
    if step.state is not State.UNCLEAR:
        return None
    benchmark, unit = step.series.benchmark, step.series.unit
    later = [one for one in step.series.samples if one.position > step.as_of.position]
    for sample in reversed(later):
        judged = judge.compare(step.before.cell, sample.cell, benchmark, unit, Thresholds())
        if judged.ratio:
            return LaterJudgement(sample.name, judged)
    return None
