"""The product in one call, for a torch sparse tensor or a PyG `edge_index`."""

from __future__ import annotations

import threading
from collections import deque
from typing import Any, Callable, Sequence, TypeVar

import torch
from torch import Tensor

from tunedops._plan import Plan, plan
from tunedops._spmm import spmm

Made = TypeVar("Made")

_recent: deque[tuple[object, list[Tensor], Any]] = deque(maxlen=4)
_lock = threading.Lock()


def matmul(
    adjacency: Tensor, dense: Tensor, values: Tensor | None = None, *, height: int | None = None
) -> Tensor:
    """`adjacency @ dense`, for a COO, CSR or CSC tensor or for an `edge_index`.

    With an `edge_index`, messages flow from its first row to its second, as in PyG; `values` are
    the edge weights, and `height` is the number of targets if that is not `len(dense)`.
    """
    if not isinstance(adjacency, Tensor):
        raise TypeError(f"adjacency must be a tensor, not a {type(adjacency).__name__}")
    if adjacency.layout == torch.strided:
        edges = check_edge_index(adjacency)
        shape = (len(dense) if height is None else height, len(dense))
        found = remembered(("edges", shape), [edges], lambda: plan(edges[1], edges[0], shape))
        return spmm(found, values, dense)
    if values is not None or height is not None:
        raise ValueError("a sparse tensor has its own values and height")
    if adjacency.dim() != 2 or adjacency.dense_dim():
        raise ValueError(f"adjacency must be a matrix of numbers, not {tuple(adjacency.shape)}")
    if adjacency.is_sparse:
        adjacency = adjacency.coalesce()
    return spmm(_plan_of(adjacency), adjacency.values(), dense)


def check_edge_index(edge_index: Tensor) -> Tensor:
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        raise TypeError("edge_index must be a strided tensor")
    if edge_index.dim() != 2 or len(edge_index) != 2:
        raise ValueError(
            f"edge_index must have the shape (2, edges), not {tuple(edge_index.shape)}"
        )
    unwrap = getattr(edge_index, "as_tensor", None)  # PyG's EdgeIndex
    return unwrap() if unwrap else edge_index


def _plan_of(matrix: Tensor) -> Plan:
    layout, shape = str(matrix.layout), tuple(matrix.shape)
    if matrix.is_sparse:
        indices = list(matrix.indices())
    elif layout == "torch.sparse_csr":
        indices = [matrix.crow_indices(), matrix.col_indices()]
    elif layout == "torch.sparse_csc":
        indices = [matrix.ccol_indices(), matrix.row_indices()]
    else:
        raise TypeError(f"adjacency must be COO, CSR or CSC, not {layout}")

    def make() -> Plan:
        first, second = indices
        if not matrix.is_sparse:
            first = torch.repeat_interleave((first[1:] - first[:-1]).long())
        return plan(second, first, shape) if layout.endswith("csc") else plan(first, second, shape)

    return remembered((layout, shape), indices, make)


def remembered(kind: object, indices: Sequence[Tensor], make: Callable[[], Made]) -> Made:
    """What was made for equal indices lately, or a new one.

    The contents are compared: an address or a version counter would miss some edits in place.
    """
    kind = (kind, [(index.device, index.dtype) for index in indices])
    with _lock:
        for position, entry in enumerate(_recent):
            if entry[0] == kind and all(map(torch.equal, entry[1], indices)):
                del _recent[position]
                break
        else:
            entry = (kind, [index.clone() for index in indices], make())
        _recent.appendleft(entry)
    made: Made = entry[2]
    return made


def clear_cache() -> None:
    """Free the last four graphs that `matmul` and the layers have planned."""
    with _lock:
        _recent.clear()
