"""A layer for each edge type, as in `HeteroConv` and in the models of `to_hetero`.

SAGEConv and GraphConv compute lin(reduced sources) + root(targets). Those whose outputs are summed
are joined into one relational layer. Any other layer is called as PyG would call it.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import Any, Hashable, NamedTuple, Sequence

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.nn.conv import hetero_conv

from tunedops.graphs.inputs import is_plain_edge_index
from tunedops.layers import joining, relational, status
from tunedops.layers.joining import EdgeType, Summands
from tunedops.layers.recognition import with_globals
from tunedops.layers.relational import Method
from tunedops.operators import modes

# The names of each one's linear maps: of the reduced sources, and of the targets.
JOINABLE = {pyg.SAGEConv: ("lin_l", "lin_r"), pyg.GraphConv: ("lin_rel", "lin_root")}
_LOOP = "its loop over the relations is"
_LAZY = "its weights are yet to be made"


class _LayerCall(NamedTuple):
    layer: Any
    args: Sequence[Any]
    named: dict[str, Any]

    def run(self) -> Any:
        return self.layer(*self.args, **self.named)


class _Unjoinable(Exception):
    """Its text is the reason."""


def hetero_conv_forward(self: Any, *args_dict: Any, **kwargs_dict: Any) -> Any:
    if modes.is_compiling():
        status.record(self, status.part_left(_LOOP, "torch.compile unrolls it"))
        return pyg.HeteroConv.forward(self, *args_dict, **kwargs_dict)
    recorder = _CallRecorder(self)
    calls_by_kind = _list_calls(recorder, *args_dict, **kwargs_dict)
    if self.aggr not in ("sum", "mean"):
        outs = {id(call): call.run() for call in recorder.calls}
        _record(self, f"its aggr, {self.aggr}, needs each one's output")
        return {
            kind: hetero_conv.group([outs[id(call)] for call in calls], self.aggr)
            for kind, calls in calls_by_kind.items()
        }
    kinds = {id(call): kind for kind, calls in calls_by_kind.items() for call in calls}
    sums = _sums(self, [(kinds[id(call)], call) for call in recorder.calls])
    return {
        kind: _as_grouped(sums[kind], len(calls), self.aggr)
        for kind, calls in calls_by_kind.items()
    }


class _CallRecorder:
    """The `self` of PyG's `HeteroConv.forward`, which thus decides each layer's arguments."""

    def __init__(self, container: Any) -> None:
        self.calls: list[_LayerCall] = []
        self.aggr = container.aggr
        self.convs = {
            edge_type: functools.partial(_note_call, self.calls, layer)
            for edge_type, layer in container.convs.items()
        }


def _note_call(calls: list[_LayerCall], layer: Any, /, *args: Any, **named: Any) -> _LayerCall:
    calls.append(_LayerCall(layer, args, named))
    return calls[-1]


_list_calls = with_globals(
    pyg.HeteroConv.forward, {**vars(hetero_conv), "group": lambda calls, aggr: calls}
)


def _as_grouped(total: Tensor, count: int, aggr: str) -> Tensor:
    """What PyG's `group` gives for so many outputs with this sum."""
    if count == 1:
        return total
    if aggr == "mean":
        return total / count
    is_widened = total.is_cuda and total.element_size() < 4 and torch.is_autocast_enabled()
    return total.float() if is_widened else total


def to_hetero_forward(self: Any, *calls: tuple[int, str, Sequence[Any], dict[str, Any]]) -> Any:
    """For the ModuleDict of one layer's copies, which a rewritten model calls.

    Each call has the number of the sum that it goes into, its layer's name and its arguments.
    """
    layers = self._modules
    numbered = []
    for number, name, args, named in calls:
        numbered.append((number, _LayerCall(layers[name], args, named)))
    if not modes.is_compiling():
        return _sums(self, numbered)
    status.record(self, status.part_left(_LOOP, "torch.compile unrolls it"))
    sums: dict[Hashable, Any] = {}
    for number, call in numbered:
        _add(sums, number, call.run())
    return sums


def _sums(container: Any, calls: Sequence[tuple[Hashable, _LayerCall]]) -> dict[Hashable, Any]:
    """The outputs, added up by their keys. Layers that may draw random numbers run in order."""
    sums: dict[Hashable, Any] = {}
    alike: dict[Hashable, dict[tuple[Hashable, int], Summands]] = defaultdict(dict)
    known_features: set[int] = set()
    obstacle = ""
    for key, call in calls:
        try:
            edge_type = _take_apart(call, known_features)
        except _Unjoinable as reason:
            obstacle, edge_type = obstacle or str(reason), None
        if edge_type is None:
            _add(sums, key, call.run())
        else:
            by_targets = alike[edge_type.likeness()]
            by_targets.setdefault((key, id(edge_type.targets)), []).append(edge_type)
    for by_targets in alike.values():
        keyed = [(key, summands) for (key, _), summands in by_targets.items()]
        obstacle = _add_alike(sums, keyed) or obstacle
    _record(container, obstacle)
    return sums


