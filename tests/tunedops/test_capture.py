"""A captured step trains as the plain one does, or says why it runs plainly.

On the CPU a tape of torch's operators stands in for the CUDA graph. Like one, it repeats kernels on
fixed memory and runs no Python, so a value that goes stale shows there too.
"""

import collections
import copy
import dataclasses
import importlib
import io
import itertools
import logging
import random
import re
import sys
import time
import types
import typing
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.tapes import TapeRecorder
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.utils import to_dense_batch

import tunedops
from tunedops.batches import capture as public
from tunedops.batches.axes import PaddedAxis
from tunedops.batches.batch_norm import Running, batch_norm
from tunedops.batches.overflow import Guard
from tunedops.batches.steps import CapturedStep

WIDTH = 6


@pytest.fixture(autouse=True)
def _recorder(request, monkeypatch):
    if "device" in request.fixturenames and request.getfixturevalue("device") == "cpu":
        monkeypatch.setattr(public, "_runner", lambda step: CapturedStep(step, TapeRecorder()))


def molecule(nodes=None):
    nodes = nodes or int(torch.randint(3, 12, ()))
    edges = 2 * nodes + int(torch.randint(3, ()))
    graph = Data(torch.randint(5, (nodes, 2)), torch.randint(nodes, (2, edges)), num_nodes=nodes)
    graph.edge_attr, graph.name = torch.randint(3, (edges,)), "C" * nodes
    graph.y, graph.label = torch.randn(1, 3).double(), torch.randint(3, (1,))
    graph.node_y, graph.node_label = torch.randn(nodes, 3).double(), torch.randint(3, (nodes,))
    graph.is_known = torch.rand(nodes) < 0.6
    graph.tasks = torch.rand(1, 3).round().masked_fill(torch.rand(1, 3) < 0.3, torch.nan).double()
    return graph


def batches(device, count=6, make=molecule, **options):
    torch.manual_seed(2)
    return list(
        tunedops.DataLoader([make() for _ in range(8 * count)], 8, device=device, **options)
    )


def mlp():
    layers = [nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)]
    return nn.Sequential(*layers)


class Net(nn.Module):
    def __init__(self, layer=lambda: pyg.GINEConv(mlp(), train_eps=True), norm=pyg.BatchNorm):
        super().__init__()
        self.atoms, self.bonds = nn.Embedding(5, WIDTH), nn.Embedding(3, WIDTH)
        self.layers = nn.ModuleList([layer(), layer()])
        self.norm, self.head, self.scale = norm(WIDTH), nn.Linear(WIDTH, 3), 1.0

    def nodes(self, batch):
        x = self.atoms(batch.x[:, 0]) + self.atoms(batch.x[:, 1]).sin()
        for layer in self.layers:
            extra = [self.bonds(batch.edge_attr)] if isinstance(layer, pyg.GINEConv) else []
            x = x + layer(x, batch.edge_index, *extra).tanh()
        takes_batch = isinstance(self.norm, (pyg.GraphNorm, pyg.LayerNorm, pyg.InstanceNorm))
        x = self.norm(x, batch.batch) if takes_batch else self.norm(x)
        return self.head(x * self.scale)

    def forward(self, batch):
        return pyg.global_mean_pool(self.nodes(batch), batch.batch)


def usual_loss(model, batch):
    return F.mse_loss(model(batch), batch.y)


class Training:
    """A model, its optimizer and its step, made alike each time."""

    def __init__(self, device, model=Net, loss=usual_loss, optimizer=None):
        torch.manual_seed(3)
        self.model, self.loss = model().to(device, torch.float64), loss
        # A larger eps, or Adam would magnify the rounding in gradients that ought to be 0.
        optimizer = optimizer or (lambda own: torch.optim.Adam(own, lr=0.01, eps=1e-4))
        self.optimizer = optimizer(self.model.parameters())

    def step(self, batch):
        self.optimizer.zero_grad()
        loss = self.loss(self.model, batch)
        loss.backward()
        self.optimizer.step()
        return loss

    def state(self):
        gradients = [parameter.grad for parameter in self.model.parameters()]
        return self.model.state_dict(), self.optimizer.state_dict()["state"], gradients


