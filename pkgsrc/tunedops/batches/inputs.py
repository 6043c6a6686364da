"""The tensors that a captured step reads its arguments from, with a batch padded to one size.

Padding consists of nodes that repeat the features of real ones, and of edges among those nodes
alone. They count as part of the last graph, so results for whole graphs have no padding.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Iterable, NamedTuple

import torch
from torch import Tensor

from tunedops.batches.arguments import Arguments, BatchedTensor
from tunedops.batches.axes import Axes, Axis, PaddedLength
from tunedops.batches.refusal import NotCapturable
from tunedops.batches.watch import is_dense

_DEVIATIONS = 4  # of a batch's size, that there is room for
_SPARE_ROWS = 8  # padded edges need padded nodes


@dataclasses.dataclass(eq=False)
class Extent:
    """What a batch has a varying number of, such as nodes or edges."""

    starts: list[int]  # of the graphs, in the first batch
    total: int
    is_indexed: bool = False
    needs_last_graph: bool = False  # whether the step counts the graphs by `batch.max()`
    capacity: int = 0
    members: list[tuple[int, int]] = dataclasses.field(default_factory=list)  # tensor and dim

    def sizes(self) -> list[int]:
        return [end - start for start, end in zip(self.starts, [*self.starts[1:], self.total])]

    def has_room_for(self, count: int) -> bool:
        if self.is_indexed:
            return 2 <= count <= self.capacity - _SPARE_ROWS
        return count < self.capacity  # the last row is always padding


class _Layout(NamedTuple):
    """Of a batched tensor."""

    extent: Extent
    dim: int
    targets: list[Extent]  # what an index points at: one for all, or one for each row
    is_graph_vector: bool  # `batch`, or one of `follow_batch`


class Padded(NamedTuple):
    arguments: Arguments
    axes: Axes
    graph_vectors: dict[int, Extent]  # by the id of the tensor


class Inputs:
    def __init__(
        self, arguments: Arguments, kept: set[int], lengths: Iterable[int], device: torch.device
    ) -> None:
        """The tensors at the positions in `kept` are read where they are."""
        self._lengths = set(lengths)
        self._extents: list[Extent] = []
        self._kept = {position: arguments.tensors[position] for position in kept}
        self._copied = [one for one in range(len(arguments.tensors)) if one not in kept]
        for position in self._copied:
            _check_copyable(arguments.tensors[position], device)
        self._layouts = self._padded_layouts(arguments)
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

    def _padded_layouts(self, arguments: Arguments) -> dict[int, _Layout]:
        layouts = {}
        for position, batched in arguments.batched.items():
            if layout := self._collated_layout(arguments.tensors[position], batched):
                layouts[position] = layout
        for layout in layouts.values():
            if len(set(layout.extent.sizes())) > 1:
                for target in layout.targets:
                    target.is_indexed = True
        # A graph-level index, such as a root's, needs no padding, nor does what it points at.
        padded = [e for e in self._extents if e.is_indexed or len(set(e.sizes())) > 1]
        layouts = {one: layout for one, layout in layouts.items() if layout.extent in padded}
        for layout in layouts.values():
            for target in layout.targets:
                target.is_indexed = True
                if target not in padded:
                    padded.append(target)
        for position in arguments.batched.keys() - layouts.keys():  # added since it was collated
            shape = arguments.tensors[position].shape
            for extent in padded:
                if shape and shape[0] == extent.total and not _is_collated(arguments, position):
                    layouts[position] = _Layout(extent, 0, [], False)
        for position, layout in layouts.items():
            layout.extent.members.append((position, layout.dim))
        self._extents = padded
        taken = set(self._lengths)
        for extent in padded:
            if not extent.members:
                raise NotCapturable("its batch has an index that points at none of its tensors")
            extent.capacity = _capacity(extent)
            # The sum of two is the length of the edges with their self-loops.
            others = [other.capacity for other in padded if other is not extent]
            while taken & {extent.capacity + other for other in [0, *others]}:
                extent.capacity += 1
            taken |= {extent.capacity + other for other in [0, *others]}
        return layouts

    def _collated_layout(self, tensor: Tensor, batched: BatchedTensor) -> _Layout | None:
        batch, store, key = batched
        offsets_key = key[: -len("batch")] + "ptr"
        if key.endswith("batch") and offsets_key in store:
            *starts, total = store[offsets_key].tolist()
            return _Layout(self._extent(starts, total), 0, [], True)
        offsets, increments = _parts(batch._slice_dict, batched), _parts(batch._inc_dict, batched)
        if offsets is None or offsets.dim() != 1 or not tensor.dim():
            return None
        dim = (batch.__cat_dim__(key, tensor, store) or 0) % tensor.dim()
        *starts, total = offsets.tolist()
        targets = []
        if increments is not None and increments.any():
            is_by_row = tensor.dim() == 2 and dim == 1 and increments.shape[2:] == (1,)
            if increments.dim() != 1 and not is_by_row:
                raise NotCapturable(f"`{key}` is incremented in a way that cannot be padded")
            for row in increments.reshape(len(starts), -1).t().tolist():
                targets.append(self._indexed_extent(row, batch, key))
        return _Layout(self._extent(starts, total), dim, targets, False)

    def _extent(self, starts: list[int], total: int) -> Extent:
        for extent in self._extents:
            if extent.starts == starts and extent.total == total:
                return extent
        self._extents.append(Extent(starts, total))
        return self._extents[-1]

    def _indexed_extent(self, starts: list[int], batch: Any, key: str) -> Extent:
        for store in batch.stores:
            candidates = [store.get("ptr")]
            candidates += [_parts(batch._slice_dict, BatchedTensor(batch, store, k)) for k in store]
            for offsets in candidates:
                if offsets is not None and offsets[:-1].tolist() == starts:
                    return self._extent(starts, int(offsets[-1]))
        raise NotCapturable(f"`{key}` is an index that points at none of the batch's tensors")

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
            if extent.needs_last_graph and not self._last_graph_has_rows(extent, arguments):
                return None
        for position, buffer in self._buffers.items():
            shape = list(buffer.shape)
            if layout := self._layouts.get(position):
                shape[layout.dim] = counts[layout.extent]
            if shape != list(tensors[position].shape) or tensors[position].layout != torch.strided:
                return None
        return list(counts.values())

    def _last_graph_has_rows(self, extent: Extent, arguments: Arguments) -> bool:
        """Found out on the host."""
        for position, _ in extent.members:
            batched = arguments.batched[position]
            if (offsets := _parts(batched.batch._slice_dict, batched)) is not None:
                before, total = offsets[-2:].tolist()
                return bool(before < total)
        return bool(getattr(batched.store, "_num_nodes", [0])[-1] > 0)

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
            axes.add(Axis(positions < count, count=count))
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

    def _filler(self, position: int, layout: _Layout) -> Any:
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


def _parts(by_key: Any, batched: BatchedTensor) -> Tensor | None:
    """A tensor's entry in PyG's `_slice_dict` or `_inc_dict`."""
    if batched.store._key is not None:
        by_key = by_key.get(batched.store._key, {})
    parts = by_key.get(batched.key)
    return parts if isinstance(parts, Tensor) else None


def _is_collated(arguments: Arguments, position: int) -> bool:
    batched = arguments.batched[position]
    return batched.key.endswith("ptr") or _parts(batched.batch._slice_dict, batched) is not None


def _check_copyable(tensor: Tensor, device: torch.device) -> None:
    if tensor.device != device:
        raise NotCapturable(f"an argument is on {tensor.device}: move it to {device} beforehand")
    if not is_dense(tensor) or tensor.requires_grad:
        raise NotCapturable("a new argument is no plain dense tensor, or requires a gradient")


def _capacity(extent: Extent) -> int:
    sizes = extent.sizes()
    mean = extent.total / len(sizes)
    deviation = math.sqrt(sum((size - mean) ** 2 for size in sizes))  # of a batch's total
    return extent.total + math.ceil(_DEVIATIONS * deviation) + 2 * _SPARE_ROWS


def _repeated(tensor: Tensor, dim: int, length: int) -> Tensor:
    if not tensor.shape[dim]:
        return tensor.new_zeros((*tensor.shape[:dim], length, *tensor.shape[dim + 1 :]))
    return tensor.index_select(dim, torch.arange(length, device=tensor.device) % tensor.shape[dim])
