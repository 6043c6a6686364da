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

from kernelwatch.measure import accuracy, devices, interleaved, meters, metrics, settings
from kernelwatch.measure.record import Reading, time_reading
from kernelwatch.measure.serving import request

DTYPES = ("int64", "float32")
SHAPES = {"1x1024": (1, 1024), "1024x8192": (1024, 8192)}
TIME_NAME = metrics.ONLY_CALL.time.name


def contribution(rank: int, shape: str) -> np.ndarray:
    """Whole numbers, so that every order of summing is exact. They broadcast to the shape."""
    if shape == "1024x8192":
        return np.array(100 + rank)
    return np.random.RandomState(rank).randint(-1000, 1000, SHAPES[shape])


def run(device_name: str, shape: str, dtype_name: str, rendezvous: str) -> dict[str, Reading]:
    """Take part as the rank that the environment names. Every rank returns the same readings."""
    select_gpu(device_name)
    device = devices.open_device(device_name)
    # Later than the case's own limit; under torchrun it is what ends a hang.
    join(device_name, rendezvous, patience=settings.time_limit() + 5)
    ranks = dist.get_world_size()
    own, total = own_and_total(device_name, shape, dtype_name)
    readings = _measure(device, own, total)
    leave()
    size = own.numel() * own.element_size()
    readings[TIME_NAME] = readings[TIME_NAME].with_details(
        bytes=2 * (ranks - 1) * size // ranks,  # what each rank sends in a ring
        operations=(ranks - 1) * own.numel(),
        crosses_link=True,
    )
    return readings


def select_gpu(device_name: str) -> None:
    if device_name == "cuda" and torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))


def join(device_name: str, rendezvous: str, patience: float) -> None:
    """`patience` is the seconds for which a collective waits for the other ranks."""
    dist.init_process_group(
        "nccl" if device_name == "cuda" else "gloo",
        init_method=rendezvous,
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
        timeout=datetime.timedelta(seconds=patience),
    )


def own_and_total(device_name: str, shape: str, dtype_name: str) -> tuple[Tensor, Tensor]:
    """This rank's input, and the sum over all ranks."""

    def placed(array: object) -> Tensor:
        dtype = getattr(torch, dtype_name)
        return torch.as_tensor(array).to(device_name, dtype).expand(SHAPES[shape])

    total = sum(contribution(rank, shape) for rank in range(dist.get_world_size()))
    return placed(contribution(dist.get_rank(), shape)), placed(total)


def leave() -> None:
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

    name, first = meters.first_call(timed())
    readings = {name: _worst(first, own.device)}
    if request.wanted(*metrics.names(*metrics.ERRORS)):
        readings.update(verify().readings(own.dtype))
    for name, reading in meters.peak_and_held(device, reduce):
        readings[name] = _worst(reading, own.device)
    turns = interleaved.take_turns(timed, cores=device.cores, agree=as_rank_0_says)
    each = _gather(turns.samples, own.device)
    slowest = time_reading([max(call) for call in zip(*each)])
    readings[TIME_NAME] = slowest.with_details(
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
