"""What a device's kernels provide that take a graph row by row, outside autograd.

A dense operand is (nodes, heads, channels), and values are (edges, heads). A reduction also takes
both without their heads. All are checked.
"""

from __future__ import annotations

from typing import Protocol

import torch
from torch import Tensor

from tunedops import _rowwise_cpu, _rowwise_cuda
from tunedops._layout import Structure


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
        kept: Tensor | None,
        slope: float,
        rescale: float,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of the sources' scores, of the targets' and of the dense operand."""


def on(device: torch.device) -> Rowwise:
    return _rowwise_cuda if device.type == "cuda" else _rowwise_cpu
