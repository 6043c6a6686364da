"""Attention whose scores need all the features of an edge's two ends.

The features are (nodes, heads, channels), checked and of one dtype.
"""

from __future__ import annotations

from typing import Any, Sequence

from torch import Tensor

from tunedops.backends import composed, rowwise
from tunedops.backends.operands import Pairs
from tunedops.graphs.structure import Structure
from tunedops.operators import calls, tracing
from tunedops.operators.attention import mask, rescale_for
from tunedops.operators.definition import GraphOperator, Results, Tensors
from tunedops.tuning.schedule import accumulator


def additive_attention(
    graph: calls.Resolved,
    sources: Tensor,
    targets: Tensor,
    vector: Tensor,
    slope: float,
    dropout: float,
) -> Tensor:
    """GATv2's, whose score is vector · leaky_relu(source + target)."""
    tensors = (sources, targets, None, vector, mask(graph, sources, dropout))
    return calls.run(_PAIR_ATTENTION, graph, *tensors, float(slope), rescale_for(dropout))


def product_attention(
    graph: calls.Resolved,
    keys: Tensor,
    queries: Tensor,
    values: Tensor,
    scale: float,
    dropout: float,
) -> Tensor:
    """A transformer's, whose score is scale · key · query."""
    tensors = (keys, queries, values, None, mask(graph, keys, dropout))
    return calls.run(_PAIR_ATTENTION, graph, *tensors, scale, rescale_for(dropout))


class _PairAttention(GraphOperator):
    name, tensors, options = "pair_attention", Pairs._fields[:5], "float factor, float rescale"

    def forward(self, graph: Structure, for_backward: bool, *arguments: Any) -> Results:
        return rowwise.on(arguments[0].device).attend_pairs(graph, Pairs(*arguments))

    def shapes(self, height: int, nnz: int, *arguments: Any) -> Results:
        queries = arguments[1]
        size = rowwise.on(queries.device).pair_state_size(height, nnz, queries.shape[1])
        state = queries.new_empty(size, dtype=accumulator(queries.dtype))
        return queries.new_empty(queries.shape), state

    def saved(self, needs: Sequence[bool], results: Results, *arguments: Any) -> Tensors:
        return (*results, *arguments[:5])

    def backward(
        self, graph: Structure, needs: Sequence[bool], grad_output: Tensor, *saved: Any
    ) -> Tensors:
        out, state, *pairs = saved
        kernels = rowwise.on(out.device)
        return (*kernels.attend_pairs_backward(graph, Pairs(*pairs), out, state, grad_output), None)

    def composed(self, graph: Structure, *arguments: Any) -> Tensor:
        return composed.attend_pairs(graph.by_row, Pairs(*arguments))


_PAIR_ATTENTION = _PairAttention()
tracing.register(_PAIR_ATTENTION)
