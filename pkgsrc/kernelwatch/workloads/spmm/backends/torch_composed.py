"""torch's best composition: cached int32 CSR and transpose, and `sampled_addmm` for the values."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from kernelwatch.measure import compat
from kernelwatch.workloads.backend_records import Backend
from kernelwatch.workloads.spmm.matrix import Matrix, row_offsets
from kernelwatch.workloads.spmm.prepared import Prepared

sampled_addmm = compat.require_torch("sparse.sampled_addmm")

USAGE = """
from kernelwatch.workloads.spmm.backends.torch_composed import prepare  # 35 lines of plain torch
from kernelwatch import Matrix
A = prepare(Matrix(rows, cols, values, shape))  # once; A.leaf holds the values
out = A.multiply(dense)
"""
BACKEND = Backend(
    label="CSR @ dense with sampled_addmm",
    call="A @ Y, and torch.sparse.sampled_addmm (SDDMM) in the backward pass",
    usage=USAGE,
)


class _Layout:
    def __init__(self, rows: Tensor, cols: Tensor, shape: tuple[int, int]) -> None:
        self._offsets = row_offsets(rows, shape[0]).int()
        self._cols = cols.int()
        self._shape = shape

    def holding(self, values: Tensor) -> Tensor:
        return torch.sparse_csr_tensor(self._offsets, self._cols, values, self._shape)


def prepare(matrix: Matrix) -> Prepared:
    ordered = matrix.coalesced()
    height, width = matrix.shape
    by_column = (ordered.cols * height + ordered.rows).argsort()
    layout = _Layout(ordered.rows, ordered.cols, (height, width))
    transposed = _Layout(ordered.cols[by_column], ordered.rows[by_column], (width, height))
    by_column = by_column.int()

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, values: Tensor, dense: Tensor) -> Tensor:
            context.save_for_backward(values, dense)
            return layout.holding(values.detach()) @ dense

        @staticmethod
        def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor]:
            (grad_output,) = gradients
            values, dense = (tensor.detach() for tensor in context.saved_tensors)
            value_gradient = None
            if context.needs_input_grad[0]:
                sampled = sampled_addmm(layout.holding(values), grad_output, dense.t(), beta=0.0)
                value_gradient = sampled.values()
            return value_gradient, transposed.holding(
                values.index_select(0, by_column)
            ) @ grad_output

    leaf = ordered.values.detach().requires_grad_()
    return Prepared(lambda dense: Product.apply(leaf, dense), leaf)
