"""One pass over some cases: each in a process of its own, alone or in turns."""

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
from kernelwatch.engine.processes import Process
from kernelwatch.engine.workers import WorkerNode, Workers, prepare_together
from kernelwatch.measure import interleaved, settings
from kernelwatch.measure.record import HEAP_KEPT, NoNumber, Outcome, Reading
from kernelwatch.measure.serving.request import Request

_GROW_HEAP = "kernelwatch.measure.heap:keep_and_grow"
_TURNS_SLACK = 4  # on a plain benchmark's time limit, which is meant for a few calls


@dataclass(frozen=True)
class Order:
    side: Side
    case: Case
    targets: tuple[Target, ...]
    request: Request = Request()  # noqa: RUF009 - it is frozen
    heap_bytes: int = 0  # by which a heap that is kept grows before the case begins
    series_seconds: float = interleaved.SERIES_SECONDS


@dataclass(frozen=True)
class Report:
    readings: dict[str, Reading]  # by benchmark
    output: str = ""
    bytes: int = 0  # by which its process grew
    heap_bytes: int = 0  # the part of those in its heap
    gpu_share: float = 0.0  # of the card's memory

    @property
    def is_out_of_memory(self) -> bool:
        return any(one.outcome is Outcome.OUT_OF_MEMORY for one in self.readings.values())


class _Member:
    """An order on its way to a report."""

    def __init__(self, order: Order, process: Process | WorkerNode, in_turns: bool) -> None:
        self.order, self.said, self.turns = order, "", 0
        self.case: Hashable = order.case
        self.series_seconds = order.series_seconds
        self.process = process if isinstance(process, Process) else None
        self.output = "" if isinstance(process, Process) else process.output
        self._end = None if isinstance(process, Process) else process.failure
        self._readings: dict[str, Reading] = {}
        self._origin: dict[str, str] = {}
        self._request = dataclasses.replace(
            order.request,
            metrics=tuple(target.metric for target in order.targets),
            in_turns=in_turns,
            is_users_code=order.case.is_users_code,
        )
        self.bytes = self.heap_bytes = 0

    def begin(self) -> None:
        if self.process:
            case, in_turns = self.order.case, self._request.in_turns
            limit = case.timeout * (_TURNS_SLACK if in_turns else 1) if case.timeout else None
            self.process.limit(limit or settings.time_limit(), settings.memory_limit())
            self.process.order("measure", *case.make.message, self._request.to_json())

    def resume(self, reply: int) -> None:
        assert self.process
        self.process.send(reply)
        self.process.signal(signal.SIGCONT)

    def listen(self) -> None:
        self.said = ""
        try:
            while self.process:
                kind, *content = self.process.receive()
                if kind == "origin":
                    self._origin = content[0]
                elif kind == "reading":
                    self._readings[content[0]] = Reading.from_dict(content[1])
                elif kind == "done":
                    end, self.bytes = content[0]["end"], content[0]["bytes"]
                    self.heap_bytes = content[0]["heap_bytes"]
                    self._end = end and NoNumber(Outcome(end[0]), end[1])
                    return
                else:
                    self.said, self.turns = kind, content[0] if content else self.turns
                    self.process.signal(signal.SIGSTOP)
                    return
        except NoNumber as end:
            self._end = end

    @property
    def is_sound(self) -> bool:
        return not self._end or self._end.outcome.skipped

    def readings(self) -> dict[str, Reading]:
        end = self._end or NoNumber(Outcome.CRASHED, "the case ended without this metric")
        found, is_kept = {}, self._request.keeps_heap and self._request.in_turns
        for target in self.order.targets:
            reading = self._readings.get(target.metric) or Reading(
                outcome=end.outcome, reason=end.reason
            )
            if is_kept and reading.value is not None:
                reading = dataclasses.replace(reading, method=HEAP_KEPT)
            # A reading that another process took, as a rank does, brings more of its own.
            origin = {**self._origin, **reading.provenance}
            found[target.benchmark] = dataclasses.replace(reading, provenance=origin)
        return found


def started_together(orders: Sequence[Order]) -> list[list[Order]]:
    """Of a pass without turns. Processes on a GPU start CUDA side by side."""
    return [list(orders)] if all(o.case.session for o in orders) else [[o] for o in orders]


class _Folders(dict[Side, Path]):
    def __init__(self, scratch: str) -> None:
        self._scratch = scratch

    def __missing__(self, side: Side) -> Path:
        return self.setdefault(side, Path(tempfile.mkdtemp(dir=self._scratch)))


class Passes:
    def __init__(self, workers: Workers, interleaver: Interleaver) -> None:
        self.workers, self._interleaver = workers, interleaver

    def alone(self, orders: Sequence[Order]) -> list[Report]:
        """One after the other. A first call needs a process that has run nothing."""
        reports = []
        for together in started_together(orders):
            fresh = any(target.is_first_call for order in together for target in order.targets)
            for member in self._members(together, in_turns=False, fresh=fresh):
                member.begin()
                member.listen()
                reports.append(self._report(member))
        return reports

    def in_turns(self, orders: Sequence[Order]) -> list[Report]:
        """On a GPU they set up side by side. On a CPU, spinning threads make that slower."""
        members = self._members(orders, in_turns=True, fresh=False)
        prepare_together(
            (member.process, StackFunction.with_arguments(_GROW_HEAP, member.order.heap_bytes))
            for member in members
            if member.process and member.order.request.keeps_heap
        )
        on_gpu = all(order.case.needs_cuda for order in orders)
        for member in members:
            member.begin()
            if not on_gpu:
                member.listen()
        for member in members if on_gpu else ():
            member.listen()
        self._interleaver.run(members, on_gpu=on_gpu)
        for member in members:
            if member.process and not member.order.case.session:
                member.process.abandon()  # so that they end side by side
        return list(map(self._report, members))

    def _members(self, orders: Sequence[Order], *, in_turns: bool, fresh: bool) -> list[_Member]:
        processes = self.workers.processes([(o.side, o.case) for o in orders], fresh=fresh)
        return [_Member(*pair, in_turns) for pair in zip(orders, processes, strict=True)]

    def _report(self, member: _Member) -> Report:
        order, share = member.order, 0.0
        if process := member.process:
            share = self.workers.release(process, order.side, order.case, is_sound=member.is_sound)
        output = process.take_output() if process else member.output
        return Report(member.readings(), output, member.bytes, member.heap_bytes, share)


@contextlib.contextmanager
def opened() -> Iterator[Passes]:
    """No process and no temporary file outlasts this block."""
    with tempfile.TemporaryDirectory(prefix="kw", ignore_cleanup_errors=True) as scratch:
        workers = Workers(_Folders(scratch))
        try:
            yield Passes(workers, Interleaver())
        finally:
            workers.close()
