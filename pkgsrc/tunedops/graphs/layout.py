"""A matrix's structure as compressed rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from tunedops.tuning.config import Profile

_SPAN_SAMPLES = 2**16


@dataclass(frozen=True, eq=False)
class Grouping:
    """The edges, row after row, in int32."""

    offsets: Tensor  # row r owns the entries offsets[r] to offsets[r + 1]
    cols: Tensor
    edges: Tensor | None  # each entry's position among the caller's edges; None if it is its own

    def degrees(self) -> Tensor:
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def divisors(self) -> Tensor:
        """Of a mean, as a column."""
        return self.degrees().clamp_(min=1)[:, None]

    def rows(self) -> Tensor:
        return torch.repeat_interleave(self.degrees().long())

    def tensors(self) -> list[Tensor | None]:
        return [self.offsets, self.cols, self.edges]

    def trimmed(self) -> Grouping:
        """Without the dropped entries that may lie past the last row. It waits for the device."""
        end = int(self.offsets[-1])
        edges = None if self.edges is None else self.edges[:end]
        return Grouping(self.offsets, self.cols[:end], edges)


@dataclass(frozen=True, eq=False)
class SortedRows(Grouping):
    """Within a row, the entries are sorted by column."""

    profile: Profile

    def ends(self) -> tuple[Tensor, Tensor]:
        """The rows and the columns, in the order in which the caller gave the edges."""
        if self.edges is None:
            return self.rows(), self.cols.long()
        order = self.edges.argsort()
        return self.rows()[order], self.cols.long()[order]


def both_ways(rows: Tensor, cols: Tensor, height: int, width: int) -> tuple[SortedRows, SortedRows]:
    """The layouts of a matrix and of its transpose, from checked int64 indices."""
    by_row, by_col = torch.bincount(rows, minlength=height), torch.bincount(cols, minlength=width)
    step = max(1, len(rows) // _SPAN_SAMPLES)
    distances = rows[::step].double() / max(height, 1) - cols[::step].double() / max(width, 1)
    span = float(distances.abs().mean()) if len(rows) else 0.0
    matrix = _compress(rows, cols, by_row, width, span)
    transpose = _compress(cols, rows, by_col, height, span)
    return _beside(matrix, transpose), _beside(transpose, matrix)


def _beside(layout: SortedRows, transpose: SortedRows) -> SortedRows:
    column_major = transpose.edges is None and layout.edges is not None
    return replace(layout, profile=replace(layout.profile, column_major=column_major))


def _compress(rows: Tensor, cols: Tensor, degrees: Tensor, sources: int, span: float) -> SortedRows:
    offsets = torch.zeros(len(degrees) + 1, dtype=torch.int32, device=rows.device)
    offsets[1:] = degrees.cumsum(0)
    longest = int(degrees.max()) if len(rows) else 0
    profile = Profile(len(degrees), sources, len(rows), longest, _skew(degrees), span)
    keys = rows * sources + cols
    if bool((keys[1:] >= keys[:-1]).all()):
        return SortedRows(offsets, cols.int().contiguous(), None, profile)
    order = keys.argsort()
    return SortedRows(offsets, cols[order].int(), order.int(), profile)


def _skew(degrees: Tensor) -> float:
    if not int(degrees.sum()):
        return 0.0
    return float(degrees.double().std(unbiased=False) / degrees.double().mean())
