"""The structure of a sparse matrix, checked, inspected and laid out once."""

from __future__ import annotations

import operator
from typing import Any, Sequence

import torch
from torch import Tensor

from tunedops.graphs import handles, layout
from tunedops.graphs.direction import Direction
from tunedops.tuning.config import Config, Decision, Profile

_INDEX_DTYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_MOST = 2**31 - 1


class Plan:
    """Make one with `plan`. It holds no values, so it serves as long as the edges stay."""

    __module__ = "tunedops"  # as a pickle names it

    def __init__(self, rows: Direction, columns: Direction) -> None:
        self._rows, self._columns = rows, columns
        self._handle = handles.issue(rows, columns)
        self.profile: Profile = rows.layout.profile
        self.shape = (self.profile.height, self.profile.sources)
        self.nnz = self.profile.nnz
        self.device = rows.layout.cols.device

    @property
    def nbytes(self) -> int:
        """The memory that it holds. Each new width and dtype adds a schedule."""
        tensors = []
        for direction in (self._rows, self._columns):
            tensors += direction.layout.tensors()
            for bound in direction.passes.values():
                tensors += bound.tensors()
        unique = {id(tensor): tensor for tensor in tensors if tensor is not None}
        return sum(tensor.numel() * tensor.element_size() for tensor in unique.values())

    def transposed(self) -> Plan:
        """The plan of Aᵀ, for the same values. It shares this one's memory."""
        return Plan(self._columns, self._rows)

    def explain(
        self, width: int, dtype: torch.dtype = torch.float32, *, backward: bool = False
    ) -> Decision:
        """The parameters of the forward pass, or of the fused backward pass, and why."""
        direction = self._columns if backward else self._rows
        return direction.decide(width, dtype, backward)

    def with_options(self, **options: Any) -> Plan:
        """A plan over the same layouts, with these fields of `Config` forced."""
        Config(**{"group": 1, "vector": 1, **options})  # raises for a bad name or value
        rows = Direction(self._rows.layout, {**self._rows.options, **options})
        columns = Direction(self._columns.layout, {**self._columns.options, **options})
        return Plan(rows, columns)

    def __getstate__(self) -> dict[str, Any]:
        """The edges as they were given, so that no layout is ever saved."""
        rows, cols = self._rows.layout.ends()
        choices = [direction.choices() for direction in (self._rows, self._columns)]
        return {"rows": rows.int(), "cols": cols.int(), "shape": self.shape, "choices": choices}

    def __setstate__(self, state: dict[str, Any]) -> None:
        made = plan(state["rows"], state["cols"], state["shape"])
        for direction, choices in zip((made._rows, made._columns), state["choices"]):
            direction.restore(choices)
        vars(self).update(vars(made))

    def __repr__(self) -> str:
        return f"Plan(shape={self.shape}, nnz={self.nnz}, device={self.device})"


def plan(rows: Tensor, cols: Tensor, shape: Sequence[int]) -> Plan:
    """Plan products with the matrix whose entry i is at (rows[i], cols[i]).

    The edges may come in any order, and duplicates add up. Sorted by row and then column, they
    spare the forward pass a gather of the values.
    """
    height, width = checked_shape(shape)
    check_index_types(rows, cols)
    check_index_bounds(rows, cols, (height, width))
    by_row, by_column = layout.both_ways(rows.long(), cols.long(), height, width)
    if rows.is_cuda:
        torch.cuda.synchronize(rows.device)  # its first use may come on another stream
    return Plan(Direction(by_row, {}), Direction(by_column, {}))


def checked_shape(shape: Sequence[int]) -> tuple[int, int]:
    try:
        height, width = map(operator.index, shape)
    except (TypeError, ValueError):
        raise ValueError(f"shape must be two integers, not {shape!r}") from None
    if not (0 <= height < _MOST and 0 <= width < _MOST):
        raise ValueError(f"each side of the shape must be from 0 to 2^31 - 2, not {shape!r}")
    return height, width


def check_index_types(rows: Tensor, cols: Tensor) -> None:
    for name, indices in (("rows", rows), ("cols", cols)):
        if not isinstance(indices, Tensor) or indices.dtype not in _INDEX_DTYPES:
            found = indices.dtype if isinstance(indices, Tensor) else type(indices).__name__
            raise TypeError(f"{name} must be a tensor of integers, not {found}")
        if indices.dim() != 1:
            raise ValueError(f"{name} must be a vector, not of shape {tuple(indices.shape)}")
        check_count(name, indices.shape[0])
    if rows.shape != cols.shape:
        raise ValueError(f"rows has {len(rows)} entries and cols has {len(cols)}")
    if rows.device != cols.device:
        raise ValueError(f"rows is on {rows.device} and cols is on {cols.device}")


def check_count(name: str, entries: int) -> None:
    if entries > _MOST:
        raise ValueError(f"{name} has {entries} entries; the limit is 2^31 - 1")


def check_index_bounds(rows: Tensor, cols: Tensor, shape: tuple[int, int]) -> None:
    if not len(rows):
        return
    for name, indices, bound in zip(("rows", "cols"), (rows, cols), shape):
        for index in (int(indices.min()), int(indices.max())):
            if not 0 <= index < bound:
                raise IndexError(
                    f"{name} holds the index {index}, outside the shape's side of {bound}"
                )
