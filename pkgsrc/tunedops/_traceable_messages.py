"""The rowwise kernels as `torch.compile` and `torch.export` see them, from torch 2.4.

`graph` is an `edge_index`, or a plan's handle.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tunedops import _edges, _handles, _rowwise, _traceable
from tunedops._layout import Structure
from tunedops._messages import Planned
from tunedops._operands import EXTREMES
from tunedops._schedule import accumulator


def _structure(
    graph: Tensor, height: int, sources: int, loops: int | None = None, kept: Tensor | None = None
) -> Structure:
    if graph.dim() == 1:
        return Planned.of(*_handles.redeem(graph))
    # A plan numbers the edges after dropped loops in another way, which would move dropout's mask
    # if it were made between the two passes.
    edges = _edges.of_edge_index(graph, height, sources, may_plan=loops is None or kept is None)
    return edges if loops is None else edges.with_loops(loops)


def _reduce(
    graph: Tensor, height: int, values: Tensor | None, dense: Tensor, how: str
) -> tuple[Tensor, Tensor]:
    structure = _structure(graph, height, len(dense))
    out, ties = _rowwise.on(dense.device).reduce(structure, values, dense, how, True)
    # An operator cannot return None.
    return out, dense.new_empty(0, dtype=accumulator(dense.dtype)) if ties is None else ties


def _reduce_shapes(
    graph: Tensor, height: int, values: Tensor | None, dense: Tensor, how: str
) -> tuple[Tensor, Tensor]:
    out = dense.new_empty((height, *dense.shape[1:]))
    shape = out.shape if how in EXTREMES else (0,)
    return out, dense.new_empty(shape, dtype=accumulator(dense.dtype))


def _reduce_gradients(
    graph: Tensor, values: Tensor | None, dense: Tensor, *rest: Any
) -> tuple[Tensor, Tensor]:
    grad_output = rest[2]
    structure = _structure(graph, len(grad_output), len(dense))
    of_values, of_dense = _rowwise.on(dense.device).reduce_backward(structure, values, dense, *rest)
    return dense.new_empty(0) if of_values is None else of_values, of_dense


def _reduce_gradient_shapes(
    graph: Tensor, values: Tensor, dense: Tensor, *rest: Any
) -> tuple[Tensor, Tensor]:
    for_values = rest[-1]
    shape = values.shape if for_values else (0,)
    return dense.new_empty(shape), dense.new_empty(dense.shape)


def _save_reduce(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    graph, _, values, dense, ctx.how = inputs
    ctx.save_for_backward(graph, values, dense, *(output if ctx.how in EXTREMES else (None, None)))


def _reduce_backward(ctx: Any, grad_output: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    for_values = ctx.needs_input_grad[2]
    of_values, of_dense = torch.ops.tunedops.reduce_gradients(
        *ctx.saved_tensors, grad_output, ctx.how, for_values
    )
    return None, None, of_values if for_values else None, of_dense, None


def _attend(
    graph: Tensor, loops: int | None, sources: Tensor, targets: Tensor, *rest: Any
) -> tuple[Tensor, Tensor]:
    dense, kept, slope, rescale = rest
    structure = _structure(graph, len(targets), len(sources), loops, kept)
    kernels = _rowwise.on(dense.device)
    return kernels.attend(structure, sources, targets, dense, kept, slope, rescale, True)


def _attend_shapes(
    graph: Tensor, loops: int | None, sources: Tensor, targets: Tensor, dense: Tensor, *rest: Any
) -> tuple[Tensor, Tensor]:
    height, summary = targets.shape[0], _rowwise.on(dense.device).summary_shape(*dense.shape[1:])
    summaries = dense.new_empty((height, *summary), dtype=accumulator(dense.dtype))
    return dense.new_empty((height, *dense.shape[1:])), summaries


def _attend_gradients(
    graph: Tensor, loops: int | None, sources: Tensor, summaries: Tensor, *rest: Any
) -> tuple[Tensor, Tensor, Tensor]:
    structure = _structure(graph, len(summaries), len(sources), loops, kept=rest[3])
    return _rowwise.on(sources.device).attend_backward(structure, sources, summaries, *rest)


def _attend_gradient_shapes(
    graph: Tensor, loops: int | None, sources: Tensor, summaries: Tensor, dense: Tensor, *rest: Any
) -> tuple[Tensor, Tensor, Tensor]:
    of_targets = sources.new_empty((summaries.shape[0], sources.shape[1]))
    return sources.new_empty(sources.shape), of_targets, dense.new_empty(dense.shape)


def _save_attend(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    graph, ctx.loops, sources, _, dense, kept, *ctx.options = inputs
    out, summaries = output
    ctx.save_for_backward(graph, sources, summaries, dense, out, kept)


def _attend_backward(ctx: Any, grad_output: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    graph, *operands, kept = ctx.saved_tensors
    found = torch.ops.tunedops.attend_gradients(
        graph, ctx.loops, *operands, grad_output, kept, *ctx.options
    )
    return (None, None, *found, None, None, None)


if _traceable.SUPPORTED:
    _OPTIONS = "Tensor? kept, float slope, float rescale"
    _operator = _traceable.define(
        "reduce",
        _reduce,
        "(Tensor graph, SymInt height, Tensor? values, Tensor dense, str how) -> (Tensor, Tensor)",
    )
    _operator.register_fake(_reduce_shapes)
    _operator.register_autograd(_reduce_backward, setup_context=_save_reduce)
    _traceable.define(
        "reduce_gradients",
        _reduce_gradients,
        "(Tensor graph, Tensor? values, Tensor dense, Tensor? out, Tensor? ties,"
        " Tensor grad_output, str how, bool for_values) -> (Tensor, Tensor)",
    ).register_fake(_reduce_gradient_shapes)
    _operator = _traceable.define(
        "attend",
        _attend,
        f"(Tensor graph, SymInt? loops, Tensor sources, Tensor targets, Tensor dense, {_OPTIONS})"
        " -> (Tensor, Tensor)",
    )
    _operator.register_fake(_attend_shapes)
    _operator.register_autograd(_attend_backward, setup_context=_save_attend)
    _traceable.define(
        "attend_gradients",
        _attend_gradients,
        "(Tensor graph, SymInt? loops, Tensor sources, Tensor summaries, Tensor dense, Tensor out,"
        f" Tensor grad_output, {_OPTIONS}) -> (Tensor, Tensor, Tensor)",
    ).register_fake(_attend_gradient_shapes)
