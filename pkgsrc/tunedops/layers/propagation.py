"""PyG's `propagate` on our kernels, for any layer whose message is of a known form."""

from __future__ import annotations

import inspect
import sys
from typing import Any

import torch
from torch import Tensor
from torch_geometric import utils
from torch_geometric.nn import MessagePassing

from tunedops.backends.operands import EXTREMES
from tunedops.graphs import inputs
from tunedops.graphs.edges import Edges
from tunedops.layers import status
from tunedops.layers.gathered import Gathered
from tunedops.layers.recognition import with_globals
from tunedops.operators import calls
from tunedops.operators.reduction import reduce

UNKNOWN_MESSAGE = "there is no kernel for what its `message` computes"
_ABSENT = inspect.Parameter.empty
_FIRST_OF_TIES = "PyG's own sparse product gives the gradient to the first of tied extremes"


def propagate(layer: Any, graph: Any, size: Any, given: dict[str, Any]) -> Any:
    if is_matrix(graph):
        return status.eagerly(_propagate, layer, graph, size, given)
    return _propagate(layer, graph, size, given)


def is_matrix(graph: Any) -> bool:
    return not isinstance(graph, Tensor) or graph.layout != torch.strided


def edges_of(matrix: Any) -> tuple[Edges, Tensor | None]:
    return (inputs.of_sparse if isinstance(matrix, Tensor) else inputs.of_sparse_tensor)(matrix)


def obstacle_in_matrix(matrix: Any) -> str:
    if not utils.is_sparse(matrix):
        return "its graph is no edge_index and no sparse matrix"
    return "" if matrix.dim() == 2 else "its sparse matrix has several values for each edge"


def _propagate(layer: Any, graph: Any, size: Any, given: dict[str, Any]) -> Any:
    known = layer._tunedops_message
    source = 1 if layer.flow == "target_to_source" else 0
    features: Any = given.get(known.gathered[:-2]) if known else None
    x: Any = features[source] if isinstance(features, (tuple, list)) else features
    obstacle = status.obstacle_in_call(layer, x) if known else UNKNOWN_MESSAGE
    is_bare = type(graph) is Tensor and not is_matrix(graph)
    if not obstacle and not is_bare:
        obstacle = _obstacle_in_graph(layer, graph)
        if not obstacle and layer.fuse and is_matrix(graph):
            return _by_its_own_product(layer, graph, size, given)
    if not obstacle:
        is_usual = is_bare and size is None and graph.dim() == 2
        sizes = [None, None] if is_usual else layer._check_input(graph, size)
        for dim, own in enumerate(features) if x is not features else [(source, x)]:
            if isinstance(own, Tensor):
                layer._set_size(sizes, dim, own)
        if is_bare and known.takes_all_as_given:  # on a small graph, PyG's collecting would show
            height = sizes[source] if sizes[1 - source] is None else sizes[1 - source]
            collected = {**given, "dim_size": height}
        else:
            collected = _collected(layer, graph, sizes, given)
        out = _aggregated(layer, graph, x, source, collected)
        if out is not None:
            if known.gathered in layer._tunedops_update:
                collected = layer._collect(layer._user_args, graph, sizes, given)
            return layer.update(out, **_arguments(layer._tunedops_update, collected))
    status.record_obstacle(layer, obstacle or UNKNOWN_MESSAGE)
    return MessagePassing.propagate(layer, graph, size=size, **given)


def _collected(layer: Any, graph: Any, sizes: Any, given: dict[str, Any]) -> Any:
    """The arguments of the layer's methods, but for the one that need not be gathered."""
    names = [name for name in layer._user_args if name != layer._tunedops_message.gathered]
    return layer._collect(names, graph, sizes, given)


def _obstacle_in_graph(layer: Any, graph: Any) -> str:
    is_sorted = getattr(layer, "SUPPORTS_FUSED_EDGE_INDEX", False) and getattr(
        graph, "is_sorted_by_col", False
    )
    if layer.fuse and (is_sorted or is_matrix(graph)) and _how(layer) in EXTREMES:
        return _FIRST_OF_TIES
    return obstacle_in_matrix(graph) if is_matrix(graph) else ""


def _how(layer: Any) -> str:
    return status.REDUCTIONS[type(layer._modules["aggr_module"])]


