"""The product that users call, with a plan or without, and the checks of its operands."""

from __future__ import annotations

import torch
from torch import Tensor

from tunedops.backends.operands import FLOATS, PLAIN_TENSORS, autocast, check_operand, may_autocast
from tunedops.graphs import inputs
from tunedops.graphs.plan import Plan, checked_shape
from tunedops.operators import modes
from tunedops.operators.calls import AnyGraph
from tunedops.operators.product import product
from tunedops.operators.reduction import aggregate

REDUCTIONS = ("sum", "mean", "max", "min")
_STRIDED = torch.strided


def spmm(plan: Plan, values: Tensor | None, dense: Tensor, reduce: str = "sum") -> Tensor:
    """A @ dense. `values` follows the edges given to `plan`; None stands for all ones.

    `reduce` may also be "mean", "max" or "min". With a `dense` of (sources, heads, channels),
    `values` may be (edges, heads).
    """
    is_usual = reduce == "sum" and not modes.is_traced(dense) and not modes.is_transformed()
    if is_usual and not may_autocast() and _surely_fit(plan, values, dense):
        return product(plan, values, dense)
    if not isinstance(plan, Plan):
        raise TypeError(f"plan must come from tunedops.plan, not be a {type(plan).__name__}")
    values, dense = checked(plan, values, dense, reduce)
    return aggregate(plan, plan.shape[0], values, dense, reduce)


def matmul(
    adjacency: Tensor,
    dense: Tensor,
    values: Tensor | None = None,
    *,
    height: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """`adjacency @ dense`, for a COO, CSR or CSC tensor or for an `edge_index`.

    With an `edge_index`, messages flow from its first row to its second, as in PyG; `values` are
    the edge weights, and `height` is the number of targets if that is not `len(dense)`.
    `reduce` and heads are as for `spmm`.
    """
    if not isinstance(adjacency, Tensor):
        raise TypeError(f"adjacency must be a tensor, not a {type(adjacency).__name__}")
    graph: AnyGraph
    if adjacency.layout == torch.strided:
        graph = inputs.check_edge_index(adjacency)
    elif values is not None or height is not None:
        raise ValueError("a sparse tensor has its own values and height")
    elif not modes.is_compiling() and modes.is_intercepted(dense):
        raise NotImplementedError("tunedops can be traced with an edge_index, and no sparse tensor")
    else:
        graph, values = inputs.edges_from_sparse(adjacency)
    values, dense = checked(graph, values, dense, reduce)
    if not isinstance(graph, Tensor):
        height = graph.shape[0]
    elif height is None:
        height = dense.shape[0]
    else:
        height, _ = checked_shape((height, dense.shape[0]))
    return aggregate(graph, height, values, dense, reduce)


def _surely_fit(plan: Plan, values: Tensor | None, dense: Tensor) -> bool:
    """`checked` for the usual call, without its messages and in a third of its time."""
    if type(plan) is not Plan or type(dense) not in PLAIN_TENSORS:
        return False
    shape, dtype = dense.shape, dense.dtype
    if len(shape) != 2 or shape[0] != plan.shape[1] or dtype not in FLOATS:
        return False
    if dense.layout is not _STRIDED or dense.device != plan.device:
        return False
    return values is None or (
        type(values) in PLAIN_TENSORS
        and values.dtype is dtype
        and values.layout is _STRIDED
        and values.shape == (plan.nnz,)
        and values.device == plan.device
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
