"""Checking a graph's edges and sorting them by relation. Nothing here waits for a GPU."""

from __future__ import annotations

import struct
from functools import lru_cache

import torch
from torch import Tensor

from tunedops.backends.dispatch import cuda_driver
from tunedops.backends.driver import CudaKernel
from tunedops.backends.kernels import address
from tunedops.graphs.relations import RelationalEdges, RelationSizes, Segments

_BLOCK = 256
_KEYS = {torch.int32: "int", torch.int64: "i64"}
_pack_arguments = struct.Struct("13q").pack  # `struct Arguments` in kernels/cuda/relations.cu


def sorted_by_relation(
    edge_index: Tensor, edge_type: Tensor, sizes: RelationSizes, is_mean: bool
) -> RelationalEdges:
    cols, rows = edge_index.long().contiguous().unbind()
    sort = _on_gpu if edge_index.is_cuda else _on_cpu
    return sort(rows, cols, edge_type.long().contiguous(), sizes, is_mean)


def _key_dtype(relations: int, nodes: int) -> torch.dtype:
    """A key is relation · nodes + node. With 32 bits, a radix sort takes half as many passes."""
    return torch.int32 if relations * nodes < 2**31 else torch.int64


def _on_gpu(
    rows: Tensor, cols: Tensor, edge_type: Tensor, sizes: RelationSizes, is_mean: bool
) -> RelationalEdges:
    nnz = rows.shape[0]
    keys = rows.new_empty(nnz, dtype=_key_dtype(sizes.relations, sizes.height))
    make_keys, arrange = _kernels(rows.get_device(), keys.dtype)
    given = (address(cols), address(rows), address(edge_type))
    arguments = _pack_arguments(*given, address(keys), 0, 0, 0, 0, 0, nnz, *sizes)
    make_keys.launch(nnz // _BLOCK + 1, _BLOCK, arguments)
    keys, order = keys.sort()
    by_target = Segments(
        offsets=rows.new_empty(sizes.relations + 1),
        rows=rows.new_empty(nnz),
        cols=rows.new_empty(nnz),
        divisors=rows.new_empty(nnz) if is_mean else None,
    )
    arguments = _pack_arguments(*given, *map(address, (keys, order, *by_target)), nnz, *sizes)
    arrange.launch(max(nnz, sizes.relations) // _BLOCK + 1, _BLOCK, arguments)
    # Atomics take the rows in any order, so one sort serves both ways.
    return RelationalEdges(by_target, by_target._replace(rows=by_target.cols, cols=by_target.rows))


@lru_cache(maxsize=None)
def _kernels(device: int, key_dtype: torch.dtype) -> tuple[CudaKernel, CudaKernel]:
    driver, define = cuda_driver(), f"KEY={_KEYS[key_dtype]}"
    make_keys = driver.kernel(device, "relations.cu", "make_keys", define)
    return make_keys, driver.kernel(device, "relations.cu", "arrange", define)


def _on_cpu(
    rows: Tensor, cols: Tensor, edge_type: Tensor, sizes: RelationSizes, is_mean: bool
) -> RelationalEdges:
    check_within(rows, sizes.height, "edge_index")
    check_within(cols, sizes.sources, "edge_index")
    check_within(edge_type, sizes.relations, "edge_type")
    offsets = rows.new_zeros(sizes.relations + 1)
    offsets[1:] = torch.bincount(edge_type, minlength=sizes.relations).cumsum(0)

    keys, by_row = _sorted_keys(edge_type, rows, sizes.relations, sizes.height)
    _, by_col = _sorted_keys(edge_type, cols, sizes.relations, sizes.sources)
    divisors = None
    if is_mean:
        _, runs, lengths = keys.unique_consecutive(return_inverse=True, return_counts=True)
        divisors = torch.empty_like(rows).index_copy_(0, by_row, lengths.index_select(0, runs))

    def segments(order: Tensor, own: Tensor, other: Tensor) -> Segments:
        in_order = None if divisors is None else divisors.index_select(0, order)
        return Segments(offsets, own.index_select(0, order), other.index_select(0, order), in_order)

    return RelationalEdges(segments(by_row, rows, cols), segments(by_col, cols, rows))


def _sorted_keys(
    edge_type: Tensor, nodes: Tensor, relations: int, count: int
) -> tuple[Tensor, Tensor]:
    keys, order = torch.add(nodes, edge_type, alpha=count).to(_key_dtype(relations, count)).sort()
    return keys, order


def check_within(index: Tensor, bound: int, name: str) -> None:
    """Of a tensor on the CPU."""
    if not index.numel():
        return
    for extreme in (int(index.min()), int(index.max())):
        if not 0 <= extreme < bound:
            raise IndexError(f"{name} holds {extreme}, which is not from 0 to {bound - 1}")
