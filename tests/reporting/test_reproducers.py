"""The scripts for bug reports: all are valid Python, and some of every kind are run."""

import ast
import contextlib
import io
import itertools
import json
import re
import subprocess
import sys

import pytest
import torch
from support.projects import ROOT

from kernelwatch.errors import UserError
from kernelwatch.reporting import reproducers
from kernelwatch.workloads.message_passing import calls
from kernelwatch.workloads.message_passing.call import TINY
from kernelwatch.workloads.spmm import backends
from kernelwatch.workloads.training import layers

DEFINITIONS = json.loads((ROOT / "results/benchmarks.json").read_text())
del DEFINITIONS["version"]
LIBRARIES = {"torch", "torch_geometric", "torch_sparse", "dgl", "scipy", "numpy", "tunedops"}
GRAPH = "uniform-n2.5k-e40k-w64"


def script(name, *params, remarks=()):
    return reproducers.script(name, tuple(map(repr, params)), DEFINITIONS[name]["unit"], remarks)


def figure(text):
    shared = text.replace("sys.modules.update", "dict")  # other tests need what it would hide
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(shared, {"__name__": "script"})
    return float(re.search(r"(?m)^torch \S+: (\S+)", output.getvalue())[1])


@pytest.mark.parametrize("name", DEFINITIONS)
def test_every_value_of_every_parameter_has_a_script_that_needs_only_its_library(name):
    grid = DEFINITIONS[name]["params"]
    for params in itertools.islice(
        zip(*map(itertools.cycle, grid), strict=False), max(map(len, grid))
    ):
        text = reproducers.script(name, params, DEFINITIONS[name]["unit"], [])
        imports = [
            node
            for node in ast.walk(ast.parse(text))
            if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        modules = {
            (getattr(node, "module", None) or node.names[0].name).partition(".")[0]
            for node in imports
        }
        assert modules - sys.stdlib_module_names <= LIBRARIES and len(text.splitlines()) < 125


@pytest.mark.parametrize(
    ("name", "params"),
    [
        *(
            ("spmm.Spmm.track_forward_backward_error", (GRAPH, backend))
            for backend in backends.NAMES
        ),
        ("spmm.HalfPrecision.track_relative_error", ("float16", "tunedops")),
        *(
            ("message_passing.Gather.track_relative_error", (name, TINY))
            for table in ("Gather", "Scatter", "Preparation", "Sparse", "Layers", "Loading")
            for name in list(calls.SUITES[table])[:3]
        ),
        ("message_passing.TrainingStep.track_relative_error", ("PyG", "GAT", "sampled-batch")),
        ("message_passing.TrainingStep.track_relative_error", ("DGL", "GCN", "full-graph")),
        ("dtypes.Matmul.track_relative_error", (256, "float32")),
        ("dtypes.Distance.track_relative_error", ("1e6", 2, "float32", "vector_norm")),
        ("dtypes.Clone.track_relative_error", ("128x256", "float16")),
        ("reports.Report.track_relative_error", ("109445-backward-accumulated",)),
        ("reports.Report.track_relative_error", ("120229-row-norm",)),
    ],
)
def test_a_script_gives_the_right_result(device, name, params):
    on_cpu_alone = {
        "dgl",
        "DGL",
        "pyg_torch_sparse",
        "scipy",
        "torch_csr_reduce",
        "torch_sparse_spmm",
        "torch_sparse_tensor",
    }
    on_cpu_alone |= calls.SUITES["Loading"].keys()
    if device == "cuda" and (on_cpu_alone & set(params) or name.startswith("reports")):
        pytest.skip("not on a GPU")
    assert figure(script(name, device, *params)) < 1e-3


@pytest.mark.parametrize("backend", ["torch_csr", *layers.PYG_PATHS, "tunedops_layers"])
@pytest.mark.parametrize("model", ["gcn", "gin"])
def test_a_training_script_runs(model, backend):
    text = script(
        "training.Training.track_relative_error", "cpu", model, "synthetic-small", backend
    )
    assert figure(text.replace("19717, 88676", "300, 2000")) < 2e-2


@pytest.mark.gpu
@pytest.mark.parametrize("suite", ["Stream", "Graph"])
@pytest.mark.parametrize("work", ["diamond", "chain-k5-n8", "fanout-k5-n8", "spmm-tunedops"])
def test_a_script_of_launches_runs(suite, work):
    stream = torch.cuda.current_stream()
    try:
        assert figure(script(f"launches.{suite}.track_first_call_time", "cuda", work)) > 0
    finally:
        torch.cuda.set_stream(stream)


@pytest.mark.parametrize(
    ("name", "params", "least", "most"),
    [
        ("spmm.Spmm.track_forward_backward_memory", ("uniform-n5k-e40k-w64", "torch_coo"), 95, 110),
        ("spmm.HalfPrecision.track_relative_error", ("float16", "torch_coo"), 0.3, 0.4),
        ("spmm.Spmm.track_prepare_time", (GRAPH, "torch_csr"), 0, 1e4),
        ("allreduce.AllReduce.track_time", (2, "1x1024", "int64"), 0, 1e4),
    ],
)
def test_a_script_shows_its_finding_by_itself(tmp_path, name, params, least, most):
    path = tmp_path / "report.py"
    path.write_text(script(name, "cpu", *params, remarks=["one\nraise SystemExit(3)"]))
    output = subprocess.check_output([sys.executable, "-I", path], text=True)
    assert least < float(re.search(r"^torch \S+: (\S+)", output, re.MULTILINE)[1]) < most


@pytest.mark.parametrize(
    "params", [(GRAPH, "mine"), ("roads-1a2b-w64", "dgl"), (GRAPH, 'dgl"; exit()')]
)
def test_what_is_not_ours_is_refused(params):
    with pytest.raises(UserError, match="no case of a built-in suite"):
        script("spmm.Spmm.track_forward_time", "cpu", *params)
