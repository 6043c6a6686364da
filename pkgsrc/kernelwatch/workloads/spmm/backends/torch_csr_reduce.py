"""`torch.sparse.mm` with `reduce`, which has CPU kernels of its own from torch 2.0 on."""

import torch

from kernelwatch.measure import compat
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads.spmm.backends import Prepared
from kernelwatch.workloads.spmm.matrix import Matrix

USAGE = """
import torch
A = torch.sparse_coo_tensor(torch.stack([rows, cols]), values, shape).to_sparse_csr()  # once
A = torch.sparse_csr_tensor(A.crow_indices().int(), A.col_indices().int(), A.values(), shape)
out = torch.sparse.mm(A, dense, reduce="sum")
"""


def prepare(matrix: Matrix) -> Prepared:
    if compat.version() < (2, 0):
        raise NoNumber(Outcome.UNSUPPORTED, "this release's torch.sparse.mm has no `reduce`")
    leaf = matrix.csr(torch.int32).requires_grad_()
    return Prepared(lambda dense: torch.sparse.mm(leaf, dense, reduce="sum"), leaf)
