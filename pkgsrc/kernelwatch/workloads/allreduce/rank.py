"""What each rank does, on one machine or on many."""

from __future__ import annotations

import dataclasses
import datetime
import os
import statistics
import time
from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from kernelwatch.measure import accuracy, devices, meters, settings
from kernelwatch.measure.record import Outcome, Reading

DTYPES = ("int64", "float32")
SHAPES = {"1x1024": (1, 1024), "1024x8192": (1024, 8192)}
_CALLS = 10


@dataclass(frozen=True)
class _Report:
    first: float
    peak: float  # negative where the kernel cannot tell
    held: float
    samples: list[float]


def contribution(rank: int, shape: str) -> np.ndarray:
    """Whole numbers, so that every order of summing is exact. They broadcast to the shape."""
    if shape == "1024x8192":
        return np.array(100 + rank)
    return np.random.RandomState(rank).randint(-1000, 1000, SHAPES[shape])


def run(device_name: str, shape: str, dtype_name: str, rendezvous: str) -> dict[str, Reading]:
    """Take part as the rank that the environment names. Every rank returns the same readings."""
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if device_name == "cuda" and torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    device = devices.open_device(device_name)
    dist.init_process_group(
        "nccl" if device_name == "cuda" else "gloo",
        init_method=rendezvous,
        rank=rank,
        world_size=ranks,
        # Later than the case's own limit; under torchrun it is what ends a hang.
        timeout=datetime.timedelta(seconds=settings.time_limit() + 5),
    )
    dtype = getattr(torch, dtype_name)
    own, total = (
        torch.as_tensor(array).to(device_name, dtype).expand(SHAPES[shape])
        for array in (contribution(rank, shape), sum(contribution(r, shape) for r in range(ranks)))
    )
    report, error = _measure(device, own, total)
    reports = _gather(report, ranks, device_name)
    _leave()
    size = own.numel() * own.element_size()
    readings = {**_summarise(reports, device.memory_floor), **dict(error.readings(dtype))}
    readings["time"] = readings["time"].with_details(
        bytes=2 * (ranks - 1) * size // ranks,  # what each rank sends in a ring
        operations=(ranks - 1) * own.numel(),
        crosses_link=True,
    )
    return readings


def _leave() -> None:
    """In torch 2.2 to 2.5 at least, leaving straight after a collective can hang for good.

    It waits for gloo's threads while it holds the GIL, which they need to let go of their tensors.
    """
    dist.barrier()
    time.sleep(0.1)
    dist.destroy_process_group()


def _measure(device: devices.Device, own: Tensor, total: Tensor) -> tuple[_Report, accuracy.Error]:
    buffer = own.contiguous().clone()

    def reset() -> None:
        buffer.copy_(own)
        dist.barrier()

    def reduce() -> None:
        dist.all_reduce(buffer)

    def verify() -> accuracy.Error:
        return accuracy.verify(f"the sum on rank {dist.get_rank()}", buffer, total, 0)

    def timed() -> float:
        reset()
        seconds = device.seconds(reduce)
        dist.barrier()  # or a quick rank's check would take the core of one that is still timed
        if not torch.equal(buffer, total):
            verify()
        return seconds

    first = timed()
    error = verify()
    reset()
    peak = meters.peak_memory(device, reduce).value
    if peak is None:
        reduce()  # the other ranks may have made the call, and are waiting
    before = device.in_use()
    samples = [timed() for _ in range(1 if os.environ.get(settings.ONE_SAMPLE) else _CALLS)]
    held = max(device.in_use() - before, 0)
    return _Report(first, -1 if peak is None else peak, held, samples), error


def _gather(report: _Report, ranks: int, device_name: str) -> list[_Report]:
    *numbers, samples = dataclasses.astuple(report)
    own = torch.tensor([*numbers, *samples], dtype=torch.float64, device=device_name)
    everyone = [torch.empty_like(own) for _ in range(ranks)]
    dist.all_gather(everyone, own)
    return [_Report(row[0], row[1], row[2], row[3:]) for row in map(Tensor.tolist, everyone)]


def _summarise(reports: list[_Report], floor: float) -> dict[str, Reading]:
    """A collective is as slow as its slowest rank. Each rank's own figure goes in the details."""

    def worst(values: list[float], floor: float = 0) -> Reading:
        if min(values) < 0:
            return Reading(outcome=Outcome.UNSUPPORTED, reason=devices.NO_PEAK)
        return Reading(max(values), floor=floor, details={"ranks": values})

    slowest = [max(call) for call in zip(*(report.samples for report in reports))]
    medians = [statistics.median(report.samples) for report in reports]
    return {
        "first_call_time": worst([report.first for report in reports]),
        "time": meters.time_reading(slowest).with_details(ranks=medians),
        "peak_memory": worst([report.peak for report in reports], floor),
        "held_memory": worst([report.held for report in reports], floor),
    }
