import importlib.util

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import fresh
from support.cases import Drawing, Sabotaged

from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads import backend_records, graphs
from kernelwatch.workloads.spmm import ablation, backends, reference
from kernelwatch.workloads.spmm.case import SpmmCalls, SpmmCase
from kernelwatch.workloads.spmm.half_precision import HubCase
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.problems import PROBLEMS, Inputs, Problem, Published

SMALL = "uniform-n2.5k-e40k-w64"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def random_inputs(height, width, entries, features, seed):
    generator = torch.Generator().manual_seed(seed)
    rows, cols = (torch.randint(n, (entries,), generator=generator) for n in (height, width))
    values, dense, grad_output = (
        torch.randn(shape, generator=generator)
        for shape in [(entries,), (width, features), (height, features)]
    )
    return Inputs(Matrix(rows, cols, values, (height, width)), dense, grad_output)


inputs = st.builds(
    random_inputs,
    *[st.integers(2, 12)] * 2,
    st.integers(2, 60),
    st.integers(2, 9),
    st.integers(0, 99),
)


@given(inputs)
def test_the_reference_is_the_dense_product_and_its_gradients(drawn):
    matrix = drawn.matrix
    values, dense = (t.double().requires_grad_() for t in (matrix.values, drawn.dense))
    full = torch.zeros(matrix.shape).double()
    out = full.index_put((matrix.rows, matrix.cols), values, accumulate=True) @ dense
    out.backward(drawn.grad_output.double())
    torch.testing.assert_close(reference.product(matrix, drawn.dense), out.detach())
    torch.testing.assert_close(reference.dense_gradient(matrix, drawn.grad_output), dense.grad)
    torch.testing.assert_close(
        reference.value_gradient(matrix, drawn.dense, drawn.grad_output), values.grad
    )


@pytest.mark.parametrize("backend", backends.NAMES)
@given(drawn=inputs)
def test_backends_handle_rectangles_duplicates_and_empty_rows(backend, drawn):
    step = SpmmCalls(backends.load(backend)(drawn.matrix), drawn)
    assert step.verify_training(reference.product(drawn.matrix, drawn.dense)).relative < 1e-5


@pytest.mark.parametrize("backend", backends.NAMES)
def test_every_backend_gives_every_metric(backend, device):
    if device == "cuda" and "torch_sparse" in backend:
        pytest.importorskip("torch_sparse", reason="a node need not have torch-sparse")
    readings = fresh.measure(SpmmCase(device, SMALL, backend), SDK_VERSION="sdk 7")
    if (backend, device) == ("dgl", "cuda"):  # PyPI has no CUDA build of DGL
        assert {reading.outcome for reading in readings.values()} == {Outcome.NOT_INSTALLED}
        return
    if device == "cuda" and backend in ("scipy", "torch_csr_reduce"):
        assert {reading.outcome for reading in readings.values()} == {Outcome.UNSUPPORTED}
        return
    assert fresh.outcomes(readings) == {("ok", "")}
    output_bytes = 2500 * 64 * 4
    assert readings["forward_backward_memory"].value > output_bytes
    assert 0 < readings["forward_backward_error"].value < 1e-6
    origin = readings["forward_time"].provenance
    assert (origin["torch"], origin["sdk"]) == (torch.__version__, "sdk 7")
    assert ("dgl" in origin, "driver" in origin) == (backend == "dgl", device == "cuda")


def test_the_real_peers_are_installed():
    for name in ("dgl", "torch_geometric", "torch_sparse"):
        assert importlib.util.find_spec(name), f"{name} is missing; run scripts/test"


@pytest.mark.parametrize(
    ("target", "culprit", "forward"),
    [
        ("output", "the output", Outcome.WRONG),
        ("dense", "Y's gradient", Outcome.OK),
        ("values", "the values' gradient", Outcome.OK),
    ],
)
def test_a_wrong_answer_gets_no_time(target, culprit, forward):
    readings = fresh.measure(Sabotaged("cpu", SMALL, "any", target))
    time = readings["forward_backward_time"]
    assert (time.outcome, time.value) == (Outcome.WRONG, None)
    assert time.reason.startswith(culprit)
    assert readings["forward_time"].outcome is forward


def test_a_missing_gpu_is_an_outcome():
    readings = fresh.measure(SpmmCase("cuda", SMALL, "torch_coo"), CUDA_VISIBLE_DEVICES="")
    assert fresh.outcomes(readings) == {("unsupported", "no CUDA device")}


def test_the_published_values_are_reproduced_and_others_are_not():
    problem = PROBLEMS["uniform-n60k-e50k-w200"]
    drawn = problem.inputs("cpu")
    step = SpmmCalls(backends.load("torch_composed")(drawn.matrix), drawn)
    assert step.reproduce(problem.published) == pytest.approx(1653.479, rel=1e-5)
    with pytest.raises(NoNumber, match="is published"):
        step.reproduce(Published(1653.6, problem.published.gradient_ends))
    with pytest.raises(NoNumber, match="the sum's gradient"):
        step.reproduce(Published(1653.479, problem.published.gradient_ends[::-1]))


def test_each_graphs_name_gives_its_sizes():
    for name, problem in {**PROBLEMS, **ablation.GRAPHS}.items():
        assert name == problem.name


def test_a_side_draws_each_graph_once():
    sizes = [(77, 300), (77, 301), (77, 300)]
    found = [fresh.measure(Drawing(Problem("powerlaw", *size, 4))) for size in sizes]
    assert [readings["drawn"].value for readings in found] == [1, 1, 0]
    for size, readings in zip(sizes, found, strict=True):
        drawn = graphs.power_law(np.random.RandomState(123), *size)
        assert readings["edges"].details["ends"] == [end.tolist() for end in drawn]


def test_the_power_law_is_skewed_and_has_no_duplicates():
    matrix = PROBLEMS["powerlaw-n5k-e40k-w64"].inputs("cpu").matrix
    assert len(matrix.keys().unique()) == len(matrix.values)
    assert matrix.rows.bincount().max() > 100 * len(matrix.values) / 5000


@pytest.mark.parametrize("backend", backends.NAMES)
def test_the_lines_that_advise_prints_compute_the_product(backend):
    drawn = random_inputs(7, 9, 30, 4, seed=0)
    names = {**vars(drawn.matrix), "dense": drawn.dense}
    exec(backend_records.spmm_backends()[backend].usage, names)
    torch.testing.assert_close(names["out"], reference.product(drawn.matrix, drawn.dense).float())


@pytest.mark.parametrize(
    ("backend", "outcome"),
    [("torch_coo", "wrong result"), ("tunedops", "ok"), ("dgl", "unsupported")],
)
def test_a_sum_that_stalls_in_float16_is_seen(backend, outcome):
    readings = fresh.measure(HubCase("cpu", "float16", backend))
    assert readings["time"].outcome == outcome
    if backend == "torch_coo":  # it is kept, to show how wrong
        assert readings["relative_error"].value > 0.3


def test_a_refusal_that_names_only_the_other_dtypes_is_no_crash(monkeypatch):
    def refuse(_):
        raise RuntimeError("kernel.cc:32: Feature data can only be float32 or float64")  # DGL 1.0

    monkeypatch.setattr(HubCase, "kernel", refuse)
    with pytest.raises(NoNumber) as raised:
        list(HubCase("cpu", "float16", "dgl").measure())
    assert raised.value.outcome == "unsupported"
