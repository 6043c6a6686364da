"""The structure of a sparse matrix, checked and laid out once."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Sequence

import torch
from torch import Tensor

_INDEX_DTYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_MOST = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Layout:
    """Compressed rows, in int32."""

    offsets: Tensor  # row r owns the entries offsets[r] to offsets[r + 1]
    cols: Tensor
    edges: Tensor  # each entry's position among the caller's edges

    @property
    def height(self) -> int:
        return len(self.offsets) - 1


@dataclass(frozen=True, eq=False)
class Plan:
    """Make one with `plan`. It holds no values, so it serves as long as the edges stay."""

    _rows: Layout
    _columns: Layout

    @property
    def shape(self) -> tuple[int, int]:
        return self._rows.height, self._columns.height

    @property
    def entries(self) -> int:
        return len(self._rows.cols)

    @property
    def device(self) -> torch.device:
        return self._rows.cols.device

    def transposed(self) -> Plan:
        """The plan of Aᵀ, for the same values. It shares this one's memory."""
        return Plan(self._columns, self._rows)

    def __repr__(self) -> str:
        return f"Plan(shape={self.shape}, entries={self.entries}, device={self.device})"


def plan(rows: Tensor, cols: Tensor, shape: Sequence[int]) -> Plan:
    """Plan products with the matrix whose entry i is at (rows[i], cols[i]).

    The edges may come in any order, and duplicates add up.
    """
    height, width = _checked_shape(shape)
    _check_indices("rows", rows, height)
    _check_indices("cols", cols, width)
    if len(rows) != len(cols):
        raise ValueError(f"rows has {len(rows)} entries and cols has {len(cols)}")
    if rows.device != cols.device:
        raise ValueError(f"rows is on {rows.device} and cols is on {cols.device}")
    rows, cols = rows.long(), cols.long()
    return Plan(_compress(rows, cols, height, width), _compress(cols, rows, width, height))


def _compress(rows: Tensor, cols: Tensor, height: int, width: int) -> Layout:
    order = (rows * width + cols).argsort()
    offsets = torch.zeros(height + 1, dtype=torch.int32, device=rows.device)
    offsets[1:] = torch.bincount(rows, minlength=height).cumsum(0)
    return Layout(offsets, cols[order].int(), order.int())


def _checked_shape(shape: Sequence[int]) -> tuple[int, int]:
    try:
        height, width = map(operator.index, shape)
    except (TypeError, ValueError):
        raise ValueError(f"shape must be two integers, not {shape!r}") from None
    if not (0 <= height < _MOST and 0 <= width < _MOST):
        raise ValueError(f"each side of the shape must be from 0 to 2^31 - 2, not {shape!r}")
    return height, width


def _check_indices(name: str, indices: Tensor, bound: int) -> None:
    if not isinstance(indices, Tensor) or indices.dtype not in _INDEX_DTYPES:
        found = indices.dtype if isinstance(indices, Tensor) else type(indices).__name__
        raise TypeError(f"{name} must be a tensor of integers, not {found}")
    if indices.dim() != 1:
        raise ValueError(f"{name} must be a vector, not of shape {tuple(indices.shape)}")
    if len(indices) > _MOST:
        raise ValueError(f"{name} has {len(indices)} entries; the limit is 2^31 - 1")
    for index in (int(indices.min()), int(indices.max())) if len(indices) else ():
        if not 0 <= index < bound:
            raise IndexError(f"{name} holds the index {index}, outside the shape's side of {bound}")
