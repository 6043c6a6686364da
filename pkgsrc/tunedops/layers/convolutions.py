"""The arithmetic of whole layers, ours and PyG's accelerated ones, in PyG's dtypes."""

from __future__ import annotations

from typing import Any, Callable, Optional, Tuple, Union

import torch
from torch import Tensor

from tunedops.backends.operands import check_operand
from tunedops.backends.scatter import Scaling, SmallGraph
from tunedops.operators import attention, calls, pairs, scattered
from tunedops.operators.reduction import aggregate, reduce
from tunedops.operators.spmm import checked
from tunedops.tuning.schedule import accumulator

Features = Union[Tensor, Tuple[Tensor, Optional[Tensor]]]  # of all nodes, or of sources and targets
Size = Optional[Tuple[Optional[int], Optional[int]]]  # the numbers of sources and of targets


def pair(x: Features) -> tuple[Tensor, Tensor | None]:
    return (x, x) if isinstance(x, Tensor) else (x[0], x[1])


def count_targets(x: Features, size: Size) -> int:
    sources, targets = pair(x)
    if size is not None:
        for features, stated in zip((sources, targets), size):
            if features is not None and stated is not None and stated != features.shape[0]:
                raise ValueError(f"size is {size}, and the features have {features.shape[0]} rows")
        if size[1] is not None:
            return size[1]
    return (sources if targets is None else targets).shape[0]


def propagate(graph: calls.AnyGraph, height: int, x: Tensor, how: str) -> Tensor:
    """Autocast does not apply, as it does not to PyG's scatter."""
    checked(graph, None, x, how, casts=False)
    return aggregate(graph, height, None, x, how)


