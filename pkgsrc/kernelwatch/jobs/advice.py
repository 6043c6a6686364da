"""Ranks the backends on a user's graph, for `kernelwatch advise`.

Each backend is a side of one case. First each runs alone, which checks its result and gives its
memory and a rough time. Those that could be the fastest then take rounds in a ring of the ordinary
schedule, and the judge says which of them are slower than the best. A backend that is far behind
stays out of the ring, where its long turns would leave the others too few.
"""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kernelwatch.analysis import cells, judge, ranking
from kernelwatch.analysis.judge import Judgement
from kernelwatch.engine import passes
from kernelwatch.engine.cases import Case, CaseKind, Side, StackFunction, Target
from kernelwatch.engine.needs import RankingCriterion, RoundPlan
from kernelwatch.engine.passes import Order, Passes, Report
from kernelwatch.engine.schedule import Schedule
from kernelwatch.environments.runtime import Runtime
from kernelwatch.errors import UserError
from kernelwatch.measure import libraries
from kernelwatch.measure.record import NO_CUDA, NoNumber, Outcome
from kernelwatch.results import provenance_diff
from kernelwatch.results.points import Cell
from kernelwatch.results.runs import Ring
from kernelwatch.results.verdicts import Verdict
from kernelwatch.workloads.advice.job import (
    BACKEND_METRICS,
    BANDWIDTH,
    BYTES_MOVED,
    ERROR,
    MEMORY,
    ONE_CALL_TIME,
    PREPARE_TIME,
    TIME,
    USAGE,
    Job,
)

CONTENDING = 2.5  # a backend that alone takes so many times as long as the best takes no turns
# New workers would have to read the graph again, and all backends share the same ones.
PLAN = RoundPlan(fewest=3, most=8, series_seconds=0.25, seconds=2, replaces_workers=False)

_FACTORY = "kernelwatch.workloads.advice.factory"
# All backends are forked from one worker, so each imports PyG and hides its helpers itself.
# Most of that import is torch's compiler, which they can share.
_PRELOADED = (libraries.ANY, libraries.OPTIMIZER_IMPORT)
_TIME = Target(TIME, None, "seconds", TIME)
_GENERIC_USAGE = """from kernelwatch import Matrix
from backends.{} import prepare
multiply = prepare(Matrix(rows, cols, values, shape)).multiply  # once
out = multiply(dense)"""

Announce = Callable[[str], None]


@dataclass(frozen=True)
class BackendAdvice:
    """Its fields are the keys of `--json`."""

    backend: str
    outcome: Outcome
    reason: str
    seconds: float | None
    samples: int
    memory: float | None
    error: float | None
    prepare_seconds: float | None
    share: float | None  # of the measured bandwidth, by the fewest bytes that must move
    usage: str
    rounds: int = 0  # in turns with other backends
    # Against the winner. A backend that took no turns is not comparable, and has no interval.
    verdict: Verdict | None = None
    interval: tuple[float, float] | None = None  # of its time over the winner's
    ties_with_winner: bool = False  # the judge has not found it slower


@dataclass(frozen=True)
class Advice:
    winner: str | None
    bandwidth: float | None
    provenance: dict[str, str]
    backends: list[BackendAdvice]  # the fastest first, and those without a time last


def run(runtime: Runtime, job: Job, announce: Announce) -> Advice:
    interpreter = Side("", runtime.python, runtime.env)
    case = _backend_case(job)
    with passes.opened() as opened:
        sides = _sides(opened, interpreter, case)
        bandwidth = _bandwidth(opened, interpreter, case, job)
        start = time.monotonic()
        alone = _run_each_alone(opened, sides, case, announce)
        in_turns = _times_in_turns(opened, case, alone, time.monotonic() - start, announce)
    backends = ranked_backends(
        {side.name: report for side, report in alone.items()}, in_turns, bandwidth
    )
    provenance = provenance_diff.in_brief(
        reading.provenance for report in alone.values() for reading in report.readings.values()
    )
    winner = backends[0].backend if backends[0].seconds else None
    return Advice(winner, bandwidth, provenance, backends)


def _backend_case(job: Job) -> Case:
    return Case(
        name="advise",
        params=(),
        targets=(_TIME,),
        make=StackFunction.with_arguments(f"{_FACTORY}:backend_case", job.to_json()),
        load=StackFunction.with_arguments(f"{_FACTORY}:load", job.to_json()),
        kind=CaseKind.USERS_GRAPH,
        preloaded=_PRELOADED,
        time_limit=job.seconds,
    )


def _sides(opened: Passes, interpreter: Side, case: Case) -> list[Side]:
    try:
        names = opened.workers.returned_by_load(interpreter, case)
    except NoNumber as failure:
        raise UserError(f"Measuring in {interpreter.python} failed: {failure.reason}") from None
    return [
        dataclasses.replace(interpreter, name=name, arguments=(name,), forked_from=interpreter)
        for name in names
    ]


