"""The clock and the memory gauge of each kind of device."""

from __future__ import annotations

import ctypes
import gc
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Callable

import torch

from kernelwatch.measure import compat, hardware
from kernelwatch.measure.record import DEVICES, NO_CUDA, NoNumber, Outcome

NAMES = DEVICES
NO_PEAK = "this kernel cannot reset a process's peak memory"
Call = Callable[[], object]


class Device(ABC):
    name: str
    sample_seconds: float  # quicker calls are batched up to this
    memory_floor: float  # bytes

    @abstractmethod
    def seconds(self, call: Call, number: int = 1) -> float:
        """The time a call takes, over `number` calls, its work on the device included."""

    @abstractmethod
    def in_use(self) -> int:
        """Bytes that are allocated and not free for reuse."""

    @abstractmethod
    def peak(self, call: Call) -> int:
        """The most that a call adds to the bytes in use, its result included."""


class Cpu(Device):
    name = "cpu"
    sample_seconds = 0.005
    memory_floor = 8e6  # the kernel counts pages in batches; that jitter is under 5% of this

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._libc.malloc.restype = ctypes.c_void_p
        self._map_blocks_from(_SETTLED_THRESHOLD)

    def seconds(self, call: Call, number: int = 1) -> float:
        start = time.perf_counter()
        for _ in range(number):
            call()
        return (time.perf_counter() - start) / number

    def in_use(self) -> int:
        gc.collect()
        self._libc.malloc_trim(0)
        return hardware.proc_bytes("/proc/self/status", "VmRSS")

    def peak(self, call: Call) -> int:
        self._map_blocks_from(_EXACT_THRESHOLD)
        self.in_use()  # collects and trims, which can open more holes
        plugs = self._plug_holes()
        try:
            before = self.in_use()
            self._reset_high_water_mark()
            result = call()
            peak = hardware.proc_bytes("/proc/self/status", "VmHWM") - before
            del result
            return max(peak, 0)
        finally:
            for plug in plugs:
                self._libc.free(ctypes.c_void_p(plug))
            self._map_blocks_from(_SETTLED_THRESHOLD)

    def _plug_holes(self) -> list[int]:
        """Take the heap's large free blocks, without touching them.

        malloc would put temporaries there before it maps any, and they would stay resident when
        freed, and so add to the peak.
        """
        plugs: list[int] = []
        size = _SETTLED_THRESHOLD
        while size >= _EXACT_THRESHOLD and len(plugs) < _MOST_PLUGS:
            block = self._libc.malloc(ctypes.c_size_t(size))
            if block and not ctypes.c_size_t.from_address(block - 8).value & _IS_MMAPPED:
                plugs.append(block)
            else:
                self._libc.free(ctypes.c_void_p(block))
                size //= 2
        return plugs

    def _map_blocks_from(self, size: int) -> None:
        self._libc.mallopt(_M_MMAP_THRESHOLD, size)
        self._libc.mallopt(_M_TRIM_THRESHOLD, 2 * size)

    @staticmethod
    def _reset_high_water_mark() -> None:
        try:
            Path("/proc/self/clear_refs").write_text("5")
        except OSError:
            raise NoNumber(Outcome.UNSUPPORTED, NO_PEAK) from None


# glibc moves its thresholds with the sizes that a process has freed so far, which makes times
# and peaks depend on what ran before. Times are taken at the upper limit, where a long-running
# process settles. Peaks are taken with large blocks going straight back to the kernel.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_SETTLED_THRESHOLD = 32 * 2**20
_EXACT_THRESHOLD = 64 * 2**10
_IS_MMAPPED = 2  # a flag in the size word before each block
_MOST_PLUGS = 256  # another allocator than glibc's would never set that flag


class Cuda(Device):
    name = "cuda"
    sample_seconds = 0.0  # every call gets its own cold cache
    memory_floor = 1e6

    def __init__(self) -> None:
        if not torch.cuda.is_available():
            raise NoNumber(Outcome.UNSUPPORTED, NO_CUDA)
        self._ballast = torch.zeros(compat.l2_bytes(), dtype=torch.float32, device="cuda")
        self._start = torch.cuda.Event(enable_timing=True)
        self._end = torch.cuda.Event(enable_timing=True)

    def seconds(self, call: Call, number: int = 1) -> float:
        # Read four times the L2's size. Writing would leave dirty lines for the call to evict.
        self._ballast.sum()
        # Wait, or the host's launch cost would hide behind that work.
        torch.cuda.synchronize()
        self._start.record()
        for _ in range(number):
            call()
        self._end.record()
        torch.cuda.synchronize()
        return float(self._start.elapsed_time(self._end)) / 1000 / number

    def in_use(self) -> int:
        gc.collect()
        torch.cuda.synchronize()
        return int(torch.cuda.memory_allocated())

    def peak(self, call: Call) -> int:
        before = self.in_use()
        torch.cuda.reset_peak_memory_stats()
        call()
        torch.cuda.synchronize()
        return int(torch.cuda.max_memory_allocated()) - before


def open_device(name: str) -> Device:
    # Objects from the imports are never garbage; without this each collection takes 0.1 s.
    gc.freeze()
    return {"cpu": Cpu, "cuda": Cuda}[name]()
