"""Timing launches, with the result of every single one checked."""

from __future__ import annotations

import time
from typing import Iterator

import torch

from kernelwatch.measure import gpu, interleaved, meters, metrics
from kernelwatch.measure.devices import Call, Device
from kernelwatch.measure.record import Reading, time_reading
from kernelwatch.workloads.launches.work import Work

REPLAY_METRICS = metrics.names(*metrics.STANDARD, metrics.HOST_TIME)
_LOAD_CALLS = 5  # before the GPU's clock is read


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
        """The error, the held memory and the times of the launches after the first."""
        self.once()
        yield from self._work.check().readings(torch.float32)
        yield meters.held_alone(self._device, self.once)

        cores = self._device.cores
        turns = interleaved.take_turns(self._second_of_two, cores=cores)
        host, total = (
            time_reading(part).with_details(**turns.details) for part in zip(*turns.samples)
        )
        clock = gpu.clock_under(self._launch, _LOAD_CALLS)
        wait = 3 * max(host.samples) + 1e-3
        alone = meters.gated_reading(
            interleaved.take_turns(lambda: self._behind_a_gate(wait), cores=cores),
            "the launch queue cannot hold all of it, so the device waits for the host",
        )
        work = {"bytes": self._work.bytes, "operations": self._work.operations}
        bound = {}
        if total.value and alone.value:
            bound = meters.host_bound(total.value, alone.value)
        yield metrics.HOST_TIME.name, host
        yield metrics.ONLY_CALL.time.name, total.with_details(**work, **clock, **bound)
        yield metrics.ONLY_CALL.device_time.name, alone

    def _second_of_two(self) -> tuple[float, float]:
        self.once()  # this one takes the device back from the other side
        return self.once()

    def _behind_a_gate(self, wait: float) -> float | None:
        self._work.reset()
        seconds = gpu.seconds_alone(self._launch, wait)
        self._work.check()
        return seconds
