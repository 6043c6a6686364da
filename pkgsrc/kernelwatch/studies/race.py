"""Interleaved timing, and Markdown tables."""

from __future__ import annotations

import random
import statistics
from typing import Iterable, Mapping

import torch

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
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times = []
    for _ in range(5):
        torch.cuda.synchronize()
        torch.cuda._sleep(int(2e9 * (3e-3 + min(2 * wall_seconds, 0.01))))  # cycles, roughly
        start.record()
        call()
        end.record()
        torch.cuda.synchronize()
        times.append(start.elapsed_time(end) / 1000)
    return float(statistics.median(times))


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
