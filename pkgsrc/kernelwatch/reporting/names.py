"""What readers are told a case, a metric, a point and a machine are."""

from __future__ import annotations

import re
import string
from collections.abc import Sequence

from kernelwatch.measure import libraries
from kernelwatch.results import points
from kernelwatch.results.points import Params, suite_of
from kernelwatch.results.runs import short
from kernelwatch.workloads.message_passing import calls

# By suite. Cases that differ only in the other parameters are reported together.
_TOPICS = {
    "spmm.Spmm": "{backend}",
    "spmm.Ablation": "tunedops with {variant}",
    "spmm.HalfPrecision": "{backend} in {dtype}, on a hub",
    **{f"message_passing.{name}": "{call}" for name in calls.SUITES},
    "message_passing.LibraryImport": "import {library}",
    "message_passing.CompiledStep": "a training step of {library}'s {model} after torch.compile",
    "message_passing.Import": "import torch",
    "message_passing.TrainingStep": "a training step of {library}'s {model}",
    "training.Training": "{model} training with {backend}",
    "dtypes.Distance": "{dtype} distance by {method}",
    "dtypes.Matmul": "{arithmetic} matmul",
    "dtypes.Clone": "{dtype} clone",
    "dtypes.Transfer": "a transfer {direction}",
    "dtypes.Ceiling": "the ceiling of {limit}",
    "launches.Stream": "{work} on a stream",
    "launches.Graph": "{work} as a graph",
    "allreduce.AllReduce": "all-reduce",
    "reports.Report": "{report}",
}
# As users type them.
_BACKENDS = {
    "torch_coo": "torch.sparse.mm on COO",
    "torch_csr": "torch.sparse.mm on CSR",
    "torch_csr_reduce": "torch.sparse.mm(reduce=) on CSR",
    "torch_composed": "CSR @ dense with sampled_addmm",
    "torch_sparse_spmm": "torch-sparse's spmm",
    "torch_sparse_tensor": "torch-sparse's SparseTensor.matmul",
    "dgl": "DGL's gspmm",
    "pyg": "PyG's spmm",
    "pyg_edge_index": "PyG's EdgeIndex.matmul",
    "pyg_torch_sparse": "PyG's EdgeIndex.matmul with torch-sparse",
    "scipy": "SciPy's csr_matrix @ dense",
    "tunedops": "tunedops.spmm",
    "pyg_layers_csr": "PyG's layers on CSR",
    "pyg_layers_edge_index": "PyG's layers on edge_index",
    "pyg_layers_sparse_tensor": "PyG's layers on SparseTensor",
    "tunedops_layers": "tunedops.nn",
}
_SYNONYMS = {  # by a word of a parameter's value, in lower case
    "gcn": "GCNConv GraphConv",
    "graphsage": "SAGEConv",
    **{name.lower(): f"{name}Conv" for name in ("GAT", "GATv2", "GIN", "GINE", "Transformer")},
    "dropout": "nn.Dropout bernoulli_",
    "linear": "nn.Linear",
    "float16": "fp16 half",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float64": "fp64 double",
    "powerlaw": "power-law",
}
_DESIGNS = {  # by a CPU's family and model
    "f23m1": "Zen 1",
    "f23m49": "Zen 2",
    "f25m1": "Zen 3",
    "f25m17": "Zen 4",
    "f26m2": "Zen 5",
    "f6m85": "Skylake",
    "f6m106": "Ice Lake",
    "f6m143": "Sapphire Rapids",
    "f6m167": "Rocket Lake",
    "f6m173": "Granite Rapids",
    "f6m207": "Emerald Rapids",
}
_MODEL = re.compile(r"\bf\d+m\d+\b")
_LIBRARIES = {  # by the start of a parameter's value, in lower case
    "pyg-tunedops": "tunedops",
    "pyg": "PyG",
    "torch_geometric": "PyG",
    "dgl": "DGL",
    "torch_sparse": "torch-sparse",
    "scipy": "SciPy",
    "numpy": "NumPy",
    "tunedops": "tunedops",
}
_REPORTS = {
    "74167-csr-product": "a CSR product of 20 columns",
    "109445-backward-cleared": "torch.sparse.mm backward on CSR, gradients cleared",
    "109445-backward-accumulated": "torch.sparse.mm backward on CSR, gradients not cleared",
    "68326-long-norm": "the norm of 1e8 floats",
    "120229-row-norm": "the norm of one-element rows",
    "120229-row-norm-by-hand": "a row norm by square, sum and root",
}


