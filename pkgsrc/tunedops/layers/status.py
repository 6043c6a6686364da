"""What keeps a PyG layer, or one call of it, from our kernels, and the record of what happened."""

from __future__ import annotations

import warnings
from typing import Any, Callable

import torch
from torch import Tensor
from torch.nn.modules import module as modules
from torch_geometric.nn import Linear, MessagePassing, aggr

from tunedops.backends.dispatch import fallback_reason
from tunedops.backends.operands import FLOATS
from tunedops.layers.warning import LeftToPyGWarning
from tunedops.operators import modes

ACCELERATED, NOT_RUN = "accelerated", "not run yet"
REDUCTIONS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}
_STAGES = ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
_HOOKS = [f"_{stage}_forward_{when}hooks" for stage in _STAGES for when in ("pre_", "")]
_METHODS = ("message", "aggregate", "message_and_aggregate", "update", "edge_update")
_EXPLAINED = "an explainer needs its messages"
_INTERCEPTED = "it is traced, exported, or under fake tensors or another dispatch mode"
_TRANSFORMED = "it is under forward-mode differentiation or a transform of torch.func"
_PASSING = (_EXPLAINED, _INTERCEPTED, _TRANSFORMED)  # the caller asked for these, and they end

_compiler: Any = getattr(torch, "compiler", None)
_fallback_reason = (
    _compiler.assume_constant_result(fallback_reason) if _compiler else fallback_reason
)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


eagerly = _compiler.disable(_call) if _compiler else _call  # torch.compile takes no sparse tensor


def has_hooks(module: torch.nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or getattr(module, "_backward_pre_hooks", None)
        or modules._global_forward_hooks
        or modules._global_forward_pre_hooks
    )


def is_untouched(module: torch.nn.Module) -> bool:
    """Whether a call of it does just what its class's `forward` says."""
    return not has_hooks(module) and "forward" not in vars(module)


def is_plain_linear(module: Any) -> bool:
    """A lazy one has a hook."""
    return type(module) is Linear and is_untouched(module)


def reduction_of(layer: Any) -> str:
    """Of a layer that has no obstacle in its settings."""
    return REDUCTIONS[type(layer._modules["aggr_module"])]


def obstacle_in_class(kind: type) -> str:
    for name in ("_collect", "_lift", "_index_select"):
        if getattr(kind, name, None) is not getattr(MessagePassing, name, None):
            return f"it has its own `{name}`"
    for ancestor in kind.__mro__[: kind.__mro__.index(MessagePassing)]:
        if not is_pygs_propagate(vars(ancestor).get("propagate", MessagePassing.propagate)):
            return "it has its own `propagate`"
    return ""


def is_pygs_propagate(function: Any) -> bool:
    """PyG writes one for each class, into a module whose name ends so."""
    name = str(getattr(function, "__module__", ""))
    return name == MessagePassing.__module__ or name.endswith("_propagate")


def obstacle_in_settings(layer: Any) -> str:
    aggregation = layer._modules.get("aggr_module")  # quicker than by its attribute
    if type(aggregation) not in REDUCTIONS:
        return f"there is no kernel for its aggr, {layer.aggr}"
    if layer.explain:
        return _EXPLAINED
    if has_hooks(aggregation):
        return "hooks on its aggr_module need its messages"
    own = vars(layer)
    if any(map(own.get, _HOOKS)):
        return "hooks need its messages"
    for name in _METHODS:
        if name in own:
            return f"its `{name}` has been replaced"
    return ""


def obstacle_in_call(layer: Any, x: Any) -> str:
    """`x` has the sources' features."""
    return obstacle_in_features(x) or obstacle_in_settings(layer)


def obstacle_in_features(x: Any) -> str:
    is_dense = isinstance(x, Tensor) and x.layout == torch.strided and x.dim() > 0
    if not is_dense or x.dtype not in FLOATS:
        return "its features are no dense tensor of floats"
    if modes.is_exporting() or (not modes.is_compiling() and modes.is_intercepted(x)):
        return _INTERCEPTED
    if modes.is_transformed():
        return _TRANSFORMED
    return _fallback_reason(x.device) or ""


def left(obstacle: str) -> str:
    return f"left to PyG: {obstacle}"


def part_left(part: str, obstacle: str) -> str:
    """`part` is a subject and its verb, such as "its scores are"."""
    return f"{part} {left(obstacle)}"


def record(layer: Any, status: str) -> None:
    if not modes.is_compiling():
        vars(layer)["_tunedops_status"] = status
    elif not modes.is_exporting():
        _even_in_a_checkpoint(_set, layer, status)


def _set(layer: Any, status: str) -> None:
    layer._tunedops_status = status


_even_in_a_checkpoint = getattr(
    getattr(torch, "_dynamo", None) and torch._dynamo.utils,
    "_disable_side_effect_safety_checks_for_current_subtracer",
    _call,
)


def record_part_left(layer: Any, part: str, obstacle: str) -> None:
    """After PyG's `forward` has run, whose `propagate` may have been on the kernels."""
    if modes.is_compiling() or layer._tunedops_status == ACCELERATED:
        record_obstacle(layer, obstacle, part_left(part, obstacle))
    else:
        record_obstacle(layer, obstacle)


def record_obstacle(layer: Any, obstacle: str, status: str = "") -> None:
    """It warns the first time that a layer meets this obstacle."""
    record(layer, status or left(obstacle))
    if not modes.is_compiling() and obstacle not in (*_PASSING, *layer._tunedops_warned):
        vars(layer)["_tunedops_warned"] = (*layer._tunedops_warned, obstacle)
        message = f"{type(layer).__name__}: {layer._tunedops_status}"
        warnings.warn(message, LeftToPyGWarning, stacklevel=2)
