"""The layers that a model can be built from. All name their parameters as PyG's do."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

import torch
from torch import Tensor, nn

from kernelwatch.measure.libraries import require_library
from kernelwatch.workloads import backend_records
from kernelwatch.workloads.spmm import backends, reference
from kernelwatch.workloads.spmm.matrix import Matrix

Multiply = Callable[[Tensor], Tensor]

# The training suite's backends: our own layers around each spmm backend, and then the libraries'.
_LAYERS = backend_records.layer_backends()
NAMES = (*backends.NAMES, *_LAYERS)
LIBRARIES = {
    **backends.LIBRARIES,
    **{name: " ".join(one.libraries) for name, one in _LAYERS.items() if one.libraries},
}
LEGEND = {name: one.call for name, one in backend_records.built_in_backends().items()}


@dataclass(frozen=True)
class Kit:
    """One library's layers, and a graph in the form that they take."""

    gcn: Callable[[int, int], nn.Module]
    gin: Callable[[nn.Module], nn.Module]
    graph: tuple[Any, ...]  # the arguments that follow the features


def kit_around(prepare: backends.Prepare, adjacency: Matrix, model: str) -> Kit:
    """Our own layers, which leave the sparse product to a backend."""
    prepared = prepare(weighted_for(model, adjacency))
    prepared.leaf.requires_grad_(False)
    return Kit(_Gcn, _Gin, (prepared.multiply,))


def reference_kit(adjacency: Matrix, model: str) -> Kit:
    """Our own layers, with the product in float64."""
    matrix = weighted_for(model, adjacency)
    return Kit(_Gcn, _Gin, (lambda dense: _Reference.apply(matrix, dense),))


def pyg_kit(*graph: Any) -> Kit:
    """The graph has been normalised already."""
    layers = require_library("torch_geometric").nn
    return Kit(lambda *widths: layers.GCNConv(*widths, normalize=False), layers.GINConv, graph)


def weighted_for(model: str, adjacency: Matrix) -> Matrix:
    """GCN multiplies by D^-½ (A + I) D^-½, and GIN by A itself, which has no loops."""
    if model != "gcn":
        return adjacency
    nodes = torch.arange(adjacency.shape[0], device=adjacency.rows.device)
    rows, cols = torch.cat([adjacency.rows, nodes]), torch.cat([adjacency.cols, nodes])
    scale = torch.bincount(rows).float().rsqrt()
    return Matrix(rows, cols, scale[rows] * scale[cols], adjacency.shape).coalesced()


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
