"""Carries out orders: each in a process, and each ending in a report.

A *pass* is one call of `Passes.alone` or `Passes.in_turns`. It decides nothing about what is
measured or how often; `schedule.py` does. Whatever befalls a process, its report has a reading for
every target, with a number or with the reason that there is none.

A screen's process serves many cases, and an earlier one may have damaged it. So an order that fails
there is carried out again in a fresh process, and only that one's failure is reported.
"""

from __future__ import annotations

import contextlib
import dataclasses
import signal
import tempfile
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.engine.cases import Case, Side, StackFunction, Target
from kernelwatch.engine.interleaving import Interleaver
from kernelwatch.engine.messages import (
    DoneMessage,
    MeasureAnswer,
    ProvenanceMessage,
    ReadingMessage,
    TurnMessage,
)
from kernelwatch.engine.processes import Process, ProcessLimits
from kernelwatch.engine.workers import CaseOnSide, FailedStart, Workers, prepare_together
from kernelwatch.measure import interleaved, settings
from kernelwatch.measure.record import HEAP_KEPT, NoNumber, Outcome, Reading
from kernelwatch.measure.serving.request import Request
from kernelwatch.results.runs import ScreenStage

_GROW_HEAP = "kernelwatch.measure.heap:keep_and_grow"
_TURNS_SLACK = 4  # a factor on a case's own time limit, which is meant for a few calls
_SECONDS_IF_SHARED = 30  # after which it may hang. A fresh process then has the usual limit


@dataclass(frozen=True)
class Order:
    """What one process is to measure."""

    side: Side
    case: Case
    targets: tuple[Target, ...]
    request: Request = Request()  # noqa: RUF009 - it is frozen
    heap_bytes: int = 0  # by which a heap that is kept grows before the case begins
    series_seconds: float = interleaved.SERIES_SECONDS  # of its turns, for each time
    stage: ScreenStage | None = None  # if it is part of a screen

    @property
    def session(self) -> tuple[str, ...]:
        """Equal for orders that one process may serve. Empty if it needs a fresh one."""
        if self.request.is_shared:
            return self.case.screen
        return () if self.stage else self.case.session

    @property
    def may_run_beside_others(self) -> bool:
        """In a pass without turns. What a fresh process confirms must not depend on a crowd."""
        return self.request.is_shared and not self.case.needs_cuda

    def in_a_fresh_process(self) -> Order:
        return dataclasses.replace(self, request=dataclasses.replace(self.request, is_shared=False))


@dataclass(frozen=True)
class Report:
    """What came of an order."""

    readings: dict[str, Reading]  # by benchmark
    output: str = ""
    bytes: int = 0  # by which its process grew
    heap_bytes: int = 0  # the part of those in its heap
    gpu_share: float = 0.0  # of the card's memory
    was_shared: bool = False  # its process was a screen's, and served other cases too

    @property
    def has_failure(self) -> bool:
        readings = self.readings.values()
        return any(one.value is None and not one.outcome.skipped for one in readings)

    def has_outcome(self, *outcomes: Outcome) -> bool:
        return any(reading.outcome in outcomes for reading in self.readings.values())


