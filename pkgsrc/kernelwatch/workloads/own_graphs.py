"""The graphs of a history's `graphs.toml`, as a stack's processes see them."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from kernelwatch.measure import settings
from kernelwatch.workloads.spmm.matrix import Matrix

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, repr=False)
class Graph:
    """Its edges are read when they are first asked for."""

    name: str
    path: str
    width: int
    preset: str

    def __repr__(self) -> str:
        return repr(self.name)  # asv names a case by this

    @cached_property
    def matrix(self) -> Matrix:
        return read_matrix(self.path)

    @property
    def edge_index(self) -> Tensor:
        """As PyG takes it: each edge's first node in the file, and its second."""
        import torch

        return torch.stack([self.matrix.rows, self.matrix.cols])

    @property
    def num_nodes(self) -> int:
        return max(self.matrix.shape)


def own_graphs() -> list[Graph]:
    """For an `Operator`'s `sizes`."""
    return [Graph(**listed) for listed in json.loads(os.environ.get(settings.OWN_GRAPHS, "[]"))]


def read_matrix(path: str) -> Matrix:
    """A graph that `graphfiles.converting` saved."""
    import numpy as np
    import torch

    with np.load(path) as saved:
        rows, cols, values = (torch.from_numpy(saved[key]) for key in ("rows", "cols", "values"))
        height, width = map(int, saved["shape"])
    return Matrix(rows.long(), cols.long(), values, (height, width))
