"""A graph that `torch.save` wrote, read without torch and without unpickling."""

from __future__ import annotations

import functools
import math
import shlex
import zipfile
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelwatch.errors import UserError
from kernelwatch.graphfiles import unpacking
from kernelwatch.graphfiles.binary import arrays, pickles
from kernelwatch.graphfiles.binary.pickles import Node
from kernelwatch.graphfiles.graph import FileGraph, require_size
from kernelwatch.graphfiles.options import Options

_TENSOR = "torch._utils._rebuild_tensor_v2"
_DTYPES = {"Long": "i8", "Int": "i4", "Short": "i2", "Char": "i1", "Byte": "u1", "Bool": "?"}
_DTYPES |= {"Double": "f8", "Float": "f4", "Half": "f2", "BFloat16": "u2"}
_Load = Callable[[Node], NDArray[Any]]
_REMEDY = "Save the edge index alone, or in a dict under 'edge_index'"


def is_one(archive: zipfile.ZipFile) -> bool:
    return any(name.endswith("/data.pkl") for name in archive.namelist())


def from_archive(archive: zipfile.ZipFile, options: Options) -> FileGraph:
    contents = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
    root = pickles.outline(unpacking.member(archive, contents))
    load = functools.partial(_load, archive, contents.removesuffix("data.pkl"))
    everything = pickles.nodes(root)
    if isinstance(root, tuple) and _is_collated(root):
        raise UserError(f"it is a collated data set, whose graphs share their ids. {_REMEDY}")
    # A Batch keeps each graph's offsets under the attributes' own names.
    offsets = [node.items.get(key) for node in everything for key in ("_slice_dict", "_inc_dict")]
    holders = [
        node.items
        for node in everything
        if _first(node.items, arrays.EDGE_KEYS) and node not in offsets
    ]
    holders = [{"edge_index": root}] if _tensor_in(root) else holders
    sparse = [node for node in everything if node.name == "torch._utils._rebuild_sparse_tensor"]
    if not holders and len(sparse) == 1:
        return _from_sparse(sparse[0], load)
    # In a HeteroData each store has a key: a type of node, or (source, relation, target).
    stores: dict[Any, dict[str, Any]] = {}
    for node in everything:
        store_key, mapping = node.items.get("_key"), node.items.get("_mapping")
        if _is_key(store_key) and isinstance(mapping, Node):
            stores[store_key] = mapping.items
    relations = sorted(
        k for k, own in stores.items() if isinstance(k, tuple) and _first(own, arrays.EDGE_KEYS)
    )
    if relations:
        key = _chosen(relations, options.relation)
        source_type, target_type = key[0], key[2]
        fields = stores[key]
        ends = [stores.get(source_type, {}), stores.get(target_type, {})]
        bipartite = source_type != target_type
    elif len(holders) == 1 and not options.relation:
        fields, bipartite = holders[0], bool(options.bipartite)
        ends = [{}, {}] if bipartite else [fields, fields]
    else:
        raise UserError(
            f"it holds {len(holders) or 'no'} edge indices, and no named relation. {_REMEDY}"
        )
    index, weights = _first(fields, arrays.EDGE_KEYS), _first(fields, arrays.WEIGHT_KEYS[:2])
    assert index
    stated = _sparse_size(fields.get("edge_index"))
    height, width = (_count(end, load) or side for end, side in zip(ends, stated, strict=True))
    bipartite = bipartite or (None not in stated and stated[0] != stated[1])
    if not bipartite:
        height = width = height or width
    graph = arrays.from_edge_index(
        load(index),
        load(weights) if weights else None,
        "an edge index in .pt",
        (height, width),
        bipartite=bipartite,
    )
    if "edge_attr" in fields and graph.values is None:
        graph.notes.append("edge_attr is ignored; weights are read from edge_weight")
    return graph


def _is_key(key: Any) -> bool:
    parts = key if isinstance(key, tuple) and len(key) == 3 else (key,)
    return all(isinstance(part, str) for part in parts)


def _chosen(relations: list[tuple[str, ...]], wanted: str | None) -> tuple[str, ...]:
    fitting = [key for key in relations if wanted in (None, key[1], ",".join(key))]
    if len(fitting) != 1:
        flags = " or ".join(f"--relation {shlex.quote(','.join(key))}" for key in relations[:8])
        raise UserError(f"it holds {len(relations)} relations. Choose one with {flags}")
    return fitting[0]


