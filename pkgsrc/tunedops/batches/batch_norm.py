"""Batch norm whose statistics leave the padding out. A padded row gives the bias."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tunedops.batches.axes import PaddedAxis


class Running(NamedTuple):
    mean: Tensor | None
    variance: Tensor | None
    momentum: float


def batch_norm(
    axis: PaddedAxis,
    x: Tensor,
    running: Running,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    *,
    is_differentiated_twice: bool,
) -> Tensor:
    """In training, of a matrix whose rows lie along the axis."""
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    weight = x.new_ones(x.shape[1], dtype=dtype) if weight is None else weight.to(dtype)
    bias = x.new_zeros(x.shape[1], dtype=dtype) if bias is None else bias.to(dtype)
    suits_kernels = x.is_cuda and dtype == torch.float32 and x.numel() < 2**30
    if suits_kernels and not is_differentiated_twice and _has_kernels(x.device):
        vectors = weight.contiguous(), bias.contiguous()
        out: Tensor = _OnKernels.apply(x.contiguous(), *vectors, axis.is_real, running, eps)
        return out
    return _composed(axis, x.to(dtype), running, weight, bias, eps).to(x.dtype)


def _composed(
    axis: PaddedAxis, x: Tensor, running: Running, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    is_real, count = axis.mask(x, 0), axis.count.clamp(min=1)
    mean = torch.where(is_real, x, 0).sum(0) / count
    centred = torch.where(is_real, x - mean, 0)
    squares = centred.square().sum(0)
    if running.mean is not None and running.variance is not None:
        with torch.no_grad():
            unbiased = squares / (count - 1).clamp(min=1)
            running.mean.lerp_(mean.to(running.mean.dtype), running.momentum)
            running.variance.lerp_(unbiased.to(running.variance.dtype), running.momentum)
    return torch.addcmul(bias, centred, weight * (squares / count + eps).rsqrt())


@functools.lru_cache(maxsize=None)
def _has_kernels(device: torch.device) -> bool:
    """Triton may be missing, or lack a C compiler, or not know the card."""
    x, is_real = torch.ones(2, 16, device=device), torch.ones(2, dtype=torch.bool, device=device)
    try:
        _OnKernels.apply(x, x[0], x[0], is_real, Running(None, None, 0.0), 1.0)
    except Exception:
        return False
    return True


def _launch(name: str, x: Tensor, *operands: Any) -> None:
    from tunedops.batches import batch_norm_kernels as kernels

    grid = (kernels.PARTS.value, -(-x.shape[1] // kernels.CHANNELS.value))
    getattr(kernels, name)[grid](x, *operands, *x.shape)


def _room_for_parts(x: Tensor) -> Tensor:
    from tunedops.batches.batch_norm_kernels import PARTS

    return x.new_empty((3, PARTS.value, x.shape[1]), dtype=torch.float32)


class _OnKernels(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        is_real: Tensor,
        running: Running,
        eps: float,
    ) -> Tensor:
        parts, saved, out = (
            _room_for_parts(x),
            weight.new_empty((3, len(weight))),
            x.new_empty(x.shape),
        )
        _launch("moments", x, is_real, parts)
        updated = (running.mean, running.variance, float(running.momentum))
        _launch("normalise", x, is_real, parts, weight, bias, out, saved, *updated, float(eps))
        context.save_for_backward(x, is_real, saved, weight)
        return out

    @staticmethod
    def backward(context: Any, *of_output: Tensor) -> tuple[Tensor | None, ...]:
        x, is_real, saved, weight = context.saved_tensors
        operands = (is_real, of_output[0].contiguous(), saved, _room_for_parts(x))
        gradients = torch.empty_like(x), torch.empty_like(weight), torch.empty_like(weight)
        _launch("gradient_sums", x, *operands)
        _launch("gradients", x, *operands, weight, *gradients)
        return (*gradients, None, None, None)
