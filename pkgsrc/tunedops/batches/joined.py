"""All graphs of a data set, joined attribute by attribute, and the batches gathered from them.

The host works out which rows a batch takes, and sends all those numbers in one copy. The device
then needs a launch or two for each attribute.
"""

from __future__ import annotations

import copy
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
        tensors = [c.values for c in self._columns if isinstance(c.values, Tensor)]
        needed = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
        if device.type == "cuda" and needed > torch.cuda.mem_get_info(device.index)[0] // 4:
            raise NotJoinable("the data set would take over a quarter of the GPU's free memory")
        for position, column in enumerate(self._columns):
            if isinstance(column.values, Tensor):
                self._columns[position] = column._replace(values=column.values.to(device))
        return device

    def batch(self, positions: list[int]) -> Any:
        chosen = np.array(positions, dtype=np.int64)
        sizes = [all_sizes[chosen] for all_sizes in self._sizes]
        offsets = [_offsets(extent) for extent in sizes]
        batch = copy.copy(self._template)
        batch._num_graphs, batch._slice_dict, batch._inc_dict = len(positions), {}, {}
        stores = batch.stores

        arrays: dict[tuple[str, int], np.ndarray] = {}
        for number, column in enumerate(self._columns):
            store, extent, increments = stores[column.store], column.extent, None
            if isinstance(column.values, Tensor):
                if ("rows", extent) not in arrays:
                    shifts = self._starts[extent][chosen] - offsets[extent][:-1]
                    rows = np.repeat(shifts, sizes[extent]) + np.arange(offsets[extent][-1])
                    arrays["rows", extent] = rows
                increments = np.zeros(len(positions), dtype=np.int64)
            if column.increments is not None:
                increments = _offsets(column.increments[chosen])[:-1]
                arrays["increments", number] = _by_row(increments, sizes[extent], column)
            _note_parts(batch, store._key, column.key, offsets[extent], increments)
        vectors = self._vectors()
        for _, _, extent in vectors:
            arrays["graphs", extent] = np.repeat(np.arange(len(positions)), sizes[extent])
            arrays["offsets", extent] = offsets[extent]

        sent = dict(zip(arrays, _sent(list(arrays.values()), self._device)))
        for number, column in enumerate(self._columns):
            if isinstance(column.values, Tensor):
                gathered = column.values.index_select(column.dim, sent["rows", column.extent])
                if column.increments is not None:
                    gathered += sent["increments", number]
                stores[column.store][column.key] = gathered
            else:
                stores[column.store][column.key] = [column.values[one] for one in positions]
        for store, prefix, extent in vectors:
            stores[store][f"{prefix}batch"] = sent["graphs", extent].clone()
            stores[store][f"{prefix}ptr"] = sent["offsets", extent].clone()
        for nodes in self._nodes:
            if nodes.is_stated:
                stores[nodes.store]._num_nodes = sizes[nodes.extent].tolist()
                stores[nodes.store].num_nodes = int(offsets[nodes.extent][-1])
        return batch

    def _vectors(self) -> list[tuple[int, str, int]]:
        """The store, the prefix and the extent of each pair of `batch` and `ptr`."""
        followed = [c for c in self._columns if c.key in self._followed]
        vectors = [(column.store, f"{column.key}_", column.extent) for column in followed]
        return vectors + [(nodes.store, "", nodes.extent) for nodes in self._nodes]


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
    if stacked.dtype == joined.dtype == torch.int64 and len(shape) == joined.dim():
        if shape[dim] == 1:
            return stacked.cpu().numpy()
    raise NotJoinable(f"`{key}` is incremented, and is no ordinary index")


def _offsets(sizes: np.ndarray) -> np.ndarray:
    offsets = np.zeros((len(sizes) + 1, *sizes.shape[1:]), dtype=np.int64)
    np.cumsum(sizes, axis=0, out=offsets[1:])
    return offsets


def _by_row(increments: np.ndarray, sizes: np.ndarray, column: _Column) -> np.ndarray:
    """Each graph's increment for each of its rows, in a shape that broadcasts to the attribute."""
    assert isinstance(column.values, Tensor)
    shape = (1,) * (column.values.dim() + 1 - increments.ndim) + increments.shape[1:]
    by_graph = increments.reshape(len(sizes), *shape).swapaxes(0, column.dim + 1)[0]
    return np.repeat(by_graph, sizes, axis=column.dim)


def _note_parts(
    batch: Any, store_key: Any, key: str, offsets: np.ndarray, increments: np.ndarray | None
) -> None:
    """PyG needs these to take a batch apart."""
    slices, incs = batch._slice_dict, batch._inc_dict
    if store_key is not None:
        slices, incs = slices.setdefault(store_key, {}), incs.setdefault(store_key, {})
    slices[key] = torch.from_numpy(offsets)
    incs[key] = None if increments is None else torch.from_numpy(increments)


def _sent(arrays: list[np.ndarray], device: torch.device) -> list[Tensor]:
    """On a GPU, by one copy that the host does not wait for."""
    if device.type != "cuda" or not arrays:
        return [torch.from_numpy(array).to(device) for array in arrays]
    lengths = [array.size for array in arrays]
    staged = torch.empty(sum(lengths), dtype=torch.int64, device="cpu", pin_memory=True)
    np.concatenate(arrays, axis=None, out=staged.numpy())
    parts = staged.to(device, non_blocking=True).split_with_sizes(lengths)
    return [part.view(array.shape) for part, array in zip(parts, arrays)]