def _first(fields: dict[str, Any], keys: Iterable[str]) -> Node | None:
    return next(filter(None, (_tensor_in(fields.get(key)) for key in keys)), None)


def _count(fields: dict[str, Any], load: _Load) -> int | None:
    """Of nodes: as stated, or the rows of their features."""
    for key in arrays.COUNT_KEYS:
        stated = fields.get(key)
        if type(stated) is int:
            return stated
        if tensor := _tensor_in(stated):
            return arrays.stated_count(load(tensor))
    features = _first(fields, arrays.FEATURE_KEYS)
    size = features.arguments[2:3] if features else ()
    rows = size[0][0] if size and isinstance(size[0], tuple) and size[0] else None
    return rows if type(rows) is int else None


def _state(item: Any) -> dict[str, Any]:
    """The attributes of a tensor's subclass, such as PyG's EdgeIndex."""
    is_subclass = isinstance(item, Node) and item.name == "torch._tensor._rebuild_from_type_v2"
    state = item.arguments[3:4] if is_subclass and isinstance(item.arguments, tuple) else ()
    return state[0].items if state and isinstance(state[0], Node) else {}


def _sparse_size(index: Any) -> tuple[int | None, ...]:
    size = _state(index).get("_sparse_size")
    if not isinstance(size, tuple) or len(size) != 2:
        return None, None
    return tuple(side if type(side) is int else None for side in size)


def _from_sparse(tensor: Node, load: _Load) -> FileGraph:
    try:
        layout = tensor.arguments[0].arguments[0].removeprefix("torch.sparse_")
        keys = {"coo": ["coords", "data"]}.get(layout, ["indptr", "indices", "data"])
        *parts, size = tensor.arguments[1][: len(keys) + 1]
        found = {key: load(part) for key, part in zip(keys, parts, strict=True)}
        shape = size.arguments[0] if isinstance(size, Node) else size
        found |= {"shape": np.array(shape), "format": np.array(layout.encode())}
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"its sparse tensor is damaged ({error})") from None
    return arrays.matrix(set(found), found.__getitem__, "a sparse tensor in .pt")


def _is_collated(root: tuple[Any, ...]) -> bool:
    """PyG stores a data set as (data, slices, ...), with no slices for a single graph."""
    return len(root) > 1 and isinstance(root[1], Node) and "edge_index" in root[1].items


def _tensor_in(item: Any) -> Node | None:
    """A tensor itself, or the one that a parameter or a subclass wraps."""
    if not isinstance(item, Node) or not isinstance(item.arguments, tuple):
        return None
    if item.name == "torch._tensor._rebuild_from_type_v2" and len(item.arguments) > 2:
        maker, _, arguments = item.arguments[:3]
        item = _state(item).get("_data") or Node(getattr(maker, "name", ""), arguments)
    elif item.name == "torch._utils._rebuild_parameter" and item.arguments:
        item = item.arguments[0]
    plain = isinstance(item, Node) and item.name == _TENSOR and isinstance(item.arguments, tuple)
    return item if plain else None


def _load(archive: zipfile.ZipFile, folder: str, tensor: Node) -> NDArray[Any]:
    try:
        storage, offset, shape, strides = tensor.arguments[:4]
        _, kind, key = storage.arguments[:3]
        name = kind.name.rpartition(".")[2].removesuffix("Storage")
        if name not in _DTYPES:
            raise UserError(f"it holds a tensor of {name} values; only real ones can be measured")
        marked = f"{folder}byteorder" in archive.namelist()
        big = marked and unpacking.member(archive, f"{folder}byteorder") == b"big"
        dtype = np.dtype(_DTYPES[name]).newbyteorder(">" if big else "<")
        if not all(type(number) is int for number in (offset, *shape, *strides)):
            raise TypeError("a size is no whole number")
        require_size(math.prod(shape) // 2)
        data = unpacking.member(archive, f"{folder}data/{key}")
        # NumPy refuses a view that reaches outside the buffer.
        steps = [stride * dtype.itemsize for stride in strides]
        array: NDArray[Any] = np.ndarray(shape, dtype, data, offset * dtype.itemsize, steps)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise UserError(f"its tensor is damaged ({error})") from None
    return (array.astype(np.uint32) << 16).view(np.float32) if name == "BFloat16" else array