def assert_trains_alike(make, calls, between=None, tolerance=1e-5):
    """Returns the status after each call. Results are compared last, so none may be overwritten."""
    plain, ours = make(), make()
    step, statuses, expected, found = tunedops.capture(ours.step), [], [], []
    for training, run, results in ((plain, plain.step, expected), (ours, step, found)):
        random.seed(0)
        np.random.seed(0)
        torch.manual_seed(0)
        for number, batch in enumerate(calls):
            if between:
                between(training, number)
            results.append(run(batch))
            results.append(next(training.model.parameters()).grad)
            if run is step:
                statuses.append(tunedops.captured(step))
    close = {"rtol": tolerance, "atol": tolerance / 10, "equal_nan": True}
    torch.testing.assert_close((found, ours.state()), (expected, plain.state()), **close)
    assert (
        ours.optimizer.state_dict()["param_groups"] == plain.optimizer.state_dict()["param_groups"]
    )
    assert ours.model.training == plain.model.training
    return statuses


def assert_replayed(make, calls, between=None, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error", tunedops.NotCapturedWarning)
        statuses = assert_trains_alike(make, calls, between, **options)
    assert statuses[-1] == "replayed"
    return statuses


def assert_plain(make, calls, reason, between=None):
    with pytest.warns(tunedops.NotCapturedWarning, match=reason) as caught:
        statuses = assert_trains_alike(make, calls, between)
    assert len([one for one in caught if one.category is tunedops.NotCapturedWarning]) == 1
    assert "replayed" not in statuses


LAYERS = {
    "gine": lambda: pyg.GINEConv(mlp(), train_eps=True),
    "gin": lambda: pyg.GINConv(mlp()),
    "gcn": lambda: pyg.GCNConv(WIDTH, WIDTH),
    "mean": lambda: pyg.SAGEConv(WIDTH, WIDTH),
    "max": lambda: pyg.SAGEConv(WIDTH, WIDTH, aggr="max"),
    "gat": lambda: pyg.GATConv(WIDTH, 3, heads=2),
    "transformer": lambda: pyg.TransformerConv(WIDTH, 3, heads=2),
}


@pytest.mark.parametrize("is_accelerated", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_layers_are_replayed_from_the_third_call(name, is_accelerated, device):
    def model():
        return tunedops.accelerate(Net(LAYERS[name])) if is_accelerated else Net(LAYERS[name])

    statuses = assert_replayed(lambda: Training(device, model), batches(device))
    assert statuses[2:] == ["replayed"] * 4


@pytest.mark.parametrize(
    "norm",
    [
        lambda width: nn.BatchNorm1d(width, affine=False, track_running_stats=False),
        nn.LayerNorm,
        pyg.GraphNorm,
        pyg.LayerNorm,
    ],
)
def test_norms_are_replayed(norm, device):
    assert_replayed(lambda: Training(device, lambda: Net(norm=norm)), batches(device))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("height", "width"), [(7, 3), (300, 48), (9001, 70)])
def test_batch_norm_ignores_its_padding(height, width, dtype, device):
    """In float32 and below, a GPU has kernels for it."""
    is_real = (torch.rand(height, device=device) < 0.8).index_fill(0, torch.arange(3).to(device), 1)
    x = (torch.randn(height, width, device=device) + 30).to(dtype)
    x = x.masked_fill(~is_real[:, None], torch.nan).requires_grad_()
    ours, theirs = (nn.BatchNorm1d(width).to(device) for _ in range(2))
    nn.init.normal_(ours.weight), nn.init.normal_(ours.bias)
    theirs.double().load_state_dict(ours.state_dict())
    running = Running(ours.running_mean, ours.running_var, ours.momentum)
    options = (ours.weight, ours.bias, ours.eps)
    found = batch_norm(PaddedAxis(is_real), x, running, *options, is_differentiated_twice=False)[
        is_real
    ]
    expected, gradient = theirs(x[is_real].double()), torch.randn_like(found)

    def results(out, norm):
        gradients = torch.autograd.grad(out, [x, *norm.parameters()], gradient.to(out.dtype))
        return [one.double() for one in (out, *gradients, norm.running_mean, norm.running_var)]

    tolerance = 2e-3 if dtype == torch.float32 else 2e-2
    torch.testing.assert_close(
        results(found, ours), results(expected, theirs), rtol=tolerance, atol=tolerance
    )


def pooled_by(pool):
    return lambda model, batch: F.l1_loss(pool(model.nodes(batch), batch.batch), batch.y)


def of_known_tasks(model, batch):
    is_known = batch.tasks == batch.tasks
    return F.binary_cross_entropy_with_logits(model(batch)[is_known], batch.tasks[is_known])


def with_a_virtual_node(model, batch):
    zeros = torch.zeros(batch.batch[-1].item() + 1).to(batch.x.dtype).to(batch.x.device)
    x = model.nodes(batch) + model.head(model.bonds(zeros))[batch.batch]
    return F.mse_loss(pyg.global_add_pool(x, batch.batch, batch.num_graphs), batch.y)


def with_forces(model, batch):
    energy = model(batch).square().sum()
    (forces,) = torch.autograd.grad(energy, model.atoms.weight, create_graph=True)
    return forces.square().mean()


def with_positions(model, batch):
    """Those of padded nodes lie beyond the table."""
    positions = torch.arange(batch.num_nodes, device=batch.x.device) - batch.ptr[batch.batch]
    x = model.nodes(batch) * F.embedding(positions // 4, model.bonds.weight)[:, :3]
    return F.binary_cross_entropy(x.sigmoid(), batch.node_y.sigmoid(), reduction="none").mean()


LOSSES = {
    "positions": with_positions,
    "second derivatives": with_forces,
    "constant": lambda model, batch: (
        model(batch) * torch.tensor([1, 2, 3], device=batch.x.device)
    ).std(),
    "add": pooled_by(pyg.global_add_pool),
    "max": pooled_by(pyg.global_max_pool),
    "softmax": pooled_by(pyg.aggr.SoftmaxAggregation()),
    "classes": lambda model, batch: F.cross_entropy(model(batch), batch.label),
    "missing labels": of_known_tasks,
    "virtual node": with_a_virtual_node,
    "nodes": lambda model, batch: nn.SmoothL1Loss()(model.nodes(batch), batch.node_y),
    "nodes' classes": lambda model, batch: F.cross_entropy(model.nodes(batch), batch.node_label),
    "nodes by hand": lambda model, batch: (model.nodes(batch) - batch.node_y).abs().sum(1).mean(),
    "some nodes": lambda model, batch: F.nll_loss(
        model.nodes(batch).log_softmax(1)[batch.is_known], batch.node_label[batch.is_known]
    ),
}


@pytest.mark.parametrize("name", LOSSES)
def test_losses_are_replayed(name, device):
    assert_replayed(lambda: Training(device, loss=LOSSES[name]), batches(device))


def plus(term):
    """A term too small for a comparison of results to notice."""
    return lambda model, batch: usual_loss(model, batch) + 1e-9 * term(model.nodes(batch), batch)


def by_the_size(x, batch):
    return x.sum() if x.size(0) > 20 else x.mean()


def swallowing(x, batch):
    try:
        return x.sum() * x.sum().item()
    except Exception:
        return x.sum()


@pytest.mark.parametrize(
    ("term", "reason"),
    [
        (lambda x, _: x.std(), r"`std` would mix padding .*test_capture.py, line \d+"),
        (lambda x, _: x.softmax(0).square().sum(), "`softmax` would mix"),
        (lambda x, _: (x.t() @ x).sum(), "`matmul` would mix"),
        (lambda x, _: x.flip(0).sum(), "`flip` would mix"),
        (lambda x, _: x[-1].sum(), "`getitem` would mix"),
        (lambda x, batch: batch.is_known.count_nonzero(), "`count_nonzero` would mix"),
        (lambda x, batch: x[batch.is_known][batch.label].sum(), "`getitem` would mix"),
        (lambda x, batch: x.sum() / batch.num_nodes, "computes with the number of nodes"),
        (lambda x, _: x.sum() * len(x) ** -0.5, "computes with the number of nodes"),
        (lambda x, _: x.sum() / torch.tensor([len(x)], device=x.device)[0], "number of nodes"),
        (lambda x, _: checkpoint(torch.sin, x, use_reentrant=True).sum(), "checkpointing"),
        (lambda x, batch: to_dense_batch(x, batch.batch)[0].sum(), "a library that it calls"),
        (
            lambda x, batch: batch.y.repeat_interleave(
                batch.ptr.diff(), 0, output_size=len(x)
            ).sum(),
            "fill padding",
        ),
        (by_the_size, "decides by the size"),
        (lambda x, _: x.sum() * x.sum().item(), "reads a tensor's value by `item`"),
        (swallowing, "reads a tensor's value by `item`"),
        (lambda x, _: x.sum() if x.sum() > 0 else x.mean(), "value by `bool`"),
        (lambda x, batch: x.sum() * len(batch.name[0]), "reads `name`, which is no tensor"),
        (lambda x, _: x.sum() * random.random(), "random"),
        (lambda x, _: x.sum() * np.random.rand(), "draws random numbers"),
        (lambda x, _: x.sum() * (time.time() > 0), "calls `time.time`"),
        (lambda x, _: print(end="") or x.sum(), "calls `print`"),
        (lambda x, _: logging.getLogger().debug("") or x.sum(), "calls `logging"),
        (lambda x, batch: setattr(batch, "h", x) or x.sum(), "changes its arguments"),
        (lambda x, batch: batch.node_y.mul_(1).sum(), "changes its arguments"),
    ],
)
def test_what_a_replay_would_get_wrong_runs_plainly(term, reason, device):
    assert_plain(lambda: Training(device, loss=plus(term)), batches(device, 3), reason)


def test_a_kernel_takes_no_edges_from_padding_to_data(device):
    layer = tunedops.accelerate(pyg.SimpleConv())

    def pooled(x, batch):
        edges = torch.stack([torch.arange(len(x), device=x.device), batch.batch])
        return layer((x, None), edges, size=(len(x), batch.num_graphs)).sum()

    assert_plain(lambda: Training(device, loss=plus(pooled)), batches(device, 3), "from padding")


def test_the_comparison_catches_a_leak_in_the_backward_pass(device):
    def loss(model, batch):
        x = model.nodes(batch)
        x.register_hook(lambda gradient: gradient + 1)
        return F.mse_loss(pyg.global_mean_pool(x, batch.batch), batch.y)

    assert_plain(lambda: Training(device, loss=loss), batches(device, 3), "changes the gradient of")


class Counting(Training):
    calls = 0

    def step(self, batch):
        self.calls += 1
        return super().step(batch) * self.calls


class Logging(Training):
    def __init__(self, device):
        super().__init__(device)
        self.losses = []

    def step(self, batch):
        self.losses.append(super().step(batch).detach())
        return sum(self.losses)


class Iterating(Training):
    def __init__(self, device):
        super().__init__(device)
        self.numbers = itertools.count()

    def step(self, batch):
        return super().step(batch) * next(self.numbers)


class Scheduling(Training):
    def __init__(self, device):
        super().__init__(device)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.7)


class SchedulingInside(Scheduling):
    def step(self, batch):
        loss = super().step(batch)
        self.scheduler.step()
        return loss


class Scaling(Training):
    def __init__(self, device):
        super().__init__(device)
        self.scaler = torch.amp.GradScaler(device)

    def step(self, batch):
        self.optimizer.zero_grad()
        self.scaler.scale(loss := usual_loss(self.model, batch)).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss


class Forward(Training):
    def step(self, batch):
        return self.model(batch)


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (Counting, r"changes `.*\.calls` in Python"),
        (Logging, r"changes `.*\.losses` in Python"),
        (Iterating, "numbers`, a count, whose changes cannot be seen"),
        (SchedulingInside, "changes `.*scheduler.*` in Python"),
        (Scaling, "scaler"),
        (Forward, "awaits a backward pass"),
        (lambda device: Training(device, optimizer=torch.optim.Adagrad), "is Adagrad"),
    ],
)
def test_a_step_that_needs_python_runs_plainly(kind, reason, device):
    assert_plain(lambda: kind(device), batches(device, 4), reason)