def _bandwidth(opened: Passes, interpreter: Side, backend_case: Case, job: Job) -> float | None:
    make = StackFunction.with_arguments(f"{_FACTORY}:bandwidth_case", job.to_json())
    case = dataclasses.replace(backend_case, make=make, time_limit=None)
    (report,) = opened.alone([Order(interpreter, case, _targets([BANDWIDTH]))])
    reading = report.readings[BANDWIDTH]
    if reading.reason == NO_CUDA:
        raise UserError(f"The torch of {interpreter.python} sees no CUDA device.")
    return reading.value


def _targets(metric_names: Sequence[str]) -> tuple[Target, ...]:
    return tuple(Target(name, None, "", name) for name in metric_names)


def _run_each_alone(
    opened: Passes, sides: Sequence[Side], case: Case, announce: Announce
) -> dict[Side, Report]:
    reports = {}
    for side in sides:
        (reports[side],) = opened.alone([Order(side, case, _targets(BACKEND_METRICS))])
        announce(f"{len(reports)} of {len(sides)} backends done: {side.name}")
    return reports


def _times_in_turns(
    opened: Passes,
    case: Case,
    alone: Mapping[Side, Report],
    seconds_alone: float,
    announce: Announce,
) -> dict[str, Cell]:
    """By backend, for those that have taken turns."""
    contenders = _contenders(alone)
    if len(contenders) < 2:
        return {}
    announce(f"timing the fastest against each other: {', '.join(s.name for s in contenders)}")
    selection = {side: [case] for side in contenders}
    schedule = Schedule(opened, selection, PLAN, criterion=RankingCriterion(PLAN))
    (progress,) = schedule.cases
    progress.record_alone({side: alone[side] for side in contenders}, seconds_alone)
    schedule.run()
    rings = list(schedule.rings())
    fitted = cells.fit_rings(rings, _TIME.unit)
    return {
        name: _with_samples(name, fitted[name], rings) for name in fitted if fitted[name].pairing
    }


def _with_samples(backend: str, cell: Cell, rings: Sequence[Ring]) -> Cell:
    """A fitted time keeps none, and `--json` tells how many it rests on."""
    samples: list[float] = []
    for ring in rings:
        for side in ring.sides:
            if side.point == backend:
                samples += itertools.chain.from_iterable(side.rounds)
    return dataclasses.replace(cell, reading=dataclasses.replace(cell.reading, samples=samples))


def _contenders(alone: Mapping[Side, Report]) -> list[Side]:
    """The fastest first."""
    times = {}
    for side, report in alone.items():
        if seconds := report.readings[TIME].value:
            times[side] = seconds
    limit = CONTENDING * min(times.values(), default=0)
    return sorted((side for side in times if times[side] < limit), key=lambda side: times[side])


def ranked_backends(
    alone: Mapping[str, Report], in_turns: Mapping[str, Cell], bandwidth: float | None
) -> list[BackendAdvice]:
    times = {name: in_turns.get(name) or _time_alone(report) for name, report in alone.items()}
    unranked = {name: _backend_advice(name, alone[name], times[name], bandwidth) for name in alone}

    def compare(best: str, other: str) -> Judgement:
        return judge.compare(times[best], times[other], TIME, _TIME.unit, PLAN.thresholds)

    with_a_time = [name for name in times if times[name].value]
    backends = []
    for standing in ranking.ranked(with_a_time, lambda name: times[name].value or 0, compare):
        advice = unranked.pop(standing.contender)
        if judged := standing.against_best:
            advice = dataclasses.replace(
                advice,
                verdict=judged.verdict,
                interval=judged.interval,
                ties_with_winner=standing.shares_first_place,
            )
        backends.append(advice)
    return [*backends, *unranked.values()]


def _time_alone(report: Report) -> Cell:
    """A backend that was too slow for a series of calls is ranked by the one that it finished."""
    reading, one_call = report.readings[TIME], report.readings[ONE_CALL_TIME]
    if reading.outcome is Outcome.TIMED_OUT and one_call.value:
        reading = dataclasses.replace(one_call, samples=(one_call.value,))
    return Cell(reading.value, reading)


def _backend_advice(
    name: str, alone: Report, timed: Cell, bandwidth: float | None
) -> BackendAdvice:
    preparation = alone.readings[PREPARE_TIME]
    bytes_moved = alone.readings[ONE_CALL_TIME].details.get(BYTES_MOVED)
    share = None
    if bytes_moved and timed.value and bandwidth:
        share = bytes_moved / timed.value / bandwidth
    usage = preparation.details.get(USAGE) or _GENERIC_USAGE.format(name)
    return BackendAdvice(
        backend=name,
        outcome=timed.reading.outcome,
        reason=timed.reading.reason,
        seconds=timed.value,
        samples=len(timed.reading.samples),
        memory=alone.readings[MEMORY].value,
        error=alone.readings[ERROR].value,
        prepare_seconds=preparation.value,
        share=share,
        usage=usage.strip(),
        rounds=timed.pairing.rounds if timed.pairing else 0,
    )
