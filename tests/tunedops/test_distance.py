import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tunedops

DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]


def assert_exact(a, b, p):
    expected = (a.double() - b.double()).norm(p, dim=-1).to(a.dtype)
    tolerance = {torch.float64: 1e-12, torch.float32: 2e-6}.get(a.dtype, torch.finfo(a.dtype).eps)
    torch.testing.assert_close(tunedops.distance(a, b, p), expected, rtol=tolerance, atol=0)


@pytest.mark.parametrize("dtype", DTYPES)
@given(
    batch=st.lists(st.integers(0, 3), max_size=2),
    length=st.one_of(st.integers(1, 200), st.sampled_from([4096, 300_001])),
    p=st.sampled_from([1, 2, 2, 2.5, 5, math.inf]),
    skip=st.integers(0, 1),
    broadcast=st.booleans(),
)
def test_against_float64(device, dtype, batch, length, p, skip, broadcast):
    torch.manual_seed(length)
    a, b = torch.randn(2, *batch, length + skip, device=device).to(dtype)[..., skip:]
    assert_exact(a, torch.randn(length, device=device).to(dtype) if broadcast else b, p)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(torch.float16, 300), (torch.bfloat16, 1e30), (torch.bfloat16, 1e-30), (torch.float32, 1e25)],
)
@pytest.mark.parametrize("p", [2, 5])
def test_powers_neither_overflow_nor_vanish(device, dtype, scale, p):
    a = torch.full((5000,), scale, dtype=dtype, device=device)
    assert_exact(a, -a, p)
    assert 0 < tunedops.distance(a, -a, p) < math.inf


@pytest.mark.parametrize("p", [1, 2, 3, math.inf])
def test_nan_equal_operands_and_gradients(device, p):
    a, b = torch.randn(2, 3, 70, dtype=torch.float64, device=device).unbind()
    operands = (a.requires_grad_(), b[0].requires_grad_())
    assert torch.autograd.gradcheck(lambda a, b: tunedops.distance(a, b, p), operands)
    same = tunedops.distance(a, a.detach(), p)
    assert not same.any() and not torch.autograd.grad(same.sum(), a)[0].any()
    spoiled = a.detach().float().index_fill(1, torch.tensor([9], device=device), math.nan)
    assert tunedops.distance(spoiled, spoiled, p).isnan().all()


@pytest.mark.parametrize(
    ("b", "p", "message"),
    [
        (torch.ones(3), 0, "p must be positive"),
        (torch.ones(3).double(), 2, "b is torch.float64"),
        (torch.ones(4), 2, "must match"),
    ],
)
def test_bad_operands_are_refused(b, p, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        tunedops.distance(torch.ones(3), b, p)
