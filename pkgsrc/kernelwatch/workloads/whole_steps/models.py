"""The models and their losses, written as a user of PyG would write them.

They have no dropout: a compiled or captured step draws masks that no reference could repeat.
"""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from kernelwatch.measure.libraries import require_library
from kernelwatch.workloads.whole_steps import data

Forward = Callable[..., Tensor]  # a model, or what `torch.compile` has made of it

_HEADS = 4


class NodeClassifier(nn.Module):
    """Graph layers with a ReLU between them. The last gives the classes' scores."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor, *graph: Tensor) -> Tensor:
        for number, layer in enumerate(self.layers):
            if number > 0:
                x = x.relu()
            x = layer(x, *graph)
        return x


class TypedNodeClassifier(nn.Module):
    """Heterogeneous layers, and one linear map that scores the nodes of all types."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.head = nn.Linear(data.RELATIONAL_WIDTH, data.RELATIONAL_CLASSES)

    def forward(self, x_dict: dict[str, Tensor], edge_index_dict: dict[Any, Tensor]) -> Any:
        for layer in self.layers:
            x_dict = {name: x.relu() for name, x in layer(x_dict, edge_index_dict).items()}
        return self.head(torch.cat([x_dict[name] for name in data.NODE_TYPES]))


class MoleculeRegressor(nn.Module):
    """Five GINE layers with batch norm, and a linear map of each molecule's mean."""

    def __init__(self) -> None:
        super().__init__()
        pyg, width = _pyg_layers(), 128
        self.atoms = nn.Linear(data.ATOM_WIDTH, width)
        self.bonds = nn.Linear(data.BOND_WIDTH, width)
        self.layers = nn.ModuleList([pyg.GINEConv(_perceptron(width, width)) for _ in range(5)])
        self.norms = nn.ModuleList([nn.BatchNorm1d(width) for _ in range(5)])
        self.pool = pyg.global_mean_pool
        self.head = nn.Linear(width, 1)

    def forward(
        self, x: Tensor, edge_index: Tensor, edge_attr: Tensor, batch: Tensor, graphs: int
    ) -> Any:
        x, edge_attr = self.atoms(x), self.bonds(edge_attr)
        for layer, norm in zip(self.layers, self.norms):
            x = norm(layer(x, edge_index, edge_attr)).relu()
        return self.head(self.pool(x, batch, graphs)).squeeze(1)


def gcn() -> nn.Module:
    return _for_arxiv(lambda before, after: _pyg_layers().GCNConv(before, after, cached=True), 256)


def graph_sage() -> nn.Module:
    return _for_arxiv(_pyg_layers().SAGEConv, 256)


def graph_conv() -> nn.Module:
    return _for_arxiv(_pyg_layers().GraphConv, 256)


def gine() -> nn.Module:
    return _for_arxiv(lambda *widths: _pyg_layers().GINEConv(_perceptron(*widths)), 128)


def gat() -> nn.Module:
    return _with_attention(_pyg_layers().GATConv)


def gat_v2() -> nn.Module:
    return _with_attention(_pyg_layers().GATv2Conv)


def transformer() -> nn.Module:
    return _with_attention(_pyg_layers().TransformerConv)


def small_gcn() -> nn.Module:
    """Uncached, so each call normalises the graph anew."""
    layer = _pyg_layers().GCNConv
    return NodeClassifier([layer(data.CORA_WIDTH, 16), layer(16, data.CORA_CLASSES)])


def rgcn() -> nn.Module:
    layer, width = _pyg_layers().RGCNConv, data.RELATIONAL_WIDTH
    return NodeClassifier([layer(width, width, data.RELATIONS) for _ in range(2)])


def hgt() -> nn.Module:
    layer, width = _pyg_layers().HGTConv, data.RELATIONAL_WIDTH
    metadata = (data.NODE_TYPES, data.EDGE_TYPES)
    return TypedNodeClassifier([layer(width, width, metadata, _HEADS) for _ in range(2)])


def hetero_sage() -> nn.Module:
    pyg, width = _pyg_layers(), data.RELATIONAL_WIDTH
    layers = []
    for _ in range(2):
        by_relation = {relation: pyg.SAGEConv(width, width) for relation in data.EDGE_TYPES}
        layers.append(pyg.HeteroConv(by_relation))
    return TypedNodeClassifier(layers)


def node_loss(model: Forward, graph: Any) -> Tensor:
    return functional.cross_entropy(model(graph.x, graph.edge_index), graph.y)


def node_loss_with_edge_features(model: Forward, graph: Any) -> Tensor:
    return functional.cross_entropy(model(graph.x, graph.edge_index, graph.edge_attr), graph.y)


def node_loss_with_relations(model: Forward, graph: Any) -> Tensor:
    return functional.cross_entropy(model(graph.x, graph.edge_index, graph.edge_type), graph.y)


def typed_node_loss(model: Forward, graph: Any) -> Tensor:
    labels = torch.cat([graph[name].y for name in data.NODE_TYPES])
    return functional.cross_entropy(model(graph.x_dict, graph.edge_index_dict), labels)


def molecule_loss(model: Forward, batch: Any) -> Tensor:
    predicted = model(batch.x, batch.edge_index, batch.edge_attr, batch.batch, batch.num_graphs)
    return functional.mse_loss(predicted, batch.y)


def _for_arxiv(layer: Callable[[int, int], nn.Module], hidden: int) -> nn.Module:
    return NodeClassifier(
        [layer(data.ARXIV_WIDTH, hidden), layer(hidden, hidden), layer(hidden, data.ARXIV_CLASSES)]
    )


def _with_attention(layer: Callable[..., nn.Module]) -> nn.Module:
    return _for_arxiv(lambda before, after: layer(before, after // _HEADS, heads=_HEADS), 128)


def _perceptron(before: int, after: int) -> nn.Module:
    return nn.Sequential(nn.Linear(before, before), nn.ReLU(), nn.Linear(before, after))


def _pyg_layers() -> Any:
    return require_library("torch_geometric").nn
