"""Message passing against PyG's fastest path: eager, on CSR, or compiled. Forward and backward."""

from __future__ import annotations

import copy
import itertools
from typing import Any, Callable, Iterator

import numpy as np
import torch
from torch import Tensor

import tunedops
from kernelwatch.measure import accuracy, meters
from kernelwatch.measure.devices import Call, Device
from kernelwatch.measure.libraries import require_library
from kernelwatch.studies import race
from kernelwatch.workloads.graphs import FAMILIES

# In each list, the kernels were not tuned on the second half. Keep it so.
# Targets, neighbours of each, sources and width; no neighbours stands for a GCN layer.
_SAMPLED = {
    "cpu": [
        (1_024, 10, 9_000, 256),
        (11_000, 15, 110_000, 128),
        (20_000, 0, 20_000, 64),
        (4_096, 25, 60_000, 100),
        (30_000, 5, 120_000, 64),
        (512, 15, 7_000, 602),
    ],
    "cuda": [
        (1_024, 10, 9_000, 256),
        (120_000, 10, 600_000, 100),
        (100_000, 0, 100_000, 64),
        (11_000, 15, 110_000, 128),
        (40_000, 25, 300_000, 64),
        (512, 15, 7_000, 602),
    ],
}
# Family, nodes, edges and width.
_WHOLE = {
    "cpu": [
        ("powerlaw", 20_000, 300_000, 128),
        ("powerlaw", 50_000, 1_500_000, 128),
        ("uniform", 10_000, 400_000, 64),
        ("communities", 40_000, 600_000, 64),
        ("powerlaw", 8_000, 500_000, 256),
        ("blocks", 60_000, 500_000, 96),
    ],
    "cuda": [
        ("powerlaw", 169_000, 2_300_000, 128),
        ("powerlaw", 233_000, 20_000_000, 128),
        ("uniform", 100_000, 4_000_000, 64),
        ("communities", 400_000, 6_000_000, 64),
        ("powerlaw", 80_000, 5_000_000, 256),
        ("blocks", 600_000, 5_000_000, 96),
    ],
}
_LARGE = {
    "cpu": [
        ("powerlaw", 50_000, 1_500_000, 128),
        ("powerlaw", 100_000, 4_000_000, 64),
        ("uniform", 60_000, 3_000_000, 64),
        ("communities", 170_000, 2_300_000, 128),
        ("powerlaw", 30_000, 3_000_000, 100),
        ("uniform", 200_000, 4_000_000, 32),
    ],
    "cuda": [
        ("powerlaw", 169_000, 2_300_000, 128),
        ("powerlaw", 233_000, 20_000_000, 128),
        ("uniform", 300_000, 15_000_000, 64),
        ("communities", 700_000, 10_000_000, 128),
        ("powerlaw", 150_000, 15_000_000, 100),
        ("uniform", 1_000_000, 20_000_000, 32),
    ],
}
_Shapes = dict[str, list[tuple[str, int, int, int]]]
CALLS_TO_SETTLE = 33  # tunedops then has planned the graph, as in any training run
_GRAPHS_IN_TURN = 6  # more than tunedops remembers


def sampled(device: Device) -> None:
    """A new graph at every step, so PyG's CSR is made in every step too."""
    pyg, score = require_library("torch_geometric").nn, race.Score(device, "tunedops")
    race.header("targets × neighbours, sources, width", "tunedops ms", "PyG ms", "ratio")
    for targets, neighbours, sources, width in _SAMPLED[device.name]:
        layer = pyg.SimpleConv("mean") if neighbours else pyg.GCNConv(width, width)
        calls = _sampled_calls(layer.to(device.name), device, targets, neighbours, sources, width)
        name = f"{targets:,} × {neighbours}, {sources:,}" if neighbours else f"GCN, {targets:,}"
        race.row(f"{name}, {width}", *score.cells("sampled", _checked_race(device, calls)))
    score.summarise()


