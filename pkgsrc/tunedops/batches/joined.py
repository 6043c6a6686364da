"""All graphs of a data set, joined attribute by attribute, and the batches gathered from them.

Several batches are gathered at once, so that the host's work and the launches are shared.
"""

from __future__ import annotations

import copy
import itertools
from typing import Any, Callable, Mapping, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.storage import NodeStorage


class NotJoinable(Exception):
    """PyG must build these batches. Its message says why."""


class _Column(NamedTuple):
    """One attribute of all graphs."""

    store: int
    key: str
    values: Tensor | list[Any]
    dim: int  # along which the graphs are joined
    extent: int  # which of the distinct arrays of sizes it has
    increments: np.ndarray | None  # what each graph adds to the indices of those that follow it


class _Nodes(NamedTuple):
    store: int
    extent: int
    is_stated: bool  # whether the graphs have `num_nodes` as an attribute


class JoinedGraphs:
    def __init__(
        self,
        graphs: list[Any],
        collate: Callable[[list[Any]], Any],
        follow_batch: Sequence[str] | None,
        device: torch.device | None,
    ) -> None:
        _check_alike(graphs)
        self._length, self._followed = len(graphs), set(follow_batch or [])
        self._sizes: list[np.ndarray] = []
        self._columns: list[_Column] = []
        self._nodes: list[_Nodes] = []
        # PyG decides the class of a batch, and its attributes and their order.
        self._template = collate(graphs[:1])
        stores_by_graph = [{store._key: store for store in graph.stores} for graph in graphs]
        for position, batched in enumerate(self._template.stores):
            stores = [by_key[batched._key] for by_key in stores_by_graph]
            for key in stores[0]:
                if key in batched and key != "num_nodes":
                    self._columns.append(self._column(position, key, graphs, stores))
            if isinstance(stores[0], NodeStorage) and "ptr" in batched:
                extent = self._extent([store.num_nodes or 0 for store in stores])
                self._nodes.append(_Nodes(position, extent, "num_nodes" in batched))
            elif "num_nodes" in batched:
                raise NotJoinable("`num_nodes` is stated where there are no nodes")
        self._starts = [_offsets(sizes)[:-1] for sizes in self._sizes]
        tensors = [column.values for column in self._columns if isinstance(column.values, Tensor)]
        self.nbytes = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
        self._device = self._move(device)

    def __len__(self) -> int:
        return self._length

    def _extent(self, sizes: list[int]) -> int:
        for position, known in enumerate(self._sizes):
            if np.array_equal(known, sizes):
                return position
        self._sizes.append(np.array(sizes, dtype=np.int64))
        return len(self._sizes) - 1

    def _column(self, position: int, key: str, graphs: list[Any], stores: list[Any]) -> _Column:
        values = [store[key] for store in stores]
        first = values[0]
        if all(map(_stays_a_list, values)):
            return _Column(position, key, values, 0, self._extent([1] * len(values)), None)
        if any(type(value) is not type(first) for value in values):
            raise NotJoinable(f"the type of `{key}` differs between graphs")
        if isinstance(first, (int, float)):
            joined, dim, sizes = torch.tensor(values), 0, [1] * len(values)
        elif type(first) is Tensor:
            dim = graphs[0].__cat_dim__(key, first, stores[0])
            if dim is None or first.dim() == 0:
                values = [value.unsqueeze(0) for value in values]
            joined = _concatenated(key, values, dim or 0)
            dim = (dim or 0) % joined.dim()
            sizes = [value.shape[dim] for value in values]
        else:
            raise NotJoinable(f"`{key}` is a {type(first).__name__}")
        steps = [graph.__inc__(key, *pair) for graph, *pair in zip(graphs, values, stores)]
        increments = _checked_increments(key, steps, joined, dim)
        return _Column(position, key, joined, dim, self._extent(sizes), increments)

    def _move(self, device: torch.device | None) -> torch.device:
        if device is None:
            devices = {c.values.device for c in self._columns if isinstance(c.values, Tensor)}
            if len(devices) > 1:
                raise NotJoinable("the graphs are on several devices")
            return devices.pop() if devices else torch.device("cpu")
        if device.type == "cuda" and self.nbytes > torch.cuda.mem_get_info(device.index)[0] // 4:
            raise NotJoinable("the data set would take over a quarter of the GPU's free memory")
        for position, column in enumerate(self._columns):
            if isinstance(column.values, Tensor):
                self._columns[position] = column._replace(values=column.values.to(device))
        return device

    def batches(self, positions: list[list[int]]) -> list[Any]:
        """One for each list of positions in the data set."""
        chosen = _Chosen(positions, self._device)
        rows = [_Rows(chosen, sizes, starts) for sizes, starts in zip(self._sizes, self._starts)]
        batches = [copy.copy(self._template) for _ in positions]
        stores = [batch.stores for batch in batches]
        for batch, own in zip(batches, positions):
            batch._num_graphs, batch._slice_dict, batch._inc_dict = len(own), {}, {}
        for column in self._columns:
            parts = zip(batches, stores, *_gathered(column, chosen, rows[column.extent]))
            for (batch, own, value, increments), offsets in zip(parts, rows[column.extent].offsets):
                own[column.store][column.key] = value
                _note_parts(batch, own[column.store]._key, column.key, offsets, increments)
        for store, prefix, extent in self._vectors():
            for own, vector, ptr in zip(stores, *rows[extent].vectors_and_offsets()):
                own[store][f"{prefix}batch"], own[store][f"{prefix}ptr"] = vector, ptr
        for nodes in self._nodes:
            if nodes.is_stated:
                for own, sizes in zip(stores, chosen.by_batch(rows[nodes.extent].sizes)):
                    own[nodes.store]._num_nodes = sizes.tolist()
                    own[nodes.store].num_nodes = int(sizes.sum())
        return batches

    def _vectors(self) -> list[tuple[int, str, int]]:
        """The store, the prefix and the extent of each pair of `batch` and `ptr`."""
        followed = [c for c in self._columns if c.key in self._followed]
        vectors = [(column.store, f"{column.key}_", column.extent) for column in followed]
        return vectors + [(nodes.store, "", nodes.extent) for nodes in self._nodes]


