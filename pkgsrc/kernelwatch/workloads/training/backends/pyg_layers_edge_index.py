"""PyG's layers on an `edge_index`, from which they gather a message for each edge."""

import torch

from kernelwatch.workloads.backend_records import Backend
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.training.layers import Kit, pyg_kit, weighted_for

BACKEND = Backend(
    label="PyG's layers on edge_index",
    call="torch_geometric.nn.GCNConv or GINConv, as conv(x, edge_index)",
    libraries=("torch_geometric",),
)


def make_kit(adjacency: Matrix, model: str) -> Kit:
    matrix = weighted_for(model, adjacency)
    edge_index = torch.stack([matrix.cols, matrix.rows])
    if model == "gcn":
        return pyg_kit(edge_index, matrix.values)
    return pyg_kit(edge_index)
