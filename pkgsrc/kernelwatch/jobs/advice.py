"""Running every backend on a graph, and ranking them."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Callable
from dataclasses import dataclass

from kernelwatch.analysis import ratios
from kernelwatch.engine import passes
from kernelwatch.engine.cases import Case, Side, StackFunction, Target
from kernelwatch.engine.passes import Order, Passes
from kernelwatch.environments.runtime import Runtime
from kernelwatch.errors import UserError
from kernelwatch.measure import libraries
from kernelwatch.measure.record import NO_CUDA, NoNumber, Outcome, Reading
from kernelwatch.results import provenance_diff
from kernelwatch.workloads.advice.job import BANDWIDTH, Job

_FACTORY = "kernelwatch.workloads.advice.factory"
_METRICS = ("prepare_time", "error", "one_time", "memory", "time")
# All cases are forked from one set of inputs, so each imports PyG and hides its helpers itself.
# Most of that import is torch's compiler, which they can share.
_LIBRARIES = (libraries.ANY, libraries.OF_OPTIMIZERS)
_CONTENDING = 2.5  # a backend that is further behind the best is not timed again
_RINGS = 3
_ANY_BACKEND = """from kernelwatch import Matrix
from backends.{} import prepare
multiply = prepare(Matrix(rows, cols, values, shape)).multiply  # once
out = multiply(dense)"""


@dataclass(frozen=True)
class BackendAdvice:
    backend: str
    outcome: str
    reason: str
    seconds: float | None
    samples: int
    memory: float | None
    error: float | None
    prepare_seconds: float | None
    share: float | None  # of the measured bandwidth, by the fewest bytes that must move
    usage: str


@dataclass(frozen=True)
class Advice:
    winner: str | None
    bandwidth: float | None
    provenance: dict[str, str]
    backends: list[BackendAdvice]  # the fastest first


def run(runtime: Runtime, job: Job, progress: Callable[[str], None]) -> Advice:
    side, text = Side("", runtime.python, runtime.env), json.dumps(dataclasses.asdict(job))

    def order(name: str, *metrics: str) -> Order:
        targets = tuple(Target(metric, None, "", metric) for metric in metrics)
        make, load = (
            StackFunction.with_arguments(f"{_FACTORY}:case_of", text, name),
            StackFunction.with_arguments(f"{_FACTORY}:load", text),
        )
        limit = None if name == BANDWIDTH else job.seconds
        case = Case(name, (), targets, make, load, _LIBRARIES, timeout=limit)
        return Order(side, case, targets)

    with passes.opened() as opened:
        try:
            names = opened.workers.answer(side, order(BANDWIDTH).case)
        except NoNumber as failure:
            raise UserError(f"Measuring in {runtime.python} failed: {failure.reason}") from None
        measured = opened.alone([order(BANDWIDTH, BANDWIDTH)])[0].readings[BANDWIDTH]
        if measured.reason == NO_CUDA:
            raise UserError(f"The torch of {runtime.python} sees no CUDA device.")
        bandwidth, found = measured.value, {}
        for name in names:
            found[name] = opened.alone([order(name, *_METRICS)])[0].readings
            progress(f"{len(found)} of {len(names)} backends done: {name}")
        _time_in_turns(
            opened, [order(name, "time") for name in _contenders(found)], found, progress
        )
    entries = [_entry(name, readings, bandwidth) for name, readings in found.items()]
    entries.sort(key=lambda entry: entry.seconds or math.inf)
    origins = provenance_diff.in_brief(
        r.provenance for readings in found.values() for r in readings.values()
    )
    return Advice(entries[0].backend if entries[0].seconds else None, bandwidth, origins, entries)


def _contenders(found: dict[str, dict[str, Reading]]) -> list[str]:
    alone = {
        name: seconds for name, readings in found.items() if (seconds := readings["time"].value)
    }
    ranked = sorted(alone, key=alone.__getitem__)
    return [name for name in ranked if alone[name] < _CONTENDING * alone[ranked[0]]]


def _time_in_turns(
    opened: Passes,
    orders: list[Order],
    found: dict[str, dict[str, Reading]],
    progress: Callable[[str], None],
) -> None:
    """Time the leading backends again, in turns, so that the machine's drift cannot rank them."""
    if len(orders) < 2:
        return
    best, *_ = names = [order.case.name for order in orders]
    progress(f"timing {', '.join(names)} in turns")
    rings = []
    for shift in range(_RINGS):
        turned = orders[shift % len(orders) :] + orders[: shift % len(orders)]
        readings = [report.readings["time"] for report in opened.in_turns(turned)]
        if not all(reading.value for reading in readings):
            return  # together they do not fit, so the times that each took alone stand
        rings.append({o.case.name: reading for o, reading in zip(turned, readings, strict=True)})
    reference = ratios.quiet_time([ring[best].value or 0 for ring in rings])
    for name in names:
        rounds = [(tuple(ring[best].samples), tuple(ring[name].samples)) for ring in rings]
        ratio = math.exp(ratios.estimate_from_rounds(rounds).log)
        samples = [sample for ring in rings for sample in ring[name].samples]
        found[name]["time"] = dataclasses.replace(
            found[name]["time"], value=ratio * reference, samples=samples
        )


def _entry(name: str, readings: dict[str, Reading], bandwidth: float | None) -> BackendAdvice:
    time, once = readings["time"], readings["one_time"]
    samples = len(time.samples)
    if time.outcome is Outcome.TIMED_OUT and once.value:
        time, samples = once, 1
    moved = once.details.get("bytes")
    return BackendAdvice(
        backend=name,
        outcome=time.outcome.value,
        reason=time.reason,
        seconds=time.value,
        samples=samples,
        memory=readings["memory"].value,
        error=readings["error"].value,
        prepare_seconds=readings["prepare_time"].value,
        share=moved / time.value / bandwidth if moved and time.value and bandwidth else None,
        usage=(readings["prepare_time"].details.get("usage") or _ANY_BACKEND.format(name)).strip(),
    )
