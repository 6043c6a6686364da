"""What the calls should return, by NumPy in float64."""

from __future__ import annotations

from typing import Any

import numpy as np


def _reduced(function: Any, src: Any, index: Any, nodes: int) -> Any:
    """A node that no edge reaches gets zero."""
    order = np.argsort(index, kind="stable")
    reached, starts = np.unique(index[order], return_index=True)
    out = np.zeros((nodes, *src.shape[1:]))
    out[reached] = function.reduceat(src[order], starts)
    return out


def scatter_sum(src: Any, index: Any, nodes: int) -> Any:
    return _reduced(np.add, src, index, nodes)


def scatter_mean(src: Any, index: Any, nodes: int) -> Any:
    return scatter_sum(src, index, nodes) / np.bincount(index, minlength=nodes).clip(1)[:, None]


def scatter_max(src: Any, index: Any, nodes: int) -> Any:
    return _reduced(np.maximum, src, index, nodes)


def max_gradient(src: Any, index: Any, grad_output: Any) -> Any:
    """Ties share it."""
    nodes = len(grad_output)
    is_max = (src == scatter_max(src, index, nodes)[index]).astype(float)
    return is_max * (grad_output / scatter_sum(is_max, index, nodes).clip(1))[index]


def softmax(scores: Any, index: Any, nodes: int) -> Any:
    return np.exp(scores) / scatter_sum(np.exp(scores), index, nodes)[index]


def softmax_gradient(scores: Any, index: Any, nodes: int, grad_output: Any) -> Any:
    out = softmax(scores, index, nodes)
    return out * (grad_output - scatter_sum(out * grad_output, index, nodes)[index])


def coalesce(edge_index: Any, values: Any, nodes: int) -> tuple[Any, Any]:
    keys, position = np.unique(edge_index[0] * nodes + edge_index[1], return_inverse=True)
    return np.stack(np.divmod(keys, nodes)), np.bincount(position, values)


def to_csr(indices: Any, values: Any, nodes: int) -> tuple[Any, Any, Any]:
    return np.searchsorted(indices[0], np.arange(nodes + 1)), indices[1], values


def square(edge_index: Any, values: Any, nodes: int) -> tuple[Any, Any]:
    """Of a sparse matrix: each edge, joined to each that starts where it ends."""
    (rows, cols), values = coalesce(edge_index, values, nodes)
    starts = np.searchsorted(rows, np.arange(nodes + 1))
    counts = np.diff(starts)[cols]
    first = np.repeat(np.arange(len(rows)), counts)
    second = starts[cols[first]] + np.arange(len(first)) - (counts.cumsum() - counts)[first]
    return coalesce(np.stack([rows[first], cols[second]]), values[first] * values[second], nodes)


def sampled_addmm(indices: Any, values: Any, x: Any) -> Any:
    return values + np.einsum("ij,ij->i", x[indices[0]], x[indices[1]])


def row_softmax(indices: Any, values: Any, nodes: int) -> Any:
    return softmax(values, indices[0], nodes)


def adam_step(gradient: Any) -> Any:
    """With a learning rate and an epsilon of 1, and no momentum."""
    return gradient / (np.abs(gradient) + 1)
