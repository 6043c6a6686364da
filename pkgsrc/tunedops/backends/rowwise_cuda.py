"""`Rowwise` on a GPU. Nothing here waits for the device."""

from __future__ import annotations

import struct
from typing import NamedTuple

import torch
from torch import Tensor

from tunedops.backends import teams
from tunedops.backends.kernels import address
from tunedops.backends.operands import EXTREMES, Pairs, contiguous, contiguous_or_none
from tunedops.graphs.layout import Grouping
from tunedops.graphs.structure import Structure
from tunedops.tuning.schedule import accumulator

_SUMMARY = 4  # numbers in either `struct Summary`
# The `struct Operands` of each file in kernels/cuda.
_pack_reduce, _pack_attention = struct.Struct("8qd").pack, struct.Struct("14q2d").pack
_pack_pairs, _pack_rectified = struct.Struct("14q2d").pack, struct.Struct("7q").pack


class _ReduceTensors(NamedTuple):
    """The middle of reduce.cu's `struct Operands`."""

    own: Tensor | None = None
    out: Tensor | None = None
    of_values: Tensor | None = None
    ties: Tensor | None = None
    row_offsets: Tensor | None = None


class _AttentionTensors(NamedTuple):
    """The start of attention.cu's `struct Operands`."""

    source_scores: Tensor
    target_scores: Tensor | None
    edge_scores: Tensor | None
    dense: Tensor
    grad_output: Tensor | None
    kept: Tensor | None
    out: Tensor
    of_dense: Tensor | None
    summaries: Tensor
    products: Tensor | None = None
    positive_out: Tensor | None = None
    of_sources: Tensor | None = None
    of_targets: Tensor | None = None
    of_edges: Tensor | None = None

    def packed(self, slope: float, rescale: float) -> bytes:
        """`positive_out` lies behind the summaries, in their memory."""
        height, heads, _ = self.summaries.shape
        summary_bytes = height * heads * _SUMMARY * self.summaries.element_size()
        addresses = list(map(address, self))
        addresses[self._fields.index("positive_out")] = self.summaries.data_ptr() + summary_bytes
        return _pack_attention(*addresses, slope, rescale)


def reduce(
    graph: Structure, values: Tensor | None, dense: Tensor, how: str, for_backward: bool
) -> tuple[Tensor, Tensor | None]:
    out = dense.new_empty((graph.shape[0], *dense.shape[1:]))
    counts_ties = for_backward and how in EXTREMES
    ties = out.new_empty(out.shape, dtype=accumulator(out.dtype)) if counts_ties else None
    name = "Extreme" if how in EXTREMES else how.title()
    tensors = _ReduceTensors(out=out, ties=ties)
    _reduce(name, graph.by_row, graph.nnz, values, dense, tensors, EXTREMES.get(how, 1))
    return out, ties


def reduce_backward(
    graph: Structure,
    values: Tensor | None,
    dense: Tensor | None,
    out: Tensor | None,
    ties: Tensor | None,
    grad_output: Tensor,
    how: str,
    for_values: bool,
) -> tuple[Tensor | None, Tensor]:
    row_shape = grad_output.shape[1:]
    of_dense = grad_output.new_empty((graph.shape[1], *row_shape))
    of_values = shares = row_offsets = None
    if for_values:
        wide = accumulator(of_dense.dtype)
        of_values = of_dense.new_zeros((graph.nnz, *row_shape[:-1]), dtype=wide)
    name, gathered = "Sum", grad_output
    if how in EXTREMES:
        assert out is not None and ties is not None
        name, gathered, shares = "ExtremeGradient", out, _aligned(grad_output / ties)
    elif how == "mean":
        name, row_offsets = "MeanGradient", graph.by_row.offsets
    tensors = _ReduceTensors(_aligned_or_none(dense), of_dense, of_values, shares, row_offsets)
    _reduce(name, graph.by_column, graph.nnz, values, gathered, tensors, 1)
    return _cast_or_none(of_values, of_dense.dtype), of_dense


