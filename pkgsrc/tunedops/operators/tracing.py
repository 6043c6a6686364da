"""Operators and graphs as `torch.compile`, `torch.export` and fake tensors see them."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tunedops.backends import grouping
from tunedops.graphs import handles, inputs
from tunedops.graphs.plan import check_count, check_index_types
from tunedops.graphs.structure import Packed, Planned, Structure, packed_copy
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
    """Defines its two passes for torch's dispatcher, whose operators cannot return None.

    Both begin with the fields of a `Traced`. The rest is as for the operator's own methods.
    """
    count = len(operator.tensors)
    own_tensors = slice(len(Traced._fields), len(Traced._fields) + count)

    def without_none(out: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        return out, (out.new_empty(0) if state is None else state)

    def forward(graph: Tensor, height: int, sources: int, nnz: int, *arguments: Any) -> Any:
        structure = _structure(graph, height, sources, nnz)
        return without_none(*operator.forward(structure, True, *arguments))

    def shapes(graph: Tensor, height: int, sources: int, nnz: int, *arguments: Any) -> Any:
        return without_none(*operator.shapes(height, nnz, *arguments))

    def gradients(
        graph: Tensor, height: int, sources: int, nnz: int, needs: list[bool], *saved: Any
    ) -> list[Tensor | None]:
        found = operator.backward(_structure(graph, height, sources, nnz), needs, *saved)
        return list(itertools.compress(found, needs))

    def gradient_shapes(
        graph: Tensor, height: int, sources: int, nnz: int, needs: list[bool], *saved: Any
    ) -> list[Tensor]:
        grad_output, _out, _state, *arguments = saved
        tensors = with_stand_ins(arguments[:count], needs, sources, grad_output)
        needed = itertools.compress(tensors, needs)
        return [tensor.new_empty(tensor.shape) for tensor in needed if tensor is not None]

    def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        graph, height, sources, nnz, *arguments = inputs
        ctx.sizes, ctx.options = (height, sources, nnz), arguments[count:]
        needs = ctx.needs_input_grad[own_tensors]
        ctx.save_for_backward(graph, *operator.saved(needs, output, *arguments))

    def backward(ctx: Any, grad_output: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        graph, *saved = ctx.saved_tensors
        needs = list(ctx.needs_input_grad[own_tensors])
        found = iter(backward_pass(graph, *ctx.sizes, needs, grad_output, *saved, *ctx.options))
        return tuple(next(found) if is_needed else None for is_needed in ctx.needs_input_grad)

    declared = [f"Tensor? {name}" for name in operator.tensors]
    if operator.options:
        declared.append(operator.options)
    arguments = ", ".join(declared)
    forward_schema = f"({_GRAPH}, {arguments}) -> (Tensor, Tensor)"
    backward_schema = (
        f"({_GRAPH}, bool[] needs, Tensor grad_output, Tensor? out, Tensor? state, {arguments})"
        " -> Tensor[]"
    )
    forward_pass = define(operator.name, forward, forward_schema, shapes)
    backward_pass = define(f"{operator.name}_backward", gradients, backward_schema, gradient_shapes)
    if forward_pass:
        forward_pass.register_autograd(backward, setup_context=save)


def _structure(tensor: Tensor, height: int, sources: int, nnz: int) -> Structure:
    if tensor.dtype == torch.int32:
        return Packed(tensor, height, sources, nnz)
    return Planned(*handles.redeem(tensor))


def _group(
    edge_index: Tensor, height: int, sources: int, loops: int | None, flipped: bool
) -> Tensor:
    """It keeps nothing on a GPU, so a CUDA graph may hold it. A compiler merges equal calls."""
    if edge_index.is_cuda:
        rows, cols = inputs.rows_and_cols(edge_index, flipped)
        check_index_types(rows, cols)
        check_count("the graph with its loops", len(rows) + (loops or 0))
        ends = (rows.long().contiguous(), cols.long().contiguous())
        return grouping.packed_on_gpu(*ends, (height, sources), loops).tensor
    edges = inputs.edges_from_index(edge_index, height, sources, flipped=flipped)
    if loops is not None:
        edges = edges.with_loops(loops)
    return packed_copy(edges).tensor


def _group_shape(index: Tensor, height: int, sources: int, loops: int | None, _: bool) -> Tensor:
    nnz = index.shape[1] + (0 if loops is None else loops)
    return index.new_empty(sum(Packed.parts(height, sources, nnz)), dtype=torch.int32)


define(
    "group",
    _group,
    "(Tensor edge_index, SymInt height, SymInt sources, SymInt? loops, bool flipped) -> Tensor",
    _group_shape,
)
