"""A sparse matrix as users have it: edges in any order, duplicates adding up.

`Matrix` is exported, and so its methods import torch themselves.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch
    from torch import Tensor


@dataclass(frozen=True)
class Matrix:
    rows: Tensor
    cols: Tensor
    values: Tensor
    shape: tuple[int, int]

    def coo(self) -> Tensor:
        import torch

        indices = torch.stack([self.rows, self.cols])
        return torch.sparse_coo_tensor(indices, self.values, self.shape).coalesce()

    def coalesced(self) -> Matrix:
        """Sorted by row and then column, without duplicates."""
        coo = self.coo()
        rows, cols = coo.indices()
        return Matrix(rows, cols, coo.values(), self.shape)

    def csr(self, index_dtype: torch.dtype | None = None) -> Tensor:
        """With int64 indices by default."""
        from kernelwatch.measure import compat

        index_dtype = index_dtype or compat.require_torch("int64")
        make = compat.require_torch("sparse_csr_tensor")
        ordered = self.coalesced()
        offsets = row_offsets(ordered.rows, self.shape[0]).to(index_dtype)
        csr: Tensor = make(offsets, ordered.cols.to(index_dtype), ordered.values, self.shape)
        return csr

    def keys(self) -> Tensor:
        return self.rows * self.shape[1] + self.cols

    def at_edges(self, gradient: Tensor) -> Tensor:
        """A gradient of any layout, as one value for each of these edges.

        A vector is taken to follow the coalesced entries.
        """
        import torch

        if gradient.layout == torch.strided and gradient.dim() == 2:
            return gradient[self.rows, self.cols]
        if gradient.layout == torch.strided:
            keys, values = self.coalesced().keys(), gradient
        else:
            coo = (gradient if gradient.is_sparse else gradient.to_sparse()).coalesce()
            rows, cols = coo.indices()
            keys, values = rows * self.shape[1] + cols, coo.values()
        wanted = self.keys()
        position = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
        is_stored = keys[position] == wanted  # a sparse gradient may leave zeros out
        return values[position] * is_stored


def row_offsets(rows: Tensor, count: int) -> Tensor:
    import torch

    ends = rows.bincount(minlength=count).cumsum(0)
    return torch.cat([ends.new_zeros(1), ends])
