"""Seeded synthetic graphs. NumPy's legacy generator draws them alike in every stack."""

from __future__ import annotations

from typing import Callable, Tuple

import numpy as np

Edges = Tuple[np.ndarray, np.ndarray]


def uniform(random: np.random.RandomState, nodes: int, edges: int) -> Edges:
    """Independent ends. Duplicates stay."""
    return random.randint(0, nodes, edges), random.randint(0, nodes, edges)


def power_law(random: np.random.RandomState, nodes: int, edges: int) -> Edges:
    """Each end is a random permutation of floor(nodes · u³). Duplicates are dropped."""
    rows, cols = (
        random.permutation(nodes)[(nodes * random.random_sample(edges) ** 3).astype(np.int64)]
        for _ in range(2)
    )
    _, first = np.unique(rows * nodes + cols, return_index=True)
    first.sort()
    return rows[first], cols[first]


FAMILIES: dict[str, Callable[[np.random.RandomState, int, int], Edges]] = {
    "uniform": uniform,
    "powerlaw": power_law,
}
