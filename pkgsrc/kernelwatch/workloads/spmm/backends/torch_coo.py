"""`torch.sparse.mm` on a coalesced COO tensor."""

import torch

from kernelwatch.workloads.spmm.backends import Prepared
from kernelwatch.workloads.spmm.matrix import Matrix


def prepare(matrix: Matrix) -> Prepared:
    leaf = matrix.coo().requires_grad_()
    return Prepared(lambda dense: torch.sparse.mm(leaf, dense), leaf)
