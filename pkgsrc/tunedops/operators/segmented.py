"""The segmented matmul: each target's sum of its sources' features times their relations' matrices.

Features are (nodes, heads, channels), and matrices are (relations, heads, inputs, outputs).
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tunedops.backends import composed, segments
from tunedops.graphs.recent import remembered
from tunedops.graphs.relations import RelationalEdges, RelationSizes, Segments, sorted_by_relation
from tunedops.operators import modes, tracing
from tunedops.operators.definition import composed_gradients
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
    """From a caller's indices. A GPU sorts them in each call, since to compare them is to wait."""

    def make(edge_index: Tensor, edge_type: Tensor) -> RelationalEdges:
        assert_within(edge_index[0], sizes.sources, "edge_index")
        assert_within(edge_index[1], sizes.height, "edge_index")
        assert_within(edge_type, sizes.relations, "edge_type")
        return sorted_by_relation(edge_index.long(), edge_type.long(), sizes, is_mean)

    def make_to_keep(edge_index: Tensor, edge_type: Tensor) -> RelationalEdges:
        with torch.inference_mode(False):  # so that a training step can use it
            return make(edge_index, edge_type)

    if edge_index.is_cuda:
        return make(edge_index, edge_type)
    return remembered(edge_index, (sizes, is_mean), [edge_index, edge_type], make_to_keep)


def assert_within(index: Tensor, bound: int, name: str) -> None:
    """On a GPU it stops the device, as torch's own indexing does, and does not wait for it."""
    is_inside = ((index >= 0) & (index < bound)).all()
    if index.is_cuda or modes.is_compiling():
        message = f"tunedops: {name} holds an index that is negative or too large"
        if modes.CAN_TRACE:  # an older torch may take no message
            torch._assert_async(is_inside, message)
        else:
            torch._assert_async(is_inside)
    elif not is_inside:
        outside = index[(index < 0) | (index >= bound)][0]
        raise IndexError(f"{name} holds {int(outside)}, which is not from 0 to {bound - 1}")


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
        context.graph = graph
        context.save_for_backward(dense, matrices)
        return segments.product(graph.by_target, height, dense, matrices)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (grad_output,), (by_target, by_source) = gradients, context.graph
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
    return [(ones if part is None else part).clone() for way in graph for part in way]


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
