"""The two halves of many relations' layers, each computed for all kinds of target at once.

A kind of target has a row of slots for each of its nodes, and one matrix for all those slots.

torch would take a kind that the loss does not depend on for one with a gradient of zeros. Its
weights must get None, as they do when each layer runs alone, or an optimizer would decay them.
That is why these are autograd functions, and no plain `cat` and `split`.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple, Sequence

import torch
from torch import Tensor

from tunedops.backends import scatter
from tunedops.backends.scatter import SmallGraph, Terms
from tunedops.graphs.edges import Edges
from tunedops.graphs.inputs import edges_for_one_call
from tunedops.operators import definition, scattered
from tunedops.operators.reduction import REDUCTION

_FOR_DENSE = (False, True)  # which of a reduction's tensors need a gradient


class TargetKind(NamedTuple):
    nodes: int
    slots: int  # of each node
    features: set[int]  # the positions of those that reach it
    slots_of_weights: list[int]  # the weights that share a slot are added up
    biases: int


def reduced_slots(
    edge_index: Tensor, how: str, kinds: Sequence[TargetKind], features: Sequence[Tensor]
) -> Sequence[Tensor]:
    """A matrix of (nodes, slots · width) for each kind.

    The edges lead from the rows of all `features` to the slots of all kinds.
    """
    height = sum([kind.nodes * kind.slots for kind in kinds])
    sources = sum([rows.shape[0] for rows in features])
    graph: SmallGraph | Edges
    if how in scattered.SCALINGS and scattered.suits(edge_index, features[0]):
        graph = SmallGraph(edge_index, False, height, sources, scattered.SCALINGS[how])
    else:
        graph = edges_for_one_call(edge_index, height, sources, by_edge=False)
    slots: Sequence[Tensor] = _ReducedSlots.apply(graph, how, kinds, *features)
    return slots


def slot_matrices(
    kinds: Sequence[TargetKind], weights: Sequence[Tensor], biases: Sequence[Tensor]
) -> tuple[Sequence[Tensor], Sequence[Tensor | None]]:
    """Each kind's weight of (outputs, slots · width), and the sum of its biases.

    `weights` and `biases` go kind after kind. Either every kind has biases, or none has.
    """
    found = _SlotMatrices.apply(kinds, len(weights), *weights, *biases)
    matrices, bias_sums = found[: len(kinds)], found[len(kinds) :]
    return matrices, bias_sums or [None] * len(kinds)


class _ReducedSlots(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        graph: SmallGraph | Edges,
        how: str,
        kinds: Sequence[TargetKind],
        *features: Tensor,
    ) -> tuple[Tensor, ...]:
        context.set_materialize_grads(False)
        context.call = graph, how, kinds, [rows.shape[0] for rows in features]
        dense = features[0] if len(features) == 1 else torch.cat(features)
        if isinstance(graph, SmallGraph):
            out, context.degrees = scatter.forward(graph, Terms(dense, None, None, None, None))
        else:
            out, ties = REDUCTION.forward(graph, any(context.needs_input_grad), None, dense, how)
            context.save_for_backward(*REDUCTION.saved(_FOR_DENSE, (out, ties), None, dense, how))
        parts = out.split_with_sizes([kind.nodes * kind.slots for kind in kinds])
        width = dense.shape[1]
        return tuple(part.view(kind.nodes, kind.slots * width) for kind, part in zip(kinds, parts))

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        graph, how, kinds, lengths = context.call
        reached: set[int] = set()
        for kind, gradient in zip(kinds, gradients):
            if gradient is not None:
                reached |= kind.features
        if not reached:
            return definition.no_gradients(context)
        of_slots = _one_below_the_other(kinds, gradients)
        if isinstance(graph, SmallGraph):
            needs = (True, False, False, False)
            of_dense, *_ = scattered.gradients(graph, needs, of_slots, [None] * 4, context.degrees)
        else:
            out, ties, _, dense = context.saved_tensors
            if dense is not None:  # of a max or min, whose gradient has no derivative by it
                dense = dense.detach().requires_grad_()
            saved = (out, ties, None, dense)
            _, of_dense = definition.gradients(REDUCTION, graph, _FOR_DENSE, of_slots, saved, [how])
        assert of_dense is not None
        of_features = [
            gradient if position in reached else None
            for position, gradient in enumerate(of_dense.split_with_sizes(lengths))
        ]
        return (None, None, None, *of_features)


def _one_below_the_other(kinds: Sequence[TargetKind], gradients: Sequence[Tensor | None]) -> Tensor:
    """A row for each slot, with zeros for the kinds that have no gradient."""
    like, slots = next((one, kind.slots) for one, kind in zip(gradients, kinds) if one is not None)
    width, zero = like.shape[1] // slots, like.new_zeros(())
    parts = []
    for kind, gradient in zip(kinds, gradients):
        shape = (kind.nodes * kind.slots, width)
        parts.append(zero.expand(shape) if gradient is None else gradient.reshape(shape))
    return torch.cat(parts)


class _SlotMatrices(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, kinds: Sequence[TargetKind], weight_count: int, *parameters: Tensor
    ) -> tuple[Tensor, ...]:
        context.set_materialize_grads(False)
        weights, biases = parameters[:weight_count], parameters[weight_count:]
        (outputs, width), device = weights[0].shape, weights[0].device
        context.call = kinds, width
        slots: list[int] = []
        owners: list[int] = []
        count = 0
        for number, kind in enumerate(kinds):
            slots += [count + slot for slot in kind.slots_of_weights]
            owners += [number] * kind.biases
            count += kind.slots
        table = weights[0].new_zeros((outputs, count, width))
        table.index_add_(1, _index_on(device, tuple(slots)), torch.stack(weights, 1))
        matrices: tuple[Tensor, ...] = table.flatten(1).split(
            [kind.slots * width for kind in kinds], 1
        )
        if not biases:
            return matrices
        sums = biases[0].new_zeros((len(kinds), outputs))
        sums.index_add_(0, _index_on(device, tuple(owners)), torch.stack(biases))
        return (*matrices, *sums.unbind())

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        kinds, width = context.call
        of_weights: list[Tensor | None] = []
        for kind, gradient in zip(kinds, gradients):
            by_slot = [None] * kind.slots if gradient is None else gradient.split(width, 1)
            of_weights += [by_slot[slot] for slot in kind.slots_of_weights]
        of_biases: list[Tensor | None] = []
        for kind, gradient in zip(kinds, gradients[len(kinds) :]):
            of_biases += [gradient] * kind.biases
        return (None, None, *_copies(of_weights), *_copies(of_biases))


def _copies(tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
    """In one launch. No two parameters may share a gradient's memory, which clipping changes."""
    present = [tensor for tensor in tensors if tensor is not None]
    if not present:
        return list(tensors)
    copies = iter(torch.stack(present).contiguous().unbind())
    return [None if tensor is None else next(copies) for tensor in tensors]


@lru_cache(maxsize=None)  # for ever, since a CUDA graph may read it
def _index_on(device: torch.device, numbers: tuple[int, ...]) -> Tensor:
    return torch.tensor(numbers, device=device)
