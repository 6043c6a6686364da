"""PyG's layers with their message passing replaced. Whatever they cannot serve, PyG's code does."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.nn import MessagePassing as MessagePassing

from tunedops import _convolutions, _traceable
from tunedops._convolutions import Features, Size
from tunedops._dispatch import fallback_reason
from tunedops._edges import check_edge_index, of_edge_index
from tunedops._operands import FLOATS

_REDUCTIONS = {
    pyg.aggr.SumAggregation: "sum",
    pyg.aggr.MeanAggregation: "mean",
    pyg.aggr.MaxAggregation: "max",
    pyg.aggr.MinAggregation: "min",
}
_STAGES = ("propagate", "message", "aggregate", "edge_update")
_HOOKS = [f"_{stage}_forward_{when}hooks" for stage in _STAGES for when in ("pre_", "")]


def obstacle_of(layer: Any) -> str:
    """What in a layer's own settings keeps it from our kernels."""
    how, is_gat = _REDUCTIONS.get(type(layer.aggr_module)), isinstance(layer, pyg.GATConv)
    if how is None or (is_gat and how != "sum"):
        return f"there is no kernel for its aggr, {layer.aggr}"
    if layer.flow != "source_to_target":
        return f"its flow is {layer.flow}"
    if layer.node_dim not in (0, -2):
        return f"its node_dim is {layer.node_dim}"
    if is_gat and layer.edge_dim is not None:
        return "it has edge features"
    return ""


def status_of(layer: Any) -> str:
    if type(layer) in REPLACEMENTS.values():
        obstacle = getattr(layer, "_tunedops_obstacle", "")
    elif type(layer) in REPLACEMENTS:
        obstacle = obstacle_of(layer) or "tunedops.accelerate has not been called on it"
    else:
        kind = type(layer)
        obstacle = f"there is no kernel for {kind.__module__}.{kind.__qualname__}"
    return f"left to PyG: {obstacle}" if obstacle else "accelerated"


def _obstacle_in_call(layer: Any, x: Tensor, edge_index: Any) -> str:
    if x.device.type not in ("cpu", "cuda"):
        return f"there are no kernels for {x.device.type}"
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        return "its graph is a sparse matrix, and no edge_index"
    if x.dim() != 2 or x.layout != torch.strided or x.dtype not in FLOATS:
        return "its features are no dense matrix of floats"
    if layer.explain or any(getattr(layer, hooks, None) for hooks in _HOOKS):
        return "hooks or an explainer need its messages"
    if _traceable.is_compiling():
        return obstacle_of(layer)
    if torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():  # type: ignore[attr-defined]
        return "it is under torch.jit.trace or a transform of torch.func"
    return obstacle_of(layer) or fallback_reason(x.device) or ""


def _serves(layer: Any, x: Features, edge_index: Any, obstacle: str = "") -> bool:
    obstacle = obstacle or _obstacle_in_call(layer, _convolutions.pair(x)[0], edge_index)
    if not _traceable.is_compiling():
        vars(layer)["_tunedops_obstacle"] = obstacle
    return not obstacle


def _size(edge_index: Tensor, size: Size) -> Size:
    """An EdgeIndex knows its own."""
    if hasattr(edge_index, "num_cols"):
        return getattr(edge_index, "num_rows", None), edge_index.num_cols
    return size


class _Accelerated:
    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """After a copy, PyG would put a `propagate` of its own making in the place of ours."""


class _Propagating(_Accelerated):
    aggr_module: torch.nn.Module

    def propagate(self, edge_index: Any, size: Size = None, **given: Any) -> Any:
        x = given["x"]
        if not _serves(self, x, edge_index):
            return MessagePassing.propagate(self, edge_index, size=size, **given)
        return _convolutions.propagate(
            check_edge_index(edge_index),
            _convolutions.count_targets(x, _size(edge_index, size)),
            given.get("edge_weight"),
            _convolutions.pair(x)[0],
            _REDUCTIONS[type(self.aggr_module)],
        )


class GCNConv(_Propagating, pyg.GCNConv):
    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Any:
        """PyG's normalisation waits for a GPU, and the usual graph can do without it."""
        is_usual = self.normalize and self.add_self_loops and not (self.cached or self.improved)
        is_usual &= edge_weight is None and type(self.aggr_module) is pyg.aggr.SumAggregation
        is_usual &= isinstance(x, Tensor) and not _traceable.is_compiling()
        if not is_usual or not _serves(self, x, edge_index):
            return super().forward(x, edge_index, edge_weight)
        edges = of_edge_index(check_edge_index(edge_index), len(x), len(x), by_edge=False)
        return _convolutions.gcn_propagate(edges, self.lin(x), x.dtype, self.bias)


class GINConv(_Propagating, pyg.GINConv):
    pass


class SAGEConv(_Propagating, pyg.SAGEConv):
    pass


class GATConv(_Accelerated, pyg.GATConv):
    def forward(
        self,
        x: Features,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        obstacle = "" if return_attention_weights is None else "its weights are asked for"
        if isinstance(edge_index, Tensor) and _convolutions.pair(x)[1] is None and size is None:
            obstacle = "it is given neither its targets' features nor their number"
        if not _serves(self, x, edge_index, obstacle):
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights)
        graph = check_edge_index(edge_index)
        return _convolutions.gat(self, x, graph, size, adds_loops=self.add_self_loops)


REPLACEMENTS: dict[type, Any] = {
    pyg.GCNConv: GCNConv,
    pyg.GINConv: GINConv,
    pyg.SAGEConv: SAGEConv,
    pyg.GATConv: GATConv,
}
