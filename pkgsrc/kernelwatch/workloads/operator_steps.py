"""One call of a user's `Operator`, with its gradients in training, and its float64 reference."""

from __future__ import annotations

import copy
import functools
from dataclasses import dataclass
from typing import Any, Callable, Mapping

import torch
from torch import Tensor, nn

from kernelwatch.measure import compat
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads.dtypes import data
from kernelwatch.workloads.dtypes.kernel import Kernel, KernelCase
from kernelwatch.workloads.operators import Operator

# In training, a ReLU whose input rounds across zero changes whole terms of a gradient.
_LIMITS = {"float64": 1e-8, "float32": 2e-2, "float16": 0.2, "bfloat16": 0.4}


@dataclass(frozen=True)
class OperatorStepCase(KernelCase):
    size: Any
    dtype: str
    mode: str
    suite: type[Operator]

    def kernel(self) -> Kernel:
        compat.allow_tf32(False)
        torch.manual_seed(0)
        suite, dtype, training = self.suite(), data.dtype_of(self.dtype), self.mode == "training"
        built = suite.build(self.size)
        if not isinstance(built, tuple) or not built or not callable(built[0]):
            raise TypeError("build must return a module or a function, and then its arguments")
        ours = [_placed(item, self.device, dtype, training) for item in built]
        exact = [_placed(item, "cpu", torch.float64, training) for item in ours]

        def expected() -> Tensor:
            reference = functools.partial(suite.reference, exact[0])
            return _joined(_Step(reference, exact, training, dtype)())

        moved = sum(tensor.numel() * tensor.element_size() for tensor in _tensors(ours))
        limit = _LIMITS[self.dtype] if suite.limit is None else suite.limit
        return Kernel(
            _Step(ours[0], ours, training, dtype), expected, limit, dtype, moved, joined=_joined
        )


class _Step:
    """The outputs, and in training the gradients of all parameters and floating-point arguments."""

    def __init__(
        self, call: Callable[..., Any], built: list[Any], training: bool, dtype: torch.dtype
    ) -> None:
        self._call, self._arguments, self._training, self._dtype = call, built[1:], training, dtype
        self._leaves = [tensor for tensor in _tensors(built) if tensor.requires_grad]
        self._grad_outputs: list[Tensor] = []

    def __call__(self) -> list[Tensor]:
        with torch.set_grad_enabled(self._training):
            outputs = _tensors(self._call(*self._arguments))
        if not self._training:
            return outputs
        ends = [output for output in outputs if output.requires_grad]
        if not ends:
            raise NoNumber(Outcome.UNSUPPORTED, "no output has a gradient")
        if not self._grad_outputs:
            generator = torch.Generator().manual_seed(1)
            drawn = (torch.randn(end.shape, generator=generator).to(self._dtype) for end in ends)
            self._grad_outputs = [noise.to(end) for noise, end in zip(drawn, ends)]
        gradients = torch.autograd.grad(ends, self._leaves, self._grad_outputs, allow_unused=True)
        return outputs + [gradient for gradient in gradients if gradient is not None]


def _placed(item: Any, device: str, dtype: torch.dtype, training: bool) -> Any:
    if isinstance(item, nn.Module):
        module = copy.deepcopy(item).to(device, dtype).train(training)
        for part in module.modules():  # a random result has no reference
            if isinstance(part, nn.modules.dropout._DropoutNd):
                part.eval()
        return module
    if isinstance(item, Tensor):
        floating = item.is_floating_point()
        tensor = item.detach().to(device, dtype if floating else item.dtype, copy=True)
        return tensor.requires_grad_(training and floating and tensor.layout == torch.strided)
    if isinstance(item, dict):
        return {key: _placed(value, device, dtype, training) for key, value in item.items()}
    if type(item) in (list, tuple):
        return type(item)(_placed(value, device, dtype, training) for value in item)
    return item


def _tensors(item: Any) -> list[Tensor]:
    if isinstance(item, Tensor):
        return [item] if item.layout == torch.strided else []
    if isinstance(item, nn.Module):
        return list(item.parameters())
    inner = (
        item.values()
        if isinstance(item, Mapping)
        else item
        if isinstance(item, (list, tuple))
        else ()
    )
    return [tensor for value in inner for tensor in _tensors(value)]


def _joined(tensors: list[Tensor]) -> Tensor:
    if not tensors:
        raise TypeError("the operator returned no dense tensor")
    dense = (tensor.to_dense() if tensor.is_sparse else tensor for tensor in tensors)
    return torch.cat([tensor.detach().reshape(-1).double().cpu() for tensor in dense])
