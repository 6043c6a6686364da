"""An edge index that `torch.save` wrote, read without torch and without unpickling."""

from __future__ import annotations

import math
import zipfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelwatch.errors import UserError
from kernelwatch.graphfiles import arrays, pickles, unpacking
from kernelwatch.graphfiles.graph import Graph, require_size
from kernelwatch.graphfiles.pickles import Node

_TENSOR = "torch._utils._rebuild_tensor_v2"
_DTYPES = {"Long": "i8", "Int": "i4", "Short": "i2", "Char": "i1", "Byte": "u1", "Bool": "?"}
_DTYPES |= {"Double": "f8", "Float": "f4", "Half": "f2", "BFloat16": "u2"}
_REMEDY = "Save the edge index alone, or in a dict under 'edge_index'"


def is_one(archive: zipfile.ZipFile) -> bool:
    return any(name.endswith("/data.pkl") for name in archive.namelist())


def from_archive(archive: zipfile.ZipFile) -> Graph:
    contents = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
    folder = contents.removesuffix("data.pkl")
    root = pickles.outline(unpacking.member(archive, contents))
    holders = [
        node.items for node in pickles.nodes(root) if _tensor_in(node.items.get("edge_index"))
    ]
    if isinstance(root, Node) and root.name.startswith("torch._") and "sparse" not in root.name:
        holders = [{"edge_index": root}]
    if isinstance(root, tuple) and _is_collated(root):
        raise UserError(f"it is a collated data set, whose graphs share their ids. {_REMEDY}")
    if len(holders) != 1:
        raise UserError(f"it holds {len(holders) or 'no'} edge indices. {_REMEDY}")
    (fields,) = holders

    def array(key: str) -> NDArray[Any] | None:
        tensor = _tensor_in(fields.get(key))
        return _load(archive, folder, tensor) if tensor else None

    index, nodes = array("edge_index"), fields.get("num_nodes")
    if index is None:
        raise UserError(f"it holds no plain tensor. {_REMEDY}")
    if not isinstance(nodes, int):
        features = _tensor_in(fields.get("x"))
        size = features.arguments[2:3] if features else ()
        nodes = size[0][0] if size and isinstance(size[0], tuple) and size[0] else None
    nodes = nodes if isinstance(nodes, int) else None
    graph = arrays.from_edge_index(index, array("edge_weight"), nodes, "an edge index in .pt")
    if "edge_attr" in fields and graph.values is None:
        graph.notes.append("edge_attr is ignored; weights are read from edge_weight")
    return graph


def _is_collated(root: tuple[Any, ...]) -> bool:
    """PyG stores a data set as (data, slices, ...), with no slices for a single graph."""
    return len(root) > 1 and isinstance(root[1], Node) and "edge_index" in root[1].items


def _tensor_in(item: Any) -> Node | None:
    """A tensor itself, or the one that a parameter or a subclass wraps."""
    if not isinstance(item, Node) or not isinstance(item.arguments, tuple):
        return None
    if item.name == "torch._tensor._rebuild_from_type_v2" and len(item.arguments) > 2:
        maker, _, arguments = item.arguments[:3]
        item = Node(getattr(maker, "name", ""), arguments)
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
