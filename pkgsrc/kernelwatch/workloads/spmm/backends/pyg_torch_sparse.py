"""PyG's `EdgeIndex.matmul` where torch-sparse is installed, to which PyG then hands the product."""

from kernelwatch.workloads.backend_records import Backend
from kernelwatch.workloads.spmm.backends import pyg_edge_index, torch_sparse_tensor
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.prepared import Prepared

USAGE = "# with torch-sparse installed" + pyg_edge_index.USAGE
BACKEND = Backend(
    label="PyG's EdgeIndex.matmul with torch-sparse",
    call="torch_geometric.EdgeIndex.matmul(Y, values), with torch-sparse installed",
    libraries=("torch_sparse", "torch_geometric"),
    usage=USAGE,
)


def prepare(matrix: Matrix) -> Prepared:
    torch_sparse_tensor.require_kernels(matrix)
    return pyg_edge_index.prepare(matrix)
