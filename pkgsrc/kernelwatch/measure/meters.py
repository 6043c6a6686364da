"""Readings of a call's time and memory. Before its memory is counted, it must have run once."""

from __future__ import annotations

import functools
import math
import statistics
from typing import Any, Iterator

from kernelwatch.measure import gpu, interleaved, profiles
from kernelwatch.measure.devices import Call, Cuda, Device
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
        return (Reading(outcome=gap.outcome, reason=gap.reason),) * 2
    floor = device.memory_floor
    if request.current().is_users_code and device.name == "cpu" and children.have_run():
        with children.watched() as workers:
            call()
        peak += workers.peak
        floor = _FLOOR_WITH_WORKERS if children.have_been_workers() else floor
    # A GPU's peak has always been counted, and so continues its series.
    of_peak = Reading(peak, floor=floor, method="" if device.name == "cuda" else COUNTED)
    of_held = Reading(held, floor=device.memory_floor, method=COUNTED, calls=further_calls)
    return profiles.attached(of_peak, device, call), of_held


def steady_time(device: Device, call: Call) -> Reading:
    return profiles.attached(_steady_time(device, call), device, call, is_stored=True)


def _steady_time(device: Device, call: Call) -> Reading:
    seconds = functools.partial(device.seconds, call)
    if request.current().is_users_code:
        reading = long_runs.time_of(seconds, cores=device.cores)
    else:
        reading = interleaved.time_in_turns(seconds, device.sample_seconds, cores=device.cores)
    if isinstance(device, Cuda):
        calls = math.ceil(_LOAD_SECONDS / min(reading.samples))
        reading = reading.with_details(**gpu.clock_under(call, calls))
    return reading


def times(
    device: Device, call: Call, prefix: str = "", **work: Any
) -> Iterator[tuple[str, Reading]]:
    """The metrics `time` and, on a GPU, `device_time`, where they are wanted."""
    total, alone = f"{prefix}time", f"{prefix}device_time"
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
