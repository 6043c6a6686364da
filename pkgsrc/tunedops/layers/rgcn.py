"""`forward` for PyG's RGCNConv and FastRGCNConv."""

from __future__ import annotations

from typing import Any

import torch
import torch_geometric
from torch import Tensor
from torch_geometric import nn as pyg

from tunedops.backends.sorting import check_within
from tunedops.graphs.inputs import check_edge_index
from tunedops.graphs.relations import RelationSizes
from tunedops.layers import relational, status
from tunedops.layers.matrices import is_matrix, states_other_sizes
from tunedops.layers.relational import Method
from tunedops.operators import modes, segmented
from tunedops.operators.reduction import aggregate

_INDEX_DTYPES = (torch.int64, torch.int32)
_SUM_OR_MEAN = {"add": "sum", "sum": "sum", "mean": "mean"}


def forward(self: Any, x: Any, edge_index: Any, edge_type: Tensor | None = None) -> Any:
    if status.obstacle_in_call(self, self.weight):  # which `propagate` will record
        return pyg.RGCNConv.forward(self, x, edge_index, edge_type)
    how = status.reduction_of(self)
    obstacle = _obstacle_in_pyg_lib(self, x, how) or _obstacle(self, x, edge_index, edge_type, how)
    if obstacle:
        out = pyg.RGCNConv.forward(self, x, edge_index, edge_type)
        status.record_part_left(self, "its loop over the relations is", obstacle)
        return out
    assert edge_type is not None
    out = _neighbours(self, x, edge_index, edge_type, how)
    # PyG adds each relation to zeros of the default dtype.
    out = out.to(torch.promote_types(out.dtype, torch.get_default_dtype()))
    return _with_root_and_bias(self, out, x)


def fast_forward(self: Any, x: Any, edge_index: Any, edge_type: Tensor | None = None) -> Any:
    """Its `aggregate` goes by the name of its `aggr`, and not by its `aggr_module`."""
    how = _SUM_OR_MEAN.get(str(self.aggr))
    obstacle = status.obstacle_in_call(self, self.weight)
    if not obstacle:
        obstacle = _obstacle(self, x, edge_index, edge_type, how) if how else "PyG refuses its aggr"
    if obstacle:
        status.record_obstacle(self, obstacle)
        return pyg.FastRGCNConv.forward(self, x, edge_index, edge_type)
    assert edge_type is not None and how is not None
    return _with_root_and_bias(self, _neighbours(self, x, edge_index, edge_type, how), x)


def _obstacle_in_pyg_lib(layer: Any, x: Any, how: str) -> str:
    """With pyg-lib, PyG may reduce over all relations together, by a rule of the graph's sizes."""
    typing = torch_geometric.typing
    has_pyg_lib = getattr(typing, "WITH_SEGMM", getattr(typing, "WITH_PYG_LIB", False))
    if how == "sum" or x is None or not has_pyg_lib:
        return ""
    if layer.num_bases is not None or layer.num_blocks is not None:
        return ""
    if getattr(getattr(torch_geometric, "backend", None), "use_segment_matmul", None) is False:
        return ""
    return (
        f"with pyg-lib, PyG may take one {how} over all relations. For one {how} in each, set"
        " torch_geometric.backend.use_segment_matmul = False"
    )


def _obstacle(layer: Any, x: Any, edge_index: Any, edge_type: Any, how: str) -> str:
    if is_matrix(edge_index):
        return "its graph is an adj_t"
    if not _is_typed_graph(edge_index, edge_type, layer.weight.device):
        return "its graph is no edge_index with an integer edge_type for each edge"
    if layer.decomposed_layers != 1 or layer.node_dim != 0:
        return "it has decomposed_layers, or another node_dim"
    if x is None:
        nodes = layer.weight.new_empty((layer.in_channels_l, 0))
        if states_other_sizes(edge_index, nodes, nodes):
            return "its EdgeIndex and its weights differ in their numbers of nodes"
        is_served = layer.num_blocks is None and how in ("sum", "mean")
        return "" if is_served else "it has no features, and blocks or a max or min"
    sources, targets = _pair(x)
    for features in (sources, targets):
        if obstacle := status.obstacle_in_features(features):
            return obstacle
    fits = sources.dim() == 2 and targets.dim() == 2 and sources.shape[1] == layer.in_channels_l
    if not fits or not relational.can_multiply(sources, layer.weight):
        return "its features do not fit its weights"
    if isinstance(x, tuple) and (
        layer.flow != "source_to_target" or type(edge_index) is not Tensor
    ):
        return "it has a pair of features, and an EdgeIndex or the other flow"
    if states_other_sizes(edge_index, sources, targets):
        return "its EdgeIndex and its features differ in their numbers of nodes"
    slots = targets.shape[0] * layer.num_relations
    if relational.choose_method(slots, edge_index.shape[1], sources, how) is None:
        return relational.NO_METHOD
    return ""