class Clipping(Training):
    def step(self, batch):
        usual_loss(self.model, batch).backward()
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return norm


class KeepingGradients(Training):
    def step(self, batch):
        self.optimizer.zero_grad(set_to_none=False)
        usual_loss(self.model, batch).backward()
        self.optimizer.step()


class Averaging(Training):
    def __init__(self, device):
        super().__init__(device)
        self.total = torch.zeros(3, device=device).double()

    def step(self, batch):
        super().step(batch)
        self.total.data.add_(self.model.head.bias.data)
        return self.total.clone()


class Evaluating(Training):
    @torch.no_grad()
    def step(self, batch):
        self.model.eval()
        out = self.model.nodes(batch)
        right = (out.argmax(1) == batch.node_label).sum()
        return {"out": out, "right": right, "graphs": batch.num_graphs}


@pytest.mark.parametrize("kind", [Clipping, KeepingGradients, Averaging, Evaluating])
def test_other_forms_of_step_are_replayed(kind, device):
    assert_replayed(lambda: kind(device), batches(device))


class Fragile(nn.Module):
    """In a batch with `shift=0`, its function is taken at 0 for a node that no edge leaves.

    Every real node has an edge. Which padded ones have none depends on the size of the batch.
    """

    def __init__(self, function, after):
        super().__init__()
        self.atoms, self.function, self.after = nn.Embedding(5, 3), function, after()

    def nodes(self, batch):
        x = self.atoms(batch.x[:, 0]).sigmoid()
        ones = x.new_ones(batch.edge_index.shape[1])
        degrees = x.new_zeros(len(x)).index_add(0, batch.edge_index[0], ones)
        x = self.function(x * (degrees[:, None] + batch.shift[batch.batch, None]))
        is_layer = isinstance(self.after, pyg.MessagePassing)
        return self.after(x, batch.edge_index) if is_layer else self.after(x)

    def forward(self, batch):
        return pyg.global_mean_pool(self.nodes(batch), batch.batch)


