import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tunedops
from tunedops import _build

TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def small_plan(device="cpu"):
    rows, cols = torch.tensor([[2, 0, 2, 2], [1, 3, 0, 1]], device=device)
    return tunedops.plan(rows, cols, (3, 4))


def test_the_kernels_are_the_compiled_ones(device):
    assert tunedops.fallback_reason(device) is None


def assert_matches_dense(device, dtype, shape, entries, width, weighted, seed, **options):
    torch.manual_seed(seed)
    rows, cols = ((side * torch.rand(entries, device=device) ** 3).long() for side in shape)
    if seed % 2:
        order = (rows * shape[1] + cols).argsort()
        rows, cols = rows[order], cols[order]
    values = (
        torch.randn(2 * entries, device=device)
        if weighted
        else torch.ones(2 * entries, device=device)
    )
    values = values.to(dtype)[::2].requires_grad_()
    dense = torch.randn(width, shape[1], device=device).to(dtype).t().requires_grad_()
    # One element into its storage, and so aligned for no vector.
    grad_output = (
        torch.randn(shape[0] * width + 1, device=device).to(dtype)[1:].view(shape[0], width)
    )
    leaves = (values, dense) if weighted else (dense,)

    plan = tunedops.plan(rows, cols, shape).with_options(**options)
    out = tunedops.spmm(plan, values if weighted else None, dense)
    full = torch.zeros(shape, dtype=torch.float64, device=device)
    expected = full.index_put((rows, cols), values.double(), accumulate=True) @ dense.double()

    assert out.dtype == dtype
    got = (out, *torch.autograd.grad(out, leaves, grad_output))
    wanted = (expected, *torch.autograd.grad(expected, leaves, grad_output.double()))
    for actual, exact in zip(got, wanted, strict=True):
        assert actual.shape == exact.shape
        difference = (actual.double() - exact.double()).norm()
        assert difference <= TOLERANCES[dtype] * max(exact.double().norm(), 1)


problems = {
    "shape": st.tuples(st.integers(1, 70), st.integers(1, 70)),
    "entries": st.integers(0, 3000),
    "width": st.one_of(st.integers(0, 70), st.sampled_from([16, 32, 64, 200, 1100])),
    "weighted": st.booleans(),
    "seed": st.integers(0, 999),
}
options = st.fixed_dictionaries(
    {
        "group": st.sampled_from([1, 3, 16, 10**6]),
        "vector": st.sampled_from([1, 2, 4, 8, 16]),
        "panels": st.integers(1, 5),
        "fused": st.booleans(),
        "lanes": st.sampled_from([1, 4, 32]),
        "unroll": st.sampled_from([1, 4]),
        "sort_rows": st.booleans(),
        "window": st.sampled_from([0, 1, 7]),
        "tile": st.sampled_from([0, 0, 3, 32]),
        "columns": st.sampled_from([0, 0, 6, 32]),
        "prefetch": st.sampled_from([0, 5, 256]),
    }
)


@pytest.mark.parametrize("dtype", TOLERANCES)
@given(**problems)
def test_against_dense_float64(device, dtype, shape, entries, width, weighted, seed):
    assert_matches_dense(device, dtype, shape, entries, width, weighted, seed)


@pytest.mark.parametrize("dtype", TOLERANCES)
@given(**problems, options=options)
def test_no_configuration_shows_in_the_result(
    device, dtype, shape, entries, width, weighted, seed, options
):
    assert_matches_dense(device, dtype, shape, entries, width, weighted, seed, **options)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("width", [1, 4, 16])
def test_every_half_precision_number_survives_and_sums_are_rounded_once(device, dtype, width):
    every = torch.arange(-(2**15), 2**15, device=device).short().view(dtype).view(-1, width)
    index = torch.arange(len(every), device=device)
    plan = tunedops.plan(index.repeat(2), torch.cat([index, index.roll(7)]), (len(every),) * 2)
    expected = (every.float() + every.roll(7, 0).float()).to(dtype)
    torch.testing.assert_close(
        tunedops.spmm(plan, None, every), expected, rtol=0, atol=0, equal_nan=True
    )

    zeros = torch.zeros(5000, dtype=torch.long, device=device)
    ones = torch.ones(1, width, dtype=dtype, device=device)
    total = tunedops.spmm(tunedops.plan(zeros, zeros, (1, 1)), None, ones)
    assert torch.equal(total, (5000 * ones.float()).to(dtype))  # a half sum would stall at 2048


def test_an_infinity_reaches_only_its_own_results(device):
    dense = torch.ones(4, 21, device=device)
    dense[3, 10] = torch.inf
    values = torch.ones(4, device=device, requires_grad=True)
    out = tunedops.spmm(small_plan(device), values, dense.requires_grad_())
    out.sum().backward()
    assert values.grad.tolist() == [21, torch.inf, 21, 21]
    assert (~out.isfinite()).nonzero().tolist() == [[0, 10]]


