"""The p-norm of a difference, in one pass."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from tunedops.backends import passes
from tunedops.backends.operands import FLOATS, check_operand
from tunedops.operators import modes, tracing
from tunedops.tuning.schedule import accumulator


def distance(a: Tensor, b: Tensor, p: float = 2) -> Tensor:
    """‖a − b‖ₚ along the last dimension, for any p > 0 up to infinity. No epsilon is added.

    The operands broadcast. No difference is stored, and sums are kept in float64.
    """
    if _are_plain_vectors(a, b) and p > 0:
        return passes.distance(a, b, float(p))
    check_operand("a", a)
    check_operand("b", b)
    if (a.dtype, a.device) != (b.dtype, b.device):
        raise TypeError(f"a is {a.dtype} on {a.device}, and b is {b.dtype} on {b.device}")
    if not p > 0:
        raise ValueError(f"p must be positive, not {p!r}")
    modes.refuse_transforms(a, b)
    if a.shape != b.shape:
        a, b = torch.broadcast_tensors(a, b)
    if not a.dim():
        raise ValueError("a and b need a last dimension")
    *batch, length = a.shape
    a, b = a.reshape(math.prod(batch), length), b.reshape(math.prod(batch), length)
    if torch.is_grad_enabled() and (a.requires_grad or b.requires_grad):
        out: Tensor = _Distance.apply(a, b, float(p))
    else:
        out = _between_rows(a, b, float(p))
    return out.view(batch)


def _are_plain_vectors(a: Tensor, b: Tensor) -> bool:
    """Then nothing need be reshaped or recorded, which would take as long as a pass over 50 MB."""
    return (
        not modes.is_traced(a)
        and not modes.is_transformed()
        and type(a) is type(b) is Tensor
        and a.layout is b.layout is torch.strided
        and a.dtype is b.dtype
        and a.dtype in FLOATS
        and a.dim() == 1
        and a.shape == b.shape
        and a.device == b.device
        and not (a.requires_grad or b.requires_grad)
    )


def _between_rows(a: Tensor, b: Tensor, p: float) -> Tensor:
    if modes.is_traced(a):
        out: Tensor = torch.ops.tunedops.distance(a, b, p)
        return out
    return passes.distance(a, b, p)


tracing.define(
    "distance",
    passes.distance,
    "(Tensor a, Tensor b, float p) -> Tensor",
    lambda a, b, p: a.new_empty(a.shape[0]),
)


class _Distance(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor, p: float) -> Tensor:
        out = _between_rows(a, b, p)
        context.p = p
        context.save_for_backward(a, b, out)
        return out

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        """In plain torch. Where the operands are equal the gradient is 0, as torch's is."""
        a, b, out = context.saved_tensors
        wide = accumulator(a.dtype)
        difference = a.to(wide) - b.to(wide)
        size = difference.abs()
        if context.p == math.inf:
            slope = (size == size.amax(1, keepdim=True)).to(wide)
            slope = slope / slope.sum(1, keepdim=True)
        else:
            norm = out.to(wide)[:, None]
            share = size / norm.masked_fill(norm == 0, 1)
            slope = share.masked_fill(size == 0, 1) ** (context.p - 1)
        of_a = (difference.sign() * slope * gradients[0][:, None]).to(a.dtype)
        of_b = -of_a if context.needs_input_grad[1] else None
        return of_a, of_b, None
