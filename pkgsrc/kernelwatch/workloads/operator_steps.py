"""One call of a user's `Operator`, with its gradients in training, and its float64 reference."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, Callable

import torch
from torch import Tensor, nn

from kernelwatch.measure import accuracy, compat
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads import operator_values, randomness
from kernelwatch.workloads.checked_calls import CheckedCall, CheckedCase, Uncheckable
from kernelwatch.workloads.dtypes import data
from kernelwatch.workloads.operator_values import joined, stored, tensors
from kernelwatch.workloads.operators import Operator

# In training, a ReLU whose input rounds across zero changes whole terms of a gradient.
_LIMITS = {"float64": 1e-8, "float32": 2e-2, "float16": 0.2, "bfloat16": 0.4}
_REPEATS = 5  # of a result that looks wrong, since two random ones can agree by chance
_ROUNDING = 1e-5  # two runs of a reference that draws nothing differ by less, even in float32


@dataclass(frozen=True)
class OperatorStepCase(CheckedCase):
    arguments: tuple[Any, ...]  # of `build`
    dtype: str
    mode: str
    suite: type[Operator]

    def kernel(self) -> CheckedCall:
        compat.allow_tf32(False)
        torch.manual_seed(0)
        suite, dtype = self.suite(), data.torch_dtype(self.dtype)
        built = suite.build(*self.arguments)
        if not isinstance(built, tuple) or not built or not callable(built[0]):
            raise TypeError("build must return a module or a function, and then its arguments")
        limit = _LIMITS[self.dtype] if suite.limit is None else suite.limit
        steps = _Steps(
            suite, built, self.device, dtype, training=self.mode == "training", limit=limit
        )
        timed = steps.measured()
        moved = sum(stored(t).numel() * t.element_size() for t in tensors(timed.built))
        return CheckedCall(timed, None, limit, dtype, moved, error_of=lambda _: steps.error())


class _Steps:
    """Makes steps that each start from a fresh copy of what was built."""

    def __init__(
        self,
        suite: Operator,
        built: tuple[Any, ...],
        device: str,
        dtype: torch.dtype,
        *,
        training: bool,
        limit: float,
    ) -> None:
        self._suite, self._built, self._device, self._dtype = suite, built, device, dtype
        self._training, self._limit = training, limit
        self._has_loss = training and suite.has_optimizer

    def measured(self) -> _Step:
        built = self._placed(self._built, self._device, self._dtype)
        step = _Step(built[0], built, self._training, self._dtype, has_loss=self._has_loss)
        if self._has_loss:
            step.optimizer = self._suite.optimizer(step.leaves)
        return step

    def error(self) -> accuracy.Error:
        """With dropout's masks fixed, or without dropout where a reference cannot share them."""
        for drops in (True, False):
            result, drew = self._run(self.measured(), drops=drops)
            expected, _ = self._run(self._exact(), drops=drops)
            # The limit cannot tell rounding from two draws that lie close; a second reference can.
            is_random = not _agree(result, expected) and not _agree(
                self._run(self._exact(), drops=drops)[0], expected
            )
            if is_random or (drew and result.shape != expected.shape):
                continue
            error = accuracy.finite_error("the result", result, expected)
            if self._is_within(error):
                return error
        if drew or is_random or not self._repeats(result, drops=drops):
            raise Uncheckable("it draws random numbers that cannot be repeated in float64")
        return error

    def _repeats(self, result: Tensor, *, drops: bool) -> bool:
        """Whether further runs give the same. Then a result that looks wrong is wrong."""
        for _ in range(_REPEATS):
            again, _drew = self._run(self.measured(), drops=drops)
            if again.shape != result.shape or not self._is_within(accuracy.compare(again, result)):
                return False
        return True

    def _is_within(self, error: accuracy.Error) -> bool:
        return max(error.relative, error.worst) <= self._limit

    def _exact(self) -> _Step:
        rounded = self._placed(self._built, "cpu", self._dtype)
        built = self._placed(rounded, "cpu", torch.float64)
        reference = functools.partial(self._suite.reference, built[0])
        return _Step(reference, built, self._training, self._dtype, has_loss=self._has_loss)

    def _placed(self, built: Any, device: str, dtype: torch.dtype) -> Any:
        # In a whole step the arguments are data, unless there is no module to hold the weights.
        is_data = self._has_loss and isinstance(built[0], nn.Module)
        leaves = self._training and not is_data
        return operator_values.placed(built, device, dtype, training=self._training, leaves=leaves)

    @staticmethod
    def _run(step: _Step, *, drops: bool) -> tuple[Tensor, bool]:
        step.optimizer = None
        if not drops:
            _switch_dropout_off(step.built)
        with randomness.fixed(drops=drops) as has_drawn:
            return joined(step()), has_drawn()


def _switch_dropout_off(built: tuple[Any, ...]) -> None:
    for item in built:
        if isinstance(item, nn.Module):
            for layer in item.modules():
                if isinstance(layer, nn.modules.dropout._DropoutNd):
                    layer.eval()


def _agree(actual: Tensor, expected: Tensor) -> bool:
    return actual.shape == expected.shape and accuracy.compare(actual, expected).worst <= _ROUNDING


class _Step:
    """The outputs, and in training the gradients of its leaves."""

    def __init__(
        self,
        call: Callable[..., Any],
        built: tuple[Any, ...],
        training: bool,
        dtype: torch.dtype,
        *,
        has_loss: bool,
    ) -> None:
        self._call, self.built, self._training, self._dtype = call, built, training, dtype
        self._has_loss = has_loss
        self.leaves = [tensor for tensor in tensors(built) if tensor.requires_grad]
        self.optimizer: Any = None
        self._grad_outputs: list[Tensor] = []

    def __call__(self) -> list[Tensor]:
        with torch.set_grad_enabled(self._training):
            outputs = tensors(self._call(*self.built[1:]))
        if not self._training:
            return outputs
        ends = [stored(output) for output in outputs if output.requires_grad]
        if not ends:
            raise NoNumber(Outcome.UNSUPPORTED, "no output has a gradient")
        gradients = self._descend(ends[0]) if self._has_loss else self._differentiate(ends)
        return outputs + [gradient for gradient in gradients if gradient is not None]

    def _descend(self, loss: Tensor) -> list[Tensor | None]:
        if loss.numel() != 1:
            raise TypeError("with an optimizer, the operator's first output must be its loss")
        loss.backward()
        if self.optimizer:
            self.optimizer.step()
        gradients = [leaf.grad for leaf in self.leaves]
        for leaf in self.leaves:
            leaf.grad = None
        return gradients

    def _differentiate(self, ends: list[Tensor]) -> list[Tensor | None]:
        # A random operator's outputs may change their shapes from call to call.
        if [end.shape for end in ends] != [noise.shape for noise in self._grad_outputs]:
            generator = torch.Generator().manual_seed(1)
            drawn = (torch.randn(end.shape, generator=generator).to(self._dtype) for end in ends)
            self._grad_outputs = [noise.to(end) for noise, end in zip(drawn, ends)]
        return list(torch.autograd.grad(ends, self.leaves, self._grad_outputs, allow_unused=True))
