"""Which phase of a step a stack is in. The sampler asks from a thread of its own."""

from __future__ import annotations

import inspect
from types import CodeType, FrameType
from typing import Sequence

import torch

from kernelwatch.watcher.surveys.facts import Phase

_LOADERS = (
    "torch.utils.data",
    "torch_geometric.loader",
    "tunedops.batches.loader",
    "tunedops.batches.joined",
    "dgl.dataloading",
    "dgl.graphbolt",
)
_OPTIMIZERS = ("torch.optim", "torch.nn.utils.clip_grad", "torch.amp.grad_scaler")
_AUTOGRAD = ("torch._tensor", "torch.autograd")


class Phases:
    def __init__(self, trained: Sequence[torch.nn.Module]) -> None:
        """It is made during a training step. `trained` are the outermost modules of that step."""
        self._training_modes = {module: module.training for module in trained}
        self._models_code = _methods_of_modules()
        self._last_call_had_gradients = True

    def note_call(self, module: torch.nn.Module) -> None:
        if module in self._training_modes:
            self._last_call_had_gradients = torch.is_grad_enabled()

    def phase_at(self, innermost: FrameType | None) -> Phase:
        phase = self._by_the_stack(innermost)
        if phase in (Phase.BACKWARD, Phase.OPTIMIZER):
            return phase
        if any(module.training != mode for module, mode in self._training_modes.items()):
            return Phase.VALIDATION
        if phase is Phase.FORWARD and not self._last_call_had_gradients:
            return Phase.VALIDATION  # in a script that never calls `eval`
        return phase

    def _by_the_stack(self, frame: FrameType | None) -> Phase:
        """By the innermost frame that tells: an optimizer may run the forward pass itself."""
        is_in_a_model = False
        while frame:
            module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
            if module.startswith(_LOADERS):
                return Phase.DATA  # even if a transform is a module
            if module in _AUTOGRAD and function in ("backward", "grad"):
                return Phase.BACKWARD
            if not is_in_a_model and (module.startswith(_OPTIMIZERS) or function == "zero_grad"):
                return Phase.OPTIMIZER
            if module == "torch.nn.functional" or frame.f_code in self._models_code:
                is_in_a_model = True
            frame = frame.f_back
        return Phase.FORWARD if is_in_a_model else Phase.OTHER


def _methods_of_modules() -> set[CodeType]:
    """Not only `forward`: a model may be run through a method such as `loss`."""
    codes, waiting = {torch.nn.Module._call_impl.__code__}, torch.nn.Module.__subclasses__()
    while waiting:
        kind = waiting.pop()
        waiting += kind.__subclasses__()
        codes.update(one.__code__ for one in vars(kind).values() if inspect.isfunction(one))
    return codes
