"""Gradients of weights on streams of their own.

On small graphs a kernel fills little of a GPU, and a step lasts as long as its chain of kernels.
Nothing in the backward pass waits for the gradient of a weight, so it can leave that chain.
Autograd runs a node on the stream where it was made, and joins all streams when it ends.
"""

from __future__ import annotations

from typing import Any, Callable, ContextManager, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tunedops.batches.axes import PaddedAxis

_MOST_NUMBERS = 2**23  # a larger product fills the GPU, and its operands should not be kept
_MOST_EMBEDDINGS = 256  # up to here a product is quicker than torch's sort
Gradients = Callable[[Tensor, Tensor], Sequence[Tensor]]  # from the input and the output's


class Branches:
    """For one run. Its methods return NotImplemented for a call that they leave as it is.

    Their `axis` is that of the input's rows, if those are padded.
    """

    def __init__(self, on_another_stream: Callable[[], ContextManager[Any]]) -> None:
        self._on_another_stream = on_another_stream
        # The main stream must neither reuse nor add to what a branch may still be reading.
        self._kept: list[Tensor] = []

    def linear(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, axis: PaddedAxis | None
    ) -> Any:
        parameters = [weight] if bias is None else [weight, bias]
        if x.dim() != 2 or weight.dim() != 2 or not _suits(x, parameters):
            return NotImplemented

        def gradients(x: Tensor, of_output: Tensor) -> list[Tensor]:
            of_output = _without_padding(of_output, axis)
            of_weight = of_output.t() @ _without_padding(x, axis)
            return [of_weight] if bias is None else [of_weight, of_output.sum(0).view_as(bias)]

        out = F.linear(x, *(parameter.detach() for parameter in parameters))
        return self._branched(out, x, parameters, gradients)

    def embedding(self, index: Tensor, weight: Tensor, axis: PaddedAxis | None) -> Any:
        if index.dim() != 1 or len(weight) > _MOST_EMBEDDINGS or not _suits(index, [weight]):
            return NotImplemented

        def gradients(index: Tensor, of_output: Tensor) -> list[Tensor]:
            is_taken = torch.arange(len(weight), device=index.device)[:, None] == index
            return [is_taken.to(of_output.dtype) @ _without_padding(of_output, axis)]

        return self._branched(F.embedding(index, weight.detach()), index, [weight], gradients)

    def _branched(
        self, out: Tensor, x: Tensor, parameters: list[Tensor], gradients: Gradients
    ) -> Any:
        def keeping(x: Tensor, of_output: Tensor) -> Sequence[Tensor]:
            self._kept += [x, of_output]
            return gradients(x, of_output)

        stub = out.new_empty(()).expand(out.shape)
        with self._on_another_stream():
            branch = _Branch.apply(keeping, stub, x.detach(), *parameters)
        return _Fork.apply(out, branch)


def _without_padding(rows: Tensor, axis: PaddedAxis | None) -> Tensor:
    """Padding may hold inf or NaN, which a product with 0 would not remove."""
    return rows if axis is None else torch.where(axis.mask(rows, 0), rows, 0)


def _suits(x: Tensor, parameters: list[Tensor]) -> bool:
    if not torch.is_grad_enabled() or torch.is_autocast_enabled(x.device.type):
        return False
    if type(x) is not Tensor or x.layout != torch.strided or x.is_complex():
        return False
    is_trained = all(type(one) is torch.nn.Parameter and one.requires_grad for one in parameters)
    return is_trained and len(x) * max(parameters[0].shape) <= _MOST_NUMBERS


class _Branch(torch.autograd.Function):
    """Its output has no values. It only receives the gradient of the real one."""

    @staticmethod
    def forward(context: Any, gradients: Gradients, stub: Tensor, x: Tensor, *_: Tensor) -> Tensor:
        context.gradients = gradients
        context.save_for_backward(x)
        return stub.detach()

    @staticmethod
    def backward(context: Any, *of_output: Tensor) -> tuple[Tensor | None, ...]:
        return (None, None, None, *context.gradients(*context.saved_tensors, *of_output))


class _Fork(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, out: Tensor, _: Tensor) -> Tensor:
        context.mark_dirty(out)  # or it would count as a view, which may not be changed in place
        return out

    @staticmethod
    def backward(context: Any, *of_output: Tensor) -> tuple[Tensor, ...]:
        return (*of_output, *of_output)
