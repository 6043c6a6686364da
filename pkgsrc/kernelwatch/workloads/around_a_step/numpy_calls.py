"""Preparing a graph with NumPy. The references are plain Python, or torch in float64."""

from __future__ import annotations

import bisect
import collections
import io
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelwatch.measure import metrics
from kernelwatch.workloads.around_a_step.checking import PreparingCall
from kernelwatch.workloads.around_a_step.edge_arrays import EDGES, FEW, NODES, WIDTH, EdgeArrays
from kernelwatch.workloads.checked_calls import CheckedCall, CheckedCase

# The calls that take more than one expression.


def _reduced_at(function: Any, shape: tuple[int, ...], index: Any, source: Any) -> Any:
    out = np.zeros(shape, np.float32)
    function.at(out, index, source)
    return out


def _negative_samples(keys: Any, candidates: Any) -> Any:
    distinct = np.unique(candidates)
    return np.stack(np.divmod(distinct[~np.isin(distinct, keys)], NODES))


# The references.


def _exact(array: Any) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.double() if tensor.is_floating_point() else tensor


def _as_set(array: Any) -> set[int]:
    return set(array.tolist())


def _are_among(items: Any, others: Any) -> list[bool]:
    known = _as_set(others)
    return [item in known for item in items.tolist()]


def _distinct_and_counts(array: Any) -> tuple[list[int], list[int]]:
    counts = collections.Counter(array.tolist())
    distinct = sorted(counts)
    return distinct, [counts[item] for item in distinct]


def _stable_order(array: Any) -> list[int]:
    items = array.tolist()
    return sorted(range(len(items)), key=items.__getitem__)


def _places_in(ordered: Any, items: Any) -> list[int]:
    known = ordered.tolist()
    return [bisect.bisect_left(known, item) for item in items.tolist()]


def _sums(index: Any, source: Any) -> Tensor:
    zeros = torch.zeros(NODES, *source.shape[1:], dtype=torch.float64)
    return zeros.index_add_(0, _exact(index), _exact(source))


def _maxima(index: Any, values: Any) -> list[float]:
    largest = [0.0] * NODES
    for node, value in zip(index.tolist(), values.tolist()):
        largest[node] = max(largest[node], value)
    return largest


def _standardised(x: Tensor) -> Tensor:
    return (x - x.mean(0)) / x.std(0, unbiased=False)


