"""Each target's sum of `value * relu(source + the edge's features)`, as in GINE."""

from __future__ import annotations

from typing import Any, Sequence

from torch import Tensor

from tunedops.backends import composed, rowwise
from tunedops.graphs.structure import Structure
from tunedops.operators import calls, tracing
from tunedops.operators.definition import GraphOperator, Results, Tensors


def rectified_sum(
    graph: calls.Resolved, values: Tensor | None, features: Tensor, dense: Tensor
) -> Tensor:
    """On operands of one dtype: (edges,), (edges, width) and (sources, width)."""
    return calls.run(_RECTIFIED_SUM, graph, values, features, dense)


class _RectifiedSum(GraphOperator):
    name, tensors, options = "rectified_sum", ("values", "features", "dense"), ""

    def forward(self, graph: Structure, for_backward: bool, *arguments: Any) -> Results:
        return rowwise.on(arguments[2].device).rectify(graph, *arguments), None

    def shapes(self, height: int, nnz: int, *arguments: Any) -> Results:
        dense = arguments[2]
        return dense.new_empty((height, dense.shape[1])), None

    def backward(
        self, graph: Structure, needs: Sequence[bool], grad_output: Tensor, *saved: Any
    ) -> Tensors:
        _, _, values, features, dense = saved
        kernels = rowwise.on(dense.device)
        return kernels.rectify_backward(graph, values, features, dense, grad_output, *needs[:2])

    def composed(self, graph: Structure, *arguments: Any) -> Tensor:
        return composed.rectify(graph.by_row, *arguments)


_RECTIFIED_SUM = _RectifiedSum()
tracing.register(_RECTIFIED_SUM)
