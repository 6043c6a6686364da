"""The numbers of a command's first steps, which the check compares with the other side's."""

from __future__ import annotations

import collections
import math
import weakref
from typing import Any, Callable

import torch

from kernelwatch.measure.calls.describing import has_values
from kernelwatch.watcher import draws, summaries
from kernelwatch.watcher.calls import sites
from kernelwatch.watcher.messages import Observation, Precision, StepKind, Subject

_OUTPUTS = 4  # calls of modules that need no gradient, and as many that do
_LOSSES = 8  # steps
# Backward passes in which first gradients are looked for. A GAN's generator may wait for several.
_FEWEST_PASSES, _MOST_PASSES = 3, 32


class Recorder:
    def __init__(self, position: Callable[[], tuple[StepKind, int]]) -> None:
        """`position` tells the kind and the number of the steps that have ended."""
        self._position = position
        self._observations: list[Observation] = []
        self._precision = Precision.FLOAT64  # the coarsest that has been seen
        self._calls: collections.Counter[bool] = collections.Counter()  # by whether they train
        self._calls_by_class: collections.Counter[tuple[str, bool]] = collections.Counter()
        self._modules: list[weakref.ref[torch.nn.Module]] = []
        self._passes = 0
        self._last_step_with_loss: tuple[StepKind, int] | None = None
        self._leaves: list[torch.Tensor] = []  # of the backward pass that is running
        self._with_gradient: set[int] = set()
        self._losses_on_gpu: list[tuple[int, torch.Tensor]] = []
        self._first_bad_loss: int | None = None

    def take_observations(self) -> list[Observation]:
        taken, self._observations = self._observations, []
        return taken

    def first_bad_loss(self) -> int | None:
        """A GPU's losses are looked at only now, as that waits for it."""
        if self._losses_on_gpu:
            steps, losses = zip(*self._losses_on_gpu)
            self._losses_on_gpu = []
            values = torch.stack([loss.to(losses[0]) for loss in losses]).tolist()
            for step, value in zip(steps, values):
                self._watch_loss(step, value)
        return self._first_bad_loss

    def note_output(self, module: torch.nn.Module, output: Any) -> None:
        trains = torch.is_grad_enabled()
        if self._calls[trains] >= _OUTPUTS:
            return
        self._calls[trains] += 1
        self._modules.append(weakref.ref(module))
        self._note_precision_of_module(module)
        name = sites.class_name(module)
        self._calls_by_class[name, trains] += 1
        call = self._calls_by_class[name, trains]
        suffix = f" in its call {call}" if call > 1 else ""
        if not trains:
            suffix += " without gradients"
        for path, tensor in summaries.tensors_in(output):
            self._observe(Subject.OUTPUT, f"{name}{path}{suffix}", tensor)

    def note_result(self, result: Any) -> None:
        for path, tensor in summaries.tensors_in(result):
            self._observe(Subject.RESULT, path, tensor)

    def note_loss(self, loss: torch.Tensor) -> None:
        """Before its backward pass."""
        position = self._position()
        step = position[1] + 1
        self._passes += 1
        if self._awaits_gradients():
            self._leaves = self._inspect_graph(loss)
        if step <= _LOSSES and position != self._last_step_with_loss:
            self._last_step_with_loss = position
            self._observe(Subject.LOSS, "", loss)
        if loss.is_cuda:
            self._losses_on_gpu.append((step, loss.detach().sum(dtype=torch.float32)))
        else:
            total = loss if loss.numel() == 1 else loss.detach().sum()
            self._watch_loss(step, abs(total.item()))

    def note_gradients(self, returned: Any) -> None:
        """After a backward pass: those that `autograd.grad` has returned, or each first `.grad`."""
        leaves, self._leaves = self._leaves, []
        if not leaves:
            return
        if returned is not None and self._passes == 1:
            for path, gradient in summaries.tensors_in(returned):
                self._observe(Subject.GRADIENT, f"autograd.grad's input {path}", gradient)
        names = self._parameter_names()
        for leaf in leaves:
            is_kept = self._passes == 1 or isinstance(leaf, torch.nn.Parameter)  # and no input
            if is_kept and leaf.grad is not None and id(leaf) not in self._with_gradient:
                self._with_gradient.add(id(leaf))
                name = names.get(id(leaf), f"a tensor of shape {tuple(leaf.shape)}")
                self._observe(Subject.GRADIENT, name, leaf.grad)

    def _awaits_gradients(self) -> bool:
        if self._passes <= _FEWEST_PASSES:
            return True
        if self._passes > _MOST_PASSES:
            return False
        parameters = (one for module in self._living_modules() for one in module.parameters())
        return any(one.requires_grad and id(one) not in self._with_gradient for one in parameters)

    def _living_modules(self) -> list[torch.nn.Module]:
        modules = (reference() for reference in self._modules)
        return [module for module in modules if module is not None]

    def _watch_loss(self, step: int, value: float) -> None:
        if self._first_bad_loss is None and not math.isfinite(value):
            self._first_bad_loss = step

    def _observe(self, subject: Subject, name: str, tensor: torch.Tensor) -> None:
        if not has_values(tensor):
            return
        self._note_precision(summaries.PRECISIONS.get(tensor.dtype, Precision.FLOAT64))
        if tensor.is_cuda and matmul_allows_tf32():
            self._note_tf32()
        kind, ended = self._position()
        summary = summaries.summarise(tensor)
        self._observations.append(
            Observation(
                subject, name, kind, ended + 1, summary, self._precision, draws.random_state()
            )
        )

    def _inspect_graph(self, loss: torch.Tensor) -> list[torch.Tensor]:
        """Note the dtypes that it was computed in, and return its leaves, the earliest first."""
        leaves, seen, waiting = [], set(), [loss.grad_fn]
        while waiting:
            node: Any = waiting.pop()
            if node is None or node in seen:
                continue
            seen.add(node)
            if type(node).__name__ == "AccumulateGrad":
                leaves.append(node.variable)
            for metadata in getattr(node, "_input_metadata", ()):  # from torch 2.3
                self._note_precision(summaries.PRECISIONS.get(metadata.dtype, Precision.FLOAT64))
            waiting += [following for following, _ in node.next_functions]
        return leaves[::-1]

    def _note_precision_of_module(self, module: torch.nn.Module) -> None:
        for parameter in module.parameters():
            self._note_precision(summaries.PRECISIONS.get(parameter.dtype, Precision.FLOAT64))
        on_gpu = any(parameter.is_cuda for parameter in module.parameters())
        by_cudnn = (torch.nn.modules.conv._ConvNd, torch.nn.RNNBase)  # which uses TF32 by default
        if on_gpu and any(isinstance(inner, by_cudnn) for inner in module.modules()):
            self._note_tf32()
        if torch.is_autocast_enabled():
            self._note_precision(Precision.FLOAT16)

    def _note_tf32(self) -> None:
        if self._precision is Precision.FLOAT32:
            self._precision = Precision.TF32

    def _note_precision(self, precision: Precision) -> None:
        self._precision = max(self._precision, precision)

    def _parameter_names(self) -> dict[int, str]:
        names: dict[int, str] = {}
        for module in self._living_modules():
            for name, parameter in module.named_parameters():
                names.setdefault(id(parameter), sites.name_within(module, name))
        return names


def matmul_allows_tf32() -> bool:
    """From torch 2.9 the older switch raises an error once the newer one has been used."""
    matmul = torch.backends.cuda.matmul
    if hasattr(matmul, "fp32_precision"):
        return bool(matmul.fp32_precision == "tf32")
    return bool(matmul.allow_tf32)
