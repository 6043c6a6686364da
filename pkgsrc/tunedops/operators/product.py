"""A plan's weighted sum, by the shortest way: on a small graph the host's work is most of a call.

Its second derivatives are products too, and need no tensor of edges × features.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tunedops.backends import composed, passes
from tunedops.graphs.direction import Direction
from tunedops.graphs.plan import Plan
from tunedops.operators import modes


def product(plan: Plan, values: Tensor | None, dense: Tensor) -> Tensor:
    if torch.is_grad_enabled() and (
        dense.requires_grad or (values is not None and values.requires_grad)
    ):
        out: Tensor = _apply_product(plan._rows, plan._columns, values, dense)
        return out
    return passes.product(plan._rows, values, dense)


class _PlannedProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, rows: Direction, columns: Direction, values: Tensor | None, dense: Tensor
    ) -> Tensor:
        out = passes.product(rows, values, dense)  # first, so that the device works meanwhile
        context.directions = rows, columns
        _, _, for_values, for_dense = context.needs_input_grad
        context.save_for_backward(values if for_dense else None, dense if for_values else None)
        return out

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (grad_output,) = gradients
        rows, columns = context.directions
        values, dense = context.saved_tensors
        for_values, for_dense = context.needs_input_grad[2:]
        of_values = of_dense = None
        if not modes.is_plain(grad_output):
            if for_values:
                of_values = composed.sddmm(rows.layout, grad_output, dense)
            if for_dense:
                of_dense = composed.reduce(columns.layout, values, grad_output, "sum")
        elif torch.is_grad_enabled():  # they are to be differentiated in turn
            if for_values:
                of_values = _Sddmm.apply(rows, columns, grad_output, dense)
            if for_dense:
                of_dense = _PlannedProduct.apply(columns, rows, values, grad_output)
        else:
            of_values, of_dense = passes.gradients(
                rows, columns, values, dense, grad_output, for_dense
            )
        return None, None, of_values, of_dense


# Past the Python wrapper, which serves only `torch.func`, and on a small graph outlasts the kernel.
_apply_product = super(torch.autograd.Function, _PlannedProduct).apply


class _Sddmm(torch.autograd.Function):
    """For each edge, its row of `left` times its column's row of `right`."""

    @staticmethod
    def forward(
        context: Any, rows: Direction, columns: Direction, left: Tensor, right: Tensor
    ) -> Tensor:
        context.directions = rows, columns
        context.save_for_backward(left, right)
        return passes.sddmm(rows, left, right)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (grad_output,) = gradients
        rows, columns = context.directions
        left, right = context.saved_tensors
        for_left, for_right = context.needs_input_grad[2:]
        return (
            None,
            None,
            _times(rows, columns, grad_output, right) if for_left else None,
            _times(columns, rows, grad_output, left) if for_right else None,
        )


def _times(rows: Direction, columns: Direction, gradient: Tensor, dense: Tensor) -> Tensor:
    if not modes.is_plain(gradient):
        return composed.reduce(rows.layout, gradient, dense, "sum")
    out: Tensor = _PlannedProduct.apply(rows, columns, gradient, dense)
    return out
