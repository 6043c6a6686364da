"""The arguments of one call: their tensors, and a signature of all the rest."""

from __future__ import annotations

import copy
import sys
from typing import Any, Iterator, NamedTuple

from torch import Tensor

from tunedops.batches.places import VALUES
from tunedops.batches.refusal import NotCapturable, users_line

_KEPT_BY_A_STORE = {"_mapping", "_parent", "_key", "_num_graphs", "_cached_attr"}


class BatchedTensor(NamedTuple):
    batch: Any
    store: Any
    key: str


class Arguments:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.tensors: list[Tensor] = []
        self.batched: dict[int, BatchedTensor] = {}  # by their positions in `tensors`
        self.objects: list[Any] = []  # such as a model: they are watched, and not copied
        self._parts: list[Any] = []
        self._describe(args)
        if kwargs:
            self._describe(kwargs)
        self.signature = tuple(self._parts)

    def _describe(self, value: Any) -> None:
        if isinstance(value, Tensor):
            self.tensors.append(value)
            self._parts.append((type(value), value.dtype, value.device, value.requires_grad))
            self._parts.append(value.shape)
        elif isinstance(value, VALUES):
            self._parts.append((type(value), value))
        elif type(value) in (tuple, list):
            self._parts.append((type(value), len(value)))
            for item in value:
                self._describe(item)
        elif type(value) is dict:
            self._parts.append((dict, tuple(value)))
            for item in value.values():
                self._describe(item)
        elif _is_graph(value):
            self._describe_graph(value)
        else:
            self.objects.append(value)
            self._parts.append(id(value))

    def _describe_graph(self, graph: Any) -> None:
        graph_count = _graphs_in(graph)
        self._parts.append((type(graph), graph_count))
        for store in graph.stores:
            self._parts.append((store._key, tuple(store._mapping)))
            for key, value in store._mapping.items():
                if graph_count <= 1:
                    self._describe(value)
                elif isinstance(value, Tensor):
                    self.batched[len(self.tensors)] = BatchedTensor(graph, store, key)
                    self._describe(value)
                    self._parts[-1] = value.dim()  # in the place of its shape
                elif key != "num_nodes" and not _is_left_out(value):
                    self._describe(value)

    def with_tensors(self, tensors: list[Tensor]) -> Arguments:
        """Copies of the containers and the graphs, which hold these tensors instead."""
        args, kwargs = _rebuilt((self.args, self.kwargs), iter(tensors))
        return Arguments(args, kwargs)


def _rebuilt(value: Any, tensors: Iterator[Tensor]) -> Any:
    if isinstance(value, Tensor):
        return next(tensors)
    if type(value) in (tuple, list):
        return type(value)(_rebuilt(item, tensors) for item in value)
    if type(value) is dict:
        return {key: _rebuilt(item, tensors) for key, item in value.items()}
    if not _is_graph(value):
        return value
    graph, is_batch = copy.copy(value), _graphs_in(value) > 1
    for store in graph.stores:
        for key, item in store._mapping.items():
            if is_batch and _is_left_out(item):
                store._mapping[key] = _Unreadable(key)
            else:
                store._mapping[key] = _rebuilt(item, tensors)
        for name in vars(store).keys() - _KEPT_BY_A_STORE:  # such as `_slice_dict`
            vars(store)[name] = _Unreadable(name)
    return graph


def _is_graph(value: Any) -> bool:
    pyg = sys.modules.get("torch_geometric.data")
    return pyg is not None and isinstance(value, (pyg.Data, pyg.HeteroData))


def _graphs_in(graph: Any) -> int:
    count: int = getattr(graph, "_num_graphs", 1)
    return count


def _is_left_out(value: Any) -> bool:
    """Of a batch's attributes: such as a list of names, which no step on a GPU can use."""
    return not isinstance(value, (Tensor, *VALUES))


class _Unreadable:
    """Stands in for an attribute of a batch that a replay would not renew."""

    def __init__(self, key: str) -> None:
        self._key = key

    def _refuse(self, *_: Any) -> Any:
        raise NotCapturable(f"it reads `{self._key}`, which is no tensor ({users_line()})")

    __getitem__ = __iter__ = __len__ = __bool__ = __contains__ = __eq__ = __str__ = _refuse
    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("to", "cuda"):  # PyG tries these on every attribute
            raise AttributeError(name)
        return self._refuse()
