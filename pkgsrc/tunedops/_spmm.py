"""The differentiable product: its checks, and the choice of its kernels."""

from __future__ import annotations

from typing import Union

import torch
from torch import Tensor

from tunedops import _edges, _messages, _traceable
from tunedops import _traceable_messages as _traceable_messages  # it defines operators
from tunedops._edges import Edges
from tunedops._operands import EXTREMES, FLOATS, autocast, check_operand, may_autocast
from tunedops._plan import Plan
from tunedops._product import product

REDUCTIONS = ("sum", "mean", "max", "min")
_PLAIN_TENSORS, _STRIDED = (Tensor, torch.nn.Parameter), torch.strided

AnyGraph = Union[Plan, Edges, Tensor]  # the tensor is a checked edge_index


def spmm(plan: Plan, values: Tensor | None, dense: Tensor, reduce: str = "sum") -> Tensor:
    """A @ dense. `values` follows the edges given to `plan`; None stands for all ones.

    `reduce` may also be "mean", "max" or "min". With a `dense` of (sources, heads, channels),
    `values` may be (edges, heads).
    """
    is_usual = reduce == "sum" and not _traceable.is_compiling() and not may_autocast()
    if is_usual and _surely_fit(plan, values, dense):
        return product(plan, values, dense)
    if not isinstance(plan, Plan):
        raise TypeError(f"plan must come from tunedops.plan, not be a {type(plan).__name__}")
    return aggregate(plan, plan.shape[0], *checked(plan, values, dense, reduce), reduce)


def _surely_fit(plan: Plan, values: Tensor | None, dense: Tensor) -> bool:
    """`checked` for the usual call, without its messages and in a third of its time."""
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


def checked(
    graph: AnyGraph, values: Tensor | None, dense: Tensor, reduce: str, *, casts: bool = True
) -> tuple[Tensor | None, Tensor]:
    """The operands, as autocast has them."""
    if reduce not in REDUCTIONS:
        raise ValueError(f"reduce must be one of {', '.join(REDUCTIONS)}, not {reduce!r}")
    check_operand("dense", dense, graph.device)
    is_bare = isinstance(graph, Tensor)
    if dense.dim() not in (2, 3) or not (is_bare or dense.shape[0] == graph.shape[1]):
        sources = "sources" if is_bare else graph.shape[1]
        raise ValueError(
            f"dense must have the shape ({sources}, width) or ({sources}, heads, channels),"
            f" not {tuple(dense.shape)}"
        )
    if values is not None:
        check_operand("values", values, graph.device)
        nnz = graph.shape[1] if isinstance(graph, Tensor) else graph.nnz
        if values.shape != (nnz,) and values.shape != (nnz, *dense.shape[1:-1]):
            other = f" or ({nnz}, {dense.shape[1]})" if dense.dim() == 3 else ""
            raise ValueError(
                f"values must have the shape ({nnz},){other}, not {tuple(values.shape)}"
            )
    if casts:
        values, dense = autocast(values, dense)
    if values is not None and values.dtype != dense.dtype:
        raise TypeError(f"values is {values.dtype} and dense is {dense.dtype}")
    return values, dense


def aggregate(
    graph: AnyGraph, height: int, values: Tensor | None, dense: Tensor, how: str
) -> Tensor:
    """On checked operands."""
    has_heads = values is not None and values.dim() == 2
    if dense.dim() == 3 and not has_heads:  # all heads alike are one wide head
        out = aggregate(graph, height, values, dense.flatten(1), how)
        return out.view(height, *dense.shape[1:])
    is_traced = _traceable.is_compiling_for(dense.device)
    if isinstance(graph, Tensor) and not is_traced:
        graph = _edges.of_edge_index(graph, height, dense.shape[0], by_edge=values is not None)
    if not has_heads and how not in EXTREMES:
        if isinstance(graph, Edges) and graph.repays_a_plan():
            graph = graph.plan
        if isinstance(graph, Plan):
            return _planned(graph, values, dense, how)
    if is_traced and not isinstance(graph, Edges):
        stand_in = _traceable.handle_of(graph) if isinstance(graph, Plan) else graph
        reduced: Tensor = torch.ops.tunedops.reduce(stand_in, height, values, dense, how)[0]
        return reduced
    return _messages.reduce(structure(graph), values, dense, how)


def structure(graph: AnyGraph) -> _messages.Planned | Edges:
    assert not isinstance(graph, Tensor)
    return _messages.Planned.of(graph._rows, graph._columns) if isinstance(graph, Plan) else graph


def _planned(plan: Plan, values: Tensor | None, dense: Tensor, how: str) -> Tensor:
    if how == "mean" and dense.element_size() < 4:  # a sum or a degree may be too large for it
        wide = None if values is None else values.float()
        return _planned(plan, wide, dense.float(), how).to(dense.dtype)
    out = (_traceable.product if _traceable.is_compiling() else product)(plan, values, dense)
    return out if how == "sum" else out.div_(plan._rows.layout.degrees().clamp(min=1)[:, None])
