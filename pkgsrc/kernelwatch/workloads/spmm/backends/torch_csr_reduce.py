"""`torch.sparse.mm` with `reduce`, which has CPU kernels of its own from torch 2.0 on."""

import torch

from kernelwatch.measure import compat
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads.backend_records import Backend
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.prepared import Prepared

USAGE = """
import torch
A = torch.sparse_coo_tensor(torch.stack([rows, cols]), values, shape).to_sparse_csr()  # once
out = torch.sparse.mm(A, dense, reduce="sum")
"""
BACKEND = Backend(
    label="torch.sparse.mm(reduce=) on CSR",
    call='torch.sparse.mm(A, Y, reduce="sum")',
    drop_in='torch.sparse.mm(csr, x, reduce="sum")',
    usage=USAGE,
)


def prepare(matrix: Matrix) -> Prepared:
    if compat.version() < (2, 0):
        raise NoNumber(Outcome.UNSUPPORTED, "this release's torch.sparse.mm has no `reduce`")
    # With int32 indices, the gradient of Y is wrong once rows × columns passes 2³¹ (torch 2.13.0).
    is_small = matrix.shape[0] * matrix.shape[1] < 2**31
    A = matrix.csr(torch.int32 if is_small else torch.int64).requires_grad_()
    return Prepared(lambda dense: torch.sparse.mm(A, dense, reduce="sum"), A)