def rings(device, nodes, chords, shift):
    graphs = []
    for count in range(nodes, nodes + 4):
        ring = torch.stack([torch.arange(count), torch.arange(count).roll(1)])
        edges = torch.cat([ring, torch.randint(count, (2, chords))], 1)
        graphs.append(Data(torch.randint(5, (count, 1)), edges, y=torch.rand(1, 3).double()))
        graphs[-1].shift = torch.tensor([shift]).double()
    return Batch.from_data_list(graphs).to(device)


def fragile_batches(device):
    """The fifth has many padded nodes and few padded edges."""
    usual = [rings(device, 12, 2, 1.0) for _ in range(6)]
    return [*usual[:4], rings(device, 3, 14, 0.0), *usual[4:]]


NOT_FINITE_AT_0 = {
    "log": torch.log,
    "division": torch.reciprocal,
    "exp": lambda x: (1000 - 1e6 * x).exp() + x,
    "float16": lambda x: (1e5 * (-1e4 * x).exp()).half().double() + x,
    "only its derivative": torch.sqrt,
}


@pytest.mark.parametrize("name", NOT_FINITE_AT_0)
def test_padding_that_is_not_finite_stays_out_of_linear_maps_and_embeddings(name, device):
    def model():
        return Fragile(NOT_FINITE_AT_0[name], lambda: nn.Linear(3, 3))

    statuses = assert_replayed(lambda: Training(device, model), fragile_batches(device))
    assert statuses[2:] == ["replayed"] * 5


