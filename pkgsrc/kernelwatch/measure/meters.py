"""Readings of time and memory for a call that has already run once."""

from __future__ import annotations

import math
import os
import statistics
from typing import Sequence

from kernelwatch.measure import interleaved, settings
from kernelwatch.measure.devices import Call, Device
from kernelwatch.measure.record import NoNumber, Reading

_BUDGET_SECONDS = 0.2
_FEWEST_SAMPLES, _MOST_SAMPLES = 5, 41
_TURNS, _TURN_SECONDS = 24, 0.002
_SLOW_SECONDS, _VERY_SLOW_SECONDS = 0.04, 1.0


def time_reading(samples: Sequence[float], number: int = 1) -> Reading:
    return Reading(statistics.median(samples), samples=tuple(samples), number=number)


def peak_memory(device: Device, call: Call) -> Reading:
    try:
        return Reading(device.peak(call), floor=device.memory_floor)
    except NoNumber as gap:
        return Reading(outcome=gap.outcome, reason=gap.reason)


def steady_time(device: Device, call: Call) -> Reading:
    return _sample(device, call, [device.seconds(call)])


def held_memory_and_time(device: Device, call: Call) -> tuple[Reading, Reading]:
    """What 10 calls leave allocated (fewer, if they are slow), and the steady time."""
    before = device.in_use()
    times = [device.seconds(call)]
    calls = _few_calls(times[0]) if times[0] > _SLOW_SECONDS else 10
    times += [device.seconds(call) for _ in range(calls - 1)]
    held = Reading(max(device.in_use() - before, 0), floor=device.memory_floor)
    return held.with_details(calls=calls), _sample(device, call, times)


def _few_calls(seconds: float) -> int:
    return 3 if seconds > _VERY_SLOW_SECONDS else _FEWEST_SAMPLES


def _sample(device: Device, call: Call, trial: list[float]) -> Reading:
    """Sample within the budget. Trial calls count as samples only where calls are slow."""
    if os.environ.get(settings.ONE_SAMPLE):
        return time_reading(trial[-1:])
    if interleaved.are_taken():
        return _sample_in_turns(device, call, max(min(trial), 1e-7))
    if min(trial) > _SLOW_SECONDS:
        missing = _few_calls(min(trial)) - len(trial)
        return time_reading(trial + [device.seconds(call) for _ in range(missing)])
    # Taking a memory reading gives the heap back to the kernel; this call takes it again.
    estimate = max(min(*trial, device.seconds(call)), 1e-7)
    number = max(1, math.ceil(device.sample_seconds / estimate))
    count = min(max(round(_BUDGET_SECONDS / (estimate * number)), _FEWEST_SAMPLES), _MOST_SAMPLES)
    return time_reading([device.seconds(call, number) for _ in range(count)], number)


def _sample_in_turns(device: Device, call: Call, estimate: float) -> Reading:
    """In a paired check: a sample of this side, then one of the other, and so on."""
    slow = estimate > _SLOW_SECONDS
    estimate = (
        estimate if slow else max(min(estimate, *(device.seconds(call) for _ in range(3))), 1e-7)
    )
    number = math.ceil(_TURN_SECONDS / estimate)
    samples = []
    interleaved.wait(interleaved.START)
    with interleaved.on_fixed_cores():
        for _ in range(_few_calls(estimate) if slow else _TURNS // (1 + (estimate > 0.004))):
            interleaved.wait(interleaved.SAMPLE)
            if not slow:
                call()  # the other side has had the caches
            samples.append(device.seconds(call, number))
    interleaved.wait(interleaved.SAMPLE)
    return time_reading(samples, number).with_details(in_turns=True)
