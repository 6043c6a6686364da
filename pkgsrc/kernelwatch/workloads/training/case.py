"""Forward, loss, backward and an Adam update, checked against the same network in float64."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from kernelwatch.measure import compat
from kernelwatch.workloads import backend_records
from kernelwatch.workloads.checked_calls import CheckedCall, CheckedCase
from kernelwatch.workloads.spmm import backends as spmm_backends
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.problems import Problem
from kernelwatch.workloads.training import backends as layer_backends
from kernelwatch.workloads.training import layers

MODELS = ("gcn", "gin")
# Synthetic stand-ins with the sizes of pubmed, DD and amazon0505, and their numbers of classes.
GRAPHS = {
    "synthetic-small": (Problem("communities", 19_717, 88_676, 500), 3),
    "synthetic-batched": (Problem("blocks", 334_925, 1_686_092, 89), 2),
    "synthetic-large": (Problem("communities", 410_236, 4_878_875, 96), 22),
}
_LIMIT = 2e-2  # a ReLU whose input rounds across zero changes whole terms of a gradient


class _Network(nn.Module):
    def __init__(self, model: str, kit: layers.Kit, width: int, classes: int) -> None:
        super().__init__()
        self._graph = kit.graph
        self.head: nn.Module
        if model == "gcn":
            self.convs = nn.ModuleList([kit.gcn(width, 16), kit.gcn(16, classes)])
            self.head = nn.Identity()
        else:
            self.convs = nn.ModuleList(kit.gin(_mlp(before)) for before in (width, 64, 64, 64, 64))
            self.head = nn.Sequential(nn.ReLU(), nn.Linear(64, classes))

    def forward(self, x: Tensor) -> Tensor:
        for index, conv in enumerate(self.convs):
            x = conv(x.relu() if index else x, *self._graph)
        out: Tensor = self.head(x)
        return out


def _mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 64))


@dataclass(frozen=True)
class TrainingCase(CheckedCase):
    model: str
    graph: str
    backend: str

    preset = "full"

    def kit_under_test(self, adjacency: Matrix) -> layers.Kit:
        if self.backend in backend_records.layer_backends():
            return layer_backends.load(self.backend)(adjacency, self.model)
        return layers.kit_around(spmm_backends.load(self.backend), adjacency, self.model)

    def kernel(self) -> CheckedCall:
        compat.allow_tf32(False)
        problem, classes = GRAPHS[self.graph]
        inputs = problem.inputs(self.device)
        edges = inputs.matrix.coalesced()
        rows, cols = (end[edges.rows != edges.cols] for end in (edges.rows, edges.cols))
        adjacency = Matrix(rows, cols, torch.ones_like(rows).float(), edges.shape)
        features, labels = inputs.dense, inputs.grad_output[:, :classes].argmax(1)

        def build(kit: layers.Kit) -> nn.Module:
            torch.manual_seed(0)
            return _Network(self.model, kit, problem.width, classes).to(self.device)

        def gradients(network: nn.Module, x: Tensor) -> Tensor:
            """Of every parameter, in one vector."""
            network.zero_grad(set_to_none=True)
            loss = nn.functional.cross_entropy(network(x), labels)
            loss.backward()
            found = [p.grad for _, p in sorted(network.named_parameters()) if p.grad is not None]
            return torch.cat([gradient.reshape(-1) for gradient in found])

        exact = build(layers.reference_kit(adjacency, self.model))
        network = build(self.kit_under_test(adjacency))
        network.load_state_dict(exact.state_dict())
        optimiser = torch.optim.Adam(network.parameters(), lr=1e-3)

        def step() -> Tensor:
            found = gradients(network, features)
            optimiser.step()
            return found

        return CheckedCall(
            step,
            expected=lambda: gradients(exact.double(), features.double()),
            limit=_LIMIT,
            dtype=torch.float16,  # for its floor of 1e-3, since those ReLUs make the error noisy
            bytes=features.numel() * 4 + len(rows) * 4,
        )
