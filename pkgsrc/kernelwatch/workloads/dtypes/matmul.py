"""The product of two square matrices, with TF32 apart from true float32."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from kernelwatch.measure import compat
from kernelwatch.workloads.checked_calls import WITH_ROUNDING, CheckedCall, CheckedCase
from kernelwatch.workloads.dtypes import data

SIZES = (256, 2048)
# float32's limit is under TF32's error, so that one cannot pass for the other.
LIMITS = {"float64": 1e-12, "float32": 5e-5, "tf32": 5e-3, "float16": 2e-2, "bfloat16": 1e-1}


@dataclass(frozen=True)
class MatmulCase(CheckedCase):
    size: int
    arithmetic: str

    metrics = WITH_ROUNDING

    @property
    def preset(self) -> str | None:
        if (self.device, self.arithmetic) == ("cpu", "tf32"):
            return None
        if self.size > 256:
            return "full"
        return "quick" if self.arithmetic == "float32" else "default"

    def kernel(self) -> CheckedCall:
        return square_product(self.device, self.size, self.arithmetic)


def square_product(device: str, size: int, arithmetic: str) -> CheckedCall:
    compat.allow_tf32(arithmetic == "tf32")
    shape, dtype = (size, size), data.torch_dtype(arithmetic)
    a, b = (data.tensor(seed, shape, dtype, device) for seed in (1, 2))

    def unrounded() -> Tensor:
        return _exact(*(data.tensor(seed, shape, torch.float64, "cpu") for seed in (1, 2)))

    return CheckedCall(
        lambda: a @ b,
        expected=lambda: _exact(a, b).to(device),
        unrounded=unrounded,
        limit=LIMITS[arithmetic],
        dtype=torch.float16 if arithmetic == "tf32" else dtype,  # the same mantissa
        bytes=3 * a.numel() * a.element_size(),
        operations=2 * size**3,
        details={"arithmetic": arithmetic, "matmul": True},
    )


def _exact(a: Tensor, b: Tensor) -> Tensor:
    """By NumPy, which brings its own BLAS."""
    return torch.from_numpy(a.double().cpu().numpy() @ b.double().cpu().numpy())
