"""The clock and the memory gauge of each kind of device."""

from __future__ import annotations

import gc
import time
from abc import ABC, abstractmethod
from typing import Callable

import torch

from kernelwatch.measure import allocations, compat, heap
from kernelwatch.measure.record import DEVICES, NO_CUDA, NoNumber, Outcome

NAMES = DEVICES
Call = Callable[[], object]


class Device(ABC):
    name: str
    sample_seconds: float  # quicker calls are batched up to this
    memory_floor: float  # bytes
    cores: int | None  # that a timing is bound to; None for all, and 0 to leave it unbound

    @abstractmethod
    def seconds(self, call: Call, number: int = 1, *, cold: bool = True) -> float:
        """The time a call takes, over `number` calls, its work on the device included.

        A GPU starts with its cache flushed, if it is to be `cold`.
        """

    @abstractmethod
    def peak_and_held(self, call: Call, further_calls: int) -> tuple[int, int]:
        """The most bytes that a call takes, with its result, and what further calls leave."""

    def peak(self, call: Call) -> int:
        return self.peak_and_held(call, 0)[0]


class Cpu(Device):
    name = "cpu"
    sample_seconds = 0.001
    memory_floor = 5e4  # under this, a call's bookkeeping is a large part of it
    cores = None

    def __init__(self) -> None:
        heap.fix_thresholds()

    def seconds(self, call: Call, number: int = 1, *, cold: bool = True) -> float:
        start = time.perf_counter()
        for _ in range(number):
            call()
        return (time.perf_counter() - start) / number

    def peak_and_held(self, call: Call, further_calls: int) -> tuple[int, int]:
        return allocations.peak_and_held(call, further_calls)


class Cuda(Device):
    name = "cuda"
    sample_seconds = 0.0  # every call gets its own cold cache
    memory_floor = 1e6
    cores = 2  # one for the caller, and one for autograd's thread and the driver's

    def __init__(self) -> None:
        if not torch.cuda.is_available():
            raise NoNumber(Outcome.UNSUPPORTED, NO_CUDA)
        compat.require_kernels_for_gpu()
        self._ballast = torch.zeros(compat.l2_bytes(), dtype=torch.float32, device="cuda")

    def flush_cache(self) -> None:
        # Read four times the L2's size. Writing would leave dirty lines for the call to evict.
        self._ballast.sum()
        # Wait, or the host's launch cost would hide behind that work.
        torch.cuda.synchronize()

    def seconds(self, call: Call, number: int = 1, *, cold: bool = True) -> float:
        """By the host's clock: an event would miss the work on other streams."""
        if cold:
            self.flush_cache()
        start = time.perf_counter()
        for _ in range(number):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / number

    def peak_and_held(self, call: Call, further_calls: int) -> tuple[int, int]:
        before = self._in_use()
        torch.cuda.reset_peak_memory_stats()
        call()
        after_first = self._in_use()
        peak = int(torch.cuda.max_memory_allocated()) - before
        for _ in range(further_calls):
            call()
        return peak, max(self._in_use() - after_first, 0)

    @staticmethod
    def _in_use() -> int:
        gc.collect()
        torch.cuda.synchronize()
        return int(torch.cuda.memory_allocated())


def open_device(name: str) -> Device:
    # Objects from the imports are never garbage; without this each collection takes 0.1 s.
    gc.freeze()
    return {"cpu": Cpu, "cuda": Cuda}[name]()
