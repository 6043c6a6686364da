"""The segmented matmul of kernels/cpu/segments.cpp and kernels/cuda/segments.cu, outside autograd.

Features are (nodes, heads, channels), and matrices are (relations, heads, inputs, outputs). They
are checked, and all float32 or all float64.
"""

from __future__ import annotations

import ctypes
import struct
from functools import lru_cache

import torch
from torch import Tensor

from tunedops.backends import cpu
from tunedops.backends.cuda import ELEMENTS
from tunedops.backends.dispatch import cpu_library, cuda_driver
from tunedops.backends.driver import CudaKernel
from tunedops.backends.kernels import address
from tunedops.backends.operands import contiguous
from tunedops.graphs.relations import Segments

_BLOCK = 128  # `kThreads`
_TILE = 64  # the longest side of a block's tile
_BLOCKS_OF_AN_OUTER_PRODUCT = 2048  # enough to fill a GPU; each more adds a tile of atomics
_pack_arguments = struct.Struct("13q").pack  # `struct Arguments` in segments.cu


def product(segments: Segments, height: int, dense: Tensor, matrices: Tensor) -> Tensor:
    """out[row] = Σ dense[col] @ matrices[relation] / divisor"""
    dense, matrices = contiguous(dense), contiguous(matrices)
    _, heads, _, outputs = shape = matrices.shape
    if not segments.rows.numel() or not matrices.numel():
        return dense.new_zeros((height, heads, outputs))
    if not dense.is_cuda:
        out = dense.new_empty((height, heads, outputs))
        _run_on_cpu("segment_product", segments, height, shape, dense, matrices, out)
        return out
    out = dense.new_zeros((height, heads, outputs))
    tile_width = _tile_side(outputs)
    kernel = _kernel(dense.get_device(), "product", dense.dtype, _TILE, tile_width)
    tiles = heads * -(-outputs // tile_width)
    _launch(kernel, tiles, 2 * _TILE, segments, shape, dense, matrices, out)
    return out


def outer(segments: Segments, dense: Tensor, grad_output: Tensor) -> Tensor:
    """The gradient of `product`'s matrices."""
    dense, grad_output = contiguous(dense), contiguous(grad_output)
    (height, heads, outputs), inputs = grad_output.shape, dense.shape[2]
    shape, nnz = (segments.offsets.shape[0] - 1, heads, inputs, outputs), segments.rows.shape[0]
    if not nnz or 0 in shape:
        return dense.new_zeros(shape)
    if not dense.is_cuda:
        out = dense.new_empty(shape)
        _run_on_cpu("segment_outer", segments, height, shape, dense, grad_output, out)
        return out
    out = dense.new_zeros(shape)
    tile_height, tile_width = _tile_side(inputs), _tile_side(outputs)
    kernel = _kernel(dense.get_device(), "outer", dense.dtype, tile_height, tile_width)
    tiles = heads * -(-inputs // tile_height) * -(-outputs // tile_width)
    chunk = _BLOCK * min(32, max(1, nnz * tiles // (_BLOCK * _BLOCKS_OF_AN_OUTER_PRODUCT)))
    _launch(kernel, tiles, chunk, segments, shape, dense, grad_output, out)
    return out


def _run_on_cpu(
    name: str, segments: Segments, height: int, shape: tuple[int, ...], *operands: Tensor
) -> None:
    relations, heads, inputs, outputs = shape
    is_double = operands[0].dtype == torch.float64
    described = (ctypes.c_int64 * 11)(  # `struct Segments`
        *map(address, segments), relations, height, heads, inputs, outputs, is_double, cpu.threads()
    )
    if getattr(cpu_library(), name)(described, *map(address, operands)):
        raise MemoryError("tunedops could not allocate a thread's accumulators")


def _launch(
    kernel: CudaKernel,
    tiles: int,
    chunk: int,
    segments: Segments,
    shape: tuple[int, ...],
    *operands: Tensor,
) -> None:
    """A block for each tile of each chunk of entries."""
    (relations, heads, inputs, outputs), nnz = shape, segments.rows.shape[0]
    pointers = map(address, (*segments, *operands))
    arguments = _pack_arguments(*pointers, relations, nnz, heads, inputs, outputs, chunk)
    kernel.launch(tiles * -(-nnz // chunk), _BLOCK, arguments)


def _tile_side(channels: int) -> int:
    return min(_TILE, max(16, 1 << (channels - 1).bit_length()))


@lru_cache(maxsize=None)
def _kernel(device: int, name: str, dtype: torch.dtype, height: int, width: int) -> CudaKernel:
    defines = (f"ELEMENT={ELEMENTS[dtype]}", f"TILE_M={height}", f"TILE_N={width}")
    return cuda_driver().kernel(device, "segments.cu", name, *defines)
