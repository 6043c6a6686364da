"""What the kernels do, in plain torch, with a tensor of edges × features.

It serves devices without those kernels, second derivatives, and batched gradients.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from tunedops.backends.operands import EXTREMES, Pairs
from tunedops.backends.scatter import Scaling, SmallGraph
from tunedops.graphs.inputs import rows_and_cols
from tunedops.graphs.layout import Grouping
from tunedops.graphs.relations import Segments
from tunedops.tuning.schedule import accumulator


def reduce(graph: Grouping, values: Tensor | None, dense: Tensor, how: str) -> Tensor:
    graph = graph.trimmed()
    messages = dense[graph.cols.long()]
    if values is not None:
        messages = messages * _by_entry(graph, values)[..., None]
    if how in EXTREMES:
        return _extreme(graph, messages, how)
    out = _sum(graph, messages.to(accumulator(dense.dtype)))
    if how == "mean":
        out = out / graph.degrees().clamp(min=1).view(-1, *[1] * (out.dim() - 1))
    return out.to(dense.dtype)


def attend(
    graph: Grouping,
    source_scores: Tensor,
    target_scores: Tensor,
    dense: Tensor,
    edge_scores: Tensor | None,
    kept: Tensor | None,
    slope: float,
    rescale: float,
) -> Tensor:
    graph = graph.trimmed()
    rows, cols, wide = graph.rows(), graph.cols.long(), accumulator(dense.dtype)
    scores = source_scores.to(wide)[cols] + target_scores.to(wide)[rows]
    if edge_scores is not None:
        scores = scores + _by_entry(graph, edge_scores)
    return _weighted(graph, leaky_relu(scores, slope), dense, kept, rescale)


def attend_pairs(graph: Grouping, pairs: Pairs) -> Tensor:
    graph, wide = graph.trimmed(), accumulator(pairs.keys.dtype)
    keys, queries = pairs.keys.to(wide)[graph.cols.long()], pairs.queries.to(wide)[graph.rows()]
    if pairs.vector is None:
        scores = (keys * queries).sum(2) * pairs.factor
    else:
        scores = (leaky_relu(keys + queries, pairs.factor) * pairs.vector).sum(2)
    return _weighted(graph, scores, pairs.summed, pairs.kept, pairs.rescale)


def _weighted(
    graph: Grouping, scores: Tensor, dense: Tensor, kept: Tensor | None, rescale: float
) -> Tensor:
    rows = graph.rows()
    weights = (scores - _extreme(graph, scores.detach(), "max")[rows]).exp()
    weights = weights / _sum(graph, weights)[rows]
    if kept is not None:
        weights = weights * _by_entry(graph, kept) * rescale
    return _sum(graph, weights[..., None] * dense[graph.cols.long()]).to(dense.dtype)


def sddmm(graph: Grouping, left: Tensor, right: Tensor) -> Tensor:
    products = (left[graph.rows()] * right[graph.cols.long()]).sum(1)
    return products if graph.edges is None else products[graph.edges.argsort()]


def rectify(graph: Grouping, values: Tensor | None, features: Tensor, dense: Tensor) -> Tensor:
    graph = graph.trimmed()
    messages = (dense[graph.cols.long()] + _by_entry(graph, features)).relu()
    if values is not None:
        messages = messages * _by_entry(graph, values)[:, None]
    return _sum(graph, messages.to(accumulator(dense.dtype))).to(dense.dtype)


def scattered_sum(
    graph: SmallGraph,
    dense: Tensor,
    values: Tensor | None,
    features: Tensor | None,
    eps: Tensor | None,
) -> Tensor:
    rows, cols = rows_and_cols(graph.edge_index, graph.flipped)
    wide = accumulator(dense.dtype)
    counts = torch.ones_like(rows, dtype=wide)  # 0 for an edge that is dropped
    if graph.scaling is Scaling.SYMMETRIC:
        loops = torch.arange(graph.height, device=rows.device)
        counts = torch.cat([(rows != cols).to(wide), torch.ones_like(loops, dtype=wide)])
        rows, cols = torch.cat([rows, loops]), torch.cat([cols, loops])
    degrees = counts.new_zeros(graph.height).index_add(0, rows, counts)
    weights = counts if values is None else counts * values
    if graph.scaling is Scaling.MEAN:
        weights = weights / degrees[rows]
    elif graph.scaling is Scaling.SYMMETRIC:
        weights = weights * (degrees[rows] * degrees[cols]).rsqrt()
    messages = dense[cols] if features is None else (dense[cols] + features).relu()
    messages = messages * weights[:, None]
    out = messages.new_zeros((graph.height, dense.shape[1])).index_add(0, rows, messages)
    if eps is not None:
        out = out + (1 + eps) * dense
    return out.to(dense.dtype)


def segmented_product(segments: Segments, height: int, dense: Tensor, matrices: Tensor) -> Tensor:
    gathered = dense[segments.cols]
    if segments.divisors is not None:
        gathered = gathered / segments.divisors[:, None, None]
    lengths = (segments.offsets[1:] - segments.offsets[:-1]).tolist()
    messages = [
        torch.matmul(part.transpose(0, 1), matrix).transpose(0, 1)
        for part, matrix in zip(gathered.split(lengths), matrices.unbind())
    ]
    out = dense.new_zeros((height, matrices.shape[1], matrices.shape[3]))
    return out.index_add(0, segments.rows, torch.cat(messages).to(out.dtype))


def _by_entry(graph: Grouping, by_edge: Tensor) -> Tensor:
    return by_edge[: len(graph.cols)] if graph.edges is None else by_edge[graph.edges.long()]


def _zeros(graph: Grouping, messages: Tensor) -> Tensor:
    return messages.new_zeros((len(graph.offsets) - 1, *messages.shape[1:]))


def _sum(graph: Grouping, messages: Tensor) -> Tensor:
    return _zeros(graph, messages).index_add(0, graph.rows(), messages)


def _extreme(graph: Grouping, messages: Tensor, how: str) -> Tensor:
    index = graph.rows().view(-1, *[1] * (messages.dim() - 1)).expand_as(messages)
    return _zeros(graph, messages).scatter_reduce(0, index, messages, f"a{how}", include_self=False)
