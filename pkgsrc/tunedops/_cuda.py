"""Launches of the CUDA kernels."""

from __future__ import annotations

import torch
from torch import Tensor

from tunedops._driver import Driver
from tunedops._plan import Layout

_TYPES = {torch.float32: "float", torch.float64: "double"}
_BLOCK = 128


class CudaKernels:
    def __init__(self) -> None:
        self._driver = Driver()

    def product(self, layout: Layout, values: Tensor | None, dense: Tensor) -> Tensor:
        out = dense.new_empty((layout.height, dense.shape[1]))
        self._launch("product", layout, values, dense, out)
        return out

    def dots(self, layout: Layout, left: Tensor, right: Tensor) -> Tensor:
        out = left.new_empty(len(layout.cols))
        self._launch("dots", layout, left, right, out)
        return out

    def _launch(
        self, name: str, layout: Layout, first: Tensor | None, dense: Tensor, out: Tensor
    ) -> None:
        if not out.numel():
            return
        tensors = (layout.offsets, layout.cols, layout.edges, first, dense, out)
        pointers = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
        kernel = self._driver.kernel(out.device.index, "spmm.cu", name, f"T={_TYPES[out.dtype]}")
        blocks = -(-layout.height * 32 // _BLOCK)
        kernel.launch(blocks, _BLOCK, *pointers, layout.height, dense.shape[1])