class _Chosen:
    """The graphs of several batches, one after another."""

    def __init__(self, positions: list[list[int]], device: torch.device) -> None:
        self.positions, self.device = positions, device
        self.graphs = np.concatenate([np.asarray(own, dtype=np.int64) for own in positions])
        self._bounds = list(itertools.accumulate(map(len, positions), initial=0))

    def by_batch(self, by_graph: np.ndarray) -> list[np.ndarray]:
        return [by_graph[start:end] for start, end in zip(self._bounds, self._bounds[1:])]

    def sent(self, array: np.ndarray) -> Tensor:
        """The host does not wait for this copy."""
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)


class _Rows:
    """Those that the chosen graphs have, of one extent."""

    def __init__(self, chosen: _Chosen, all_sizes: np.ndarray, all_starts: np.ndarray) -> None:
        self._chosen, self.sizes = chosen, all_sizes[chosen.graphs]
        self.offsets = [_offsets(sizes) for sizes in chosen.by_batch(self.sizes)]
        self._totals = [int(offsets[-1]) for offsets in self.offsets]
        total = sum(self._totals)
        self.graphs = torch.repeat_interleave(chosen.sent(self.sizes), output_size=total)
        shifts = chosen.sent(all_starts[chosen.graphs] - _offsets(self.sizes)[:-1])
        self.in_data_set = shifts.index_select(0, self.graphs)
        self.in_data_set += torch.arange(total, device=chosen.device)

    def by_batch(self, by_row: Tensor, dim: int = 0) -> list[Tensor]:
        return _separate(by_row, self._totals, dim)

    def vectors_and_offsets(self) -> tuple[list[Tensor], list[Tensor]]:
        """Each batch's `batch` and `ptr`."""
        in_batch = np.concatenate([np.arange(len(own)) for own in self._chosen.positions])
        vectors = self._chosen.sent(in_batch).index_select(0, self.graphs)
        offsets = self._chosen.sent(np.concatenate(self.offsets))
        return self.by_batch(vectors), _separate(offsets, list(map(len, self.offsets)), 0)


