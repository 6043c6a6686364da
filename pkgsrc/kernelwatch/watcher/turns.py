"""Counting a process's steps, reporting them to the check, and waiting there for the next turn."""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing.util
import os
import pickle
import socket
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Protocol

import torch

from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.watcher import draws, gauges, messages, origins, places, profiling, results
from kernelwatch.watcher.calls import capture, interception, numbers
from kernelwatch.watcher.messages import (
    WARM_UP,
    AfterImport,
    Hello,
    Profiling,
    Setup,
    StepKind,
    TurnOrder,
    TurnReport,
)
from kernelwatch.watcher.surveys import gpu_turns
from kernelwatch.watcher.surveys.survey import Survey


class _TurnProfiler(Protocol):
    def finish(self, report: TurnReport, steps: int) -> None: ...


class Watcher:
    def __init__(self, folder: str, copy_root: str) -> None:
        self.folder = folder
        self.setup: Setup = pickle.loads(Path(folder, messages.SETUP_FILE).read_bytes())
        self._files = UsersFiles(self.setup.users_folders, copy_root)
        self._gauges, self._origins = gauges.Gauges(), origins.Origins(self._files)
        self._line: Connection | None = None
        self._survey: Survey | None = None
        self._reset()
        self._draws = draws.DrawLog(self._files) if self.setup.records_draws else None
        self._send(Hello(time.monotonic()))
        atexit.register(self._say_goodbye)
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        """Also in a fork, which may train too, but must not speak on its parent's line."""
        if self._line:
            self._line.close()
        self._line = None
        self._lock = threading.RLock()
        self._kind, self._count = StepKind.NONE, 0
        self.order = TurnOrder(until=1)
        self.report = TurnReport()
        self.recorder = results.Recorder(lambda: (self._kind, self._count))
        self._sampler: places.Sampler | None = None
        self._profiler: _TurnProfiler | None = None
        self._last_step_end = 0.0
        self._has_ended = False
        self._call_log: numbers.CallLog | None = None
        self._capture: capture.CallCapture | None = None
        interception.listen(None)

    def watch_calls(self, after_import: AfterImport) -> None:
        """If this start is meant for that, and not for timing."""
        if self.setup.logged_steps:
            steps = self.setup.logged_steps
            self._call_log = numbers.CallLog(self._files, steps, self._running_step)
            interception.listen(self._call_log.hear)
        if self.setup.wanted_call:
            self._capture = capture.CallCapture(self._files, self.setup.wanted_call, after_import)
        if self.setup.surveys:
            self._survey = Survey(self._files, after_import)

    def _running_step(self) -> int:
        """Steps of a lower kind than the highest that may come belong to its first."""
        return self._count + 1 if self._kind == max(self.setup.kinds) else 1

    @property
    def count(self) -> int:
        return self._count

    def step(self, kind: StepKind, number: int = 1) -> None:
        """So many steps have ended. At the end of a turn, this returns only in the next one."""
        if self._survey and kind is StepKind.BACKWARD:
            self._survey.note_backward()
        if kind < self._kind or kind not in self.setup.kinds:
            return
        if kind > self._kind:
            if torch.utils.data.get_worker_info():
                return
            self._count_anew(kind)
        self._count += number
        if self._survey:
            self._survey.note_step(self._count)
        if self._count >= self.order.until:
            self._end_turn()
            return
        self._last_step_end = time.monotonic()
        if self._count % self.order.stride == 0:
            self.report.step_ends.append((self._count, self._last_step_end))

    def note_validation(self) -> None:
        is_training = self._kind in (StepKind.BACKWARD, StepKind.OPTIMIZER)
        if is_training and self._count not in self.report.validations[-1:]:
            self.report.validations.append(self._count)

    def _count_anew(self, kind: StepKind) -> None:
        if self._kind is StepKind.NONE:
            # A child of multiprocessing runs these at its end, and not those of atexit.
            multiprocessing.util.Finalize(None, self._say_goodbye, exitpriority=1000)
        self._kind, self._count = kind, 0
        self.order = TurnOrder(until=1)
        self.report.step_ends.clear()
        self.report.validations.clear()

    def _end_turn(self) -> None:
        with self._lock:
            self._gauges.wait_for_gpus()
            self.report.step_ends.append((self._count, time.monotonic()))
            if self._sampler:
                self.report.seconds_by_place = self._sampler.pause()
            if self._profiler:
                self._profiler.finish(self.report, self._count)
            if self._count <= WARM_UP or self._origins.has_imported_more:
                self.report.origin = self._origins.describe(has_stepped=True)
            self.order = self._exchange()
            self._begin_turn()

    def _begin_turn(self) -> None:
        self._last_step_end = 0.0
        self._profiler = None
        if self.order.profiling is Profiling.GPU_WAITS:
            self._profiler = gpu_turns.WaitCounter(self._files, self._count)
        elif self.order.profiling is Profiling.SYNCHRONISED:
            self._profiler = gpu_turns.SynchronisedSampler(self._own_sampler())
        elif self.order.profiling:
            self._profiler = profiling.Profiler(self.order, self._count, self._files, self.folder)
        elif self._count >= WARM_UP:
            self._own_sampler().resume()
            if self._draws and self._kind >= StepKind.BACKWARD:
                self._draws.stop()

    def _own_sampler(self) -> places.Sampler:
        if not self._sampler:
            phase_at = self._survey.phase_at if self._survey else None
            self._sampler = places.Sampler(self._files, phase_at)
        return self._sampler

    def _say_goodbye(self) -> None:
        has_stepped = self._kind is not StepKind.NONE
        if self._has_ended or not self._line:
            return
        self._has_ended = True
        # After an error on a GPU, every look at it raises that error again.
        with self._lock, contextlib.suppress(RuntimeError):
            self._gauges.wait_for_gpus()
            self.report.ended_at = time.monotonic()
            if self._last_step_end:  # within this turn
                self.report.step_ends.append((self._count, self._last_step_end))
            if self._sampler:
                self.report.seconds_by_place = self._sampler.pause()
            self.report.origin = self._origins.describe(has_stepped=has_stepped)
            self._exchange()

    def _exchange(self) -> TurnOrder:
        report, self.report = self.report, TurnReport()
        report.kind, report.rank = self._kind, _rank()
        report.gpu_peak, report.bytes_in_use = self._gauges.gpu_peak(), self._gauges.bytes_in_use()
        report.observations = self.recorder.take_observations()
        report.first_bad_loss = self.recorder.first_bad_loss()
        report.draws = self._draws.take() if self._draws else []
        report.logged_calls = self._call_log.take() if self._call_log else []
        report.captured_call = self._capture.call if self._capture else None
        if self._survey:
            report.facts, report.survey_failure = self._survey.facts(), self._survey.failure
        order: TurnOrder = self._send(report).recv()
        return order

    def _send(self, message: Hello | TurnReport) -> Connection:
        if not self._line:
            with messages.socket_address(self.folder) as address:
                line = socket.socket(socket.AF_UNIX)
                line.setblocking(True)  # whatever default the user's code has set
                line.connect(address)
            self._line = Connection(line.detach())
        self._line.send(message)
        return self._line


def _rank() -> int:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return int(torch.distributed.get_rank())
    return int(os.environ.get("RANK") or 0)
