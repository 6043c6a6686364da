"""A call's backward pass, and whatever a call returns as a set of named tensors."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, Sequence

import torch
from torch import Tensor

from kernelwatch.measure.record import NoNumber, Outcome

_LEVELS = 32  # an upstream gradient has so many on each side of zero, which bfloat16 holds exactly


class WithGradients(NamedTuple):
    result: Any
    places: Sequence[int]  # among the call's tensors, of those that the gradients belong to
    gradients: Sequence[Tensor | None]


class Output(NamedTuple):
    tensor: Tensor
    gradient_of: int | None = None  # the place of an input


def with_backward(forward: Callable[[], Any], tensors: Sequence[Tensor]) -> Callable[[], Any]:
    """Like a training step, the call keeps no gradient for the next."""
    places = [place for place, tensor in enumerate(tensors) if tensor.requires_grad]
    leaves = [tensors[place] for place in places]
    upstream = [_upstream_gradient(one) for one in _differentiable(forward())]
    if not upstream:
        raise NoNumber(Outcome.UNSUPPORTED, "it has no dense result with a gradient")

    def call() -> WithGradients:
        result = forward()
        gradients = torch.autograd.grad(
            _differentiable(result), leaves, upstream, allow_unused=True
        )
        return WithGradients(result, places, gradients)

    return call


def named_outputs(returned: Any) -> dict[str, Output]:
    """Named "result", or "result 1" and so on, and "gradient 1" for that of the first tensor."""
    outputs = {}
    has_gradients = isinstance(returned, WithGradients)
    results = _tensors_in(returned.result if has_gradients else returned)
    for number, tensor in enumerate(results, 1):
        outputs["result" if len(results) == 1 else f"result {number}"] = Output(tensor)
    if has_gradients:
        for place, gradient in zip(returned.places, returned.gradients):
            if gradient is not None:
                outputs[f"gradient {place + 1}"] = Output(gradient, place)
    return outputs


def dense_on_cpu(tensor: Tensor) -> Tensor:
    """A complex number becomes its two parts."""
    plain = tensor.detach().cpu()
    if plain.layout != torch.strided:
        plain = plain.to_dense()
    return torch.stack([plain.real, plain.imag], -1) if plain.is_complex() else plain


def _tensors_in(result: Any) -> list[Tensor]:
    if isinstance(result, Tensor):
        return [result]
    if isinstance(result, (bool, int, float)):
        return [torch.tensor(result, dtype=torch.float64)]
    if not isinstance(result, (list, tuple)):
        return []
    if result and isinstance(result[0], (bool, int, float)):
        return [torch.tensor(result, dtype=torch.float64)]
    return [tensor for item in result for tensor in _tensors_in(item)]


def _differentiable(result: Any) -> list[Tensor]:
    return [one for one in _tensors_in(result) if one.requires_grad and one.layout == torch.strided]


def _upstream_gradient(output: Tensor) -> Tensor:
    """The same values for any dtype and device. None of them is zero."""
    generator = torch.Generator().manual_seed(1)
    levels = torch.randint(
        -_LEVELS, _LEVELS, output.shape, generator=generator, dtype=torch.float32
    )
    return ((levels + 0.5) / _LEVELS).to(output.device, output.dtype)
