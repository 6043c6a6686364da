"""PyG's `EdgeIndex.matmul` where torch-sparse is installed, to which PyG then hands the product."""

from kernelwatch.workloads.spmm.backends import Prepared, pyg_edge_index, torch_sparse_tensor
from kernelwatch.workloads.spmm.matrix import Matrix

USAGE = "# with torch-sparse installed" + pyg_edge_index.USAGE


def prepare(matrix: Matrix) -> Prepared:
    torch_sparse_tensor.require_kernels(matrix)
    return pyg_edge_index.prepare(matrix)
