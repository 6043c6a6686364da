"""Where the host is the limit: the shortcut past `propagate`, and the sum edge by edge."""

import copy
import sys

import pytest
import torch
from support.gnn import assert_same, features, step
from torch.autograd import functional
from torch.nn import Linear
from torch_geometric import nn as pyg

import tunedops
from tunedops.graphs.edges import CALLS_BEFORE_A_PLAN
from tunedops.operators import scattered

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
NODES, EDGES = 40, 300


def graph(device):
    return (NODES * torch.rand(EDGES, 2, device=device) ** 2).long().t()


def warmed(layer, *arguments):
    """PyG's own `propagate` takes the first call."""
    ours = tunedops.accelerate(copy.deepcopy(layer))
    ours(*arguments)
    return ours


def functions_called(function, *arguments):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return names


def test_pygs_propagate_runs_once_for_each_kind_of_call():
    layer, arguments = tunedops.accelerate(pyg.SAGEConv(4, 4)), (torch.ones(NODES, 4), graph("cpu"))
    assert "_check_input" in functions_called(layer, *arguments)
    assert "_check_input" not in functions_called(layer, *arguments)


CHANGES = {
    "a hook": lambda layer: layer.register_message_forward_hook(lambda _, __, out: out.sin()),
    "a hook on aggr": lambda layer: layer.aggr_module.register_forward_hook(lambda *a: a[2] * 2),
    "the flow": lambda layer: setattr(layer, "flow", "target_to_source"),
    "the aggr": lambda layer: setattr(layer, "aggr_module", pyg.MaxAggregation()),
    "the message": lambda layer: setattr(layer, "message", lambda x_j, **_: x_j.cos()),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("make", [lambda: pyg.GraphConv(4, 4), lambda: pyg.GINConv(Linear(4, 4))])
def test_a_change_after_the_first_call_is_noticed(device, make, change):
    theirs, arguments = (
        make().double().to(device),
        (features(NODES, 4, device=device), graph(device)),
    )
    ours = warmed(theirs, *arguments)
    for layer in (ours, theirs):
        CHANGES[change](layer)
    torch.testing.assert_close(step(ours, *arguments), step(theirs, *arguments))


@pytest.mark.parametrize(
    ("targets", "size"),
    [(None, (NODES, 50)), (None, (NODES, None)), (None, (None, 50)), (50, None), (50, (NODES, 50))],
)
def test_later_calls_may_have_other_sizes(device, targets, size):
    theirs, x = pyg.SAGEConv(4, 4).double().to(device), features(NODES, 4, device=device)
    ours, index = warmed(theirs, x, graph(device)), graph(device)
    pair = x, targets and features(targets, 4, device=device)
    torch.testing.assert_close(step(ours, pair, index, size), step(theirs, pair, index, size))


@pytest.mark.parametrize("size", [(NODES + 1, NODES), (NODES, NODES + 1)])
def test_a_later_call_with_a_wrong_size_is_refused(size):
    x, index = torch.ones(NODES, 4), graph("cpu")
    with pytest.raises(ValueError, match="expected size"):
        warmed(pyg.SAGEConv(4, 4), x, index)(x, index, size)


LAYERS = {
    "GCN": lambda width: pyg.GCNConv(width + 1, width),
    "GCN, cached": lambda width: pyg.GCNConv(width + 1, width, cached=True),
    "GIN": lambda width: pyg.GINConv(Linear(width + 1, 3), eps=0.3, train_eps=True),
    "GINE": lambda width: pyg.GINEConv(Linear(width + 1, 3), eps=0.3, edge_dim=2),
    "mean": lambda width: pyg.GraphConv(width + 1, 3, "mean"),
}


def problem(name, width, device):
    arguments = [features(NODES, width + 1, device=device), graph(device)]
    if name == "GINE":
        arguments.append(features(EDGES, 2, device=device))
    if name == "mean":
        arguments.append(features(EDGES, device=device))
    layer = LAYERS[name](width).to(device, torch.float64)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    return layer, arguments


@pytest.mark.parametrize("width", [1, 6, 16, 75])
@pytest.mark.parametrize("name", LAYERS)
def test_a_sum_is_pygs_on_a_small_graph_and_on_a_large_one(device, name, width, monkeypatch):
    theirs, arguments = problem(name, width, device)
    assert assert_same(theirs, *arguments) == {"": "accelerated"}
    ours = warmed(theirs, *arguments)
    torch.testing.assert_close(step(ours, *arguments), step(theirs, *arguments))
    assert "scattered_sum" in functions_called(ours, *arguments)
    monkeypatch.setitem(scattered.MOST_NUMBERS, device, 0)
    torch.testing.assert_close(step(ours, *arguments), step(theirs, *arguments))
    assert "scattered_sum" not in functions_called(ours, *arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("name", LAYERS)
def test_a_small_sum_never_waits_for_the_device(name):
    theirs, arguments = problem(name, 4, "cuda")
    ours = warmed(theirs, *arguments)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(CALLS_BEFORE_A_PLAN + 1):
            found = step(ours, *arguments)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(found, step(theirs, *arguments))


@pytest.mark.parametrize("name", LAYERS)
def test_a_small_sum_has_second_derivatives_and_batched_gradients(device, name):
    theirs, (x, *rest) = problem(name, 4, device)

    def derivatives(layer):
        (first,) = torch.autograd.grad(layer(x, *rest).square().sum(), x, create_graph=True)
        second = torch.autograd.grad(first.square().sum(), [x, *layer.parameters()])
        return second, functional.jacobian(lambda x: layer(x, *rest)[0], x, vectorize=True)

    torch.testing.assert_close(derivatives(warmed(theirs, x, *rest)), derivatives(theirs))


def test_indices_that_change_before_the_backward_pass_are_refused(device):
    layer, (x, index) = problem("GIN", 4, device)
    out = tunedops.accelerate(layer)(x, index)
    index.zero_()
    with pytest.raises(RuntimeError, match="changed in place"):
        out.sum().backward()


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_small_sum_is_kept_in_at_least_float32(device, dtype, reduce):
    index = torch.zeros(2, 3000, dtype=torch.int64, device=device)
    dense = torch.full((1, 21), 2.0, dtype=dtype, device=device, requires_grad=True)
    values = torch.full((3000,), 0.5, dtype=dtype, device=device, requires_grad=True)
    out = tunedops.matmul(index, dense, values, reduce=reduce)
    of_dense, of_values = torch.autograd.grad(out.sum(), [dense, values])
    share = 1 if reduce == "sum" else 1 / 3000
    for found, expected in [(out, 3000), (of_dense, 1500), (of_values, 42)]:
        expected = torch.full_like(found, expected * share)
        torch.testing.assert_close(found, expected, rtol=1e-2, atol=0)
