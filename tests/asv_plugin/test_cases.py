import json

import pytest
from asv.benchmarks import Benchmarks
from support.projects import ROOT

from kernelwatch.asv_plugin.cases import selected_cases
from kernelwatch.project import asv_conf


@pytest.mark.parametrize(
    ("pattern", "preloaded"),
    [
        (r"^spmm\.Spmm.*'tunedops'", ("tunedops",)),
        (r"^spmm\.Spmm.*'torch_csr'", ()),
        (r"^spmm\.Ablation", ("tunedops",)),  # which no parameter names
        (r"^dtypes\..*'tunedops'", ("tunedops",)),
    ],
)
def test_a_case_that_is_declared_to_call_tunedops_is_forked_with_it(
    pattern, preloaded, monkeypatch
):
    monkeypatch.chdir(ROOT)
    stored = json.loads((ROOT / "results/benchmarks.json").read_text())
    entries = [entry for entry in stored.values() if isinstance(entry, dict)]
    cases = selected_cases(Benchmarks(asv_conf.load(ROOT), entries, pattern))
    assert {case.preloaded for case in cases} == {preloaded}
