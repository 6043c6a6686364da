"""The values of benchmarks' parameters, in a reader's words.

Results are stored under short values such as "n10k-e100k-w64", which `-b` selects by, and so they
never change. A value that is not known here, as a user's own is not, is shown as it is.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from kernelwatch.workloads import backend_records

_COUNT = r"([\d.]+[kM]?)"
_GENERATED_GRAPH = re.compile(rf"(?:(uniform|powerlaw)-)?n{_COUNT}-e{_COUNT}-w(\d+)")
_FAMILIES = {None: "", "uniform": "uniform", "powerlaw": "power-law"}
_DEGREES = {"uniform": "even degrees", "power-law": "power-law degrees"}
_NAMED_GRAPHS = {
    "full-graph": "5,000 nodes, 40,000 edges",
    "sampled-batch": "a sampled batch of 256 nodes and their neighbours",
    "synthetic-small": "19,717 nodes, 88,676 edges, 500 features",
    "synthetic-batched": "334,925 nodes, 1,686,092 edges, 89 features, as a batch of small graphs",
    "synthetic-large": "410,236 nodes, 4,878,875 edges, 96 features",
}
_LAYER_WAYS = {  # those that `advise --layer` ranks
    "pyg_layer_edge_index": "PyG's layer on edge_index",
    "pyg_layer_csr": "PyG's layer on CSR",
    "tunedops_accelerate": "PyG's layer after tunedops.accelerate",
}
_BY_PARAMETER = {
    "direction": {"to_device": "to the GPU", "to_host": "from the GPU"},
    "host_memory": {"pageable": "pageable memory", "pinned": "pinned memory"},
    "method": {
        "numpy": "np.linalg.norm",
        "pairwise_distance": "F.pairwise_distance",
        "vector_norm": "torch.linalg.vector_norm",
        "tunedops": "tunedops.distance",
    },
    "mode": {"training": "training steps", "inference": "inference steps"},
    "model": {
        "gcn": "GCN",
        "gin": "GIN",
        "HeteroSAGE": "heterogeneous GraphSAGE",
        "GINE-molecules": "GINE on molecules",
        "GCN-Cora": "GCN on a graph of Cora's size",
    },
    "way": {
        "PyG-CSR": "PyG on a CSR matrix",
        "PyG-compiled": "PyG and torch.compile",
        "PyG-workers": "PyG and a DataLoader's workers",
        "PyG-compiled-workers": "PyG, torch.compile and a DataLoader's workers",
        "tunedops": "tunedops.accelerate",
        "tunedops-compiled": "tunedops.accelerate and torch.compile",
        "tunedops-captured": "tunedops.accelerate and a CUDA graph",
    },
}


@dataclass(frozen=True)
class GraphShape:
    family: str  # "uniform", "power-law", or empty if the name does not say
    nodes: int
    edges: int
    features: int


def graph_shape(name: str) -> GraphShape | None:
    """Of a generated graph, read back from its name. None for any other."""
    match = _GENERATED_GRAPH.fullmatch(name)
    if not match:
        return None
    family, nodes, edges, features = match.groups()
    return GraphShape(_FAMILIES[family], _count(nodes), _count(edges), int(features))


def _count(text: str) -> int:
    return round(float(text.replace("k", "e3").replace("M", "e6")))


def graph(name: str) -> str:
    """Such as "10,000 nodes, 100,000 edges, 64 features"."""
    shape = graph_shape(name)
    if not shape:
        return _NAMED_GRAPHS.get(name, name)
    size = f"{shape.nodes:,} nodes, {shape.edges:,} edges, {shape.features} features"
    return f"{size}, {_DEGREES[shape.family]}" if shape.family else size


def backend(name: str) -> str:
    """Such as "torch.sparse.mm on COO"."""
    record = backend_records.built_in_backends().get(name)
    return record.label if record else _LAYER_WAYS.get(name, name)


def _size(value: str) -> str:
    if re.fullmatch(r"1e\d", value):
        return f"{round(float(value)):,} elements"
    return graph(value)


def _shape(value: str) -> str:
    if not re.fullmatch(r"\d+(x\d+)+", value):
        return value
    return " × ".join(f"{int(side):,}" for side in value.split("x")) + " elements"


def _work(value: str) -> str:
    """What is launched on a stream, or as a CUDA graph."""
    if value == "diamond":
        return "5 kernels that fork and join"
    if value.startswith("spmm-"):
        return f"a forward and backward pass of {backend(value.removeprefix('spmm-'))}"
    match = re.fullmatch(r"(chain|fanout)-k(\d+)-n(\d+)", value)
    if not match:
        return value
    kernels, elements = int(match[2]), int(match[3])
    if match[1] == "chain":
        return f"a chain of {kernels:,} kernels on {elements:,} elements"
    return f"{kernels:,} independent kernels on {elements:,} elements each"


def _model(value: str) -> str:
    if match := re.fullmatch(r"(\w+)-(\d+)k", value):
        return f"{match[1]} on {match[2]},000 nodes"
    return _BY_PARAMETER["model"].get(value, value)


def _variant(value: str) -> str:
    """Which of tunedops' techniques is switched off."""
    if value == "everything":
        return "with all its techniques"
    if value.startswith("no_"):
        return f"without {value.removeprefix('no_').replace('_', ' ')}"
    return value


_READERS: dict[str, Callable[[str], str]] = {
    "backend": backend,
    "graph": graph,
    "model": _model,
    "p": "p = {}".format,
    "ranks": "{} processes".format,
    "shape": _shape,
    "size": _size,
    "variant": _variant,
    "work": _work,
}


def parameter(suite: str, name: str, value: str) -> str:
    """A value of the parameter of that name, in one of the built-in suites."""
    if (suite, name) == ("dtypes.Matmul", "size") and value.isdigit():
        return f"{int(value):,} × {int(value):,} matrices"
    if name in _READERS:
        return _READERS[name](value)
    return _BY_PARAMETER.get(name, {}).get(value, value)
