"""What a device's kernels provide that take a graph row by row, outside autograd.

A dense operand is (nodes, heads, channels), and values are (edges, heads). A reduction also takes
both without their heads. Edge scores are (edges, heads), in float32 or float64. All are checked.
"""

from __future__ import annotations

from typing import Protocol

import torch
from torch import Tensor

from tunedops.backends import rowwise_cpu, rowwise_cuda
from tunedops.backends.operands import Pairs
from tunedops.graphs.structure import Structure


class Rowwise(Protocol):
    def reduce(
        self, graph: Structure, values: Tensor | None, dense: Tensor, how: str, for_backward: bool
    ) -> tuple[Tensor, Tensor | None]:
        """The result, and the number of messages that tie for each extreme, if that is needed."""

    def reduce_backward(
        self,
        graph: Structure,
        values: Tensor | None,
        dense: Tensor | None,
        out: Tensor | None,
        ties: Tensor | None,
        grad_output: Tensor,
        how: str,
        for_values: bool,
    ) -> tuple[Tensor | None, Tensor]:
        """The gradients of the values, if asked for, and of the dense operand."""

    def attend(
        self,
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
        """The result, and the targets' summaries for the backward pass, if that is to follow."""

    def summary_shape(self, heads: int, channels: int) -> tuple[int, ...]:
        """Of one target."""

    def attend_backward(
        self,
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
        """The gradients of the sources' scores, the targets', the dense operand and the edges'."""

    def attend_pairs(self, graph: Structure, pairs: Pairs) -> tuple[Tensor, Tensor]:
        """The result, and a state for the backward pass."""

    def pair_state_size(self, height: int, nnz: int, heads: int) -> int: ...

    def attend_pairs_backward(
        self, graph: Structure, pairs: Pairs, out: Tensor, state: Tensor, grad_output: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
        """The gradients of the keys, the queries, the values and the vector."""

    def rectify(
        self, graph: Structure, values: Tensor | None, features: Tensor, dense: Tensor
    ) -> Tensor:
        """Each row's sum of value · relu(source + the edge's features). There are no heads."""

    def rectify_backward(
        self,
        graph: Structure,
        values: Tensor | None,
        features: Tensor,
        dense: Tensor,
        grad_output: Tensor,
        for_values: bool,
        for_features: bool,
    ) -> tuple[Tensor | None, Tensor | None, Tensor]:
        """The gradients of the values and of the features, if asked for, and of `dense`."""


def on(device: torch.device) -> Rowwise:
    return rowwise_cuda if device.type == "cuda" else rowwise_cpu
