"""PyG's layers, pooling and utilities."""

import torch
from torch import Tensor, nn
from torch_geometric import nn as gnn
from torch_geometric import utils

from models.training import Example, Then

NODES, EDGES, WIDTH, GRAPHS = 2048, 4096, 64, 32


def _prepared(x: Tensor, edge_index: Tensor) -> Tensor:
    """What a script does to its graph before, or between, its layers."""
    edges = utils.to_undirected(utils.remove_self_loops(edge_index)[0])
    edges = utils.dropout_edge(utils.sort_edge_index(edges), p=0.2)[0]
    edges = utils.subgraph(torch.arange(NODES // 2), edges, num_nodes=NODES)[0]
    edges = utils.k_hop_subgraph(torch.arange(64), 2, edges, num_nodes=NODES)[1]
    edges, weights = utils.get_laplacian(edges, normalization="sym", num_nodes=NODES)
    source, target = utils.negative_sampling(edge_index, NODES)
    messages: Tensor = x[edges[0]] * weights[:, None]
    return (x[source] * x[target]).sum(-1) + messages.mean()


def _layers(x: Tensor, edge_index: Tensor) -> list[Example]:
    def mlp(outputs: int = WIDTH, inputs: int = WIDTH) -> nn.Module:
        return nn.Sequential(nn.Linear(inputs, WIDTH), nn.ReLU(), nn.Linear(WIDTH, outputs))

    degrees = torch.bincount(utils.degree(edge_index[1], NODES, torch.long))
    plain = [
        gnn.GCNConv(WIDTH, WIDTH),
        gnn.SAGEConv(WIDTH, WIDTH, normalize=True),
        gnn.SAGEConv(WIDTH, WIDTH, aggr="max"),
        gnn.GATConv(WIDTH, 8, heads=8, dropout=0.5),
        gnn.GATv2Conv(WIDTH, 8, heads=8),
        gnn.TransformerConv(WIDTH, 16, heads=4, beta=True),
        gnn.GINConv(mlp()),
        gnn.EdgeConv(mlp(inputs=2 * WIDTH)),
        gnn.ChebConv(WIDTH, WIDTH, K=3),
        gnn.GatedGraphConv(WIDTH, num_layers=1),
        gnn.GENConv(WIDTH, WIDTH),
        gnn.PNAConv(WIDTH, WIDTH, ["mean", "min", "std"], ["amplification"], degrees),
    ]
    found = [Example(layer, (x, edge_index), takes_autocast=False) for layer in plain[-3:]]
    found += [Example(layer, (x, edge_index)) for layer in plain[:-3]]
    features, relations = torch.randn(EDGES, WIDTH), torch.randint(4, (EDGES,))
    found.append(Example(gnn.GINEConv(mlp()), (x, edge_index, features)))
    found.append(Example(gnn.RGCNConv(WIDTH, WIDTH, 4), (x, edge_index, relations)))
    return found


def _poolings(x: Tensor, edge_index: Tensor) -> list[Example]:
    batch = torch.arange(NODES) // (NODES // GRAPHS)
    of_batches = [
        gnn.global_mean_pool,
        gnn.global_max_pool,
        gnn.GraphNorm(WIDTH),
        gnn.aggr.Set2Set(WIDTH, processing_steps=2),
        utils.to_dense_batch,
    ]
    found = [Example(Then(WIDTH, one), (x, batch), takes_autocast=False) for one in of_batches]
    found.append(Example(gnn.TopKPooling(WIDTH), (x, edge_index, None, batch)))
    dense_x, adjacency = x.view(GRAPHS, -1, WIDTH), torch.rand(GRAPHS, 64, 64)
    assignment = torch.randn(GRAPHS, 64, 8)
    found.append(Example(Then(WIDTH, gnn.dense_diff_pool), (dense_x, adjacency, assignment)))
    return found


def examples() -> list[Example]:
    x, edge_index = torch.randn(NODES, WIDTH), torch.randint(NODES, (2, EDGES))
    utilities = Example(Then(WIDTH, _prepared), (x, edge_index))
    return [*_layers(x, edge_index), *_poolings(x, edge_index), utilities]
