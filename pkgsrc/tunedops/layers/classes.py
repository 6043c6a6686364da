"""The class that a PyG layer has after `accelerate`: its own, with our methods in front."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import torch
from torch_geometric import nn as pyg

from tunedops.layers import attending, gcn, gin, hetero, hgt, propagation, rgcn, status
from tunedops.layers.recognition import recognise

# For those of PyG's layers whose work on the edges reaches beyond `propagate`.
_FORWARDS: dict[Any, Any] = {
    pyg.GCNConv: gcn.forward,
    pyg.GINConv: gin.gin_forward,
    pyg.GINEConv: gin.gine_forward,
    pyg.GATConv: attending.gat_forward,
    pyg.GATv2Conv: attending.gatv2_forward,
    pyg.TransformerConv: attending.transformer_forward,
    pyg.RGCNConv: rgcn.forward,
    pyg.FastRGCNConv: rgcn.fast_forward,
}
if hgt.IS_KNOWN_RELEASE:
    _FORWARDS[pyg.HGTConv] = hgt.forward
_SERVED_BY_FORWARD_ALONE = (pyg.FastRGCNConv, pyg.HGTConv)  # no kernel takes their messages
# A subclass that has all of these from one of PyG's layers computes what that layer does.
_STAGES = (
    *("forward", "message", "aggregate", "edge_update", "update"),
    *("_cat", "_construct_src_node_feat"),  # HGTConv's
)


class Accelerated:
    """What every module has whose class we have replaced."""

    _tunedops_class: Any  # the module's own
    _tunedops_status = status.NOT_RUN
    _tunedops_warned: tuple[str, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        state = getattr(super(), "__getstate__", lambda: vars(self))()
        ours = ("_tunedops", "propagate")
        return {name: value for name, value in state.items() if not name.startswith(ours)}

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return accelerated_layer, (self._tunedops_class,), self.__getstate__()

    def __prepare_scriptable__(self) -> Any:
        """TorchScript compiles the source of PyG's own class. The copy has the same parameters."""
        plain = self._tunedops_class.__new__(self._tunedops_class)
        plain.__setstate__(self.__getstate__())
        return plain


class AcceleratedMessagePassing(Accelerated):
    _tunedops_computes_as: Any = None  # the class of PyG's that it does not differ from, if any
    _tunedops_serves_propagate = True

    def propagate(self, edge_index: Any, *args: Any, **named: Any) -> Any:
        return propagation.propagate(self, edge_index, args, named)

    # PyG puts one of these on the instance when an explainer starts or ends.
    _orig_propagate = _jinja_propagate = propagate

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """On loading, PyG generates a `propagate`. It belongs behind ours, in the layer's class."""
        plain = object.__new__(self._tunedops_class)
        vars(plain).update(vars(self))
        plain._set_jittable_templates(raise_on_error)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[misc]
        _prepare(self)


def accelerated_layer(kind: type) -> Any:
    """An accelerated layer of this class, without its state. Pickles call it."""
    return object.__new__(accelerated_class(kind))


accelerated_layer.__module__ = "tunedops.saved"  # as a pickle names it


@lru_cache(maxsize=None)
def accelerated_class(kind: Any) -> Any:
    members = {
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
        "_tunedops_class": kind,
    }
    front: type = Accelerated
    if kind is torch.nn.ModuleDict:
        members["forward"] = hetero.to_hetero_forward
    elif issubclass(kind, pyg.HeteroConv):
        members["forward"] = hetero.hetero_conv_forward
    else:
        front, original = AcceleratedMessagePassing, _computes_as(kind)
        members["_tunedops_computes_as"] = original
        members["_tunedops_serves_propagate"] = original not in _SERVED_BY_FORWARD_ALONE
        if original in _FORWARDS:
            members["forward"] = _FORWARDS[original]
    return type(kind)(kind.__name__, (front, kind), members)


def _computes_as(kind: type) -> Any:
    for original in (*_FORWARDS, *hetero.JOINABLE):
        if all(getattr(kind, name, None) is getattr(original, name, None) for name in _STAGES):
            return original
    return None


def _prepare(layer: Any) -> None:
    own = vars(layer)
    own.pop("propagate", None)  # an explainer has left it
    own["_tunedops_message"] = recognise(layer)
    own["_tunedops_shortcuts"] = {}


def is_layer(module: torch.nn.Module) -> bool:
    return isinstance(module, (pyg.MessagePassing, pyg.HeteroConv, Accelerated))


def lasting_obstacle(layer: Any) -> str:
    """Of a layer that has its own class still."""
    kind = type(layer)
    if isinstance(layer, pyg.HeteroConv):
        return "" if kind.forward is pyg.HeteroConv.forward else "it has its own `forward`"
    has_our_forward = _computes_as(kind) in _FORWARDS
    if kind.aggregate is not pyg.MessagePassing.aggregate and not has_our_forward:
        return "it has its own `aggregate`"
    if obstacle := status.obstacle_in_class(kind):
        return obstacle
    if not status.is_pygs_propagate(vars(layer).get("propagate", pyg.MessagePassing.propagate)):
        return "its `propagate` has been replaced"
    if "message" in vars(layer):
        return "its `message` has been replaced"
    if _computes_as(kind) in _SERVED_BY_FORWARD_ALONE or recognise(layer):
        return ""
    return propagation.UNKNOWN_MESSAGE


def convert(layer: Any) -> str:
    """Returns what keeps it from our kernels, as far as that is known before it runs."""
    passes_messages = isinstance(layer, pyg.MessagePassing)
    if not isinstance(layer, Accelerated):
        if obstacle := lasting_obstacle(layer):
            return obstacle
        layer.__class__ = accelerated_class(layer.__class__)
        if passes_messages:
            _prepare(layer)
    if passes_messages and (obstacle := status.obstacle_in_settings(layer)):
        vars(layer).update(_tunedops_status=status.left(obstacle), _tunedops_warned=(obstacle,))
        return obstacle
    return ""


def status_of(layer: Any) -> str:
    if isinstance(layer, Accelerated):
        return layer._tunedops_status
    return status.left(lasting_obstacle(layer) or "call tunedops.accelerate on it")
