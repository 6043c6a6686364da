"""`forward` for PyG's GCNConv."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from tunedops.backends.operands import may_autocast
from tunedops.backends.scatter import Scaling, SmallGraph
from tunedops.graphs.inputs import check_edge_index, edges_from_index
from tunedops.layers import convolutions, status
from tunedops.layers.matrices import is_matrix, states_other_sizes
from tunedops.operators import calls, modes, scattered
from tunedops.operators.reduction import reduce
from tunedops.operators.spmm import checked


def forward(self: Any, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Any:
    """The sparse product comes first unless the layer narrows; the dense one then adds the bias.

    The usual graph does without PyG's normalisation, which waits for a GPU.
    """
    cache = self._cached_edge_index if self.normalize else None
    used = cache[0] if cache else edge_index
    if is_matrix(edge_index) or is_matrix(used):
        return status.eagerly(pyg.GCNConv.forward, self, x, edge_index, edge_weight)
    if not _is_plain(self, x, used):
        return pyg.GCNConv.forward(self, x, edge_index, edge_weight)

    is_usual = edge_weight is None and cache is None and _normalises_as_usual(self)
    if cache:
        edge_index, edge_weight = cache
    elif self.normalize and not is_usual:
        options = (self.improved, self.add_self_loops, self.flow, x.dtype)
        edge_index, edge_weight = gcn_norm(edge_index, edge_weight, x.shape[0], *options)
        if self.cached:
            self._cached_edge_index = edge_index, edge_weight

    lin, bias = self.lin, self.bias
    propagates_first = _may_propagate_first(lin, x, edge_weight)
    narrow, own_bias = (x, None) if propagates_first else (lin(x), bias)
    flipped = self.flow == "target_to_source"
    if is_usual:
        edge_index = check_edge_index(edge_index)
        out = convolutions.gcn_propagate(edge_index, narrow, x.dtype, own_bias, flipped)
        status.record(self, status.ACCELERATED)
    elif cache and cache[1].dtype == narrow.dtype:
        out = _over_cached_edges(self, cache[0], cache[1], narrow, own_bias, flipped)
        status.record(self, status.ACCELERATED)
    else:
        out = self.propagate(edge_index, x=narrow, edge_weight=edge_weight, size=None)
        out = _plus(out, own_bias)
    return torch.nn.functional.linear(out, lin.weight, bias) if propagates_first else out


def _is_plain(layer: Any, x: Tensor, edge_index: Tensor) -> bool:
    return (
        not status.obstacle_in_call(layer, x)
        and x.dim() == 2
        and layer.node_dim in (0, -2)
        and status.reduction_of(layer) == "sum"
        and not states_other_sizes(edge_index, x, x)
    )


def _normalises_as_usual(layer: Any) -> bool:
    return bool(layer.normalize and layer.add_self_loops and not (layer.cached or layer.improved))


def _may_propagate_first(lin: Any, x: Tensor, edge_weight: Tensor | None) -> bool:
    if not status.is_plain_linear(lin) or lin.bias is not None or may_autocast():
        return False
    outputs, inputs = lin.weight.shape
    return inputs <= outputs and (edge_weight is None or edge_weight.dtype == x.dtype)


def _over_cached_edges(
    layer: Any, edge_index: Tensor, weights: Tensor, x: Tensor, bias: Tensor | None, flipped: bool
) -> Tensor:
    """Past `propagate`, whose checks would show on a small graph."""
    edge_index, nodes = check_edge_index(edge_index), x.shape[0]
    checked(edge_index, weights, x, "sum", casts=False)
    if scattered.suits(edge_index, x) and scattered.takes(bias, x.shape[1:], x):
        small = SmallGraph(edge_index, flipped, nodes, nodes, Scaling.NONE)
        return scattered.scattered_sum(small, x, weights, bias=bias)
    given: calls.AnyGraph = edge_index
    # With loops added it is the layer's own tensor, and without them the caller's.
    if layer.add_self_loops and not modes.is_compiling():
        given = edges_from_index(edge_index, nodes, nodes, flipped=flipped, is_private=True)
    return _plus(reduce(calls.resolve(given, nodes, x, flipped=flipped), weights, x, "sum"), bias)


def _plus(out: Tensor, bias: Tensor | None) -> Tensor:
    return out if bias is None else out + bias
