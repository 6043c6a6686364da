"""Readings of a call's time and memory. Before its memory is counted, it must have run once.

`peak_memory`, `memory` and `steady_time` return bare readings. The other meters pair each reading
with its metric's name, as a case yields it, and skip what the engine has not asked for.
"""

from __future__ import annotations

import functools
import math
import statistics
from typing import Any, Iterator

from kernelwatch.measure import gpu, interleaved, metrics, profiles
from kernelwatch.measure.devices import Call, Cuda, Device
from kernelwatch.measure.metrics import CallMetrics
from kernelwatch.measure.record import COUNTED, NoNumber, Outcome, Reading, time_reading
from kernelwatch.measure.serving import request
from kernelwatch.measure.users_code import children, long_runs

CALL_WAITS = "the call waits for the device, or overfills its queue"
_HELD_CALLS = 3
_FLOOR_WITH_WORKERS = 8e6  # their memory is known by its resident pages alone
_LOAD_SECONDS = 0.02  # of work before a GPU's clock is read
_LONGEST_GATE = 0.05
_HOST_BOUND = 0.5  # the device works for less than this share of the time


def peak_memory(device: Device, call: Call) -> Reading:
    return memory(device, call, further_calls=0)[0]


def memory(device: Device, call: Call, further_calls: int = _HELD_CALLS) -> tuple[Reading, Reading]:
    """The peak of one call, and what the further calls leave allocated."""
    try:
        peak, held = device.peak_and_held(call, further_calls)
    except NoNumber as gap:
        if not gap.outcome.skipped:
            raise
        uncounted = Reading(outcome=gap.outcome, reason=gap.reason)
        return uncounted, uncounted
    floor = device.memory_floor
    if request.current().is_users_code and device.name == "cpu" and children.have_run():
        with children.watched() as workers:
            call()
        peak += workers.peak
        if children.have_been_workers():
            floor = _FLOOR_WITH_WORKERS
    # A GPU's peak has only one method, and stored results give it no name.
    peak_reading = Reading(peak, floor=floor, method="" if device.name == "cuda" else COUNTED)
    held_reading = Reading(held, floor=device.memory_floor, method=COUNTED, calls=further_calls)
    return profiles.attached(peak_reading, device, call), held_reading


def wants_memory(named: CallMetrics = metrics.ONLY_CALL) -> bool:
    return request.wanted(named.peak.name, metrics.HELD_MEMORY.name)


def peak_and_held(
    device: Device, call: Call, named: CallMetrics = metrics.ONLY_CALL
) -> Iterator[tuple[str, Reading]]:
    if request.wanted(metrics.HELD_MEMORY.name):
        peak, held = memory(device, call)
        yield named.peak.name, peak
        yield metrics.HELD_MEMORY.name, held
    else:
        yield from peak_alone(device, call, named)


def peak_alone(
    device: Device, call: Call, named: CallMetrics = metrics.ONLY_CALL
) -> Iterator[tuple[str, Reading]]:
    if request.wanted(named.peak.name):
        yield named.peak.name, peak_memory(device, call)


def held_alone(device: Device, call: Call) -> tuple[str, Reading]:
    """It is measured even if it is not wanted, since its calls also warm the device up."""
    return metrics.HELD_MEMORY.name, memory(device, call)[1]


def first_call(seconds: float) -> tuple[str, Reading]:
    """A case times its first call itself, because it must check that call's result."""
    return metrics.FIRST_CALL_TIME.name, Reading(seconds)


def steady_time(device: Device, call: Call) -> Reading:
    return profiles.attached(_steady_time(device, call), device, call, is_stored=True)


def _steady_time(device: Device, call: Call) -> Reading:
    seconds = functools.partial(device.seconds, call)
    if request.current().is_users_code:
        reading = long_runs.mean_time(seconds, cores=device.cores)
    else:
        reading = interleaved.time_in_turns(seconds, device.sample_seconds, cores=device.cores)
    if isinstance(device, Cuda) and not request.current().is_shared:
        calls = math.ceil(_LOAD_SECONDS / min(reading.samples))
        reading = reading.with_details(**gpu.clock_under(call, calls))
    return reading


def times(
    device: Device, call: Call, named: CallMetrics = metrics.ONLY_CALL, **work: Any
) -> Iterator[tuple[str, Reading]]:
    """The call's time, with `work` as its details, and on a GPU the device's own time."""
    total, alone = named.time.name, named.device_time.name
    if request.wanted(total):
        reading = _steady_time(device, call).with_details(**work)
        if isinstance(device, Cuda) and not interleaved.is_joined():
            reading = reading.with_details(**_DeviceClock(device, call).bound())
        yield total, profiles.attached(reading, device, call, is_stored=True)
    if isinstance(device, Cuda) and request.wanted(alone):
        yield alone, profiles.attached(_DeviceClock(device, call).reading(), device, call)


def host_bound(total: float, alone: float) -> dict[str, bool]:
    """The detail that says so, if the device mostly waits for the host."""
    return {"host_bound": True} if alone < _HOST_BOUND * total else {}


class _DeviceClock:
    """Times a call on the GPU alone: its launches queue up behind a kernel that only spins."""

    def __init__(self, device: Cuda, call: Call) -> None:
        self._device, self._call = device, call
        self._streams = gpu.other_streams(call)
        self._total = statistics.median(device.seconds(call) for _ in range(3))

    def sample(self) -> float | None:
        for patience in (1, 4):
            self._device.flush_cache()
            wait = patience * min(2 * self._total + 5e-4, _LONGEST_GATE)
            if (seconds := gpu.seconds_alone(self._call, wait, self._streams)) is not None:
                return seconds
        return None

    def bound(self) -> dict[str, bool]:
        samples = [seconds for _ in range(3) if (seconds := self.sample()) is not None]
        return host_bound(self._total, min(samples)) if samples else {}

    def reading(self) -> Reading:
        turns = interleaved.take_turns(self.sample, cores=self._device.cores)
        return gated_reading(turns, CALL_WAITS)


def gated_reading(turns: interleaved.Turns[float | None], why_not: str) -> Reading:
    """Of the device's own times, if the host managed to queue all the work for most of them."""
    samples = [seconds for seconds in turns.samples if seconds is not None]
    if 2 * len(samples) <= len(turns.samples):
        return Reading(outcome=Outcome.UNSUPPORTED, reason=why_not)
    return time_reading(samples).with_details(**turns.details)
