"""PyG's own `propagate`, with our kernels in the place of its gather and its scatter.

PyG has a generic `propagate`, and from 2.5 it also generates one for each class whose source it can
read. The two disagree on which of a pair is `x_j`, and on which arguments get a matrix's values. So
we imitate neither: the one that the layer would have run decides every argument and every size.

They do agree on the usual call: a plain `edge_index`, the default flow, and arguments that reach
`message` as they are. Once PyG has accepted such a call, later ones take a shortcut past it.
"""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

from torch import Tensor

from tunedops.backends.operands import EXTREMES
from tunedops.graphs.inputs import check_edge_index, is_plain_edge_index
from tunedops.layers import fused, status
from tunedops.layers.gathered import Gathered
from tunedops.layers.matrices import count_edges, edges_and_values, is_matrix, obstacle_in_matrix
from tunedops.operators import modes

UNKNOWN_MESSAGE = "there is no kernel for what its `message` computes"
_SORTED_PRODUCT = "it has a product of its own for a sorted EdgeIndex"


class _Shortcut(NamedTuple):
    """Which of the keywords of a call of `propagate` go where."""

    features: str  # such as "x"
    for_message: tuple[str, ...]
    for_update: tuple[str, ...]


def propagate(layer: Any, graph: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    if not layer._tunedops_serves_propagate:
        return _pygs_propagate(layer)(layer, graph, *args, **named)
    if is_matrix(graph):
        return status.eagerly(_through_pyg, layer, graph, args, named)
    if modes.is_traced(graph) or args or not _is_usual(layer, graph):
        return _through_pyg(layer, graph, args, named)
    shortcuts, keywords = layer._tunedops_shortcuts, tuple(named)
    if keywords not in shortcuts:
        out = _through_pyg(layer, graph, args, named)
        shortcuts[keywords] = _find_shortcut(layer, keywords)
        return out
    if shortcut := shortcuts[keywords]:
        sources, height = _sources_and_height(layer, named[shortcut.features], named.get("size"))
        if sources is not None:
            return _by_shortcut(layer, graph, named, shortcut, sources, height)
    return _through_pyg(layer, graph, args, named)


def _is_usual(layer: Any, graph: Tensor) -> bool:
    return (
        is_plain_edge_index(graph, graph.device)
        and layer.flow == "source_to_target"
        and layer.decomposed_layers == 1
        and layer._tunedops_message is not None
        and not status.obstacle_in_settings(layer)
    )


def _find_shortcut(layer: Any, keywords: tuple[str, ...]) -> _Shortcut | None:
    gathered = layer._tunedops_message.gathered
    for_message = [name for name in inspect.signature(layer.message).parameters if name != gathered]
    _, *for_update = inspect.signature(layer.update).parameters
    features = gathered[: -len("_j")]
    for name in (features, *for_message, *for_update):
        if name not in keywords or name in layer.special_args or name.endswith(("_i", "_j")):
            return None
    return _Shortcut(features, tuple(for_message), tuple(for_update))


def _sources_and_height(layer: Any, x: Any, size: Any) -> tuple[Tensor | None, int]:
    """No sources where the call is unusual, or where PyG would have something to refuse."""
    sources, targets = x if type(x) is tuple and len(x) == 2 else (x, None)
    if not isinstance(sources, Tensor) or sources.dim() != 2 or layer.node_dim not in (0, -2):
        return None, 0
    count = height = sources.shape[0]
    if targets is not None and targets is not sources:
        if not isinstance(targets, Tensor) or targets.dim() != 2:
            return None, 0
        height = targets.shape[0]
    if size is None:
        return sources, height
    if targets is None and len(size) == 2 and type(size[1]) is int and size[1] > 0:
        height = size[1]
    return (sources, height) if tuple(size) == (count, height) else (None, 0)


def _by_shortcut(
    layer: Any, graph: Tensor, named: dict[str, Any], shortcut: _Shortcut, x: Tensor, height: int
) -> Any:
    sources = _Postponed(layer._lift, x, graph, 0)
    arguments = {name: named[name] for name in shortcut.for_message}
    messages = _messages(layer, graph, sources, arguments)
    out = _reduced_on_kernels(layer, graph, messages, height)
    if out is None:
        messages = _real_messages(messages, sources)
        out = layer.aggregate(messages, graph[1], ptr=None, dim_size=height)
    return layer.update(out, **{name: named[name] for name in shortcut.for_update})


def _through_pyg(layer: Any, graph: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    theirs = _pygs_propagate(layer)
    obstacle = status.obstacle_in_settings(layer) if layer._tunedops_message else UNKNOWN_MESSAGE
    if not obstacle and is_matrix(graph):
        obstacle = obstacle_in_matrix(graph)
    if obstacle:
        status.record_obstacle(layer, obstacle)
        return theirs(layer, graph, *args, **named)
    return theirs(_LayerOnKernels(layer, graph), graph, *args, **named)


def _pygs_propagate(layer: Any) -> Any:
    """Generated code can neither explain nor decompose, so PyG then uses what it replaced."""
    kind = layer._tunedops_class
    if layer.explain or layer.decomposed_layers != 1:
        return getattr(kind, "_orig_propagate", kind.propagate)
    return kind.propagate


class _Postponed:
    """A gather of `features` that PyG has asked for, by `method(features, *where)`."""

    def __init__(self, method: Any, features: Tensor, *where: Any) -> None:
        self.features, self._method, self._where = features, method, where

    def gather(self) -> Any:
        return self._method(self.features, *self._where)


def _real(argument: Any) -> Any:
    return argument.gather() if isinstance(argument, _Postponed) else argument


def _all_real(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: _real(argument) for name, argument in arguments.items()}


def _real_messages(messages: Any, sources: _Postponed) -> Any:
    return messages.computed_from(sources.gather()) if isinstance(messages, Gathered) else messages


def _messages(layer: Any, graph: Any, sources: Any, arguments: dict[str, Any]) -> Any:
    """A `Gathered` if the layer's `message` can do without a real `x_j`."""
    known = layer._tunedops_message
    x: Any = sources.features if isinstance(sources, _Postponed) else None
    obstacle = status.obstacle_in_features(x)
    absent = tuple([arguments.get(name) is None for name in known.optional])
    if not obstacle and absent in known.served:
        gathered = Gathered(x, layer.node_dim, count_edges(graph))
        try:
            messages = layer.message(**arguments, **{known.gathered: gathered})
        except (TypeError, AttributeError):  # on a path not yet tried; or it will raise again
            pass
        else:
            if not isinstance(messages, Gathered):
                status.record_obstacle(layer, UNKNOWN_MESSAGE)
            return messages
    status.record_obstacle(layer, obstacle or UNKNOWN_MESSAGE)
    return layer.message(**arguments, **{known.gathered: _real(sources)})


def _reduced_on_kernels(layer: Any, graph: Any, messages: Any, height: int) -> Tensor | None:
    """None if no kernel takes these messages."""
    if not isinstance(messages, Gathered):
        return None
    how = status.reduction_of(layer)
    if obstacle := messages.obstacle(how):
        status.record_obstacle(layer, obstacle)
        return None
    edges = edges_and_values(graph)[0] if is_matrix(graph) else check_edge_index(graph)
    out = messages.reduced(edges, height, how, layer.flow == "target_to_source")
    status.record(layer, status.ACCELERATED)
    return out


class _LayerOnKernels:
    """The `self` of one call of PyG's `propagate`. What is not defined here is the layer's."""

    def __init__(self, layer: Any, graph: Any) -> None:
        self._layer, self._graph = layer, graph
        self._sources: Any = None  # the gather that `message` has been spared

    def __getattr__(self, name: str) -> Any:
        return getattr(self._layer, name)

    # The generated code gathers by `collect` and `_index_select`, the generic by the next two.
    def collect(self, *args: Any) -> Any:
        return self._layer._tunedops_class.collect(self, *args)

    def _index_select(self, features: Tensor, index: Tensor) -> _Postponed:
        return _Postponed(self._layer._index_select, features, index)

    def _collect(self, *args: Any) -> Any:
        return self._layer._tunedops_class._collect(self, *args)

    def _lift(self, features: Tensor, graph: Any, dim: int) -> _Postponed:
        return _Postponed(self._layer._lift, features, graph, dim)

    def message(self, **arguments: Any) -> Any:
        self._sources = arguments.pop(self._layer._tunedops_message.gathered, None)
        return _messages(self._layer, self._graph, self._sources, _all_real(arguments))

    def aggregate(self, messages: Any, index: Tensor, ptr: Tensor | None, dim_size: int) -> Any:
        out = _reduced_on_kernels(self._layer, self._graph, messages, dim_size)
        if out is not None:
            return out
        messages = _real_messages(messages, self._sources)
        return self._layer.aggregate(messages, index, ptr=ptr, dim_size=dim_size)

    @property
    def SUPPORTS_FUSED_EDGE_INDEX(self) -> bool:
        """PyG asks this of an EdgeIndex. If not, its messages come to our kernels.

        They give the product's answer only in PyG's own layers, for a sum or a mean, and in the
        usual flow: that product ignores the flow.
        """
        layer = self._layer
        if not layer.SUPPORTS_FUSED_EDGE_INDEX:
            return False
        methods = (type(layer).message, type(layer).message_and_aggregate)
        is_pygs = all(method.__module__.startswith("torch_geometric.") for method in methods)
        is_extreme = status.reduction_of(layer) in EXTREMES
        return not is_pygs or is_extreme or layer.flow == "target_to_source"

    def message_and_aggregate(self, graph: Any, *args: Any, **named: Any) -> Any:
        layer, named = self._layer, _all_real(named)
        if is_matrix(graph):
            return fused.message_and_aggregate(layer, graph, *args, **named)
        is_extreme = status.reduction_of(layer) in EXTREMES
        status.record_obstacle(layer, fused.FIRST_OF_TIES if is_extreme else _SORTED_PRODUCT)
        return layer.message_and_aggregate(graph, *args, **named)

    def update(self, out: Any, **arguments: Any) -> Any:
        return self._layer.update(out, **_all_real(arguments))
