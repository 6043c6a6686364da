"""The segmented matmul: each target's sum of its sources' features times their relations' matrices.

Features are (nodes, heads, channels), and matrices are (relations, heads, inputs, outputs).
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tunedops.backends import composed, segments
from tunedops.backends.sorting import sorted_by_relation
from tunedops.graphs.recent import remembered
from tunedops.graphs.relations import RelationalEdges, RelationSizes, Segments
from tunedops.operators import modes, tracing
from tunedops.operators.definition import composed_gradients, no_gradients
from tunedops.tuning.schedule import accumulator


def resolve(
    edge_index: Tensor, edge_type: Tensor, sizes: RelationSizes, is_mean: bool
) -> RelationalEdges:
    """A caller's indices, checked and sorted, in eager or in compiled code."""
    if not modes.is_compiling():
        return _checked_and_sorted(edge_index, edge_type, sizes, is_mean)
    tensors = torch.ops.tunedops.sort_by_relation(edge_index, edge_type, *sizes, is_mean)
    return RelationalEdges(Segments(*tensors[:4]), Segments(*tensors[4:]))


def _checked_and_sorted(
    edge_index: Tensor, edge_type: Tensor, sizes: RelationSizes, is_mean: bool
) -> RelationalEdges:
    """A GPU sorts them in each call, since to compare them with earlier ones is to wait for it."""
    if edge_index.is_cuda:
        return sorted_by_relation(edge_index, edge_type, sizes, is_mean)

    def make(*copies: Tensor) -> RelationalEdges:
        with torch.inference_mode(False):  # so that a training step can use it
            return sorted_by_relation(copies[0], copies[1], sizes, is_mean)

    return remembered(edge_index, (sizes, is_mean), [edge_index, edge_type], make)


def segmented_product(
    graph: RelationalEdges, height: int, dense: Tensor, matrices: Tensor
) -> Tensor:
    """On checked operands of one dtype."""
    dtype, wide = dense.dtype, accumulator(dense.dtype)
    dense, matrices = dense.to(wide), matrices.to(wide)
    out: Tensor
    if modes.is_compiling():
        tensors = [*graph.by_target, *graph.by_source]
        out = torch.ops.tunedops.segmented_product(dense, matrices, height, *tensors)
    else:
        out = _SegmentedProduct.apply(dense, matrices, height, graph)
    return out.to(dtype)


class _SegmentedProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, dense: Tensor, matrices: Tensor, height: int, graph: RelationalEdges
    ) -> Tensor:
        context.set_materialize_grads(False)
        context.graph = graph
        context.save_for_backward(dense, matrices)
        return segments.product(graph.by_target, height, dense, matrices)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        (grad_output,), (by_target, by_source) = gradients, context.graph
        if grad_output is None:
            return no_gradients(context)
        dense, matrices = context.saved_tensors
        needs = context.needs_input_grad[:2]
        if torch.is_grad_enabled() or not modes.is_plain(grad_output):
            found = composed_gradients(
                lambda *own: composed.segmented_product(by_target, len(grad_output), *own),
                (dense, matrices),
                needs,
                grad_output,
            )
            return (*found, None, None)
        of_dense = of_matrices = None
        if needs[0]:
            of_dense = segments.product(
                by_source, len(dense), grad_output, matrices.transpose(2, 3)
            )
        if needs[1]:
            of_matrices = segments.outer(by_target, dense, grad_output)
        return of_dense, of_matrices, None, None


# The same for torch's dispatcher, whose operators take and give nothing but tensors and numbers.


def _sort(edge_index: Tensor, edge_type: Tensor, *options: Any) -> list[Tensor]:
    """Copies, since compiled code may overwrite what it is given."""
    *sizes, is_mean = options
    graph = _checked_and_sorted(edge_index, edge_type, RelationSizes(*sizes), is_mean)
    ones = graph.by_target.rows.new_ones(edge_type.shape)
    tensors = (*graph.by_target, *graph.by_source)
    return [(ones if tensor is None else tensor).clone() for tensor in tensors]


def _sorted_shapes(edge_index: Tensor, edge_type: Tensor, *options: Any) -> list[Tensor]:
    nnz, relations = edge_type.shape[0], options[2]
    lengths = [relations + 1, nnz, nnz, nnz] * 2
    return [edge_index.new_empty(length, dtype=torch.int64) for length in lengths]


def _product(dense: Tensor, matrices: Tensor, height: int, *graph: Tensor) -> Tensor:
    return segments.product(Segments(*graph[:4]), height, dense, matrices)


def _product_shape(dense: Tensor, matrices: Tensor, height: int, *graph: Tensor) -> Tensor:
    return dense.new_empty((height, matrices.shape[1], matrices.shape[3]))


def _outer(dense: Tensor, grad_output: Tensor, *by_target: Tensor) -> Tensor:
    return segments.outer(Segments(*by_target), dense, grad_output)


def _outer_shape(dense: Tensor, grad_output: Tensor, offsets: Tensor, *_: Tensor) -> Tensor:
    return dense.new_empty((offsets.shape[0] - 1, *dense.shape[1:], grad_output.shape[2]))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    dense, matrices, _, *graph = inputs
    ctx.save_for_backward(dense, matrices, *graph)


def _gradients(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    dense, matrices, *graph = ctx.saved_tensors
    by_target, by_source = graph[:4], graph[4:]
    of_dense = of_matrices = None
    if ctx.needs_input_grad[0]:
        of_dense = torch.ops.tunedops.segmented_product(
            grad_output, matrices.transpose(2, 3), dense.shape[0], *by_source, *by_target
        )
    if ctx.needs_input_grad[1]:
        of_matrices = torch.ops.tunedops.segmented_outer(dense, grad_output, *by_target)
    return (of_dense, of_matrices, None, *[None] * len(graph))


def _schema_of_segments(prefix: str) -> str:
    return ", ".join(f"Tensor {prefix}_{field}" for field in Segments._fields)


tracing.define(
    "sort_by_relation",
    _sort,
    "(Tensor edge_index, Tensor edge_type, SymInt height, SymInt sources, SymInt relations,"
    " bool is_mean) -> Tensor[]",
    _sorted_shapes,
)
tracing.define(
    "segmented_outer",
    _outer,
    f"(Tensor dense, Tensor grad_output, {_schema_of_segments('target')}) -> Tensor",
    _outer_shape,
)
if _defined := tracing.define(
    "segmented_product",
    _product,
    f"(Tensor dense, Tensor matrices, SymInt height, {_schema_of_segments('target')},"
    f" {_schema_of_segments('source')}) -> Tensor",
    _product_shape,
):
    _defined.register_autograd(_gradients, setup_context=_save)
