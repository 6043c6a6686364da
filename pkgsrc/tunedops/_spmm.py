"""The differentiable product."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tunedops._dispatch import kernels_for
from tunedops._plan import Plan

_HALVES = (torch.float16, torch.bfloat16)


def spmm(plan: Plan, values: Tensor | None, dense: Tensor) -> Tensor:
    """A @ dense. `values` follows the edges given to `plan`; None stands for all ones."""
    _check(plan, values, dense)
    if dense.dtype in _HALVES:
        return spmm(plan, None if values is None else values.float(), dense.float()).to(dense.dtype)
    out: Tensor = _Product.apply(plan, values, dense)
    return out


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, plan: Plan, values: Tensor | None, dense: Tensor) -> Tensor:
        context.plan = plan
        context.save_for_backward(values, dense)
        values = None if values is None else values.contiguous()
        return kernels_for(dense.device).product(plan._rows, values, dense.contiguous())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (upstream,) = gradients
        values, dense = context.saved_tensors
        _, for_values, for_dense = context.needs_input_grad
        return (
            None,
            _Dots.apply(context.plan, upstream, dense) if for_values else None,
            _Product.apply(context.plan.transposed(), values, upstream) if for_dense else None,
        )


class _Dots(torch.autograd.Function):
    """For each edge, its row of `left` times its column's row of `right`."""

    @staticmethod
    def forward(context: Any, plan: Plan, left: Tensor, right: Tensor) -> Tensor:
        context.plan = plan
        context.save_for_backward(left, right)
        return kernels_for(left.device).dots(plan._rows, left.contiguous(), right.contiguous())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (upstream,) = gradients
        left, right = context.saved_tensors
        _, for_left, for_right = context.needs_input_grad
        return (
            None,
            _Product.apply(context.plan, upstream, right) if for_left else None,
            _Product.apply(context.plan.transposed(), upstream, left) if for_right else None,
        )


def _check(plan: Plan, values: Tensor | None, dense: Tensor) -> None:
    if not isinstance(plan, Plan):
        raise TypeError(f"plan must come from tunedops.plan, not be a {type(plan).__name__}")
    _check_operand("dense", dense, plan)
    if dense.dim() != 2 or len(dense) != plan.shape[1]:
        raise ValueError(
            f"dense must have the shape ({plan.shape[1]}, width), not {tuple(dense.shape)}"
        )
    if values is not None:
        _check_operand("values", values, plan)
        if values.shape != (plan.entries,):
            raise ValueError(
                f"values must have the shape ({plan.entries},), not {tuple(values.shape)}"
            )
        if values.dtype != dense.dtype:
            raise TypeError(f"values is {values.dtype} and dense is {dense.dtype}")


def _check_operand(name: str, tensor: Tensor, plan: Plan) -> None:
    if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
        raise TypeError(f"{name} must be a strided tensor")
    if tensor.dtype not in (torch.float32, torch.float64, *_HALVES):
        raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, not {tensor.dtype}")
    if tensor.device != plan.device:
        raise ValueError(f"{name} is on {tensor.device} and the plan is on {plan.device}")