def metric(benchmark: str) -> str:
    kind, _, name = benchmark.rpartition(".")[2].partition("_")
    if kind != "track":
        return {"mem": "size", "peakmem": "peak memory"}.get(kind, "time")
    return name.replace("forward_backward", "forward+backward").replace("_", " ")


def topic_and_rest(benchmark: str, param_names: Sequence[str], params: Params) -> tuple[str, str]:
    """Such as "DGL's gspmm" and "graph uniform-n5k-e40k-w64"."""
    named, suite = dict(zip(param_names, points.plain(params), strict=False)), suite_of(benchmark)
    on_gpu = " on the GPU" * (named.pop("device", None) == "cuda")
    template = _TOPICS.get(suite, "")
    used = {field for _, field, _, _ in string.Formatter().parse(template) if field}
    if not template or not used <= named.keys():
        is_metric = benchmark.rpartition(".")[2].startswith("track_")  # of a case that has several
        return (suite if is_metric else benchmark) + on_gpu, _pairs(named)
    rest = {key: value for key, value in named.items() if key not in used}
    if "backend" in named:
        unknown = f"spmm with {named['backend']}" if suite.startswith("spmm") else named["backend"]
        named["backend"] = _BACKENDS.get(named["backend"], unknown)
    if named.get("library") == "PyG-tunedops":
        named["library"], template = "PyG", f"{template} after tunedops.accelerate"
    topic = template.format(**named)
    return _REPORTS.get(topic, topic) + on_gpu, _pairs(rest)


def backend(name: str) -> str:
    return _BACKENDS.get(name, name)


def device(name: str) -> str:
    return "the GPU" if name == "cuda" else "the CPU"


def library(benchmark: str, params: Params) -> str:
    """The one that a case uses beside torch, or torch itself."""
    values = [value.lower() for value in points.plain(params)]
    named = (calls.CALLS[value] for value in points.plain(params) if value in calls.CALLS)
    values += [module for call in named for module in call.libraries.split()[-1:]]
    values += ["tunedops"] if benchmark.startswith("spmm.Ablation") else []
    starts = (name for start, name in _LIBRARIES.items() for v in values if v.startswith(start))
    return next(starts, "torch")


def may_time_numpy(benchmark: str, params: Params) -> bool:
    """Our other cases use it only to draw their inputs and to check their results."""
    return suite_of(benchmark) not in _TOPICS or library(benchmark, params) in ("NumPy", "SciPy")


def search_words(benchmark: str, params: Params) -> str:
    """Other names under which a reader may look for a case."""
    values = points.plain(params)
    words = [_SYNONYMS.get(part, "") for v in values for part in re.split(r"\W+", v.lower())]
    words += [f"torch.{name}" for value in values for name in re.findall(r"\.(\w+)\(", value)]
    used = library(benchmark, params)
    words += [used, "torch_geometric torch-geometric" if used == "PyG" else ""]
    return " ".join(dict.fromkeys(filter(None, words)))


def _pairs(named: dict[str, str]) -> str:
    return ", ".join(f"{key} {value}" for key, value in named.items())


def point(name: str) -> str:
    distribution, _, version = name.rpartition("-")
    if not distribution:
        return f"commit {short(name)}"
    return f"{libraries.library_by_distribution(distribution).label} {version}"


def cpu(known: dict[str, str]) -> str:
    name = known.get("cpu", "a CPU")
    design = _DESIGNS.get("".join(_MODEL.findall(name)))
    name = re.sub(r"\((R|TM)\)| (Processor|CPU)| @.*", "", _MODEL.sub("", name)).strip()
    return f"{known.get('num_cpu', '?')} cores of {name}" + (f" ({design})" if design else "")


def hardware(known: dict[str, str]) -> str:
    return cpu(known) + ("" if known.get("gpu", "none") == "none" else f" with {known['gpu']}")


def machine(name: str, known: dict[str, str]) -> str:
    """Its owner's name for it, unless that was made up from its hardware."""
    return hardware(known) if _MODEL.search(name) else name
