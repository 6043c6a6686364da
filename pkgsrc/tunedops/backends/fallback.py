"""The same operations in plain torch, for a machine without the compiled kernels."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from tunedops.graphs.layout import SortedRows
from tunedops.tuning.config import Config
from tunedops.tuning.schedule import accumulator

_NUMBERS_AT_ONCE = 2**22  # in the messages that are held together


@dataclass(frozen=True)
class Fallback:
    reason: str

    def bind(
        self, layout: SortedRows, width: int, dtype: torch.dtype, config: Config
    ) -> _TorchPass:
        return _TorchPass(layout, config)

    def distance(self, a: Tensor, b: Tensor, p: float) -> Tensor:
        out: Tensor = (a.double() - b.double()).norm(p, dim=1).to(a.dtype)
        return out


@dataclass
class _TorchPass:
    layout: SortedRows
    config: Config

    def __call__(
        self, values: Tensor | None, gathered: Tensor, own: Tensor | None, product: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        layout, width, wide = self.layout, gathered.shape[1], accumulator(gathered.dtype)
        out = gathered.new_zeros((layout.profile.height, width), dtype=wide) if product else None
        sddmm = None if own is None else gathered.new_empty(len(layout.cols))
        order = torch.arange(len(layout.cols), device=gathered.device)
        indices = (layout.rows(), layout.cols, order if layout.edges is None else layout.edges)
        size = max(1, _NUMBERS_AT_ONCE // width)
        for rows, cols, edges in zip(*(index.long().split(size) for index in indices)):
            sources = gathered[cols].to(wide)
            if out is not None:
                messages = sources if values is None else sources * values[edges, None]
                out.index_add_(0, rows, messages)
            if own is not None and sddmm is not None:
                sddmm[edges] = (own[rows] * sources).sum(1).to(sddmm.dtype)
        return (None if out is None else out.to(gathered.dtype)), sddmm

    def tensors(self) -> list[Tensor | None]:
        return []
