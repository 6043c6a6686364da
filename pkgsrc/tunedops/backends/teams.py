"""Launching a kernel of kernels/cuda/rows.cuh: how many threads take a row, and in what order."""

from __future__ import annotations

import math
import struct
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from tunedops.backends.cuda import ELEMENTS, MOST_LAYERS
from tunedops.backends.dispatch import cuda_driver
from tunedops.backends.driver import CudaKernel
from tunedops.backends.kernels import address
from tunedops.backends.operands import heads_and_channels
from tunedops.graphs.layout import Grouping, SortedRows

_BLOCK = 128
# A longer piece would hold up the end of a pass, and more of them would take more memory.
_SHORTEST_PIECE, _MOST_PIECES = 128, 2**16
_SMALL_GRAPH, _PIECE_OF_A_SMALL_GRAPH = 2**18, 32  # entries; it lasts as long as its longest piece
_SHORT_ROW = 4  # entries
_L2_BYTES = 32e6  # a larger matrix is gathered from one head after another
_SLICE_BYTES = 256


class _RowKernel(NamedTuple):
    file: str
    state_vectors: int  # in a thread's state, for each of its loads
    state_numbers: int  # single ones beside those


KERNELS = {
    "Sum": _RowKernel("reduce.cu", 1, 0),
    "Mean": _RowKernel("reduce.cu", 1, 0),
    "MeanGradient": _RowKernel("reduce.cu", 1, 0),
    "Extreme": _RowKernel("reduce.cu", 2, 0),
    "ExtremeGradient": _RowKernel("reduce.cu", 1, 0),
    "Forward": _RowKernel("attention.cu", 2, 3),
    "Backward": _RowKernel("attention.cu", 1, 1),
    "PairForward<true>": _RowKernel("pairs.cu", 1, 2),
    "PairForward<false>": _RowKernel("pairs.cu", 1, 2),
    "PairSources<true>": _RowKernel("pairs.cu", 2, 0),
    "PairSources<false>": _RowKernel("pairs.cu", 2, 0),
    "PairTargets<true>": _RowKernel("pairs.cu", 2, 0),
    "PairTargets<false>": _RowKernel("pairs.cu", 2, 0),
    "Rectified": _RowKernel("rectified.cu", 1, 0),
    "RectifiedGradient": _RowKernel("rectified.cu", 1, 0),
}
# The vectors for each lane and the entries at once that were fastest on an H100, at 64 channels.
_OF_PAIRS = {
    "PairForward<true>": (1, 4),
    "PairForward<false>": (1, 2),
    "PairSources<true>": (1, 1),
    "PairSources<false>": (2, 1),
    "PairTargets<true>": (2, 2),
    "PairTargets<false>": (2, 2),
}
_pack_rows = struct.Struct("9q").pack  # `struct Rows`


