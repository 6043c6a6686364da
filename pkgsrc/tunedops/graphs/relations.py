"""A graph whose edges each have a relation, sorted for the segmented matmul."""

from __future__ import annotations

from typing import NamedTuple

import torch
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


def sorted_by_relation(
    edge_index: Tensor, edge_type: Tensor, sizes: RelationSizes, is_mean: bool
) -> RelationalEdges:
    """From int64 indices that have been checked. It never waits for a GPU."""
    sources, targets = edge_index.unbind()
    keys, order = _sorted_keys(edge_type, targets, sizes.relations, sizes.height)
    firsts = torch.arange(sizes.relations + 1, dtype=keys.dtype, device=keys.device) * sizes.height
    offsets = torch.searchsorted(keys, firsts)
    divisors = _run_lengths(keys) if is_mean else None
    rows, cols = targets.index_select(0, order), sources.index_select(0, order)
    by_target = Segments(offsets, rows, cols, divisors)
    if edge_index.is_cuda:  # where atomics take the rows in any order
        return RelationalEdges(by_target, Segments(offsets, cols, rows, divisors))
    types = edge_type.index_select(0, order)
    _, order = _sorted_keys(types, cols, sizes.relations, sizes.sources)
    if divisors is not None:
        divisors = divisors.index_select(0, order)
    by_source = Segments(
        offsets, cols.index_select(0, order), rows.index_select(0, order), divisors
    )
    return RelationalEdges(by_target, by_source)


def count_alike(targets: Tensor, edge_type: Tensor, sizes: RelationSizes) -> Tensor:
    """For each edge, how many have its target and its relation."""
    keys, order = _sorted_keys(edge_type, targets, sizes.relations, sizes.height)
    return torch.empty_like(order).scatter_(0, order, _run_lengths(keys))


def _sorted_keys(
    edge_type: Tensor, nodes: Tensor, relations: int, count: int
) -> tuple[Tensor, Tensor]:
    keys = torch.add(nodes, edge_type, alpha=count)
    if relations * count < 2**31:  # half as many passes of a radix sort
        keys = keys.int()
    keys, order = keys.sort()
    return keys, order


def _run_lengths(keys: Tensor) -> Tensor:
    """For each of the sorted keys, how many equal it."""
    if keys.is_cuda:  # where a search is quick, and takes fewer launches
        return torch.searchsorted(keys, keys, right=True) - torch.searchsorted(keys, keys)
    is_start = torch.ones_like(keys, dtype=torch.bool)
    is_start[1:] = keys[1:] != keys[:-1]
    runs = is_start.cumsum(0) - 1
    return torch.zeros_like(runs).index_add_(0, runs, torch.ones_like(runs)).index_select(0, runs)
