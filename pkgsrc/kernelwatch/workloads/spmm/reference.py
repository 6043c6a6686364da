"""The float64 answer, edge by edge, with no sparse operator of any library."""

from __future__ import annotations

from typing import Iterator

import torch
from torch import Tensor

from kernelwatch.workloads.spmm.matrix import Matrix


def product(matrix: Matrix, dense: Tensor) -> Tensor:
    out = dense.new_zeros((matrix.shape[0], dense.shape[1]), dtype=torch.float64)
    for rows, cols, values in _chunks(matrix, dense):
        out.index_add_(0, rows, dense.index_select(0, cols).double() * values.double()[:, None])
    return out


def dense_gradient(matrix: Matrix, grad_output: Tensor) -> Tensor:
    height, width = matrix.shape
    return product(Matrix(matrix.cols, matrix.rows, matrix.values, (width, height)), grad_output)


def value_gradient(matrix: Matrix, dense: Tensor, grad_output: Tensor) -> Tensor:
    parts = []
    for rows, cols, _ in _chunks(matrix, dense):
        left, right = grad_output.index_select(0, rows), dense.index_select(0, cols)
        parts.append((left.double() * right.double()).sum(1))
    return torch.cat(parts)


def _chunks(matrix: Matrix, dense: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    elements = 2**24 if dense.is_cuda else 2**18
    size = max(1, elements // max(1, dense.shape[1]))
    return zip(matrix.rows.split(size), matrix.cols.split(size), matrix.values.split(size))
