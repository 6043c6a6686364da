"""Calls into the CPU library."""

from __future__ import annotations

import ctypes

import torch
from torch import Tensor

from tunedops import _build
from tunedops._plan import Layout

_SUFFIXES = {torch.float32: "f32", torch.float64: "f64"}


class CpuKernels:
    def __init__(self) -> None:
        shipped = _build.PACKAGE / _build.library_name()
        path = shipped if shipped.exists() else _build.build(_build.cache_dir())
        self._library = ctypes.CDLL(str(path))

    def product(self, layout: Layout, values: Tensor | None, dense: Tensor) -> Tensor:
        out = dense.new_empty((layout.height, dense.shape[1]))
        self._call("product", layout, values, dense, out)
        return out

    def dots(self, layout: Layout, left: Tensor, right: Tensor) -> Tensor:
        out = left.new_empty(len(layout.cols))
        self._call("dots", layout, left, right, out)
        return out

    def _call(
        self, name: str, layout: Layout, first: Tensor | None, dense: Tensor, out: Tensor
    ) -> None:
        tensors = (layout.offsets, layout.cols, layout.edges, first, dense, out)
        getattr(self._library, f"{name}_{_SUFFIXES[out.dtype]}")(
            *(ctypes.c_void_p(None if tensor is None else tensor.data_ptr()) for tensor in tensors),
            ctypes.c_int64(layout.height),
            ctypes.c_int64(dense.shape[1]),
            torch.get_num_threads(),
        )
