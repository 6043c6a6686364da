"""`torch.sparse.mm` on a coalesced COO tensor."""

import torch

from kernelwatch.workloads.spmm.backends import Prepared
from kernelwatch.workloads.spmm.matrix import Matrix

USAGE = """
import torch
A = torch.sparse_coo_tensor(torch.stack([rows, cols]), values, shape).coalesce()  # once
out = torch.sparse.mm(A, dense)
"""


def prepare(matrix: Matrix) -> Prepared:
    leaf = matrix.coo().requires_grad_()
    return Prepared(lambda dense: torch.sparse.mm(leaf, dense), leaf)
