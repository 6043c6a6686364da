"""The layers that a model can be built from. All name their parameters as PyG's do."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

import torch
from torch import Tensor, nn

from kernelwatch.measure import compat
from kernelwatch.measure.libraries import require_library
from kernelwatch.workloads.spmm import backends, reference
from kernelwatch.workloads.spmm.matrix import Matrix

Multiply = Callable[[Tensor], Tensor]
PYG_PATHS = ("pyg_layers_csr", "pyg_layers_edge_index", "pyg_layers_sparse_tensor")
NAMES = (*backends.NAMES, *PYG_PATHS, "tunedops_layers")
LIBRARIES = {
    **backends.LIBRARIES,
    **dict.fromkeys(PYG_PATHS, "torch_geometric"),
    "pyg_layers_sparse_tensor": "torch_sparse torch_geometric",
}


@dataclass(frozen=True)
class Kit:
    gcn: Callable[[int, int], nn.Module]
    gin: Callable[[nn.Module], nn.Module]
    graph: tuple[Any, ...]  # the arguments that follow the features


def load(name: str, adjacency: Matrix, model: str) -> Kit:
    """What can be done once for a graph is done here, GCN's normalisation included."""
    if name == "tunedops_layers":
        layers = compat.require_tunedops(adjacency.values.device, "nn").nn
        edge_index = torch.stack([adjacency.cols, adjacency.rows])
        return Kit(layers.GCNConv, layers.GINConv, (layers.Graph(edge_index, adjacency.shape[0]),))
    matrix = _normalised(adjacency) if model == "gcn" else adjacency
    if name == "reference":
        return Kit(_Gcn, _Gin, (lambda dense: _Reference.apply(matrix, dense),))
    if name in PYG_PATHS:
        return _pyg(name, matrix, weighted=model == "gcn")
    prepared = backends.load(name)(matrix)
    prepared.leaf.requires_grad_(False)
    return Kit(_Gcn, _Gin, (prepared.multiply,))


def _normalised(adjacency: Matrix) -> Matrix:
    """D^-½ (A + I) D^-½, for a graph without loops."""
    nodes = torch.arange(adjacency.shape[0], device=adjacency.rows.device)
    rows, cols = torch.cat([adjacency.rows, nodes]), torch.cat([adjacency.cols, nodes])
    scale = torch.bincount(rows).float().rsqrt()
    return Matrix(rows, cols, scale[rows] * scale[cols], adjacency.shape).coalesced()


def _pyg(name: str, matrix: Matrix, *, weighted: bool) -> Kit:
    layers = require_library("torch_geometric").nn
    graph: tuple[Any, ...]
    if name == "pyg_layers_csr":
        graph = (matrix.csr(torch.int32),)
    elif name == "pyg_layers_edge_index":
        graph = (torch.stack([matrix.cols, matrix.rows]), matrix.values)[: 1 + weighted]
    else:
        tensor = require_library("torch_sparse").SparseTensor(
            row=matrix.rows,
            col=matrix.cols,
            value=matrix.values if weighted else None,
            sparse_sizes=matrix.shape,
            is_sorted=True,
        )
        graph = (tensor.fill_cache_(),)
    return Kit(lambda *widths: layers.GCNConv(*widths, normalize=False), layers.GINConv, graph)


class _Gcn(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.lin = nn.Linear(before, after, bias=False)
        self.bias = nn.Parameter(torch.zeros(after))

    def forward(self, x: Tensor, multiply: Multiply) -> Tensor:
        narrowing = self.lin.out_features <= self.lin.in_features
        out: Tensor = multiply(self.lin(x)) if narrowing else self.lin(multiply(x))
        return out + self.bias


class _Gin(nn.Module):
    eps: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.nn = network
        self.register_buffer("eps", torch.zeros(1))

    def forward(self, x: Tensor, multiply: Multiply) -> Tensor:
        out: Tensor = self.nn(torch.addcmul(multiply(x), 1 + self.eps, x))
        return out


class _Reference(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, matrix: Matrix, dense: Tensor) -> Tensor:
        context.matrix = matrix
        return reference.product(matrix, dense)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, reference.dense_gradient(context.matrix, gradients[0])
