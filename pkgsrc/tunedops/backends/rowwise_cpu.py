"""`Rowwise` on a CPU."""

from __future__ import annotations

import ctypes

import torch
from torch import Tensor

from tunedops.backends import cpu
from tunedops.backends.dispatch import cpu_library
from tunedops.backends.kernels import address
from tunedops.backends.operands import EXTREMES, Pairs, contiguous, heads_and_channels
from tunedops.graphs.layout import Grouping
from tunedops.graphs.structure import Structure
from tunedops.tuning.schedule import accumulator

_SUMMARY_PARTS = 4  # `kParts` in kernels/cpu/attention.cpp


def reduce(
    graph: Structure, values: Tensor | None, dense: Tensor, how: str, for_backward: bool
) -> tuple[Tensor, Tensor | None]:
    rows = graph.by_row
    out = dense.new_empty((len(rows.offsets) - 1, *dense.shape[1:]))
    counts_ties = for_backward and how in EXTREMES
    ties = out.new_empty(out.shape, dtype=accumulator(out.dtype)) if counts_ties else None
    if how in EXTREMES:
        _call("row_extremes", [rows], values, dense, out, ties, EXTREMES[how], like=dense)
    else:
        _call("row_sums", [rows], values, dense, None, out, None, how == "mean", like=dense)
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
    columns = graph.by_column
    of_dense = grad_output.new_empty((len(columns.offsets) - 1, *grad_output.shape[1:]))
    of_values = of_dense.new_zeros((graph.nnz, *of_dense.shape[1:-1])) if for_values else None
    if how in EXTREMES:
        assert ties is not None
        operands = (values, dense, out, grad_output / ties, of_dense, of_values)
        _call("row_extremes_backward", [columns], *operands, like=of_dense)
        return of_values, of_dense
    if how == "mean":
        degrees = graph.by_row.degrees().clamp(min=1).to(accumulator(grad_output.dtype))
        degrees = degrees.view(-1, *[1] * (grad_output.dim() - 1))
        grad_output = (grad_output / degrees).to(grad_output.dtype)
    _call(
        "row_sums", [columns], values, grad_output, dense, of_dense, of_values, False, like=of_dense
    )
    return of_values, of_dense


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
    scores, (height, heads) = _padded(source_scores, dense), target_scores.shape
    summaries = scores.new_zeros((height, *summary_shape(heads, dense.shape[2])))
    summaries[:, 0, :heads] = target_scores
    out = dense.new_empty((height, *dense.shape[1:]))
    by_edge = None if edge_scores is None else _padded(edge_scores, dense)
    options = (kept, by_edge, slope, rescale)
    _call("attend", [graph.by_row], scores, summaries, dense, out, *options, like=dense)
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
    rows, scores = graph.by_row, _padded(source_scores, dense)
    of_dense, of_sources = dense.new_empty(dense.shape), torch.zeros_like(scores)
    by_edge = None if edge_scores is None else _padded(edge_scores, dense)
    of_edges = scores.new_empty((graph.nnz, 1, scores.shape[1]))
    if by_edge is not None:  # then it is a result, in which no kernel writes the dropped loops
        of_edges.zero_()
    of_targets = scores.new_zeros((len(out), scores.shape[1]))
    if dense.numel():
        operands = (scores, summaries.clone(), dense, out, grad_output)
        results = (of_dense, of_sources, of_edges)
        both = [rows, graph.by_column]
        _call(
            "attend_backward", both, *operands, *results, kept, by_edge, slope, rescale, like=dense
        )
        edges = rows.edges
        if edges is None:
            edges = torch.arange(len(rows.cols), dtype=torch.int32, device="cpu")
        own = Grouping(rows.offsets, edges, None)
        _call("row_sums", [own], None, of_edges, None, of_targets, None, False, like=of_edges)
    heads, dtype = dense.shape[1], source_scores.dtype
    of_sources = of_sources[:, :heads].to(dtype).contiguous()
    of_targets = of_targets[:, :heads].to(dtype).contiguous()
    of_edge_scores = None if by_edge is None else of_edges[:, 0, :heads].contiguous()
    return of_sources, of_targets, of_dense, of_edge_scores


