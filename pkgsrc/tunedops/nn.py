"""GCN, GIN, GraphSAGE and GAT layers. They take PyG's keywords, and load its layers' state dicts.

Each takes an `edge_index` or a `Graph`.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import Linear, Parameter

from tunedops.graphs.inputs import check_edge_index
from tunedops.graphs.plan import Plan
from tunedops.layers.convolutions import (
    Features,
    Size,
    count_targets,
    gat,
    gcn_norm,
    gcn_propagate,
    pair,
    propagate,
)
from tunedops.layers.graph import Graph
from tunedops.operators.spmm import REDUCTIONS, matmul, spmm

__all__ = ["GATConv", "GCNConv", "GINConv", "Graph", "SAGEConv"]


class _Layer(torch.nn.Module):
    aggr = "sum"  # for a layer that was pickled before it had one

    def __init__(self, aggr: str, flow: str, *widths: int) -> None:
        super().__init__()
        if aggr not in ("add", *REDUCTIONS):
            raise ValueError(f"aggr must be one of add, {', '.join(REDUCTIONS)}, not {aggr!r}")
        if flow != "source_to_target":
            raise ValueError(f"flow cannot be {flow!r}; pass edge_index.flip(0) instead")
        if any(width < 0 for width in widths):
            raise ValueError("in_channels must be known; or use tunedops.accelerate on PyG's layer")
        self.aggr = "sum" if aggr == "add" else aggr

    def _neighbours(self, x: Features, graph: Graph | Tensor, size: Size) -> Tensor:
        found = _structure(graph)
        return propagate(found, count_targets(x, size), pair(x)[0], self.aggr)


def _structure(graph: Graph | Tensor) -> Plan | Tensor:
    return graph._plain if isinstance(graph, Graph) else check_edge_index(graph)


def _either(graph: Graph | Tensor | None, edge_index: Graph | Tensor | None) -> Graph | Tensor:
    given = edge_index if graph is None else graph
    if given is None or (graph is not None and edge_index is not None):
        raise TypeError("a layer takes one graph, as `graph` or as `edge_index`")
    return given


def _widths(in_channels: int | tuple[int, int]) -> tuple[int, int]:
    return (in_channels, in_channels) if isinstance(in_channels, int) else in_channels


class GCNConv(_Layer):
    """D^-½ (A + I) D^-½ X W + b, with the sparse product on the narrower side of W."""

    improved, cached, add_self_loops, normalize = False, False, True, True
    _cache: tuple[Graph | Tensor, Tensor | None] | None = None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        bias: bool = True,
        *,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        aggr: str = "add",
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(aggr, flow, in_channels)
        if add_self_loops and not normalize:
            raise ValueError("add_self_loops needs normalize")
        self.improved, self.cached, self.normalize = improved, cached, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.lin = Linear(in_channels, out_channels, bias=False)
        self.bias = Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.xavier_uniform_(self.lin.weight)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)
        self._cache = None

    def forward(
        self,
        x: Tensor,
        graph: Graph | Tensor | None = None,
        edge_weight: Tensor | None = None,
        *,
        edge_index: Graph | Tensor | None = None,
    ) -> Tensor:
        given, weights = self._cache or (_either(graph, edge_index), edge_weight)
        if self.cached and self.normalize:
            self._cache = given, weights
        lin, bias = self.lin, self.bias
        widening = lin.in_features < lin.out_features and self.aggr in ("sum", "mean")
        out = self._propagate(x if widening else lin(x), x, given, weights)
        if widening:
            return torch.nn.functional.linear(out, lin.weight, bias)
        if bias is None:
            return out
        return out.add_(bias) if self.aggr == "sum" else out + bias

    def _propagate(
        self, dense: Tensor, x: Tensor, graph: Graph | Tensor, weights: Tensor | None
    ) -> Tensor:
        """`dense` is `x`, or what `lin` has made of it."""
        is_usual = self.normalize and self.add_self_loops and self.aggr == "sum"
        if is_usual and isinstance(graph, Tensor) and weights is None:
            return gcn_propagate(check_edge_index(graph), dense, dense.dtype)
        found, values = self._normalised(x, graph, weights)
        if values is not None and values.dtype != dense.dtype:
            values = values.to(dense.dtype)
        if isinstance(found, Plan):
            return spmm(found, values, dense, self.aggr)
        return matmul(found, dense, values, reduce=self.aggr)

    def _normalised(
        self, x: Tensor, graph: Graph | Tensor, weights: Tensor | None
    ) -> tuple[Plan | Tensor, Tensor | None]:
        if not self.normalize:
            return _structure(graph), weights
        # As in PyG, `improved` changes only a graph that has weights.
        fill = 2.0 if self.improved and weights is not None else 1.0
        if isinstance(graph, Graph):
            if self.add_self_loops and fill == 1:
                return graph._looped, graph._gcn_values(weights, x.dtype)
            graph = graph._edge_index()
        graph = check_edge_index(graph)
        return gcn_norm(graph, weights, x, fill if self.add_self_loops else None)


class GINConv(_Layer):
    """nn((1 + eps) X + A X), with the sparse product at the input's width."""

    eps: Tensor

    def __init__(
        self,
        nn: torch.nn.Module,
        eps: float = 0.0,
        train_eps: bool = False,
        *,
        aggr: str = "add",
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(aggr, flow)
        self.nn = nn
        if train_eps:
            self.eps = Parameter(torch.tensor([float(eps)]))
        else:
            self.register_buffer("eps", torch.tensor([float(eps)]))

    def forward(
        self,
        x: Features,
        graph: Graph | Tensor | None = None,
        size: Size = None,
        *,
        edge_index: Graph | Tensor | None = None,
    ) -> Tensor:
        gathered, own = self._neighbours(x, _either(graph, edge_index), size), pair(x)[1]
        if own is not None:
            gathered = torch.addcmul(gathered, 1 + self.eps, own)
        out: Tensor = self.nn(gathered)
        return out


class SAGEConv(_Layer):
    """lin_l(the neighbours' mean, or another `aggr`) + lin_r(X)."""

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        aggr: str = "mean",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        bias: bool = True,
        *,
        flow: str = "source_to_target",
    ) -> None:
        sources, targets = _widths(in_channels)
        super().__init__(aggr, flow, sources, targets)
        self.normalize = normalize
        self.lin = Linear(sources, sources) if project else None
        self.lin_l = Linear(sources, out_channels, bias=bias)
        self.lin_r = Linear(targets, out_channels, bias=False) if root_weight else None

    def reset_parameters(self) -> None:
        for linear in filter(None, (self.lin, self.lin_l, self.lin_r)):
            linear.reset_parameters()

    def forward(self, x: Features, edge_index: Graph | Tensor, size: Size = None) -> Tensor:
        sources, targets = pair(x)
        if self.lin is not None:
            sources = self.lin(sources).relu()
        out: Tensor = self.lin_l(self._neighbours((sources, targets), edge_index, size))
        if self.lin_r is not None and targets is not None:
            out = out + self.lin_r(targets)
        return torch.nn.functional.normalize(out, dim=-1) if self.normalize else out


