"""What is trained: each model with its data, and the ways that apply to it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Callable

from torch import Tensor, nn

from kernelwatch.measure.record import DEVICES
from kernelwatch.workloads.whole_steps import data, feeds, models, ways
from kernelwatch.workloads.whole_steps.ways import Way

# A ReLU whose input rounds across zero changes whole terms of a gradient, and among few nodes each
# term weighs more. On the molecules, PyG's own float32 step is sometimes 1% off.
_LIMIT, _LIMIT_OF_FEW_NODES = 0.01, 0.05


@dataclass(frozen=True)
class Task:
    name: str
    label: str  # for people
    make_model: Callable[[], nn.Module]
    make_data: Callable[[float], Any]
    loss: Callable[[models.Forward, Any], Tensor]
    ways: tuple[Way, ...]
    make_feed: Callable[[Any, Way, str], feeds.Feed] = feeds.WholeGraph
    shapes_vary: bool = False  # between calls of a layer; they are then compiled as dynamic
    gradient_limit: float = _LIMIT  # past this relative error a step is wrong
    share: float = 1.0  # of the data's full size
    devices: tuple[str, ...] = DEVICES


_USUAL = (ways.EAGER, ways.COMPILED, ways.ACCELERATED)
_LARGE = (*_USUAL, ways.ACCELERATED_COMPILED)
# Attention and GINE make the same messages from any format, so CSR gains them nothing.
_LARGE_WITH_CSR = (*_LARGE, ways.CSR)
_SMALL = (*_USUAL, ways.CAPTURED)

_ON_ARXIV = [
    Task("GCN", "GCN", models.gcn, data.arxiv, models.node_loss, _LARGE_WITH_CSR),
    Task(
        "GraphSAGE", "GraphSAGE", models.graph_sage, data.arxiv, models.node_loss, _LARGE_WITH_CSR
    ),
    Task(
        "GraphConv", "GraphConv", models.graph_conv, data.arxiv, models.node_loss, _LARGE_WITH_CSR
    ),
    Task(
        "GINE",
        "GINE",
        models.gine,
        data.arxiv_with_edge_features,
        models.node_loss_with_edge_features,
        _LARGE,
    ),
    Task("GAT", "GAT", models.gat, data.arxiv, models.node_loss, _LARGE),
    Task("GATv2", "GATv2", models.gat_v2, data.arxiv, models.node_loss, _LARGE),
    Task(
        "Transformer", "TransformerConv", models.transformer, data.arxiv, models.node_loss, _LARGE
    ),
]

_OF_ONE_SIZE = [
    Task(
        "RGCN",
        "RGCN",
        models.rgcn,
        data.knowledge_graph,
        models.node_loss_with_relations,
        _USUAL,
        shapes_vary=True,  # PyG takes the edges of one relation at a time
    ),
    Task("HGT", "HGT", models.hgt, data.typed_graph, models.typed_node_loss, _USUAL),
    Task(
        "HeteroSAGE",
        "heterogeneous SAGE",
        models.hetero_sage,
        data.typed_graph,
        models.typed_node_loss,
        _USUAL,
    ),
    Task(
        "GINE-molecules",
        "GINE on molecules",
        models.MoleculeRegressor,
        data.molecules,
        models.molecule_loss,
        (*_SMALL, ways.WORKERS, ways.COMPILED_WORKERS),
        make_feed=feeds.ShuffledBatches,
        shapes_vary=True,
        gradient_limit=_LIMIT_OF_FEW_NODES,
    ),
    Task(
        "GCN-Cora",
        "GCN of Cora's size",
        models.small_gcn,
        data.cora,
        models.node_loss,
        _SMALL,
        gradient_limit=_LIMIT_OF_FEW_NODES,
    ),
]


def _at_size(task: Task, thousands: int, share: float, device: str) -> Task:
    return dataclasses.replace(
        task,
        name=f"{task.name}-{thousands}k",
        label=f"{task.label}, {thousands},000 nodes",
        share=share,
        devices=(device,),
    )


TASKS = {
    task.name: task
    for task in [
        *(_at_size(task, 169, 1.0, "cuda") for task in _ON_ARXIV),
        *(_at_size(task, 17, 0.1, "cpu") for task in _ON_ARXIV),
        *_OF_ONE_SIZE,
    ]
}
