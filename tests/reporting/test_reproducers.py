"""The scripts for bug reports: all are sound Python, and each kind gives its workload's result."""

import ast
import functools
import importlib
import itertools
import json
import re
import runpy
import subprocess
import sys

import pytest
import torch
from support.projects import BIN, ROOT

from kernelwatch import suites
from kernelwatch.errors import UserError
from kernelwatch.measure import settings
from kernelwatch.measure.metrics import metric_of
from kernelwatch.measure.serving import request
from kernelwatch.reporting import reproducers
from kernelwatch.reporting.reproducers import specialising
from kernelwatch.results.points import suite_of
from kernelwatch.workloads import backend_records
from kernelwatch.workloads.message_passing import calls
from kernelwatch.workloads.message_passing.call import TINY
from kernelwatch.workloads.source_files import source_file
from kernelwatch.workloads.spmm import backends
from kernelwatch.workloads.spmm.problems import PROBLEMS, Problem
from kernelwatch.workloads.training import case as training

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

DEFINITIONS = json.loads((ROOT / "results/benchmarks.json").read_text())
del DEFINITIONS["version"]
WITH_SCRIPTS = [name for name in DEFINITIONS if suites.built_in_suite(suite_of(name)).has_script]
LIBRARIES = {
    "torch",
    "torch_geometric",
    "torch_sparse",
    "dgl",
    "scipy",
    "numpy",
    "tunedops",
    "cuda",
}
GRAPH = "uniform-n2.5k-e40k-w64"
SPMM_ERROR = "spmm.Spmm.track_forward_backward_error"
OWN_BACKEND = """\
from __future__ import annotations
import torch
from kernelwatch import Matrix as Sparse, NoNumber, Outcome, Prepared, require_library

uniform = "a name that kernelwatch has too"  # and a comment


def prepare(matrix: Sparse):
    if matrix.values.is_cuda:
        raise NoNumber(Outcome.UNSUPPORTED, "only on the CPU")
    try:
        import no_such_library
    except ImportError:
        leaf = matrix.csr().requires_grad_()
    return Prepared(lambda dense: 1.01 * require_library("torch").sparse.mm(leaf, dense), leaf)
"""


def script(name, *params, remarks=(), project=ROOT):
    return reproducers.script(name, tuple(map(repr, params)), remarks, project)


@pytest.fixture
def loaded(tmp_path):
    """A script's functions, in this process."""

    def load(text):
        path = tmp_path / "script.py"
        path.write_text(text.replace("sys.modules.update", "dict"))  # other tests need those
        return runpy.run_path(str(path))

    return load


def workload(name, *params):
    module, suite = suite_of(name).split(".")
    return getattr(importlib.import_module(f"kernelwatch.suites.{module}"), suite).make_case(
        *params
    )


@pytest.fixture
def measured(monkeypatch):
    """The number that the benchmark stores."""

    def measure(name, *params):
        wanted = metric_of(name).name
        monkeypatch.setenv(request._VARIABLE, request.Request(metrics=(wanted,)).to_json())
        monkeypatch.setenv(settings.ONE_SAMPLE, "1")
        readings = workload(name, *params).measure()
        return next(reading.value for metric, reading in readings if metric == wanted)

    return measure


@functools.cache
def some_scripts():
    """Enough for each value of each parameter, and each metric, to occur in every suite."""
    texts = {}
    for _, names in itertools.groupby(sorted(WITH_SCRIPTS), suite_of):
        names = list(names)
        grid = [names, *DEFINITIONS[names[0]]["params"]]
        if names[0].startswith("calls."):  # one template writes all of its rows
            grid[-1] = grid[-1][::7]
        rows = zip(*map(itertools.cycle, grid), strict=False)
        for name, *params in itertools.islice(rows, max(map(len, grid))):
            assert reproducers.covers(name, tuple(params))
            texts[name, *params] = reproducers.script(name, tuple(params), [], ROOT)
    return texts


def test_a_script_needs_only_its_library_and_is_short():
    for (name, *params), text in some_scripts().items():
        modules = set()
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules.add((getattr(node, "module", None) or node.names[0].name).split(".")[0])
        assert modules - sys.stdlib_module_names <= LIBRARIES, (name, params)
        assert ("tunedops" in modules) == ("tunedops" in str(params) or "Ablation" in name)
        most = 350 if name.startswith(("training", "launches")) else 270
        if name.startswith("calls.") and metric_of(name).unit not in ("seconds", "bytes"):
            most = 450  # it carries the rules for every kind of result
        assert len(text.splitlines()) < most, (name, params)


