"""GCN and GIN layers. They match PyG's defaults, and load its layers' state dicts."""

from __future__ import annotations

import torch
from torch import Tensor

from tunedops._adjacency import check_edge_index, remembered
from tunedops._plan import plan
from tunedops._spmm import spmm

__all__ = ["GCNConv", "GINConv", "Graph"]


class Graph:
    """An `edge_index`, planned once. Messages flow from its first row to its second.

    A layer also takes the bare `edge_index`, and then checks on each call whether it has seen
    those edges. `torch.compile` and CUDA graphs need a `Graph`.
    """

    def __init__(self, edge_index: Tensor, num_nodes: int) -> None:
        sources, targets = check_edge_index(edge_index)
        shape = (num_nodes, num_nodes)
        self._plain = plan(targets, sources, shape)
        sources, targets = sources.long(), targets.long()

        # GCN gives each node exactly one loop. A loop that the graph has keeps its weight (the
        # last, of several); a new one points past the weights, where a 1 is appended.
        edges = torch.arange(len(sources), device=sources.device)
        nodes = torch.arange(num_nodes, device=sources.device)
        is_loop = sources == targets
        keys = (sources[is_loop] * len(edges) + edges[is_loop]).sort()[0]
        looped, counts = sources[is_loop].unique(return_counts=True)
        loop_edges = torch.full_like(nodes, len(edges))
        loop_edges[looped] = keys[counts.cumsum(0) - 1] - looped * len(edges)
        sources, targets = (torch.cat([end[~is_loop], nodes]) for end in (sources, targets))
        order = (targets * num_nodes + sources).argsort()
        self._sources, self._targets = sources[order].int(), targets[order].int()
        self._weight_index = torch.cat([edges[~is_loop], loop_edges])[order].int()
        self._looped = plan(self._targets, self._sources, shape)
        # In float64, and in float32 for every narrower dtype.
        ones = torch.ones(len(edges), dtype=torch.float64, device=edges.device)
        self._unweighted = self._normalise(ones)
        self._unweighted_single = self._unweighted.float()

    def _normalise(self, edge_weight: Tensor) -> Tensor:
        weights = torch.cat([edge_weight, edge_weight.new_ones(1)])[self._weight_index.long()]
        degrees = spmm(self._looped, weights, weights.new_ones((self._looped.shape[0], 1)))[:, 0]
        scale = degrees.masked_fill(degrees == 0, 1).rsqrt() * (degrees != 0)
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


def _as_graph(graph: Graph | Tensor, x: Tensor) -> Graph:
    if isinstance(graph, Graph):
        return graph
    edge_index = check_edge_index(graph)
    return remembered(("graph", len(x)), [edge_index], lambda: _lasting(edge_index, len(x)))


def _lasting(edge_index: Tensor, num_nodes: int) -> Graph:
    """One that a training step can use, even if an evaluation under some mode made it."""
    with getattr(torch, "inference_mode", torch.set_grad_enabled)(False):
        return Graph(edge_index, num_nodes)


class GCNConv(torch.nn.Module):
    """D^-½ (A + I) D^-½ X W + b, with the sparse product on the narrower side of W."""

    def __init__(self, in_channels: int, out_channels: int, bias: bool = True) -> None:
        super().__init__()
        self.lin = torch.nn.Linear(in_channels, out_channels, bias=False)
        self.bias = torch.nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.xavier_uniform_(self.lin.weight)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(
        self, x: Tensor, graph: Graph | Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        graph = _as_graph(graph, x)
        values = graph._gcn_values(edge_weight, x.dtype)
        lin, bias = self.lin, self.bias
        widening = lin.in_features < lin.out_features
        x = x if widening else lin(x)
        out = spmm(graph._looped, values if values.dtype == x.dtype else values.to(x.dtype), x)
        if widening:
            return torch.nn.functional.linear(out, lin.weight, bias)
        return out if bias is None else out.add_(bias)


class GINConv(torch.nn.Module):
    """nn((1 + eps) X + A X), with the sparse product at the input's width."""

    eps: Tensor

    def __init__(self, nn: torch.nn.Module, eps: float = 0.0, train_eps: bool = False) -> None:
        super().__init__()
        self.nn = nn
        if train_eps:
            self.eps = torch.nn.Parameter(torch.tensor([float(eps)]))
        else:
            self.register_buffer("eps", torch.tensor([float(eps)]))

    def forward(self, x: Tensor, graph: Graph | Tensor) -> Tensor:
        gathered = spmm(_as_graph(graph, x)._plain, None, x)
        out: Tensor = self.nn(torch.addcmul(gathered, 1 + self.eps, x))
        return out
