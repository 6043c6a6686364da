"""Synthetic data sets, as PyG's objects on the CPU. NumPy's legacy generator draws their edges.

Each takes the `share` of its full size that it is to have.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelwatch.measure import scratch
from kernelwatch.measure.libraries import require_library

ARXIV_WIDTH, ARXIV_CLASSES = 128, 40
CORA_WIDTH, CORA_CLASSES = 1_433, 7
RELATIONAL_WIDTH, RELATIONAL_CLASSES = 64, 8
RELATIONS = 60
NODE_TYPES = ["a", "b", "c", "d"]
EDGE_TYPES = [
    (source, "to", target) for source in NODE_TYPES for target in NODE_TYPES if source != target
]
ATOM_WIDTH, BOND_WIDTH = 9, 3
BATCH_SIZE = 128

_SEED = 123
_RELATIONAL_NODES, _RELATIONAL_EDGES = 15_000, 540_000
_BATCHES = 32


def arxiv(share: float) -> Any:
    """As many nodes and edges as ogbn-arxiv has."""
    return _citations(int(169_343 * share), int(1_166_243 * share), ARXIV_WIDTH, ARXIV_CLASSES)


def arxiv_with_edge_features(share: float) -> Any:
    graph = arxiv(share)
    graph.edge_attr = torch.randn(graph.num_edges, ARXIV_WIDTH)
    return graph


def cora(share: float) -> Any:
    return _citations(int(2_708 * share), int(10_556 * share), CORA_WIDTH, CORA_CLASSES)


def knowledge_graph(share: float) -> Any:
    """One type of node, and edges whose ends and relations are uniform."""
    random = np.random.RandomState(_SEED)
    nodes, edges = int(_RELATIONAL_NODES * share), int(_RELATIONAL_EDGES * share)
    return _pyg_data().Data(
        x=torch.randn(nodes, RELATIONAL_WIDTH),
        edge_index=_uniform(random, nodes, (2, edges)),
        edge_type=_uniform(random, RELATIONS, (edges,)),
        y=_uniform(random, RELATIONAL_CLASSES, (nodes,)),
    )


def typed_graph(share: float) -> Any:
    """A relation from each type of node to each other. The relations share the edges evenly."""
    random = np.random.RandomState(_SEED)
    nodes = int(_RELATIONAL_NODES * share)
    edges = int(_RELATIONAL_EDGES * share) // len(EDGE_TYPES)
    graph = _pyg_data().HeteroData()
    for node_type in NODE_TYPES:
        graph[node_type].x = torch.randn(nodes, RELATIONAL_WIDTH)
        graph[node_type].y = _uniform(random, RELATIONAL_CLASSES, (nodes,))
    for edge_type in EDGE_TYPES:
        graph[edge_type].edge_index = _uniform(random, nodes, (2, edges))
    return graph


def molecules(share: float) -> list[Any]:
    """Chains of 10 to 40 atoms, each with two more bonds that close rings.

    No two have the same target, so a batch's targets tell which molecules it should hold.
    """
    random = np.random.RandomState(_SEED)
    count = BATCH_SIZE * max(int(_BATCHES * share), 2)
    make_graph = _pyg_data().Data
    graphs = []
    for target in random.permutation(np.linspace(-1, 1, count)):
        atoms = random.randint(10, 41)
        ring_starts = random.randint(0, atoms - 5, 2)
        starts = np.concatenate([np.arange(atoms - 1), ring_starts])
        ends = np.concatenate([np.arange(1, atoms), ring_starts + 5])
        both_ways = np.stack([np.concatenate([starts, ends]), np.concatenate([ends, starts])])
        graph = make_graph(
            x=torch.randn(atoms, ATOM_WIDTH),
            edge_index=torch.from_numpy(both_ways),
            edge_attr=torch.randn(both_ways.shape[1], BOND_WIDTH),
            y=torch.tensor([target], dtype=torch.float32),
        )
        graphs.append(graph)
    return graphs


def _citations(nodes: int, edges: int, width: int, classes: int) -> Any:
    edge_index = scratch.made_once(f"skewed-{nodes}-{edges}", lambda: _skewed_edges(nodes, edges))
    return _pyg_data().Data(
        x=torch.randn(nodes, width),
        edge_index=torch.from_numpy(edge_index),
        y=torch.randint(classes, (nodes,)),
    )


def _skewed_edges(nodes: int, edges: int) -> np.ndarray:
    """Each end is a permutation of floor(nodes · u²). They are sorted by source, as PyG's are.

    Loops and duplicates are dropped, since layers treat them differently in a sparse matrix.
    """
    random = np.random.RandomState(_SEED)
    ranks = (nodes * random.random_sample((2, edges)) ** 2).astype(np.int64)
    sources, targets = random.permutation(nodes)[ranks]
    keys = np.unique((sources * nodes + targets)[sources != targets])
    return np.stack([keys // nodes, keys % nodes])


def _uniform(random: np.random.RandomState, limit: int, shape: tuple[int, ...]) -> Tensor:
    return torch.from_numpy(random.randint(0, limit, shape))


def _pyg_data() -> Any:
    return require_library("torch_geometric").data
