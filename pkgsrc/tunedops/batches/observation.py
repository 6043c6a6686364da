"""A plain step that is applied as usual, and what can be learned from it."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Callable, ContextManager, NamedTuple

import torch
from torch import Tensor

from tunedops.batches.arguments import Arguments
from tunedops.batches.modes import Observing, tensors_in
from tunedops.batches.reads import Reads
from tunedops.batches.watch import Watch


class EntryState(NamedTuple):
    """What a step finds, of the things that it may change in Python and still be replayed."""

    settings: tuple[Any, ...]
    training: list[bool]
    gradients: list[Tensor | None]  # of the watch's leaves


def entry(watch: Watch) -> EntryState:
    training = [module.training for module in watch.modules]
    return EntryState(torch_settings(), training, [leaf.grad for leaf in watch.leaves])


def torch_settings() -> tuple[Any, ...]:
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        is_under_autocast(),
        torch.is_anomaly_enabled(),
        torch.are_deterministic_algorithms_enabled(),
        torch.get_default_dtype(),
        uses_tf32(),
    )


def is_under_autocast() -> bool:
    return torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu")


def uses_tf32() -> bool:
    matmul = torch.backends.cuda.matmul
    # From torch 2.9. The older setting raises once the newer has been used.
    precision = getattr(matmul, "fp32_precision", None)
    return bool(matmul.allow_tf32 if precision is None else precision == "tf32")


def uncompiled() -> ContextManager[Any]:
    """The calls inside a compiled model could not be followed."""
    if "torch._dynamo" not in sys.modules:
        return contextlib.nullcontext()
    stance: ContextManager[Any] = torch.compiler.set_stance("force_eager")
    return stance


class StepObservation:
    def __init__(
        self,
        step: Callable[..., Any],
        arguments: Arguments,
        reads: Reads,
        before: EntryState | None,
    ) -> None:
        gradients = before.gradients if before else []
        gradient_versions, versions = _versions(gradients), _versions(arguments.tensors)
        calls = Observing(gradients)
        with uncompiled(), calls, reads.following():
            self.result = step(*arguments.args, **arguments.kwargs)
        self.lengths, self.devices = calls.lengths, calls.devices
        self.is_differentiated_twice = calls.is_differentiated_twice
        # Whether the step took each gradient that it found, rather than dropping it.
        self.uses_gradient = [
            gradient is None or id(gradient) not in calls.unused_gradients or version != known
            for gradient, version, known in zip(gradients, _versions(gradients), gradient_versions)
        ]
        returns_autograd = any(tensor.requires_grad for tensor in tensors_in(self.result))
        self.leaves_backward_to_caller = returns_autograd and not calls.has_freed_its_autograd
        after = Arguments(arguments.args, arguments.kwargs)
        self.replaces_arguments = after.signature != arguments.signature or any(
            found is not given for found, given in zip(after.tensors, arguments.tensors)
        )
        pairs = enumerate(zip(versions, _versions(arguments.tensors)))
        self.written_arguments = {position for position, (old, new) in pairs if old != new}


def _versions(tensors: Any) -> list[int | None]:
    return [None if one is None or one.is_inference() else one._version for one in tensors]
