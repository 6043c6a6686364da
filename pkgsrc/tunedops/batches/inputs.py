"""The tensors that a captured step reads its arguments from, with a batch padded to one size.

Padding consists of nodes that repeat the features of real ones, and of edges among those nodes
alone. They count as part of the last graph, so results for whole graphs have no padding.
"""

from __future__ import annotations

from typing import Any, Iterable, NamedTuple

import torch
from torch import Tensor

from tunedops.batches.arguments import Arguments
from tunedops.batches.axes import Axes, PaddedAxis, PaddedLength
from tunedops.batches.layouts import BatchExtent, BatchLayout, TensorLayout
from tunedops.batches.refusal import NotCapturable
from tunedops.batches.watch import is_dense


class Padded(NamedTuple):
    arguments: Arguments
    axes: Axes
    graph_vectors: dict[int, BatchExtent]  # by the id of the tensor


class StaticInputs:
    def __init__(
        self, arguments: Arguments, kept: set[int], lengths: Iterable[int], device: torch.device
    ) -> None:
        """The tensors at the positions in `kept` are read where they are."""
        self._lengths = set(lengths)
        self._kept = {position: arguments.tensors[position] for position in kept}
        self._copied = [one for one in range(len(arguments.tensors)) if one not in kept]
        for position in self._copied:
            _check_copyable(arguments.tensors[position], device)
        whole = BatchLayout(arguments, self._lengths)
        self._extents, self._layouts = whole.extents, whole.tensors
        self._counts = torch.zeros(len(self._extents), dtype=torch.int64, device=device).unbind()
        self._fillers = {
            position: _repeated(arguments.tensors[position], layout.dim, layout.extent.capacity)
            for position, layout in self._layouts.items()
        }
        self._buffers = {
            position: self._fillers.get(position, arguments.tensors[position]).contiguous().clone()
            for position in self._copied
        }
        self._positions = [torch.arange(one.capacity, device=device) for one in self._extents]
        self._template = arguments.with_tensors(self._static_tensors())

    def _static_tensors(self) -> list[Tensor]:
        by_position = {**self._kept, **self._buffers}
        return [by_position[position] for position in range(len(by_position))]

    def counts(self, arguments: Arguments) -> list[int] | None:
        """The real rows of each extent, or None if these arguments do not fit."""
        tensors = arguments.tensors
        if any(tensors[position] is not kept for position, kept in self._kept.items()):
            return None
        counts = {}
        for extent in self._extents:
            position, dim = extent.members[0]
            counts[extent] = tensors[position].shape[dim]
            if not extent.has_room_for(counts[extent]):
                return None
            if extent.needs_last_graph and not extent.last_graph_has_rows(arguments):
                return None
        for position, buffer in self._buffers.items():
            shape = list(buffer.shape)
            if layout := self._layouts.get(position):
                shape[layout.dim] = counts[layout.extent]
            if shape != list(tensors[position].shape) or tensors[position].layout != torch.strided:
                return None
        return list(counts.values())

    def load(self, arguments: Arguments, counts: list[int]) -> None:
        by_extent = dict(zip(self._extents, counts))
        for static, count in zip(self._counts, counts):
            static.fill_(count)
        targets = []
        for position, buffer in self._buffers.items():
            if layout := self._layouts.get(position):
                buffer = buffer.narrow(layout.dim, 0, by_extent[layout.extent])
            targets.append(buffer)
        if targets:
            torch._foreach_copy_(targets, [arguments.tensors[one] for one in self._buffers])

    def padded(self) -> Padded:
        """The first part of the captured work: it renews the padding behind what was loaded."""
        axes = Axes(self._lengths)
        for positions, count in zip(self._positions, self._counts):
            axes.add(PaddedAxis(positions < count, count=count))
        tensors, graph_vectors = self._static_tensors(), {}
        for position, layout in self._layouts.items():
            buffer, filler = tensors[position], self._filler(position, layout)
            is_real = axes[layout.extent.capacity].mask(buffer, layout.dim)
            tensors[position] = torch.where(is_real, buffer, filler)
            if layout.is_graph_vector:
                graph_vectors[id(tensors[position])] = layout.extent
        arguments = self._template.with_tensors(tensors)
        for position, (_, store, key) in arguments.batched.items():
            if key == "batch" and "num_nodes" in store:
                store["num_nodes"] = PaddedLength(len(tensors[position]))
        return Padded(arguments, axes, graph_vectors)

    def _filler(self, position: int, layout: TensorLayout) -> Any:
        if layout.is_graph_vector:
            return len(layout.extent.starts) - 1
        if not layout.targets:
            return self._fillers[position]
        # Spread over the padded nodes, for a hub's sums could overflow. An edge's ends differ.
        buffer = self._buffers[position]
        turns = torch.arange(buffer.shape[layout.dim], device=buffer.device)
        if buffer.dim() == 2 and layout.dim == 1:
            turns = turns + torch.arange(len(buffer), device=buffer.device)[:, None]
        else:
            turns = turns.view([-1 if dim == layout.dim else 1 for dim in range(buffer.dim())])
        rows = []
        for own_turns, target in zip(turns.chunk(len(layout.targets)), layout.targets):
            count = self._counts[self._extents.index(target)]
            rows.append(own_turns % (target.capacity - count) + count)
        return (rows[0] if len(rows) == 1 else torch.cat(rows)).to(buffer.dtype)

    def extent_by_capacity(self) -> dict[int, int]:
        """Positions in the result of `counts`."""
        return {extent.capacity: position for position, extent in enumerate(self._extents)}


def _check_copyable(tensor: Tensor, device: torch.device) -> None:
    if tensor.device != device:
        raise NotCapturable(f"an argument is on {tensor.device}: move it to {device} beforehand")
    if not is_dense(tensor) or tensor.requires_grad:
        raise NotCapturable("a new argument is no plain dense tensor, or requires a gradient")


def _repeated(tensor: Tensor, dim: int, length: int) -> Tensor:
    if not tensor.shape[dim]:
        return tensor.new_zeros((*tensor.shape[:dim], length, *tensor.shape[dim + 1 :]))
    return tensor.index_select(dim, torch.arange(length, device=tensor.device) % tensor.shape[dim])