def _add_alike(sums: dict[Hashable, Any], keyed: list[tuple[Hashable, Summands]]) -> str:
    """Returns why some ran one by one, if any did."""
    if len(keyed) == 1 and len(keyed[0][1]) == 1:  # there is nothing to join it with
        key, (edge_type,) = keyed[0]
        _add(sums, key, edge_type.call.run())
        return ""
    obstacle, keys_by_slots, by_slots = "", [], []
    for key, summands in keyed:
        method = joining.choose_method(summands)
        for edge_type in summands:
            if method is None:
                obstacle = relational.NO_METHOD
                _add(sums, key, edge_type.call.run())
            else:
                status.record(edge_type.call.layer, status.ACCELERATED)
        if method is Method.SEGMENTS:
            _add(sums, key, joining.sum_by_segments(summands))
        elif method is Method.SLOTS:
            keys_by_slots.append(key)
            by_slots.append(summands)
    if by_slots:
        for key, out in zip(keys_by_slots, joining.sums_by_slots(by_slots)):
            _add(sums, key, out)
    return obstacle


def _add(sums: dict[Hashable, Any], key: Hashable, out: Any) -> None:
    sums[key] = sums[key] + out if key in sums else out


def _record(container: Any, obstacle: str) -> None:
    """It does not warn: each layer still runs on the kernels, or says why it does not."""
    status.record(container, status.part_left(_LOOP, obstacle) if obstacle else status.ACCELERATED)


def _take_apart(call: _LayerCall, known_features: set[int]) -> EdgeType:
    lin, root = _linear_maps(call.layer)
    x, edge_index = _features_and_graph(call)
    sources, targets = x if type(x) is tuple and len(x) == 2 else (x, x)
    _check_features(sources, known_features)
    _check_features(targets, known_features)
    device = sources.device
    if not is_plain_edge_index(edge_index, device) or targets.device != device:
        raise _Unjoinable("one of its graphs is no plain int64 edge_index beside its features")
    weight = lin.weight
    root_weight = None if root is None else root.weight
    outputs, inputs = weight.shape
    fits = inputs == sources.shape[1] and relational.can_multiply(sources, weight)
    if not fits or (root_weight is not None and root_weight.shape != (outputs, targets.shape[1])):
        raise _Unjoinable("a layer's features do not fit its weights")
    how = status.reduction_of(call.layer)
    return EdgeType(call, sources, targets, edge_index, how, weight, lin.bias, root_weight)


def _check_features(x: Any, known: set[int]) -> None:
    """`known` has the ids of those that have passed, since many edge types share them."""
    if id(x) in known:
        return
    if obstacle := status.obstacle_in_features(x):
        raise _Unjoinable(obstacle)
    if x.dim() != 2:
        raise _Unjoinable("its features are no matrices")
    known.add(id(x))


def _linear_maps(layer: Any) -> tuple[Any, Any]:
    """The second is None for a layer without a root weight."""
    original = getattr(type(layer), "_tunedops_computes_as", None)
    if original not in JOINABLE:
        raise _Unjoinable(f"only SAGEConv and GraphConv are joined, and not {type(layer).__name__}")
    if obstacle := status.obstacle_in_settings(layer):
        raise _Unjoinable(obstacle)
    if layer.flow != "source_to_target" or layer.node_dim != -2 or layer.decomposed_layers != 1:
        raise _Unjoinable("a layer has the other flow, another node_dim or decomposed_layers")
    lin_name, root_name = JOINABLE[original]
    lin, root = layer._modules.get(lin_name), layer._modules.get(root_name)
    if original is pyg.SAGEConv:
        if layer.project or layer.normalize:
            raise _Unjoinable("a SAGEConv projects or normalises")
        if not layer.root_weight:
            root = None
    is_root_plain = root is None or (status.is_plain_linear(root) and root.bias is None)
    if not (status.is_untouched(layer) and status.is_plain_linear(lin) and is_root_plain):
        is_lazy = hasattr(lin, "_hook") or hasattr(root, "_hook")
        raise _Unjoinable(_LAZY if is_lazy else "a layer has hooks, or parts that were replaced")
    return lin, root


def _features_and_graph(call: _LayerCall) -> tuple[Any, Any]:
    if len(call.args) == 2 and not call.named:
        return call.args[0], call.args[1]
    names = ("x", "edge_index")
    by_position, by_name = call.args[:2], names[len(call.args) :]
    if len(call.args) > 2 or set(call.named) != set(by_name):
        raise _Unjoinable("a layer is given more than its features and its graph")
    x, edge_index = (*by_position, *[call.named[name] for name in by_name])
    return x, edge_index
