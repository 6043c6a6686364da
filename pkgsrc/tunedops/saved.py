"""The names that saved models, plans and exported programs hold, beside the public ones."""

from __future__ import annotations

import importlib
import sys
import types
from typing import Any

import torch
from torch import Tensor

from tunedops.graphs.direction import Direction
from tunedops.graphs.layout import SortedRows
from tunedops.graphs.plan import Plan
from tunedops.layers.graph import Graph
from tunedops.operators import calls, modes
from tunedops.operators.attention import ATTENTION
from tunedops.operators.reduction import REDUCTION
from tunedops.tuning.autotune import Trial
from tunedops.tuning.config import Config, Decision, Profile


def __getattr__(name: str) -> Any:
    """Pickles of accelerated layers call `accelerated_layer`, which needs PyG."""
    if name != "accelerated_layer":
        raise AttributeError(name)
    return importlib.import_module("tunedops.layers.classes").accelerated_layer


def _accelerated_class_named(name: str) -> Any:
    if not name.endswith("Conv"):
        raise AttributeError(name)
    kind = getattr(importlib.import_module("torch_geometric.nn"), name)
    return importlib.import_module("tunedops.layers.classes").accelerated_class(kind)


# The modules that pickles of 982f8ae name, and what they look for in each.
_EARLIER_MODULES: dict[str, dict[str, Any]] = {
    "tunedops._autotune": {"Trial": Trial},
    "tunedops._config": {"Config": Config, "Decision": Decision, "Profile": Profile},
    "tunedops._graph": {"Graph": Graph},
    "tunedops._layout": {"Layout": SortedRows},
    "tunedops._plan": {"Plan": Plan},
    "tunedops._side": {"Side": Direction},
    "tunedops._pyg": {"__getattr__": _accelerated_class_named},
}
for _module, _members in _EARLIER_MODULES.items():
    sys.modules[_module] = types.ModuleType(_module)
    vars(sys.modules[_module]).update(_members)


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
