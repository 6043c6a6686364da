"""The p-norm of the difference of two vectors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

import numpy as np
import torch
from torch import Tensor

from kernelwatch.measure import compat
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.measure.settings import ON_REQUEST
from kernelwatch.workloads.checked_calls import WITH_ROUNDING, CheckedCall, CheckedCase
from kernelwatch.workloads.dtypes import data

SIZES = ("1e6", "1e7", "1e8", "1e9")
# The relative error that each dtype is allowed. The site reads it from this source.
LIMITS = {"float64": 1e-9, "float32": 1e-2, "float16": 5e-2, "bfloat16": 5e-2}


def _numpy(a: Tensor, b: Tensor, p: int) -> Callable[[], Any]:
    if a.dtype == torch.bfloat16:
        raise NoNumber(Outcome.UNSUPPORTED, "NumPy has no bfloat16")
    np.seterr(over="ignore")  # it becomes the outcome
    left, right = a.numpy(), b.numpy()
    return lambda: np.asarray(np.linalg.norm(left - right, p))


def _pairwise_distance(a: Tensor, b: Tensor, p: int) -> Callable[[], Any]:
    left, right = a[None], b[None]
    return lambda: torch.nn.functional.pairwise_distance(left, right, p, eps=0.0)[0]


def _vector_norm(a: Tensor, b: Tensor, p: int) -> Callable[[], Any]:
    vector_norm = compat.require_torch("linalg.vector_norm")
    return lambda: vector_norm(a - b, p)


def _tunedops(a: Tensor, b: Tensor, p: int) -> Callable[[], Any]:
    distance = compat.require_tunedops(a.device, "distance").distance
    return lambda: distance(a, b, p)


METHODS = {
    "numpy": _numpy,
    "pairwise_distance": _pairwise_distance,
    "vector_norm": _vector_norm,
    "tunedops": _tunedops,
}
LIBRARIES = {"numpy": "numpy"}  # by method


@dataclass(frozen=True)
class DistanceCase(CheckedCase):
    size: str
    p: int
    dtype: str
    method: str

    metrics = WITH_ROUNDING

    @property
    def preset(self) -> str | None:
        if (self.device, self.method) == ("cuda", "numpy"):
            return None
        if (self.size, self.p) == ("1e6", 2):
            if self.dtype == "float32":
                return "quick"
            repeats_another = self.method in ("numpy", "vector_norm")
            return ON_REQUEST if repeats_another else "default"
        return ON_REQUEST if (self.size, self.p) in (("1e6", 5), ("1e7", 2)) else "full"

    def kernel(self) -> CheckedCall:
        count, dtype = int(float(self.size)), data.torch_dtype(self.dtype)
        vectors = 2 if self.method == "tunedops" else 3  # the others hold the difference too
        data.require_room(self.device, vectors * count, dtype)
        a, b = (data.tensor(seed, (count,), dtype, self.device) for seed in (1, 2))

        def exact(rounding: torch.dtype) -> Tensor:
            left, right = (data.block(seed).to(rounding).double().numpy() for seed in (1, 2))
            total = count // data.BLOCK * np.sum(np.abs(left - right) ** self.p)
            return torch.tensor(total ** (1 / self.p), dtype=torch.float64)

        return CheckedCall(
            METHODS[self.method](a, b, self.p),
            expected=lambda: exact(dtype),
            unrounded=lambda: exact(torch.float64),
            limit=LIMITS[self.dtype],
            dtype=dtype,
            bytes=2 * count * a.element_size(),
            operations=count * {2: 3, 5: 6}[self.p],
            details={"arithmetic": "float64" if self.dtype == "float64" else "float32"},
        )
