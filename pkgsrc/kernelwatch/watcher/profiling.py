"""torch's profiler over one turn."""

from __future__ import annotations

import contextlib
import os
import time

import torch

from kernelwatch.measure import compat, profiles
from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.watcher import lines
from kernelwatch.watcher.messages import Profiling, TurnOrder, TurnReport


class Profiler:
    """It begins when it is made, after `steps` steps."""

    def __init__(self, order: TurnOrder, steps: int, files: UsersFiles, folder: str) -> None:
        self._order, self._first_step, self._folder = order, steps, folder
        self._on_gpu = torch.cuda.is_initialized()
        self._running = contextlib.ExitStack()
        self._profiler = None
        with contextlib.suppress(RuntimeError):  # the user's code may run a profiler of its own
            self._profiler = self._running.enter_context(compat.profiler(self._on_gpu))
        if order.profiling is Profiling.LINES:
            self._running.enter_context(lines.marked(files))
        self._began = time.monotonic()

    def finish(self, report: TurnReport, steps: int) -> None:
        seconds, count = time.monotonic() - self._began, max(steps - self._first_step, 1)
        self._running.close()
        if self._profiler is None:
            return
        if self._order.profiling is Profiling.LINES:
            report.operator_lines = lines.by_operator(compat.events_of(self._profiler))
            return
        session = profiles.Session(self._profiler, seconds / count, count, on_gpu=self._on_gpu)
        report.profile = profiles.summary([session], whole=True)
        if self._order.saves_trace:
            report.trace_file = os.path.join(self._folder, f"trace-{os.getpid()}.json")
            self._profiler.export_chrome_trace(report.trace_file)
