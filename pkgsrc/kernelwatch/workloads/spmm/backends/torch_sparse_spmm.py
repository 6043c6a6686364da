"""`torch_sparse.spmm`, which gathers a row of Y for each edge and scatters the products."""

import torch

from kernelwatch.measure.libraries import require_library
from kernelwatch.workloads.backend_records import Backend
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.prepared import Prepared

torch_sparse = require_library("torch_sparse")

USAGE = """
import torch, torch_sparse
index = torch.stack([rows, cols])  # once; quickest sorted by row
out = torch_sparse.spmm(index, values, *shape, dense)
"""
BACKEND = Backend(
    label="torch-sparse's spmm",
    call="torch_sparse.spmm(index, values, m, n, Y)",
    libraries=("torch_sparse",),
    usage=USAGE,
)


def prepare(matrix: Matrix) -> Prepared:
    ordered = matrix.coalesced()
    index = torch.stack([ordered.rows, ordered.cols])
    leaf = ordered.values.detach().requires_grad_()
    return Prepared(lambda dense: torch_sparse.spmm(index, leaf, *matrix.shape, dense), leaf)
