"""`Rowwise` on a GPU. Nothing here waits for the device."""

from __future__ import annotations

import math
import struct
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from tunedops._cuda import ELEMENTS
from tunedops._dispatch import cuda_driver
from tunedops._driver import Kernel
from tunedops._kernels import address
from tunedops._layout import Grouping, Layout, Structure
from tunedops._operands import EXTREMES, contiguous, heads_and_channels
from tunedops._schedule import accumulator

_BLOCK, _GROUP_BLOCK = 128, 256
# A longer piece would hold up the end of a pass, and more of them would take more memory.
_SHORTEST_PIECE, _MOST_PIECES = 128, 2**16
_SHORT_ROW = 4  # entries
_SUMMARY = 4  # numbers in `struct Summary` of kernels/cuda/attention.cu
# Each kernel's file, and the vectors and the single numbers in a thread's state.
_KERNELS = {
    "Sum": ("reduce.cu", 1, 0),
    "Mean": ("reduce.cu", 1, 0),
    "MeanGradient": ("reduce.cu", 1, 0),
    "Extreme": ("reduce.cu", 2, 0),
    "ExtremeGradient": ("reduce.cu", 1, 0),
    "Forward": ("attention.cu", 2, 3),
    "Backward": ("attention.cu", 1, 1),
}
# `struct Rows` in kernels/cuda/rows.cuh, and the `Arguments` or `Operands` of the other files.
_pack_rows, _pack_group = struct.Struct("9q").pack, struct.Struct("12q").pack
_pack_reduce, _pack_attention = struct.Struct("7qd").pack, struct.Struct("12q2d").pack