OTHER_WEIGHTS = {
    "norms": lambda: nn.Sequential(nn.LayerNorm(3), nn.BatchNorm1d(3)),
    "a kernel's": lambda: tunedops.accelerate(pyg.GINConv(nn.Identity(), train_eps=True)),
}


def test_only_a_step_that_padding_can_spoil_waits_for_its_gradients(device):
    def waits(after):
        step = tunedops.capture(Training(device, lambda: Fragile(torch.log, after)).step)
        *first, last = fragile_batches(device)[:3]
        for batch in first:
            step(batch)
        with mock.patch.object(Guard, "has_tripped", return_value=False) as has_tripped:
            step(last)
        assert tunedops.captured(step) == "replayed"
        return has_tripped.called

    assert waits(lambda: nn.LayerNorm(3))
    assert not waits(lambda: nn.Linear(3, 3))


@pytest.mark.parametrize("kind", [Training, Clipping, KeepingGradients])
@pytest.mark.parametrize("name", OTHER_WEIGHTS)
def test_a_replay_that_padding_spoils_is_undone_and_repeated_plainly(name, kind, device):
    statuses = assert_replayed(
        lambda: kind(device, lambda: Fragile(torch.log, OTHER_WEIGHTS[name])),
        fragile_batches(device),
    )
    assert "was undone" in statuses.pop(4)
    assert statuses[2:] == ["replayed"] * 4


def test_padding_that_is_not_finite_is_no_probability(device):
    def loss(model, batch):
        labels = (batch.x > 2).double().expand(-1, 3)
        return F.binary_cross_entropy(model.nodes(batch).sigmoid(), labels)

    def model():
        return Fragile(lambda x: x / x.sum(1, keepdim=True), lambda: nn.Linear(3, 3))

    assert_replayed(lambda: Training(device, model, loss), fragile_batches(device))


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda own: torch.optim.AdamW(own, eps=1e-4, amsgrad=True),
        lambda own: torch.optim.Adam(own, eps=1e-4, weight_decay=0.1, fused=True),
        lambda own: torch.optim.SGD(own, lr=0.01, momentum=0.9, weight_decay=0.1),
        lambda own: torch.optim.SGD([{"params": [next(own)], "lr": 0.1}, {"params": own}], lr=0.01),
    ],
)
def test_optimizers_are_replayed(optimizer, device):
    assert_replayed(lambda: Training(device, optimizer=optimizer), batches(device))


