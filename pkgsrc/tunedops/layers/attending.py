"""`forward` for PyG's GATConv, GATv2Conv and TransformerConv."""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric import utils
from torch_geometric.typing import torch_sparse

from tunedops.graphs.inputs import check_edge_index
from tunedops.layers import convolutions, status
from tunedops.layers.convolutions import Features, Size
from tunedops.layers.matrices import (
    EDGE_INDEX,
    edges_and_values,
    is_coo,
    is_matrix,
    obstacle_in_matrix,
    states_other_sizes,
)
from tunedops.operators import calls


def gat_forward(
    self: Any,
    x: Features,
    edge_index: Any,
    edge_attr: Tensor | None = None,
    size: Size = None,
    return_attention_weights: bool | None = None,
) -> Any:
    obstacle = _obstacle_in_edge_features(self, edge_index, edge_attr)
    if convolutions.pair(x)[1] is None and not _targets_are_counted(edge_index, size):
        obstacle = "it is given neither its targets' features nor their number"
    of_edges = None
    if edge_attr is not None and self.lin_edge is not None:
        of_edges = functools.partial(_edge_scores, self, edge_index, edge_attr)

    def ours(graph: calls.AnyGraph, adds_loops: bool) -> Tensor:
        return convolutions.gat(self, x, graph, size, adds_loops, of_edges)

    arguments = (x, edge_index, edge_attr, size, return_attention_weights)
    return _attend(self, pyg.GATConv, arguments, obstacle, ours)


def _obstacle_in_edge_features(layer: Any, graph: Any, edge_attr: Tensor | None) -> str:
    lin_edge = layer.lin_edge
    if lin_edge is None:
        return ""
    if is_matrix(graph):  # by its release, PyG takes the values for features, or not, or refuses
        return "it has an edge_dim, and its graph is an adj_t"
    if edge_attr is None:
        return ""
    is_lazy = hasattr(lin_edge, "_hook") and type(lin_edge) is pyg.Linear
    is_linear = status.is_plain_linear(lin_edge) and lin_edge.bias is None
    if edge_attr.dim() > 2 or not (is_lazy or is_linear):
        return "its edge features are no matrix for a plain `lin_edge`"
    return ""


def _targets_are_counted(graph: Any, size: Size) -> bool:
    if isinstance(graph, EDGE_INDEX):  # beside which PyG ignores `size`, from 2.6
        return size is not None and graph.num_cols == size[1]
    return size is not None or is_matrix(graph)


def _edge_scores(layer: Any, edge_index: Tensor, features: Tensor, loops: int | None) -> Tensor:
    """`lin_edge` and `att_edge` are one linear map, from an edge's features to its scores."""
    features = features[:, None] if features.dim() == 1 else features
    if features.shape[0] != edge_index.shape[1]:
        raise ValueError(
            f"there are {edge_index.shape[1]} edges, and edge_attr has {len(features)} rows"
        )
    width, fill = features.shape[1], layer.fill_value
    weights = layer.lin_edge(torch.eye(width, device=features.device).to(features.dtype))
    matrix: Tensor = (weights.view(width, layer.heads, -1) * layer.att_edge).sum(2)
    if loops is None:
        return features @ matrix
    if isinstance(fill, str):  # of the edges that lead to a node, without its own loops
        sources, targets = check_edge_index(edge_index).long()
        targets = targets.masked_fill(sources == targets, loops)
        filled = utils.scatter(features, targets, 0, loops + 1, fill)[:loops]
    elif isinstance(fill, Tensor):
        filled = fill.to(features).expand(loops, width)
    else:
        filled = features.new_full((loops, width), 1.0 if fill is None else fill)
    return torch.cat([features @ matrix, filled @ matrix])


