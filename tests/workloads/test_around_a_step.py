import importlib.util
import itertools
import sys

import numpy as np
import pytest
import scipy.sparse
import torch
from support.projects import ROOT

from kernelwatch import Suite
from kernelwatch.measure import compat
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.reporting import names, reproducers
from kernelwatch.workloads.around_a_step import compiled_memory
from kernelwatch.workloads.around_a_step.checkpoints import CheckpointCase
from kernelwatch.workloads.around_a_step.inference import InferenceCase
from kernelwatch.workloads.around_a_step.numpy_calls import NumPyCase
from kernelwatch.workloads.around_a_step.scipy_calls import SciPyCase

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

REFUSED = [
    'torch.load("pyg_data.pt")',
    'torch.load("split_of_numpy_arrays.pt")',
    'torch.load("whole_model.pt")',
]


def cases_of(*modules):
    """Each suite with each point of its grid, less the device."""
    found = []
    for module in modules:
        for name, suite in vars(importlib.import_module(f"kernelwatch.suites.{module}")).items():
            if isinstance(suite, type) and Suite in suite.__bases__:
                for values in itertools.product(*suite.params[1:]):
                    found.append(pytest.param(suite, values, id=" ".join([name, *values])))
    return found


def check(case):
    kernel = case.kernel()
    for _ in range(2):  # the first call must leave its inputs alone
        kernel.error_in(kernel.call()).require_within(kernel.limit, "the result")


def assert_wrong(kernel, result):
    with pytest.raises(NoNumber) as failure:
        kernel.error_in(result).require_within(kernel.limit, "the result")
    assert failure.value.outcome is Outcome.WRONG


@pytest.mark.parametrize(
    ("suite", "values"), cases_of("checkpoints", "graph_preparation", "own_layers", "inference")
)
def test_a_case_agrees_with_its_reference_and_is_not_in_the_quick_preset(device, suite, values):
    case = suite.make_case(device, *values)
    assert case.preset != "quick"
    if device not in suite.params[0] or not case.preset:
        pytest.skip("it runs on the CPU")
    if values[0] not in REFUSED:
        check(case)
        return
    with pytest.raises(NoNumber, match="weights_only=True by default") as failure:
        check(case)
    assert compat.explain(failure.value).outcome is Outcome.CRASHED


@pytest.mark.parametrize("graph", compiled_memory.GRAPHS)
def test_a_compiled_layer_is_right_and_breaks_its_graph_only_where_it_says_so(device, graph):
    torch.compiler.reset()
    before = compat.graph_breaks()
    check(compiled_memory.CompiledStepsCase(device, "training", graph))
    assert (compat.graph_breaks() > before) == (graph == "a graph break")


def test_a_deleted_model_that_something_keeps_shows_as_held_memory(device, monkeypatch):
    kept = []

    def compile_and_keep(model, backend):
        kept.append(model)
        return model

    monkeypatch.setattr(torch, "compile", compile_and_keep)
    readings = compiled_memory.DeletedModelCase(device).measure()
    held = next(reading for name, reading in readings if name == "held_memory")
    assert held.floor < held.value == pytest.approx(3 * 4.2e6, rel=0.05)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda loaded: loaded["model"].popitem(),
        lambda loaded: loaded["model"].update({"0.bias": loaded["model"]["0.bias"].double()}),
        lambda loaded: loaded["optimizer"]["state"][3]["exp_avg"].mul_(1.000001),
        lambda loaded: loaded.update(epoch=2),
    ],
)
def test_a_checkpoint_that_comes_back_changed_is_wrong(spoil):
    kernel = CheckpointCase("cpu", 'torch.load("checkpoint.pt")').kernel()
    loaded = kernel.call()
    spoil(loaded)
    assert_wrong(kernel, loaded)


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ("np.unique(rows)", np.arange(4_000)),
        ("np.argsort(rows)", np.arange(40_000)),
        ("np.random.permutation(edges)", np.arange(40_000)),
        ("np.random.choice(nodes, 1000, replace=False)", np.arange(1_000) // 2),
        ("np.random.choice(nodes, 1000, p=probabilities)", np.arange(1_000)),
    ],
)
def test_a_wrong_result_of_numpys_is_seen(call, result):
    assert_wrong(NumPyCase("cpu", call).kernel(), result)


def test_a_sparse_matrix_that_keeps_repeated_entries_apart_is_wrong():
    unsummed = SciPyCase("cpu", "sp.coo_matrix((values, (rows, cols)))").kernel().call()
    kernel = SciPyCase("cpu", "sp.csr_matrix((values, (rows, cols)))").kernel()
    assert kernel.error_in(scipy.sparse.csr_matrix(unsummed)).relative < 1e-6
    assert_wrong(kernel, unsummed)


def test_inference_with_dropout_on_is_wrong(monkeypatch):
    monkeypatch.setattr(torch.nn.Module, "eval", lambda model: model)
    kernel = InferenceCase("cpu", "GCN", "torch.no_grad()").kernel()
    assert_wrong(kernel, kernel.call())


@pytest.mark.parametrize(
    ("suite", "call", "library"),
    [
        ("graph_preparation.NumPy", "np.unique(many_candidates)", "NumPy"),
        ("graph_preparation.SciPy", "coo.tocsr()", "SciPy"),
        ("graph_preparation.Torch", "tensor.numpy()", "torch"),
        ("graph_preparation.Torch", "negative_sampling(edge_index)", "PyG"),
        ("checkpoints.Checkpoint", 'torch.load("pyg_data.pt")', "torch"),
    ],
)
def test_a_case_is_put_down_to_the_library_that_does_its_work(suite, call, library):
    assert names.library(f"{suite}.track_time", ("'cpu'", repr(call))) == library


@pytest.mark.parametrize(
    ("suite", "values"),
    [
        ("checkpoints.Checkpoint", ['torch.save(csr, "csr.pt")']),
        ("graph_preparation.NumPy", ["np.argsort(rows)"]),
        ("graph_preparation.SciPy", ["csgraph.laplacian(csr)"]),
        ("graph_preparation.Torch", ["negative_sampling(edge_index)"]),
        ("own_layers.OwnLayer", ["my_max_conv(x, edge_index).backward(grad)"]),
        ("inference.Inference", ["TransformerEncoderLayer", "torch.inference_mode()"]),
        ("compiled_memory.Steps", ["inference", "a graph break"]),
        ("compiled_memory.DeletedModel", []),
    ],
)
def test_a_script_for_a_bug_report_runs_and_is_right(tmp_path, monkeypatch, suite, values):
    params = tuple(map(repr, ["cpu", *values]))
    text = reproducers.script(f"{suite}.track_relative_error", params, [], ROOT)
    path = tmp_path / "script.py"
    path.write_text(text.replace("sys.modules.update", "dict"))  # other tests need those
    spec = importlib.util.spec_from_file_location("script", path)
    script = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "script", script)  # where PyG looks for a layer's source
    spec.loader.exec_module(script)
    assert float(script.script_figure().split()[0]) < 1e-5
