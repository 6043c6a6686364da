"""The most that the machine gives through torch: bandwidth, and the matmul rate of each dtype."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import torch

from kernelwatch.measure import theoretical_peaks
from kernelwatch.workloads.checked_calls import CheckedCall, CheckedCase
from kernelwatch.workloads.dtypes import data, matmul
from kernelwatch.workloads.dtypes.copies import bytes_in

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
        if self.limit not in matmul.LIMITS:
            return _as_ceiling(self._stream(), self.device, "bandwidth")
        if self.device == "cpu" and self.limit in ("float16", "bfloat16"):
            side = _HALF_SIDE_ON_A_CPU
        else:
            side = _MATRIX_SIDE[self.device]
        product = matmul.square_product(self.device, side, self.limit)
        return _as_ceiling(product, self.device, self.limit)

    def _stream(self) -> CheckedCall:
        count, dtype = _ELEMENTS[self.device], torch.float64
        source = data.tensor(1, (count,), dtype, self.device)
        if self.limit == "copy":
            target = torch.zeros_like(source)
            return CheckedCall(
                lambda: target.copy_(source), lambda: source, 0, dtype, 2 * bytes_in(source)
            )
        total = torch.tensor(count // data.BLOCK * data.block(1).numpy().sum(), dtype=dtype)
        return CheckedCall(
            source.sum, lambda: total, 1e-9, dtype, bytes_in(source), operations=count
        )


def _as_ceiling(kernel: CheckedCall, device: str, ceiling: str) -> CheckedCall:
    """With the details by which reports find it. `ceiling` is "bandwidth" or an arithmetic."""
    if ceiling == "bandwidth":
        peak = theoretical_peaks.bytes_per_second(device)
    else:
        peak = theoretical_peaks.operations_per_second(device, ceiling)
    details = {**kernel.details, "ceiling": ceiling, "paper_peak": peak}
    return dataclasses.replace(kernel, details=details, unrounded=None)