def run(
    name: str,
    rows: Grouping,
    nnz: int,
    gathered: Tensor,
    operands: bytes,
    by_edge: bool,
    has_extra: bool,
    by_head: bool = False,
) -> None:
    """`has_extra` asks for the kernel's second result: DOTS, or FOR_BACKWARD.

    `by_head` says that the kernel gains from taking one head after another in a large matrix.
    """
    height = rows.offsets.shape[0] - 1
    heads, channels = heads_and_channels(gathered)
    if 0 in (height, heads, channels):
        return
    is_small = nnz < _SMALL_GRAPH
    has_short_rows = nnz < _SHORT_ROW * height and not is_small
    is_wide = by_head and channels * gathered.element_size() >= 128 and heads <= MOST_LAYERS
    layers = heads if is_wide and _overflows_l2(gathered) else 1
    kernel = (name, "run", gathered.get_device(), gathered.dtype, channels)
    bound = bind(*kernel, by_edge, has_extra, has_short_rows, layers > 1)
    piece = _PIECE_OF_A_SMALL_GRAPH if is_small else max(_SHORTEST_PIECE, nnz // _MOST_PIECES)
    graph = (rows.offsets.data_ptr(), rows.cols.data_ptr(), address(rows.edges))
    sizes, slots = (height, heads, channels, piece), None
    longest_possible = rows.profile.longest if isinstance(rows, SortedRows) else nnz
    if longest_possible > piece:
        pieces = (nnz - 1) // piece
        slots = gathered.new_empty(pieces * heads * bound.slot_bytes, dtype=torch.uint8)
        arguments = _pack_rows(*graph, address(slots), *sizes, pieces) + operands
        bound.launch(pieces * heads // layers, arguments, layers)
    arguments = _pack_rows(*graph, address(slots), *sizes, 0) + operands
    bound.launch(height * heads // layers, arguments, layers)


def run_on_rows(name: str, entry: str, out: Tensor, operands: bytes, by_edge: bool) -> None:
    """Another entry point of a kernel's file, which looks at no edge."""
    height, heads, channels = out.shape
    if out.numel():
        bound = bind(name, entry, out.get_device(), out.dtype, channels, by_edge, False, False)
        rows = _pack_rows(0, 0, 0, 0, height, heads, channels, 0, 0)
        bound.launch(height * heads, rows + operands, 1)


def slices_of(gathered: Tensor, nnz: int) -> int:
    """Into how many heads a matrix is best cut, so that each stays in L2."""
    slices, rest = divmod(gathered.shape[-1] * gathered.element_size(), _SLICE_BYTES)
    is_reused = nnz >= _SHORT_ROW * gathered.shape[0]
    if gathered.dim() == 2 and not rest and is_reused and _overflows_l2(gathered):
        return slices
    return 1


def _overflows_l2(gathered: Tensor) -> bool:
    return gathered.numel() * gathered.element_size() > _L2_BYTES


class _Bound(NamedTuple):
    kernel: CudaKernel
    lanes: int
    slot_bytes: int  # of one team

    def launch(self, teams: int, arguments: bytes, layers: int) -> None:
        self.kernel.launch(-(-teams * self.lanes // _BLOCK), _BLOCK, arguments, layers)


@lru_cache(maxsize=None)
def bind(
    name: str,
    entry: str,
    device: int,
    dtype: torch.dtype,
    channels: int,
    by_edge: bool,
    has_extra: bool,
    has_short_rows: bool,
    by_head: bool = False,
) -> _Bound:
    file, state_vectors, state_numbers = KERNELS[name]
    size = torch.finfo(dtype).bits // 8
    vector = math.gcd(channels, 16 // size)
    lanes, unroll = _team(name, channels // vector, by_edge, has_short_rows, by_head)
    all_loads = -(-channels // (vector * lanes))
    # More would not fit a thread's registers, but a pair's score needs its whole head.
    tiles = 1 if file == "pairs.cu" else -(-all_loads // min(4, 16 // vector))
    loads = -(-all_loads // tiles)
    state = state_vectors * loads * vector + state_numbers
    defines = (
        f"KERNEL={name}",
        f"ELEMENT={ELEMENTS[dtype]}",
        f"VECTOR={vector}",
        f"LANES={lanes}",
        f"LOADS={loads}",
        f"UNROLL={unroll}",
        f"BLOCK={_BLOCK}",
        f"STATE={state}",
        f"BY_EDGE={by_edge:d}",
        f"DOTS={has_extra:d}",
        f"FOR_BACKWARD={has_extra:d}",
        f"BY_HEAD={by_head:d}",
    )
    kernel = cuda_driver().kernel(device, file, entry, *defines)
    return _Bound(kernel, lanes, tiles * lanes * state * max(size, 4))


def _team(
    name: str, vectors: int, by_edge: bool, has_short_rows: bool, by_head: bool
) -> tuple[int, int]:
    """The lanes for a head of so many vectors, and the entries that they gather at once."""
    full = 1 << (vectors - 1).bit_length()  # lanes, if each took one; each takes `share` vectors
    if name == "ExtremeGradient":
        share, unroll = (2, 1) if has_short_rows else (1, 2)
    elif has_short_rows:  # its time goes into starting rows, and more of them share a warp
        share, unroll = 4, 1
    elif name == "Backward" or (name == "Forward" and full == 2):  # each lane repeats the softmax
        share, unroll = 2, 1
    elif name in _OF_PAIRS:
        share, unroll = _OF_PAIRS[name] if full <= 32 else (1, 1)
    elif name in ("Sum", "Mean") and by_head:
        share = 2 if by_edge else 1
        unroll = 2
    else:
        share = 1
        unroll = 4 if full <= 32 else 2
    return max(1, min(32, full // share)), unroll