def with_one_loop_each(edge_index: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
    """The edges, and for each the position of its weight.

    A loop that the graph has keeps its weight (the last, of several), and a new one points past
    the weights.
    """
    edges, is_loop = edge_index.shape[1], edge_index[0] == edge_index[1]
    kept, loops = torch.where(~is_loop)[0], torch.where(is_loop)[0]
    own = torch.arange(nodes, device=edge_index.device)
    looped = edge_index[0, loops]
    keys = (looped * edges + loops).sort()[0]
    looped, counts = looped.unique(return_counts=True)
    of_loops = torch.full_like(own, edges)
    of_loops[looped] = keys[counts.cumsum(0) - 1] - looped * edges
    ends = [torch.cat([end.index_select(0, kept), own]) for end in edge_index]
    return torch.stack(ends), torch.cat([kept, of_loops])


def gcn_norm(
    edge_index: Tensor, weights: Tensor | None, x: Tensor, fill: float | None
) -> tuple[Tensor, Tensor]:
    """The edges and their values in D^-½ A D^-½. `fill` is the weight of the loops it adds."""
    edge_index, nodes = edge_index.long(), x.shape[0]
    if weights is None:
        weights = x.new_ones(edge_index.shape[1], dtype=accumulator(x.dtype))
    elif weights.shape != edge_index.shape[1:]:
        raise ValueError(
            f"edge_weight must have the shape ({edge_index.shape[1]},), not {tuple(weights.shape)}"
        )
    if fill is not None:
        edge_index, weight_index = with_one_loop_each(edge_index, nodes)
        weights = torch.cat([weights, weights.new_full((1,), fill)]).index_select(0, weight_index)
    sources, targets = edge_index
    degrees = weights.new_zeros(nodes).index_add(0, targets, weights)
    scale = inverse_roots(degrees)
    return edge_index, scale.index_select(0, sources) * weights * scale.index_select(0, targets)


def inverse_roots(degrees: Tensor) -> Tensor:
    """With 0 for a degree of 0, and a finite gradient there."""
    is_zero = degrees == 0
    return degrees.masked_fill(is_zero, 1).rsqrt().masked_fill(is_zero, 0)


def gcn_propagate(
    edge_index: Tensor,
    x: Tensor,
    least_dtype: torch.dtype,
    bias: Tensor | None = None,
    flipped: bool = False,
) -> Tensor:
    """D^-½ (A + I) D^-½ x + bias without edge weights, which needs no value for each edge."""
    nodes, dtype = x.shape[0], torch.promote_types(x.dtype, least_dtype)
    check_operand("x", x, edge_index.device)
    if scattered.suits(edge_index, x):
        x = x.to(dtype)
        if scattered.takes(bias, x.shape[1:], x):
            small = SmallGraph(edge_index, flipped, nodes, nodes, Scaling.SYMMETRIC)
            return scattered.scattered_sum(small, x, bias=bias)
    if bias is not None:
        dtype = torch.promote_types(dtype, bias.dtype)
    looped = calls.resolve(edge_index, nodes, x, loops=nodes, flipped=flipped, by_edge=False)
    scale = calls.degrees(looped).to(accumulator(dtype)).rsqrt_().unsqueeze_(1)
    sums = reduce(looped, None, x * scale, "sum")
    out = sums * scale if bias is None else torch.addcmul(bias, sums, scale)
    return out.to(dtype)


def gat(
    layer: Any,
    x: Features,
    graph: calls.AnyGraph,
    size: Size,
    adds_loops: bool,
    of_edges: Callable[[int | None], Tensor] | None = None,
) -> Tensor:
    """`layer` has the attributes of PyG's GATConv. `of_edges` gives the scores of the edges'
    features, and of as many loops.
    """
    given_sources, given_targets = pair(x)
    height = count_targets(x, size) if isinstance(graph, Tensor) else graph.shape[0]
    terms = _residual_and_bias(layer, given_targets)
    shared = getattr(layer, "lin", None)
    of_sources, of_targets = (layer.lin_src, layer.lin_dst) if shared is None else (shared, shared)
    # Before PyG 2.5, `lin_dst` is used only for a pair.
    if isinstance(x, Tensor) and not hasattr(layer, "lin"):
        of_targets = of_sources
    sources = of_sources(given_sources)
    sources = sources.to(torch.promote_types(sources.dtype, layer.att_src.dtype))
    if given_targets is given_sources and of_targets is of_sources:
        source_scores, target_scores = _scores(sources, layer.att_src, layer.att_dst)
    else:
        (source_scores,) = _scores(sources, layer.att_src)
        target_scores = source_scores.new_zeros((height, layer.heads))
        if given_targets is not None:
            (target_scores,) = _scores(of_targets(given_targets).to(sources.dtype), layer.att_dst)
    loops = min(height, sources.shape[0]) if adds_loops else None
    operands, dropout = (source_scores, target_scores, _heads(layer, sources)), _dropout(layer)
    attention.check(graph, *operands, dropout)
    edge_scores = None if of_edges is None else of_edges(loops)
    by_edge = dropout > 0 or edge_scores is not None
    found = calls.resolve(graph, height, sources, loops=loops, by_edge=by_edge)
    out = attention.attend(found, *operands, edge_scores, layer.negative_slope, dropout)
    return _joined(layer, out, terms)


def gatv2(layer: Any, x: Features, graph: calls.AnyGraph, adds_loops: bool) -> Tensor:
    """`layer` is PyG's GATv2Conv."""
    given_sources, given_targets = pair(x)
    terms = _residual_and_bias(layer, given_targets)
    sources = layer.lin_l(given_sources)
    is_shared = layer.share_weights and isinstance(x, Tensor)
    targets = sources if is_shared else layer.lin_r(given_targets)
    dtype = torch.promote_types(sources.dtype, layer.att.dtype)
    sources, targets = _heads(layer, sources.to(dtype)), _heads(layer, targets.to(dtype))
    loops = min(sources.shape[0], targets.shape[0]) if adds_loops else None
    found = _between(graph, sources, targets, loops)
    vector = layer.att.to(dtype).view(layer.heads, layer.out_channels)
    out = pairs.additive_attention(
        found, sources, targets, vector, layer.negative_slope, _dropout(layer)
    )
    return _joined(layer, out, terms)


def transformer(layer: Any, x: Features, graph: calls.AnyGraph) -> Tensor:
    """`layer` is PyG's TransformerConv."""
    sources, targets = pair(x)
    queries = _heads(layer, layer.lin_query(targets))
    keys, values = (_heads(layer, lin(sources)) for lin in (layer.lin_key, layer.lin_value))
    found = _between(graph, keys, queries, None)
    operands = (keys, queries.to(keys.dtype), values.to(keys.dtype))
    out = pairs.product_attention(found, *operands, layer.out_channels**-0.5, _dropout(layer))
    if out.is_cuda and out.dtype != sources.dtype:  # there autocast takes PyG's softmax in float32
        out = out.float()
    if not layer.root_weight:
        return _joined(layer, out, [])
    own = layer.lin_skip(targets)
    if layer.lin_beta is None:
        return _joined(layer, out, [own])
    out = _joined(layer, out, [])
    gate = layer.lin_beta(torch.cat([out, own, out - own], -1)).sigmoid()
    mixed: Tensor = gate * own + (1 - gate) * out
    return mixed


def _between(
    graph: calls.AnyGraph, sources: Tensor, targets: Tensor, loops: int | None
) -> calls.Resolved:
    for name, features in (("the sources' features", sources), ("the targets' features", targets)):
        check_operand(name, features, graph.device)
    shape = (targets.shape[0], sources.shape[0])
    if not isinstance(graph, Tensor) and graph.shape != shape:
        raise ValueError(
            f"the graph has {graph.shape} targets and sources, and the features {shape}"
        )
    return calls.resolve(graph, shape[0], sources, loops=loops)


def _heads(layer: Any, features: Tensor) -> Tensor:
    return features.reshape(features.shape[0], layer.heads, layer.out_channels)


def _dropout(layer: Any) -> float:
    return layer.dropout if layer.training else 0.0


def _residual_and_bias(layer: Any, targets: Tensor | None) -> list[Tensor]:
    """Before the other linear maps, as in PyG: lazy ones draw their weights in that order."""
    terms = []
    if getattr(layer, "res", None) is not None and targets is not None:
        terms.append(layer.res(targets))
    if layer.bias is not None:
        terms.append(layer.bias)
    return terms


def _joined(layer: Any, heads: Tensor, terms: list[Tensor]) -> Tensor:
    out = heads.flatten(1) if layer.concat else heads.mean(1)
    # The backward pass needs the attention's own output, which a caller may not overwrite.
    return sum(terms, out) if terms else out.clone()


def _scores(x: Tensor, *vectors: Tensor) -> tuple[Tensor, ...]:
    """Each head's channels times each of its vectors, in one matmul and with no copy of `x`."""
    heads = vectors[0].shape[1]
    diagonal = torch.eye(heads, device=x.device).to(x.dtype)[:, :, None]
    matrix = torch.cat([(diagonal * vector.to(x.dtype)).flatten(1) for vector in vectors])
    with _without_autocast(x.device.type):
        found: tuple[Tensor, ...] = (x @ matrix.t()).split(heads, 1)
    return found


def _without_autocast(device_type: str) -> Any:
    if hasattr(torch, "autocast"):
        return torch.autocast(device_type, enabled=False)
    return torch.cuda.amp.autocast(enabled=False)