class _RunningOrder:
    """An order on its way to a report. To the interleaver it is a `Member`."""

    def __init__(self, order: Order, started: Process | FailedStart, *, in_turns: bool) -> None:
        self.order = order
        self._wanted = process_for(order, in_turns=in_turns)
        self.case: Hashable = order.case
        self.said = ""
        self.turns = 0
        self.series_seconds = order.series_seconds
        self._request = dataclasses.replace(
            order.request,
            metrics=tuple(target.metric_name for target in order.targets),
            in_turns=in_turns,
            is_users_code=order.case.kind.is_users_code,
        )
        self._readings: dict[str, Reading] = {}  # by the metric's name
        self._provenance: dict[str, str] = {}
        self._started = started
        self._end = MeasureAnswer(failure=None, bytes=0, heap_bytes=0)
        if isinstance(started, FailedStart):
            self._fail(started.failure)

    @property
    def process(self) -> Process | None:
        return self._started if isinstance(self._started, Process) else None

    def begin(self) -> None:
        if not self.process:
            return
        make = self.order.case.make.with_further_arguments(*self.order.side.arguments)
        self.process.limit(ProcessLimits(self._time_limit(), settings.memory_limit()))
        self.process.command("measure", *make.message, self._request.to_json())

    def _time_limit(self) -> float:
        if self._request.is_shared:
            return min(_SECONDS_IF_SHARED, settings.time_limit())
        own = self.order.case.time_limit
        if not own:
            return settings.time_limit()
        return own * _TURNS_SLACK if self._request.in_turns else own

    def resume(self, reply: int) -> None:
        assert self.process
        self.process.send(reply)
        self.process.signal(signal.SIGCONT)

    def listen(self) -> None:
        self.said = ""
        if not self.process:
            return
        try:
            self._read_until_it_waits_or_ends(self.process)
        except NoNumber as failure:
            self._fail(failure)

    def _read_until_it_waits_or_ends(self, process: Process) -> None:
        while True:
            match process.receive():
                case ProvenanceMessage(provenance):
                    self._provenance = provenance
                case ReadingMessage(metric_name, reading):
                    self._readings[metric_name] = reading
                case TurnMessage(word, turns_needed):
                    self.said = word
                    if turns_needed is not None:
                        self.turns = turns_needed
                    process.signal(signal.SIGSTOP)
                    return
                case DoneMessage(answer):
                    self._end = MeasureAnswer.from_json(answer)
                    if self._request.is_shared:
                        process.signal(signal.SIGSTOP)  # or its idle threads would spin on
                    return

    def _fail(self, failure: NoNumber) -> None:
        self._end = dataclasses.replace(self._end, failure=failure)

    def finish(self, workers: Workers) -> Report:
        """Hand its process back, and report."""
        order, failure = self.order, self._end.failure
        readings = {target.benchmark: self._reading_for(target) for target in order.targets}
        if isinstance(self._started, FailedStart):
            return Report(readings, self._started.output)
        is_shared = self._request.is_shared  # then a fresh process will tell whose fault it was
        is_sound = failure is None or failure.outcome.skipped or is_shared
        gpu_share = workers.release(self._started, self._wanted, is_sound=is_sound)
        output = self._started.take_output()
        return Report(readings, output, self._end.bytes, self._end.heap_bytes, gpu_share, is_shared)

    def _reading_for(self, target: Target) -> Reading:
        reading = self._readings.get(target.metric_name) or self._reading_without_number()
        if self._request.keeps_heap and self._request.in_turns and reading.value is not None:
            reading = dataclasses.replace(reading, method=HEAP_KEPT)
        # A reading that another process took, as a rank does, brings provenance of its own.
        return dataclasses.replace(reading, provenance={**self._provenance, **reading.provenance})

    def _reading_without_number(self) -> Reading:
        if failure := self._end.failure:
            return Reading(outcome=failure.outcome, reason=failure.reason)
        return Reading(outcome=Outcome.CRASHED, reason="the case ended without this metric")


def process_for(order: Order, *, in_turns: bool) -> CaseOnSide:
    if order.stage and not order.case.needs_cuda and not in_turns:
        return CaseOnSide(order.side.without_spinning(), order.case, order.session)
    return CaseOnSide(order.side, order.case, order.session)


def started_together(orders: Sequence[Order]) -> list[list[Order]]:
    """The groups in which a pass without turns starts its processes.

    One at a time takes the least memory. But sessions on a GPU save time by starting CUDA at once,
    and a screen's small cases by using all the cores.
    """
    if all(order.case.session or order.may_run_beside_others for order in orders):
        return [list(orders)]
    return [[order] for order in orders]


