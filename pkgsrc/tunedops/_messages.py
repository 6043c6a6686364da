"""Reductions and attention under autograd, on the rowwise kernels or in plain torch."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, Sequence

import torch
from torch import Tensor

from tunedops import _composed, _rowwise
from tunedops._dispatch import kernels_for
from tunedops._fallback import Fallback
from tunedops._layout import Grouping, Structure
from tunedops._operands import EXTREMES
from tunedops._side import Side


class Planned(NamedTuple):
    """A plan's structure."""

    by_row: Grouping
    by_column: Grouping

    @classmethod
    def of(cls, rows: Side, columns: Side) -> Planned:
        return cls(rows.layout, columns.layout)


def reduce(graph: Structure, values: Tensor | None, dense: Tensor, how: str) -> Tensor:
    if not _has_kernels(dense.device):
        return _composed.reduce(graph.by_row, values, dense, how)
    if not needs_gradient(values, dense):
        return _rowwise.on(dense.device).reduce(graph, values, dense, how, False)[0]
    out: Tensor = _apply_reduce(graph, values, dense, how)
    return out


def attend(
    graph: Structure,
    source_scores: Tensor,
    target_scores: Tensor,
    dense: Tensor,
    kept: Tensor | None,
    slope: float,
    rescale: float,
) -> Tensor:
    operands = (source_scores, target_scores, dense, kept, slope, rescale)
    if not _has_kernels(dense.device):
        return _composed.attend(graph.by_row, *operands)
    if not needs_gradient(source_scores, target_scores, dense):
        return _rowwise.on(dense.device).attend(graph, *operands, False)[0]
    out: Tensor = _apply_attend(graph, *operands)
    return out


def needs_gradient(*operands: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in operands)


def _has_kernels(device: torch.device) -> bool:
    return not isinstance(kernels_for(device), Fallback)  # of which that call warns


class _Reduce(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, graph: Structure, values: Tensor | None, dense: Tensor, how: str
    ) -> Tensor:
        out, ties = _rowwise.on(dense.device).reduce(graph, values, dense, how, True)
        context.graph, context.how, context.dense_shape = graph, how, dense.shape
        if how in EXTREMES:
            context.save_for_backward(values, dense, out, ties)
        else:
            needed = dense if context.needs_input_grad[1] else None
            context.save_for_backward(values, needed, None, None)
        return out

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (grad_output,), (values, dense, out, ties) = gradients, context.saved_tensors
        graph, how, for_values = context.graph, context.how, context.needs_input_grad[1]
        if torch.is_grad_enabled():
            if dense is None:  # a sum's gradient does not depend on it
                dense = grad_output.new_zeros(context.dense_shape).requires_grad_()
            found = _differentiable_gradients(
                lambda v, x: _composed.reduce(graph.by_row, v, x, how), (values, dense), grad_output
            )
            return None, *found, None
        of_values, of_dense = _rowwise.on(grad_output.device).reduce_backward(
            graph, values, dense, out, ties, grad_output, how, for_values
        )
        return None, of_values, of_dense, None


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, graph: Structure, *operands: Any) -> Tensor:
        sources, targets, dense, kept, slope, rescale = operands
        kernels = _rowwise.on(dense.device)
        out, summaries = kernels.attend(graph, sources, targets, dense, kept, slope, rescale, True)
        context.graph, context.options = graph, (kept, slope, rescale)
        context.save_for_backward(sources, targets, dense, summaries, out)
        return out

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (grad_output,), (sources, targets, dense, summaries, out) = gradients, context.saved_tensors
        graph, options = context.graph, context.options
        found: Sequence[Tensor | None]
        if torch.is_grad_enabled():
            found = _differentiable_gradients(
                lambda *own: _composed.attend(graph.by_row, *own, *options),
                (sources, targets, dense),
                grad_output,
            )
        else:
            found = _rowwise.on(dense.device).attend_backward(
                graph, sources, summaries, dense, out, grad_output, *options
            )
        return (None, *found, None, None, None)


# Past the Python wrapper, as in _product.py.
_apply_reduce = super(torch.autograd.Function, _Reduce).apply
_apply_attend = super(torch.autograd.Function, _Attend).apply


def _differentiable_gradients(
    function: Callable[..., Tensor], operands: Sequence[Tensor | None], grad_output: Tensor
) -> list[Tensor | None]:
    # Views, since one operand may have been computed from another, or be the same tensor.
    own = [None if operand is None else operand.view_as(operand) for operand in operands]
    leaves = [operand for operand in own if operand is not None and operand.requires_grad]
    found = iter(torch.autograd.grad(function(*own), leaves, grad_output, create_graph=True))
    return [next(found) if one is not None and one.requires_grad else None for one in own]
