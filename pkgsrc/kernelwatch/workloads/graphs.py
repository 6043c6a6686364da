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


def blocks(random: np.random.RandomState, nodes: int, edges: int) -> Edges:
    """Many graphs of 284 nodes along the diagonal, as a batch of small graphs is."""
    rows = random.randint(0, nodes, edges)
    first = rows // 284 * 284
    return rows, first + random.randint(0, np.minimum(284, nodes - first))


def communities(random: np.random.RandomState, nodes: int, edges: int) -> Edges:
    """Skewed degrees. Four edges in five stay within 500 neighbouring ids."""
    rows = random.permutation(nodes)[(nodes * random.random_sample(edges) ** 1.5).astype(np.int64)]
    near = np.minimum(rows // 500 * 500 + random.randint(0, 500, edges), nodes - 1)
    return rows, np.where(random.random_sample(edges) < 0.8, near, random.randint(0, nodes, edges))


FAMILIES: dict[str, Callable[[np.random.RandomState, int, int], Edges]] = {
    "uniform": uniform,
    "powerlaw": power_law,
    "blocks": blocks,
    "communities": communities,
}
