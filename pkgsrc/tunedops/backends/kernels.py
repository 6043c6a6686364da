"""What every device's kernels provide. Operands are checked and contiguous."""

from __future__ import annotations

from typing import Protocol

import torch
from torch import Tensor

from tunedops.graphs.layout import SortedRows
from tunedops.tuning.config import Config


class BoundPass(Protocol):
    """One pass over a layout, bound to a width, a dtype and a configuration."""

    config: Config

    def __call__(
        self, values: Tensor | None, gathered: Tensor, own: Tensor | None, product: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        """Two results, each only if asked for.

        With `product`, out[row] = Σ value · gathered[col].
        With `own`, sddmm[edge] = own[row] · gathered[col].
        """

    def tensors(self) -> list[Tensor | None]:
        """All that it keeps."""


class Kernels(Protocol):
    def bind(
        self, layout: SortedRows, width: int, dtype: torch.dtype, config: Config
    ) -> BoundPass: ...

    def distance(self, a: Tensor, b: Tensor, p: float) -> Tensor:
        """Between the rows of two non-empty matrices, which may have any row stride."""


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()