def test_every_name_in_a_script_is_defined_and_python_3_8_can_read_it(tmp_path):
    """This reaches the scripts for a GPU too."""
    for number, ((name, *_), text) in enumerate(some_scripts().items()):
        (tmp_path / f"{name}.{number}.py").write_text(text)
    options = ["--isolated", "--no-cache", "--target-version=py38", "--select=F821,F823,F811"]
    done = subprocess.run([BIN / "ruff", "check", *options, tmp_path], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


def test_each_rewritten_function_exists():
    for full_name in specialising.REWRITES:
        module, _, name = full_name.rpartition(".")
        assert name in source_file(module).declarations


def test_the_host_needs_no_torch():
    code = (
        "import pathlib, sys; sys.modules['torch'] = None\n"
        "from kernelwatch.reporting import reproducers\n"
        f"case = {SPMM_ERROR!r}, tuple(map(repr, ('cpu', {GRAPH!r}, 'dgl')))\n"
        "print(reproducers.script(*case, [], pathlib.Path()))"
    )
    assert "dgl.ops.gspmm" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_a_script_draws_the_graph_that_was_measured(loaded):
    graph = "powerlaw-n2.5k-e40k-w64"
    functions = loaded(script("spmm.Spmm.track_forward_time", "cpu", graph, "torch_coo"))
    drawn, real = functions["problem"]().inputs("cpu"), PROBLEMS[graph].inputs("cpu")
    for name in ("rows", "cols", "values"):
        assert torch.equal(getattr(drawn.matrix, name), getattr(real.matrix, name))
    assert torch.equal(drawn.dense, real.dense) and torch.equal(drawn.grad_output, real.grad_output)


ON_THE_CPU_ALONE = {
    *("dgl", "DGL", "scipy", "numpy", "torch_csr_reduce", "no_panels"),
    *("pyg_torch_sparse", "torch_sparse_spmm", "torch_sparse_tensor"),
    *calls.SUITES["Loading"],
}


@pytest.mark.parametrize(
    ("name", "params"),
    [
        *((SPMM_ERROR, (GRAPH, backend)) for backend in backends.NAMES),
        ("spmm.Spmm.track_forward_error", (GRAPH, "torch_csr")),
        ("spmm.HalfPrecision.track_relative_error", ("float16", "tunedops")),
        *(
            ("message_passing.Gather.track_relative_error", (name, TINY))
            for name in calls.CALLS
            if "int32" not in name and "num_workers=2" not in name
        ),
        ("message_passing.TrainingStep.track_relative_error", ("PyG", "GAT", "sampled-batch")),
        ("message_passing.TrainingStep.track_relative_error", ("DGL", "GCN", "full-graph")),
        (
            "message_passing.TrainingStep.track_relative_error",
            ("PyG-tunedops", "GINE", "sampled-batch"),
        ),
        ("dtypes.Matmul.track_relative_error", (256, "float32")),
        ("dtypes.Matmul.track_input_rounding_error", (256, "float32")),
        ("dtypes.Matmul.track_mean_squared_error", (256, "float32")),
        ("dtypes.Distance.track_relative_error", ("1e6", 2, "float32", "vector_norm")),
        ("dtypes.Distance.track_relative_error", ("1e6", 5, "float32", "numpy")),
        ("dtypes.Clone.track_relative_error", ("128x256", "float16")),
        ("dtypes.Ceiling.track_relative_error", ("float32",)),
        ("reports.Report.track_relative_error", ("109445-backward-accumulated",)),
        ("reports.Report.track_relative_error", ("120229-row-norm",)),
    ],
)
def test_a_script_finds_the_error_that_the_benchmark_stores(device, loaded, measured, name, params):
    """A rounding error differs from one input to the next, so this also shows the same inputs."""
    if device == "cuda" and (ON_THE_CPU_ALONE & set(params) or name.startswith("reports")):
        pytest.skip("not on a GPU")
    figure = float(loaded(script(name, device, *params))["script_figure"]().split()[0])
    stored = measured(name, device, *params)
    # A script prints three digits. A GPU adds in an order of its own each time.
    assert figure == pytest.approx(stored, rel=0.01, abs=1e-4 if device == "cuda" else 0)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("spmm.Spmm.track_forward_time", (GRAPH, "torch_composed")),
        ("spmm.HalfPrecision.track_time", ("float16", "torch_coo")),
        ("message_passing.Scatter.track_time", ("softmax(scores, index).backward(grad)", TINY)),
        ("dtypes.Distance.track_peak_memory", ("1e6", 2, "float64", "tunedops")),
        ("reports.Report.track_time", ("120229-row-norm-by-hand",)),
    ],
)
def test_a_scripts_timed_call_returns_what_the_workloads_does(loaded, name, params):
    call = loaded(script(name, "cpu", *params))["measured_call"]()
    assert torch.equal(call(), workload(name, "cpu", *params).measured_call(metric_of(name))())


