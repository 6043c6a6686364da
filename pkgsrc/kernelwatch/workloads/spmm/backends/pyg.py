"""`torch_geometric.utils.spmm` on the CSR layout that it recommends."""

import torch

from kernelwatch.measure import compat
from kernelwatch.workloads.spmm.backends import Prepared
from kernelwatch.workloads.spmm.matrix import Matrix

spmm = compat.require_module("torch_geometric").utils.spmm


def prepare(matrix: Matrix) -> Prepared:
    leaf = matrix.csr(torch.int32).requires_grad_()
    return Prepared(lambda dense: spmm(leaf, dense, "sum"), leaf)
