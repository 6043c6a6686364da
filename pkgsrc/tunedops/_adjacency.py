"""The product in one call, for a torch sparse tensor or a PyG `edge_index`."""

from __future__ import annotations

import torch
from torch import Tensor

from tunedops._edges import BorrowedEdges, Edges, check_edge_index, is_borrowed, remembered
from tunedops._spmm import AnyGraph, aggregate, checked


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
        graph = check_edge_index(adjacency)
    else:
        if values is not None or height is not None:
            raise ValueError("a sparse tensor has its own values and height")
        if adjacency.dim() != 2 or adjacency.dense_dim():
            raise ValueError(f"adjacency must be a matrix of numbers, not {tuple(adjacency.shape)}")
        if adjacency.is_sparse:
            adjacency = adjacency.coalesce()
        graph, values, height = _edges_of(adjacency), adjacency.values(), adjacency.shape[0]
    values, dense = checked(graph, values, dense, reduce)
    return aggregate(graph, dense.shape[0] if height is None else height, values, dense, reduce)


def _edges_of(matrix: Tensor) -> Edges:
    layout, shape = str(matrix.layout), tuple(matrix.shape)
    if matrix.is_sparse:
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
        return kind(second, first, shape) if layout.endswith("csc") else kind(first, second, shape)

    if is_borrowed(matrix):
        return make(indices[0], indices[1], BorrowedEdges)
    return remembered((layout, shape), indices, make)
