"""A matrix in one of MATLAB's `.mat` files, up to version 7. SciPy reads it."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from kernelwatch.errors import UserError
from kernelwatch.graphfiles import text
from kernelwatch.graphfiles.graph import FileGraph, from_scipy, require_memory

MAGIC = b"MATLAB 5"
_ADJACENCY = ("a", "adj", "adjacency", "network", "net", "graph", "w", "homo")
_DAMAGE = (IndexError, OSError, OverflowError, TypeError, ValueError, scipy.io.matlab.MatReadError)


def parse(data: bytes) -> FileGraph:
    try:
        listed = scipy.io.whosmat(io.BytesIO(data))
        dense = (shape for _, shape, kind in listed if kind not in ("sparse", "logical"))
        require_memory(8 * sum(map(math.prod, dense)))
        found = dict(_matrices("", scipy.io.loadmat(io.BytesIO(data), simplify_cells=True)))
    except _DAMAGE as error:
        raise UserError(f"it is no valid MATLAB file ({error})") from None
    named = [name for name in found if name.rpartition(".")[2].lower() in _ADJACENCY]
    chosen = named or [name for name in found if scipy.sparse.issparse(found[name])] or list(found)
    if len(chosen) != 1:
        what = f"the matrices {text.shown(', '.join(chosen))}" if chosen else "no square matrix"
        raise UserError(f"it holds {what}. Save the one matrix alone, or name it A")
    matrix = scipy.sparse.csc_array(found[chosen[0]])
    matrix.check_format(full_check=True)
    return from_scipy(matrix, "a matrix in .mat", [f"the matrix {text.shown(chosen[0])}"])


def _matrices(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Also inside structs, where the SuiteSparse collection keeps them."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _matrices(f"{name}.{key}".lstrip("."), inner)
    elif scipy.sparse.issparse(value) or (
        isinstance(value, np.ndarray)
        and value.dtype.kind in "biuf"
        and value.ndim == 2
        and len(value) == value.shape[1]
    ):
        yield name, value
