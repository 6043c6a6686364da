"""The inputs of the spmm cases: seeded graphs of several families and sizes, and users' own."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kernelwatch.measure import scratch
from kernelwatch.measure.settings import ON_REQUEST
from kernelwatch.workloads import graphs
from kernelwatch.workloads.own_graphs import own_graphs, read_matrix
from kernelwatch.workloads.spmm.matrix import Matrix

_SEED = 123


@dataclass(frozen=True)
class Inputs:
    matrix: Matrix
    dense: Tensor
    grad_output: Tensor  # the gradient that arrives at the output

    def work(self, *, backward: bool) -> tuple[int, int]:
        """The fewest bytes that a pass moves, with 4-byte indices, and its operations."""
        nnz, size = len(self.matrix.values), self.dense.element_size()
        moved = nnz * (4 + size) + (self.dense.numel() + self.grad_output.numel()) * size
        operations = 2 * nnz * self.dense.shape[1]
        if backward:  # reads A, Y and grad_output; writes two gradients
            return 2 * moved + (self.dense.numel() + nnz) * size, 3 * operations
        return moved, operations


@dataclass(frozen=True)
class Published:
    """Known values of t = (A @ Y).sum(), and of its gradient at the first and last three edges."""

    total: float
    gradient_ends: tuple[float, ...]


@dataclass(frozen=True)
class Problem:
    family: str
    nodes: int
    edges: int
    width: int
    preset: str = "default"
    published: Published | None = None
    sooner_for: tuple[str, ...] = ()  # backends that the next smaller preset runs it on

    @property
    def name(self) -> str:
        return f"{self.family}-n{_short(self.nodes)}-e{_short(self.edges)}-w{self.width}"

    def inputs(self, device: str) -> Inputs:
        edges = scratch.made_once(f"{self.family}-{self.nodes}-{self.edges}", self._draw)
        rows, cols = (torch.from_numpy(end.astype(np.int64)).to(device) for end in edges)
        generator = torch.Generator().manual_seed(_SEED)
        values, dense, grad_output = (
            torch.randn(shape, generator=generator).to(device)
            for shape in [(len(rows),), (self.nodes, self.width), (self.nodes, self.width)]
        )
        return Inputs(Matrix(rows, cols, values, (self.nodes, self.nodes)), dense, grad_output)

    def _draw(self) -> np.ndarray:
        random = np.random.RandomState(_SEED)
        return np.array(graphs.FAMILIES[self.family](random, self.nodes, self.edges), np.int32)


@dataclass(frozen=True)
class _OwnProblem(Problem):
    """A graph of `graphs.toml`. Its family is its whole name."""

    path: str = ""

    @property
    def name(self) -> str:
        return self.family

    def inputs(self, device: str) -> Inputs:
        return inputs_from(self.path, self.width, torch.float32, device)


def inputs_from(path: str, width: int, dtype: torch.dtype, device: str = "cpu") -> Inputs:
    """A graph that `graphfiles.converting` saved, with random features."""
    saved = read_matrix(path)
    generator = torch.Generator().manual_seed(_SEED)
    dense, grad_output = (
        torch.randn(side, width, generator=generator).to(device, dtype)
        for side in reversed(saved.shape)
    )
    edges = (saved.rows.to(device), saved.cols.to(device), saved.values.to(device, dtype))
    return Inputs(Matrix(*edges, saved.shape), dense, grad_output)


def _short(count: int) -> str:
    for size, suffix in ((10**6, "M"), (10**3, "k")):
        if count >= size:
            return f"{count / size:g}{suffix}"
    return str(count)


# By the names that the results have.
PROBLEMS = {
    "uniform-n2.5k-e40k-w64": Problem("uniform", 2_500, 40_000, 64, ON_REQUEST),
    "uniform-n5k-e40k-w64": Problem("uniform", 5_000, 40_000, 64, "quick"),
    # The memory of these two backends has grown with the nodes squared.
    "uniform-n10k-e40k-w64": Problem(
        "uniform", 10_000, 40_000, 64, ON_REQUEST, sooner_for=("torch_coo", "torch_csr")
    ),
    "uniform-n5k-e160k-w64": Problem("uniform", 5_000, 160_000, 64, ON_REQUEST),
    "uniform-n5k-e640k-w64": Problem("uniform", 5_000, 640_000, 64, ON_REQUEST),
    "uniform-n5k-e160k-w128": Problem("uniform", 5_000, 160_000, 128, ON_REQUEST),
    "powerlaw-n2.5k-e40k-w64": Problem("powerlaw", 2_500, 40_000, 64, ON_REQUEST),
    "powerlaw-n5k-e40k-w64": Problem("powerlaw", 5_000, 40_000, 64, ON_REQUEST),
    "powerlaw-n10k-e40k-w64": Problem("powerlaw", 10_000, 40_000, 64, ON_REQUEST),
    "powerlaw-n5k-e160k-w64": Problem("powerlaw", 5_000, 160_000, 64, sooner_for=("tunedops",)),
    "powerlaw-n5k-e640k-w64": Problem("powerlaw", 5_000, 640_000, 64, ON_REQUEST),
    "powerlaw-n100k-e2M-w64": Problem("powerlaw", 100_000, 2_000_000, 64, "full"),
    "uniform-n60k-e50k-w200": Problem(
        "uniform",
        60_000,
        50_000,
        200,
        "full",
        Published(1653.479, (-9.5381, -11.1868, -7.3291, -7.0068, 10.7648, -11.1320)),
    ),
    "uniform-n60k-e500k-w200": Problem(
        "uniform",
        60_000,
        500_000,
        200,
        "full",
        Published(-14356.60, (11.1778, -22.7249, -4.5888, -24.6294, 4.4844, 4.5446)),
    ),
    "uniform-n60k-e5M-w200": Problem(
        "uniform",
        60_000,
        5_000_000,
        200,
        "full",
        Published(7377.28, (18.3335, -23.7182, -4.3458, 13.7045, 9.3865, -12.4589)),
    ),
}
for _graph in own_graphs():
    PROBLEMS[_graph.name] = _OwnProblem(
        _graph.name, nodes=0, edges=0, width=_graph.width, preset=_graph.preset, path=_graph.path
    )