def test_a_scheduler_needs_no_new_recording(device):
    def between(training, number):
        if number:
            training.scheduler.step()

    statuses = assert_replayed(lambda: Scheduling(device), batches(device), between)
    assert statuses[2:] == ["replayed"] * 4


SETTINGS = types.SimpleNamespace(weight=1.0)
OFFSET = 0.0


class Options(collections.UserDict):
    factor = 1.0


@dataclasses.dataclass(slots=True)
class Slotted:
    factor: float = 1.0


def reloaded(training):
    file = io.BytesIO()
    torch.save((training.model.state_dict(), training.optimizer.state_dict()), file)
    file.seek(0)
    of_model, of_optimizer = torch.load(file)
    training.model.load_state_dict({key: value * 0.9 for key, value in of_model.items()})
    training.optimizer.load_state_dict(of_optimizer)


def with_a_new_head(training):
    head = training.model.head
    head.bias = nn.Parameter(torch.ones_like(head.bias))
    training.optimizer.add_param_group({"params": [head.bias]})


CHANGES = {
    "eval": lambda training: training.model.eval(),
    "attribute": lambda training: setattr(training.model, "scale", 2.0),
    "momentum": lambda training: setattr(training.model.norm.module, "momentum", 0.5),
    "betas": lambda training: training.optimizer.param_groups[0].update(betas=(0.5, 0.9)),
    "count": lambda training: training.optimizer.state[training.model.head.bias]["step"].zero_(),
    "global": lambda _: globals().update(OFFSET=1.0),
    "settings": lambda _: setattr(SETTINGS, "weight", 3.0),
    "mapping": lambda training: training.options.update(factor=2.0),
    "class": lambda _: setattr(Options, "factor", 2.0),
    "slot": lambda training: setattr(training.slotted, "factor", 2.0),
    "closure": lambda training: training.replace_shift(),
    "checkpoint": reloaded,
    "parameter": with_a_new_head,
    "data": lambda training: setattr(training.model.head.bias, "data", training.shift_like() + 2),
    "frozen": lambda training: training.model.head.requires_grad_(False),
    "hook": lambda training: training.model.head.register_forward_hook(lambda *own: own[2] * 2),
    "tensor's hook": lambda training: training.model.head.bias.register_hook(lambda own: own * 2),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_after_the_recording_takes_effect(name, device):
    def make():
        shift = torch.zeros(3, device=device).double()
        options, slotted = Options(factor=1.0), Slotted()

        def loss(model, batch):
            factor = SETTINGS.weight * options["factor"] * options.factor * slotted.factor
            return factor * F.mse_loss(model(batch) + shift + OFFSET, batch.y)

        def replace_shift():
            nonlocal shift
            shift = shift + 1

        training = Training(device, loss=loss)
        training.options, training.slotted = options, slotted
        training.replace_shift, training.shift_like = replace_shift, shift.clone
        return training

    def between(training, number):
        if number == 0:
            globals().update(OFFSET=0.0)
            SETTINGS.weight = Options.factor = 1.0
        if number == 3:
            CHANGES[name](training)

    assert assert_replayed(make, batches(device), between)[2] == "replayed"


def test_a_value_that_changes_in_every_step_is_named(device):
    def between(training, number):
        training.model.scale = 1 + number / 100

    calls = batches(device, 1) * 40
    assert_plain(lambda: Training(device), calls, "scale` keeps changing", between)


class Switching(Training):
    def step(self, batch):
        self.model.train()
        return super().step(batch)


def test_a_step_may_switch_to_training(device):
    statuses = assert_replayed(
        lambda: Switching(device), batches(device), lambda training, _: training.model.eval()
    )
    assert statuses[2:] == ["replayed"] * 4


def test_large_and_short_batches_run_plainly_until_they_have_come_twice(device):
    usual = batches(device, 3)
    large = Batch.from_data_list([molecule(40) for _ in range(7)] + [molecule(50)]).to(device)
    short = Batch.from_data_list([molecule() for _ in range(3)]).to(device)
    calls = [*usual, *[large, short, usual[0]] * 3]
    statuses = assert_replayed(lambda: Training(device), calls)
    replayed = [number for number, status in enumerate(statuses) if status == "replayed"]
    assert replayed == [2, 5, 8, 9, 10, 11]


def test_a_batch_whose_last_graph_is_empty_is_pooled_as_pyg_pools_it(device):
    graphs = [molecule() for _ in range(8)]
    graphs[-1] = graphs[-1].subgraph(torch.zeros(0).long())
    calls = [*batches(device, 3), Batch.from_data_list(graphs).to(device)]
    statuses = assert_trains_alike(
        lambda: Training(device, loss=lambda model, batch: model(batch).exp().mean()), calls
    )
    assert statuses[2] == "replayed" != statuses[3]


def test_a_batch_may_be_edited_before_the_step(device):
    calls = batches(device)
    for batch in calls:
        batch.noisy_y = batch.node_y + torch.randn_like(batch.node_y)
        batch.x = batch.x.flip(1)

    def loss(model, batch):
        return F.mse_loss(model.nodes(batch), batch.noisy_y)

    assert_replayed(lambda: Training(device, loss=loss), calls)


def heterogeneous():
    graph, (atoms, rings) = HeteroData(), torch.randint(2, 9, (2,)).tolist()
    graph["atom"].x, graph["ring"].x = (
        torch.randn(atoms, 4).double(),
        torch.randn(rings, 2).double(),
    )
    ends = [torch.randint(count, (atoms + 3,)) for count in (atoms, rings)]
    graph["atom", "in", "ring"].edge_index, graph.y = torch.stack(ends), torch.randn(1, 3).double()
    return graph


def test_heterogeneous_batches_are_replayed(device):
    def loss(model, batch):
        rings = model(batch.x_dict, batch.edge_index_dict)["ring"]
        return F.mse_loss(pyg.global_mean_pool(rings, batch["ring"].x_batch), batch.y)

    def model():
        return pyg.HeteroConv({("atom", "in", "ring"): pyg.SAGEConv((4, 2), 3)})

    calls = batches(device, make=heterogeneous, follow_batch=["x"])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There exist node types")
        assert_replayed(lambda: Training(device, model, loss), calls)


def full_graph(device):
    torch.manual_seed(4)
    graph = Data(
        torch.randn(50, 4).double(), torch.randint(50, (2, 200)), y=torch.randint(3, (50,))
    )
    graph.train_mask = torch.rand(50) < 0.3
    return graph.to(device)


def node_loss(model, graph):
    out = model(graph.x, graph.edge_index)
    return F.cross_entropy(out[graph.train_mask], graph.y[graph.train_mask])


@pytest.mark.parametrize("is_accelerated", [False, True])
@pytest.mark.parametrize("kind", [pyg.GCN, pyg.GAT, pyg.GraphSAGE])
@pytest.mark.parametrize("is_argument", [False, True])
def test_a_full_graph_is_replayed_and_may_be_edited(kind, is_accelerated, is_argument, device):
    graph = full_graph(device)

    def model():
        return tunedops.accelerate(kind(4, 8, 2, 3)) if is_accelerated else kind(4, 8, 2, 3)

    def loss(model, given):
        return node_loss(model, given if is_argument else graph)

    def between(_, number):
        graph.train_mask.data[:10] = number % 2
        graph.edge_index.data[:, 0] = number

    calls = [graph if is_argument else None] * 5
    assert_replayed(lambda: Training(device, model, loss), calls, between)


def test_new_tensors_of_the_same_shapes_are_copied_in(device):
    calls = [full_graph(device) for _ in range(5)]
    for number, graph in enumerate(calls):
        graph.x, graph.edge_index = graph.x + number, (graph.edge_index + number) % 50
    assert_replayed(lambda: Training(device, lambda: pyg.GCN(4, 8, 2, 3), node_loss), calls)


def test_dropout_draws_anew_in_each_replay_and_trials_draw_nothing(device):
    calls = [full_graph(device)] * 5
    assert_replayed(
        lambda: Training(device, lambda: pyg.GCN(4, 8, 2, 3, dropout=0.5), node_loss), calls
    )


@pytest.mark.parametrize("is_accelerated", [False, True])
def test_a_padded_step_with_dropout_and_autocast_learns(is_accelerated, device):
    # Under the tape, `accelerate` leaves its layers to PyG, which draws in another way.
    dropout = 0 if is_accelerated and device == "cpu" else 0.1
    model = Net(lambda: pyg.GATConv(WIDTH, WIDTH, dropout=dropout)).to(device)
    model = tunedops.accelerate(model) if is_accelerated else model
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

    @tunedops.capture
    def step(batch):
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16):
            out = F.dropout(model.nodes(batch), 0.1)
            loss = F.cross_entropy(out, batch.x[:, 0] % 3)
        loss.backward()
        optimizer.step()
        return loss

    losses = [step(batch).item() for batch in batches(device, 4) * 10]
    assert tunedops.captured(step) == "replayed"
    assert losses[-1] < losses[0] / 2


