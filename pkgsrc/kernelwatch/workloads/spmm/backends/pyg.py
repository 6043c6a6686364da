"""`torch_geometric.utils.spmm` on the CSR layout that it recommends."""

import torch

from kernelwatch.measure.libraries import require_library
from kernelwatch.workloads.spmm.backends import Prepared
from kernelwatch.workloads.spmm.matrix import Matrix

spmm = require_library("torch_geometric").utils.spmm

USAGE = """
import torch, torch_geometric
A = torch.sparse_coo_tensor(torch.stack([rows, cols]), values, shape).to_sparse_csr()  # once
A = torch.sparse_csr_tensor(A.crow_indices().int(), A.col_indices().int(), A.values(), shape)
out = torch_geometric.utils.spmm(A, dense, "sum")
"""


def prepare(matrix: Matrix) -> Prepared:
    leaf = matrix.csr(torch.int32).requires_grad_()
    return Prepared(lambda dense: spmm(leaf, dense, "sum"), leaf)
