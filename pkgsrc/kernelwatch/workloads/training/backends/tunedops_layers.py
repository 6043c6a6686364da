"""tunedops' layers, which normalise the graph themselves."""

import torch

from kernelwatch.measure import compat
from kernelwatch.workloads.backend_records import Backend
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.training.layers import Kit

BACKEND = Backend(
    label="tunedops.nn",
    call="tunedops.nn.GCNConv or GINConv, as conv(x, graph)",
    is_tunedops=True,
)


def make_kit(adjacency: Matrix, model: str) -> Kit:
    layers = compat.require_tunedops(adjacency.values.device, "nn").nn
    edge_index = torch.stack([adjacency.cols, adjacency.rows])
    return Kit(layers.GCNConv, layers.GINConv, (layers.Graph(edge_index, adjacency.shape[0]),))