class Passes:
    def __init__(self, workers: Workers, interleaver: Interleaver) -> None:
        self.workers = workers
        self._interleaver = interleaver

    def alone(self, orders: Sequence[Order]) -> list[Report]:
        """Each runs to its end before the next begins, unless it may run beside others."""
        reports = self._alone(orders)
        failed = _failed_when_shared(reports)
        afresh = self._alone([orders[at].in_a_fresh_process() for at in failed]) if failed else []
        for at, report in zip(failed, afresh, strict=True):
            self._end_session_if_at_fault(orders[at], report, in_turns=False)
            reports[at] = report
        return reports

    def in_turns(self, orders: Sequence[Order]) -> list[Report]:
        """One round of a ring. If a shared process fails, all take it again."""
        reports = self._in_turns(orders)
        failed = _failed_when_shared(reports)
        if not failed:
            return reports
        again = list(orders)
        for at in failed:
            again[at] = orders[at].in_a_fresh_process()
        reports = self.in_turns(again)
        for at in failed:
            self._end_session_if_at_fault(orders[at], reports[at], in_turns=True)
        return reports

    def _end_session_if_at_fault(self, order: Order, afresh: Report, *, in_turns: bool) -> None:
        if not afresh.has_failure:
            self.workers.end_session(process_for(order, in_turns=in_turns))

    def _alone(self, orders: Sequence[Order]) -> list[Report]:
        reports = []
        for group in started_together(orders):
            # A first call needs a process that has run nothing.
            unused = any(_wants_first_call(order) for order in group)
            started = self._start(group, in_turns=False, unused=unused)
            for running in started:
                if running.order.may_run_beside_others:
                    running.begin()
            for running in started:
                if not running.order.may_run_beside_others:
                    running.begin()
                running.listen()
                reports.append(running.finish(self.workers))
        return reports

    def _in_turns(self, orders: Sequence[Order]) -> list[Report]:
        ring = self._start(orders, in_turns=True, unused=False)
        on_gpu = all(order.case.needs_cuda for order in orders)
        _grow_kept_heaps(ring)
        _set_up(ring, on_gpu=on_gpu)
        self._interleaver.run(ring, on_gpu=on_gpu)
        for running in ring:
            if running.process and not (running.order.session or running.order.case.session):
                running.process.kill_without_waiting()  # so that they end at the same time
        return [running.finish(self.workers) for running in ring]

    def _start(
        self, orders: Sequence[Order], *, in_turns: bool, unused: bool
    ) -> list[_RunningOrder]:
        wanted = [process_for(order, in_turns=in_turns) for order in orders]
        processes = self.workers.processes(wanted, unused=unused)
        return [
            _RunningOrder(order, process, in_turns=in_turns)
            for order, process in zip(orders, processes, strict=True)
        ]


def _failed_when_shared(reports: Sequence[Report]) -> list[int]:
    """Their positions."""
    return [at for at, report in enumerate(reports) if report.was_shared and report.has_failure]


def _wants_first_call(order: Order) -> bool:
    return any(target.metric.is_first_call for target in order.targets)


def _grow_kept_heaps(ring: Sequence[_RunningOrder]) -> None:
    steps = {}
    for running in ring:
        order = running.order
        if running.process and order.request.keeps_heap and order.heap_bytes:
            steps[running.process] = StackFunction.with_arguments(_GROW_HEAP, order.heap_bytes)
    prepare_together(steps)


def _set_up(ring: Sequence[_RunningOrder], *, on_gpu: bool) -> None:
    """Bring each to its first turn. On a CPU, spinning threads make it slower to do so at once."""
    if on_gpu:
        for running in ring:
            running.begin()
        for running in ring:
            running.listen()
    else:
        for running in ring:
            running.begin()
            running.listen()


@contextlib.contextmanager
def opened() -> Iterator[Passes]:
    """No process and no temporary file outlasts this block."""
    with tempfile.TemporaryDirectory(prefix="kw", ignore_cleanup_errors=True) as scratch:
        workers = Workers(Path(scratch))
        try:
            yield Passes(workers, Interleaver())
        finally:
            workers.close()
