"""The sum, mean, maximum or minimum of each target's messages, on whichever kernels suit."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor

from tunedops.backends import composed, passes, rowwise
from tunedops.backends.operands import EXTREMES
from tunedops.backends.scatter import SmallGraph
from tunedops.graphs.edges import BorrowedEdges, Edges
from tunedops.graphs.structure import Structure
from tunedops.operators import calls, scattered, tracing
from tunedops.operators.definition import GraphOperator, Results, Tensors
from tunedops.operators.rectified import rectified_sum
from tunedops.tuning.schedule import accumulator


def aggregate(
    graph: calls.AnyGraph,
    height: int,
    values: Tensor | None,
    dense: Tensor,
    how: str,
    *,
    features: Tensor | None = None,
    flipped: bool = False,
) -> Tensor:
    """Each target's reduction of value · source, on checked operands of one dtype.

    With `features`, of (edges, width), it is the sum or mean of value · relu(source + features).
    """
    if how in scattered.SCALINGS:
        edge_index = _as_small_edge_index(graph, dense) if type(graph) is BorrowedEdges else graph
        if scattered.suits(edge_index, dense):
            assert isinstance(edge_index, Tensor)
            small = SmallGraph(edge_index, flipped, height, dense.shape[0], scattered.SCALINGS[how])
            return scattered.scattered_sum(small, dense, values, features)
    by_edge = values is not None or features is not None
    found = calls.resolve(graph, height, dense, flipped=flipped, by_edge=by_edge)
    if features is None:
        return reduce(found, values, dense, how)
    out = rectified_sum(found, values, features, dense)
    return out if how == "sum" else out / calls.degrees(found).clamp(min=1)[:, None]


def _as_small_edge_index(graph: BorrowedEdges, dense: Tensor) -> Tensor | None:
    """Of a sparse matrix that is new on a GPU."""
    if not scattered.is_small(graph.nnz, dense):
        return None
    rows, cols = graph.ends()
    return torch.stack([cols, rows])


def reduce(graph: calls.Resolved, values: Tensor | None, dense: Tensor, how: str) -> Tensor:
    """The same over a graph that is grouped or planned."""
    if dense.dim() == 3 and (values is None or values.dim() == 1):  # one wide head
        out = reduce(graph, values, dense.flatten(1), how)
        return out.view(out.shape[0], *dense.shape[1:])
    if isinstance(graph, Edges) and _suits_a_plan(dense, how):
        graph.count_call()
    return calls.run(REDUCTION, graph, values, dense, how)


def _suits_a_plan(dense: Tensor, how: str) -> bool:
    """A plan rounds a sum before it is divided, and it may be too large for half precision."""
    return dense.dim() == 2 and (how == "sum" or (how == "mean" and dense.element_size() >= 4))


class _Reduction(GraphOperator):
    name, tensors, options = "reduction", ("values", "dense"), "str how"

    def forward(self, graph: Structure, for_backward: bool, *arguments: Any) -> Results:
        values, dense, how = arguments
        if _suits_a_plan(dense, how) and (directions := graph.directions()):
            rows, _ = directions
            out = passes.product(rows, values, dense)
            if how == "mean":
                out.div_(rows.layout.divisors)
            return out, None
        return rowwise.on(dense.device).reduce(graph, values, dense, how, for_backward)

    def shapes(self, height: int, nnz: int, *arguments: Any) -> Results:
        _, dense, how = arguments
        out = dense.new_empty((height, *dense.shape[1:]))
        if how in EXTREMES:
            return out, out.new_empty(out.shape, dtype=accumulator(out.dtype))
        return out, None

    def saved(self, needs: Sequence[bool], results: Results, *arguments: Any) -> Tensors:
        values, dense, how = arguments
        if how in EXTREMES:
            return (*results, values, dense)
        for_values, _ = needs
        return None, None, values, (dense if for_values else None)

    def backward(
        self, graph: Structure, needs: Sequence[bool], grad_output: Tensor, *saved: Any
    ) -> Tensors:
        out, ties, values, dense, how = saved
        if _suits_a_plan(grad_output, how) and (directions := graph.directions()):
            if how == "mean":
                grad_output = grad_output / directions[0].layout.divisors
            return passes.gradients(*directions, values, dense, grad_output, needs[1])
        kernels = rowwise.on(grad_output.device)
        return kernels.reduce_backward(graph, values, dense, out, ties, grad_output, how, needs[0])

    def composed(self, graph: Structure, *arguments: Any) -> Tensor:
        return composed.reduce(graph.by_row, *arguments)

    def runs_on_the_fallback(self, *arguments: Any) -> bool:
        return _suits_a_plan(*arguments[1:])


REDUCTION = _Reduction()
tracing.register(REDUCTION)
