"""Cases that users have reported to torch's issue tracker, each named after its issue."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Callable

import numpy as np
import torch
from torch import Tensor

from kernelwatch.measure import compat
from kernelwatch.workloads.checked_calls import CheckedCall, CheckedCase
from kernelwatch.workloads.dtypes import data
from kernelwatch.workloads.spmm import reference
from kernelwatch.workloads.spmm.matrix import Matrix, row_offsets
from kernelwatch.workloads.spmm.problems import Problem

_PASSES = 10  # in one call, so that a leak of one gradient a pass rises above the memory floor


def _csr_product() -> CheckedCall:
    """A quarter of the report's rows and columns. As there, the columns rise from row to row.

    Unlike there, a row's columns are distinct, which torch 1.13 insists on.
    """
    random, shape = np.random.RandomState(0), (250_000, 25_000)
    make = compat.csr_constructor()
    degrees = torch.from_numpy(random.randint(0, 50, shape[0]))
    rows = torch.repeat_interleave(degrees)
    offsets = row_offsets(rows, shape[0])
    firsts = torch.from_numpy(np.sort(random.randint(0, shape[1] - 50, shape[0])))
    cols = (firsts - offsets[:-1])[rows] + torch.arange(len(rows))
    values, dense = (
        torch.from_numpy(random.random_sample(size)).float() for size in (len(rows), (shape[1], 20))
    )
    matrix = make(offsets.int(), cols.int(), values, shape)
    return CheckedCall(
        lambda: torch.mm(matrix, dense),
        lambda: reference.product(Matrix(rows, cols, values, shape), dense),
        limit=1e-4,
        dtype=torch.float32,
        bytes=8 * len(rows) + 4 * 20 * sum(shape),
        operations=2 * 20 * len(rows),
    )


def _repeated_backward(*, clear: bool) -> CheckedCall:
    inputs = Problem("uniform", 1_000, 100_000, 16).inputs("cpu")
    edges = inputs.matrix.coalesced()
    parameter = edges.csr().requires_grad_()

    def passes() -> Tensor:
        for _ in range(_PASSES):
            if clear:
                parameter.grad = None
            torch.sparse.mm(parameter, inputs.dense).backward(inputs.grad_output)
        assert parameter.grad is not None
        return parameter.grad

    def expected() -> Tensor:
        once = reference.value_gradient(edges, inputs.dense, inputs.grad_output)
        return once if clear else once * _PASSES

    moved = _PASSES * inputs.work(backward=True)[0]
    return CheckedCall(passes, expected, 1e-4, torch.float32, moved, joined=edges.at_edges)


def _long_norm() -> CheckedCall:
    blocks = 100
    values = data.tensor(1, (blocks * data.BLOCK,), torch.float32, "cpu").mul_(0.001)
    exact = np.sqrt(blocks * np.sum(values[: data.BLOCK].double().numpy() ** 2))
    return CheckedCall(
        lambda: torch.norm(values), lambda: torch.tensor(exact), 1e-2, values.dtype, 4 * len(values)
    )


def _row_norm(norm: Callable[[Tensor], Tensor]) -> CheckedCall:
    column = data.tensor(1, (262_144, 1), torch.float32, "cpu")
    return CheckedCall(
        lambda: norm(column), lambda: column[:, 0].double().abs(), 1e-5, column.dtype, 8 * 262_144
    )


CASES: dict[str, Callable[[], CheckedCall]] = {
    "74167-csr-product": _csr_product,
    "109445-backward-cleared": partial(_repeated_backward, clear=True),
    "109445-backward-accumulated": partial(_repeated_backward, clear=False),
    "68326-long-norm": _long_norm,
    "120229-row-norm": partial(_row_norm, lambda x: torch.norm(x, 2, dim=1)),
    "120229-row-norm-by-hand": partial(_row_norm, lambda x: x.square().sum(1).sqrt()),
}


@dataclass(frozen=True)
class ReportCase(CheckedCase):
    name: str

    preset = "default"

    def kernel(self) -> CheckedCall:
        return CASES[self.name]()
