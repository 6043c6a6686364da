"""A graph whose edges each have a relation, as the segmented matmul takes it."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor


class RelationSizes(NamedTuple):
    height: int  # the number of targets
    sources: int
    relations: int


class Segments(NamedTuple):
    """The edges, relation after relation, in int64. On a CPU each relation's are sorted by row."""

    offsets: Tensor  # relation r owns the entries offsets[r] to offsets[r + 1]
    rows: Tensor
    cols: Tensor
    divisors: Tensor | None  # for a mean, the edges that share an entry's target and relation


class RelationalEdges(NamedTuple):
    by_target: Segments  # its rows are the targets
    by_source: Segments
