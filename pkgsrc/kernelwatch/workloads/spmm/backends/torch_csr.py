"""`torch.sparse.mm` on a CSR tensor. It is the leaf, as 1.13 cannot differentiate a conversion."""

import torch

from kernelwatch.workloads.backend_records import Backend
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.prepared import Prepared

USAGE = """
import torch
A = torch.sparse_coo_tensor(torch.stack([rows, cols]), values, shape).to_sparse_csr()  # once
A = torch.sparse_csr_tensor(A.crow_indices().int(), A.col_indices().int(), A.values(), shape)
out = torch.sparse.mm(A, dense)
"""
BACKEND = Backend(
    label="torch.sparse.mm on CSR",
    call="torch.sparse.mm(A, Y)",
    drop_in="torch.sparse.mm(csr, x)",
    usage=USAGE,
)


def prepare(matrix: Matrix) -> Prepared:
    A = matrix.csr(torch.int32).requires_grad_()
    return Prepared(lambda dense: torch.sparse.mm(A, dense), A)
