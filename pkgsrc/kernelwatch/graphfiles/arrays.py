"""NumPy's files: an edge index in `.npy`, and a sparse matrix in `.npz`."""

from __future__ import annotations

import io
import math
import tokenize
import zipfile
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from kernelwatch.errors import UserError
from kernelwatch.graphfiles import text, unpacking
from kernelwatch.graphfiles.graph import Graph, Indices, as_indices, as_values, require_size
from kernelwatch.graphfiles.options import Options

MAGIC = b"\x93NUMPY"
_ADJACENCY = ("adj_", "adj_matrix.", "adj.", "adjacency_")
# The keys that people use, in an `.npz` and in a saved dict alike.
EDGE_KEYS = ("edge_index", "edges", "edge_list", "edgelist", "links")
_END_KEYS = "src dst,source target,sources targets,row col,rows cols,senders receivers,u v"
WEIGHT_KEYS = ("edge_weight", "edge_weights", "weight", "weights", "values", "data", "w")
COUNT_KEYS = ("num_nodes", "n_nodes", "number_of_nodes", "n_node", "num_nodes_list", "n", "N")
FEATURE_KEYS = ("x", "node_feat", "node_features", "features", "feat", "pos", "batch")


def load(data: bytes) -> NDArray[Any]:
    """Nothing is allocated on the header's word."""
    stream = io.BytesIO(data)
    try:
        first = npy.read_magic(stream) == (1, 0)
        shape, fortran, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(
            stream
        )
        if dtype.hasobject:
            raise UserError("it holds pickled objects, which are never loaded")
        count = math.prod(shape)
        if count < 0 or count * dtype.itemsize > len(data) - stream.tell():
            raise UserError(
                f"its header claims {count:,} numbers, and it is only {len(data):,} bytes"
            )
        flat = np.frombuffer(data, dtype, count, stream.tell())
        return flat.reshape(shape, order="F" if fortran else "C")
    except (OverflowError, SyntaxError, TypeError, ValueError, tokenize.TokenError) as error:
        raise UserError(f"it is no valid NumPy array: {error}") from None


def from_npy(data: bytes, options: Options) -> Graph:
    return from_edge_index(load(data), None, "an edge index in .npy", bipartite=options.bipartite)


def from_edge_index(
    index: NDArray[Any],
    weights: NDArray[Any] | None,
    format: str,
    counts: tuple[int | None, int | None] = (None, None),
    *,
    bipartite: bool | None,
) -> Graph:
    """`counts` are the numbers of sources and of targets, where the file states them."""
    shape = index.shape
    if len(shape) != 2 or not {2, 3} & set(shape) or shape == (3, 3):
        raise UserError(
            f"its array has the shape {shape}, and an edge index has (2, edges) or (edges, 2)."
            " Save a matrix with scipy.sparse.save_npz"
        )
    across = shape[0] == 2 or (shape[0] == 3 and shape[1] != 2)
    index = index if across else index.T
    require_size(index.shape[1])
    notes = [f"one edge in each {'column' if across else 'row'}; ids are kept"]
    if len(index) == 3:
        if index.dtype.kind != "f":
            raise UserError(
                f"its integer array has the shape {shape}, and any of the three could be a weight,"
                " a relation or a time. Save the two of the ids alone, or all three as floats"
            )
        weights = index[2]
        notes.append("the third number of an edge is its weight")
    rows, cols = as_indices(index[:2], "ids")
    if weights is not None and (weights.size != len(rows) or weights.ndim > 2):
        raise UserError(f"it has {len(rows):,} edges, and weights of the shape {weights.shape}")
    reached = [int(end.max(initial=-1)) + 1 for end in (rows, cols)]
    sides = reached if bipartite else [max(reached)] * 2
    for nodes, side in zip(counts, sides, strict=True):
        if nodes is not None and nodes < side:
            raise UserError(f"it has {nodes:,} nodes, and an edge at the node {side - 1:,}")
    height, width = (nodes or side for nodes, side in zip(counts, sides, strict=True))
    require_size(len(rows), (height, width))
    values = None if weights is None else as_values(weights.reshape(-1))
    return Graph(rows, cols, values, (height, width), format, notes, is_bipartite=bool(bipartite))


def stated_count(array: NDArray[Any]) -> int:
    if array.size != 1:
        raise UserError(f"it holds {array.size:,} graphs, which share their ids. Save one alone")
    return int(as_indices(array.reshape(1), "numbers of nodes")[0])


