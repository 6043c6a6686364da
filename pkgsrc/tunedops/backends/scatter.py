"""A sum over a small graph on a GPU, edge by edge, with atomics and no grouping."""

from __future__ import annotations

import struct
from functools import lru_cache

import torch
from torch import Tensor

from tunedops.backends import grouping
from tunedops.backends.cuda import ELEMENTS
from tunedops.backends.dispatch import cuda_driver
from tunedops.backends.driver import Kernel
from tunedops.backends.kernels import address
from tunedops.backends.operands import contiguous

_BLOCK = 256
_MOST_NUMBERS = 2**22  # in all messages; with more, the atomics outlast the launches that they save
_pack_arguments = struct.Struct("9q").pack  # `struct Arguments` in kernels/cuda/scatter.cu


def suits(nnz: int, dense: Tensor) -> bool:
    is_small = dense.dim() == 2 and nnz * dense.shape[1] <= _MOST_NUMBERS
    return is_small and dense.element_size() >= 4 and not grouping.is_deterministic()


def add(rows: Tensor, cols: Tensor, height: int, values: Tensor | None, dense: Tensor) -> Tensor:
    """From contiguous int64 indices."""
    (sources, width), nnz = dense.shape, rows.shape[0]
    out, dense = dense.new_zeros((height, width)), contiguous(dense)
    values = None if values is None else contiguous(values)
    if blocks := -(-nnz * width // _BLOCK):
        pointers = map(address, (rows, cols, values, dense, out))
        arguments = _pack_arguments(*pointers, nnz, height, sources, width)
        _kernel(dense.get_device(), dense.dtype).launch(blocks, _BLOCK, arguments)
    return out


@lru_cache(maxsize=None)
def _kernel(device: int, dtype: torch.dtype) -> Kernel:
    return cuda_driver().kernel(device, "scatter.cu", "scatter", f"ELEMENT={ELEMENTS[dtype]}")
