"""What a graph holds, in memory linear in its entries whatever its shape."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from kernelwatch.graphfiles.graph import FileGraph, Indices


@dataclass(frozen=True)
class Summary:
    format: str
    rows: int
    cols: int
    entries: int  # duplicates included
    value_sum: float | None  # None if it overflows
    weighted: bool
    value_range: tuple[float, float]
    duplicates: int
    self_loops: int
    symmetric: bool  # in structure
    empty_rows: int
    longest_row: int
    first_entries: list[tuple[int, int, float]]
    notes: list[str]


def summarise(graph: FileGraph) -> Summary:
    keys = _distinct(graph.keys())
    square = graph.shape[0] == graph.shape[1]
    rows = keys // graph.shape[1]
    ends = np.flatnonzero(np.diff(rows, append=-1))
    values = np.ones(1) if graph.values is None else graph.values
    with np.errstate(all="ignore"):
        total = float(len(graph.rows) if graph.values is None else values.sum())
    first = zip(
        graph.rows[:3].tolist(),
        graph.cols[:3].tolist(),
        np.resize(values[:3], 3).tolist(),
        strict=False,
    )
    return Summary(
        format=graph.format,
        rows=graph.shape[0],
        cols=graph.shape[1],
        entries=len(graph.rows),
        value_sum=total if math.isfinite(total) else None,
        weighted=graph.values is not None,
        value_range=(float(values.min()), float(values.max())),
        duplicates=len(graph.rows) - len(keys),
        self_loops=int((graph.rows == graph.cols).sum()) if square else 0,
        symmetric=square
        and np.array_equal(keys, _distinct(graph.cols * graph.shape[1] + graph.rows)),
        empty_rows=graph.shape[0] - len(ends),
        longest_row=int(np.diff(ends, prepend=-1).max()),
        first_entries=list(first),
        notes=graph.notes,
    )


def _distinct(keys: Indices) -> Indices:
    keys.sort()  # `np.unique` is several times slower
    return keys.compress(np.diff(keys, prepend=-1) != 0)
