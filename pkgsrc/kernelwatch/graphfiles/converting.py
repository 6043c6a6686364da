"""A graph in the one form that every stack can load: plain arrays in an `.npz`."""

from __future__ import annotations

import hashlib
from pathlib import Path

import numpy as np

from kernelwatch.errors import UserError
from kernelwatch.graphfiles.graph import FileGraph

_LARGEST = {"float16": 65504.0, "bfloat16": 3.38e38, "float32": 3.4e38}


def save(graph: FileGraph, folder: Path, dtype: str = "float32") -> Path:
    """The file is named after its content."""
    values = np.ones(len(graph.rows)) if graph.values is None else graph.values
    largest = float(np.abs(values).max())
    if largest > _LARGEST.get(dtype, np.inf):
        raise UserError(
            f"The graph's values reach {largest:.3g}, which overflows {dtype}. Choose a wider"
            " dtype, or ignore them with --unweighted."
        )
    rows, cols = graph.rows.astype("<i4"), graph.cols.astype("<i4")
    shape = np.array(graph.shape, "<i8")
    digest = hashlib.sha256()
    for array in (rows, cols, values.astype("<f8"), shape):
        digest.update(array.tobytes())
    path = folder / f"{digest.hexdigest()[:8]}.npz"
    np.savez(path, rows=rows, cols=cols, values=values, shape=shape)
    return path
