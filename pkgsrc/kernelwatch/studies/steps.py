"""Whole training steps, with dropout and Adam, before and after `accelerate`."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple

import torch
from torch import Tensor, nn

import tunedops
from kernelwatch.errors import UserError
from kernelwatch.measure import accuracy, compat, meters
from kernelwatch.measure.devices import Call, Device
from kernelwatch.measure.libraries import require_library
from kernelwatch.studies import race
from kernelwatch.studies.layers import CALLS_TO_SETTLE, csr_of

COLUMNS = ("model", "tunedops ms", "PyG's fastest ms", "ratio", "peak MB: ours / that peer's")
_NODES, _EDGES, _CLASSES = 169_343, 2_300_000, 40  # as ogbn-arxiv has; a CPU gets a tenth


class Model(NamedTuple):
    layer: Callable[[Any, int, int], Any]  # from PyG's `nn` and two widths
    widths: tuple[int, ...] = (128, 256, 256, 256)
    takes_csr: bool = True
    has_edge_features: bool = False


def _mlp(before: int, after: int) -> nn.Module:
    return nn.Sequential(nn.Linear(before, after), nn.ReLU(), nn.Linear(after, after))


_ON_ADJ_T = "GraphSAGE on `adj_t`"
MODELS = {
    "GCN, cached": Model(lambda pyg, a, b: pyg.GCNConv(a, b, cached=True)),
    _ON_ADJ_T: Model(lambda pyg, a, b: pyg.SAGEConv(a, b)),
    "GraphConv": Model(lambda pyg, a, b: pyg.GraphConv(a, b)),
    "GINE": Model(lambda pyg, a, b: pyg.GINEConv(_mlp(a, b)), (128,) * 4, False, True),
    # Attention makes the same messages from any format.
    "GAT": Model(lambda pyg, a, b: pyg.GATConv(a, b // 4, 4), takes_csr=False),
    "GATv2": Model(lambda pyg, a, b: pyg.GATv2Conv(a, b // 4, 4), takes_csr=False),
    "TransformerConv": Model(lambda pyg, a, b: pyg.TransformerConv(a, b // 4, 4), takes_csr=False),
}


class Network(nn.Module):
    """Graph layers, and a linear map to the classes unless the last layer is that narrow."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        pyg, widths = require_library("torch_geometric").nn, model.widths
        self.layers = nn.ModuleList(model.layer(pyg, *pair) for pair in zip(widths, widths[1:]))
        self.head = nn.Linear(widths[-1], _CLASSES) if widths[-1] > _CLASSES else None

    def forward(self, x: Tensor, *graph: Tensor) -> Tensor:
        for number, layer in enumerate(self.layers):
            x = nn.functional.dropout(x.relu(), 0.5, self.training) if number else x
            x = layer(x, *graph)
        return x if self.head is None else self.head(x.relu())


