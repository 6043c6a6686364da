"""PyG's and DGL's own two-layer models, their graphs, and a training step for them."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor, nn

from kernelwatch.measure import compat
from kernelwatch.measure.libraries import require_library
from kernelwatch.measure.record import NoNumber, Outcome


def full_graph() -> list[tuple[Tensor, int, int]]:
    """For each layer: its edges, and its numbers of sources and of targets."""
    nodes, edges = 5_000, 40_000
    sources, hubs = ((nodes * torch.rand(n).double() ** 2).long() for n in (edges, edges - nodes))
    targets = torch.cat([torch.arange(nodes), hubs])
    sources = torch.where(sources == targets, (targets + 1) % nodes, sources)
    return [(torch.stack([sources, targets]), nodes, nodes)] * 2


def sampled_batch() -> list[tuple[Tensor, int, int]]:
    """256 seeds among 100,000 nodes, with 10 neighbours each and 5 for each of those."""
    ids, hops, first = {node: node for node in range(256)}, [], 0
    for fanout in (10, 5):
        known = len(ids)
        targets = torch.arange(first, known).repeat_interleave(fanout)
        drawn = (100_000 * torch.rand(len(targets)).double() ** 2).long().tolist()
        sources = torch.tensor([ids.setdefault(node, len(ids)) for node in drawn])
        sources = torch.where(sources == targets, targets + 1, sources)
        hops.append((torch.stack([sources, targets]), len(ids), known))
        first = known
    (near, _, seeds), (far, nodes, inner) = hops
    return [(torch.cat([near, far], 1), nodes, inner), (near, inner, seeds)]


def pyg_model(
    torch_geometric: Any, name: str, layers: list[tuple[Tensor, int, int]], device: str
) -> tuple[nn.Module, Callable[[Tensor], Tensor]]:
    """As after NeighborLoader, both layers run on all of the batch."""
    pyg, edge_index, seeds = torch_geometric.nn, layers[0][0].to(device), layers[1][2]
    if name in ("GCN", "GraphSAGE", "GAT"):
        options = {"heads": 4} if name == "GAT" else {}
        model = getattr(pyg, name)(64, 64, num_layers=2, out_channels=8, **options)
        return model, lambda x: model(x, edge_index)[:seeds]
    make = {
        "GraphConv": lambda width: pyg.GraphConv(64, width),
        "GINE": lambda width: pyg.GINEConv(nn.Linear(64, width)),
        "GATv2": lambda width: pyg.GATv2Conv(64, width // 4, heads=4),
        "Transformer": lambda width: pyg.TransformerConv(64, width // 4, heads=4),
    }[name]
    model = nn.ModuleDict({"convs": nn.ModuleList([make(64), make(8)])})
    graph = (edge_index, edge_features(edge_index)) if name == "GINE" else (edge_index,)
    first, second = model["convs"].children()
    return model, lambda x: second(first(x, *graph).relu(), *graph)[:seeds]


def edge_features(edge_index: Tensor) -> Tensor:
    drawn = torch.randn(edge_index.shape[1], 64, generator=torch.Generator().manual_seed(0))
    return drawn.to(edge_index.device)


def require_accelerate(device: str) -> Any:
    """tunedops, if at this commit its `accelerate` does not leave this device to PyG."""
    tunedops = compat.require_tunedops(device, "accelerate")
    pyg = require_library("torch_geometric")
    probe = tunedops.accelerate(pyg.nn.GINConv(nn.Identity())).to(device)
    probe(torch.ones(1, 1, device=device), torch.zeros(2, 1, dtype=torch.long, device=device))
    if (status := tunedops.accelerated(probe)[""]) != "accelerated":
        raise NoNumber(Outcome.UNSUPPORTED, f"this commit's layers are {status}")
    return tunedops


def accelerated(
    tunedops: Any, model: nn.Module, forward: Callable[[Tensor], Tensor], is_sampled: bool
) -> Callable[[Tensor], Tensor]:
    """A sampler gives a new graph at every step, so nothing may be kept of the last."""
    tunedops.accelerate(model)

    def afresh(x: Tensor) -> Tensor:
        tunedops.clear_cache()
        return forward(x)

    return afresh if is_sampled else forward


def dgl_model(
    dgl: Any, name: str, layers: list[tuple[Tensor, int, int]], device: str
) -> tuple[nn.Module, Callable[[Tensor], Tensor]]:
    """A whole graph is made once, and a batch's blocks in every step."""
    make = {
        "GCN": lambda width: dgl.nn.GraphConv(64, width),
        "GraphSAGE": lambda width: dgl.nn.SAGEConv(64, width, "mean"),
        "GAT": lambda width: dgl.nn.GATConv(64, min(width, 16), num_heads=4),
    }[name]
    model = nn.ModuleDict({"convs": nn.ModuleList([make(64), make(8)])})
    blocks = []
    for edges, sources, targets in layers:
        loops = torch.arange(0 if name == "GraphSAGE" else targets).expand(2, -1)
        blocks.append((tuple(torch.cat([edges, loops], 1).to(device)), sources, targets))
    is_whole = blocks[0][1] == blocks[0][2]
    whole = [dgl.graph(blocks[0][0], num_nodes=blocks[0][1])] * 2 if is_whole else None

    def forward(x: Tensor) -> Tensor:
        graphs = whole or [dgl.create_block(*block) for block in blocks]
        first, second = model["convs"].children()
        out: Tensor = second(graphs[1], first(graphs[0], x).flatten(1).relu())
        return out.mean(1) if name == "GAT" else out

    return model, forward


def training_step(
    model: nn.Module, forward: Callable[[Tensor], Tensor], x: Tensor, labels: Tensor
) -> Callable[[], list[Tensor]]:
    """The step returns the gradients."""
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

    def step() -> list[Tensor]:
        optimizer.zero_grad(set_to_none=True)
        nn.functional.cross_entropy(forward(x), labels).backward()
        optimizer.step()
        return [p.grad for p in model.parameters() if p.grad is not None]

    return step
