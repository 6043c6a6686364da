"""Checking and preparing the tensors that a kernel will read through raw pointers."""

from __future__ import annotations

from typing import Callable, NamedTuple

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
EXTREMES = {"max": 1, "min": -1}  # the sign under which each is a maximum

_PER_DEVICE_AUTOCAST = hasattr(torch, "get_autocast_dtype")  # from torch 2.4


class Pairs(NamedTuple):
    """Attention whose score needs both ends' features, which are (nodes, heads, channels).

    With a `vector` of (heads, channels), the score is vector · leaky_relu(key + query), `factor` is
    the slope, and the keys are the values. Otherwise it is factor · key · query.
    """

    keys: Tensor
    queries: Tensor
    values: Tensor | None
    vector: Tensor | None
    kept: Tensor | None  # dropout's mask, of (edges, heads)
    factor: float
    rescale: float  # of the weights that are kept

    @property
    def summed(self) -> Tensor:
        return self.keys if self.values is None else self.values


def check_operand(name: str, tensor: Tensor, device: torch.device | None = None) -> None:
    if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
        raise TypeError(f"{name} must be a strided tensor")
    if tensor.dtype not in FLOATS:
        raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, not {tensor.dtype}")
    if device is not None and tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device} and the graph is on {device}")


# The imaginary part of a conjugate holds its numbers negated, behind a flag.
is_negated: Callable[[Tensor], bool] = getattr(Tensor, "is_neg", lambda _: False)
may_autocast: Callable[[], bool] = getattr(torch._C, "_is_any_autocast_enabled", lambda: True)


def plain(tensor: Tensor) -> Tensor:
    return tensor.resolve_neg() if is_negated(tensor) else tensor


def contiguous(tensor: Tensor) -> Tensor:
    return plain(tensor).contiguous()


def contiguous_or_none(tensor: Tensor | None) -> Tensor | None:
    if tensor is None or (tensor.is_contiguous() and not is_negated(tensor)):
        return tensor
    return contiguous(tensor)


def heads_and_channels(dense: Tensor) -> tuple[int, int]:
    shape = dense.shape
    heads = shape[1] if len(shape) == 3 else 1
    return heads, shape[-1]


def autocast(values: Tensor | None, dense: Tensor) -> tuple[Tensor | None, Tensor]:
    """As torch does for a matmul: down to the autocast dtype, unless float64."""
    dtype = _autocast_dtype(dense.is_cuda)
    if dtype is None:
        return values, dense
    if values is not None and values.dtype != torch.float64:
        values = values.to(dtype)
    if dense.dtype != torch.float64:
        dense = dense.to(dtype)
    return values, dense


def _autocast_dtype(on_cuda: bool) -> torch.dtype | None:
    if _PER_DEVICE_AUTOCAST:
        kind = "cuda" if on_cuda else "cpu"
        return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
    if not hasattr(torch, "get_autocast_cpu_dtype"):  # before 1.10: CUDA only, float16 only
        return torch.float16 if on_cuda and torch.is_autocast_enabled() else None
    if on_cuda:
        return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None
    return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