def _from_keys(
    keys: list[str], array: Callable[[str], NDArray[Any]], options: Options
) -> Graph | None:
    def first(names: Iterable[str]) -> NDArray[Any] | None:
        return next((array(name) for name in names if name in keys), None)

    index = first(keys if len(keys) == 1 else EDGE_KEYS)
    for pair in map(str.split, _END_KEYS.split(",")):
        if index is None and set(pair) <= set(keys):
            index = np.stack([array(key).reshape(-1) for key in pair])
    if index is None:
        return None
    count, features = first(COUNT_KEYS), None if options.bipartite else first(FEATURE_KEYS)
    nodes = None if count is None or options.bipartite else stated_count(count)
    # Features may be of the nodes, or of something else.
    if (
        nodes is None
        and features is not None
        and features.ndim
        and len(features) > index.max(initial=0)
    ):
        nodes = len(features)
    weights, edges = first(WEIGHT_KEYS), max(index.shape, default=0)
    if weights is not None and weights.size != edges and "edge_weight" not in keys:
        weights = None
    return from_edge_index(
        index, weights, "an edge index in .npz", (nodes, nodes), bipartite=options.bipartite
    )


def from_archive(archive: zipfile.ZipFile, options: Options) -> Graph:
    keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if not keys:
        raise UserError(
            "it is a zip archive or a spreadsheet. Unpack it, or export the edges as CSV"
        )

    def array(key: str) -> NDArray[Any]:
        if key not in keys:
            raise UserError(f"it lacks the array {text.shown(key)}")
        return load(unpacking.member(archive, f"{key}.npy"))

    prefixes = [k.removesuffix("shape") for k in keys if k.endswith("shape")]
    prefixes = [
        p for p in prefixes if {p + "indptr", p + "row", p + "coords", p + "format"} & set(keys)
    ]
    if not prefixes and (edges := _from_keys(keys, array, options)):
        return edges
    chosen = prefixes if len(prefixes) == 1 else [p for p in prefixes if p.lower() in _ADJACENCY]
    if len(chosen) != 1:
        found = "several sparse matrices, none named adj" if prefixes else "no sparse matrix"
        raise UserError(
            f"it holds {found}: {text.shown(', '.join(prefixes or keys))}. Save the one matrix with"
            " scipy.sparse.save_npz"
        )
    (prefix,) = chosen
    own = {key.removeprefix(prefix) for key in keys if key.startswith(prefix)}
    graph = matrix(own, lambda key: array(prefix + key), "a sparse matrix in .npz")
    graph.notes += [f"its keys start with {prefix!r}"] * bool(prefix)
    return graph


def matrix(keys: set[str], array: Any, format: str) -> Graph:
    """From arrays under SciPy's keys."""
    sides = array("shape")
    if sides.shape != (2,) or sides.dtype.kind not in "iu" or sides.min() < 0:
        raise UserError(f"its shape is {text.shown(str(sides))}, not two whole numbers")
    shape = (int(sides[0]), int(sides[1]))
    require_size(0, shape)
    if "format" in keys:
        layout = array("format").tobytes().replace(b"\0", b"").decode(errors="replace")
    elif "indptr" in keys:
        layout = "csc" if array("indptr").size == shape[1] + 1 != shape[0] + 1 else "csr"
    else:
        layout = "coo"
    if layout in ("csr", "csc"):
        minor = as_indices(array("indices"), "indices")
        major = _expanded(
            as_indices(array("indptr"), "offsets"), shape[layout == "csc"], minor.size
        )
        rows, cols = (major, minor) if layout == "csr" else (minor, major)
    elif layout == "coo":
        ends = array("coords") if "coords" in keys else [array("row"), array("col")]
        if np.ndim(ends[0] if isinstance(ends, list) else ends) == 0 or len(ends) != 2:
            raise UserError("its coordinates are not those of a matrix")
        rows, cols = (as_indices(end, "indices") for end in ends)
    else:
        raise UserError(f"its format is {text.shown(layout)}. Convert it with .tocsr() and save it")
    values = as_values(array("data")) if "data" in keys else None
    if rows.ndim != 1 or {cols.shape, rows.shape if values is None else values.shape} != {
        rows.shape
    }:
        raise UserError("its indices and its values are not vectors of one length")
    if rows.max(initial=-1) >= shape[0] or cols.max(initial=-1) >= shape[1]:
        raise UserError("it has an index outside its shape of {} × {}".format(*shape))
    said = "" if "format" in keys else ", going by its keys and their lengths"
    return Graph(rows, cols, values, shape, format, [layout.upper() + said])


def _expanded(offsets: Indices, count: int, nnz: int) -> Indices:
    require_size(nnz)
    valid = offsets.shape == (count + 1,) and (offsets[0], offsets[-1]) == (0, nnz)
    if not valid or (np.diff(offsets) < 0).any():
        raise UserError(f"its indptr should be {count + 1:,} offsets that rise from 0 to {nnz:,}")
    return np.repeat(np.arange(count), np.diff(offsets))
