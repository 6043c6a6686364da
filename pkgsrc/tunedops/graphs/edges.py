"""Graphs that come as bare indices: grouped cheaply, and planned if they keep coming back."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable, Sequence, TypeVar

import torch
from torch import Tensor

from tunedops.backends import grouping
from tunedops.backends.dispatch import has_kernels
from tunedops.graphs import plan as plans
from tunedops.graphs.direction import Direction
from tunedops.graphs.layout import Grouping

Made = TypeVar("Made")

# A plan costs about what it saves in this many calls. A model's layers alone do not get there.
CALLS_BEFORE_A_PLAN = 32


class Edges:
    """It owns its indices, and makes each of its forms when that is first needed."""

    numbers: Tensor | None = None  # of its edges, where dropped loops have left gaps

    def __init__(self, rows: Tensor, cols: Tensor, shape: Sequence[int]) -> None:
        self.shape = plans.checked_shape(shape)
        plans.check_index_types(rows, cols)
        self._rows, self._cols = rows.long().contiguous(), cols.long().contiguous()
        self.nnz, self.device = rows.shape[0], rows.device
        self._calls = 0
        self._is_planned = self.device.type != "cpu" or not has_kernels(self.device)
        self._made: dict[object, Any] = {}

    def _once(self, name: object, make: Callable[[], Made]) -> Made:
        """So that a training step can use it, even if an evaluation under some mode made it."""
        if name not in self._made:
            with getattr(torch, "inference_mode", torch.set_grad_enabled)(False):
                self._made[name] = make()
        found: Made = self._made[name]
        return found

    def count_call(self) -> None:
        self._calls += 1

    def directions(self) -> tuple[Direction, Direction] | None:
        """A plan adds in another order, so its last bits differ."""
        is_back = self._calls > CALLS_BEFORE_A_PLAN and not grouping.is_deterministic()
        if not is_back and not self._is_planned:
            return None
        plan = self._once("plan", lambda: plans.plan(self._rows, self._cols, self.shape))
        return plan._rows, plan._columns

    @property
    def by_row(self) -> Grouping:
        return self._once("rows", lambda: self._group(transposed=False))

    @property
    def by_column(self) -> Grouping:
        return self._once("columns", lambda: self._group(transposed=True))

    def _group(self, transposed: bool) -> Grouping:
        found: Grouping | None
        height, sources = self.shape
        if self._is_planned and (directions := self.directions()):
            rows, columns = directions
            found = columns.layout if transposed else rows.layout
        elif transposed:
            found = grouping.on_cpu(self._cols, self._rows, sources, height)
        else:
            found = grouping.on_cpu(self._rows, self._cols, height, sources)
        if found is None:
            plans.check_index_bounds(self._rows, self._cols, self.shape)
        assert found is not None
        if self.numbers is None:
            return found
        edges = self.numbers if found.edges is None else self.numbers[found.edges.long()]
        return dataclasses.replace(found, edges=edges.int())

    def with_loops(self, count: int) -> Edges:
        """Without its own loops, and then with one on each of the first nodes, as in PyG.

        Its edges keep their numbers, and those of the new loops follow.
        """

        def make() -> Edges:
            loops = torch.arange(count, device=self.device)
            rows, cols, numbers = self._rows, self._cols, None
            is_kept = rows != cols
            if not is_kept.all():
                kept = torch.where(is_kept)[0]
                rows, cols = rows.index_select(0, kept), cols.index_select(0, kept)
                numbers = torch.cat([kept, loops + self.nnz])
            looped = Edges(torch.cat([rows, loops]), torch.cat([cols, loops]), self.shape)
            looped.nnz, looped.numbers = self.nnz + count, numbers
            plans.check_count("the graph with its loops", looped.nnz)
            return looped

        return self._once(("loops", count), make)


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
        self.nnz += loops or 0
        plans.check_count("the graph with its loops", self.nnz)
        self.loops, self._by_edge = loops, by_edge
        self._groupings: list[Grouping] = []
        self._has_backward = torch.is_grad_enabled()
        self._version = version_of(self._rows)

    def directions(self) -> None:
        return None

    def ends(self) -> tuple[Tensor, Tensor]:
        check_unchanged(self._rows, self._version)
        return self._rows, self._cols

    @property
    def by_row(self) -> Grouping:
        return self._grouped(self._has_backward)[0]  # both ways at once takes half the launches

    @property
    def by_column(self) -> Grouping:
        return self._grouped(both=True)[1]

    def _grouped(self, both: bool) -> list[Grouping]:
        wanted = 2 if both else 1
        if len(self._groupings) < wanted:
            self._groupings = grouping.on_gpu(
                *self.ends(), self.shape, self.loops, both, self._by_edge
            )
        return self._groupings

    def with_loops(self, count: int) -> Edges:
        return BorrowedEdges(self._rows, self._cols, self.shape, self._by_edge, count)


def check_unchanged(indices: Tensor, version: int | None) -> None:
    if version_of(indices) != version:
        raise RuntimeError("edge_index has been changed in place before the backward pass")


def version_of(tensor: Tensor) -> int | None:
    """A tensor that was made in inference mode has none."""
    return None if _is_inference(tensor) else tensor._version


_is_inference: Callable[[Tensor], bool] = getattr(Tensor, "is_inference", lambda _: False)
