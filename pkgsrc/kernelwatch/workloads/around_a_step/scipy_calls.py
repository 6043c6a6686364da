"""Preparing a graph with SciPy. The references are NumPy's, on the dense matrix in float64."""

from __future__ import annotations

import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernelwatch.measure import metrics
from kernelwatch.measure.libraries import require_module
from kernelwatch.workloads.around_a_step.checking import PreparingCall
from kernelwatch.workloads.checked_calls import CheckedCall, CheckedCase

MODULES = "scipy scipy.sparse.csgraph scipy.spatial"
_NODES, _EDGES = 1_000, 20_000
_SHAPE = (_NODES, _NODES)
_PART = 250  # nodes, for the calls that treat each entry as a Python object
_LOOSE = 60  # so few nodes have few edges among them, and fall into several components
_BLOCK, _BLOCKS = 40, 25


class SparseMatrices:
    """A graph with some repeated edges. Each form is made when a call first asks for it."""

    def __init__(self) -> None:
        random = np.random.RandomState(0)
        self.sp = require_module("scipy.sparse")
        self.rows, self.cols = random.randint(0, _NODES, (2, _EDGES))
        self.values = random.uniform(0.5, 1.5, _EDGES).astype(np.float32)
        self.x = random.uniform(0.5, 1.5, (_NODES, 16)).astype(np.float32)
        self.scale = random.uniform(0.5, 1.5, _NODES).astype(np.float32)
        self.subset = random.permutation(_NODES)[:_PART]

    @cached_property
    def dense(self) -> Any:
        sums = np.bincount(self.rows * _NODES + self.cols, self.values, minlength=_NODES**2)
        return sums.reshape(_SHAPE)

    @cached_property
    def dense_part(self) -> Any:
        return self.dense[:_PART, :_PART].copy()

    @cached_property
    def coo(self) -> Any:
        return self.sp.coo_matrix((self.values, (self.rows, self.cols)), _SHAPE)

    @cached_property
    def csr(self) -> Any:
        return self.coo.tocsr()

    @cached_property
    def csr_array(self) -> Any:
        return self.sp.csr_array(self.csr)

    @cached_property
    def part(self) -> Any:
        return self.csr[:_PART, :_PART]

    @cached_property
    def loose_part(self) -> Any:
        return self.csr[:_LOOSE, :_LOOSE]

    @cached_property
    def blocks(self) -> list[Any]:
        return [self.csr[:_BLOCK, :_BLOCK]] * _BLOCKS

    @cached_property
    def npz(self) -> bytes:
        file = io.BytesIO()
        self.sp.save_npz(file, self.csr)
        return file.getvalue()

    @cached_property
    def csgraph(self) -> Any:
        return require_module("scipy.sparse.csgraph")

    @cached_property
    def spatial(self) -> Any:
        return require_module("scipy.spatial")


def _stored_entries(matrix: Any) -> tuple[Any, ...]:
    """Its shape and what it stores, in order. An entry that is stored twice stays so."""
    coo = matrix.tocoo()
    order = np.lexsort((coo.col, coo.row))
    order = order[coo.data[order] != 0]
    return matrix.shape, coo.row[order], coo.col[order], coo.data[order]


def _nonzero_entries(dense: Any) -> tuple[Any, ...]:
    rows, cols = np.nonzero(dense != 0)
    return dense.shape, rows, cols, dense[rows, cols]


def _giving_a_matrix(call: Any, dense_reference: Any) -> PreparingCall:
    return PreparingCall(
        call, lambda g: _nonzero_entries(dense_reference(g)), lambda g, out: _stored_entries(out)
    )


# The calls that take more than one expression.


def _filled_entry_by_entry(g: SparseMatrices) -> Any:
    lil = g.sp.lil_matrix((_PART, _PART))
    for node in range(_PART):
        lil[node, _PART - 1 - node] = 1
    return lil


def _without_self_loops(csr: Any) -> Any:
    copy = csr.copy()
    copy.setdiag(0)
    copy.eliminate_zeros()
    return copy


# The references.


