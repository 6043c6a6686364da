"""PyG's layers on an int32 CSR tensor."""

import torch

from kernelwatch.workloads.backend_records import Backend
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.training.layers import Kit, pyg_kit, weighted_for

BACKEND = Backend(
    label="PyG's layers on CSR",
    call="torch_geometric.nn.GCNConv or GINConv, as conv(x, csr)",
    libraries=("torch_geometric",),
)


def make_kit(adjacency: Matrix, model: str) -> Kit:
    return pyg_kit(weighted_for(model, adjacency).csr(torch.int32))
