"""`forward` for PyG's HGTConv: all relations are one graph, with a transformer's attention."""

from __future__ import annotations

import itertools
from typing import Any, Dict, NamedTuple, Tuple

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from tunedops.backends.grouping import is_deterministic
from tunedops.backends.merging import GraphPart, merged, merged_with_relations
from tunedops.backends.sorting import sorted_by_relation
from tunedops.graphs.inputs import edges_for_one_call, is_plain_edge_index
from tunedops.graphs.relations import RelationSizes
from tunedops.layers import status
from tunedops.operators import modes, pairs
from tunedops.operators.segmented import segmented_product

IS_KNOWN_RELEASE = hasattr(pyg.HGTConv, "_construct_src_node_feat")  # from PyG 2.4

EdgeIndices = Dict[Tuple[str, str, str], Tensor]


class _Senders(NamedTuple):
    """A sender is a node under one relation, whose matrices turn its key and its value."""

    size: int  # their number
    from_nodes: Tensor  # an edge_index, from each sender's node to the sender
    relations: Tensor
    to_targets: Tensor  # the graph's edges, from senders to nodes


def forward(self: Any, x_dict: dict[str, Tensor], edge_index_dict: EdgeIndices) -> Any:
    if modes.is_compiling():  # PyG's own breaks the compiled graph too, at each relation
        return status.eagerly(forward, self, x_dict, edge_index_dict)
    if obstacle := _obstacle(self, x_dict, edge_index_dict):
        status.record_obstacle(self, obstacle)
        return pyg.HGTConv.forward(self, x_dict, edge_index_dict)
    projected = self.kqv_lin(x_dict)
    counts = {kind: features.shape[0] for kind, features in projected.items()}
    gathered = torch.nn.functional.gelu(_attend(self, projected, counts, edge_index_dict))
    by_kind = dict(zip(counts, gathered.split(list(counts.values()))))
    targets = {kind: rows for kind, rows in by_kind.items() if kind in self.dst_node_types}
    outs = self.out_lin(targets)
    status.record(self, status.ACCELERATED)
    return {kind: _with_skip(self, kind, outs[kind], x_dict[kind]) for kind in targets}


def _obstacle(layer: Any, x_dict: dict[str, Tensor], edge_index_dict: EdgeIndices) -> str:
    weight = layer.k_rel.weight
    if obstacle := status.obstacle_in_call(layer, weight):
        return obstacle
    is_usual = layer.flow == "source_to_target" and layer.decomposed_layers == 1
    if not is_usual or status.reduction_of(layer) != "sum":
        return "it has the other flow, another aggr or decomposed_layers"
    if not (_is_plain(layer.k_rel) and _is_plain(layer.v_rel)):
        return "its `k_rel` or `v_rel` has hooks, or has been replaced"
    if weight.is_cuda and is_deterministic():
        return "the segmented matmul is not deterministic on a GPU"
    for x in x_dict.values():
        if obstacle := status.obstacle_in_features(x):
            return obstacle
        if x.dim() != 2:
            return "its features are no matrices"
    for (source, _, target), edge_index in edge_index_dict.items():
        if not is_plain_edge_index(edge_index, weight.device):
            return "one of its graphs is no plain int64 edge_index"
        if source not in x_dict or target not in x_dict:
            return "one of its edge types lacks the features of an end"
    relations = [layer.edge_types_map.get(kind) for kind in edge_index_dict]
    if not relations or None in relations:
        return "it has no edge types, or one that is not in its metadata"
    if relations != sorted(relations):
        return (
            "edge_index_dict is not in the order of the metadata, and PyG then gives some relations"
            " the weights of others. Put it in that order"
        )
    return ""


def _is_plain(linear: Any) -> bool:
    return type(linear) is pyg.HeteroLinear and linear.bias is None and status.is_untouched(linear)


def _attend(
    layer: Any, projected: dict[str, Tensor], counts: dict[str, int], graphs: EdgeIndices
) -> Tensor:
    """A row for each node, one kind after another."""
    nodes, heads = sum(counts.values()), layer.heads
    channels = layer.out_channels // heads
    thirds = [features.chunk(3, 1) for features in projected.values()]
    keys, queries, values = (torch.cat(part).view(nodes, heads, channels) for part in zip(*thirds))

    senders = _senders(layer, counts, graphs)
    sizes = RelationSizes(senders.size, nodes, len(layer.edge_types))
    to_senders = sorted_by_relation(senders.from_nodes, senders.relations, sizes, is_mean=False)
    for_keys = _matrices(layer, layer.k_rel) * _priors(layer, graphs)
    for_values = _matrices(layer, layer.v_rel)
    keys = segmented_product(to_senders, senders.size, keys, for_keys.to(keys.dtype))
    values = segmented_product(to_senders, senders.size, values, for_values.to(values.dtype))

    graph = edges_for_one_call(senders.to_targets, nodes, senders.size, by_edge=True)
    return pairs.product_attention(graph, keys, queries, values, channels**-0.5, 0.0).flatten(1)


def _senders(layer: Any, counts: dict[str, int], graphs: EdgeIndices) -> _Senders:
    """One for each relation and node of its sources' kind, or for each edge if that is fewer."""
    firsts = dict(zip(counts, itertools.accumulate(counts.values(), initial=0)))
    parts = []
    for kind, edge_index in graphs.items():
        source, _, target = kind
        numbering = (counts[source], counts[target], firsts[source], firsts[target], 1)
        parts.append(
            GraphPart(edge_index, edge_index.shape[1], *numbering, layer.edge_types_map[kind])
        )
    device = layer.k_rel.weight.device

    edges = sum(part.edges for part in parts)
    if edges <= sum(part.sources for part in parts):
        (sources, targets), relations = merged_with_relations(parts, device)
        own = torch.arange(edges, device=device)
        return _Senders(edges, torch.stack([sources, own]), relations, torch.stack([own, targets]))

    from_nodes, to_targets, count = [], [], 0
    for part in parts:
        numbering = (part.sources, part.sources, part.first_source, count, 1)
        from_nodes.append(GraphPart(None, part.sources, *numbering, part.relation))
        to_targets.append(part._replace(first_source=count))
        count += part.sources
    return _Senders(count, *merged_with_relations(from_nodes, device), merged(to_targets, device))


def _matrices(layer: Any, linear: Any) -> Tensor:
    """Of (relations, heads, channels, channels). PyG keeps them head after head."""
    weight: Tensor = linear.weight
    return weight.view(layer.heads, len(layer.edge_types), *weight.shape[1:]).transpose(0, 1)


def _priors(layer: Any, graphs: EdgeIndices) -> Tensor:
    """The factor of each relation's and head's scores. One that is absent gets no gradient."""
    priors, by_name = [], layer.p_rel
    for kind in layer.edge_types:
        prior = by_name["__".join(kind)]
        priors.append(prior if kind in graphs else prior.detach())
    return torch.cat(priors).view(len(priors), layer.heads, 1, 1)


def _with_skip(layer: Any, kind: str, out: Tensor, x: Tensor) -> Tensor:
    if out.shape[-1] != x.shape[-1]:
        return out
    share = layer.skip[kind].sigmoid()
    dtype = torch.promote_types(share.dtype, torch.promote_types(out.dtype, x.dtype))
    return torch.lerp(x.to(dtype), out.to(dtype), share.to(dtype))