def test_what_an_import_does_is_no_part_of_the_step(device, tmp_path, monkeypatch):
    """torch and PyG import much on first use."""
    name = f"imported_late_on_{device}"
    source = "NUMBERS = iter([2])\nFACTOR = (lambda: next(NUMBERS))()\n"
    (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)

    def loss(model, batch):
        return usual_loss(model, batch) * importlib.import_module(name).FACTOR

    step = tunedops.capture(Training(device, loss=loss).step)
    for batch in batches(device, 3):
        step(batch)
    assert tunedops.captured(step) == "replayed"


Factor = typing.TypeVar("Factor")


def test_a_step_may_use_types(device):
    def loss(model, batch):
        return typing.cast(Factor, usual_loss(model, batch))

    assert_replayed(lambda: Training(device, loss=loss), batches(device, 3))


def test_a_compiled_model_is_replayed(device):
    def model():
        return torch.compile(Net(), backend="eager")

    ours, plain = Training(device, model), Training(device)
    step = tunedops.capture(ours.step)
    for batch in batches(device, 4):
        torch.testing.assert_close(step(batch), plain.step(batch))
    assert tunedops.captured(step) == "replayed"


def test_an_error_in_the_step_is_the_users_own(device):
    training = Training(device)
    step = tunedops.capture(training.step)
    with pytest.raises(AttributeError, match="no attribute 'x'"):
        step("no batch")


