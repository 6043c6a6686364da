"""One line for a PyG model. PyG is imported only on a call."""

from __future__ import annotations

import warnings
from typing import TypeVar

import torch

from tunedops.layers.warning import LeftToPyGWarning as LeftToPyGWarning

Model = TypeVar("Model", bound=torch.nn.Module)


def accelerate(model: Model) -> Model:
    """Make this model's message-passing layers run on tunedops, in place.

    Signatures, state dicts, outputs and gradients stay PyG's. It warns of what it leaves to PyG.
    """
    from tunedops.layers import classes, rewriting

    layers = _layers(model)
    names_by_reason: dict[str, list[str]] = {}
    for name, layer in layers.items():
        if obstacle := classes.convert(layer):
            reason = f"({type(layer).__name__}): {obstacle}"
            names_by_reason.setdefault(reason, []).append(name or "the model")
    for module in list(model.modules()):
        rewriting.join_relations(module)
    if names_by_reason:
        lines = [f"\n  {', '.join(names)} {reason}" for reason, names in names_by_reason.items()]
        message = f"tunedops leaves these layers to PyG:{''.join(lines)}"
        warnings.warn(message, LeftToPyGWarning, stacklevel=2)
    elif not layers:
        message = "tunedops found no layer of PyG's MessagePassing in this model"
        warnings.warn(message, LeftToPyGWarning, stacklevel=2)
    return model


def accelerated(model: torch.nn.Module) -> dict[str, str]:
    """For each message-passing layer, by name, what happened in its latest call.

    That is "accelerated", "not run yet", or what was left to PyG and why.
    """
    from tunedops.layers import classes

    return {name: classes.status_of(layer) for name, layer in _layers(model).items()}


def _layers(model: torch.nn.Module) -> dict[str, torch.nn.Module]:
    from tunedops.layers import classes

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not a {type(model).__name__}")
    return {name: module for name, module in model.named_modules() if classes.is_layer(module)}
