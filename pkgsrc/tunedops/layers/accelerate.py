"""One line for a PyG model. PyG is imported only on a call."""

from __future__ import annotations

import warnings
from typing import TypeVar

import torch

Model = TypeVar("Model", bound=torch.nn.Module)


class LeftToPyGWarning(UserWarning):
    """A layer gives PyG's result at PyG's speed."""


def accelerate(model: Model) -> Model:
    """Make this model's message-passing layers run on tunedops, in place.

    Signatures, state dicts, outputs and gradients stay PyG's. It warns of what it leaves to PyG.
    """
    from tunedops.layers import classes

    layers = _layers(model)
    left: dict[str, list[str]] = {}
    for name, layer in layers.items():
        if obstacle := classes.convert(layer):
            left.setdefault(f"({type(layer).__name__}): {obstacle}", []).append(name or "the model")
    lines = "".join(f"\n  {', '.join(names)} {why}" for why, names in left.items())
    if left:
        warnings.warn(
            f"tunedops leaves these layers to PyG:{lines}", LeftToPyGWarning, stacklevel=2
        )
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
    from torch_geometric.nn import MessagePassing

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not a {type(model).__name__}")
    return {name: one for name, one in model.named_modules() if isinstance(one, MessagePassing)}