def test_on_a_cpu_the_step_just_runs():
    statuses = assert_trains_alike(lambda: Training("cpu"), batches("cpu", 3), tolerance=0)
    assert "GPU" in statuses[-1]


def test_the_example_of_the_guide_is_replayed(device):
    guide = (Path(__file__).parents[2] / "docs/small-graphs.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", guide, re.S)
    exec(example.replace('"cuda" if', f'"{device}" if'), scope := {})
    assert tunedops.captured(scope["step"]) == "replayed"


def test_only_functions_are_taken():
    with pytest.raises(TypeError, match="step must be a function, not a int"):
        tunedops.capture(1)
    with pytest.raises(TypeError, match=r"that tunedops\.capture returned"):
        tunedops.captured(copy.copy)


def test_under_autocast_or_a_profiler_a_call_runs_plainly(device):
    step, calls = tunedops.capture(Training(device).step), batches(device, 3)
    sys.setprofile(lambda *_: None)
    try:
        with pytest.warns(tunedops.NotCapturedWarning, match="profiler"):
            step(calls[0])
    finally:
        sys.setprofile(None)
    for batch in calls:
        step(batch)
    assert tunedops.captured(step) == "replayed"
    with torch.autocast(device), pytest.warns(tunedops.NotCapturedWarning, match="under autocast"):
        step(calls[0])


@pytest.mark.gpu
def test_a_replay_that_padding_cannot_spoil_does_not_wait_for_the_device():
    def model():
        return Fragile(torch.log, lambda: nn.Linear(3, 3))

    step, calls = tunedops.capture(Training("cuda", model).step), fragile_batches("cuda")
    for batch in calls[:3]:
        step(batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        step(calls[3])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert tunedops.captured(step) == "replayed"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("term", "reason"),
    [
        (lambda x, _: x[:, [0, 1]].sum(), "waits for the GPU"),
        (lambda x, _: x.sum() * SETTINGS.on_the_cpu, "uses a tensor on cpu"),
        (lambda x, _: torch._C._cuda_synchronize() or x.sum(), "plainly"),
    ],
)
def test_the_gpu_stays_usable_after_a_refusal(term, reason):
    SETTINGS.on_the_cpu = torch.tensor(2.0)
    assert_plain(lambda: Training("cuda", loss=plus(term)), batches("cuda", 3), reason)
    assert torch.rand(3, device="cuda").sum() > 0
    assert_replayed(lambda: Training("cuda"), batches("cuda", 3))


@pytest.mark.gpu
def test_a_batch_on_the_cpu_is_named():
    def loss(model, batch):
        return usual_loss(model, copy.copy(batch).to("cuda"))

    assert_plain(lambda: Training("cuda", loss=loss), batches("cpu", 3), "move it to cuda:0")
