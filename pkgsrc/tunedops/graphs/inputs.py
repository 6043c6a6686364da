"""From the forms in which callers hold a graph to its edges."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from tunedops.graphs.edges import BorrowedEdges, Edges
from tunedops.graphs.recent import is_borrowed, remembered


def check_edge_index(edge_index: Tensor) -> Tensor:
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        raise TypeError("edge_index must be a strided tensor")
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        raise ValueError(
            f"edge_index must have the shape (2, edges), not {tuple(edge_index.shape)}"
        )
    unwrap = getattr(edge_index, "as_tensor", None)  # PyG's EdgeIndex
    return unwrap() if unwrap else edge_index


def is_plain_edge_index(graph: Any, device: torch.device) -> bool:
    return (
        type(graph) is Tensor
        and graph.layout is torch.strided
        and graph.dtype is torch.int64
        and graph.dim() == 2
        and graph.shape[0] == 2
        and graph.device == device
    )


def edges_from_index(
    edge_index: Tensor,
    height: int,
    sources: int,
    *,
    flipped: bool = False,
    by_edge: bool = True,
    is_private: bool = False,
) -> Edges:
    """Messages flow from its first row to its second, unless it is `flipped`."""
    shape = (height, sources)
    if is_borrowed(edge_index):
        return BorrowedEdges(*rows_and_cols(edge_index, flipped), shape, by_edge)

    def make(own_copy: Tensor) -> Edges:
        return Edges(*rows_and_cols(own_copy, flipped), shape)

    return remembered(edge_index, (flipped, shape), [edge_index], make, is_private=is_private)


def edges_for_one_call(edge_index: Tensor, height: int, sources: int, by_edge: bool) -> Edges:
    """For an edge_index that we have just made, and that is not worth remembering."""
    rows, cols = rows_and_cols(edge_index, flipped=False)
    if edge_index.is_cuda:
        return BorrowedEdges(rows, cols, (height, sources), by_edge)
    return Edges(rows, cols, (height, sources))


def rows_and_cols(edge_index: Tensor, flipped: bool) -> tuple[Tensor, Tensor]:
    """The targets and the sources."""
    first, second = edge_index.unbind()
    return (first, second) if flipped else (second, first)


def edges_from_sparse(matrix: Tensor, *, copy: bool = False) -> tuple[Edges, Tensor]:
    """The edges and the values of a COO, CSR or CSC tensor. With `copy`, they are no views."""
    if matrix.dim() != 2 or matrix.dense_dim():
        raise ValueError(f"adjacency must be a matrix of numbers, not {tuple(matrix.shape)}")
    given, layout, shape = matrix, str(matrix.layout), tuple(matrix.shape)
    if copy:
        matrix = matrix.clone()
    if matrix.is_sparse:
        matrix = matrix.coalesce()
        indices = list(matrix.indices())
    elif layout == "torch.sparse_csr":
        indices = [matrix.crow_indices(), matrix.col_indices()]
    elif layout == "torch.sparse_csc":
        indices = [matrix.ccol_indices(), matrix.row_indices()]
    else:
        raise TypeError(f"adjacency must be COO, CSR or CSC, not {layout}")

    def make(first: Tensor, second: Tensor, kind: type[Edges] = Edges) -> Edges:
        if not matrix.is_sparse:
            counts = (first[1:] - first[:-1]).long()
            first = torch.repeat_interleave(counts, output_size=len(second))
        if layout == "torch.sparse_csc":
            return kind(second, first, shape)
        return kind(first, second, shape)

    if is_borrowed(given):
        return make(indices[0], indices[1], BorrowedEdges), matrix.values()
    return remembered(given, (layout, shape), indices, make), matrix.values()


def edges_from_sparse_tensor(matrix: Any) -> tuple[Edges, Tensor | None]:
    """The edges and the values of torch-sparse's `SparseTensor`."""
    rows, cols, values = matrix.coo()
    shape = tuple(matrix.sparse_sizes())
    if is_borrowed(cols):
        return BorrowedEdges(rows, cols, shape), values
    return remembered(cols, shape, [rows, cols], functools.partial(Edges, shape=shape)), values
