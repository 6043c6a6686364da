"""The sum, mean, maximum or minimum of each target's messages, on whichever kernels suit."""

from __future__ import annotations

from typing import Any, Sequence

from torch import Tensor

from tunedops.backends import composed, passes, rowwise, scatter
from tunedops.backends.operands import EXTREMES
from tunedops.graphs.edges import BorrowedEdges, Edges
from tunedops.graphs.structure import Structure
from tunedops.operators import calls, tracing
from tunedops.operators.definition import Operator, Results, Tensors
from tunedops.tuning.schedule import accumulator


def reduce(graph: calls.Resolved, values: Tensor | None, dense: Tensor, how: str) -> Tensor:
    """On checked operands."""
    if dense.dim() == 3 and (values is None or values.dim() == 1):  # one wide head
        out = reduce(graph, values, dense.flatten(1), how)
        return out.view(out.shape[0], *dense.shape[1:])
    if isinstance(graph, Edges) and _suits_a_plan(dense, how):
        graph.count_call()
    return calls.run(REDUCTION, graph, values, dense, how)


def _suits_a_plan(dense: Tensor, how: str) -> bool:
    """A plan rounds a sum before it is divided, and it may be too large for half precision."""
    return dense.dim() == 2 and (how == "sum" or (how == "mean" and dense.element_size() >= 4))


def _suits_atomics(graph: BorrowedEdges, dense: Tensor, how: str) -> bool:
    return how == "sum" and graph.loops is None and scatter.suits(graph.nnz, dense)


class _Reduction(Operator):
    name, tensors, options = "reduction", ("values", "dense"), "str how"

    def forward(self, graph: Structure, for_backward: bool, *arguments: Any) -> Results:
        values, dense, how = arguments
        if _suits_a_plan(dense, how) and (sides := graph.sides()):
            out = passes.product(sides[0], values, dense)
            return out if how == "sum" else out.div_(sides[0].layout.divisors), None
        if isinstance(graph, BorrowedEdges) and _suits_atomics(graph, dense, how):
            return scatter.add(*graph.ends(), graph.shape[0], values, dense), None
        return rowwise.on(dense.device).reduce(graph, values, dense, how, for_backward)

    def shapes(self, height: int, nnz: int, *arguments: Any) -> Results:
        _, dense, how = arguments
        out = dense.new_empty((height, *dense.shape[1:]))
        return out, out.new_empty(
            out.shape, dtype=accumulator(out.dtype)
        ) if how in EXTREMES else None

    def saved(self, needs: Sequence[bool], results: Results, *arguments: Any) -> Tensors:
        values, dense, how = arguments
        if how in EXTREMES:
            return (*results, values, dense)
        return None, None, values, dense if needs[0] else None

    def backward(
        self, graph: Structure, needs: Sequence[bool], grad_output: Tensor, *saved: Any
    ) -> Tensors:
        out, ties, values, dense, how = saved
        if _suits_a_plan(grad_output, how) and (sides := graph.sides()):
            if how == "mean":
                grad_output = grad_output / sides[0].layout.divisors
            return passes.gradients(*sides, values, dense, grad_output, needs[1])
        if (
            isinstance(graph, BorrowedEdges)
            and not needs[0]
            and _suits_atomics(graph, grad_output, how)
        ):
            rows, cols = graph.ends()
            return None, scatter.add(cols, rows, graph.shape[1], values, grad_output)
        kernels = rowwise.on(grad_output.device)
        return kernels.reduce_backward(graph, values, dense, out, ties, grad_output, how, needs[0])

    def composed(self, graph: Structure, *arguments: Any) -> Tensor:
        return composed.reduce(graph.by_row, *arguments)

    def runs_on_the_fallback(self, *arguments: Any) -> bool:
        return _suits_a_plan(*arguments[1:])


REDUCTION = _Reduction()
tracing.register(REDUCTION)
