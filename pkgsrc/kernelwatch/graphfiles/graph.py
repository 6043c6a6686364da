"""A graph as it was read, and the limits on its size."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from kernelwatch.errors import UserError
from kernelwatch.measure import hardware

Indices = NDArray[np.int64]
Values = NDArray[np.float64]

MOST = 2**31 - 2  # entries, rows or columns: what 32-bit indices reach
BYTES_AN_ENTRY = 64  # of memory, while it is read


@dataclass
class FileGraph:
    rows: Indices
    cols: Indices
    values: Values | None  # None for all ones
    shape: tuple[int, int]
    format: str
    notes: list[str] = field(default_factory=list)  # how the file was understood
    is_bipartite: bool = False  # its rows and its columns are two sets of nodes
    is_one_triangle: bool = False  # the file says that each edge stands for its reverse too

    def keys(self) -> Indices:
        return self.rows * self.shape[1] + self.cols


def from_scipy(matrix: Any, format: str, notes: list[str], *, weighted: bool = True) -> FileGraph:
    """From a sparse matrix, or from a dense one without its zeros."""
    coo = scipy.sparse.coo_array(matrix)
    require_size(coo.nnz, coo.shape)
    ends = (coo.row.astype(np.int64), coo.col.astype(np.int64))
    return FileGraph(*ends, as_values(coo.data) if weighted else None, coo.shape, format, notes)


def require_size(nnz: int, shape: tuple[int, ...] = ()) -> None:
    if max((nnz, *shape)) > MOST:
        sides = f" in a shape of {' × '.join(f'{side:,}' for side in shape)}" if shape else ""
        raise UserError(f"it claims {nnz:,} entries{sides}; the limit of each is {MOST:,}")
    require_memory(nnz * BYTES_AN_ENTRY)


def require_memory(needed: int) -> None:
    available = hardware.available_memory()
    if needed > available:
        raise UserError(
            f"reading it takes about {needed / 1e9:.1f} GB of memory, and {available / 1e9:.1f} GB"
            " are available"
        )


def as_values(array: NDArray[np.generic]) -> Values:
    if array.dtype.kind not in "biuf":
        kind = "complex values" if array.dtype.kind == "c" else f"values of type {array.dtype}"
        raise UserError(f"it holds {kind}; only real ones can be measured")
    return array.astype(np.float64)


def as_indices(array: NDArray[np.generic], what: str) -> Indices:
    if array.dtype.kind not in "iuf":
        raise UserError(f"its {what} are of type {array.dtype}, not whole numbers")
    numbers: NDArray[np.number] = array  # type: ignore[assignment]
    bad = ~((numbers >= 0) & (numbers <= np.int64(MOST)))
    if array.dtype.kind == "f":
        # Past this a float has lost the difference between neighbouring ids.
        exact = 2.0 ** (np.finfo(numbers.dtype.str).nmant + 1)
        bad |= (numbers != np.floor(numbers)) | (numbers > exact)
    if bad.any():
        raise UserError(f"its {what} hold {array[bad][0]}, which is no index from 0 to {MOST:,}")
    return array.astype(np.int64)
