"""The cures that come with a failure or a wrong result, and the words for a GPU."""

import pytest

from kernelwatch.measure.calls.records import IntegerValues, RecordedCall, TensorArgument
from kernelwatch.reporting import published
from kernelwatch.reporting.checks import causes, known_breaks
from kernelwatch.results.causes import (
    Deviation,
    FirstDifference,
    GpuChange,
    GpuUse,
    KernelChange,
    Limit,
)


@pytest.mark.parametrize(
    ("message", "cure"),
    [
        ("_pickle.UnpicklingError: Weights only load failed.", "weights_only=False"),
        ("OSError: _version_cpu.so: undefined symbol: _ZN3c1017RegisterOperatorsD1Ev", "anew"),
        (
            "OSError: _scatter_cpu.so: undefined symbol: _ZN5torch3jit17parseSchemaOrNameERKSs",
            "anew",
        ),
        ("FileNotFoundError: Cannot find DGL C++ graphbolt library at x.so", "dgl==1.1.3"),
        ("ValueError: numpy.dtype size changed, may indicate binary incompatibility", "numpy<2"),
        ("ImportError: libssl.so: undefined symbol: EVP_idea_cbc", ""),
    ],
)
def test_a_well_known_break_has_its_cure(message, cure):
    found = known_breaks.cure(message)
    assert cure in found and bool(found) == bool(cure)


@pytest.mark.parametrize(
    ("function", "dtype", "device", "torch", "is_known"),
    [
        ("torch.Tensor.gather", "int32", "cpu", "2.13.0+cpu", True),
        ("torch.gather", "int32", "cpu", "2.8.0", True),
        ("torch.gather", "int64", "cpu", "2.8.0", False),
        ("torch.gather", "int32", "cuda", "2.8.0", False),
        ("torch.gather", "int32", "cpu", "2.16.0", False),
        ("torch.take", "int32", "cpu", "2.8.0", False),
    ],
)
def test_the_history_knows_a_wrong_result_by_its_call(function, dtype, device, torch, is_known):
    index = TensorArgument((9,), None, dtype, device, False, IntegerValues(0, 8))
    call = RecordedCall(function, "", (index,), {})
    found = FirstDifference(function, "", "", False, True, Deviation.VALUES, 1.0, call)
    assert ("int32_index.long()" in published.wrong_result(found, torch)) == is_known


def test_the_history_knows_an_import_that_breaks():
    assert "stopped working" in published.failure("import torch_geometric", "2.13.0", "2.16.0")
    assert not published.failure("import torch_geometric", "2.13.0", "2.15.0")
    assert not published.failure("", "2.13.0", "2.16.0")


def test_a_kernel_that_takes_anothers_place():
    kernels = (
        KernelChange("fp32", 0, 4e-3),
        KernelChange("tf32", 1e-3, 0),
        KernelChange("a", 1, 1),
    )
    change = GpuChange(GpuUse(0.4, Limit.HOST), GpuUse(0.95, Limit.DEVICE), kernels)
    assert causes.gpu(change, 2e-3).endswith("kernels, fp32 is new, and tf32 no longer runs.")
    assert causes.gpu(change, 3e-3) == (
        "The GPU is the limit, where it was the host: kernels run for 95% of a step, against 40%"
        " before. Of the kernels, fp32 is new and takes 4 ms, and tf32, which took 1 ms, no longer"
        " runs."
    )
