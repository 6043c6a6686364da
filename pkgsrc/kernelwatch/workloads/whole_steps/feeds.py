"""Where a step's input comes from: one graph that stays on the device, or a loader of batches."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from typing import Any, Iterator

import torch
from torch import Tensor

from kernelwatch.measure import compat
from kernelwatch.measure.libraries import require_library
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads.whole_steps.data import BATCH_SIZE
from kernelwatch.workloads.whole_steps.ways import Way

_WORKERS = 4


class Feed(ABC):
    @abstractmethod
    def next_batch(self) -> Any:
        """On the device. Its time is part of the step's."""

    @abstractmethod
    def in_float64(self, batch: Any) -> Any:
        """What the batch should hold, made from the data set by PyG alone."""


class WholeGraph(Feed):
    def __init__(self, graph: Any, way: Way, device: str) -> None:
        self._graph = graph.to(device)
        self._given = copy.copy(self._graph)
        if way.on_csr:
            to_csr = require_library("torch_geometric").utils.to_torch_csr_tensor
            self._given.edge_index = to_csr(self._graph.edge_index.flip(0), size=graph.num_nodes)

    def next_batch(self) -> Any:
        return self._given

    def in_float64(self, batch: Any) -> Any:
        return copy.copy(self._graph).apply(_widened)


class ShuffledBatches(Feed):
    def __init__(self, graphs: list[Any], way: Way, device: str) -> None:
        self._graphs, self._device = graphs, device
        if way.captures:
            tunedops = compat.require_tunedops(device, "DataLoader")
            loader = tunedops.DataLoader(graphs, batch_size=BATCH_SIZE, shuffle=True, device=device)
            self._batches = _epoch_after_epoch(loader)
        else:
            loader = require_library("torch_geometric").loader.DataLoader(
                graphs,
                batch_size=BATCH_SIZE,
                shuffle=True,
                num_workers=min(_WORKERS, torch.get_num_threads()) if way.has_workers else 0,
                persistent_workers=way.has_workers,
            )
            self._batches = (batch.to(device) for batch in _epoch_after_epoch(loader))

    def next_batch(self) -> Any:
        return next(self._batches)

    def in_float64(self, batch: Any) -> Any:
        by_target = {graph.y.item(): graph for graph in self._graphs}
        targets = batch.y.tolist()
        if len(by_target.keys() & targets) != BATCH_SIZE:
            raise NoNumber(Outcome.WRONG, f"a batch does not hold {BATCH_SIZE} different graphs")
        collate = require_library("torch_geometric").data.Batch.from_data_list
        return collate([by_target[target] for target in targets]).to(self._device).apply(_widened)


def _epoch_after_epoch(loader: Any) -> Iterator[Any]:
    while True:
        yield from loader


def _widened(tensor: Tensor) -> Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor
