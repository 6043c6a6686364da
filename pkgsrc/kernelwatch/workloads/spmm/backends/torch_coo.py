"""`torch.sparse.mm` on a coalesced COO tensor."""

import torch

from kernelwatch.workloads.backend_records import Backend
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.prepared import Prepared

USAGE = """
import torch
A = torch.sparse_coo_tensor(torch.stack([rows, cols]), values, shape).coalesce()  # once
out = torch.sparse.mm(A, dense)
"""
BACKEND = Backend(
    label="torch.sparse.mm on COO",
    call="torch.sparse.mm(A, Y)",
    drop_in="torch.sparse.mm(coo, x)",
    usage=USAGE,
)


def prepare(matrix: Matrix) -> Prepared:
    A = matrix.coo().requires_grad_()
    return Prepared(lambda dense: torch.sparse.mm(A, dense), A)
