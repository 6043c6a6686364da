"""GAT's attention in one call."""

from __future__ import annotations

import torch
from torch import Tensor

from tunedops import _edges, _messages, _spmm, _traceable
from tunedops._operands import check_operand
from tunedops._plan import Plan


def attention(
    graph: Plan | Tensor,
    source_scores: Tensor,
    target_scores: Tensor,
    dense: Tensor,
    *,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
) -> Tensor:
    """For each target and head, its sources' rows of `dense`, weighted by attention.

    The weights are the softmax, over a target's edges, of the leaky ReLU of the two ends' scores'
    sum. `graph` is a plan or an `edge_index`, the scores are (nodes, heads), and `dense` is
    (sources, heads, channels). `dropout` drops that share of the weights on every call.
    """
    graph = graph if isinstance(graph, Plan) else _edges.check_edge_index(graph)
    return attend(graph, None, source_scores, target_scores, dense, negative_slope, dropout)


def attend(
    graph: Plan | Tensor,
    loops: int | None,
    source_scores: Tensor,
    target_scores: Tensor,
    dense: Tensor,
    slope: float,
    dropout: float,
) -> Tensor:
    """With `loops`, an `edge_index` loses its own loops, and that many nodes get one."""
    _check(graph, source_scores, target_scores, dense, dropout)
    operands = (source_scores, target_scores.to(source_scores.dtype), dense)
    options = (float(slope), 1 / (1 - dropout) if dropout < 1 else 0.0)
    if _traceable.is_compiling_for(dense.device):
        most = graph.nnz if isinstance(graph, Plan) else graph.shape[1] + (loops or 0)
        stand_in = _traceable.handle_of(graph) if isinstance(graph, Plan) else graph
        kept = _kept(most, dense, dropout)
        out: Tensor = torch.ops.tunedops.attend(stand_in, loops, *operands, kept, *options)[0]
        return out
    found: Plan | _edges.Edges
    if isinstance(graph, Plan):
        found = graph
    else:
        found = _edges.of_edge_index(graph, len(target_scores), len(dense), by_edge=dropout > 0)
        found = found if loops is None else found.with_loops(loops)
    kept = _kept(found.nnz, dense, dropout)
    return _messages.attend(_spmm.structure(found), *operands, kept, *options)


def _kept(edges: int, dense: Tensor, dropout: float) -> Tensor | None:
    """Drawn as torch's dropout draws it on the CPU, so that a seed gives PyG's mask."""
    if not dropout:
        return None
    return dense.new_empty((edges, dense.shape[1]), dtype=torch.bool).bernoulli_(1 - dropout)


def _check(
    graph: Plan | Tensor, sources: Tensor, targets: Tensor, dense: Tensor, dropout: float
) -> None:
    for name, operand in (("source_scores", sources), ("target_scores", targets), ("dense", dense)):
        check_operand(name, operand, graph.device)
    if not 0 <= dropout <= 1:
        raise ValueError(f"dropout must be from 0 to 1, not {dropout}")
    fits = dense.dim() == 3 and sources.shape == dense.shape[:2]
    if not fits or targets.dim() != 2 or targets.shape[1] != dense.shape[1]:
        raise ValueError(
            "the scores must be (sources, heads) and (targets, heads), and dense (sources, heads,"
            f" channels), not {tuple(sources.shape)}, {tuple(targets.shape)} and"
            f" {tuple(dense.shape)}"
        )
    if isinstance(graph, Plan) and graph.shape != (len(targets), len(sources)):
        raise ValueError(
            f"the plan has {graph.shape[0]} targets and {graph.shape[1]} sources, and the scores"
            f" have {len(targets)} and {len(sources)}"
        )
