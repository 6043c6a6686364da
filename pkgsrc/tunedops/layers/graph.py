"""A graph planned for the layers."""

from __future__ import annotations

import torch
from torch import Tensor

from tunedops.graphs.inputs import check_edge_index
from tunedops.graphs.plan import plan
from tunedops.layers.convolutions import inverse_roots, with_one_loop_each
from tunedops.operators.spmm import spmm


class Graph:
    """An `edge_index`, planned once. Messages flow from its first row to its second.

    A layer also takes the bare `edge_index`, and then checks on each call whether it has seen
    those edges. That check, and the grouping of edges that are new, are spared by a `Graph`.
    """

    __module__ = "tunedops.nn"  # as a pickle names it

    def __init__(self, edge_index: Tensor, num_nodes: int) -> None:
        sources, targets = check_edge_index(edge_index)
        shape = (num_nodes, num_nodes)
        self._plain = plan(targets, sources, shape)
        looped, weight_index = with_one_loop_each(torch.stack([sources, targets]).long(), num_nodes)
        order = (looped[1] * num_nodes + looped[0]).argsort()
        self._sources, self._targets = (end[order].int() for end in looped)
        self._weight_index = weight_index[order].int()
        self._looped = plan(self._targets, self._sources, shape)
        # In float64, and in float32 for every narrower dtype.
        ones = torch.ones(len(sources), dtype=torch.float64, device=sources.device)
        self._unweighted = self._normalise(ones)
        self._unweighted_single = self._unweighted.float()

    def _normalise(self, edge_weight: Tensor) -> Tensor:
        weights = torch.cat([edge_weight, edge_weight.new_ones(1)])[self._weight_index.long()]
        degrees = spmm(self._looped, weights, weights.new_ones((self._looped.shape[0], 1)))[:, 0]
        scale = inverse_roots(degrees)
        return scale[self._sources.long()] * weights * scale[self._targets.long()]

    def _gcn_values(self, edge_weight: Tensor | None, dtype: torch.dtype) -> Tensor:
        if edge_weight is None:
            return self._unweighted if dtype == torch.float64 else self._unweighted_single
        if edge_weight.shape != (self._plain.nnz,):
            raise ValueError(
                f"edge_weight must have the shape ({self._plain.nnz},),"
                f" not {tuple(edge_weight.shape)}"
            )
        return self._normalise(edge_weight)

    def _edge_index(self) -> Tensor:
        """As it was given."""
        targets, sources = self._plain._rows.layout.ends()
        return torch.stack([sources, targets])

    def __reduce__(self) -> tuple[object, ...]:
        return Graph, (self._edge_index(), self._plain.shape[0])
