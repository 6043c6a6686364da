"""Where a call's time and memory go among torch's operators, by torch's profiler.

A profile holds shares of the call's time and no seconds, since the machine's speed drifts and the
profiler slows the call. docs/formats.md has its form.
"""

from __future__ import annotations

import contextlib
import os
import re
import statistics
import time
from collections import defaultdict
from typing import Any, Iterator

from kernelwatch.measure import compat
from kernelwatch.measure.devices import Call, Device
from kernelwatch.measure.record import PROFILE, TRACE, Reading
from kernelwatch.measure.serving import request

_SESSION_SECONDS, _MOST_CALLS = 0.005, 10
_SLOW_SECONDS = 0.03  # such a call is profiled once for the history, and others three times
_STORED_BY_TIME, _STORED_BY_MEMORY = 6, 2
_ENGINE = "autograd::engine::evaluate_function: "  # before the name of the node that it runs
# They allocate on behalf of the operator that calls them.
_ALLOCATORS = re.compile(r"aten::(new_)?(empty|zeros|ones|full|resize)")
_NO_OPERATORS = re.compile(r"(cuda|cu|hip)[A-Z]|\[memory\]|__|Activity Buffer|Runtime Triggered")


def attached(reading: Reading, device: Device, call: Call, *, is_stored: bool = False) -> Reading:
    """With a profile, if the host has asked for one. The history keeps one with each time."""
    asked = request.current()
    explains = asked.explains
    if not explains and not (is_stored and asked.profiles):
        return reading
    try:
        seconds = reading.value
        if explains or not seconds:  # the reading may be of memory
            seconds = device.seconds(call)
        calls = max(1, min(_MOST_CALLS, int(_SESSION_SECONDS / seconds)))
        is_cheap = seconds < _SLOW_SECONDS and not asked.is_shared
        count = 3 if explains or is_cheap else 1
        sessions = [_profiled(device, call, calls) for _ in range(count)]
    except RuntimeError:  # the code under test may run a profiler of its own
        return reading
    details: dict[str, Any] = {PROFILE: summary(sessions, whole=explains)}
    if explains:
        details["seconds"] = seconds  # for a peak, which has no time of its own
    if folder := asked.traces_folder:
        details[TRACE] = os.path.join(folder, f"{os.getpid()}-{time.monotonic_ns()}.json")
        sessions[-1].profiler.export_chrome_trace(details[TRACE])
    return reading.with_details(**details)


def _profiled(device: Device, call: Call, calls: int) -> Session:
    on_gpu = device.name == "cuda"
    with _silenced(), compat.profiler(on_gpu) as profiler:
        wall = device.seconds(call, calls, cold=False)
    return Session(profiler, wall, calls, on_gpu=on_gpu)


class Session:
    """A finished profiler's figures, each for one of its calls, which took `wall` seconds each."""

    def __init__(self, profiler: Any, wall: float, calls: int, *, on_gpu: bool) -> None:
        self.profiler = profiler
        self.calls: dict[str, float] = defaultdict(float)
        self.bytes: dict[str, float] = defaultdict(float)
        seconds: dict[str, float] = defaultdict(float)
        for event in compat.profiler_events(self.profiler):
            if _NO_OPERATORS.match(event.name) or not compat.is_host_event(event):
                continue
            name = operator_name(event)
            on_device, allocated = compat.device_time_and_memory(event, on_gpu)
            seconds[name] += (max(event.self_cpu_time_total, 0) + on_device) / 1e6 / calls
            if not event.name.startswith(_ENGINE):  # the node that it runs is the call
                self.calls[name] += 1 / calls
            self.bytes[operator_name(_allocating_for(event))] += max(allocated, 0) / calls
        # Threads, and a GPU and its host, work at the same time.
        total = max(wall, sum(seconds.values()))
        self.shares = defaultdict(float, {name: own / total for name, own in seconds.items()})


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """The profiler prints each of its stages, from C++."""
    stderr = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def operator_name(event: Any) -> str:
    return str(event.name).replace(_ENGINE, "").replace("torch::autograd::", "")


def _allocating_for(event: Any) -> Any:
    while _ALLOCATORS.match(event.name) and event.cpu_parent:
        event = event.cpu_parent
    return event


def summary(sessions: list[Session], *, whole: bool) -> dict[str, Any]:
    """Each operator's calls, share of the time and bytes, as the median over the sessions.

    Unless it is to be `whole`, it has only the operators that take the most.
    """

    def middle(column: str, name: str) -> float:
        return float(statistics.median(getattr(session, column)[name] for session in sessions))

    rows = {
        name: [
            _brief(middle("calls", name)),
            _brief(middle("shares", name)),
            int(middle("bytes", name)),
        ]
        for name in sorted({name for session in sessions for name in session.shares})
    }
    outside = statistics.median(1 - sum(session.shares.values()) for session in sessions)
    by_time = sorted(rows, key=lambda name: -rows[name][1])
    by_memory = sorted((name for name in rows if rows[name][2]), key=lambda name: -rows[name][2])
    kept = by_time
    if not whole:
        kept = by_time[:_STORED_BY_TIME] + by_memory[:_STORED_BY_MEMORY]
    operators = {name: rows[name] for name in kept}
    return {
        "operators": operators,
        "others": len(rows) - len(operators),
        "outside": _brief(max(outside, 0)),
    }


def _brief(value: float) -> float:
    rounded = round(value, 3)
    return int(rounded) if rounded % 1 == 0 else rounded
