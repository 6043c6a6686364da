"""A softmax over each target's edges, dropout, and the weighted sum, in one pass."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor

from tunedops.backends import composed, rowwise
from tunedops.backends.operands import check_operand
from tunedops.graphs.edges import Edges
from tunedops.graphs.inputs import check_edge_index
from tunedops.graphs.plan import Plan
from tunedops.graphs.structure import Structure
from tunedops.operators import calls, tracing
from tunedops.operators.definition import GraphOperator, Results, Tensors
from tunedops.tuning.schedule import accumulator


def attention(
    graph: Plan | Tensor,
    source_scores: Tensor,
    target_scores: Tensor,
    dense: Tensor,
    *,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
) -> Tensor:
    """For each target and head, its sources' rows of `dense`, weighted by attention.

    The weights are the softmax, over a target's edges, of the leaky ReLU of the two ends' scores'
    sum. `graph` is a plan or an `edge_index`, the scores are (nodes, heads), and `dense` is
    (sources, heads, channels). `dropout` drops that share of the weights on every call.
    """
    graph = graph if isinstance(graph, Plan) else check_edge_index(graph)
    check(graph, source_scores, target_scores, dense, dropout)
    found = calls.resolve(graph, target_scores.shape[0], dense, by_edge=dropout > 0)
    return attend(found, source_scores, target_scores, dense, None, negative_slope, dropout)


def attend(
    graph: calls.Resolved,
    source_scores: Tensor,
    target_scores: Tensor,
    dense: Tensor,
    edge_scores: Tensor | None,
    slope: float,
    dropout: float,
) -> Tensor:
    """On checked operands. `edge_scores`, of (edges, heads), are added to those of the two ends."""
    if edge_scores is not None:
        edge_scores = edge_scores.to(accumulator(dense.dtype))
    tensors = (source_scores, target_scores.to(source_scores.dtype), dense, edge_scores)
    kept = mask(graph, dense, dropout)
    return calls.run(ATTENTION, graph, *tensors, kept, float(slope), rescale_for(dropout))


def rescale_for(dropout: float) -> float:
    return 1 / (1 - dropout) if dropout < 1 else 0.0


def mask(graph: calls.Resolved, dense: Tensor, dropout: float) -> Tensor | None:
    """Drawn as torch's dropout draws it on the CPU, so that a seed gives PyG's mask."""
    if not dropout:
        return None
    kept = dense.new_empty((graph.nnz, dense.shape[1]), dtype=torch.bool)
    if dense.is_cuda or not isinstance(graph, Edges) or graph.numbers is None:
        return kept.bernoulli_(1 - dropout)
    drawn = kept.new_empty((len(graph.numbers), dense.shape[1])).bernoulli_(1 - dropout)
    return kept.index_copy_(0, graph.numbers, drawn)


class _Attention(GraphOperator):
    name, options = "attention", "float slope, float rescale"
    tensors = ("source_scores", "target_scores", "dense", "edge_scores", "kept")

    def forward(self, graph: Structure, for_backward: bool, *arguments: Any) -> Results:
        sources, targets, dense, edge_scores, kept, slope, rescale = arguments
        return rowwise.on(dense.device).attend(
            graph, sources, targets, dense, edge_scores, kept, slope, rescale, for_backward
        )

    def shapes(self, height: int, nnz: int, *arguments: Any) -> Results:
        dense = arguments[2]
        _, heads, channels = dense.shape
        summary = rowwise.on(dense.device).summary_shape(heads, channels)
        summaries = dense.new_empty((height, *summary), dtype=accumulator(dense.dtype))
        return dense.new_empty((height, heads, channels)), summaries

    def saved(self, needs: Sequence[bool], results: Results, *arguments: Any) -> Tensors:
        return (*results, *arguments[:5])

    def backward(
        self, graph: Structure, needs: Sequence[bool], grad_output: Tensor, *saved: Any
    ) -> Tensors:
        out, summaries, sources, _, dense, *rest = saved
        kernels = rowwise.on(dense.device)
        found = kernels.attend_backward(graph, sources, summaries, dense, out, grad_output, *rest)
        return (*found, None)  # the mask has no gradient

    def composed(self, graph: Structure, *arguments: Any) -> Tensor:
        return composed.attend(graph.by_row, *arguments)


ATTENTION = _Attention()
tracing.register(ATTENTION)


def check(
    graph: calls.AnyGraph, sources: Tensor, targets: Tensor, dense: Tensor, dropout: float
) -> None:
    for name, operand in (("source_scores", sources), ("target_scores", targets), ("dense", dense)):
        check_operand(name, operand, graph.device)
    if not 0 <= dropout <= 1:
        raise ValueError(f"dropout must be from 0 to 1, not {dropout}")
    fits = dense.dim() == 3 and sources.shape == dense.shape[:2]
    if not fits or targets.dim() != 2 or targets.shape[1] != dense.shape[1]:
        raise ValueError(
            "the scores must be (sources, heads) and (targets, heads), and dense (sources, heads,"
            f" channels), not {tuple(sources.shape)}, {tuple(targets.shape)} and"
            f" {tuple(dense.shape)}"
        )
    if not isinstance(graph, Tensor) and graph.shape != (len(targets), len(sources)):
        raise ValueError(
            f"the graph has {graph.shape[0]} targets and {graph.shape[1]} sources, and the scores"
            f" have {len(targets)} and {len(sources)}"
        )
