"""A small graph, and the equations of layers on it in plain torch, for references in float64."""

from __future__ import annotations

from typing import Callable

import torch
from torch import Tensor

from kernelwatch.workloads.message_passing import references

NODES, EDGES, WIDTH = 2_000, 16_000, 32

Transform = Callable[[Tensor], Tensor]


def random_edges(nodes: int, edges: int) -> Tensor:
    """Without self-loops. Some nodes are targets far more often than others."""
    targets = (nodes * torch.rand(edges).double() ** 2).long()
    return torch.stack([(targets + torch.randint(1, nodes, (edges,))) % nodes, targets])


def sum_by_target(messages: Tensor, edge_index: Tensor, nodes: int) -> Tensor:
    return messages.new_zeros(nodes, messages.shape[1]).index_add(0, edge_index[1], messages)


def gcn(linear: Transform, x: Tensor, edge_index: Tensor) -> Tensor:
    scale = (1 + edge_index[1].bincount(minlength=len(x))).double().rsqrt()[:, None]
    scaled = scale * linear(x)
    return scale * (scaled + sum_by_target(scaled[edge_index[0]], edge_index, len(x)))


def gine(linear: Transform, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
    messages = (x[edge_index[0]] + edge_attr).relu()
    return linear(x + sum_by_target(messages, edge_index, len(x)))


def largest_difference(linear: Transform, x: Tensor, edge_index: Tensor) -> Tensor:
    """The largest is chosen in float32, as the layer chooses it. Ties share the gradient."""
    messages = x[edge_index[0]] - x[edge_index[1]]
    rounded = messages.detach().float().numpy()
    shares = references.max_gradient(rounded, edge_index[1].numpy(), torch.ones(x.shape).numpy())
    return linear(sum_by_target(messages * torch.from_numpy(shares), edge_index, len(x)))


def attention(linear: Transform, x: Tensor, edge_index: Tensor) -> Tensor:
    sources, queries = x[edge_index[0]], linear(x)[edge_index[1]]
    weights = ((queries * sources).sum(1, keepdim=True) / x.shape[1] ** 0.5).exp()
    totals = sum_by_target(weights, edge_index, len(x))[edge_index[1]]
    return sum_by_target(weights / totals * sources, edge_index, len(x))
