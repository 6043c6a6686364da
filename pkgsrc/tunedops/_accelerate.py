"""One line for a PyG model. PyG is imported only here, and only on a call."""

from __future__ import annotations

from typing import TypeVar

import torch

Model = TypeVar("Model", bound=torch.nn.Module)


def accelerate(model: Model) -> Model:
    """Make PyG's GCNConv, GINConv, SAGEConv and GATConv in this model run on tunedops, in place.

    Signatures, state dicts, outputs and gradients stay PyG's. `accelerated` tells what was left.
    """
    from tunedops import _pyg

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not a {type(model).__name__}")
    for layer in model.modules():
        if type(layer) in _pyg.REPLACEMENTS and not _pyg.obstacle_of(layer):
            layer.__class__ = _pyg.REPLACEMENTS[type(layer)]
    return model


def accelerated(model: torch.nn.Module) -> dict[str, str]:
    """For each message-passing layer, by name: "accelerated", or why it is left to PyG.

    A reason that lies in a layer's inputs is that of its latest eager call.
    """
    from tunedops import _pyg

    layers = (item for item in model.named_modules() if isinstance(item[1], _pyg.MessagePassing))
    return {name: _pyg.status_of(layer) for name, layer in layers}
