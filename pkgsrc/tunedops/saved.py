"""The names that saved models, plans and exported programs hold, beside the public ones."""

from __future__ import annotations

import importlib
import sys
import types
from typing import Any

import torch
from torch import Tensor

from tunedops.operators import calls, modes
from tunedops.operators.attention import ATTENTION
from tunedops.operators.reduction import REDUCTION

# The modules that pickles of 982f8ae name, and where their classes are.
_MOVED = {
    "_autotune": "tuning.autotune",
    "_config": "tuning.config",
    "_graph": "layers.graph",
    "_layout": "graphs.layout",
    "_plan": "graphs.plan",
    "_side": "graphs.side",
}


def accelerated_layer(kind: type) -> Any:
    """An accelerated layer of this class, without its state. Pickles call it."""
    return object.__new__(_accelerated_class(kind))


def _accelerated_class(kind: type) -> Any:
    return importlib.import_module("tunedops.layers.classes").accelerated_class(kind)


def _pygs_layer(name: str) -> Any:
    if not name.endswith("Conv"):
        raise AttributeError(name)
    return _accelerated_class(getattr(importlib.import_module("torch_geometric.nn"), name))


for _old, _new in _MOVED.items():
    sys.modules[f"tunedops.{_old}"] = importlib.import_module(f"tunedops.{_new}")
sys.modules["tunedops._pyg"] = types.ModuleType("tunedops._pyg")
vars(sys.modules["tunedops._pyg"])["__getattr__"] = _pygs_layer


# The operators in programs that 982f8ae exported, which never read the second result.
def _reduce(graph: Tensor, height: int, values: Any, dense: Tensor, how: str) -> Any:
    out = calls.run(REDUCTION, calls.resolve(graph, height, dense), values, dense, how)
    return out, out.new_empty(0)


def _attend(
    graph: Tensor, loops: Any, sources: Tensor, targets: Tensor, dense: Tensor, *rest: Any
) -> Any:
    found = calls.resolve(graph, targets.shape[0], dense, loops=loops)
    out = calls.run(ATTENTION, found, sources, targets, dense, None, *rest)
    return out, out.new_empty(0)


if modes.CAN_TRACE:
    _library = torch.library.Library("tunedops", "FRAGMENT")
    for _function, _arguments in (
        (_reduce, "SymInt height, Tensor? values, Tensor dense, str how"),
        (
            _attend,
            "SymInt? loops, Tensor sources, Tensor targets, Tensor dense, Tensor? kept,"
            " float slope, float rescale",
        ),
    ):
        _name = _function.__name__[1:]
        _library.define(f"{_name}(Tensor graph, {_arguments}) -> (Tensor, Tensor)")
        _library.impl(_name, _function, "CompositeImplicitAutograd")
