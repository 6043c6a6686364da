"""PyG's layers on torch-sparse's `SparseTensor`, with all of its caches filled."""

from kernelwatch.measure.libraries import require_library
from kernelwatch.workloads.backend_records import Backend
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.training.layers import Kit, pyg_kit, weighted_for

torch_sparse = require_library("torch_sparse")

BACKEND = Backend(
    label="PyG's layers on SparseTensor",
    call="torch_geometric.nn.GCNConv or GINConv, as conv(x, sparse_tensor)",
    libraries=("torch_sparse", "torch_geometric"),
    built_on="torch_sparse_tensor",
)


def make_kit(adjacency: Matrix, model: str) -> Kit:
    matrix = weighted_for(model, adjacency)
    tensor = torch_sparse.SparseTensor(
        row=matrix.rows,
        col=matrix.cols,
        value=matrix.values if model == "gcn" else None,
        sparse_sizes=matrix.shape,
        is_sorted=True,
    )
    return pyg_kit(tensor.fill_cache_())
