"""Whether a data set always gives the same graphs, and whether it has been edited."""

from __future__ import annotations

import itertools
import operator
from typing import Any, Sequence

import numpy as np
from torch import Tensor
from torch.utils.data import Subset
from torch_geometric.data import Data, HeteroData, InMemoryDataset

_ACCESSORS = ("__getitem__", "__len__", "get", "len", "indices")
_version = operator.attrgetter("_version")


def obstacle_in_dataset(dataset: Any) -> str | None:
    """Code that runs whenever a graph is fetched may give another graph each time."""
    if type(dataset) is Subset:
        return obstacle_in_dataset(dataset.dataset)
    if type(dataset) in (list, tuple):
        return None
    kind = type(dataset)
    if not isinstance(dataset, InMemoryDataset):
        return f"a {kind.__name__} is neither a list nor an InMemoryDataset"
    if dataset.transform is not None:
        return "the data set has a transform, which may be random"
    for name in _ACCESSORS:
        if getattr(kind, name) is not getattr(InMemoryDataset, name):
            return f"{kind.__name__} has its own `{name}`"
    return None


class Contents:
    """The objects that a data set consists of, in flat lists that are quick to compare."""

    def __init__(self, dataset: Any) -> None:
        self._indices, graphs = _indices_and_graphs(dataset)
        self._graphs = list(graphs)
        self._tables: list[dict[Any, Any]] = []
        for graph in graphs:
            if isinstance(graph, HeteroData):
                self._tables += [graph._node_store_dict, graph._edge_store_dict]
            if isinstance(graph, (Data, HeteroData)):
                self._tables += [store._mapping for store in graph.stores]
        self._values = self._present_values()
        tensors = [value for value in self._values if isinstance(value, Tensor)]
        self._tensors = [tensor for tensor in tensors if not tensor.is_inference()]
        self._versions = list(map(_version, self._tensors))

    def are_those_of(self, dataset: Any) -> bool:
        indices, graphs = _indices_and_graphs(dataset)
        return (
            indices == self._indices
            and _are_identical(graphs, self._graphs)
            and _are_identical(self._present_values(), self._values)
            and list(map(_version, self._tensors)) == self._versions
        )

    def _present_values(self) -> list[Any]:
        return list(itertools.chain.from_iterable(map(dict.values, self._tables)))


def _indices_and_graphs(dataset: Any) -> tuple[list[list[int]], Sequence[Any]]:
    """An InMemoryDataset holds all its graphs as one."""
    indices = []
    while type(dataset) is Subset:
        indices.append(np.asarray(dataset.indices).tolist())
        dataset = dataset.dataset
    if isinstance(dataset, InMemoryDataset):
        return [*indices, list(dataset.indices())], [dataset._data, dataset.slices]
    return indices, dataset


def _are_identical(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))
