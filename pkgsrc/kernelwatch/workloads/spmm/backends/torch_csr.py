"""`torch.sparse.mm` on a CSR tensor. It is the leaf, as 1.13 cannot differentiate a conversion."""

import torch

from kernelwatch.workloads.spmm.backends import Prepared
from kernelwatch.workloads.spmm.matrix import Matrix


def prepare(matrix: Matrix) -> Prepared:
    leaf = matrix.csr(torch.int32).requires_grad_()
    return Prepared(lambda dense: torch.sparse.mm(leaf, dense), leaf)
