"""What each rank does, on one machine or on many."""

from __future__ import annotations

import dataclasses
import datetime
import os
import statistics
import time

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from kernelwatch.measure import accuracy, devices, interleaved, meters, settings
from kernelwatch.measure.record import Reading, time_reading
from kernelwatch.measure.serving import request

DTYPES = ("int64", "float32")
SHAPES = {"1x1024": (1, 1024), "1024x8192": (1024, 8192)}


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
    readings = _measure(device, own, total)
    _leave()
    size = own.numel() * own.element_size()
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


def _measure(device: devices.Device, own: Tensor, total: Tensor) -> dict[str, Reading]:
    buffer = own.contiguous().clone()

    def reduce() -> None:
        dist.all_reduce(buffer)

    def verify() -> accuracy.Error:
        return accuracy.verify(f"the sum on rank {dist.get_rank()}", buffer, total, 0)

    def timed() -> float:
        buffer.copy_(own)
        dist.barrier()
        seconds = device.seconds(reduce)
        dist.barrier()  # or a quick rank's check would take the core of one that is still timed
        if not torch.equal(buffer, total):
            verify()
        return seconds

    def as_rank_0_says(reply: int) -> int:
        message = torch.tensor([reply], device=own.device)
        dist.broadcast(message, 0)
        return int(message)

    readings = {"first_call_time": _worst(Reading(timed()), own.device)}
    if request.wanted("relative_error", "mean_squared_error"):
        readings.update(verify().readings(own.dtype))
    if request.wanted("peak_memory", "held_memory"):
        for name, reading in zip(("peak_memory", "held_memory"), meters.memory(device, reduce)):
            readings[name] = _worst(reading, own.device)
    turns = interleaved.take_turns(timed, cores=device.cores, agree=as_rank_0_says)
    each = _gather(turns.samples, own.device)
    slowest = time_reading([max(call) for call in zip(*each)])
    readings["time"] = slowest.with_details(
        ranks=list(map(statistics.median, each)), **turns.details
    )
    return readings


def _gather(numbers: list[float], device: torch.device) -> list[list[float]]:
    own = torch.tensor(numbers, dtype=torch.float64, device=device)
    everyone = [torch.empty_like(own) for _ in range(dist.get_world_size())]
    dist.all_gather(everyone, own)
    return [row.tolist() for row in everyone]


def _worst(reading: Reading, device: torch.device) -> Reading:
    """A collective is as slow as its slowest rank. Each rank's own figure goes in the details."""
    if reading.value is None:
        return reading
    values = [value for (value,) in _gather([reading.value], device)]
    return dataclasses.replace(reading, value=max(values)).with_details(ranks=values)
