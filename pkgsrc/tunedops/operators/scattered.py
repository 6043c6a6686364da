"""A small graph's sum or mean, edge by edge and with no grouping.

There the host's work outlasts the kernels, so a layer's neighbouring arithmetic is taken in too.
Nothing is kept from call to call, and nothing waits for the device. One node of Python is cheaper
than the same sum in torch's own nodes, which take several launches each way.
"""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor

from tunedops.backends import composed, scatter
from tunedops.backends.dispatch import has_kernels
from tunedops.backends.grouping import is_deterministic
from tunedops.backends.operands import PLAIN_TENSORS
from tunedops.backends.scatter import Scaling, SmallGraph, Terms
from tunedops.graphs.edges import check_unchanged, version_of
from tunedops.graphs.inputs import is_plain_edge_index
from tunedops.operators import modes
from tunedops.operators.definition import Tensors, composed_gradients, no_gradients, with_stand_ins

# In all messages. With more, grouping the edges pays: a GPU's atomics then outlast the launches
# that they save, and a CPU has work for several threads.
MOST_NUMBERS = {"cuda": 2**25, "cpu": 2**17}
SCALINGS = {"sum": Scaling.NONE, "mean": Scaling.MEAN}  # the reductions that it takes


def is_small(edges: int, dense: Tensor) -> bool:
    shape, most = dense.shape, MOST_NUMBERS["cuda" if dense.is_cuda else "cpu"]
    return len(shape) == 2 and shape[0] > 0 and 0 < edges * shape[1] <= most


def suits(edge_index: Any, dense: Tensor) -> bool:
    """`edge_index` may be anything. `dense` is a strided tensor."""
    if modes.is_traced(dense) or modes.is_transformed():
        return False
    device = dense.device
    return (
        is_plain_edge_index(edge_index, device)
        and is_small(edge_index.shape[1], dense)
        and has_kernels(device)
        and not (dense.is_cuda and is_deterministic())
    )


def takes(term: Tensor | None, shape: tuple[int, ...], dense: Tensor) -> bool:
    """Whether a further term, which should have this shape, can go to the kernel as it is."""
    return term is None or (
        type(term) in PLAIN_TENSORS
        and term.dtype is dense.dtype
        and term.layout is torch.strided
        and term.shape == shape
        and term.device == dense.device
    )


def scattered_sum(
    graph: SmallGraph,
    dense: Tensor,
    values: Tensor | None = None,
    features: Tensor | None = None,
    eps: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """See `Terms`. Symmetric scaling takes no values and no features."""
    if not graph.height:
        raise IndexError("the graph has edges, and no target for them")
    if torch.is_grad_enabled():
        out: Tensor = _apply(dense, values, features, eps, bias, graph)
        return out
    return scatter.forward(graph, Terms(dense, values, features, eps, bias))[0]


class _ScatteredSum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *arguments: Any) -> Tensor:
        dense, values, features, eps, bias, graph = arguments
        out, degrees = scatter.forward(graph, Terms(dense, values, features, eps, bias))
        context.set_materialize_grads(False)
        context.call = graph, degrees, version_of(graph.edge_index)
        _, for_values, _, for_eps, _, _ = context.needs_input_grad
        needs_dense = for_values or for_eps or features is not None
        context.save_for_backward(dense if needs_dense else None, values, features, eps)
        return out

    @staticmethod
    def backward(context: Any, *of_outputs: Any) -> tuple[Tensor | None, ...]:
        (grad_output,) = of_outputs
        if grad_output is None:
            return no_gradients(context)
        graph, degrees, version = context.call
        check_unchanged(graph.edge_index, version)
        *needs, for_bias, _ = context.needs_input_grad
        found = gradients(graph, needs, grad_output, context.saved_tensors, degrees)
        of_bias = grad_output.sum(0) if for_bias else None
        return (*found, of_bias, None)


def gradients(
    graph: SmallGraph,
    needs: Sequence[bool],
    grad_output: Tensor,
    saved: Tensors,
    degrees: Tensor | None,
) -> Tensors:
    """Of `dense`, `values`, `features` and `eps`, which `needs` and `saved` follow too."""
    if not any(needs):
        return [None] * len(needs)
    if torch.is_grad_enabled() or not modes.is_plain(grad_output):
        return composed_gradients(
            lambda *own: composed.scattered_sum(graph, *own),
            with_stand_ins(saved, needs, graph.sources, grad_output),
            needs,
            grad_output,
        )
    dense, values, features, eps = saved
    terms = Terms(dense, values, features, eps, None)
    found = scatter.backward(graph, terms, degrees, grad_output, needs)
    of_eps = None
    if needs[3] and dense is not None:
        of_eps = (grad_output * dense).sum().view(1)
    return (*found, of_eps)


# Past the Python wrapper, which serves only `torch.func`, and on a small graph outlasts the kernel.
_apply = super(torch.autograd.Function, _ScatteredSum).apply
