"""torch's profiler over one turn."""

from __future__ import annotations

import collections
import contextlib
import os
import time
import tracemalloc
from typing import Any, Sequence

import torch

from kernelwatch.measure import compat, profiles
from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.watcher.calls import costs, leaks
from kernelwatch.watcher.messages import GpuProfile, Profiling, TurnOrder, TurnReport


class Profiler:
    """It begins when it is made, after `steps` steps."""

    def __init__(self, order: TurnOrder, steps: int, files: UsersFiles, folder: str) -> None:
        self._order, self._first_step, self._files, self._folder = order, steps, files, folder
        self._on_gpu = torch.cuda.is_initialized()
        self._running = contextlib.ExitStack()
        self._profiler: Any = None
        self._marks = costs.Marks(files)
        with contextlib.suppress(RuntimeError):  # the user's code may run a profiler of its own
            self._profiler = self._running.enter_context(compat.profiler(self._on_gpu))
        if order.profiling is not Profiling.OPERATORS:
            self._running.enter_context(self._marks.made())
        if order.profiling is Profiling.LEAKS:
            tracemalloc.start(leaks.TRACED_FRAMES)
        self._began = time.monotonic()

    def finish(self, report: TurnReport, steps: int) -> None:
        seconds, count = time.monotonic() - self._began, max(steps - self._first_step, 1)
        if self._order.profiling is Profiling.LEAKS:
            self._finish_leaks(report, count)
            return
        self._running.close()
        if self._profiler is None:
            return
        events = compat.profiler_events(self._profiler)
        if self._order.profiling is Profiling.CALLS:
            report.call_profile = costs.by_site(events, self._marks, count, on_gpu=self._on_gpu)
            return
        session = profiles.Session(self._profiler, seconds / count, count, on_gpu=self._on_gpu)
        report.profile = profiles.summary([session], whole=True)
        report.gpu_profile = _gpu_profile(events, count)
        if self._order.saves_trace:
            report.trace_file = os.path.join(self._folder, f"trace-{os.getpid()}.json")
            self._profiler.export_chrome_trace(report.trace_file)

    def _finish_leaks(self, report: TurnReport, steps: int) -> None:
        snapshot = tracemalloc.take_snapshot()
        tracemalloc.stop()
        self._running.close()
        kept = leaks.kept_by_torch(self._profiler, self._marks, steps)
        kept += leaks.kept_by_python(snapshot, self._files, steps)
        report.call_profile = self._marks.profile(kept, steps)


def _gpu_profile(events: Sequence[Any], steps: int) -> GpuProfile | None:
    """None if no kernel has run. A range of the host is listed on the GPU too, under its name."""
    of_host = {event.name for event in events if compat.is_host_event(event)}
    seconds: dict[str, float] = collections.defaultdict(float)
    busy, busy_until = 0.0, 0.0
    kernels = [event for event in events if event.name not in of_host]
    for kernel in sorted(kernels, key=compat.event_start):
        start, end = kernel.time_range.start, kernel.time_range.end
        seconds[kernel.name] += (end - start) / 1e6 / steps
        busy += max(end - max(start, busy_until), 0)  # streams overlap
        busy_until = max(busy_until, end)
    return GpuProfile(busy / 1e6 / steps, dict(seconds)) if kernels else None