def gatv2_forward(
    self: Any,
    x: Features,
    edge_index: Any,
    edge_attr: Tensor | None = None,
    return_attention_weights: bool | None = None,
) -> Any:
    arguments = (x, edge_index, edge_attr, return_attention_weights)
    ours = functools.partial(convolutions.gatv2, self, x)
    obstacle = _obstacle_in_pairs(self, x, edge_index, edge_attr)
    return _attend(self, pyg.GATv2Conv, arguments, obstacle, ours)


def transformer_forward(
    self: Any,
    x: Features,
    edge_index: Any,
    edge_attr: Tensor | None = None,
    return_attention_weights: bool | None = None,
) -> Any:
    def ours(graph: calls.AnyGraph, _: bool) -> Tensor:
        return convolutions.transformer(self, x, graph)

    arguments = (x, edge_index, edge_attr, return_attention_weights)
    obstacle = _obstacle_in_pairs(self, x, edge_index, edge_attr)
    return _attend(self, pyg.TransformerConv, arguments, obstacle, ours)


def _obstacle_in_pairs(layer: Any, x: Features, graph: Any, edge_attr: Tensor | None) -> str:
    if edge_attr is not None or layer.lin_edge is not None:
        return "it has edge features"
    if not isinstance(graph, Tensor) and utils.is_sparse(graph) and graph.has_value():
        return "PyG may take the values of its SparseTensor for edge features"
    return "it is not given its targets' features" if convolutions.pair(x)[1] is None else ""


def _attend(
    layer: Any,
    kind: Any,
    arguments: tuple[Any, ...],
    obstacle: str,
    ours: Callable[[calls.AnyGraph, bool], Tensor],
) -> Any:
    """`arguments` are those of PyG's `forward`, and the last asks for the attention's weights."""
    features, graph, *_, returns_weights = arguments
    x, targets = convolutions.pair(features)
    if status.obstacle_in_call(layer, x):  # which `propagate` will record
        return kind.forward(layer, *arguments)
    if returns_weights is not None:
        obstacle = "its weights are asked for"
    elif layer.flow != "source_to_target":
        obstacle = f"its flow is {layer.flow}"
    elif status.reduction_of(layer) != "sum" or x.dim() != 2:
        obstacle = "it does not sum its messages, or its features are no matrix"
    elif targets is not None and states_other_sizes(graph, x, targets):
        obstacle = "its EdgeIndex and its features differ in their numbers of nodes"
    adds_loops = getattr(layer, "add_self_loops", False)
    if not obstacle and is_matrix(graph):
        obstacle = status.eagerly(_obstacle_in_attended_matrix, graph, adds_loops)
    if obstacle:
        out = kind.forward(layer, *arguments)
        status.record_part_left(layer, "its scores are", obstacle)
        return out
    if is_matrix(graph):
        out = status.eagerly(_on_a_matrix, layer, ours, graph, adds_loops, x.is_cuda)
    else:
        out = ours(check_edge_index(graph), adds_loops)
    status.record(layer, status.ACCELERATED)
    return out


def _obstacle_in_attended_matrix(matrix: Any, adds_loops: bool) -> str:
    if is_coo(matrix) and not matrix.is_coalesced() and not adds_loops:
        return "its COO tensor is not coalesced"  # PyG refuses it, or keeps its repeated edges
    return obstacle_in_matrix(matrix)


def _on_a_matrix(layer: Any, ours: Any, matrix: Any, adds_loops: bool, is_cuda: bool) -> Any:
    # A seed gives PyG's mask only with the loops in PyG's order. And in adding them, PyG merges the
    # repeated edges of a COO tensor, which an earlier layer may have falsely marked as coalesced.
    has_pygs_mask = layer.training and layer.dropout and not is_cuda
    if adds_loops and (has_pygs_mask or is_coo(matrix)):
        if isinstance(matrix, Tensor):
            matrix = utils.add_self_loops(utils.remove_self_loops(matrix)[0])[0]
        else:
            matrix = torch_sparse.set_diag(matrix)
        adds_loops = False
    return ours(edges_and_values(matrix)[0], adds_loops)
