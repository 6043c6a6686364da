"""Grouping edges by row without a plan. The indices are contiguous int64."""

from __future__ import annotations

import struct
from functools import lru_cache

import torch
from torch import Tensor

from tunedops.backends.dispatch import cpu_library, cuda_driver
from tunedops.backends.driver import CudaKernel
from tunedops.backends.kernels import address
from tunedops.graphs.layout import Grouping
from tunedops.graphs.structure import Packed

_BLOCK = 256
_pack_arguments = struct.Struct("12q").pack  # `struct Arguments` in kernels/cuda/group.cu

is_deterministic = getattr(torch, "are_deterministic_algorithms_enabled", bool)


def on_cpu(rows: Tensor, cols: Tensor, height: int, sources: int) -> Grouping | None:
    """By counting. None if an index lies outside the shape."""
    offsets = rows.new_zeros(height + 2, dtype=torch.int32)
    placed, edges = offsets.new_empty(len(rows)), offsets.new_empty(len(rows))
    given, results = map(address, (rows, cols)), map(address, (offsets, placed, edges))
    status = cpu_library().group(*given, len(rows), height, sources, *results)
    if status < 0:
        return None
    was_grouped = status == 1
    return Grouping(offsets[:-1], placed, None if was_grouped else edges)


def on_gpu(
    rows: Tensor, cols: Tensor, shape: tuple[int, int], loops: int | None, both: bool, by_edge: bool
) -> list[Grouping]:
    """By row, and with `both` by column too. It never waits for the device.

    With `loops`, the graph's own lie past the last row, and that many new ones follow its edges.
    Without `by_edge`, nothing will be looked up by edge, and the edges' positions are not kept.
    """
    if is_deterministic():
        found = packed_on_gpu(rows, cols, shape, loops)
        return [found.by_row, found.by_column]
    height, sources = shape
    total = rows.shape[0] + (loops or 0)
    row_part, column_part, *_ = Packed.parts(height, sources, total)
    offsets = rows.new_zeros(row_part + column_part if both else row_part, dtype=torch.int32)

    def new_grouping(own_offsets: Tensor) -> Grouping:
        edges = offsets.new_empty(total) if by_edge else None
        return Grouping(own_offsets, offsets.new_empty(total), edges)

    by_row = new_grouping(offsets[: height + 1])
    by_column = new_grouping(offsets[row_part:-2]) if both else None
    _count(rows, cols, shape, loops, offsets, by_row, by_column)
    return [by_row] if by_column is None else [by_row, by_column]


def packed_on_gpu(rows: Tensor, cols: Tensor, shape: tuple[int, int], loops: int | None) -> Packed:
    total = rows.shape[0] + (loops or 0)
    sizes = Packed.parts(*shape, total)
    packed = Packed(rows.new_empty(sum(sizes), dtype=torch.int32), *shape, total)
    offsets = packed.tensor[: sizes[0] + sizes[1]].zero_()
    by_row, by_column = packed.by_row, packed.by_column
    _count(rows, cols, shape, loops, offsets, by_row, by_column)
    if is_deterministic():
        _sort_rows(by_row)
        _sort_rows(by_column)
    return packed


def _count(
    rows: Tensor,
    cols: Tensor,
    shape: tuple[int, int],
    loops: int | None,
    offsets: Tensor,
    by_row: Grouping,
    by_column: Grouping | None,
) -> None:
    """Fills the groupings. `offsets` is zeros, and holds the offsets of both."""
    nnz = rows.shape[0]
    blocks = -(-(nnz + (loops or 0)) // _BLOCK)
    if not blocks:
        return
    both = by_column is not None
    second = by_row if by_column is None else by_column
    tensors = (rows, cols, offsets, by_row.cols, second.cols, by_row.edges, second.edges)
    added_loops = -1 if loops is None else loops
    arguments = _pack_arguments(*map(address, tensors), nnz, *shape, both, added_loops)
    count, place = _kernels(rows.get_device())
    count.launch(blocks, _BLOCK, arguments)
    offsets.cumsum_(0)
    place.launch(blocks, _BLOCK, arguments)


def _sort_rows(grouping: Grouping) -> None:
    """Atomics left each row in any order. This gives it that of the caller's edges."""
    cols, edges = grouping.cols, grouping.edges
    assert edges is not None
    entries = torch.arange(len(cols), dtype=torch.int32, device=cols.device)
    rows = torch.searchsorted(grouping.offsets, entries, right=True)
    order = (rows * len(cols) + edges).argsort()
    cols.copy_(cols[order])
    edges.copy_(edges[order])


@lru_cache(maxsize=None)
def _kernels(device: int) -> tuple[CudaKernel, CudaKernel]:
    driver = cuda_driver()
    return driver.kernel(device, "group.cu", "count"), driver.kernel(device, "group.cu", "place")
