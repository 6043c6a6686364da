"""`torch_geometric.utils.spmm` on the CSR layout that it recommends."""

import torch

from kernelwatch.measure.libraries import require_library
from kernelwatch.workloads.backend_records import Backend
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.prepared import Prepared

spmm = require_library("torch_geometric").utils.spmm

USAGE = """
import torch, torch_geometric
A = torch.sparse_coo_tensor(torch.stack([rows, cols]), values, shape).to_sparse_csr()  # once
A = torch.sparse_csr_tensor(A.crow_indices().int(), A.col_indices().int(), A.values(), shape)
out = torch_geometric.utils.spmm(A, dense, "sum")
"""
BACKEND = Backend(
    label="PyG's spmm",
    call='torch_geometric.utils.spmm(A, Y, "sum")',
    libraries=("torch_geometric",),
    usage=USAGE,
)


def prepare(matrix: Matrix) -> Prepared:
    A = matrix.csr(torch.int32).requires_grad_()
    return Prepared(lambda dense: spmm(A, dense, "sum"), A)
