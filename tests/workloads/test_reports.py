import pytest
import torch

from kernelwatch.measure import accuracy
from kernelwatch.workloads import reports

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("name", [name for name in reports.CASES if "long-norm" not in name])
def test_each_case_computes_what_its_reference_does(name):
    kernel = reports.ReportCase("cpu", name).kernel()
    assert accuracy.compare(kernel.joined(kernel.call()), kernel.expected()).relative < 1e-5


def test_the_long_norms_reference_is_the_reports_ten():
    expected = reports.ReportCase("cpu", "68326-long-norm").kernel().expected()
    assert expected.dtype == torch.float64 and float(expected) == pytest.approx(10, rel=2e-3)
