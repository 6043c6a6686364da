"""Operators and graphs as `torch.compile`, `torch.export` and fake tensors see them."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from tunedops.backends import grouping
from tunedops.graphs import handles, inputs
from tunedops.graphs.plan import check_count, check_index_types
from tunedops.graphs.structure import Packed, Planned, Structure
from tunedops.operators import modes
from tunedops.operators.definition import GraphOperator, with_stand_ins

_GRAPH = "Tensor graph, SymInt height, SymInt sources, SymInt nnz"


class Traced(NamedTuple):
    tensor: Tensor  # that of a `Packed`, or a plan's handle
    height: int
    sources: int
    nnz: int


def define(name: str, function: Any, schema: str, shapes: Any) -> Any:
    if not modes.CAN_TRACE:
        return None
    defined = torch.library.custom_op(f"tunedops::{name}", function, mutates_args=(), schema=schema)
    defined.register_fake(shapes)
    return defined


def register(operator: GraphOperator) -> None:
    """Defines its two passes for torch's dispatcher, whose operators cannot return None."""
    count = len(operator.tensors)
    tensors = ", ".join(f"Tensor? {name}" for name in operator.tensors)
    arguments = ", ".join(filter(None, [tensors, operator.options]))

    def whole(out: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        return out, out.new_empty(0) if state is None else state

    def forward(*given: Any) -> tuple[Tensor, Tensor]:
        return whole(*operator.forward(_structure(*given[:4]), True, *given[4:]))

    def shapes(_: Tensor, height: int, __: int, nnz: int, *given: Any) -> tuple[Tensor, Tensor]:
        return whole(*operator.shapes(height, nnz, *given))

    def gradients(*given: Any) -> list[Tensor | None]:
        found = operator.backward(_structure(*given[:4]), *given[4:])
        return [gradient for gradient, is_needed in zip(found, given[4]) if is_needed]

    def gradient_shapes(*given: Any) -> list[Tensor]:
        sources, needs, grad_output = given[2], given[4], given[5]
        like = with_stand_ins(given[8 : 8 + count], needs, sources, grad_output)
        return [x.new_empty(x.shape) for x, wanted in zip(like, needs) if wanted and x is not None]

    def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.sizes, ctx.options = inputs[1:4], inputs[4 + count :]
        needs = ctx.needs_input_grad[4 : 4 + count]
        ctx.save_for_backward(inputs[0], *operator.saved(needs, output, *inputs[4:]))

    def backward(ctx: Any, grad_output: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        (graph, *saved), needs = ctx.saved_tensors, list(ctx.needs_input_grad[4 : 4 + count])
        found = iter(second(graph, *ctx.sizes, needs, grad_output, *saved, *ctx.options))
        return tuple(next(found) if is_needed else None for is_needed in ctx.needs_input_grad)

    first = define(operator.name, forward, f"({_GRAPH}, {arguments}) -> (Tensor, Tensor)", shapes)
    second = define(
        f"{operator.name}_backward",
        gradients,
        f"({_GRAPH}, bool[] needs, Tensor grad_output, Tensor? out, Tensor? state, {arguments})"
        " -> Tensor[]",
        gradient_shapes,
    )
    if first:
        first.register_autograd(backward, setup_context=save)


def _structure(tensor: Tensor, height: int, sources: int, nnz: int) -> Structure:
    if tensor.dtype == torch.int32:
        return Packed(tensor, height, sources, nnz)
    return Planned(*handles.redeem(tensor))


def _group(
    edge_index: Tensor, height: int, sources: int, loops: int | None, flipped: bool
) -> Tensor:
    """It keeps nothing on a GPU, so a CUDA graph may hold it. A compiler merges equal calls."""
    if edge_index.is_cuda:
        cols, rows = edge_index.unbind()[:: -1 if flipped else 1]
        check_index_types(rows, cols)
        check_count("the graph with its loops", len(rows) + (loops or 0))
        ends = (rows.long().contiguous(), cols.long().contiguous())
        return grouping.packed_on_gpu(*ends, (height, sources), loops).tensor
    edges = inputs.edges_from_index(edge_index, height, sources, flipped=flipped)
    return Packed.of(edges if loops is None else edges.with_loops(loops)).tensor


def _group_shape(index: Tensor, height: int, sources: int, loops: int | None, _: bool) -> Tensor:
    nnz = index.shape[1] + (0 if loops is None else loops)
    return index.new_empty(sum(Packed.parts(height, sources, nnz)), dtype=torch.int32)


define(
    "group",
    _group,
    "(Tensor edge_index, SymInt height, SymInt sources, SymInt? loops, bool flipped) -> Tensor",
    _group_shape,
)
