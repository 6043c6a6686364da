"""The arithmetic that our own layers share with PyG's accelerated ones, in PyG's dtypes."""

from __future__ import annotations

from typing import Any, Optional, Tuple, Union

import torch
from torch import Tensor

from tunedops._attention import attend
from tunedops._edges import Edges
from tunedops._operands import check_operand
from tunedops._plan import Plan
from tunedops._schedule import accumulator
from tunedops._spmm import aggregate, checked

Features = Union[Tensor, Tuple[Tensor, Optional[Tensor]]]  # of all nodes, or of sources and targets
Size = Optional[Tuple[Optional[int], Optional[int]]]  # the numbers of sources and of targets


def pair(x: Features) -> tuple[Tensor, Tensor | None]:
    return (x, x) if isinstance(x, Tensor) else (x[0], x[1])


def count_targets(x: Features, size: Size) -> int:
    sources, targets = pair(x)
    for features, stated in zip((sources, targets), size or ()):
        if features is not None and stated is not None and stated != features.shape[0]:
            raise ValueError(f"size is {size}, and the features have {features.shape[0]} rows")
    if size is not None and size[1] is not None:
        return size[1]
    return (sources if targets is None else targets).shape[0]


def propagate(
    graph: Plan | Tensor, height: int, weights: Tensor | None, x: Tensor, how: str
) -> Tensor:
    """Autocast does not apply, as it does not to PyG's scatter."""
    if weights is not None:
        dtype = torch.promote_types(weights.dtype, x.dtype)
        weights, x = weights.reshape(-1).to(dtype), x.to(dtype)
    return aggregate(graph, height, *checked(graph, weights, x, how, casts=False), how)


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
    scale = degrees.masked_fill(degrees == 0, 1).rsqrt() * (degrees != 0)
    return edge_index, scale.index_select(0, sources) * weights * scale.index_select(0, targets)


def gcn_propagate(
    edges: Edges, x: Tensor, least_dtype: torch.dtype, bias: Tensor | None = None
) -> Tensor:
    """D^-½ (A + I) D^-½ x + bias without edge weights, which needs no value for each edge."""
    nodes, dtype = edges.shape[0], torch.promote_types(x.dtype, least_dtype)
    check_operand("x", x, edges.device)
    dtype = dtype if bias is None else torch.promote_types(dtype, bias.dtype)
    looped, wide = edges.with_loops(nodes), accumulator(dtype)
    scale = looped.by_row.degrees().to(wide).rsqrt_().unsqueeze_(1)
    sums = aggregate(looped, nodes, None, x * scale, "sum")
    out = sums * scale if bias is None else torch.addcmul(bias, sums, scale)
    return out.to(dtype)


def gat(layer: Any, x: Features, graph: Plan | Tensor, size: Size, *, adds_loops: bool) -> Tensor:
    """`layer` has the attributes of PyG's GATConv."""
    given_sources, given_targets = pair(x)
    height, shape = count_targets(x, size), (layer.heads, layer.out_channels)
    shared = getattr(layer, "lin", None)
    of_sources, of_targets = (layer.lin_src, layer.lin_dst) if shared is None else (shared, shared)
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
    dropout = layer.dropout if layer.training else 0.0
    operands = (source_scores, target_scores, sources.view(sources.shape[0], *shape))
    out = attend(graph, loops, *operands, layer.negative_slope, dropout)
    out = out.flatten(1) if layer.concat else out.mean(1)
    terms = [layer.bias] if layer.bias is not None else []
    if getattr(layer, "res", None) is not None and given_targets is not None:
        terms.insert(0, layer.res(given_targets))
    # The backward pass needs the attention's own output, which a caller may not overwrite.
    return sum(terms, out) if terms else out.clone()


def _scores(x: Tensor, *vectors: Tensor) -> tuple[Tensor, ...]:
    """Each head's channels times each of its vectors, in one matmul and with no copy of `x`."""
    heads = vectors[0].shape[1]
    diagonal = torch.eye(heads, dtype=x.dtype, device=x.device)[:, :, None]
    matrix = torch.cat([(diagonal * vector.to(x.dtype)).flatten(1) for vector in vectors])
    with _without_autocast(x.device.type):
        found: tuple[Tensor, ...] = (x @ matrix.t()).split(heads, 1)
    return found


def _without_autocast(device_type: str) -> Any:
    if hasattr(torch, "autocast"):
        return torch.autocast(device_type, enabled=False)
    return torch.cuda.amp.autocast(enabled=False)
