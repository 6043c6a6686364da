"""What readers are told a case, a metric, a point and a machine are.

The words themselves are declared with the thing: a suite's in `benchmarks/`, a backend's in its own
file, and a metric's in `measure/metrics.py`.
"""

from __future__ import annotations

import re
import string
from collections.abc import Sequence

from kernelwatch import suites
from kernelwatch.measure import libraries
from kernelwatch.measure.metrics import metric_of
from kernelwatch.results import points
from kernelwatch.results.points import Params, suite_of
from kernelwatch.results.runs import short
from kernelwatch.workloads import backend_records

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


def metric(benchmark: str) -> str:
    return metric_of(benchmark).label


def topic_and_rest(benchmark: str, param_names: Sequence[str], params: Params) -> tuple[str, str]:
    """Such as "DGL's gspmm" and "graph uniform-n5k-e40k-w64".

    Cases that differ only in the rest are reported together.
    """
    values, suite_name = points.plain(params), suite_of(benchmark)
    named = dict(zip(param_names, values, strict=False))
    on_gpu = " on the GPU" if named.pop("device", None) == "cuda" else ""
    suite = suites.built_in_suite(suite_name)
    if not suite or not suite.topic or not _fields(suite.topic) <= named.keys():
        is_metric = benchmark.rpartition(".")[2].startswith("track_")  # of a case that has several
        return (suite_name if is_metric else benchmark) + on_gpu, _pairs(named)
    in_topic = _fields(suite.topic)
    rest = {key: value for key, value in named.items() if key not in in_topic}
    if suites.BACKEND in named:
        label = backend(named[suites.BACKEND])
        # A bare name of the user's would not tell what is being done.
        if suite.has_users_backend(values) and suite.topic.startswith("{backend}"):
            label = f"spmm with {label}"
        named[suites.BACKEND] = label
    return suite.topic_for(values).format(**named) + on_gpu, _pairs(rest)


def _fields(template: str) -> set[str]:
    return {field for _, field, _, _ in string.Formatter().parse(template) if field}


def backend(name: str) -> str:
    record = backend_records.built_in_backends().get(name)
    return record.label if record else name


def device(name: str) -> str:
    return "the GPU" if name == "cuda" else "the CPU"


def library(benchmark: str, params: Params) -> str:
    """The one that a case uses beside torch, or torch itself."""
    return libraries.label(_library_module(benchmark, params))


def _library_module(benchmark: str, params: Params) -> str:
    suite = suites.built_in_suite(suite_of(benchmark))
    return suite.library_for(points.plain(params)) if suite else "torch"


def may_time_numpy(benchmark: str, params: Params) -> bool:
    """Users' suites may. Most of our cases use it only to draw inputs and to check results."""
    suite, values = suites.built_in_suite(suite_of(benchmark)), points.plain(params)
    if suite is None:
        return True
    return "numpy" in libraries.with_needs([suite.library_for(values)])


def search_words(benchmark: str, params: Params) -> str:
    """Other names under which a reader may look for a case."""
    values = points.plain(params)
    words = []
    for value in values:
        words += [_SYNONYMS[part] for part in re.split(r"\W+", value.lower()) if part in _SYNONYMS]
    for value in values:
        words += [f"torch.{method}" for method in re.findall(r"\.(\w+)\(", value)]
    used = libraries.library_by_module(_library_module(benchmark, params))
    words.append(used.label)
    if used.label.lower() != used.distribution:  # as PyG is torch-geometric
        words.append(f"{used.module} {used.distribution}")
    return " ".join(dict.fromkeys(words))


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
    cores = f"{known.get('num_cpu', '?')} cores of {name}"
    return f"{cores} ({design})" if design else cores


def hardware(known: dict[str, str]) -> str:
    gpu = known.get("gpu", "none")
    return cpu(known) if gpu == "none" else f"{cpu(known)} with {gpu}"


def machine(name: str, known: dict[str, str]) -> str:
    """Its owner's name for it, unless that was made up from its hardware."""
    return hardware(known) if _MODEL.search(name) else name
