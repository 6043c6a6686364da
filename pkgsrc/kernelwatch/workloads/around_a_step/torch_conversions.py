"""From NumPy and lists to torch and back, and the preparation that PyG does on tensors."""

from __future__ import annotations

import random
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelwatch.measure import metrics
from kernelwatch.measure.libraries import require_library
from kernelwatch.workloads.around_a_step.checking import PreparingCall
from kernelwatch.workloads.around_a_step.edge_arrays import FEW, NODES, EdgeArrays
from kernelwatch.workloads.checked_calls import CheckedCall, CheckedCase


class EdgeTensors(EdgeArrays):
    @cached_property
    def x_tensor(self) -> Tensor:
        return torch.tensor(self.x)

    @cached_property
    def few_edges(self) -> Tensor:
        return torch.tensor(self.edge_index[:, :FEW])

    @cached_property
    def pyg_utils(self) -> Any:
        return require_library("torch_geometric").utils


def _count_of_missing_edges(g: EdgeTensors, sample: Tensor) -> int:
    """Those of the sample that join two different nodes, and that the graph lacks."""
    edges, nodes = set(g.edge_list), range(NODES)
    pairs = [(row, col) for row, col in sample.t().tolist() if row in nodes and col in nodes]
    return sum(row != col and (row, col) not in edges for row, col in pairs)


def _both_directions(edge_list: list[tuple[int, int]]) -> Any:
    reversed_edges = [(col, row) for row, col in edge_list]
    return np.array(sorted({*edge_list, *reversed_edges})).T


CALLS = {
    "torch.from_numpy(array)": PreparingCall(lambda g: torch.from_numpy(g.x), lambda g: g.x),
    "torch.tensor(edge_list)": PreparingCall(
        lambda g: torch.tensor(g.edge_list), lambda g: g.pairs
    ),
    "torch.tensor([rows, cols])": PreparingCall(
        lambda g: torch.tensor([g.rows[:FEW], g.cols[:FEW]]), lambda g: g.pairs.T
    ),
    "tensor[array]": PreparingCall(lambda g: g.x_tensor[g.subset], lambda g: g.x[g.subset]),
    "tensor.numpy()": PreparingCall(lambda g: g.x_tensor.numpy(), lambda g: g.x),
    "tensor.tolist()": PreparingCall(lambda g: g.few_edges.tolist(), lambda g: g.pairs.T),
    "negative_sampling(edge_index)": PreparingCall(
        lambda g: g.pyg_utils.negative_sampling(g.few_edges, NODES),
        lambda g: ([2, FEW], FEW),
        lambda g, out: (list(out.shape), _count_of_missing_edges(g, out)),
    ),
    "to_undirected(edge_index)": PreparingCall(
        lambda g: g.pyg_utils.to_undirected(g.few_edges, num_nodes=NODES),
        lambda g: _both_directions(g.edge_list),
    ),
}


@dataclass(frozen=True)
class ConversionCase(CheckedCase):
    call: str

    metrics = metrics.names(*metrics.STEADY)
    preset = "default"

    def kernel(self) -> CheckedCall:
        random.seed(0)  # which PyG's negative sampling draws from
        torch.manual_seed(0)
        return CALLS[self.call].on(EdgeTensors())
