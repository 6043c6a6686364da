"""What readers are told a case, a metric, a release and a machine are.

The words themselves are declared with the thing: a suite's in `benchmarks/`, a backend's in its own
file, and a metric's in `measure/metrics.py`. `naming/` has those for sizes and other values.
Only what is said to be marked can hold code, as `markup.py` marks it.
"""

from __future__ import annotations

import functools
import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kernelwatch import suites
from kernelwatch.measure import libraries
from kernelwatch.measure.metrics import metric_of
from kernelwatch.measure.record import DEVICES, DTYPES
from kernelwatch.reporting import markup
from kernelwatch.reporting.naming import functions, recorded_calls
from kernelwatch.reporting.naming.parameters import (
    GraphShape,
    backend,
    graph,
    graph_shape,
    parameter,
)
from kernelwatch.results import points
from kernelwatch.results.points import Params, suite_of
from kernelwatch.results.runs import short
from kernelwatch.workloads import backend_records
from kernelwatch.workloads.message_passing.call import BACKWARD_ENDING

__all__ = ["GraphShape", "backend", "graph", "graph_shape", "parameter"]

_SYNONYMS = {  # by a word of a case's name, in lower case
    "gcn": "GCNConv GraphConv",
    "graphsage": "SAGEConv",
    **{name.lower(): f"{name}Conv" for name in ("GAT", "GATv2", "GIN", "GINE", "Transformer")},
    "dropout": "bernoulli_",
    "float16": "fp16 half",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float64": "fp64 double",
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


@dataclass(frozen=True)
class CaseWords:
    """Cases that differ only in their `inputs` are one operation to a reader."""

    operation: str  # marked, such as "`x[index]` with its backward pass"
    variant: str  # as `operation`, with what tells it from other calls of the same function
    inputs: str  # such as "10,000 nodes, 100,000 edges, 64 features"; may be empty
    device: str  # "cpu", "cuda", or empty if the case names none
    library: str  # such as "PyG"; empty for a user's benchmark
    function: str  # such as "torch.nn.functional.dropout"; empty unless it is one function
    is_backward: bool
    is_row_of_a_table: bool
    is_rewriting: bool  # it is measured only to be advised in place of another call
    traits: frozenset[str]  # its dtypes and layouts, such as "bfloat16" and "csr"
    search_words: str

    @property
    def on_device(self) -> str:
        """Such as " on the CPU", to follow a phrase."""
        return f" on {device(self.device)}" if self.device else ""

    @property
    def title(self) -> str:
        """Marked. It names the operation, the device and the inputs."""
        title = f"{self.operation}{self.on_device}"
        return f"{title} ({markup.literal(self.inputs)})" if self.inputs else title


def describe(benchmark: str, param_names: Sequence[str], params: Params) -> CaseWords:
    is_metric = benchmark.rpartition(".")[2].startswith("track_")  # of a case that has several
    return _describe(suite_of(benchmark) if is_metric else benchmark, tuple(param_names), params)


@functools.cache
def _describe(name: str, param_names: tuple[str, ...], params: Params) -> CaseWords:
    """`name` is a suite's, or that of a plain asv benchmark."""
    values = points.plain(params)
    suite = suites.built_in_suite(name)
    if suite and len(suite.param_names) == len(values):
        param_names = tuple(suite.param_names)
    named = dict(zip(param_names, values, strict=False))
    its_device = named["device"] if named.get("device") in DEVICES else ""
    others = [key for key in named if key != "device" or not its_device]
    form = recorded_calls.form_of(name, values)
    if form:
        operation, inputs = recorded_calls.operation(form), [recorded_calls.inputs(form)]
        module, function = "torch", "" if form.written_as else form.call.function
    elif suite and suite.topic and _fields(suite.topic) <= named.keys():
        operation = _operation(name, suite, named)
        in_topic = _fields(suite.topic)
        inputs = [_input(name, key, named[key]) for key in others if key not in in_topic]
        module, function = suite.library_for(values), _function(suite, named, operation)
    else:
        operation = markup.code(name)
        inputs = [f"{key} {named[key]}" for key in others]
        module = function = ""
    text = " ".join([markup.unmarked(operation), *inputs])
    return CaseWords(
        operation=operation,
        variant=recorded_calls.variant(form) if form else operation,
        inputs=", ".join(inputs),
        device=its_device,
        library=libraries.label(module),
        function=function,
        is_backward="backward" in markup.unmarked(operation),
        is_row_of_a_table=form is not None,
        is_rewriting=bool(form and form.written_as),
        traits=functions.traits(text),
        search_words=_search_words(text, module, function),
    )


def _fields(template: str) -> set[str]:
    return {field for _, field, _, _ in string.Formatter().parse(template) if field}


def _operation(name: str, suite: suites.BuiltInSuite, named: Mapping[str, str]) -> str:
    values = list(named.values())
    words = {key: markup.literal(parameter(name, key, value)) for key, value in named.items()}
    if suites.CALL in named:
        words[suites.CALL] = _call(named[suites.CALL])
    is_users = suites.BACKEND in named and not _backend_record(named)
    if is_users and suite.topic.startswith(
        "{backend}"
    ):  # its name alone would not say what it does
        words[suites.BACKEND] = f"the sparse product of {words[suites.BACKEND]}"
    return suite.topic_for(values).format(**words)


def _backend_record(named: Mapping[str, str]) -> backend_records.Backend | None:
    return backend_records.built_in_backends().get(named.get(suites.BACKEND, ""))


def _call(name: str) -> str:
    """A call's name is its code. That may be followed by its backward pass, or by an optimizer."""
    forward = name.removesuffix(BACKWARD_ENDING)
    if forward != name:
        return f"{_call(forward)} with its backward pass"
    written, joint, optimizer = name.partition(" with ")
    if re.fullmatch(r"[\w. ]+", written):  # words, as "HeteroConv of SAGEConv"
        return markup.literal(name)
    return f"{call_code(written)}{joint}{optimizer}"


def call_code(code: str) -> str:
    """Marked. The workloads call features of few columns `narrow`, which to a reader are `x`."""
    return markup.code(re.sub(r"(?<=\()narrow(?=,)", "x", code))


def _input(suite: str, name: str, value: str) -> str:
    words = parameter(suite, name, value)
    if words != value or value in DTYPES:
        return words
    return f"{name.replace('_', ' ')} {value}"


def _function(suite: suites.BuiltInSuite, named: Mapping[str, str], operation: str) -> str:
    module = suite.library_for(list(named.values()))
    record = _backend_record(named)
    if record and suite.topic.startswith("{backend}"):
        return functions.called_by(record.call) if module == "torch" else ""
    if suites.CALL in named:
        return functions.called_by(named[suites.CALL], module)
    first, *_ = markup.parts(operation)
    return functions.called_by(first.text, module) if first.is_code else ""


def _search_words(text: str, module: str, function: str) -> str:
    """Other names under which a reader may look for a case."""
    words = [function, *functions.other_names(function)]
    words += [_SYNONYMS.get(part, "") for part in re.split(r"\W+", text.lower())]
    if module:
        used = libraries.library_by_module(module)
        words += [used.label, used.module, used.distribution]
    return " ".join(dict.fromkeys(filter(None, words)))


def metric(benchmark: str) -> str:
    return metric_of(benchmark).label


def benchmark(name: str, param_names: Sequence[str], params: Params) -> str:
    """Marked, such as "the peak memory of `x[index]` on the CPU (10,000 nodes, …)"."""
    return f"the {metric(name)} of {describe(name, param_names, params).title}"


def library(benchmark: str, params: Params) -> str:
    """The one that a case uses beside torch, or torch itself."""
    return libraries.label(library_module(benchmark, params))


def library_module(benchmark: str, params: Params) -> str:
    suite = suites.built_in_suite(suite_of(benchmark))
    return suite.library_for(points.plain(params)) if suite else "torch"


def uses_torch(benchmark: str, params: Params) -> bool:
    """False where NumPy or SciPy does the case's work."""
    return libraries.library_by_module(library_module(benchmark, params)).uses_torch


def may_time_numpy(benchmark: str, params: Params) -> bool:
    """Users' suites may. Most of our cases use it only to draw inputs and to check results."""
    suite, values = suites.built_in_suite(suite_of(benchmark)), points.plain(params)
    if suite is None:
        return True
    return "numpy" in libraries.with_needs([suite.library_for(values)])


# Releases and commits.


def point(name: str) -> str:
    """Such as "PyG 2.8.1" or "commit 2330dab6"."""
    distribution, _, number = name.rpartition("-")
    if not distribution:
        return f"commit {short(name)}"
    return f"{libraries.library_by_distribution(distribution).label} {number}"


def version(name: str) -> str:
    """Such as "2.8.1" or "2330dab6"."""
    return point(name).split()[-1]


def span(before: str, after: str) -> str:
    """Such as "torch 2.6.0 and 2.7.1", to follow "between"."""
    is_one_axis = before.rpartition("-")[0] == after.rpartition("-")[0]
    return f"{point(before)} and {version(after) if is_one_axis else point(after)}"


# Devices and machines. `known` is a machine's hardware, as in its `machine.json`.


def device(name: str) -> str:
    return "the GPU" if name == "cuda" else "the CPU"


def _cpu_model(known: Mapping[str, str]) -> str:
    name = known.get("cpu", "a CPU")
    design = _DESIGNS.get("".join(_MODEL.findall(name)))
    name = re.sub(r"\((R|TM)\)| (Processor|CPU)| @.*", "", _MODEL.sub("", name)).strip()
    return f"{name} ({design})" if design else name


def cpu(known: Mapping[str, str]) -> str:
    return f"{known.get('num_cpu', '?')} cores of {_cpu_model(known)}"


def processor(device: str, known: Mapping[str, str]) -> str:
    """What a case on that device runs on."""
    if device == "cuda":
        return known.get("gpu", "a GPU")
    return f"{_cpu_model(known)}, {known.get('num_cpu', '?')} cores"


def hardware(known: Mapping[str, str]) -> str:
    gpu = known.get("gpu", "none")
    return cpu(known) if gpu == "none" else f"{cpu(known)} with {gpu}"


def machine(name: str, known: Mapping[str, str]) -> str:
    """Its owner's name for it, unless that was made up from its hardware."""
    return hardware(known) if _MODEL.search(name) else name
