"""Which tensors of a batch vary in size, along which dimension, and how much room they get.

PyG keeps each graph's offset and increment for each attribute. Attributes with the same offsets
have the same rows, and an index points at those rows whose offsets are its increments.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

from torch import Tensor

from tunedops.batches.arguments import Arguments, BatchedTensor
from tunedops.batches.refusal import NotCapturable

_DEVIATIONS = 4  # of a batch's size, that there is room for
_SPARE_ROWS = 8  # padded edges need padded nodes


@dataclasses.dataclass(eq=False)
class BatchExtent:
    """What a batch has a varying number of, such as nodes or edges."""

    starts: list[int]  # of the graphs, in the batch that is recorded
    total: int
    is_indexed: bool = False
    needs_last_graph: bool = False  # whether the step counts the graphs by `batch.max()`
    capacity: int = 0
    members: list[tuple[int, int]] = dataclasses.field(default_factory=list)  # tensor and dim

    def deviation(self) -> float:
        """Of the total, from batch to batch."""
        ends, mean = [*self.starts[1:], self.total], self.total / len(self.starts)
        return math.sqrt(sum((end - start - mean) ** 2 for start, end in zip(self.starts, ends)))

    def has_room_for(self, count: int) -> bool:
        if self.is_indexed:
            return 2 <= count <= self.capacity - _SPARE_ROWS
        return count < self.capacity  # the last row is always padding

    def last_graph_has_rows(self, arguments: Arguments) -> bool:
        """Found out on the host."""
        for position, _ in self.members:
            batched = arguments.batched[position]
            if (offsets := _offsets(batched)) is not None:
                before, total = offsets[-2:].tolist()
                return bool(before < total)
        return bool(getattr(batched.store, "_num_nodes", [0])[-1] > 0)


class TensorLayout(NamedTuple):
    extent: BatchExtent
    dim: int
    targets: list[BatchExtent]  # what an index points at: one for all, or one for each row
    is_graph_vector: bool  # `batch`, or one of `follow_batch`


class BatchLayout:
    def __init__(self, arguments: Arguments, other_lengths: set[int]) -> None:
        self._all_extents: list[BatchExtent] = []
        collated = {}
        for position, batched in arguments.batched.items():
            if layout := self._collated_layout(arguments.tensors[position], batched):
                collated[position] = layout
        # Those that are padded; and their tensors, by position among the arguments' tensors.
        self.extents = self._padded_extents(list(collated.values()))
        self.tensors = {
            position: layout
            for position, layout in collated.items()
            if layout.extent in self.extents
        }
        for position, batched in arguments.batched.items():
            if position not in collated and not batched.key.endswith("ptr"):
                self._place_added_tensor(position, arguments.tensors[position])
        for position, layout in self.tensors.items():
            layout.extent.members.append((position, layout.dim))
        self._choose_capacities(set(other_lengths))

    def _collated_layout(self, tensor: Tensor, batched: BatchedTensor) -> TensorLayout | None:
        batch, store, key = batched
        offsets_key = key[: -len("batch")] + "ptr"
        if key.endswith("batch") and offsets_key in store:
            return TensorLayout(self._extent(store[offsets_key]), 0, [], True)
        offsets, increments = _offsets(batched), _entry(batch._inc_dict, batched)
        if offsets is None or offsets.dim() != 1 or not tensor.dim():
            return None
        dim = (batch.__cat_dim__(key, tensor, store) or 0) % tensor.dim()
        targets = []
        if increments is not None and increments.any():
            is_by_row = tensor.dim() == 2 and dim == 1 and increments.shape[2:] == (1,)
            if increments.dim() != 1 and not is_by_row:
                raise NotCapturable(f"`{key}` is incremented in a way that cannot be padded")
            for starts in increments.reshape(len(increments), -1).t().tolist():
                targets.append(self._indexed_extent(starts, batched))
        return TensorLayout(self._extent(offsets), dim, targets, False)

    def _extent(self, offsets: Tensor) -> BatchExtent:
        *starts, total = offsets.tolist()
        for extent in self._all_extents:
            if extent.starts == starts and extent.total == total:
                return extent
        self._all_extents.append(BatchExtent(starts, total))
        return self._all_extents[-1]

    def _indexed_extent(self, starts: list[int], index: BatchedTensor) -> BatchExtent:
        for store in index.batch.stores:
            candidates = [_offsets(BatchedTensor(index.batch, store, key)) for key in store]
            for offsets in [store.get("ptr"), *candidates]:
                if offsets is not None and offsets[:-1].tolist() == starts:
                    return self._extent(offsets)
        raise NotCapturable(f"`{index.key}` is an index that points at none of the batch's tensors")

    def _padded_extents(self, layouts: list[TensorLayout]) -> list[BatchExtent]:
        """Those that vary, and those that their padding must point at."""
        padded = [extent for extent in self._all_extents if extent.deviation() > 0]
        for extent in padded:  # which grows meanwhile
            for layout in layouts:
                if layout.extent is not extent:
                    continue
                for target in layout.targets:
                    target.is_indexed = True
                    if target not in padded:
                        padded.append(target)
        return padded

    def _place_added_tensor(self, position: int, tensor: Tensor) -> None:
        """One that the batch was given after it was collated."""
        for extent in self.extents:
            if tensor.dim() and len(tensor) == extent.total:
                self.tensors[position] = TensorLayout(extent, 0, [], False)

    def _choose_capacities(self, taken: set[int]) -> None:
        """Their sums must be free lengths too, for edges are joined with self-loops."""
        chosen = [0]
        for extent in self.extents:
            if not extent.members:
                raise NotCapturable("its batch has an index that points at none of its tensors")
            room = math.ceil(_DEVIATIONS * extent.deviation()) + 2 * _SPARE_ROWS
            extent.capacity = extent.total + room
            while taken.intersection(extent.capacity + other for other in chosen):
                extent.capacity += 1
            taken.update(extent.capacity + other for other in chosen)
            chosen.append(extent.capacity)


def _offsets(batched: BatchedTensor) -> Tensor | None:
    return _entry(batched.batch._slice_dict, batched)


def _entry(by_key: Any, batched: BatchedTensor) -> Tensor | None:
    """In PyG's `_slice_dict` or `_inc_dict`."""
    if batched.store._key is not None:
        by_key = by_key.get(batched.store._key, {})
    entry = by_key.get(batched.key)
    return entry if isinstance(entry, Tensor) else None
