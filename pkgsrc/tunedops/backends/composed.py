"""What `rowwise.py` does, in plain torch, with a tensor of edges × features.

It serves devices without those kernels, second derivatives, and batched gradients.
"""

from __future__ import annotations

import torch
from torch import Tensor

from tunedops.backends.operands import EXTREMES
from tunedops.graphs.layout import Grouping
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
        scores = scores + _by_entry(graph, edge_scores.t())
    scores = torch.nn.functional.leaky_relu(scores, slope)
    weights = (scores - _extreme(graph, scores.detach(), "max")[rows]).exp()
    weights = weights / _sum(graph, weights)[rows]
    if kept is not None:
        weights = weights * _by_entry(graph, kept) * rescale
    return _sum(graph, weights[..., None] * dense[cols]).to(dense.dtype)


def score(
    graph: Grouping,
    nnz: int,
    sources: Tensor,
    targets: Tensor,
    vector: Tensor | None,
    factor: float,
) -> Tensor:
    graph, wide = graph.trimmed(), accumulator(sources.dtype)
    left, right = sources.to(wide)[graph.cols.long()], targets.to(wide)[graph.rows()]
    if vector is None:
        scores = (left * right).sum(2) * factor
    else:
        scores = (torch.nn.functional.leaky_relu(left + right, factor) * vector).sum(2)
    edges = _by_entry(graph, torch.arange(nnz, device=scores.device))
    return scores.new_zeros((nnz, scores.shape[1])).index_add(0, edges, scores).t()


def sddmm(graph: Grouping, left: Tensor, right: Tensor) -> Tensor:
    return score(graph, len(graph.cols), right[:, None], left[:, None], None, 1)[0].to(left.dtype)


def rectify(graph: Grouping, values: Tensor | None, features: Tensor, dense: Tensor) -> Tensor:
    graph = graph.trimmed()
    messages = (dense[graph.cols.long()] + _by_entry(graph, features)).relu()
    if values is not None:
        messages = messages * _by_entry(graph, values)[:, None]
    return _sum(graph, messages.to(accumulator(dense.dtype))).to(dense.dtype)


def _by_entry(graph: Grouping, by_edge: Tensor) -> Tensor:
    return by_edge[: len(graph.cols)] if graph.edges is None else by_edge[graph.edges.long()]


def _zeros(graph: Grouping, messages: Tensor) -> Tensor:
    return messages.new_zeros((len(graph.offsets) - 1, *messages.shape[1:]))


def _sum(graph: Grouping, messages: Tensor) -> Tensor:
    return _zeros(graph, messages).index_add(0, graph.rows(), messages)


def _extreme(graph: Grouping, messages: Tensor, how: str) -> Tensor:
    index = graph.rows().view(-1, *[1] * (messages.dim() - 1)).expand_as(messages)
    return _zeros(graph, messages).scatter_reduce(0, index, messages, f"a{how}", include_self=False)
