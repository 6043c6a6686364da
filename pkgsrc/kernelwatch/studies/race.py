"""Interleaved timing, and Markdown tables."""

from __future__ import annotations

import math
import statistics
from typing import Hashable, Iterable, Mapping

import torch

from kernelwatch.analysis import ratios
from kernelwatch.engine.interleaving import Interleaver
from kernelwatch.measure import gpu, interleaved
from kernelwatch.measure.devices import Call, Device


class _Contender:
    """A member of a ring that is a call in this process."""

    def __init__(self, device: Device, call: Call, is_quick: bool) -> None:
        self._device, self._call, self._is_quick = device, call, is_quick
        self.case: Hashable = None
        self.said, self.turns = interleaved.START, 0
        self.series_seconds = interleaved.SERIES_SECONDS
        self.samples: list[float] = []

    def resume(self, reply: int) -> None:
        self.said = "" if reply & interleaved.STOP else interleaved.SAMPLE

    def listen(self) -> None:
        if self.said and self._is_quick:
            self._call()  # the one before may have left another thread pool spinning
        if self.said:
            self.samples.append(self._device.seconds(self._call))


def race(device: Device, calls: Mapping[str, Call], seconds: float = 0.6) -> dict[str, float]:
    """Each contender's time. Those over three times slower than the runner-up take no turns."""
    times = {name: min(device.seconds(call), device.seconds(call)) for name, call in calls.items()}
    pace = sorted(times.values())[min(1, len(times) - 1)]
    ring = {n: _Contender(device, calls[n], pace < 0.02) for n in calls if times[n] <= 3 * pace}
    first, *_ = members = list(ring.values())
    first.turns = max(6, min(40, int(seconds / pace)))
    Interleaver().run(members)
    for name, member in ring.items():
        ratio = math.exp(ratios.round_log_ratio(tuple(first.samples), tuple(member.samples))[0])
        times[name] = ratio * statistics.median(first.samples)
    return times


def on_device(call: Call, wall_seconds: float) -> float:
    """A GPU's own time for a call: it spins until the host has queued all of the work."""
    times = (gpu.seconds_alone(call, 3e-3 + min(2 * wall_seconds, 0.01)) for _ in range(5))
    # A call that waits for the device has no time apart from the host's.
    return statistics.median(seconds or wall_seconds for seconds in times)


class Score:
    """One contender against the fastest of the others, case after case."""

    def __init__(self, device: Device, ours: str) -> None:
        self._device, self._ours = device, ours
        self._ratios: dict[str, list[float]] = {}
        self.profile_names = ("on one thread", "device alone") * (device.name == "cuda")

    def cells(self, name: str, times: Mapping[str, float]) -> list[str]:
        """Our time, the fastest peer's with its name, and their ratio, which is kept."""
        peer = min((other for other in times if other != self._ours), key=times.__getitem__)
        ratio = times[peer] / times[self._ours]
        self._ratios.setdefault(name, []).append(ratio)
        return [ms(times[self._ours]), f"{ms(times[peer])} {peer}", f"{ratio:.2f}"]

    def profile(self, calls: Mapping[str, Call], times: Mapping[str, float]) -> list[str]:
        """A GPU's race again: with no handing over to autograd's thread, and with no host."""
        if not self.profile_names:
            return []
        with torch.autograd.set_multithreading_enabled(False):
            one_thread = race(self._device, calls)
        alone = {name: on_device(call, times[name]) for name, call in calls.items()}
        return [
            "{} / {} = {}".format(*self.cells(name, found))
            for name, found in zip(self.profile_names, (one_thread, alone))
        ]

    def summarise(self) -> None:
        print()
        for name, found in self._ratios.items():
            summary(name, found)


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def line(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def row(*cells: object) -> None:
    print(line(*cells), flush=True)


def ms(seconds: float) -> str:
    return f"{float(f'{seconds * 1e3:.3g}'):g}"


def summary(name: str, factors: Iterable[float]) -> None:
    found = list(factors)
    print(
        f"{name}: geometric mean {statistics.geometric_mean(found):.2f}×, worst {min(found):.2f}×"
    )
