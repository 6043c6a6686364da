"""Σ over relations of (a target's sources under that relation, reduced) @ the relation's matrix.

There are two methods, and neither loops over the relations.
"""

from __future__ import annotations

import enum

import torch
from torch import Tensor

from tunedops.backends.grouping import is_deterministic
from tunedops.backends.operands import EXTREMES, autocast
from tunedops.graphs.relations import RelationalEdges
from tunedops.operators.reduction import aggregate
from tunedops.operators.segmented import segmented_product

NO_METHOD = (
    "a row for each target and relation would take too much memory, and the segmented matmul"
    " takes no max or min, and on a GPU is not deterministic"
)
_MOST_SLOTS = 2**31 - 2
_MOST_NUMBERS_ON_A_CPU = 2**28  # in all slots
# Slots with so few numbers take less time than sorting the edges would.
_FEW_NUMBERS_ON_A_GPU, _FEW_NUMBERS_ON_A_CPU = 2**24, 2**15


class Method(enum.Enum):
    # One reduction into a row, or slot, for each target and relation, and then one dense matmul.
    SLOTS = enum.auto()
    # The segmented matmul, whose work and memory grow with the edges alone.
    SEGMENTS = enum.auto()


def choose_method(slots: int, edges: int, x: Tensor, how: str) -> Method | None:
    width = x.shape[1]
    numbers = slots * width
    slots_fit = slots <= _MOST_SLOTS and (4 * slots <= edges or _have_room(numbers, x))
    if how in EXTREMES or (x.is_cuda and is_deterministic()):
        return Method.SLOTS if slots_fit else None
    if x.is_cuda:  # the wider the matrices, the more cuBLAS gains on our matmul
        slots_pay = numbers <= _FEW_NUMBERS_ON_A_GPU or slots <= edges * max(1, width // 64)
    else:
        slots_pay = numbers <= _FEW_NUMBERS_ON_A_CPU or 2 * slots <= edges
    return Method.SLOTS if slots_fit and slots_pay else Method.SEGMENTS


def _have_room(numbers: int, x: Tensor) -> bool:
    """A GPU may give the slots an eighth of its memory. PyG keeps as much for its backward pass."""
    if not x.is_cuda or numbers <= _FEW_NUMBERS_ON_A_GPU:
        return numbers <= _MOST_NUMBERS_ON_A_CPU
    memory: int = torch.cuda.get_device_properties(x.device).total_memory
    return numbers * x.element_size() <= memory // 8


def by_slots(slot_index: Tensor, height: int, x: Tensor, matrices: Tensor, how: str) -> Tensor:
    """The targets of `slot_index` are target · relations + relation.

    `matrices` is (relations, inputs, outputs), or (relations, blocks, inputs, outputs).
    """
    relations = matrices.shape[0]
    slots = aggregate(slot_index, height * relations, None, x, how)
    if matrices.dim() == 3:
        return torch.mm(slots.view(height, relations * x.shape[1]), matrices.flatten(0, 1))
    slots = slots.view(height, *matrices.shape[:3])
    return torch.einsum("trbi,rbio->tbo", slots, matrices).flatten(1).contiguous()


def by_segments(graph: RelationalEdges, height: int, x: Tensor, matrices: Tensor) -> Tensor:
    """`matrices` is as for `by_slots`. Autocast applies, as it does to a matmul."""
    if matrices.dim() == 3:
        matrices = matrices.unsqueeze(1)
    cast_matrices, x = autocast(matrices, x)
    assert cast_matrices is not None
    blocks = x.reshape(x.shape[0], *matrices.shape[1:3])
    return segmented_product(graph, height, blocks, cast_matrices).flatten(1)


def can_multiply(x: Tensor, matrices: Tensor) -> bool:
    """Whether torch would take their dtypes and devices for a matmul."""
    if x.device != matrices.device:
        return False
    if x.dtype == matrices.dtype:
        return True
    of_matrices, of_x = autocast(matrices.new_empty(0), x.new_empty(0))
    return of_matrices is not None and of_matrices.dtype == of_x.dtype
