"""SciPy's CSR product, on one thread. It has no SDDMM, so NumPy gives the values' gradient."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelwatch.measure.libraries import require_library, require_module
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads.backend_records import Backend
from kernelwatch.workloads.spmm.matrix import Matrix, row_offsets
from kernelwatch.workloads.spmm.prepared import Prepared

require_library("scipy")
csr_matrix = require_module("scipy.sparse").csr_matrix

_CHUNK = 2**17  # elements gathered at once, which then stay in the cache

USAGE = """
import scipy.sparse, torch
A = scipy.sparse.csr_matrix((values.numpy(), (rows.numpy(), cols.numpy())), shape)  # once
out = torch.from_numpy(A @ dense.numpy())  # no gradients
"""
BACKEND = Backend(
    label="SciPy's csr_matrix @ dense",
    call="scipy.sparse.csr_matrix @ Y",
    libraries=("scipy",),
    usage=USAGE,
)


def prepare(matrix: Matrix) -> Prepared:
    if matrix.values.is_cuda or matrix.values.element_size() < 4:
        raise NoNumber(Outcome.UNSUPPORTED, "SciPy has only float32 and float64, on the CPU")
    ordered = matrix.coalesced()
    rows, cols = ordered.rows.numpy(), ordered.cols.numpy()
    offsets = row_offsets(ordered.rows, matrix.shape[0]).numpy()
    csr = csr_matrix((ordered.values.numpy(), cols, offsets), matrix.shape)

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, values: Tensor, dense: Tensor) -> Tensor:
            context.save_for_backward(dense)
            return torch.from_numpy(csr @ dense.detach().numpy())

        @staticmethod
        def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor]:
            grad_output, dense = gradients[0].numpy(), context.saved_tensors[0].detach().numpy()
            value_gradient = None
            if context.needs_input_grad[0]:
                value_gradient = _sddmm(rows, cols, grad_output, dense)
            return value_gradient, torch.from_numpy(csr.T @ grad_output)

    leaf = ordered.values.detach().requires_grad_()  # SciPy's matrix shares its memory
    return Prepared(lambda dense: Product.apply(leaf, dense), leaf)


def _sddmm(rows: Any, cols: Any, left: Any, right: Any) -> Tensor:
    out, step = np.empty(len(rows), left.dtype), max(1, _CHUNK // left.shape[1])
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        np.einsum("ij,ij->i", left.take(rows[part], 0), right.take(cols[part], 0), out=out[part])
    return torch.from_numpy(out)