def _missing_edges(keys: Any, candidates: Any) -> Tensor:
    missing = sorted(_as_set(candidates) - _as_set(keys))
    return torch.tensor([[key // NODES for key in missing], [key % NODES for key in missing]])


# What can be said of a result that is random, or that has ties.


def _items_and_positions(array: Any, order: Any) -> tuple[Any, list[int]]:
    return array[order], sorted(order.tolist())


def _sorted_and_all_positions(array: Any) -> tuple[list[int], range]:
    return sorted(array.tolist()), range(len(array))


def _items_and_whether_moved(order: Any) -> tuple[list[int], bool]:
    items = order.tolist()
    return sorted(items), items != sorted(items)


CALLS = {
    # Distinct values and sets.
    "np.unique(many_candidates)": PreparingCall(
        lambda g: np.unique(g.many_candidates), lambda g: sorted(_as_set(g.many_candidates))
    ),
    "np.unique(rows)": PreparingCall(
        lambda g: np.unique(g.rows), lambda g: sorted(_as_set(g.rows))
    ),
    "np.unique(rows, return_counts=True)": PreparingCall(
        lambda g: np.unique(g.rows, return_counts=True), lambda g: _distinct_and_counts(g.rows)
    ),
    "np.unique(keys, return_inverse=True)": PreparingCall(
        lambda g: np.unique(g.keys, return_inverse=True),
        lambda g: (sorted(_as_set(g.keys)), g.keys),
        lambda g, out: (out[0], out[0][out[1]]),
    ),
    "np.unique(pairs, axis=0)": PreparingCall(
        lambda g: np.unique(g.pairs, axis=0), lambda g: sorted(set(g.edge_list))
    ),
    "np.unique(names)": PreparingCall(
        lambda g: np.unique(g.names),
        lambda g: sorted(_as_set(g.rows[:FEW])),
        lambda g, out: [int(name) for name in out],
    ),
    "np.isin(candidates, keys)": PreparingCall(
        lambda g: np.isin(g.candidates, g.keys), lambda g: _are_among(g.candidates, g.keys)
    ),
    "np.isin(rows, subset)": PreparingCall(
        lambda g: np.isin(g.rows, g.subset), lambda g: _are_among(g.rows, g.subset)
    ),
    "np.setdiff1d(candidates, keys)": PreparingCall(
        lambda g: np.setdiff1d(g.candidates, g.keys),
        lambda g: sorted(_as_set(g.candidates) - _as_set(g.keys)),
    ),
    "np.intersect1d(candidates, keys)": PreparingCall(
        lambda g: np.intersect1d(g.candidates, g.keys),
        lambda g: sorted(_as_set(g.candidates) & _as_set(g.keys)),
    ),
    "np.union1d(rows, cols)": PreparingCall(
        lambda g: np.union1d(g.rows, g.cols), lambda g: sorted(_as_set(g.rows) | _as_set(g.cols))
    ),
    "negative sampling by np.unique and np.isin": PreparingCall(
        lambda g: _negative_samples(g.keys, g.candidates),
        lambda g: _missing_edges(g.keys, g.candidates),
    ),
    # Sorting and searching.
    "np.sort(keys)": PreparingCall(lambda g: np.sort(g.keys), lambda g: sorted(g.keys.tolist())),
    "np.argsort(rows)": PreparingCall(
        lambda g: np.argsort(g.rows),
        lambda g: _sorted_and_all_positions(g.rows),
        lambda g, out: _items_and_positions(g.rows, out),
    ),
    "np.argsort(sorted_rows)": PreparingCall(
        lambda g: np.argsort(g.sorted_rows),
        lambda g: _sorted_and_all_positions(g.rows),
        lambda g, out: _items_and_positions(g.sorted_rows, out),
    ),
    'np.argsort(rows, kind="stable")': PreparingCall(
        lambda g: np.argsort(g.rows, kind="stable"), lambda g: _stable_order(g.rows)
    ),
    "np.lexsort((cols, rows))": PreparingCall(
        lambda g: np.lexsort((g.cols, g.rows)), lambda g: _stable_order(g.keys)
    ),
    "np.argpartition(values, 100)": PreparingCall(
        lambda g: np.argpartition(g.values, 100),
        lambda g: sorted(g.values.tolist())[:100],
        lambda g, out: sorted(g.values[out[:100]].tolist()),
    ),
    "np.searchsorted(sorted_keys, candidates)": PreparingCall(
        lambda g: np.searchsorted(g.sorted_keys, g.candidates),
        lambda g: _places_in(g.sorted_keys, g.candidates),
    ),
    # Counting and adding up.
    "np.bincount(rows)": PreparingCall(
        lambda g: np.bincount(g.rows, minlength=NODES), lambda g: _sums(g.rows, np.ones(EDGES))
    ),
    "np.bincount(rows, values)": PreparingCall(
        lambda g: np.bincount(g.rows, g.values, minlength=NODES), lambda g: _sums(g.rows, g.values)
    ),
    "np.add.at(out, rows, values)": PreparingCall(
        lambda g: _reduced_at(np.add, (NODES,), g.rows, g.values), lambda g: _sums(g.rows, g.values)
    ),
    "np.add.at(out, rows, messages)": PreparingCall(
        lambda g: _reduced_at(np.add, (NODES, WIDTH), g.rows[:FEW], g.messages),
        lambda g: _sums(g.rows[:FEW], g.messages),
    ),
    "np.maximum.at(out, rows, values)": PreparingCall(
        lambda g: _reduced_at(np.maximum, (NODES,), g.rows, g.values),
        lambda g: _maxima(g.rows, g.values),
    ),
    "np.add.reduceat(values, starts)": PreparingCall(
        lambda g: np.add.reduceat(g.values, g.starts), lambda g: _exact(g.values).view(-1, 8).sum(1)
    ),
    "np.cumsum(rows)": PreparingCall(
        lambda g: np.cumsum(g.rows), lambda g: list(itertools.accumulate(g.rows.tolist()))
    ),
    # Indexing and joining.
    "features[rows]": PreparingCall(lambda g: g.x[g.rows], lambda g: _exact(g.x)[_exact(g.rows)]),
    "edge_index[:, mask]": PreparingCall(
        lambda g: g.edge_index[:, g.mask], lambda g: _exact(g.edge_index)[:, _exact(g.mask)]
    ),
    "np.where(mask, rows, cols)": PreparingCall(
        lambda g: np.where(g.mask, g.rows, g.cols),
        lambda g: torch.where(_exact(g.mask), _exact(g.rows), _exact(g.cols)),
    ),
    "np.nonzero(dense)": PreparingCall(
        lambda g: np.nonzero(g.dense), lambda g: torch.nonzero(_exact(g.dense), as_tuple=True)
    ),
    "np.repeat(subset, 10)": PreparingCall(
        lambda g: np.repeat(g.subset, 10), lambda g: _exact(g.subset).repeat_interleave(10)
    ),
    "np.hstack([edge_index, edge_index[::-1]])": PreparingCall(
        lambda g: np.hstack([g.edge_index, g.edge_index[::-1]]),
        lambda g: torch.cat([_exact(g.edge_index), _exact(g.edge_index).flip(0)], 1),
    ),
    # Normalising.
    "x / x.sum(1, keepdims=True)": PreparingCall(
        lambda g: g.x / g.x.sum(1, keepdims=True),
        lambda g: _exact(g.x) / _exact(g.x).sum(1, keepdim=True),
    ),
    "(x - x.mean(0)) / x.std(0)": PreparingCall(
        lambda g: (g.x - g.x.mean(0)) / g.x.std(0), lambda g: _standardised(_exact(g.x))
    ),
    "np.linalg.norm(x, axis=1)": PreparingCall(
        lambda g: np.linalg.norm(g.x, axis=1), lambda g: _exact(g.x).pow(2).sum(1).sqrt()
    ),
    "np.power(degree, -0.5)": PreparingCall(
        lambda g: np.power(g.degree, -0.5), lambda g: _exact(g.degree).rsqrt()
    ),
    # Random splits and samples.
    "np.random.permutation(edges)": PreparingCall(
        lambda g: np.random.permutation(EDGES),
        lambda g: (range(EDGES), True),
        lambda g, out: _items_and_whether_moved(out),
    ),
    "rng.permutation(edges)": PreparingCall(
        lambda g: g.rng.permutation(EDGES),
        lambda g: (range(EDGES), True),
        lambda g, out: _items_and_whether_moved(out),
    ),
    "np.random.choice(nodes, 1000, replace=False)": PreparingCall(
        lambda g: np.random.choice(NODES, 1000, replace=False),
        lambda g: 1000,
        lambda g, out: len(_as_set(out).intersection(range(NODES))),
    ),
    "np.random.choice(nodes, 1000, p=probabilities)": PreparingCall(
        lambda g: np.random.choice(NODES, 1000, p=g.probabilities),
        lambda g: ([1] * 1000, True),
        lambda g, out: (out % 2, len(_as_set(out)) > 500),
    ),
    "np.random.randint(100, size=edges)": PreparingCall(
        lambda g: np.random.randint(100, size=EDGES),
        lambda g: range(100),
        lambda g, out: sorted(_as_set(out)),
    ),
    # Reading.
    "np.array(edge_list)": PreparingCall(lambda g: np.array(g.edge_list), lambda g: g.pairs),
    "np.loadtxt(lines, dtype=int)": PreparingCall(
        lambda g: np.loadtxt(g.lines, dtype=int), lambda g: g.pairs
    ),
    'np.load(file)["edge_index"]': PreparingCall(
        lambda g: np.load(io.BytesIO(g.npz))["edge_index"], lambda g: g.edge_index
    ),
}


@dataclass(frozen=True)
class NumPyCase(CheckedCase):
    call: str

    # From NumPy 2.3 on, `unique` allocates for each value, so that counting a leak takes seconds.
    metrics = metrics.names(*metrics.WITHOUT_LEAK)
    preset = "default"

    def kernel(self) -> CheckedCall:
        np.random.seed(0)
        return CALLS[self.call].on(EdgeArrays())
