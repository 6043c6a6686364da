import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tunedops

TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def small_plan(device="cpu"):
    rows, cols = torch.tensor([[2, 0, 2, 2], [1, 3, 0, 1]], device=device)
    return tunedops.plan(rows, cols, (3, 4))


def test_the_kernels_are_the_compiled_ones(device):
    assert tunedops.fallback_reason(device) is None


@pytest.mark.parametrize("dtype", TOLERANCES)
@given(
    shape=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    entries=st.integers(0, 400),
    width=st.integers(0, 70),
    weighted=st.booleans(),
    seed=st.integers(0, 999),
)
def test_against_dense_float64(device, dtype, shape, entries, width, weighted, seed):
    torch.manual_seed(seed)
    rows, cols = (torch.randint(side, (entries,), device=device) for side in shape)
    values = torch.randn(2 * entries, device=device)[::2] if weighted else torch.ones_like(rows)
    values = values.to(dtype).requires_grad_()
    dense = torch.randn(width, shape[1], device=device).to(dtype).t().requires_grad_()
    upstream = torch.randn(shape[0], width, device=device).to(dtype)
    leaves = (values, dense) if weighted else (dense,)

    out = tunedops.spmm(tunedops.plan(rows, cols, shape), values if weighted else None, dense)
    full = torch.zeros(shape, dtype=torch.float64, device=device)
    expected = full.index_put((rows, cols), values.double(), accumulate=True) @ dense.double()

    assert out.dtype == dtype
    got = (out, *torch.autograd.grad(out, leaves, upstream))
    wanted = (expected, *torch.autograd.grad(expected, leaves, upstream.double()))
    for actual, exact in zip(got, wanted, strict=True):
        assert actual.shape == exact.shape
        difference = (actual.double() - exact.double()).norm()
        assert difference <= TOLERANCES[dtype] * max(exact.double().norm(), 1)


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
        (None, torch.ones(4, 2, device="meta"), "the plan is on cpu"),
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
with pytest.raises(NoNumber, match="only its fallback"):
    backends.load("tunedops")(matrix.Matrix(index, index, values, (2, 2)))
"""
    env = {**os.environ, "CXX": "no-such-compiler", "TUNEDOPS_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
