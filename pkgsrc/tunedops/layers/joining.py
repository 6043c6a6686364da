"""Many layers of the form lin(reduced sources) + root(targets), computed together."""

from __future__ import annotations

from typing import Any, Hashable, List, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from tunedops.backends.merging import GraphPart, merged, merged_with_relations
from tunedops.backends.operands import EXTREMES
from tunedops.backends.sorting import sorted_by_relation
from tunedops.graphs.relations import RelationSizes
from tunedops.layers import relational
from tunedops.layers.relational import Method
from tunedops.operators import batched
from tunedops.operators.batched import TargetKind


class EdgeType(NamedTuple):
    """One layer and its arguments, taken apart."""

    call: Any
    sources: Tensor
    targets: Tensor
    edge_index: Tensor
    how: str
    weight: Tensor
    bias: Tensor | None
    root: Tensor | None

    def likeness(self) -> Hashable:
        """Equal for those that can be computed together."""
        root_shape = None if self.root is None else self.root.shape
        features = (self.sources.dtype, self.targets.dtype, self.weight.dtype, self.sources.device)
        return self.how, self.weight.shape, root_shape, self.bias is None, features


# Edge types that are alike and have the same targets. The sum of their outputs is wanted.
Summands = List[EdgeType]


def choose_method(summands: Summands) -> Method | None:
    first = summands[0]
    edges = sum([edge_type.edge_index.shape[1] for edge_type in summands])
    slots = first.targets.shape[0] * len(summands)
    return relational.choose_method(slots, edges, first.sources, first.how)


class _AllFeatures:
    """Matrices of features one below the other, each of them once."""

    def __init__(self) -> None:
        self.matrices: list[Tensor] = []
        self.rows = 0
        self._places: dict[int, tuple[int, int]] = {}

    def place(self, features: Tensor) -> tuple[int, int]:
        """Its position among the matrices, and its first row."""
        if id(features) not in self._places:
            self._places[id(features)] = len(self.matrices), self.rows
            self.matrices.append(features)
            self.rows += features.shape[0]
        return self._places[id(features)]


def sums_by_slots(sums: list[Summands]) -> list[Tensor]:
    """All are alike. They take one reduction, and then one matmul each.

    A target has a slot for each edge type. Where it can, it has one more for its own features,
    which an edge from itself brings there.
    """
    first = sums[0][0]
    has_own_slot = _can_have_own_slot(first)
    features, first_slot = _AllFeatures(), 0
    parts: list[GraphPart] = []
    kinds, weights, biases = [], [], []
    for summands in sums:
        targets, count = summands[0].targets, len(summands)
        nodes = targets.shape[0]
        graphs: list[tuple[Tensor, Tensor | None]] = [
            (one.sources, one.edge_index) for one in summands
        ]
        slots_of_weights = list(range(count))
        weights += [edge_type.weight for edge_type in summands]
        if has_own_slot:
            graphs.append((targets, None))
            slots_of_weights += [count] * count
            weights += _roots(summands)
        own_biases = _biases(summands)
        biases += own_biases

        slots_each, reached = len(graphs), set()
        for slot, (sources, edge_index) in enumerate(graphs):
            position, first_source = features.place(sources)
            reached.add(position)
            edges = nodes if edge_index is None else edge_index.shape[1]
            numbering = (sources.shape[0], nodes, first_source, first_slot + slot, slots_each)
            parts.append(GraphPart(edge_index, edges, *numbering, 0))
        kinds.append(TargetKind(nodes, slots_each, reached, slots_of_weights, len(own_biases)))
        first_slot += nodes * slots_each

    to_slots = merged(parts, first.sources.device)
    slots = batched.reduced_slots(to_slots, first.how, kinds, features.matrices)
    matrices, bias_sums = batched.slot_matrices(kinds, weights, biases)
    outs = [linear(*operands) for operands in zip(slots, matrices, bias_sums)]
    if has_own_slot:
        return outs
    return [_plus_roots(out, summands) for out, summands in zip(outs, sums)]


def _can_have_own_slot(edge_type: EdgeType) -> bool:
    """A max or min would halve the gradient of a feature that is 0, as torch's does."""
    return (
        edge_type.root is not None
        and edge_type.root.shape == edge_type.weight.shape
        and edge_type.targets.dtype == edge_type.sources.dtype
        and edge_type.how not in EXTREMES
    )


def sum_by_segments(summands: Summands) -> Tensor:
    """One segmented matmul, for edge types that have few edges for their targets."""
    first, features = summands[0], _AllFeatures()
    height, parts = first.targets.shape[0], []
    for number, edge_type in enumerate(summands):
        _, first_source = features.place(edge_type.sources)
        numbering = (edge_type.sources.shape[0], height, first_source, 0, 1)
        parts.append(
            GraphPart(
                edge_type.edge_index, edge_type.edge_index.shape[1], *numbering, relation=number
            )
        )
    edge_index, relations = merged_with_relations(parts, first.sources.device)
    x, edges = torch.cat(features.matrices), relations.shape[0]
    if edges < features.rows:  # so that the backward pass does not keep all sources for each sum
        x = x.index_select(0, edge_index[0])
        edge_index = torch.stack([torch.arange(edges, device=x.device), edge_index[1]])
    sizes = RelationSizes(height, x.shape[0], len(summands))
    graph = sorted_by_relation(edge_index, relations, sizes, is_mean=first.how == "mean")
    # By way of `view`, whose backward pass makes all the gradients contiguous in one copy.
    weights = torch.cat([edge_type.weight for edge_type in summands])
    matrices = weights.view(len(summands), *first.weight.shape).transpose(1, 2)
    out = _plus_roots(relational.by_segments(graph, height, x, matrices), summands)
    if biases := _biases(summands):
        return torch.add(out, _mean(biases).to(out.dtype), alpha=len(biases))
    return out


def _roots(summands: Summands) -> list[Tensor]:
    return [edge_type.root for edge_type in summands if edge_type.root is not None]


def _biases(summands: Summands) -> list[Tensor]:
    return [edge_type.bias for edge_type in summands if edge_type.bias is not None]


def _plus_roots(out: Tensor, summands: Summands) -> Tensor:
    if roots := _roots(summands):
        return torch.add(out, linear(summands[0].targets, _mean(roots)), alpha=len(roots))
    return out


def _mean(parameters: list[Tensor]) -> Tensor:
    """Not their sum, whose backward pass would give them all one gradient in the same memory.

    Whatever changes gradients in place, such as clipping, would then change it several times.
    """
    return parameters[0] if len(parameters) == 1 else torch.stack(parameters).mean(0)
