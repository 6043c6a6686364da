"""The part of a case that runs in a script for a bug report, and never in a benchmark.

`reporting/reproducers/` copies `run_script`, and all that it uses, out of the workloads. A script
has no kernelwatch and no memray, so it measures with the plain gauges here.
"""

from __future__ import annotations

import ctypes
import re
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Callable

import torch

from kernelwatch.measure import accuracy, compat, gpu, metrics
from kernelwatch.measure.metrics import Metric

Prepare = Callable[[], Callable[[], object]]  # draws the inputs, and returns the call


class ScriptedCase(ABC):
    """In a script, the case's parameters and `metric` are constants, and their `if`s are gone.

    So `metric` may be used only in the condition of an `if`, or be passed on to another method.
    No method's name may start with `time_`: asv would take the case's class for a benchmark.
    """

    device: str

    @abstractmethod
    def measured_call(self, metric: Metric) -> Callable[[], object]:
        """The call whose time or memory this metric is, on the inputs that were measured."""

    @abstractmethod
    def measured_error(self, metric: Metric) -> accuracy.Error:
        """The error that this metric reports, against the case's own reference."""

    def run_script(self, metric: Metric) -> None:
        print(f"torch {torch.__version__}: {self.script_figure(metric)}")

    def script_figure(self, metric: Metric) -> str:
        if metric.unit == "seconds":
            return self.script_time(metric, lambda: self.measured_call(metric))
        if metric.unit == "bytes":
            return self.script_memory(metric, lambda: self.measured_call(metric))
        if metric.unit == "breaks":
            self.measured_call(metric)()
            return f"{compat.graph_breaks()} graph breaks"
        error = self.measured_error(metric)
        if metric is metrics.MEAN_SQUARED_ERROR:
            return f"{error.mean_squared:.3g} is the mean squared error against float64"
        return f"{error.relative:.3g} is the relative error against float64"

    def script_time(self, metric: Metric, prepare: Prepare) -> str:
        call = prepare()
        if metric.is_first_call:
            return f"{self.seconds_a_call(call, 1) * 1e3:.3g} ms for the first call"
        call()
        if metric.needs_gpu:
            samples = [gpu.seconds_alone(call, wait=0.05) for _ in range(10)]
            return f"{min(filter(None, samples)) * 1e3:.4g} ms a call on the GPU alone"
        number = max(1, int(0.1 / self.seconds_a_call(call, 1)))
        seconds = min(self.seconds_a_call(call, number) for _ in range(5))
        return f"{seconds * 1e3:.4g} ms a call"

    def seconds_a_call(self, call: Callable[[], object], number: int) -> float:
        if self.device == "cuda":
            torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(number):
            call()
            if self.device == "cuda":
                torch.cuda.synchronize()
        return (time.perf_counter() - start) / number

    def script_memory(self, metric: Metric, prepare: Prepare) -> str:
        if self.device == "cuda":
            peak, held = _gpu_memory(prepare)
        else:
            peak, held = _cpu_memory(prepare)
        if metric.is_leak:
            return f"{held / 1e6:.2f} MB left by three calls"
        return f"{peak / 1e6:.2f} MB at the peak of a call"


def _gpu_memory(prepare: Prepare) -> tuple[int, int]:
    """The peak of one call, and what three calls leave behind."""
    call = prepare()
    call()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    peak = torch.cuda.max_memory_allocated() - before
    call()
    call()
    return peak, torch.cuda.memory_allocated() - before


def _cpu_memory(prepare: Prepare) -> tuple[int, int]:
    """The peak of one call, and what three calls leave behind, by the pages that are resident."""
    libc = ctypes.CDLL(None)
    libc.mallopt(-3, 2**14)  # M_MMAP_THRESHOLD: what is freed goes back to the kernel at once
    call = prepare()
    call()
    libc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    before = _resident("VmRSS")
    call()
    peak = _resident("VmHWM") - before
    call()
    call()
    return peak, _resident("VmRSS") - before


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])
