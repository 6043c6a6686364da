"""`forward` for PyG's GINConv and GINEConv, whose graphs are most often small batches.

There `(1 + eps) * x` would cost the host more than the messages do, so their kernel adds it.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch_geometric import nn as pyg

from tunedops.backends.operands import may_autocast
from tunedops.backends.scatter import Scaling, SmallGraph
from tunedops.layers import status
from tunedops.layers.convolutions import Features, Size
from tunedops.operators import scattered


def gin_forward(self: Any, x: Features, edge_index: Any, size: Size = None) -> Any:
    if size is None and isinstance(x, Tensor) and _is_small_sum(self, x, edge_index):
        return self.nn(_sum(self, x, edge_index, None))
    return pyg.GINConv.forward(self, x, edge_index, size)


def gine_forward(
    self: Any, x: Features, edge_index: Any, edge_attr: Tensor | None = None, size: Size = None
) -> Any:
    if size is None and isinstance(x, Tensor) and _is_small_sum(self, x, edge_index):
        features = _edge_features(self.lin, edge_attr)
        shape = (edge_index.shape[1], x.shape[1])
        if features is not None and scattered.takes(features, shape, x):
            return self.nn(_sum(self, x, edge_index, features))
    return pyg.GINEConv.forward(self, x, edge_index, edge_attr, size)


def _is_small_sum(layer: Any, x: Tensor, edge_index: Any) -> bool:
    return (
        not status.obstacle_in_call(layer, x)
        and scattered.suits(edge_index, x)
        and status.reduction_of(layer) == "sum"
        and layer.node_dim in (0, -2)
        and layer.decomposed_layers == 1
        and scattered.takes(layer.eps, (1,), x)
    )


def _edge_features(lin: Any, edge_attr: Tensor | None) -> Tensor | None:
    """None unless `lin` may run again, as it will if the kernel does not take its result."""
    if lin is None or edge_attr is None:
        return edge_attr
    if may_autocast() or not status.is_plain_linear(lin):
        return None
    features: Tensor = lin.forward(edge_attr)
    return features


def _sum(layer: Any, x: Tensor, edge_index: Tensor, features: Tensor | None) -> Tensor:
    nodes, flipped = x.shape[0], layer.flow == "target_to_source"
    graph = SmallGraph(edge_index, flipped, nodes, nodes, Scaling.NONE)
    status.record(layer, status.ACCELERATED)
    return scattered.scattered_sum(graph, x, features=features, eps=layer.eps)
