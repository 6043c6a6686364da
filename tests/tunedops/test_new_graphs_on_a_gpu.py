"""Bare indices on a GPU: no wait while they are new, and a plan once they keep coming back."""

import copy
import functools
import subprocess
import sys

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg

import tunedops
from tunedops.backends import nvrtc, teams
from tunedops.graphs import edges, recent

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.usefixtures("no_graph_is_small"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]
LAYERS = {
    "gcn": lambda: pyg.GCNConv(24, 24),
    "mean": lambda: pyg.SAGEConv(24, 24),
    "max": lambda: pyg.SAGEConv(24, 24, aggr="max"),
    "sum": lambda: pyg.GraphConv(24, 24),
    "gatv2": lambda: pyg.GATv2Conv(24, 32, heads=2),
    "transformer": lambda: pyg.TransformerConv(24, 32, heads=2),
    "gat": lambda: pyg.GATConv(24, 6, heads=4),
}


def problem(name, seed=0):
    """Its hubs take many pieces, and it has loops and duplicates."""
    torch.manual_seed(seed)
    tunedops.clear_cache()
    theirs = LAYERS[name]().to("cuda", torch.float64)
    x = torch.randn(900, 24, device="cuda", dtype=torch.float64, requires_grad=True)
    index = (900 * torch.rand(2, 30_000, device="cuda") ** 4).long()
    return tunedops.accelerate(copy.deepcopy(theirs)), theirs, x, index


def step(layer, x, index):
    out = layer(x, index)
    return out.detach(), torch.autograd.grad(out, x, out.detach().sin())[0]


@pytest.mark.parametrize("name", LAYERS)
def test_a_new_graph_does_not_wait_for_the_device(name):
    ours, theirs, x, index = problem(name)
    step(ours, x, index)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = step(ours, x, index.flip(0))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(found, step(theirs, x, index.flip(0)))


@pytest.mark.parametrize("name", LAYERS)
def test_a_graph_that_keeps_coming_back_is_planned_and_a_hidden_edit_is_noticed(name):
    ours, theirs, x, index = problem(name)
    for _ in range(edges.CALLS_BEFORE_A_PLAN):
        step(ours, x, index)
    assert not recent._graphs
    torch.testing.assert_close(step(ours, x, index), step(theirs, x, index))
    assert recent._graphs
    index.data[0] = index[0].roll(1)  # which leaves the version counter as it is
    torch.testing.assert_close(step(ours, x, index), step(theirs, x, index))


@pytest.mark.parametrize("name", ["gatv2", "transformer", "wide"])
def test_a_large_matrix_is_gathered_from_head_after_head(name, monkeypatch):
    monkeypatch.setattr(teams, "_L2_BYTES", 0)
    monkeypatch.setattr(teams, "_SMALL_GRAPH", 0)
    ours, theirs, x, index = problem(name if name in LAYERS else "sum")
    if name not in LAYERS:
        weights, x = torch.rand(30_000).to(x), torch.randn(900, 128).to(x).requires_grad_()
        layers = [pyg.SimpleConv("mean") for _ in range(2)]
        tunedops.accelerate(layers[0])
        ours, theirs = (functools.partial(layer, edge_weight=weights) for layer in layers)
    torch.testing.assert_close(step(ours, x, index), step(theirs, x, index))


def test_dropouts_mask_stays_when_a_checkpoint_meets_the_plan():
    _, _, x, index = problem("gat")
    layer = tunedops.accelerate(pyg.GATConv(24, 6, heads=4, dropout=0.5).to(x))
    found = []
    for _ in range(edges.CALLS_BEFORE_A_PLAN):  # the first call is alone, so a pair straddles it
        torch.manual_seed(0)
        found.append(
            step(
                functools.partial(checkpoint, layer, use_reentrant=False) if found else layer,
                x,
                index,
            )
        )
        torch.testing.assert_close(found[-1], found[0])
    assert recent._graphs


def test_a_buffer_that_is_refilled_in_inference_mode_is_never_planned():
    ours, theirs, x, index = problem("max")
    with torch.inference_mode():
        buffer = index.clone()
        for turn in range(edges.CALLS_BEFORE_A_PLAN + 1):
            out = ours(x, buffer.copy_(index.roll(turn)))
        torch.testing.assert_close(out, theirs(x, buffer))
    assert not recent._graphs


def test_indices_may_be_overwritten_before_the_backward_pass():
    ours, theirs, x, index = problem("gat")
    expected, out = step(theirs, x, index), ours(x, index)
    index.zero_()
    torch.testing.assert_close(torch.autograd.grad(out, x, out.detach().sin())[0], expected[1])


def test_deterministic_algorithms_repeat_the_bits():
    _, _, x, index = problem("gat")

    def everything(x, index):
        dense = x.view(900, 4, 6)
        parts = [tunedops.matmul(index, dense, reduce=how) for how in ("sum", "mean", "max")]
        return sum(parts, tunedops.attention(index, dense[..., 0], dense[..., 1], dense))

    torch.use_deterministic_algorithms(True)
    try:
        runs = [step(everything, x, tunedops.clear_cache() or index) for _ in range(3)]
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(torch.equal(a, b) for run in runs for a, b in zip(run, runs[0], strict=True))


def test_a_cuda_graph_follows_the_indices_that_it_is_given():
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        ours, theirs, x, index = problem("gat")
        for _ in range(edges.CALLS_BEFORE_A_PLAN + 1):
            step(ours, x, index)
        with torch.cuda.graph(graph, stream=stream):
            found = step(ours, x, index)
        index.copy_(index.flip(0))
        graph.replay()
        torch.testing.assert_close(found, step(theirs, x, index))


@pytest.mark.parametrize("compiled", [False, True])
def test_both_passes_drop_the_same_weights(compiled):
    _, _, x, index = problem("gat")
    layer = tunedops.nn.GATConv(24, 6, heads=4, dropout=0.5, bias=False).to(x)
    with torch.no_grad():
        layer.att_src.zero_(), layer.att_dst.zero_()  # which leaves it linear in x
    torch.compiler.reset()
    function = torch.compile(layer, backend="aot_eager", fullgraph=True) if compiled else layer
    for call in range(edges.CALLS_BEFORE_A_PLAN + 2):
        if call == 1:
            tunedops.matmul(index, x)  # so that the plan would come between two passes
        out, gradient = step(function, x, index)
        torch.testing.assert_close((out * out.sin()).sum(), (x.detach() * gradient).sum())
    assert not torch.equal(out, function(x, index))


def test_an_index_past_the_last_node_stops_the_device_and_says_why():
    code = (
        "import torch, tunedops; index = torch.tensor([[0], [3]]).cuda();"
        " print(tunedops.matmul(index, torch.ones(3, 4).cuda()))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode and "past the last node" in done.stdout + done.stderr


def test_the_ptx_for_an_older_architecture_runs(monkeypatch):
    monkeypatch.setattr(nvrtc.Compiler, "_architectures", lambda _: [75])
    index = torch.tensor([[0, 1], [2, 2]], device="cuda")
    dense = torch.arange(3 * 7 * 94.0, device="cuda").view(3, 7, 94).half()  # a shape of its own
    assert torch.equal(tunedops.matmul(index, dense, reduce="max")[2], dense[1])
