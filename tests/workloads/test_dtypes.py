import numpy as np
import pytest
import torch
from support import fresh
from support.cases import InexactClone

from kernelwatch.measure import theoretical_peaks
from kernelwatch.measure.record import Outcome
from kernelwatch.workloads.dtypes import copies, data
from kernelwatch.workloads.dtypes.ceilings import CeilingCase
from kernelwatch.workloads.dtypes.distance import METHODS, DistanceCase
from kernelwatch.workloads.dtypes.matmul import MatmulCase

OK = {("ok", "")}


@pytest.mark.parametrize("p", [2, 5])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_gets_the_same_data_and_the_blocks_reference_is_the_whole_ones(method, p):
    kernel = DistanceCase("cpu", "3e6", p, "float64", method).kernel()
    a, b = (np.tile(np.random.RandomState(seed).standard_normal(10**6), 3) for seed in (1, 2))
    whole = np.sum(np.abs(a - b) ** p) ** (1 / p)
    assert [float(kernel.call()), float(kernel.expected())] == pytest.approx([whole] * 2, rel=1e-12)


def test_the_inputs_rounding_is_apart_from_the_kernels_error(device):
    exact, half = (fresh.measure(MatmulCase(device, 256, name)) for name in ("float64", "bfloat16"))
    assert fresh.outcomes(exact) == fresh.outcomes(half) == OK
    assert exact["input_rounding_error"].value == 0
    # Rounding to 8 bits errs by about 0.0017. There are two inputs, and one output.
    assert half["input_rounding_error"].value == pytest.approx(0.0017 * 2**0.5, rel=0.1)
    assert half["relative_error"].value == pytest.approx(0.0017, rel=0.1)
    assert half["mean_squared_error"].value == pytest.approx(256 * 0.0017**2, rel=0.2)
    assert exact["time"].details["operations"] == 2 * 256**3


def test_overflow_is_an_outcome():
    readings = fresh.measure(DistanceCase("cpu", "1e6", 5, "float16", "numpy"))
    assert readings.pop("input_rounding_error").value < 1e-4
    assert {(r.outcome, r.value) for r in readings.values()} == {(Outcome.OVERFLOW, None)}


def test_what_cannot_fit_is_not_tried():
    case = DistanceCase("cpu", "1e9", 2, "float64", "numpy")
    ((outcome, reason),) = fresh.outcomes(fresh.measure(case, KERNELWATCH_MEMORY_GB="2"))
    assert (outcome, reason) == ("out of memory", "needs at least 24.0 GB, and the limit is 2.0 GB")


@pytest.mark.parametrize("dtype", data.DTYPES)
def test_a_clone_is_exact(device, dtype):
    readings = fresh.measure(copies.CloneCase(device, "128x256", dtype))
    assert fresh.outcomes(readings) == OK
    assert readings["relative_error"].value == readings["mean_squared_error"].value == 0


def test_a_clone_that_is_off_by_one_bit_keeps_its_error_and_gets_no_time():
    readings = fresh.measure(InexactClone("cpu", "128x256", "float32"))
    assert 0 < readings["relative_error"].value < 1e-8
    assert readings["time"].outcome is readings["first_call_time"].outcome is Outcome.WRONG


@pytest.mark.parametrize("limit", ["copy", "read", "float32"])
def test_ceilings_declare_their_work(device, limit):
    readings = fresh.measure(CeilingCase(device, limit))
    assert fresh.outcomes(readings) == OK
    details = readings["time"].details
    assert details["ceiling"] == ("float32" if limit == "float32" else "bandwidth")
    assert details["operations" if limit == "float32" else "bytes"] >= 4e8


@pytest.mark.parametrize(
    ("vendor", "family", "model", "flags", "expected"),
    [
        ("AuthenticAMD", "25", "17", "fma avx2 avx512f", 32),
        ("AuthenticAMD", "26", "2", "fma avx2 avx512f", 64),
        ("AuthenticAMD", "23", "1", "fma avx2", 16),
        ("GenuineIntel", "6", "106", "fma avx2 avx512f", 64),
        ("GenuineIntel", "6", "45", "avx", None),
    ],
)
def test_operations_a_cycle(vendor, family, model, flags, expected):
    info = {"vendor_id": vendor, "cpu family": family, "model": model, "flags": flags}
    assert theoretical_peaks.cpu_operations_per_cycle(info, "float32") == expected
    assert theoretical_peaks.cpu_operations_per_cycle(info, "float64") == (
        expected and expected // 2
    )
    assert theoretical_peaks.cpu_operations_per_cycle(info, "float16") is None


@pytest.mark.gpu
def test_tf32_is_apart_from_float32():
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no TF32")
    true, tf32 = (fresh.measure(MatmulCase("cuda", 256, name)) for name in ("float32", "tf32"))
    assert true["relative_error"].value < 1e-6 < 1e-4 < tf32["relative_error"].value


@pytest.mark.gpu
@pytest.mark.parametrize("direction", copies.DIRECTIONS)
@pytest.mark.parametrize("memory", copies.HOST_MEMORY)
def test_transfers_are_exact(direction, memory):
    readings = fresh.measure(copies.TransferCase("cuda", "1e6", "float16", direction, memory))
    assert fresh.outcomes(readings) == OK
    assert (readings["relative_error"].value, readings["time"].details["bytes"]) == (0, 2e6)
