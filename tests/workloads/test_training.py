import pytest
import torch

from kernelwatch.measure import accuracy
from kernelwatch.workloads.spmm import ablation, reference
from kernelwatch.workloads.spmm.case import SpmmCalls
from kernelwatch.workloads.spmm.problems import Problem
from kernelwatch.workloads.training import case, layers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.mark.parametrize("model", case.MODELS)
@pytest.mark.parametrize("backend", layers.NAMES)
def test_every_backend_trains_the_same_network(model, backend, monkeypatch):
    monkeypatch.setitem(case.GRAPHS, "tiny", (Problem("communities", 600, 3000, 20), 3))
    kernel = case.TrainingCase("cpu", model, "tiny", backend).kernel()
    first = kernel.call()
    assert accuracy.compare(first, kernel.expected()).relative < 1e-3
    assert not torch.equal(kernel.call(), first)  # the weights have moved


@pytest.mark.parametrize("variant", ablation.VARIANTS)
def test_every_ablation_is_still_right(device, variant):
    inputs = Problem("blocks", 700, 9000, 20).inputs(device)
    step = SpmmCalls(
        ablation.AblationCase(device, "any", variant).preparer()(inputs.matrix), inputs
    )
    assert step.verify_training(reference.product(inputs.matrix, inputs.dense)).relative < 1e-6
