"""A user's own operator, block or network, as a suite."""

from __future__ import annotations

import copy
import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Callable, ClassVar, Mapping, Sequence

import torch
from torch import Tensor, nn

from kernelwatch.measure import compat, devices
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.measure.suite import _Standard
from kernelwatch.workloads.dtypes import data
from kernelwatch.workloads.dtypes.kernel import Kernel, KernelCase

MODES = ("inference", "training")
# In training, a ReLU whose input rounds across zero changes whole terms of a gradient.
_LIMITS = {"float64": 1e-8, "float32": 2e-2, "float16": 0.2, "bfloat16": 0.4}


class Operator(_Standard, ABC):
    """Subclasses give a `version` and `build`. docs/extending.md has an example."""

    sizes: ClassVar[Sequence[Any]] = (1,)
    dtypes: ClassVar[Sequence[str]] = ("float32",)
    modes: ClassVar[Sequence[str]] = MODES
    preset: ClassVar[str] = "quick"
    limit: ClassVar[float | None] = None  # the relative error past which a result is wrong

    param_names = ("device", "size", "dtype", "mode")

    def __init_subclass__(cls) -> None:
        for chosen, known in ((cls.dtypes, data.DTYPES), (cls.modes, MODES)):
            if not set(chosen) <= set(known):
                raise TypeError(f"{cls.__name__} has {chosen!r} where some of {known} belong")
        cls.params = (devices.NAMES, list(cls.sizes), list(cls.dtypes), list(cls.modes))
        cls.make_case = staticmethod(functools.partial(_OperatorCase, suite=cls))
        super().__init_subclass__()

    @abstractmethod
    def build(self, size: Any) -> tuple[Any, ...]:
        """A module or a function, and then its arguments, on the CPU. torch is seeded."""

    def reference(self, operator: Callable[..., Any], *arguments: Any) -> Any:
        """The right answer. Its operator and arguments are copies in float64, on the CPU."""
        return operator(*arguments)


@dataclass(frozen=True)
class _OperatorCase(KernelCase):
    size: Any
    dtype: str
    mode: str
    suite: type[Operator]

    @property
    def preset(self) -> str:
        return self.suite.preset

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
        self._upstream: list[Tensor] = []

    def __call__(self) -> list[Tensor]:
        with torch.set_grad_enabled(self._training):
            outputs = _tensors(self._call(*self._arguments))
        if not self._training:
            return outputs
        ends = [output for output in outputs if output.requires_grad]
        if not ends:
            raise NoNumber(Outcome.UNSUPPORTED, "no output has a gradient")
        if not self._upstream:
            generator = torch.Generator().manual_seed(1)
            drawn = (torch.randn(end.shape, generator=generator).to(self._dtype) for end in ends)
            self._upstream = [noise.to(end) for noise, end in zip(drawn, ends)]
        gradients = torch.autograd.grad(ends, self._leaves, self._upstream, allow_unused=True)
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
