"""A layer's own `message_and_aggregate`, with our product in the place of PyG's."""

from __future__ import annotations

import sys
from typing import Any

from torch import Tensor
from torch_geometric import utils

from tunedops.layers import status
from tunedops.layers.matrices import edges_and_values, obstacle_in_matrix
from tunedops.layers.recognition import with_globals
from tunedops.operators.reduction import aggregate

FIRST_OF_TIES = "PyG's own sparse product gives the gradient to the first of tied extremes"
_OTHER_PRODUCT = (
    "its `message_and_aggregate` calls neither PyG's `spmm` nor torch-sparse's `matmul`"
)


def message_and_aggregate(layer: Any, matrix: Any, *args: Any, **named: Any) -> Any:
    """The layer's method knows whether the matrix's values count, which differs between layers."""
    obstacles: list[str] = []

    def replacement(theirs: Any) -> Any:
        def product(src: Any, other: Any, reduce: str = "sum") -> Any:
            obstacles.append(_obstacle_in_product(src, other, reduce))
            return theirs(src, other, reduce) if obstacles[-1] else _product(src, other, reduce)

        return product

    method = type(layer).message_and_aggregate
    products = (utils.spmm, getattr(sys.modules.get("torch_sparse"), "matmul", utils.spmm))
    names = dict(method.__globals__)
    for name in method.__code__.co_names:
        if any(names.get(name) is theirs for theirs in products):
            names[name] = replacement(names[name])
    out = with_globals(method, names)(layer, matrix, *args, **named)
    if obstacles and not any(obstacles):
        status.record(layer, status.ACCELERATED)
    else:
        status.record_obstacle(layer, max(obstacles, default=_OTHER_PRODUCT))
    return out


def _obstacle_in_product(matrix: Any, dense: Any, how: str) -> str:
    if obstacle := status.obstacle_in_features(dense) or obstacle_in_matrix(matrix):
        return obstacle
    if how not in ("add", "sum", "mean"):
        return FIRST_OF_TIES
    device = matrix.device if isinstance(matrix, Tensor) else matrix.device()
    if dense.dim() != 2 or dense.shape[0] != matrix.size(1) or dense.device != device:
        return "its features are no matrix with a row for each source"
    return ""


def _product(matrix: Any, dense: Tensor, how: str) -> Tensor:
    edges, values = edges_and_values(matrix)
    values = None if values is None else values.to(dense.dtype)
    return aggregate(edges, edges.shape[0], values, dense, "sum" if how == "add" else how)
