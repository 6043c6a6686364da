"""Graphs that come as bare indices: grouped cheaply, and planned if they keep coming back."""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from typing import Any, Callable, Sequence, TypeVar

import torch
from torch import Tensor

from tunedops import _plan, _rowwise_cpu, _rowwise_cuda
from tunedops._dispatch import has_kernels
from tunedops._layout import Grouping

Made = TypeVar("Made")

# A plan costs about what it saves in this many calls. A model's layers alone do not get there.
CALLS_BEFORE_A_PLAN = 32

_recent: deque[tuple[object, list[Tensor], Edges]] = deque(maxlen=4)
# Tensors on a GPU, each with its version and the number of calls that it has come to.
_met: deque[tuple[weakref.ref[Tensor], int, int]] = deque(maxlen=4)
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
_is_deterministic = getattr(torch, "are_deterministic_algorithms_enabled", bool)
_is_capturing = getattr(torch.cuda, "is_current_stream_capturing", bool)
_is_inference: Callable[[Tensor], bool] = getattr(Tensor, "is_inference", lambda _: False)


class Edges:
    """It owns its indices, and makes each of its forms when that is first needed."""

    def __init__(self, rows: Tensor, cols: Tensor, shape: Sequence[int]) -> None:
        self.shape = _plan.checked_shape(shape)
        _plan.check_index_types(rows, cols)
        self._rows, self._cols = rows.long().contiguous(), cols.long().contiguous()
        self.nnz, self.device = rows.shape[0], rows.device
        self._calls = 0
        self._is_planned = self.device.type != "cpu" or not has_kernels(self.device)
        self._made: dict[object, Any] = {}

    def made(self, name: object, make: Callable[[], Made]) -> Made:
        """So that a training step can use it, even if an evaluation under some mode made it."""
        if name not in self._made:
            with getattr(torch, "inference_mode", torch.set_grad_enabled)(False):
                self._made[name] = make()
        found: Made = self._made[name]
        return found

    def repays_a_plan(self) -> bool:
        """Counts a call. A plan adds in another order, so its last bits differ."""
        self._calls += 1
        is_back = self._calls > CALLS_BEFORE_A_PLAN and not _is_deterministic()
        return is_back or self._is_planned

    @property
    def plan(self) -> _plan.Plan:
        return self.made("plan", lambda: _plan.plan(self._rows, self._cols, self.shape))

    @property
    def by_row(self) -> Grouping:
        if self._is_planned:
            return self.plan._rows.layout
        return self.made("rows", lambda: self._group(self._rows, self._cols, self.shape))

    @property
    def by_column(self) -> Grouping:
        if self._is_planned:
            return self.plan._columns.layout
        shape = self.shape[::-1]
        return self.made("columns", lambda: self._group(self._cols, self._rows, shape))

    def _group(self, rows: Tensor, cols: Tensor, shape: Sequence[int]) -> Grouping:
        grouping = _rowwise_cpu.group(rows, cols, *shape)
        if grouping is None:
            _plan.check_index_bounds(self._rows, self._cols, self.shape)
        assert grouping is not None
        return grouping

    def with_loops(self, count: int) -> Edges:
        """Without its own loops, and then with one on each of the first nodes, as in PyG."""

        def make() -> Edges:
            ends, is_kept = [self._rows, self._cols], self._rows != self._cols
            if not is_kept.all():
                kept = torch.where(is_kept)[0]
                ends = [end.index_select(0, kept) for end in ends]
            loops = torch.arange(count, device=self.device)
            rows, cols = (torch.cat([end, loops]) for end in ends)
            return Edges(rows, cols, self.shape)

        return self.made(("loops", count), make)


class BorrowedEdges(Edges):
    """The caller's indices on a GPU, grouped for one call and its backward pass, with no wait.

    `by_edge` says whether there will be values or a mask to look up.
    """

    def __init__(
        self,
        rows: Tensor,
        cols: Tensor,
        shape: Sequence[int],
        by_edge: bool = True,
        loops: int | None = None,
    ) -> None:
        super().__init__(rows, cols, shape)
        self.nnz += loops or 0  # the loops that it drops keep their numbers
        _plan.check_count("the graph with its loops", self.nnz)
        self._loops, self._by_edge = loops, by_edge
        self._groupings: list[Grouping] = []
        self._has_backward = torch.is_grad_enabled()

    def repays_a_plan(self) -> bool:
        return False

    @property
    def by_row(self) -> Grouping:
        # Both ways at once takes half the launches, and the indices may change before backward.
        return self._grouped(self._has_backward)[0]

    @property
    def by_column(self) -> Grouping:
        return self._grouped(both=True)[1]

    def _grouped(self, both: bool) -> list[Grouping]:
        if len(self._groupings) < 1 + both:
            self._groupings = _rowwise_cuda.group(
                self._rows, self._cols, self.shape, self._loops, both, self._by_edge
            )
        return self._groupings

    def with_loops(self, count: int) -> Edges:
        return BorrowedEdges(self._rows, self._cols, self.shape, self._by_edge, count)


def is_borrowed(graph: Tensor, may_plan: bool = True) -> bool:
    """Counts a call. Comparing indices would wait for a GPU, so there a graph is not remembered
    until the very same tensor has kept coming back.
    """
    if not graph.is_cuda or not has_kernels(graph.device) or _is_deterministic():
        return False
    if _is_inference(graph):  # it has no version, so a refilled buffer would be planned every time
        return True
    version, calls = graph._version, 1
    with _lock:
        for position, (tensor, its_version, its_calls) in enumerate(_met):
            if tensor() is graph:
                calls += its_calls if its_version == version else 0
                del _met[position]
                break
        _met.appendleft((weakref.ref(graph), version, calls))
    return calls <= CALLS_BEFORE_A_PLAN or not may_plan or _is_capturing()


def of_edge_index(
    edge_index: Tensor, height: int, sources: int, *, by_edge: bool = True, may_plan: bool = True
) -> Edges:
    shape = (height, sources)
    if is_borrowed(edge_index, may_plan):
        cols, rows = edge_index.unbind()
        return BorrowedEdges(rows, cols, shape, by_edge)
    return remembered(("edges", shape), [edge_index], lambda own: Edges(own[1], own[0], shape))


def check_edge_index(edge_index: Tensor) -> Tensor:
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        raise TypeError("edge_index must be a strided tensor")
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        raise ValueError(
            f"edge_index must have the shape (2, edges), not {tuple(edge_index.shape)}"
        )
    unwrap = getattr(edge_index, "as_tensor", None)  # PyG's EdgeIndex
    return unwrap() if unwrap else edge_index


def remembered(kind: object, indices: Sequence[Tensor], make: Callable[..., Edges]) -> Edges:
    """What was made for equal indices lately, or what `make` makes of copies of these.

    The contents are compared: an address or a version counter would miss some edits in place.
    """
    kind = (kind, [(index.device, index.dtype) for index in indices])
    with _lock:
        for position, entry in enumerate(_recent):
            if entry[0] == kind and all(map(torch.equal, entry[1], indices)):
                del _recent[position]
                break
        else:
            copies = [index.clone(memory_format=torch.contiguous_format) for index in indices]
            entry = (kind, copies, make(*copies))
        _recent.appendleft(entry)
    return entry[2]


def clear_cache() -> None:
    """Free the last four graphs that `matmul`, `attention` and the layers have met."""
    with _lock:
        _recent.clear()
        _met.clear()