def group(
    rows: Tensor, cols: Tensor, shape: tuple[int, int], loops: int | None, both: bool, by_edge: bool
) -> list[Grouping]:
    """By row, and with `both` by column too, from contiguous int64 indices.

    With `loops`, the graph's own lie past the last row, and that many new ones follow its edges.
    Without `by_edge`, nothing will be looked up by edge, and the edges' positions are not kept.
    """
    (height, sources), nnz = shape, rows.shape[0]
    total = nnz + (loops or 0)
    offsets = rows.new_zeros(height + 3 + (sources + 3) * both, dtype=torch.int32)
    placed = [offsets.new_empty(total) for _ in range(1 + both)]
    edges = [offsets.new_empty(total) if by_edge else None for _ in placed]
    if total:
        count, place = _grouping_kernels(rows.get_device())
        blocks, given = -(-total // _GROUP_BLOCK), (rows.data_ptr(), cols.data_ptr())
        results = map(address, (placed[0], placed[-1], edges[0], edges[-1]))
        rest = (*results, nnz, height, sources, both, -1 if loops is None else loops)
        arguments = _pack_group(*given, offsets.data_ptr(), *rest)
        count.launch(blocks, _GROUP_BLOCK, arguments)
        offsets.cumsum_(0)
        place.launch(blocks, _GROUP_BLOCK, arguments)
    groupings = [Grouping(offsets[: height + 1], placed[0], edges[0])]
    if both:
        groupings.append(Grouping(offsets[height + 3 : -2], placed[1], edges[1]))
    return groupings


@lru_cache(maxsize=None)
def _grouping_kernels(device: int) -> tuple[Kernel, Kernel]:
    driver = cuda_driver()
    return driver.kernel(device, "group.cu", "count"), driver.kernel(device, "group.cu", "place")


def reduce(
    graph: Structure, values: Tensor | None, dense: Tensor, how: str, for_backward: bool
) -> tuple[Tensor, Tensor | None]:
    rows, dense = graph.by_row, _aligned(dense)
    values = None if values is None else contiguous(values)
    out = dense.new_empty((rows.offsets.shape[0] - 1, *dense.shape[1:]))
    counts_ties = for_backward and how in EXTREMES
    ties = out.new_empty(out.shape, dtype=accumulator(out.dtype)) if counts_ties else None
    pointers = map(address, (values, dense, None, out, None, ties, None))
    name = "Extreme" if how in EXTREMES else how.title()
    _run(name, rows, out, _pack_reduce(*pointers, EXTREMES.get(how, 1)), values is not None, False)
    return out, ties


def reduce_backward(
    graph: Structure,
    values: Tensor | None,
    dense: Tensor | None,
    out: Tensor | None,
    ties: Tensor | None,
    grad_output: Tensor,
    how: str,
    for_values: bool,
) -> tuple[Tensor | None, Tensor]:
    columns, row_shape = graph.by_column, grad_output.shape[1:]
    values = None if values is None else contiguous(values)
    own = None if dense is None else _aligned(dense)
    of_dense = grad_output.new_empty((columns.offsets.shape[0] - 1, *row_shape))
    of_values = shares = row_offsets = None
    if for_values:
        wide = accumulator(of_dense.dtype)
        of_values = of_dense.new_zeros((columns.cols.shape[0], *row_shape[:-1]), dtype=wide)
    if how in EXTREMES:
        assert out is not None and ties is not None
        name, gathered, shares = "ExtremeGradient", _aligned(out), _aligned(grad_output / ties)
    elif how == "mean":
        name, gathered, row_offsets = "MeanGradient", _aligned(grad_output), graph.by_row.offsets
    else:
        name, gathered = "Sum", _aligned(grad_output)
    pointers = map(address, (values, gathered, own, of_dense, of_values, shares, row_offsets))
    _run(name, columns, of_dense, _pack_reduce(*pointers, 1), values is not None, for_values)
    return None if of_values is None else of_values.to(of_dense.dtype), of_dense


def summary_shape(heads: int, channels: int) -> tuple[int, ...]:
    """In memory all targets' `Summary` come first, and then their `positive_out`."""
    return heads, _SUMMARY + channels


def attend(
    graph: Structure,
    source_scores: Tensor,
    target_scores: Tensor,
    dense: Tensor,
    kept: Tensor | None,
    slope: float,
    rescale: float,
    for_backward: bool,
) -> tuple[Tensor, Tensor]:
    wide, dense = accumulator(dense.dtype), _aligned(dense)
    sources, targets = contiguous(source_scores.to(wide)), contiguous(target_scores.to(wide))
    kept = None if kept is None else kept.contiguous()
    height, (_, heads, channels) = targets.shape[0], dense.shape
    out = dense.new_empty((height, heads, channels))
    summaries = targets.new_empty((height * for_backward, *summary_shape(heads, channels)))
    pointers = map(address, (sources, targets, dense, None, kept, out, None, summaries, None))
    operands = _pack_attention(*pointers, _positive_out(summaries), 0, 0, slope, rescale)
    _run("Forward", graph.by_row, out, operands, kept is not None, for_backward)
    return out, summaries


def attend_backward(
    graph: Structure,
    source_scores: Tensor,
    summaries: Tensor,
    dense: Tensor,
    out: Tensor,
    grad_output: Tensor,
    kept: Tensor | None,
    slope: float,
    rescale: float,
) -> tuple[Tensor, Tensor, Tensor]:
    summaries, dense, out, grad_output = map(_aligned, (summaries, dense, out, grad_output))
    sources, (height, heads, channels) = contiguous(source_scores.to(summaries.dtype)), out.shape
    kept = None if kept is None else kept.contiguous()
    scores_like = sources.new_empty if channels else sources.new_zeros
    of_sources, of_targets = scores_like(sources.shape), scores_like((height, heads))
    of_dense, products = dense.new_empty(dense.shape), sources.new_empty((height, heads, _SUMMARY))
    operands = _pack_attention(
        *map(address, (sources, None, dense, grad_output, kept, out, of_dense)),
        *(address(summaries), address(products), _positive_out(summaries)),
        *(address(of_sources), address(of_targets), slope, rescale),
    )
    drops = kept is not None
    if out.numel():
        first = _bind(
            "Backward", "targets", out.get_device(), out.dtype, channels, drops, False, False
        )
        rows = _pack_rows(0, 0, 0, 0, height, heads, channels, 0, 0)
        first.launch(height * heads, rows + operands)
    _run("Backward", graph.by_column, of_dense, operands, drops, False)
    return of_sources.to(source_scores.dtype), of_targets.to(source_scores.dtype), of_dense


def _positive_out(summaries: Tensor) -> int:
    height, heads, _ = summaries.shape
    return summaries.data_ptr() + height * heads * _SUMMARY * summaries.element_size()


def _aligned(tensor: Tensor) -> Tensor:
    tensor = contiguous(tensor)
    return tensor.clone() if tensor.data_ptr() % 16 else tensor


class _Bound(NamedTuple):
    kernel: Kernel
    lanes: int
    slot_bytes: int  # of one team

    def launch(self, teams: int, arguments: bytes) -> None:
        self.kernel.launch(-(-teams * self.lanes // _BLOCK), _BLOCK, arguments)


@lru_cache(maxsize=None)
def _bind(
    name: str,
    entry: str,
    device: int,
    dtype: torch.dtype,
    channels: int,
    by_edge: bool,
    has_extra: bool,
    has_short_rows: bool,
) -> _Bound:
    """`has_extra` asks for the kernel's second result: DOTS, or FOR_BACKWARD."""
    file, state_vectors, state_numbers = _KERNELS[name]
    size = torch.finfo(dtype).bits // 8
    vector = math.gcd(channels, 16 // size)
    lanes, unroll = _team(name, channels // vector, has_short_rows)
    all_loads = -(-channels // (vector * lanes))
    tiles = -(-all_loads // min(4, 16 // vector))  # more would not fit a thread's registers
    loads = -(-all_loads // tiles)
    state = state_vectors * loads * vector + state_numbers
    defines = (
        *(f"KERNEL={name}", f"ELEMENT={ELEMENTS[dtype]}", f"VECTOR={vector}", f"LANES={lanes}"),
        *(f"LOADS={loads}", f"UNROLL={unroll}", f"BLOCK={_BLOCK}", f"STATE={state}"),
        *(f"BY_EDGE={by_edge:d}", f"DOTS={has_extra:d}", f"FOR_BACKWARD={has_extra:d}"),
    )
    kernel = cuda_driver().kernel(device, file, entry, *defines)
    return _Bound(kernel, lanes, tiles * lanes * state * max(size, 4))


def _team(name: str, vectors: int, has_short_rows: bool) -> tuple[int, int]:
    """The lanes for a head of so many vectors, and the entries that they gather at once."""
    full = 1 << (vectors - 1).bit_length()
    if name == "ExtremeGradient":
        share, unroll = (2, 1) if has_short_rows else (1, 2)
    elif has_short_rows:  # its time goes into starting rows, and more of them share a warp
        share, unroll = 4, 1
    elif name == "Backward" or (name == "Forward" and full == 2):  # each lane repeats the softmax
        share, unroll = 2, 1
    else:
        share, unroll = 1, 4 if full <= 32 else 2
    return max(1, min(32, full // share)), unroll


def _run(
    name: str, rows: Grouping, out: Tensor, operands: bytes, by_edge: bool, has_extra: bool
) -> None:
    height, (heads, channels) = out.shape[0], heads_and_channels(out)
    if not height * heads * channels:
        return
    nnz = rows.cols.shape[0]
    has_short_rows = nnz < _SHORT_ROW * height
    bound = _bind(
        name, "run", out.get_device(), out.dtype, channels, by_edge, has_extra, has_short_rows
    )
    piece = max(_SHORTEST_PIECE, nnz // _MOST_PIECES)
    graph = (rows.offsets.data_ptr(), rows.cols.data_ptr(), address(rows.edges))
    sizes, slots = (height, heads, channels, piece), None
    if (rows.profile.longest if isinstance(rows, Layout) else nnz) > piece:
        pieces = (nnz - 1) // piece
        slots = out.new_empty(pieces * heads * bound.slot_bytes, dtype=torch.uint8)
        bound.launch(pieces * heads, _pack_rows(*graph, address(slots), *sizes, pieces) + operands)
    bound.launch(height * heads, _pack_rows(*graph, address(slots), *sizes, 0) + operands)