def _sampled_calls(
    layer: Any, device: Device, targets: int, neighbours: int, sources: int, width: int
) -> dict[str, Call]:
    def draw() -> Tensor:
        ends = torch.arange(targets).repeat_interleave(neighbours)
        ends = ends if neighbours else torch.randint(targets, (2 * targets,))
        keys = (ends * sources + torch.randint(sources, ends.shape)).unique()
        index = torch.stack([keys % sources, keys // sources])
        return index[:, index[0] != index[1]].contiguous().to(device.name)

    graphs, size = [draw() for _ in range(_GRAPHS_IN_TURN)], (sources, targets)
    x = torch.randn(sources, width, device=device.name, requires_grad=True)

    def step(function: Callable[[Tensor], Tensor]) -> Call:
        turns = itertools.cycle(graphs)
        return _with_backward(lambda: function(next(turns)), x, layer, (targets, width))

    compiled, ours = _compiled(layer, dynamic=True), _accelerated(layer)
    if not neighbours:
        return {
            "tunedops": step(lambda index: ours(x, index)),
            "eager": step(lambda index: layer(x, index)),
            "CSR": step(lambda index: layer(x, csr_of(index, size))),
            "compiled": step(lambda index: compiled(x, index)),
        }
    return {
        "tunedops": step(lambda index: tunedops.matmul(index, x, height=targets, reduce="mean")),
        "eager": step(lambda index: layer((x, None), index, size=size)),
        "CSR": step(lambda index: layer((x, None), csr_of(index, size))),
        "compiled": step(lambda index: compiled((x, None), index, size=size)),
    }


def gat(device: Device) -> None:
    pyg = require_library("torch_geometric").nn
    _on_whole_graphs(device, "GAT", _WHOLE, lambda w: pyg.GATConv(w, w // 8, heads=8))


def sage_max(device: Device) -> None:
    pyg = require_library("torch_geometric").nn
    _on_whole_graphs(device, "SAGE, max", _WHOLE, lambda w: pyg.SAGEConv(w, w, aggr="max"))


def sage_mean(device: Device) -> None:
    pyg = require_library("torch_geometric").nn
    _on_whole_graphs(device, "SAGE, mean", _LARGE, lambda w: pyg.SAGEConv(w, w))


def _on_whole_graphs(
    device: Device, title: str, shapes: _Shapes, make: Callable[[int], Any]
) -> None:
    score = race.Score(device, "tunedops")
    race.header(title, "tunedops ms", "PyG ms", "ratio", "peak MB: ours / that peer's")
    for family, nodes, edges, width in shapes[device.name]:
        drawn = torch.from_numpy(np.stack(FAMILIES[family](np.random.RandomState(0), nodes, edges)))
        drawn = drawn.to(device.name)
        keys = (drawn[1] * nodes + drawn[0])[drawn[0] != drawn[1]].unique()
        index = torch.stack([keys % nodes, keys // nodes])
        x = torch.randn(nodes, width, device=device.name, requires_grad=True)
        calls = dict(_whole_calls(make(width).to(device.name), x, index))
        times = _checked_race(device, calls)
        peer = min((name for name in times if name != "tunedops"), key=times.__getitem__)
        peaks = (meters.peak_memory(device, calls[name]).value or 0 for name in ("tunedops", peer))
        name = f"{family}, {nodes:,} nodes, {len(keys):,} edges, width {width}"
        race.row(name, *score.cells(title, times), " / ".join(f"{p / 1e6:,.0f}" for p in peaks))
    score.summarise()


def _whole_calls(layer: Any, x: Tensor, index: Tensor) -> Iterator[tuple[str, Call]]:
    def step(function: Any, graph: Any) -> Call:
        return _with_backward(lambda: function(x, graph), x, layer, tuple(x.shape))

    size = (len(x), len(x))
    ours = step(_accelerated(layer), index)
    for _ in range(CALLS_TO_SETTLE * (x.is_cuda or layer.aggr == "mean")):
        ours()
    yield "tunedops", ours
    yield "compiled", step(_compiled(layer, dynamic=False), index)
    # With more numbers in its messages, eager PyG is far behind and takes many gigabytes.
    if index.shape[1] * x.shape[1] < (5e8 if x.is_cuda else 1e8):
        yield "eager", step(layer, index)
    if not layer.fuse:  # GAT makes the same messages from any format
        return
    if not x.is_cuda or layer.aggr != "max":  # which torch lacks for CSR on a GPU
        yield "CSR", step(layer, csr_of(index, size))
    sparse = require_library("torch_sparse").SparseTensor
    yield "SparseTensor", step(layer, sparse(index[1], None, index[0], None, size).fill_cache_())


def _compiled(layer: Any, *, dynamic: bool) -> Any:
    torch.compiler.reset()
    return torch.compile(layer, dynamic=dynamic)


def csr_of(index: Tensor, size: tuple[int, int]) -> Tensor:
    """Of edges that are sorted by target."""
    offsets = torch._convert_indices_from_coo_to_csr(index[1], size[1])
    ones = torch.ones(index.shape[1], device=index.device)
    return torch.sparse_csr_tensor(offsets, index[0], ones, size[::-1])


def _accelerated(layer: Any) -> Any:
    """A shallow copy has the same parameters, whose gradients a step asks for."""
    return tunedops.accelerate(copy.copy(layer))


def _with_backward(
    forward: Callable[[], Tensor], x: Tensor, layer: Any, shape: tuple[int, ...]
) -> Call:
    grad_output = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(x.device)
    return lambda: torch.autograd.grad(forward(), [x, *layer.parameters()], grad_output)[0]


def _checked_race(device: Device, calls: dict[str, Call]) -> dict[str, float]:
    ours, *others = (call() for call in calls.values())
    for other in others:
        error = accuracy.compare(ours, other.double())  # type: ignore[arg-type,attr-defined]
        if error.relative > 1e-2:
            raise RuntimeError(f"the gradients differ by {error.relative:.2g}")
    return race.race(device, calls)
