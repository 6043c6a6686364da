"""`torch_sparse.SparseTensor`, with its transpose cached."""

import torch

from kernelwatch.measure.libraries import require_library
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads.backend_records import Backend
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.prepared import Prepared

torch_sparse = require_library("torch_sparse")

USAGE = """
from torch_sparse import SparseTensor
A = SparseTensor(row=rows, col=cols, value=values, sparse_sizes=shape).fill_cache_()  # once
out = A.matmul(dense)
"""
BACKEND = Backend(
    label="torch-sparse's SparseTensor.matmul",
    call="torch_sparse.SparseTensor.matmul(Y)",
    libraries=("torch_sparse",),
    usage=USAGE,
)


def require_kernels(matrix: Matrix) -> None:
    if matrix.values.is_cuda and torch.ops.torch_sparse.cuda_version() == -1:
        raise NoNumber(Outcome.NOT_INSTALLED, "this build of torch-sparse has no CUDA kernels")


def prepare(matrix: Matrix) -> Prepared:
    require_kernels(matrix)
    ordered = matrix.coalesced()
    leaf = ordered.values.detach().requires_grad_()
    tensor = torch_sparse.SparseTensor(
        row=ordered.rows, col=ordered.cols, value=leaf, sparse_sizes=matrix.shape, is_sorted=True
    )
    tensor.fill_cache_()
    return Prepared(tensor.matmul, leaf)