def pair_state_size(height: int, nnz: int, heads: int) -> int:
    """The edges' scores, and then the targets' summaries."""
    return nnz * heads + height * _SUMMARY_PARTS * _padded_heads(heads)


def attend_pairs(graph: Structure, pairs: Pairs) -> tuple[Tensor, Tensor]:
    """The scores come first. The ends add none to them, and a slope of 1 changes nothing."""
    keys, queries, _, vector, kept, factor, rescale = pairs
    scores = keys.new_zeros((graph.nnz, keys.shape[1]), dtype=accumulator(keys.dtype))
    _call("edge_scores", [graph.by_row], queries, keys, vector, scores, factor, like=keys)
    sources, targets = (scores.new_zeros(end.shape[:2]) for end in (keys, queries))
    out, summaries = attend(graph, sources, targets, pairs.summed, scores, kept, 1, rescale, True)
    return out, torch.cat([scores.flatten(), summaries.flatten()])


def attend_pairs_backward(
    graph: Structure, pairs: Pairs, out: Tensor, state: Tensor, grad_output: Tensor
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    keys, queries, _, vector, kept, factor, rescale = pairs
    _, heads, channels = keys.shape
    scores = state[: graph.nnz * heads].view(graph.nnz, heads)
    summaries = state[graph.nnz * heads :].view(len(queries), *summary_shape(heads, channels))
    operands = (state.new_zeros(keys.shape[:2]), summaries, pairs.summed, out, grad_output)
    _, _, of_values, of_scores = attend_backward(graph, *operands, scores, kept, 1, rescale)
    of_keys, of_queries = keys.new_empty(keys.shape), queries.new_empty(queries.shape)
    parts = None if vector is None else state.new_empty(queries.shape)
    for_keys = (keys, queries, vector, of_scores, of_keys, None)
    _call("edge_scores_backward", [graph.by_column], *for_keys, factor, like=keys)
    for_queries = (queries, keys, vector, of_scores, of_queries, parts)
    _call("edge_scores_backward", [graph.by_row], *for_queries, factor, like=keys)
    if parts is None:
        return of_keys, of_queries, of_values, None
    return of_keys.add_(of_values), of_queries, None, parts.sum(0).to(keys.dtype)


def rectify(graph: Structure, values: Tensor | None, features: Tensor, dense: Tensor) -> Tensor:
    out = dense.new_empty((graph.shape[0], dense.shape[1]))
    _call("rectified_sums", [graph.by_row], values, features, dense, out, like=dense)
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
    of_values = dense.new_zeros(graph.nnz) if for_values else None
    of_features = features.new_empty(features.shape) if for_features else None
    of_dense = dense.new_empty(dense.shape)
    operands = (values, features, dense, grad_output, of_dense, of_features, of_values)
    _call("rectified_sums_backward", [graph.by_column], *operands, like=dense)
    return of_values, of_features, of_dense


def summary_shape(heads: int, channels: int) -> tuple[int, ...]:
    return _SUMMARY_PARTS, _padded_heads(heads)


def _padded_heads(heads: int) -> int:
    return (heads + 3) // 4 * 4


def _padded(scores: Tensor, dense: Tensor) -> Tensor:
    heads = scores.shape[1]
    wide = scores.to(accumulator(dense.dtype))
    return torch.nn.functional.pad(wide, (0, _padded_heads(heads) - heads)).contiguous()


def _call(
    name: str, groupings: list[Grouping], *operands: Tensor | float | None, like: Tensor
) -> None:
    """`like` gives the heads, the channels and the dtype. An empty tensor is a null pointer."""
    heads, channels = heads_and_channels(like)
    if not heads or not channels:
        return
    shape = (heads, channels, cpu.DTYPES.index(like.dtype), cpu.threads())
    described = [  # `struct Rows` in kernels/cpu/rows.h
        (ctypes.c_int64 * 8)(*map(address, one.tensors()), len(one.offsets) - 1, *shape)
        for one in groupings
    ]
    held = [contiguous(item) if isinstance(item, Tensor) else item for item in operands]
    arguments = [item.data_ptr() if isinstance(item, Tensor) else item for item in held]
    if getattr(cpu_library(), name)(*described, *arguments):
        raise MemoryError("tunedops could not allocate a thread's accumulators")