class Problem:
    def __init__(self, model: Model, nodes: int, edges: int, device: str) -> None:
        torch.manual_seed(0)
        ends = torch.randperm(nodes)[(nodes * torch.rand(2, edges).double() ** 2).long()].to(device)
        keys = (ends[1] * nodes + ends[0])[ends[0] != ends[1]].unique()
        self.index = torch.stack([keys % nodes, keys // nodes])
        self.x = torch.randn(nodes, model.widths[0], device=device)
        self.labels = torch.randint(min(model.widths[-1], _CLASSES), (nodes,), device=device)
        shape = (len(keys), model.widths[0])
        self.features = [torch.randn(shape, device=device)] if model.has_edge_features else []
        self._network = Network(model).to(device)

    def network(self, graph: Tensor, *, is_ours: bool) -> nn.Module:
        """A copy, whose output on this graph has been checked against PyG's."""
        network, given = copy.deepcopy(self._network), (self.x, graph, *self.features)
        if is_ours:
            with torch.no_grad():
                expected = copy.deepcopy(network).eval()(*given).double()
                found = tunedops.accelerate(network).eval()(*given)
            accuracy.verify("the output", found, expected, 1e-2)
            if set(tunedops.accelerated(network).values()) != {"accelerated"}:
                raise RuntimeError(tunedops.accelerated(network))
        return network.train()

    def step(
        self, network: nn.Module, graph: Tensor, forward: Any = None, capturable: bool = False
    ) -> Call:
        optimizer = torch.optim.Adam(network.parameters(), 1e-4, fused=True, capturable=capturable)

        def step() -> None:
            optimizer.zero_grad()
            out = (network if forward is None else forward)(self.x, graph, *self.features)
            nn.functional.cross_entropy(out, self.labels).backward()
            optimizer.step()

        return step


def run(device: Device, machine: str, page: Path | None) -> None:
    """`page` has a pair of comments for each device, and the table goes between them."""
    lines = [f"{machine}:", "", race.line(*COLUMNS), race.line(*["---"] * len(COLUMNS))]
    print(*lines[1:], sep="\n")
    for cells in rows(device):
        race.row(*cells)
        lines.append(race.line(*cells))
    if page:
        start, end = f"<!-- steps on {device.name} -->\n", f"\n<!-- end of {device.name} -->"
        before, _, rest = page.read_text(encoding="utf-8").partition(start)
        if end not in rest:
            raise UserError(f"{page} lacks the comments {start.strip()} and {end.strip()}.")
        page.write_text(before + start + "\n".join(lines) + rest[rest.index(end) :], "utf-8")


def rows(device: Device) -> Iterator[list[str]]:
    if device.name == "cuda":
        compat.allow_tf32(True)
    for name in MODELS:
        yield _row(device, name, dict(contenders(name, device.name)))
    if device.name == "cuda":
        yield from small_rows(device)


def contenders(name: str, device: str) -> Iterator[tuple[str, Call]]:
    model, share = MODELS[name], 1 if device == "cuda" else 10
    problem = Problem(model, _NODES // share, _EDGES // share, device)
    index, csr = problem.index, csr_of(problem.index, (len(problem.x),) * 2)
    ways = {
        "tunedops": csr if name == _ON_ADJ_T else index,
        **({} if name == _ON_ADJ_T else {"tunedops compiled": index}),
        "eager": index,
        "compiled": index,
        **({"CSR": csr} if model.takes_csr else {}),
    }
    torch.compiler.reset()
    for way, graph in ways.items():
        network = problem.network(graph, is_ours=way.startswith("tunedops"))
        with torch.no_grad():
            network(problem.x, graph, *problem.features)  # which fills a layer's cache
        forward = torch.compile(network, dynamic=False) if way.endswith("compiled") else None
        step = problem.step(network, graph, forward)
        for _ in range(CALLS_TO_SETTLE // len(model.widths[1:]) if way == "tunedops" else 1):
            step()
        yield way, step


def small_rows(device: Device) -> Iterator[list[str]]:
    gcn = Model(lambda pyg, a, b: pyg.GCNConv(a, b, cached=True), (500, 64, 3))
    problem = Problem(gcn, 19_717, 88_648, device.name)
    index = problem.index
    theirs, ours = (problem.network(index, is_ours=is_ours) for is_ours in (False, True))
    eager = problem.step(theirs, index)
    calls = {"tunedops": problem.step(ours, index), "eager": eager}
    for _ in range(CALLS_TO_SETTLE):
        calls["tunedops"]()
    yield _row(device, "GCN of pubmed's size, cached, both eager", calls)
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(ours), (problem.x, index))
    calls["tunedops"] = problem.step(graphed, index)  # type: ignore[arg-type]
    yield _row(device, "the same, ours by `make_graphed_callables`", calls)
    calls["tunedops"] = problem.step(ours, index, torch.compile(ours, mode="reduce-overhead"))
    yield _row(device, "the same, ours by `reduce-overhead`", calls)
    calls["tunedops"] = captured(problem, is_ours=True)
    yield _row(device, "the same, ours with its whole step captured", calls)

    gin = Model(lambda pyg, a, b: pyg.GINConv(_mlp(a, b)), (128,) * 6)
    problem = Problem(gin, 3_000, 6_400, device.name)
    calls = {name: captured(problem, name == "tunedops") for name in ("tunedops", "captured")}
    yield _row(device, "GIN on 3,000 nodes, both captured", calls)


def captured(problem: Problem, is_ours: bool) -> Call:
    network = problem.network(problem.index, is_ours=is_ours)
    step = problem.step(network, problem.index, capturable=True)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph, stream=stream):
        step()

    def replay(_: Call = step) -> None:  # which keeps the step's tensors alive
        graph.replay()

    return replay


def _row(device: Device, name: str, calls: dict[str, Call]) -> list[str]:
    for call in calls.values():
        call()
    times = race.race(device, calls)
    ours, peer = (
        min((way for way in times if way.startswith("tunedops") == is_ours), key=times.__getitem__)
        for is_ours in (True, False)
    )
    cells = [f"{race.ms(times[way])} {way.replace('tunedops', '')}".strip() for way in (ours, peer)]
    peaks = ""
    if name in MODELS:  # a CUDA graph holds its memory between the steps
        sizes = (meters.peak_memory(device, calls[way]).value or 0 for way in (ours, peer))
        peaks = " / ".join(f"{size / 1e6:,.0f}" for size in sizes)
    return [
        name,
        *(" ".join(cell.split()) for cell in cells),
        f"{times[peer] / times[ours]:.2f}",
        peaks,
    ]