def _hops_from_first_node(dense: Any) -> Any:
    hops, is_edge = np.full(len(dense), np.inf), dense != 0
    reached, count = np.arange(len(dense)) == 0, 0
    while reached.any():
        hops[reached] = count
        reached, count = is_edge[reached].any(0) & np.isinf(hops), count + 1
    return hops


def _same_component(dense: Any) -> Any:
    """For each two nodes, whether any path joins them, whatever the directions of its edges."""
    joined = dense + dense.T + np.eye(len(dense)) != 0
    for _ in range(len(dense).bit_length()):
        joined = joined.astype(np.float32) @ joined.astype(np.float32) != 0
    return joined


def _nearest_distances(points: Any, count: int) -> Any:
    differences = points[:, None].astype(np.float64) - points
    return np.sort(np.linalg.norm(differences, axis=2))[:, :count]


CALLS = {
    # Building.
    "sp.coo_matrix((values, (rows, cols)))": PreparingCall(
        lambda g: g.sp.coo_matrix((g.values, (g.rows, g.cols)), _SHAPE),
        lambda g: (g.rows, g.cols, g.values),
        lambda g, out: (out.row, out.col, out.data),
    ),
    "sp.csr_matrix((values, (rows, cols)))": _giving_a_matrix(
        lambda g: g.sp.csr_matrix((g.values, (g.rows, g.cols)), _SHAPE), lambda g: g.dense
    ),
    "sp.csr_array((values, (rows, cols)))": _giving_a_matrix(
        lambda g: g.sp.csr_array((g.values, (g.rows, g.cols)), _SHAPE), lambda g: g.dense
    ),
    "sp.csr_matrix(dense)": _giving_a_matrix(
        lambda g: g.sp.csr_matrix(g.dense_part), lambda g: g.dense_part
    ),
    "lil[i, j] = 1": _giving_a_matrix(_filled_entry_by_entry, lambda g: np.eye(_PART)[::-1]),
    "sp.block_diag(graphs)": _giving_a_matrix(
        lambda g: g.sp.block_diag(g.blocks),
        lambda g: np.kron(np.eye(_BLOCKS), g.dense[:_BLOCK, :_BLOCK]),
    ),
    "sp.vstack([csr, csr])": _giving_a_matrix(
        lambda g: g.sp.vstack([g.csr, g.csr]), lambda g: np.vstack([g.dense, g.dense])
    ),
    "sp.hstack([csr, csr])": _giving_a_matrix(
        lambda g: g.sp.hstack([g.csr, g.csr]), lambda g: np.hstack([g.dense, g.dense])
    ),
    "sp.load_npz(file)": _giving_a_matrix(
        lambda g: g.sp.load_npz(io.BytesIO(g.npz)), lambda g: g.dense
    ),
    # Converting.
    "coo.tocsr()": _giving_a_matrix(lambda g: g.coo.tocsr(), lambda g: g.dense),
    "csr.tocoo()": _giving_a_matrix(lambda g: g.csr.tocoo(), lambda g: g.dense),
    "csr.tocsc()": _giving_a_matrix(lambda g: g.csr.tocsc(), lambda g: g.dense),
    "csr.tolil()": _giving_a_matrix(lambda g: g.part.tolil(), lambda g: g.dense_part),
    "csr.todok()": _giving_a_matrix(lambda g: g.part.todok(), lambda g: g.dense_part),
    "csr.toarray()": PreparingCall(lambda g: g.part.toarray(), lambda g: g.dense_part),
    "csr.nonzero()": PreparingCall(lambda g: g.csr.nonzero(), lambda g: np.nonzero(g.dense != 0)),
    # Indexing.
    "csr[subset]": _giving_a_matrix(lambda g: g.csr[g.subset], lambda g: g.dense[g.subset]),
    "csr[:, subset]": _giving_a_matrix(
        lambda g: g.csr[:, g.subset], lambda g: g.dense[:, g.subset]
    ),
    "csr_array[subset][:, subset]": _giving_a_matrix(
        lambda g: g.csr_array[g.subset][:, g.subset], lambda g: g.dense[g.subset][:, g.subset]
    ),
    "csr[100:600]": _giving_a_matrix(lambda g: g.csr[100:600], lambda g: g.dense[100:600]),
    "csr[i]": _giving_a_matrix(lambda g: g.csr[7], lambda g: g.dense[7:8]),
    "csr[i, j]": PreparingCall(
        lambda g: g.csr[g.rows[0], g.cols[0]], lambda g: g.dense[g.rows[0], g.cols[0]]
    ),
    "csr[rows, cols]": PreparingCall(
        lambda g: g.csr[g.rows, g.cols], lambda g: g.dense[g.rows, g.cols][None]
    ),
    "sp.triu(csr)": _giving_a_matrix(lambda g: g.sp.triu(g.csr), lambda g: np.triu(g.dense)),
    # Self-loops, symmetry and normalising.
    "csr.setdiag(0)": _giving_a_matrix(
        lambda g: _without_self_loops(g.csr), lambda g: g.dense - np.diag(g.dense.diagonal())
    ),
    "csr + sp.eye(nodes)": _giving_a_matrix(
        lambda g: g.csr + g.sp.eye(_NODES), lambda g: g.dense + np.eye(_NODES)
    ),
    "csr + csr.T": _giving_a_matrix(lambda g: g.csr + g.csr.T, lambda g: g.dense + g.dense.T),
    "csr.maximum(csr.T)": _giving_a_matrix(
        lambda g: g.csr.maximum(g.csr.T), lambda g: np.maximum(g.dense, g.dense.T)
    ),
    "csr > 0": _giving_a_matrix(lambda g: g.csr > 0, lambda g: g.dense > 0),
    "csr.sum(0)": PreparingCall(lambda g: g.csr.sum(0), lambda g: g.dense.sum(0, keepdims=True)),
    "csr.sum(1)": PreparingCall(lambda g: g.csr.sum(1), lambda g: g.dense.sum(1, keepdims=True)),
    "csr.multiply(scale[:, None])": _giving_a_matrix(
        lambda g: g.csr.multiply(g.scale[:, None]), lambda g: g.dense * g.scale[:, None]
    ),
    "sp.diags(scale) @ csr @ sp.diags(scale)": _giving_a_matrix(
        lambda g: g.sp.diags(g.scale) @ g.csr @ g.sp.diags(g.scale),
        lambda g: g.scale[:, None] * g.dense * g.scale,
    ),
    # Products and algorithms.
    "csr @ features": PreparingCall(lambda g: g.csr @ g.x, lambda g: g.dense @ g.x),
    "csr @ csr": _giving_a_matrix(lambda g: g.part @ g.part, lambda g: g.dense_part @ g.dense_part),
    "csgraph.laplacian(csr)": _giving_a_matrix(
        lambda g: g.csgraph.laplacian(g.csr), lambda g: np.diag(g.dense.sum(0)) - g.dense
    ),
    "csgraph.connected_components(csr)": PreparingCall(
        lambda g: g.csgraph.connected_components(g.loose_part),
        lambda g: _same_component(g.dense[:_LOOSE, :_LOOSE]),
        lambda g, out: out[1][:, None] == out[1],
    ),
    "csgraph.dijkstra(csr, indices=0, unweighted=True)": PreparingCall(
        lambda g: g.csgraph.dijkstra(g.csr, indices=0, unweighted=True),
        lambda g: _hops_from_first_node(g.dense),
    ),
    "KDTree(points).query(points, 8)": PreparingCall(
        lambda g: g.spatial.KDTree(g.x[:_PART, :3]).query(g.x[:_PART, :3], 8),
        lambda g: _nearest_distances(g.x[:_PART, :3], 8),
        lambda g, out: out[0],
    ),
}


@dataclass(frozen=True)
class SciPyCase(CheckedCase):
    call: str

    metrics = metrics.names(*metrics.STEADY)
    preset = "default"

    def kernel(self) -> CheckedCall:
        return CALLS[self.call].on(SparseMatrices())