def _gathered(column: _Column, chosen: _Chosen, rows: _Rows) -> tuple[list[Any], list[Any]]:
    """Each batch's value of the attribute, and what was added to its graphs."""
    if not isinstance(column.values, Tensor):
        lists = [[column.values[position] for position in own] for own in chosen.positions]
        return lists, [None] * len(lists)
    values = _taken(column.values, column.dim, rows.in_data_set)
    if column.increments is None:
        increments = [np.zeros(len(own), dtype=np.int64) for own in chosen.positions]
    else:
        steps = chosen.by_batch(column.increments[chosen.graphs])
        increments = [_offsets(own)[:-1] for own in steps]
        # With the graphs along the dimension that is joined, it broadcasts to the attribute.
        by_graph = chosen.sent(np.concatenate(increments))
        shape = (1,) * (values.dim() + 1 - by_graph.dim()) + by_graph.shape[1:]
        by_graph = by_graph.view(len(by_graph), *shape).transpose(0, column.dim + 1)[0]
        values += _taken(by_graph, column.dim, rows.graphs)
    return rows.by_batch(values, column.dim), increments


def _taken(tensor: Tensor, dim: int, index: Tensor) -> Tensor:
    if dim == 0:
        return tensor.index_select(0, index)
    where: Any = (slice(None),) * dim + (index,)
    return tensor[where]  # there `index_select` is slow on a CPU


def _separate(joined: Tensor, sizes: list[int], dim: int) -> list[Tensor]:
    """Parts that share no memory."""
    parts = joined.split_with_sizes(sizes, dim)
    return [part.clone(memory_format=torch.contiguous_format) for part in parts]


def _check_alike(graphs: list[Any]) -> None:
    if not graphs:
        raise NotJoinable("the data set is empty")
    first = graphs[0]
    if not isinstance(first, (Data, HeteroData)) or isinstance(first, Batch):
        raise NotJoinable(f"its items are of the type {type(first).__name__}")
    keys = _keys(first)
    if any(type(graph) is not type(first) or _keys(graph) != keys for graph in graphs):
        raise NotJoinable("the graphs differ in their classes or their attributes")
    if any("batch" in own or "ptr" in own for own in keys.values()):
        raise NotJoinable("the graphs have a `batch` or a `ptr` of their own")


def _keys(graph: Any) -> dict[Any, set[str]]:
    return {store._key: set(store._mapping) for store in graph.stores}


def _stays_a_list(value: Any) -> bool:
    """Whether PyG batches such values by putting them in a list."""
    if isinstance(value, (list, tuple)):
        return not value or isinstance(value[0], (str, int, float, list, tuple, Mapping))
    return isinstance(value, (str, bytes, np.ndarray))


def _concatenated(key: str, values: list[Tensor], dim: int) -> Tensor:
    first = values[0]
    if first.layout != torch.strided or getattr(first, "is_nested", False):
        raise NotJoinable(f"`{key}` is a sparse or a nested tensor")
    if any(value.requires_grad for value in values):
        raise NotJoinable(f"`{key}` requires a gradient")
    if any(value.dtype != first.dtype or value.dim() != first.dim() for value in values):
        raise NotJoinable(f"`{key}` differs in dtype or dimensions between graphs")
    try:
        return torch.cat(values, dim)
    except RuntimeError as error:
        raise NotJoinable(f"`{key}` cannot be joined: {error}") from error


def _checked_increments(key: str, steps: list[Any], joined: Tensor, dim: int) -> np.ndarray | None:
    """None if all are 0."""
    stacked = torch.stack(steps) if isinstance(steps[0], Tensor) else torch.tensor(steps)
    is_number = stacked.dim() == 1 and stacked.dtype == torch.int64
    if is_number and not stacked.any():
        return None
    if is_number and joined.dtype in (torch.int32, torch.int64):
        return stacked.cpu().numpy()
    shape = (1,) * (joined.dim() + 1 - stacked.dim()) + stacked.shape[1:]
    broadcasts = len(shape) == joined.dim() and shape[dim] == 1
    if broadcasts and stacked.dtype == joined.dtype == torch.int64:
        return stacked.cpu().numpy()
    raise NotJoinable(f"`{key}` is incremented, and is no ordinary index")


def _offsets(sizes: np.ndarray) -> np.ndarray:
    offsets = np.zeros((len(sizes) + 1, *sizes.shape[1:]), dtype=np.int64)
    np.cumsum(sizes, axis=0, out=offsets[1:])
    return offsets


def _note_parts(
    batch: Any, store_key: Any, key: str, offsets: np.ndarray, increments: np.ndarray | None
) -> None:
    """PyG needs these to take a batch apart."""
    slices, incs = batch._slice_dict, batch._inc_dict
    if store_key is not None:
        slices, incs = slices.setdefault(store_key, {}), incs.setdefault(store_key, {})
    slices[key] = torch.from_numpy(offsets.copy())
    incs[key] = None if increments is None else torch.from_numpy(increments)
