"""PyG's `EdgeIndex.matmul`, on sorted edges with every cache filled."""

import torch

from kernelwatch.measure.libraries import require_library
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads.backend_records import Backend
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.prepared import Prepared

torch_geometric = require_library("torch_geometric")

USAGE = """
import torch, torch_geometric
A = torch.sparse_coo_tensor(torch.stack([rows, cols]), values, shape).coalesce()  # once
index = torch_geometric.EdgeIndex(A.indices(), sparse_size=shape, sort_order="row").fill_cache_()
out = index.matmul(dense, A.values())
"""
BACKEND = Backend(
    label="PyG's EdgeIndex.matmul",
    call="torch_geometric.EdgeIndex.matmul(Y, values)",
    libraries=("torch_geometric",),
    usage=USAGE,
)


def prepare(matrix: Matrix) -> Prepared:
    if not hasattr(torch_geometric, "EdgeIndex"):
        raise NoNumber(Outcome.UNSUPPORTED, "this release of PyG has no EdgeIndex")
    ordered = matrix.coalesced()
    edges = torch.stack([ordered.rows, ordered.cols])
    index = torch_geometric.EdgeIndex(edges, sparse_size=matrix.shape, sort_order="row")
    index.fill_cache_()
    leaf = ordered.values.detach().requires_grad_()
    return Prepared(lambda dense: index.matmul(dense, leaf), leaf)
