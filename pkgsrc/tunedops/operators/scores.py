"""Attention scores that need all the features of an edge's two ends.

The features are (nodes, heads, channels), of one dtype. The scores are (heads, edges).
"""

from __future__ import annotations

from typing import Any, Sequence

from torch import Tensor

from tunedops.backends import composed, rowwise
from tunedops.graphs.structure import Structure
from tunedops.operators import calls, tracing
from tunedops.operators.definition import Operator, Results, Tensors
from tunedops.tuning.schedule import accumulator


def additive(
    graph: calls.Resolved, sources: Tensor, targets: Tensor, vector: Tensor, slope: float
) -> Tensor:
    """GATv2's: vector · leaky_relu(source + target), with a vector of (heads, channels)."""
    return calls.run(_SCORES, graph, sources, targets, vector, float(slope))


def products(graph: calls.Resolved, keys: Tensor, queries: Tensor, scale: float) -> Tensor:
    """A transformer's: scale · key · query."""
    return calls.run(_SCORES, graph, keys, queries, None, scale)


class _Scores(Operator):
    name, tensors, options = "scores", ("of_sources", "of_targets", "vector"), "float factor"

    def forward(self, graph: Structure, for_backward: bool, *arguments: Any) -> Results:
        return rowwise.on(arguments[0].device).score(graph, *arguments), None

    def shapes(self, height: int, nnz: int, *arguments: Any) -> Results:
        sources = arguments[0]
        return sources.new_empty((sources.shape[1], nnz), dtype=accumulator(sources.dtype)), None

    def backward(
        self, graph: Structure, needs: Sequence[bool], grad_output: Tensor, *saved: Any
    ) -> Tensors:
        _, _, sources, targets, vector, factor = saved
        kernels = rowwise.on(sources.device)
        return kernels.score_backward(graph, sources, targets, vector, factor, grad_output)

    def composed(self, graph: Structure, *arguments: Any) -> Tensor:
        return composed.score(graph.by_row, graph.nnz, *arguments)


_SCORES = _Scores()
tracing.register(_SCORES)
