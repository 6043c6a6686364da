"""The same operations in plain torch, for a machine without the compiled kernels."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from tunedops.graphs.layout import SortedRows
from tunedops.tuning.config import Config
from tunedops.tuning.schedule import accumulator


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
        out = gathered.new_zeros((layout.profile.height * product, width), dtype=wide)
        sddmm = gathered.new_empty(0 if own is None else len(layout.cols))
        order = torch.arange(len(layout.cols), device=gathered.device)
        indices = (layout.rows(), layout.cols, order if layout.edges is None else layout.edges)
        size = max(1, 2**22 // width)
        for rows, cols, edges in zip(*(index.long().split(size) for index in indices)):
            sources = gathered[cols].to(wide)
            if product:
                out.index_add_(
                    0, rows, sources if values is None else sources * values[edges, None]
                )
            if own is not None:
                sddmm[edges] = (own[rows] * sources).sum(1).to(sddmm.dtype)
        return out.to(gathered.dtype) if product else None, None if own is None else sddmm

    def tensors(self) -> list[Tensor | None]:
        return []