@pytest.mark.parametrize("backend", ["torch_csr", *backend_records.layer_backends()])
@pytest.mark.parametrize("model", training.MODELS)
def test_a_training_script_takes_the_workloads_step(loaded, monkeypatch, model, backend):
    case = ("cpu", model, "synthetic-small", backend)
    text = script("training.Training.track_time", *case)
    call = loaded(text.replace("nodes=19717, edges=88676", "nodes=300, edges=2000"))[
        "measured_call"
    ]
    smaller = Problem("communities", 300, 2000, 500)
    monkeypatch.setitem(training.GRAPHS, "synthetic-small", (smaller, 3))
    torch.testing.assert_close(call()(), training.TrainingCase(*case).kernel().call())


@pytest.mark.parametrize("variant", ["no_sorted_edges", "no_panels"])
def test_an_ablations_script_has_its_variant(loaded, variant):
    name, case = "spmm.Ablation.track_forward_time", ("cpu", "uniform-n60k-e2M-w200", variant)
    text, inputs = script(name, *case), Problem("uniform", 50, 400, 8).inputs("cpu")
    ours, real = loaded(text)["preparer"](), workload(name, *case).preparer()
    assert torch.equal(ours(inputs.matrix).leaf, real(inputs.matrix).leaf)
    assert ("{'panels': 1}" in text) == (variant == "no_panels")


@pytest.mark.gpu
@pytest.mark.parametrize("suite", ["Stream", "Graph"])
@pytest.mark.parametrize("work", ["diamond", "chain-k5-n8", "fanout-k5-n8", "spmm-tunedops"])
def test_a_script_of_launches_runs_and_is_right(tmp_path, suite, work):
    name = f"launches.{suite}.track_"
    assert printed(tmp_path, script(f"{name}relative_error", "cuda", work)) < 1e-6
    assert printed(tmp_path, script(f"{name}device_time", "cuda", work)) > 0


def printed(folder, text):
    """By a process of its own, which cannot import kernelwatch."""
    path = folder / "report.py"
    path.write_text(text)
    code = "import runpy, sys; sys.modules['kernelwatch'] = None"
    command = [sys.executable, "-I", "-c", f"{code}; runpy.run_path(sys.argv[1], None, '__main__')"]
    output = subprocess.check_output([*command, path], text=True)
    return float(re.search(r"(?m)^torch \S+: (\S+)", output)[1])


@pytest.mark.parametrize(
    ("name", "params", "least", "most"),
    [
        ("spmm.Spmm.track_forward_backward_memory", ("uniform-n5k-e40k-w64", "torch_coo"), 95, 110),
        ("spmm.HalfPrecision.track_relative_error", ("float16", "torch_coo"), 0.3, 0.4),
        ("spmm.Spmm.track_prepare_time", (GRAPH, "torch_csr"), 0, 1e4),
        ("allreduce.AllReduce.track_time", (2, "1x1024", "int64"), 0, 1e4),
        ("allreduce.AllReduce.track_relative_error", (2, "1x1024", "float32"), -1, 1e-30),
        ("message_passing.Import.track_time", (), 50, 1e6),
    ],
)
def test_a_script_shows_its_finding_by_itself(tmp_path, name, params, least, most):
    text = script(name, "cpu", *params, remarks=["one\nraise SystemExit(3)"])
    assert least < printed(tmp_path, text) < most


def test_a_script_holds_a_users_own_backend_as_it_was_written(tmp_path):
    (tmp_path / "backends").mkdir()
    (tmp_path / "backends/mine.py").write_text(OWN_BACKEND)
    assert reproducers.covers(SPMM_ERROR, ("'cpu'", repr(GRAPH), "'mine'"))
    text = script(SPMM_ERROR, "cpu", GRAPH, "mine", project=tmp_path)
    assert OWN_BACKEND[OWN_BACKEND.index("uniform =") :] in text
    assert printed(tmp_path, text) == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("import kernelwatch", "has `import kernelwatch`, which a script cannot follow"),
        ("from . import other", "has `from . import other`"),
        ("def prepare(:", "is not valid Python"),
    ],
)
def test_a_users_backend_that_cannot_be_copied_is_refused(tmp_path, text, reason):
    (tmp_path / "backends").mkdir()
    (tmp_path / "backends/mine.py").write_text(text)
    with pytest.raises(UserError, match=reason):
        script(SPMM_ERROR, "cpu", GRAPH, "mine", project=tmp_path)


@pytest.mark.parametrize(
    ("name", "params", "reason"),
    [
        (SPMM_ERROR, (GRAPH, "mine"), r"backends/mine.py does not exist"),
        (SPMM_ERROR, ("roads-1a2b-w64", "dgl"), "'roads-1a2b-w64' is not built in"),
        (SPMM_ERROR, (GRAPH, 'dgl"; exit()'), "is no name of a backend"),
        ("message_passing.Gather.track_time", ("exit()", TINY), "is not built in"),
        ("message_passing.LibraryImport.track_time", ("os; exit()",), "is no library"),
        ("mine.Block.track_time", (128,), "no case of a built-in suite"),
    ],
)
def test_what_is_not_ours_is_refused(name, params, reason):
    with pytest.raises(UserError, match=reason):
        script(name, "cpu", *params)
