"""Interleaved timing, and Markdown tables."""

from __future__ import annotations

import random
import statistics
from typing import Iterable, Mapping

import torch

from kernelwatch.measure import gpu
from kernelwatch.measure.devices import Call, Device


def race(device: Device, calls: Mapping[str, Call], seconds: float = 0.6) -> dict[str, float]:
    """Each contender's median. Those over three times slower than the runner-up drop out early."""
    samples = {
        name: [device.seconds(call), device.seconds(call)][1:] for name, call in calls.items()
    }
    first = sorted(times[0] for times in samples.values())
    pace = first[min(1, len(first) - 1)]
    order = [name for name, times in samples.items() if times[0] <= 3 * pace]
    shuffler = random.Random(0)
    for _ in range(max(6, min(40, int(seconds / pace)))):
        shuffler.shuffle(order)
        for name in order:
            if pace < 0.02:
                calls[name]()  # the one before may have left another thread pool spinning
            samples[name].append(device.seconds(calls[name]))
    return {name: statistics.median(times) for name, times in samples.items()}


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
        for name, ratios in self._ratios.items():
            summary(name, ratios)


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def ms(seconds: float) -> str:
    return f"{float(f'{seconds * 1e3:.3g}'):g}"


def summary(name: str, ratios: Iterable[float]) -> None:
    found = list(ratios)
    print(
        f"{name}: geometric mean {statistics.geometric_mean(found):.2f}×, worst {min(found):.2f}×"
    )
