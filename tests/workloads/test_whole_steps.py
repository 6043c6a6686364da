import dataclasses
import functools
import sys

import pytest
import torch
from support import fresh

import tunedops
from kernelwatch.measure import hardware
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.measure.settings import ON_REQUEST
from kernelwatch.workloads.whole_steps import data, ways
from kernelwatch.workloads.whole_steps.case import WholeStepCase, forget_peak_memory
from kernelwatch.workloads.whole_steps.reference import StepBesideReference
from kernelwatch.workloads.whole_steps.tasks import TASKS
from kernelwatch.workloads.whole_steps.trainer import Trainer

TINY_SHARES = {"GCN-Cora": 0.1}
# The tasks of 169,000 nodes differ from those of 17,000 in their share alone.
UNCOMPILED = [
    (task.name, way.name)
    for task in TASKS.values()
    for way in task.ways
    if not way.compiles and not task.name.endswith("169k")
]


def tiny_trainer(name, way, device="cpu"):
    task = dataclasses.replace(TASKS[name], share=TINY_SHARES.get(name, 0.002))
    return Trainer(task, way, device)


def verdict_on(trainer):
    with pytest.raises(NoNumber) as raised:
        StepBesideReference(trainer).require_agreement()
    assert raised.value.outcome is Outcome.WRONG
    return raised.value.reason


@pytest.mark.parametrize(("name", "way"), UNCOMPILED)
def test_a_step_agrees_with_the_reference(device, name, way):
    step = StepBesideReference(tiny_trainer(name, ways.WAYS[way], device))
    step.require_agreement()
    assert step.gradient_error().relative > 0  # float32 against float64, and not against itself


@pytest.mark.parametrize(
    ("name", "way"),
    [
        ("GCN-17k", ways.COMPILED),
        ("GCN-17k", ways.ACCELERATED_COMPILED),
        ("GINE-molecules", ways.COMPILED),
        ("RGCN", ways.COMPILED),
    ],
)
def test_no_timed_step_is_compiled_again(monkeypatch, name, way):
    graphs = []

    def backend(graph, inputs):  # building kernels would take most of a minute
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=backend))
    trainer = tiny_trainer(name, way)
    compiled = len(graphs)
    for _ in range(3):
        StepBesideReference(trainer).require_agreement()
    assert len(graphs) == compiled > 0


def test_a_gradient_that_is_slightly_off_is_wrong():
    trainer = tiny_trainer("GCN-17k", ways.EAGER)
    for weight in trainer.model.parameters():
        weight.register_hook(lambda gradient: 1.03 * gradient)
    assert verdict_on(trainer).startswith("the gradient is")


def test_a_loss_that_is_off_is_wrong():
    trainer = tiny_trainer("GCN-Cora", ways.EAGER)
    train_on = trainer.train_on
    trainer.train_on = lambda batch: 1.01 * train_on(batch)
    assert verdict_on(trainer).startswith("the loss is")


def test_a_step_that_leaves_the_weights_alone_is_wrong():
    trainer = tiny_trainer("GCN-Cora", ways.EAGER)
    trainer.optimizer.register_step_pre_hook(lambda adam, *_: adam.param_groups[0].update(lr=0))
    assert verdict_on(trainer) == "the weights' update is 100% off"


def test_other_statistics_of_batch_norm_are_wrong():
    trainer = tiny_trainer("GINE-molecules", ways.EAGER)
    trainer.model.norms[2].momentum = 0.12
    assert verdict_on(trainer).startswith("norms.2.running_mean is")


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda y: y.roll(1), "the gradient is"),
        (lambda y: y[:1].expand_as(y), "a batch does not hold 128 different graphs"),
    ],
)
def test_a_loader_that_mixes_up_its_graphs_is_wrong(spoil, reason):
    trainer = tiny_trainer("GINE-molecules", ways.EAGER)
    batch = trainer.feed.next_batch()
    batch.y = spoil(batch.y)
    trainer.feed.next_batch = lambda: batch
    assert reason in verdict_on(trainer)


@pytest.mark.parametrize(
    ("feature", "way"),
    [("accelerate", ways.ACCELERATED), ("capture", ways.CAPTURED), ("DataLoader", ways.CAPTURED)],
)
def test_a_commit_without_a_feature_is_unsupported(monkeypatch, feature, way):
    older = type(tunedops)("tunedops")
    for name in {"accelerate", "capture", "DataLoader", "fallback_reason"} - {feature}:
        setattr(older, name, tunedops.fallback_reason)
    monkeypatch.setitem(sys.modules, "tunedops", older)
    with pytest.raises(NoNumber, match=f"unsupported: this commit has no tunedops.{feature}"):
        tiny_trainer("GINE-molecules", way)


@pytest.mark.filterwarnings("ignore::tunedops.LeftToPyGWarning")
def test_layers_that_are_left_to_pyg_are_not_timed_as_ours():
    def model_with_a_median():
        model = TASKS["GraphSAGE-17k"].make_model()
        model.layers[1] = type(model.layers[1])(256, 256, aggr="median")
        return model

    task = dataclasses.replace(TASKS["GraphSAGE-17k"], share=0.002, make_model=model_with_a_median)
    with pytest.raises(NoNumber, match="unsupported: this commit's layers are left"):
        Trainer(task, ways.ACCELERATED, "cpu")


@pytest.mark.gpu
def test_a_step_that_is_never_replayed_is_not_timed_as_captured():
    def loss_that_waits(model, graph):
        loss = TASKS["GCN-Cora"].loss(model, graph)
        return loss / loss.item()

    task = dataclasses.replace(TASKS["GCN-Cora"], share=0.1, loss=loss_that_waits)
    with pytest.raises(NoNumber, match="unsupported: at this commit the step is plain"):
        Trainer(task, ways.CAPTURED, "cuda")


def test_the_data_has_the_shapes_that_the_docs_give():
    molecules = data.molecules(0)
    assert {graph.num_nodes for graph in molecules} == set(range(10, 41))
    assert len({graph.y.item() for graph in molecules}) == len(molecules)
    typed, related = data.typed_graph(0.01), data.knowledge_graph(0.01)
    assert (len(typed.node_types), len(typed.edge_types)) == (4, 12)
    assert (typed.num_nodes, typed.num_edges) == (4 * 150, 5_400)
    assert (related.num_nodes, related.num_edges, related.edge_type.max()) == (150, 5_400, 59)


def test_the_references_memory_does_not_count_against_a_ring(device):
    def most_taken():
        if device == "cuda":
            return torch.cuda.max_memory_reserved()
        return hardware.proc_bytes("/proc/self/status", "VmHWM")

    torch.ones(200_000_000, dtype=torch.uint8, device=device)
    with_it = most_taken()
    forget_peak_memory(device)
    assert most_taken() < with_it - 150e6


def test_no_case_is_in_a_default_run():
    cases = [WholeStepCase(d, m, w) for d in ("cpu", "cuda") for m in TASKS for w in ways.WAYS]
    assert {case.preset for case in cases} == {ON_REQUEST, None}


def test_a_case_gives_all_its_metrics_in_the_engine():
    readings = fresh.measure(WholeStepCase("cpu", "GCN-Cora", "tunedops"))
    assert readings.keys() == {"relative_error", "peak_memory", "time"}
    assert all(reading.value > 0 for reading in readings.values())