def _is_typed_graph(edge_index: Tensor, edge_type: Any, device: torch.device) -> bool:
    return (
        isinstance(edge_type, Tensor)
        and edge_type.dim() == 1
        and edge_index.shape == (2, edge_type.shape[0])
        and edge_index.dtype in _INDEX_DTYPES
        and edge_type.dtype in _INDEX_DTYPES
        and edge_index.device == device
        and edge_type.device == device
    )


def _pair(x: Any) -> tuple[Any, Any]:
    return (x[0], x[1]) if isinstance(x, tuple) else (x, x)


def _neighbours(layer: Any, x: Any, edge_index: Tensor, edge_type: Tensor, how: str) -> Tensor:
    status.record(layer, status.ACCELERATED)
    edge_index, matrices = check_edge_index(edge_index), _matrices(layer)
    if layer.flow == "target_to_source":
        edge_index = edge_index.flip(0)
    if x is None:
        return _without_features(edge_index, edge_type, matrices, how)
    sources, targets = _pair(x)
    height, relations = targets.shape[0], layer.num_relations
    method = relational.choose_method(height * relations, edge_index.shape[1], sources, how)
    if method is Method.SEGMENTS:
        sizes = RelationSizes(height, sources.shape[0], relations)
        graph = segmented.resolve(edge_index, edge_type, sizes, is_mean=how == "mean")
        return relational.by_segments(graph, height, sources, matrices)
    _check_edge_types(edge_type, relations)
    cols, rows = edge_index.long().unbind()
    slot_index = torch.stack([cols, torch.add(edge_type, rows, alpha=relations)])
    return relational.by_slots(slot_index, height, sources, matrices, how)


def _matrices(layer: Any) -> Tensor:
    matrices: Tensor = layer.weight
    if layer.num_bases is None:
        return matrices
    combined: Tensor = layer.comp @ matrices.flatten(1)
    return combined.view(layer.num_relations, *matrices.shape[1:])


def _without_features(edge_index: Tensor, edge_type: Tensor, matrices: Tensor, how: str) -> Tensor:
    """Each node is its own one-hot feature, so a message is a row of its relation's matrix."""
    relations, nodes, _ = matrices.shape
    sizes = RelationSizes(nodes, nodes, relations)
    edges = segmented.resolve(edge_index, edge_type, sizes, is_mean=how == "mean").by_target
    entries = torch.arange(edge_type.shape[0], device=edge_type.device)
    relation_of_entry = torch.searchsorted(edges.offsets, entries, right=True) - 1
    into_rows = torch.stack([torch.add(edges.cols, relation_of_entry, alpha=nodes), edges.rows])
    values = None
    if edges.divisors is not None:
        values = edges.divisors.double().reciprocal().to(matrices.dtype)
    return aggregate(into_rows, nodes, values, matrices.flatten(0, 1), "sum")


def _check_edge_types(edge_type: Tensor, relations: int) -> None:
    """On a GPU it stops the device, as torch's own indexing does, and does not wait for it."""
    if not edge_type.is_cuda and not modes.is_compiling():
        check_within(edge_type, relations, "edge_type")
        return
    are_inside = (edge_type.clamp(0, relations - 1) == edge_type).all()
    if modes.CAN_TRACE:  # an older torch may take no message
        torch._assert_async(are_inside, "tunedops: edge_type holds a number that is no relation")
    else:
        torch._assert_async(are_inside)


def _with_root_and_bias(layer: Any, out: Tensor, x: Any) -> Tensor:
    root, bias = layer.root, layer.bias
    if root is not None:
        out = out + (root[: out.shape[0]] if x is None else _pair(x)[1] @ root)
    return out if bias is None else out + bias