def _reduce(
    name: str,
    rows: Grouping,
    nnz: int,
    values: Tensor | None,
    gathered: Tensor,
    tensors: _ReduceTensors,
    sign: int,
) -> None:
    values, gathered = contiguous_or_none(values), _aligned(gathered)
    for_values = tensors.of_values is not None
    slices = 1 if for_values or name.startswith("Extreme") else teams.slices_of(gathered, nnz)
    is_sliced = slices > 1
    if is_sliced:
        gathered = gathered.view(gathered.shape[0], slices, -1)
        if values is not None and rows.edges is not None:  # each slice reads them all
            values = values.index_select(0, rows.edges)
            rows = Grouping(rows.offsets, rows.cols, None)
    operands = _pack_reduce(*map(address, (values, gathered, *tensors)), is_sliced, sign)
    teams.run(name, rows, nnz, gathered, operands, values is not None, for_values, is_sliced)


def summary_shape(heads: int, channels: int) -> tuple[int, ...]:
    """In memory all targets' `Summary` come first, and then their `positive_out`."""
    return heads, _SUMMARY + channels


def attend(
    graph: Structure,
    source_scores: Tensor,
    target_scores: Tensor,
    dense: Tensor,
    edge_scores: Tensor | None,
    kept: Tensor | None,
    slope: float,
    rescale: float,
    for_backward: bool,
) -> tuple[Tensor, Tensor]:
    wide, dense = accumulator(dense.dtype), _aligned(dense)
    height, (_, heads, channels) = target_scores.shape[0], dense.shape
    summarised = height if for_backward else 0
    tensors = _AttentionTensors(
        source_scores=contiguous(source_scores.to(wide)),
        target_scores=contiguous(target_scores.to(wide)),
        edge_scores=contiguous_or_none(edge_scores),
        dense=dense,
        grad_output=None,
        kept=contiguous_or_none(kept),
        out=dense.new_empty((height, heads, channels)),
        of_dense=None,
        summaries=dense.new_empty((summarised, *summary_shape(heads, channels)), dtype=wide),
    )
    operands = tensors.packed(slope, rescale)
    by_edge = kept is not None or edge_scores is not None
    teams.run("Forward", graph.by_row, graph.nnz, dense, operands, by_edge, for_backward)
    return tensors.out, tensors.summaries


