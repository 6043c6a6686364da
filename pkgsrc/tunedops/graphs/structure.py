"""What an operator needs of a graph, in eager code and in a traced program."""

from __future__ import annotations

from typing import NamedTuple, Protocol, Sequence

import torch
from torch import Tensor

from tunedops.graphs.direction import Direction
from tunedops.graphs.layout import Grouping


class Structure(Protocol):
    """Targets are rows, and sources are columns."""

    @property
    def shape(self) -> Sequence[int]: ...

    @property
    def nnz(self) -> int:
        """The length of an array that has something for each edge. Dropped loops count."""

    @property
    def by_row(self) -> Grouping: ...

    @property
    def by_column(self) -> Grouping: ...

    def directions(self) -> tuple[Direction, Direction] | None:
        """Those of its plan, if it has one by now."""


class Planned(NamedTuple):
    rows: Direction
    columns: Direction

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.layout.profile.height, self.rows.layout.profile.sources

    @property
    def nnz(self) -> int:
        return self.rows.layout.profile.nnz

    @property
    def by_row(self) -> Grouping:
        return self.rows.layout

    @property
    def by_column(self) -> Grouping:
        return self.columns.layout

    def directions(self) -> tuple[Direction, Direction]:
        return self.rows, self.columns


class Packed:
    """Both groupings in one int32 tensor, since a traced program can hold nothing but tensors.

    It holds the rows' offsets and the columns', each with two spare numbers, then each grouping's
    `cols`, and then each one's `edges`.
    """

    def __init__(self, tensor: Tensor, height: int, sources: int, nnz: int) -> None:
        self.tensor, self.shape, self.nnz = tensor, (height, sources), nnz

    @staticmethod
    def parts(height: int, sources: int, nnz: int) -> list[int]:
        return [height + 3, sources + 3, nnz, nnz, nnz, nnz]

    @property
    def by_row(self) -> Grouping:
        offsets, _, cols, _, edges, _ = self._split()
        return Grouping(offsets[:-2], cols, edges)

    @property
    def by_column(self) -> Grouping:
        _, offsets, _, cols, _, edges = self._split()
        return Grouping(offsets[:-2], cols, edges)

    def _split(self) -> Sequence[Tensor]:
        parts: Sequence[Tensor] = self.tensor.split(self.parts(*self.shape, self.nnz))
        return parts

    def directions(self) -> None:
        return None


def packed_copy(graph: Structure) -> Packed:
    rows, columns = graph.by_row, graph.by_column
    height, sources = graph.shape
    sizes = Packed.parts(height, sources, graph.nnz)
    tensor = rows.offsets.new_zeros(sum(sizes))
    in_order = torch.arange(len(rows.cols), device=tensor.device)
    given = (rows.offsets, columns.offsets, rows.cols, columns.cols, rows.edges, columns.edges)
    for part, own in zip(tensor.split(sizes), given):
        own = in_order if own is None else own
        part[: len(own)] = own
    return Packed(tensor, height, sources, graph.nnz)
