"""Padding that is not finite, as after an overflow, a `log` or a division.

No padded row reaches the loss, so its gradient is 0. But 0 · inf is NaN, and a weight's gradient
is a sum over all rows. Linear maps, embeddings and batch norm leave the padding out of that sum.
A trial shows whether a step has any other such sum. If so, each of its replays is guarded: one
whose gradients are not finite is undone, and the step runs plainly.
"""

from __future__ import annotations

import collections
import contextlib
import math
from typing import Any, Iterable

import torch
from torch import Tensor

from tunedops.batches.axes import Axes
from tunedops.batches.modes import CallMode, Function, tensors_in

_BACKWARD_PASSES = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)


class GradientCheck(CallMode):
    """Sees the gradients as a backward pass leaves them, before the step clips or drops them."""

    def __init__(self, leaves: list[Tensor]) -> None:
        self._leaves = leaves
        self._totals: list[Tensor] = []

    def call(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        if function in _BACKWARD_PASSES:
            gradients = list(tensors_in([result, [leaf.grad for leaf in self._leaves]]))
            if gradients:
                with torch.no_grad():
                    self._totals.append(torch.stack(torch._foreach_norm(gradients, 1)).sum())
        return result

    def all_were_finite(self) -> bool:
        """It waits for the GPU. After a recording, it speaks of the latest replay."""
        return all(math.isfinite(total.item()) for total in self._totals)


class PoisonedBackward(GradientCheck):
    """A trial, in which every node of the backward pass gets NaN in all its padding."""

    def __init__(self, leaves: list[Tensor], axes: Axes) -> None:
        super().__init__(leaves)
        self._axes = axes
        self.saved_tensors = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, self._poisoned)

    def call(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function not in _BACKWARD_PASSES:
            return function(*args, **kwargs)
        with contextlib.ExitStack() as hooks:
            for node in _nodes_behind(tensors_in((args, kwargs))):
                hooks.enter_context(node.register_prehook(self._all_poisoned))
            return super().call(function, args, kwargs)

    def _all_poisoned(self, gradients: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
        return tuple(None if one is None else self._poisoned(one) for one in gradients)

    def _poisoned(self, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point() or not self._axes.padded_dims(tensor):
            return tensor
        return self._axes.with_nan_for_padding(tensor)


def _nodes_behind(outputs: Iterable[Tensor]) -> set[Any]:
    nodes: set[Any] = set()
    waiting: list[Any] = [output.grad_fn for output in outputs]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in nodes:
            nodes.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return nodes


class Guard:
    """What a replay needs in order to be undone."""

    def __init__(self, tensors: list[Tensor], leaves: list[Tensor]) -> None:
        """`tensors` are all that the step may change on its device."""
        self._leaves = leaves
        self._by_dtype = collections.defaultdict(list)  # each dtype is copied in one launch
        for tensor in tensors:
            self._by_dtype[tensor.dtype].append((tensor.data, tensor.detach().clone()))
        self._check = GradientCheck(leaves)

    def start(self) -> GradientCheck:
        """The first part of the recorded work. The step is to run under the result."""
        for pairs in self._by_dtype.values():
            torch._foreach_copy_([copy for _, copy in pairs], [tensor for tensor, _ in pairs])
        self._check = GradientCheck(self._leaves)
        return self._check

    def has_tripped(self) -> bool:
        return not self._check.all_were_finite()

    def undo(self) -> None:
        for pairs in self._by_dtype.values():
            for tensor, copy in pairs:
                put_back(tensor, copy)


def is_identical(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first, second) or torch.allclose(first, second, 0, 0, equal_nan=True)


def put_back(tensor: Tensor, copy: Tensor) -> None:
    """Only if it has changed, since an expanded tensor cannot be written."""
    if not is_identical(tensor, copy):
        tensor.data.copy_(copy)
