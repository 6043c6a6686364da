"""The differentiable product."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tunedops import _passes, _traceable
from tunedops._operands import FLOATS, autocast, check_operand, may_autocast
from tunedops._plan import Plan
from tunedops._side import Side

_PLAIN_TENSORS, _STRIDED = (Tensor, torch.nn.Parameter), torch.strided


def spmm(plan: Plan, values: Tensor | None, dense: Tensor) -> Tensor:
    """A @ dense. `values` follows the edges given to `plan`; None stands for all ones."""
    compiling = _traceable.is_compiling()
    if compiling or may_autocast() or not _surely_fit(plan, values, dense):
        _check(plan, values, dense)
        values, dense = autocast(values, dense)
        if values is not None and values.dtype != dense.dtype:
            raise TypeError(f"values is {values.dtype} and dense is {dense.dtype}")
        if compiling:
            return _traceable.product(plan._handle, plan.shape[0], values, dense)
    if torch.is_grad_enabled() and (
        dense.requires_grad or (values is not None and values.requires_grad)
    ):
        out: Tensor = _apply_product(plan._rows, plan._columns, values, dense)
        return out
    return _passes.product(plan._rows, values, dense)


def _surely_fit(plan: Plan, values: Tensor | None, dense: Tensor) -> bool:
    """`_check` for the usual call, without its messages and in a third of its time."""
    if type(plan) is not Plan or type(dense) not in _PLAIN_TENSORS:
        return False
    shape, dtype = dense.shape, dense.dtype
    fit = len(shape) == 2 and shape[0] == plan.shape[1] and dtype in FLOATS
    return (fit and dense.layout is _STRIDED and dense.device == plan.device) and (
        values is None
        or (
            type(values) in _PLAIN_TENSORS
            and values.dtype is dtype
            and values.layout is _STRIDED
            and values.shape == (plan.nnz,)
            and values.device == plan.device
        )
    )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, rows: Side, columns: Side, values: Tensor | None, dense: Tensor
    ) -> Tensor:
        out = _passes.product(rows, values, dense)  # first, so that the device works meanwhile
        context.sides = rows, columns
        _, _, for_values, for_dense = context.needs_input_grad
        context.save_for_backward(values if for_dense else None, dense if for_values else None)
        return out

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (grad_output,) = gradients
        rows, columns = context.sides
        values, dense = context.saved_tensors
        for_values, for_dense = context.needs_input_grad[2:]
        if not torch.is_grad_enabled():
            return (
                None,
                None,
                *_passes.gradients(rows, columns, values, dense, grad_output, for_dense),
            )
        # The gradients are to be differentiated in turn, so they are two operators.
        return (
            None,
            None,
            _Sddmm.apply(rows, columns, grad_output, dense) if for_values else None,
            _Product.apply(columns, rows, values, grad_output) if for_dense else None,
        )


# Past the Python wrapper, which serves only `torch.func`, and on a small graph outlasts the kernel.
_apply_product = super(torch.autograd.Function, _Product).apply


class _Sddmm(torch.autograd.Function):
    """For each edge, its row of `left` times its column's row of `right`."""

    @staticmethod
    def forward(context: Any, rows: Side, columns: Side, left: Tensor, right: Tensor) -> Tensor:
        context.sides = rows, columns
        context.save_for_backward(left, right)
        return _passes.sddmm(rows, left, right)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (grad_output,) = gradients
        rows, columns = context.sides
        left, right = context.saved_tensors
        for_left, for_right = context.needs_input_grad[2:]
        return (
            None,
            None,
            _Product.apply(rows, columns, grad_output, right) if for_left else None,
            _Product.apply(columns, rows, grad_output, left) if for_right else None,
        )


def _check(plan: Plan, values: Tensor | None, dense: Tensor) -> None:
    if not isinstance(plan, Plan):
        raise TypeError(f"plan must come from tunedops.plan, not be a {type(plan).__name__}")
    check_operand("dense", dense, plan.device)
    if dense.dim() != 2 or dense.shape[0] != plan.shape[1]:
        raise ValueError(
            f"dense must have the shape ({plan.shape[1]}, width), not {tuple(dense.shape)}"
        )
    if values is not None:
        check_operand("values", values, plan.device)
        if values.shape != (plan.nnz,):
            raise ValueError(f"values must have the shape ({plan.nnz},), not {tuple(values.shape)}")
