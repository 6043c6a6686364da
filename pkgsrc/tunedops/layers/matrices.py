"""The forms of a PyG layer's graph.

Beside an `edge_index` and PyG's `EdgeIndex` there is the `adj_t`, which is called a matrix here: a
sparse tensor of torch, or torch-sparse's `SparseTensor`.
"""

from __future__ import annotations

from typing import Any

import torch
import torch_geometric
from torch import Tensor
from torch_geometric import utils

from tunedops.graphs import inputs
from tunedops.graphs.edges import Edges

EDGE_INDEX: Any = getattr(torch_geometric, "EdgeIndex", ())  # the class, from PyG 2.5


def is_matrix(graph: Any) -> bool:
    return not isinstance(graph, Tensor) or graph.layout != torch.strided


def states_other_sizes(graph: Any, sources: Tensor, targets: Tensor) -> bool:
    """PyG believes an EdgeIndex about the numbers of nodes, rather than the features."""
    if not isinstance(graph, EDGE_INDEX):
        return False
    fits_sources = graph.num_rows in (None, sources.shape[0])
    return not fits_sources or graph.num_cols not in (None, targets.shape[0])


def is_coo(graph: Any) -> bool:
    return isinstance(graph, Tensor) and graph.is_sparse


def edges_and_values(matrix: Any) -> tuple[Edges, Tensor | None]:
    if not isinstance(matrix, Tensor):
        return inputs.edges_from_sparse_tensor(matrix)
    # Whenever PyG reads a COO tensor it marks it as coalesced, which counts as a change in place.
    # A backward pass would then refuse the indices and values that it had kept of that tensor.
    return inputs.edges_from_sparse(matrix, copy=is_coo(matrix) and torch.is_grad_enabled())


def count_edges(graph: Any) -> int:
    if not is_matrix(graph):
        count: int = graph.shape[1]
    elif isinstance(graph, Tensor):
        count = graph._nnz()
    else:
        count = graph.nnz()
    return count


def obstacle_in_matrix(matrix: Any) -> str:
    if not utils.is_sparse(matrix):
        return "its graph is no edge_index and no sparse matrix"
    return "" if matrix.dim() == 2 else "its sparse matrix has several values for each edge"
