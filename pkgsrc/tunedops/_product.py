"""A plan's weighted sum under autograd."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tunedops import _passes
from tunedops._plan import Plan
from tunedops._side import Side


def product(plan: Plan, values: Tensor | None, dense: Tensor) -> Tensor:
    if torch.is_grad_enabled() and (
        dense.requires_grad or (values is not None and values.requires_grad)
    ):
        out: Tensor = _apply_product(plan._rows, plan._columns, values, dense)
        return out
    return _passes.product(plan._rows, values, dense)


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
