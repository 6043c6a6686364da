"""A call's graph, and its way: to the kernels, by torch's dispatcher, or in plain torch."""

from __future__ import annotations

from typing import Any, Union

import torch
from torch import Tensor

from tunedops.backends.dispatch import kernels_for
from tunedops.backends.fallback import Fallback
from tunedops.graphs import handles, inputs
from tunedops.graphs.edges import Edges
from tunedops.graphs.plan import Plan
from tunedops.graphs.structure import Planned
from tunedops.operators import definition, modes
from tunedops.operators.tracing import Traced

AnyGraph = Union[Plan, Edges, Tensor]  # the tensor is a checked edge_index
Resolved = Union[Planned, Edges, Traced]


def resolve(
    graph: AnyGraph,
    height: int,
    dense: Tensor,
    *,
    loops: int | None = None,
    flipped: bool = False,
    by_edge: bool = True,
) -> Resolved:
    """`dense` has a row for each source. With `loops`, the graph loses its own loops, and that many
    nodes get one. `by_edge` says whether anything will be looked up by edge.
    """
    is_traced = modes.is_traced(dense) and _has_rowwise_kernels(dense.device)
    if modes.is_transformed():
        modes.refuse_transforms(dense)
    if isinstance(graph, Plan):
        if not is_traced:
            return Planned(graph._rows, graph._columns)
        if modes.is_exporting():
            raise RuntimeError(handles.NOT_SAVED)
        return Traced(graph._handle, graph.shape[0], graph.shape[1], graph.nnz)
    if isinstance(graph, Tensor):
        sources = dense.shape[0]
        if is_traced:
            packed = torch.ops.tunedops.group(graph, height, sources, loops, flipped)
            return Traced(packed, height, sources, graph.shape[1] + (0 if loops is None else loops))
        graph = inputs.edges_from_index(graph, height, sources, flipped=flipped, by_edge=by_edge)
    return graph if loops is None else graph.with_loops(loops)


def _has_rowwise_kernels(device: torch.device) -> bool:
    return device.type == "cpu" or (device.type == "cuda" and torch.version.cuda is not None)


def degrees(graph: Resolved) -> Tensor:
    """Of a graph that came as indices."""
    if isinstance(graph, Traced):
        return graph.tensor[1 : graph.height + 1] - graph.tensor[: graph.height]
    return graph.by_row.degrees()


def run(operator: definition.GraphOperator, graph: Resolved, *arguments: Any) -> Tensor:
    if modes.is_transformed():
        modes.refuse_transforms(*arguments[: len(operator.tensors)])
    if isinstance(graph, Traced):
        out: Tensor = getattr(torch.ops.tunedops, operator.name)(*graph, *arguments)[0]
        return out
    # `kernels_for` warns of a fallback.
    has_kernels = not isinstance(kernels_for(arguments[1].device), Fallback)
    if has_kernels or operator.runs_on_the_fallback(*arguments):
        return definition.apply(operator, graph, *arguments)
    return operator.composed(graph, *arguments)
