import dataclasses
import json

import pytest
from support.projects import ROOT

from kernelwatch.asv_plugin import asv_results
from kernelwatch.asv_plugin.definitions import BenchmarkDefinition
from kernelwatch.engine.cases import CaseKind
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.results.points import Cell
from kernelwatch.workloads.around_a_step.checkpoints import _REFUSED


@pytest.mark.parametrize(
    ("reasons", "kind", "status"),
    [
        ([_REFUSED], CaseKind.BUILT_IN, 0),
        ([_REFUSED, "SIGSEGV"], CaseKind.BUILT_IN, 1),
        ([_REFUSED], CaseKind.USERS_SUITE, 1),
    ],
)
def test_a_checkpoint_that_torch_refuses_is_a_finding_and_no_error(reasons, kind, status):
    stored = json.loads((ROOT / "results/benchmarks.json").read_text())
    definition = BenchmarkDefinition.from_asv(stored["checkpoints.Checkpoint.track_time"])
    assert definition.kind is CaseKind.BUILT_IN
    row = [Cell(None, Reading(outcome=Outcome.CRASHED, reason=reason)) for reason in reasons]
    assert asv_results._exit_status(dataclasses.replace(definition, kind=kind), row) == status
