"""Timing launches, with the result of every single one checked."""

from __future__ import annotations

import os
import time
from typing import Iterator

import torch

from kernelwatch.measure import meters, settings
from kernelwatch.measure.devices import Call, Device
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.workloads.launches.work import Work

_SAMPLES = 21
_CYCLES_A_SECOND = 2e9  # roughly; the gate only has to outlast the host


class Replays:
    def __init__(self, device: Device, work: Work, launch: Call) -> None:
        self._device, self._work, self._launch = device, work, launch

    def once(self) -> tuple[float, float]:
        """Seconds until the launch returns to the host, and until the work is done."""
        self._work.reset()
        torch.cuda.synchronize()
        start = time.perf_counter()
        self._launch()
        returned = time.perf_counter()
        torch.cuda.synchronize()
        done = time.perf_counter()
        self._work.check()
        return returned - start, done - start

    def readings(self) -> Iterator[tuple[str, Reading]]:
        """Of launches after the first."""
        count = 1 if os.environ.get(settings.ONE_SAMPLE) else _SAMPLES
        self.once()
        before = self._device.in_use()
        host, total = zip(*(self.once() for _ in range(count)))
        held = Reading(max(self._device.in_use() - before, 0), floor=self._device.memory_floor)
        yield from self._work.check().readings(torch.float32)
        yield "held_memory", held.with_details(calls=count)
        yield "host_time", meters.time_reading(host)
        work = {"bytes": self._work.bytes, "operations": self._work.operations}
        yield "time", meters.time_reading(total).with_details(**work)

        gated = [self._behind_a_gate(3 * max(host) + 1e-3) for _ in range(count)]
        samples = [seconds for seconds in gated if seconds is not None]
        if 2 * len(samples) > count:
            yield "device_time", meters.time_reading(samples)
        else:
            reason = "the launch queue cannot hold all of it, so the device waits for the host"
            yield "device_time", Reading(outcome=Outcome.UNSUPPORTED, reason=reason)

    def _behind_a_gate(self, wait: float) -> float | None:
        """The device's own time: it spins until the host has queued everything.

        None if the device started before the host had finished.
        """
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._work.reset()
        torch.cuda.synchronize()
        torch.cuda._sleep(int(wait * _CYCLES_A_SECOND))
        start.record()
        self._launch()
        end.record()
        early = start.query()
        torch.cuda.synchronize()
        self._work.check()
        return None if early else float(start.elapsed_time(end)) / 1000
