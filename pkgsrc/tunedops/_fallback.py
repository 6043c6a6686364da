"""The same operations in plain torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterator

import torch
from torch import Tensor

from tunedops._plan import Layout


@dataclass(frozen=True)
class Fallback:
    reason: str

    def product(self, layout: Layout, values: Tensor | None, dense: Tensor) -> Tensor:
        out = dense.new_zeros((layout.height, dense.shape[1]))
        for rows, cols, edges in _chunks(layout, dense.shape[1]):
            gathered = dense[cols]
            out.index_add_(0, rows, gathered if values is None else gathered * values[edges, None])
        return out

    def dots(self, layout: Layout, left: Tensor, right: Tensor) -> Tensor:
        out = left.new_empty(len(layout.cols))
        for rows, cols, edges in _chunks(layout, left.shape[1]):
            out[edges] = (left[rows] * right[cols]).sum(1)
        return out


def _chunks(layout: Layout, width: int) -> Iterator[tuple[Tensor, ...]]:
    rows = torch.repeat_interleave((layout.offsets[1:] - layout.offsets[:-1]).long())
    size = max(1, 2**22 // max(1, width))
    return zip(*(index.long().split(size) for index in (rows, layout.cols, layout.edges)))