def test_offsets_past_two_to_the_31(device):
    sources, width = 2**21 + 3, 1024
    dense = torch.empty(sources, width, dtype=torch.float16, device=device)  # mostly never touched
    dense[-1], dense[0] = 2, 5
    rows, cols = torch.tensor([[0, 1], [sources - 1, 0]], device=device)
    values = torch.ones(2, dtype=torch.float16, device=device, requires_grad=True)
    out = tunedops.spmm(tunedops.plan(rows, cols, (2, sources)), values, dense)
    out.sum().backward()
    assert (out[:, -1].tolist(), values.grad.tolist()) == ([2, 5], [2048, 5120])


@pytest.mark.parametrize("wanted", ["values", "dense"])
def test_a_gradient_that_is_not_needed_is_not_computed(wanted, monkeypatch):
    asked, run = [], tunedops.backends.passes._run

    def spy(side, values, gathered, own, *, product):
        asked.append({"values": own is not None, "dense": product})
        return run(side, values, gathered, own, product=product)

    operands = {"values": torch.ones(4), "dense": torch.ones(4, 2)}
    operands[wanted].requires_grad_()
    out = tunedops.spmm(small_plan(), *operands.values())
    monkeypatch.setattr(tunedops.backends.passes, "_run", spy)
    out.sum().backward()
    assert asked == [{name: name == wanted for name in operands}]


def test_first_and_second_derivatives(device):
    options = {"dtype": torch.float64, "device": device, "requires_grad": True}
    operands = (torch.randn(4, **options), torch.randn(4, 3, **options))

    def product(values, dense):
        return tunedops.spmm(small_plan(device), values, dense)

    assert torch.autograd.gradcheck(product, operands)
    assert torch.autograd.gradgradcheck(product, operands)


@pytest.mark.parametrize(
    ("rows", "cols", "shape", "message"),
    [
        ([3], [0], (3, 4), "rows holds the index 3"),
        ([0], [-1], (3, 4), "cols holds the index -1"),
        ([0, 1], [0], (3, 4), "rows has 2 entries and cols has 1"),
        ([0.0], [0], (3, 4), "tensor of integers"),
        ([[0]], [[0]], (3, 4), "must be a vector"),
        ([0], [0], (3,), "two integers"),
        ([0], [0], (2**31, 4), "each side"),
    ],
)
def test_a_bad_graph_is_refused(rows, cols, shape, message):
    with pytest.raises((IndexError, TypeError, ValueError), match=message):
        tunedops.plan(torch.tensor(rows), torch.tensor(cols), shape)


@pytest.mark.parametrize(
    ("values", "dense", "message"),
    [
        (torch.ones(3), torch.ones(4, 2), r"values must have the shape \(4,\)"),
        (None, torch.ones(3, 2), r"dense must have the shape \(4, width\)"),
        (None, torch.ones(4, 2, dtype=torch.int32), "not torch.int32"),
        (torch.ones(4).double(), torch.ones(4, 2), "values is torch.float64"),
        (None, torch.ones(4, 2, device="meta"), "the graph is on cpu"),
    ],
)
def test_bad_operands_are_refused(values, dense, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tunedops.spmm(small_plan(), values, dense)


def test_without_a_compiler_the_fallback_is_right_and_is_never_recorded(tmp_path):
    program = """
import pytest, torch, tunedops
from kernelwatch.measure.record import NoNumber
from kernelwatch.workloads.spmm import backends, matrix
index = torch.tensor([0, 1, 1])
values = torch.tensor([2.0, 3.0, 4.0], requires_grad=True)
with pytest.warns(tunedops.FallbackWarning, match="no C.. compiler"):
    out = tunedops.spmm(tunedops.plan(index, index, (2, 2)), values, torch.tensor([[1.0], [10.0]]))
    out.sum().backward()
assert (out.tolist(), values.grad.tolist()) == ([[2], [70]], [1, 10, 10])
with pytest.warns(tunedops.FallbackWarning):
    assert tunedops.distance(torch.tensor([3.0, 0]), torch.tensor([0, 4.0])) == 5
with pytest.raises(NoNumber, match="only its fallback"):
    backends.load("tunedops")(matrix.Matrix(index, index, values, (2, 2)))
"""
    env = {**os.environ, "CXX": "no-such-compiler", "TUNEDOPS_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("variant", list(_build.VARIANTS)[1:])
def test_the_libraries_for_other_cpus(variant):
    if list(_build.VARIANTS).index(variant) <= list(_build.VARIANTS).index(_build.best_variant()):
        pytest.skip("this CPU needs that library itself, or cannot run it")
    chosen = "(configuration or half_precision or infinity or distance) and not cuda"
    command = [sys.executable, "-m", "pytest", "-q", "-k", chosen, __file__]
    command.append(os.path.join(os.path.dirname(__file__), "test_distance.py"))
    done = subprocess.run(
        command, env={**os.environ, "TUNEDOPS_CPU": variant}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
