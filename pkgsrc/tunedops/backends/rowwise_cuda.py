"""`Rowwise` on a GPU. Nothing here waits for the device."""

from __future__ import annotations

import struct

import torch
from torch import Tensor

from tunedops.backends import teams
from tunedops.backends.kernels import address
from tunedops.backends.operands import EXTREMES, Pairs, contiguous
from tunedops.graphs.layout import Grouping
from tunedops.graphs.structure import Structure
from tunedops.tuning.schedule import accumulator

_SUMMARY = 4  # numbers in either `struct Summary`
# The `struct Operands` of each file in kernels/cuda.
_pack_reduce, _pack_attention = struct.Struct("8qd").pack, struct.Struct("14q2d").pack
_pack_pairs, _pack_rectified = struct.Struct("14q2d").pack, struct.Struct("7q").pack


def reduce(
    graph: Structure, values: Tensor | None, dense: Tensor, how: str, for_backward: bool
) -> tuple[Tensor, Tensor | None]:
    out = dense.new_empty((graph.shape[0], *dense.shape[1:]))
    counts_ties = for_backward and how in EXTREMES
    ties = out.new_empty(out.shape, dtype=accumulator(out.dtype)) if counts_ties else None
    name = "Extreme" if how in EXTREMES else how.title()
    rest = (None, out, None, ties, None)
    _reduce(name, graph.by_row, graph.nnz, values, dense, rest, EXTREMES.get(how, 1))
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
    own = None if dense is None else _aligned(dense)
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
    rest = (own, of_dense, of_values, shares, row_offsets)
    _reduce(name, graph.by_column, graph.nnz, values, gathered, rest, 1)
    return None if of_values is None else of_values.to(of_dense.dtype), of_dense


def _reduce(
    name: str,
    rows: Grouping,
    nnz: int,
    values: Tensor | None,
    gathered: Tensor,
    rest: tuple[Tensor | None, ...],
    sign: int,
) -> None:
    """`rest` goes from `own` to `row_offsets` in `struct Operands`."""
    values, gathered = None if values is None else contiguous(values), _aligned(gathered)
    for_values = rest[2] is not None
    slices = 1 if for_values or name.startswith("Extreme") else teams.slices_of(gathered, nnz)
    if slices > 1:
        gathered = gathered.view(gathered.shape[0], slices, -1)
        if values is not None and rows.edges is not None:  # each slice reads them all
            values, rows = (
                values.index_select(0, rows.edges),
                Grouping(rows.offsets, rows.cols, None),
            )
    operands = _pack_reduce(*map(address, (values, gathered, *rest)), slices > 1, sign)
    teams.run(name, rows, nnz, gathered, operands, values is not None, for_values, slices > 1)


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
    sources, targets = contiguous(source_scores.to(wide)), contiguous(target_scores.to(wide))
    edge_scores, kept = (None if x is None else contiguous(x) for x in (edge_scores, kept))
    height, (_, heads, channels) = targets.shape[0], dense.shape
    out = dense.new_empty((height, heads, channels))
    summaries = targets.new_empty((height * for_backward, *summary_shape(heads, channels)))
    operands = _pack_attention(
        *map(address, (sources, targets, edge_scores, dense, None, kept, out, None)),
        *(address(summaries), 0, _positive_out(summaries), 0, 0, 0, slope, rescale),
    )
    by_edge = kept is not None or edge_scores is not None
    teams.run("Forward", graph.by_row, graph.nnz, dense, operands, by_edge, for_backward)
    return out, summaries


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
    sources, (height, heads, channels) = contiguous(source_scores.to(summaries.dtype)), out.shape
    edge_scores, kept = (None if x is None else contiguous(x) for x in (edge_scores, kept))
    scores_like = sources.new_empty if channels else sources.new_zeros
    of_sources, of_targets = scores_like(sources.shape), scores_like((height, heads))
    of_edges = None if edge_scores is None else torch.zeros_like(edge_scores)
    of_dense, products = dense.new_empty(dense.shape), sources.new_empty((height, heads, _SUMMARY))
    operands = _pack_attention(
        *map(address, (sources, None, edge_scores, dense, grad_output, kept, out, of_dense)),
        *(address(summaries), address(products), _positive_out(summaries)),
        *(address(of_sources), address(of_targets), address(of_edges), slope, rescale),
    )
    by_edge = kept is not None or edge_scores is not None
    teams.run_on_rows("Backward", "targets", out, operands, by_edge)
    teams.run("Backward", graph.by_column, graph.nnz, grad_output, operands, by_edge, False)
    dtype = source_scores.dtype
    return of_sources.to(dtype), of_targets.to(dtype), of_dense, of_edges


def _positive_out(summaries: Tensor) -> int:
    height, heads, _ = summaries.shape
    return summaries.data_ptr() + height * heads * _SUMMARY * summaries.element_size()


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
    first, second = (f"Pair{end}<{_kind(pairs)}>" for end in ("Sources", "Targets"))
    teams.run_on_rows(first, "targets", out, operands, True)
    teams.run(first, graph.by_column, graph.nnz, queries, operands, True, False)
    teams.run(second, graph.by_row, graph.nnz, keys, operands, True, False, vector is None)
    return of_keys, of_queries, of_values, None if parts is None else parts.sum(0).to(keys.dtype)


def _tensors_of(pairs: Pairs) -> list[Tensor | None]:
    return [None if tensor is None else _aligned(tensor) for tensor in pairs[:5]]


def _kind(pairs: Pairs) -> str:
    """`ADDITIVE` in kernels/cuda/pairs.cu."""
    return "false" if pairs.vector is None else "true"


def rectify(graph: Structure, values: Tensor | None, features: Tensor, dense: Tensor) -> Tensor:
    values = None if values is None else contiguous(values)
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
    values = None if values is None else contiguous(values)
    features, dense, grad_output = map(_aligned, (features, dense, grad_output))
    of_values = dense.new_zeros(graph.nnz, dtype=accumulator(dense.dtype)) if for_values else None
    of_features = features.new_empty(features.shape) if for_features else None
    of_dense = dense.new_empty(dense.shape)
    tensors = (values, features, grad_output, dense, of_dense, of_features, of_values)
    operands = _pack_rectified(*map(address, tensors))
    columns = graph.by_column
    teams.run("RectifiedGradient", columns, graph.nnz, grad_output, operands, True, for_values)
    return None if of_values is None else of_values.to(dense.dtype), of_features, of_dense


def _aligned(tensor: Tensor) -> Tensor:
    tensor = contiguous(tensor)
    return tensor.clone() if tensor.data_ptr() % 16 else tensor
