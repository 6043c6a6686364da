"""A graph as NumPy arrays. Each is made when a call first asks for it, and is then kept."""

from __future__ import annotations

import io
from functools import cached_property
from typing import Any

import numpy as np

NODES, EDGES, WIDTH = 5_000, 40_000, 16
FEW = 4_000  # of the edges, for the calls that treat each as a Python object or as text


def _drawn(seed: int, below: int, count: int) -> Any:
    """NumPy's legacy generator draws the same numbers in every release."""
    return np.random.RandomState(seed).randint(0, below, count)


class EdgeArrays:
    @cached_property
    def rows(self) -> Any:
        return _drawn(0, NODES, EDGES)

    @cached_property
    def cols(self) -> Any:
        return _drawn(1, NODES, EDGES)

    @cached_property
    def sorted_rows(self) -> Any:
        return np.sort(self.rows)

    @cached_property
    def edge_index(self) -> Any:
        return np.stack([self.rows, self.cols])

    @cached_property
    def keys(self) -> Any:
        """One number for each edge."""
        return self.rows * NODES + self.cols

    @cached_property
    def sorted_keys(self) -> Any:
        return np.sort(self.keys)

    @cached_property
    def candidates(self) -> Any:
        """The keys of random pairs of nodes, from which negative samples are taken."""
        return _drawn(2, NODES**2, EDGES)

    @cached_property
    def many_candidates(self) -> Any:
        return _drawn(3, NODES**2, 200_000)

    @cached_property
    def subset(self) -> Any:
        return np.random.RandomState(4).permutation(NODES)[: NODES // 5]

    @cached_property
    def mask(self) -> Any:
        return _drawn(5, 2, EDGES) == 1

    @cached_property
    def values(self) -> Any:
        return np.random.RandomState(6).uniform(0.5, 1.5, EDGES).astype(np.float32)

    @cached_property
    def x(self) -> Any:
        return np.random.RandomState(7).uniform(0.5, 1.5, (NODES, WIDTH)).astype(np.float32)

    @cached_property
    def messages(self) -> Any:
        return self.x[self.cols[:FEW]]

    @cached_property
    def degree(self) -> Any:
        return (1 + _drawn(8, 50, NODES)).astype(np.float32)

    @cached_property
    def probabilities(self) -> Any:
        """Every other node has none."""
        weights = np.arange(NODES) % 2
        return weights / weights.sum()

    @cached_property
    def starts(self) -> Any:
        """Of runs of eight edges."""
        return np.arange(0, EDGES, 8)

    @cached_property
    def dense(self) -> Any:
        return (_drawn(9, 50, 500 * 500) == 0).reshape(500, 500).astype(np.float32)

    @cached_property
    def pairs(self) -> Any:
        return np.stack([self.rows[:FEW], self.cols[:FEW]], axis=1)

    @cached_property
    def edge_list(self) -> list[tuple[int, int]]:
        return list(zip(self.rows[:FEW].tolist(), self.cols[:FEW].tolist()))

    @cached_property
    def names(self) -> Any:
        """They sort as their numbers do."""
        return np.array([f"{row:08}" for row, _ in self.edge_list])

    @cached_property
    def lines(self) -> list[str]:
        return [f"{row} {col}" for row, col in self.edge_list]

    @cached_property
    def npz(self) -> bytes:
        file = io.BytesIO()
        np.savez(file, edge_index=self.edge_index)
        return file.getvalue()

    @cached_property
    def rng(self) -> Any:
        return np.random.default_rng(0)
