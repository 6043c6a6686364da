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
    placed, edges = (rows.new_empty(len(rows), dtype=torch.int32) for _ in range(2))
    given, results = map(address, (rows, cols)), map(address, (offsets, placed, edges))
    status = cpu_library().group(*given, len(rows), height, sources, *results)
    return None if status < 0 else Grouping(offsets[:-1], placed, None if status else edges)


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
    (height, sources), total = shape, rows.shape[0] + (loops or 0)
    offsets = rows.new_zeros(height + 3 + (sources + 3) * both, dtype=torch.int32)
    placed = [offsets.new_empty(total) for _ in range(1 + both)]
    edges = [offsets.new_empty(total) if by_edge else None for _ in placed]
    _count(rows, cols, shape, loops, offsets, placed[0], placed[-1], edges[0], edges[-1])
    groupings = [Grouping(offsets[: height + 1], placed[0], edges[0])]
    if both:
        groupings.append(Grouping(offsets[height + 3 : -2], placed[1], edges[1]))
    return groupings


def packed_on_gpu(rows: Tensor, cols: Tensor, shape: tuple[int, int], loops: int | None) -> Packed:
    total = rows.shape[0] + (loops or 0)
    sizes = Packed.parts(*shape, total)
    tensor = rows.new_empty(sum(sizes), dtype=torch.int32)
    offsets, parts = tensor[: sum(sizes[:2])].zero_(), tensor.split(sizes)
    _count(rows, cols, shape, loops, offsets, *parts[2:])
    if is_deterministic():
        for way in (0, 1):
            _sort_rows(*parts[way::2])
    return Packed(tensor, *shape, total)


def _count(
    rows: Tensor,
    cols: Tensor,
    shape: tuple[int, int],
    loops: int | None,
    offsets: Tensor,
    *results: Tensor | None,
) -> None:
    nnz, both = rows.shape[0], offsets.shape[0] > shape[0] + 3
    if blocks := -(-(nnz + (loops or 0)) // _BLOCK):
        count, place = _kernels(rows.get_device())
        pointers = map(address, (rows, cols, offsets, *results))
        arguments = _pack_arguments(*pointers, nnz, *shape, both, -1 if loops is None else loops)
        count.launch(blocks, _BLOCK, arguments)
        offsets.cumsum_(0)
        place.launch(blocks, _BLOCK, arguments)


def _sort_rows(offsets: Tensor, cols: Tensor, edges: Tensor) -> None:
    """Atomics left each row in any order. This gives it that of the caller's edges."""
    entries = torch.arange(len(cols), dtype=torch.int32, device=cols.device)
    rows = torch.searchsorted(offsets[:-2], entries, right=True)
    order = (rows * len(cols) + edges).argsort()
    cols.copy_(cols[order])
    edges.copy_(edges[order])


@lru_cache(maxsize=None)
def _kernels(device: int) -> tuple[CudaKernel, CudaKernel]:
    driver = cuda_driver()
    return driver.kernel(device, "group.cu", "count"), driver.kernel(device, "group.cu", "place")
