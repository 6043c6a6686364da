"""An operator over a graph, and its one autograd, which eager and traced calls share."""

from __future__ import annotations

from typing import Any, Callable, Optional, Sequence, Tuple

import torch
from torch import Tensor

from tunedops.graphs.structure import Structure
from tunedops.operators import modes

Tensors = Sequence[Optional[Tensor]]
Results = Tuple[Tensor, Optional[Tensor]]  # the output, and a state for the backward pass


class GraphOperator:
    """Its arguments are checked. First come its tensors, and then its options.

    Any tensor but the second may be None.
    """

    name: str
    tensors: tuple[str, ...]
    options: str  # as in a schema

    def forward(self, graph: Structure, for_backward: bool, *arguments: Any) -> Results:
        raise NotImplementedError

    def shapes(self, height: int, nnz: int, *arguments: Any) -> Results:
        """Tensors like those of `forward`."""
        raise NotImplementedError

    def saved(self, needs: Sequence[bool], results: Results, *arguments: Any) -> Tensors:
        """The results and the tensors, with None for those that `backward` can do without.

        Of those that need a gradient, that may only be one with a row for each source. The choice
        must not depend on the graph, or a checkpoint's two passes might save different ones.
        """
        return (None, None, *arguments[: len(self.tensors)])

    def backward(
        self, graph: Structure, needs: Sequence[bool], grad_output: Tensor, *saved: Any
    ) -> Tensors:
        """A contiguous gradient for each tensor that needs one. The options follow `saved`."""
        raise NotImplementedError

    def composed(self, graph: Structure, *arguments: Any) -> Tensor:
        """The output, in plain torch."""
        raise NotImplementedError

    def runs_on_the_fallback(self, *arguments: Any) -> bool:
        """Whether `forward` and `backward` serve a device without compiled kernels too."""
        return False


def apply(operator: GraphOperator, graph: Structure, *arguments: Any) -> Tensor:
    if torch.is_grad_enabled():
        for tensor in arguments[: len(operator.tensors)]:
            if tensor is not None and tensor.requires_grad:
                out: Tensor = _apply(operator, graph, *arguments)
                return out
    return operator.forward(graph, False, *arguments)[0]


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, operator: GraphOperator, graph: Structure, *arguments: Any) -> Tensor:
        results, count = operator.forward(graph, True, *arguments), len(operator.tensors)
        context.set_materialize_grads(False)
        context.call = operator, graph, arguments[count:]
        needs = context.needs_input_grad[2 : 2 + count]
        context.save_for_backward(*operator.saved(needs, results, *arguments))
        return results[0]

    @staticmethod
    def backward(context: Any, *of_outputs: Any) -> tuple[Tensor | None, ...]:
        (grad_output,) = of_outputs
        if grad_output is None:
            return no_gradients(context)
        operator, graph, options = context.call
        needs = context.needs_input_grad[2 : 2 + len(operator.tensors)]
        found = gradients(operator, graph, needs, grad_output, context.saved_tensors, options)
        return (None, None, *found, *[None] * len(options))


# Past the Python wrapper, which serves only `torch.func`, and on a small graph outlasts the kernel.
_apply = super(torch.autograd.Function, _Function).apply


def no_gradients(context: Any) -> tuple[None, ...]:
    """For an output that the loss does not depend on. Zeros would reach the optimizer."""
    return (None,) * len(context.needs_input_grad)


def gradients(
    operator: GraphOperator,
    graph: Structure,
    needs: Sequence[bool],
    grad_output: Tensor,
    saved: Tensors,
    options: Sequence[Any],
) -> Tensors:
    """By the kernels, or in plain torch if they are batched or will be differentiated in turn."""
    if not torch.is_grad_enabled() and modes.is_plain(grad_output):
        return operator.backward(graph, needs, grad_output, *saved, *options)
    _out, _state, *tensors = saved
    return composed_gradients(
        lambda *own: operator.composed(graph, *own, *options),
        with_stand_ins(tensors, needs, graph.shape[1], grad_output),
        needs,
        grad_output,
    )


def with_stand_ins(
    saved: Tensors, needs: Sequence[bool], sources: int, grad_output: Tensor
) -> list[Tensor | None]:
    """Zeros for a tensor that needs a gradient and was not saved, since none depends on it."""
    shape, dtype, device = (sources, *grad_output.shape[1:]), grad_output.dtype, grad_output.device
    tensors = []
    for tensor, is_needed in zip(saved, needs):
        if tensor is None and is_needed:
            tensor = torch.zeros(shape, dtype=dtype, device=device, requires_grad=True)
        tensors.append(tensor)
    return tensors


def composed_gradients(
    function: Callable[..., Tensor], tensors: Tensors, needs: Sequence[bool], grad_output: Tensor
) -> Tensors:
    is_recorded = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, since one operand may have been computed from another, or be the same tensor.
        own = [None if tensor is None else tensor.view_as(tensor) for tensor in tensors]
        out = function(*own)
    leaves = [tensor for tensor, is_needed in zip(own, needs) if is_needed and tensor is not None]
    found = iter(torch.autograd.grad(out, leaves, grad_output, create_graph=is_recorded))
    return [next(found) if is_needed else None for is_needed in needs]
