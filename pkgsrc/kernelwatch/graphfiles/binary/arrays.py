"""NumPy's files: an edge index in `.npy`, and a sparse matrix in `.npz`."""

from __future__ import annotations

import io
import tokenize
import zipfile
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import scipy.sparse
from numpy.lib import format as npy
from numpy.typing import NDArray

from kernelwatch.errors import UserError
from kernelwatch.graphfiles import text, unpacking
from kernelwatch.graphfiles.graph import FileGraph, as_indices, as_values, from_scipy, require_size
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
    try:
        return npy.read_array(io.BytesIO(data), allow_pickle=False)
    except MemoryError:
        raise UserError("its header claims more numbers than fit in memory") from None
    except (OverflowError, SyntaxError, TypeError, ValueError, tokenize.TokenError) as error:
        if "allow_pickle" in str(error):
            raise UserError("it holds pickled objects, which are never loaded") from None
        raise UserError(f"it is no valid NumPy array: {error}") from None


def from_npy(data: bytes, options: Options) -> FileGraph:
    return from_edge_index(load(data), None, "an edge index in .npy", bipartite=options.bipartite)


def from_edge_index(
    index: NDArray[Any],
    weights: NDArray[Any] | None,
    format: str,
    counts: tuple[int | None, int | None] = (None, None),
    *,
    bipartite: bool | None,
) -> FileGraph:
    """`counts` are the numbers of sources and of targets, where the file states them."""
    shape = index.shape
    if len(shape) == 2 and shape[0] == shape[1] > 3:
        return from_scipy(as_values(index), format.replace("an edge index", "a dense matrix"), [])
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
    return FileGraph(
        rows, cols, values, (height, width), format, notes, is_bipartite=bool(bipartite)
    )


def stated_count(array: NDArray[Any]) -> int:
    if array.size != 1:
        raise UserError(f"it holds {array.size:,} graphs, which share their ids. Save one alone")
    return int(as_indices(array.reshape(1), "numbers of nodes")[0])


def _from_keys(
    keys: list[str], array: Callable[[str], NDArray[Any]], options: Options
) -> FileGraph | None:
    def first(names: Iterable[str]) -> NDArray[Any] | None:
        return next((array(name) for name in names if name in keys), None)

    index = first(keys if len(keys) == 1 else EDGE_KEYS)
    for pair in map(str.split, _END_KEYS.split(",")):
        if index is None and set(pair) <= set(keys):
            index = np.stack([array(key).reshape(-1) for key in pair])
    if index is None:
        return None
    count = first(COUNT_KEYS)
    features = None if options.bipartite else first(FEATURE_KEYS)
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


def from_archive(archive: zipfile.ZipFile, options: Options) -> FileGraph:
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
    if not prefixes:
        edges = _from_keys(keys, array, options)
        if edges:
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
    if prefix:
        graph.notes.append(f"its keys start with {prefix!r}")
    return graph


def matrix(keys: set[str], array: Any, format: str) -> FileGraph:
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
    if layout not in ("csr", "csc", "coo"):
        raise UserError(f"its format is {text.shown(layout)}. Convert it with .tocsr() and save it")
    names = ("row", "col") if layout == "coo" else ("indices", "indptr")
    parts = array("coords") if "coords" in keys else map(array, names)
    try:
        index = tuple(as_indices(part, "indices") for part in parts)
        values = as_values(array("data")) if "data" in keys else np.ones(index[0].shape)
        given = (values, index) if layout == "coo" else (values, *index)
        found = getattr(scipy.sparse, f"{layout}_array")(given, shape=shape)
        if layout != "coo":
            found.check_format(full_check=True)
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"its arrays are no matrix in {layout.upper()} ({error})") from None
    if found.nnz != len(values):
        raise UserError(f"its indptr ends at {found.nnz:,}, and it has {len(values):,} values")
    said = "" if "format" in keys else ", going by its keys and their lengths"
    return from_scipy(found, format, [layout.upper() + said], weighted="data" in keys)