def attend_backward(
    graph: Structure,
    source_scores: Tensor,
    summaries: Tensor,
    dense: Tensor,
    out: Tensor,
    grad_output: Tensor,
    edge_scores: Tensor | None,
    kept: Tensor | None,
    slope: float,
    rescale: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    summaries, dense, out, grad_output = map(_aligned, (summaries, dense, out, grad_output))
    sources, edge_scores = (
        contiguous(source_scores.to(summaries.dtype)),
        contiguous_or_none(edge_scores),
    )
    height, heads, channels = out.shape
    new_scores = sources.new_empty if channels else sources.new_zeros  # no kernel will run
    of_sources, of_targets = new_scores(sources.shape), new_scores((height, heads))
    of_dense = dense.new_empty(dense.shape)
    tensors = _AttentionTensors(
        source_scores=sources,
        target_scores=None,
        edge_scores=edge_scores,
        dense=dense,
        grad_output=grad_output,
        kept=contiguous_or_none(kept),
        out=out,
        of_dense=of_dense,
        summaries=summaries,
        products=sources.new_empty((height, heads, _SUMMARY)),
        of_sources=of_sources,
        of_targets=of_targets,
        of_edges=None if edge_scores is None else torch.zeros_like(edge_scores),
    )
    operands = tensors.packed(slope, rescale)
    by_edge = kept is not None or edge_scores is not None
    teams.run_on_rows("Backward", "targets", out, operands, by_edge)
    teams.run("Backward", graph.by_column, graph.nnz, grad_output, operands, by_edge, False)
    dtype = source_scores.dtype
    return of_sources.to(dtype), of_targets.to(dtype), of_dense, tensors.of_edges


def pair_state_size(height: int, nnz: int, heads: int) -> int:
    return height * heads * _SUMMARY


def attend_pairs(graph: Structure, pairs: Pairs) -> tuple[Tensor, Tensor]:
    keys, queries, values, vector, kept = _tensors_of(pairs)
    assert keys is not None and queries is not None
    out = keys.new_empty(queries.shape)
    size = pair_state_size(len(queries), graph.nnz, keys.shape[1])
    state = keys.new_empty(size, dtype=accumulator(keys.dtype))
    tensors = (keys, queries, values, vector, None, kept, out, None, None, None, state)
    operands = _pack_pairs(*map(address, tensors), 0, 0, 0, pairs.factor, pairs.rescale)
    name = f"PairForward<{_kind(pairs)}>"
    teams.run(
        name, graph.by_row, graph.nnz, keys, operands, kept is not None, False, vector is None
    )
    return out, state


def attend_pairs_backward(
    graph: Structure, pairs: Pairs, out: Tensor, state: Tensor, grad_output: Tensor
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    keys, queries, values, vector, kept = _tensors_of(pairs)
    assert keys is not None and queries is not None
    out, state, grad_output = map(_aligned, (out, state, grad_output))
    of_keys, of_queries = torch.empty_like(keys), torch.empty_like(queries)
    of_values = None if values is None else torch.empty_like(values)
    parts = None if vector is None else state.new_empty(queries.shape)
    products, of_scores = torch.empty_like(state), state.new_empty((graph.nnz, keys.shape[1]))
    given = (keys, queries, values, vector, grad_output, kept, out)
    results = (of_keys, of_queries, of_values, state, products, of_scores, parts)
    operands = _pack_pairs(*map(address, (*given, *results)), pairs.factor, pairs.rescale)
    first, second = f"PairSources<{_kind(pairs)}>", f"PairTargets<{_kind(pairs)}>"
    teams.run_on_rows(first, "targets", out, operands, True)
    teams.run(first, graph.by_column, graph.nnz, queries, operands, True, False)
    teams.run(second, graph.by_row, graph.nnz, keys, operands, True, False, vector is None)
    of_vector = None if parts is None else parts.sum(0).to(keys.dtype)
    return of_keys, of_queries, of_values, of_vector


def _tensors_of(pairs: Pairs) -> list[Tensor | None]:
    tensors = (pairs.keys, pairs.queries, pairs.values, pairs.vector, pairs.kept)
    return [_aligned_or_none(tensor) for tensor in tensors]


def _kind(pairs: Pairs) -> str:
    """`ADDITIVE` in kernels/cuda/pairs.cu."""
    return "false" if pairs.vector is None else "true"


def rectify(graph: Structure, values: Tensor | None, features: Tensor, dense: Tensor) -> Tensor:
    values = contiguous_or_none(values)
    features, dense = _aligned(features), _aligned(dense)
    out = dense.new_empty((graph.shape[0], dense.shape[1]))
    operands = _pack_rectified(*map(address, (values, features, dense, None, out)), 0, 0)
    teams.run("Rectified", graph.by_row, graph.nnz, dense, operands, True, False)
    return out


def rectify_backward(
    graph: Structure,
    values: Tensor | None,
    features: Tensor,
    dense: Tensor,
    grad_output: Tensor,
    for_values: bool,
    for_features: bool,
) -> tuple[Tensor | None, Tensor | None, Tensor]:
    values = contiguous_or_none(values)
    features, dense, grad_output = map(_aligned, (features, dense, grad_output))
    of_values = dense.new_zeros(graph.nnz, dtype=accumulator(dense.dtype)) if for_values else None
    of_features = features.new_empty(features.shape) if for_features else None
    of_dense = dense.new_empty(dense.shape)
    tensors = (values, features, grad_output, dense, of_dense, of_features, of_values)
    operands = _pack_rectified(*map(address, tensors))
    columns = graph.by_column
    teams.run("RectifiedGradient", columns, graph.nnz, grad_output, operands, True, for_values)
    return _cast_or_none(of_values, dense.dtype), of_features, of_dense


def _cast_or_none(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return None if tensor is None else tensor.to(dtype)


def _aligned_or_none(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else _aligned(tensor)


def _aligned(tensor: Tensor) -> Tensor:
    tensor = contiguous(tensor)
    return tensor.clone() if tensor.data_ptr() % 16 else tensor