def _arguments(names: tuple[str, ...], collected: dict[str, Any]) -> dict[str, Any]:
    return {name: collected[name] for name in names if collected.get(name, _ABSENT) is not _ABSENT}


def _aggregated(
    layer: Any, graph: Any, x: Tensor, source: int, collected: dict[str, Any]
) -> Tensor | None:
    """None if `message` needs a real tensor. `source` is the sources' row of an edge_index."""
    known, how, height = layer._tunedops_message, _how(layer), collected["dim_size"]
    arguments = _arguments(known.others, collected)
    absent = tuple([arguments.get(name) is None for name in known.optional])
    if absent not in known.served:
        return None
    count = collected["index"].shape[0] if is_matrix(graph) else graph.shape[1]
    arguments[known.gathered] = Gathered(x, layer.node_dim, count)
    try:
        found = layer.message(**arguments)
    except (TypeError, AttributeError):  # on a path that was not tried; or PyG will raise it too
        return None
    obstacle = found.obstacle(how) if isinstance(found, Gathered) else UNKNOWN_MESSAGE
    if obstacle:
        status.record_obstacle(layer, obstacle)
        ends = layer._collect([], graph, [None, None], {})
        messages = found.messages(ends["edge_index_j"]) if isinstance(found, Gathered) else found
        out: Tensor = layer.aggregate(messages, ends["index"], ptr=ends["ptr"], dim_size=height)
    else:
        edges = edges_of(graph)[0] if is_matrix(graph) else inputs.check_edge_index(graph)
        out = found.reduced(edges, height, how, source == 1)
        status.record(layer, status.ACCELERATED)
    return out


def _by_its_own_product(layer: Any, matrix: Any, size: Any, given: dict[str, Any]) -> Any:
    """Its `message_and_aggregate`, with our product under the names of PyG's and torch-sparse's.

    That method knows whether the matrix's values count, which differs from layer to layer.
    """
    obstacles: list[str] = []

    def replacement(theirs: Any) -> Any:
        def product(src: Any, other: Any, reduce: str = "sum") -> Any:
            obstacles.append(_obstacle_in_product(layer, src, other, reduce))
            return theirs(src, other, reduce) if obstacles[-1] else _product(src, other, reduce)

        return product

    method = type(layer).message_and_aggregate
    products = (utils.spmm, getattr(sys.modules.get("torch_sparse"), "matmul", utils.spmm))
    names = dict(method.__globals__)
    for name in method.__code__.co_names:
        if any(names.get(name) is theirs for theirs in products):
            names[name] = replacement(names[name])
    sizes, fused = layer._check_input(matrix, size), layer._tunedops_fused
    collected = {name: given.get(name, _ABSENT) for name in (*fused, *layer._tunedops_update)}
    if any(given.get(name) is None for name in collected):  # which takes a pass over the edges
        collected = layer._collect(layer._fused_user_args, matrix, sizes, given)
    out = with_globals(method, names)(layer, matrix, **_arguments(fused, collected))
    if obstacles and not any(obstacles):
        status.record(layer, status.ACCELERATED)
    else:
        other = "its `message_and_aggregate` calls neither PyG's `spmm` nor torch-sparse's `matmul`"
        status.record_obstacle(layer, max(obstacles, default=other))
    return layer.update(out, **_arguments(layer._tunedops_update, collected))


def _obstacle_in_product(layer: Any, matrix: Any, dense: Any, how: str) -> str:
    if obstacle := status.obstacle_in_call(layer, dense) or obstacle_in_matrix(matrix):
        return obstacle
    if how not in ("add", "sum", "mean"):
        return _FIRST_OF_TIES
    device = matrix.device if isinstance(matrix, Tensor) else matrix.device()
    if dense.dim() != 2 or dense.shape[0] != matrix.size(1) or dense.device != device:
        return "its features are no matrix with a row for each source"
    return ""


def _product(matrix: Any, dense: Tensor, how: str) -> Tensor:
    edges, values = edges_of(matrix)
    values = None if values is None else values.to(dense.dtype)
    graph = calls.resolve(edges, edges.shape[0], dense)
    return reduce(graph, values, dense, "sum" if how == "add" else how)