class GATConv(_Layer):
    """Graph attention, with no tensor of edges × features. It takes no edge features."""

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str = "mean",  # of the loops' edge features
        bias: bool = True,
        residual: bool = False,
        *,
        aggr: str = "add",
        flow: str = "source_to_target",
    ) -> None:
        sources, targets = _widths(in_channels)
        super().__init__(aggr, flow, sources, targets)
        if edge_dim is not None or self.aggr != "sum":
            raise ValueError("this GATConv sums its messages, and takes no edge_dim; PyG's does")
        self.heads, self.out_channels, self.concat = heads, out_channels, concat
        self.negative_slope, self.dropout = negative_slope, dropout
        self.add_self_loops = add_self_loops
        inner = heads * out_channels
        outer = inner if concat else out_channels
        is_shared = isinstance(in_channels, int)
        self.lin = Linear(sources, inner, bias=False) if is_shared else None
        self.lin_src = None if is_shared else Linear(sources, inner, bias=False)
        self.lin_dst = None if is_shared else Linear(targets, inner, bias=False)
        self.att_src = Parameter(torch.empty(1, heads, out_channels))
        self.att_dst = Parameter(torch.empty(1, heads, out_channels))
        self.res = Linear(targets, outer, bias=False) if residual else None
        self.bias = Parameter(torch.empty(outer)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.parameters():  # Glorot's, by the last two sizes
            bound = math.sqrt(6 / sum(parameter.shape[-2:])) if parameter.dim() > 1 else 0.0
            torch.nn.init.uniform_(parameter, -bound, bound)

    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,  # ignored, as by PyG without an edge_dim
        size: Size = None,
    ) -> Tensor:
        if isinstance(edge_index, Graph) and self.add_self_loops:
            return gat(self, x, edge_index._looped, size, adds_loops=False)
        return gat(self, x, _structure(edge_index), size, adds_loops=self.add_self_loops)
