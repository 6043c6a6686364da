import pytest
from support import fresh
from support.cases import Lookup, Mistaken

from kernelwatch.workloads.operators import MODES


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("dtype", "least", "most"), [("float32", 0, 1e-5), ("bfloat16", 1e-4, 5e-2)]
)
def test_a_network_gets_every_metric(device, mode, dtype, least, most):
    readings = fresh.measure(Lookup.make_case(device, 1, dtype, mode))
    assert fresh.outcomes(readings) == {("ok", "")}
    assert least < readings["relative_error"].value < most


def test_a_reference_of_ones_own_is_believed(device):
    assert (
        fresh.measure(Mistaken.make_case(device, 1, "float32", "training"))["time"].outcome
        == "wrong result"
    )
