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

from tunedops.graphs.edges import Edges
from tunedops.operators import definition
from tunedops.operators.reduction import REDUCTION


class TargetKind(NamedTuple):
    nodes: int
    slots: int  # of each node
    features: frozenset[int]  # the positions of those that reach it
    slots_of_weights: tuple[int, ...]  # the weights that share a slot are added up
    biases: int


def reduced_slots(
    graph: Edges, how: str, kinds: Sequence[TargetKind], features: Sequence[Tensor]
) -> Sequence[Tensor]:
    """A matrix of (nodes, slots · width) for each kind.

    The graph leads from the rows of all `features` to the slots of all kinds.
    """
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
        context: Any, graph: Edges, how: str, kinds: Sequence[TargetKind], *features: Tensor
    ) -> tuple[Tensor, ...]:
        context.set_materialize_grads(False)
        context.call = graph, how, kinds, [rows.shape[0] for rows in features]
        dense = features[0] if len(features) == 1 else torch.cat(features)
        results = REDUCTION.forward(graph, any(context.needs_input_grad), None, dense, how)
        context.save_for_backward(*REDUCTION.saved((False, True), results, None, dense, how))
        parts = results[0].split([kind.nodes * kind.slots for kind in kinds])
        width = dense.shape[1]
        return tuple(part.view(kind.nodes, kind.slots * width) for kind, part in zip(kinds, parts))

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        graph, how, kinds, lengths = context.call
        used = [(kind, grad) for kind, grad in zip(kinds, gradients) if grad is not None]
        if not used:
            return definition.no_gradients(context)
        some_kind, some_gradient = used[0]
        width, zero = some_gradient.shape[1] // some_kind.slots, some_gradient.new_zeros(())
        parts = []
        for kind, gradient in zip(kinds, gradients):
            shape = (kind.nodes * kind.slots, width)
            parts.append(zero.expand(shape) if gradient is None else gradient.reshape(shape))
        out, ties, _, dense = context.saved_tensors
        if dense is not None:  # of a max or min, whose gradient has no derivative by it
            dense = dense.detach().requires_grad_()
        saved = (out, ties, None, dense)
        _, of_dense = definition.gradients(
            REDUCTION, graph, (False, True), torch.cat(parts), saved, (how,)
        )
        assert of_dense is not None
        reached = frozenset().union(*[kind.features for kind, _ in used])
        of_features = [
            gradient if position in reached else None
            for position, gradient in enumerate(of_dense.split(lengths))
        ]
        return (None, None, None, *of_features)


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
