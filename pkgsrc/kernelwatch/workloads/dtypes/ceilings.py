"""The most that the machine gives through torch: bandwidth, and the matmul rate of each dtype."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import torch

from kernelwatch.measure import theoretical_peaks
from kernelwatch.workloads.checked_calls import CheckedCall, CheckedCase
from kernelwatch.workloads.dtypes import data, matmul
from kernelwatch.workloads.dtypes.copies import size_of

LIMITS = ("copy", "read", *matmul.LIMITS)

# Several times any cache, and enough work to fill the device.
_ELEMENTS = {"cpu": 50 * data.BLOCK, "cuda": 250 * data.BLOCK}
_MATRIX_SIDE = {"cpu": 1024, "cuda": 8192}
_HALF_SIDE_ON_A_CPU = 384  # without their instructions, a side of 1024 takes up to 20 s a call


@dataclass(frozen=True)
class CeilingCase(CheckedCase):
    limit: str

    @property
    def preset(self) -> str | None:
        return None if (self.device, self.limit) == ("cpu", "tf32") else "default"

    def kernel(self) -> CheckedCall:
        if self.limit in matmul.LIMITS:
            half_on_a_cpu = self.device == "cpu" and self.limit.endswith("16")
            side = _HALF_SIDE_ON_A_CPU if half_on_a_cpu else _MATRIX_SIDE[self.device]
            kernel = matmul.MatmulCase(self.device, side, self.limit).kernel()
            ceiling, peak = (
                self.limit,
                theoretical_peaks.operations_per_second(self.device, self.limit),
            )
        else:
            kernel, ceiling, peak = (
                self._stream(),
                "bandwidth",
                theoretical_peaks.bytes_per_second(self.device),
            )
        details = {**kernel.details, "ceiling": ceiling, "paper_peak": peak}
        return dataclasses.replace(kernel, details=details, unrounded=None)

    def _stream(self) -> CheckedCall:
        count, dtype = _ELEMENTS[self.device], torch.float64
        source = data.tensor(1, (count,), dtype, self.device)
        if self.limit == "copy":
            target = torch.zeros_like(source)
            return CheckedCall(
                lambda: target.copy_(source), lambda: source, 0, dtype, 2 * size_of(source)
            )
        total = torch.tensor(count // data.BLOCK * data.block(1).numpy().sum(), dtype=dtype)
        return CheckedCall(
            source.sum, lambda: total, 1e-9, dtype, size_of(source), operations=count
        )
