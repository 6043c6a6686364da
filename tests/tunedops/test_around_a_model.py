"""What works with a PyG model works after `accelerate`, with PyG's answer."""

import copy
import gc
import io
import pickle
import pickletools
import weakref
from pathlib import Path

import pytest
import torch
from support.gnn import assert_same, features, step
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad, functional
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint
from torch_geometric import explain
from torch_geometric import nn as pyg

import tunedops
from tunedops.graphs import inputs
from tunedops.graphs.edges import CALLS_BEFORE_A_PLAN

pytestmark = [
    pytest.mark.filterwarnings(
        "ignore::DeprecationWarning", "ignore::UserWarning", "ignore::torch.jit.TracerWarning"
    ),
    pytest.mark.usefixtures("no_graph_is_small"),
]
STORED = Path(__file__).parents[1] / "compatibility"


class Model(torch.nn.Module):
    """A layer for each of the kernels."""

    def __init__(self):
        super().__init__()
        self.gcn, self.mean = pyg.GCNConv(4, 6), pyg.SAGEConv(6, 4)
        self.max, self.gine = pyg.GraphConv(4, 4, "max"), pyg.GINEConv(torch.nn.Linear(4, 4))
        self.gat = pyg.GATConv(4, 2, heads=2, edge_dim=4)
        self.gatv2, self.transformer = (
            pyg.GATv2Conv(4, 2, heads=2),
            pyg.TransformerConv(4, 2, heads=2),
        )

    def forward(self, x, index):
        of_edges = x[index[1]].cos()
        x = self.max(self.mean(self.gcn(x, index), index), index).tanh()
        x = self.gat(self.gine(x, index, of_edges).tanh(), index, of_edges)
        return self.transformer(self.gatv2(x, index), index)


class Scriptable(Model):
    def forward(self, x, index):
        return self.transformer(self.max(self.mean(self.gcn(x, index), index), index), index)


def problem(device="cpu"):
    index = torch.randint(9, (2, 40)).unique(dim=1).to(device)
    return Model().to(device, torch.float64), features(9, 4, device=device), index


def tangent(model, x, index):
    with torch.no_grad(), forward_ad.dual_level():
        return forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.sin()), index)).tangent


def checkpointed(model, x, index):
    index = index.clone()
    for _ in range(CALLS_BEFORE_A_PLAN + 2):
        checkpoint(model, x, index, use_reentrant=False).sum().backward()
    return [parameter.grad for parameter in model.parameters()]


def fake(model, x, index):
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        return model.mean(mode.from_tensor(x).repeat(1, 2)[:, :6], mode.from_tensor(index)).shape


def hooked(model, x, index):
    model.mean.aggr_module.register_forward_hook(lambda _, __, out: 2 * out)
    model.gat.aggr_module.register_full_backward_pre_hook(lambda _, grad: (3 * grad[0],))
    model.gatv2.register_edge_update_forward_hook(lambda _, __, weights: weights**2)
    model.gcn.lin.register_forward_hook(lambda _, __, out: out.tanh())
    model.max.message = lambda x_j, edge_weight: x_j.sin()
    return step(model, x, index)


def scripted(model, x, index):
    """PyG cannot script its own GAT."""
    del model.gat, model.gatv2
    model.__class__ = Scriptable
    return torch.jit.script(model)(x, index)


def second_derivative(model, x, index):
    (first,) = torch.autograd.grad(model(x, index).square().sum(), x, create_graph=True)
    return torch.autograd.grad(
        first.square().sum(), list(model.parameters()), materialize_grads=True
    )


def compiled(model, x, index, inner=lambda model, *given: model(*given)):
    torch.compiler.reset()
    out = torch.compile(inner, backend="aot_eager")(model, x, index)
    return out, torch.autograd.grad(out.square().sum(), [x, *model.parameters()])


USES = {
    "forward mode": tangent,
    "checkpoint": checkpointed,
    "fake tensors": fake,
    "hooks": hooked,
    "second derivative": second_derivative,
    "compile": compiled,
    "jit.script": scripted,
    "jit.trace": lambda model, x, index: torch.jit.trace(model, (x, index))(x.sin(), index),
    "make_fx": lambda model, x, i: make_fx(lambda a, b: model(a, b))(x, i)(x.sin(), i),
    "jacobian": lambda model, x, i: functional.jacobian(lambda a: model(a, i), x, vectorize=True),
    "func.jvp": lambda model, x, i: torch.func.jvp(lambda a: model(a, i), (x,), (x.sin(),))[1],
    "pickle": lambda model, x, index: step(pickle.loads(pickle.dumps(model)), x, index),
}


@pytest.mark.parametrize("use", USES)
def test_a_use_of_the_model(device, use):
    theirs, x, index = problem(device)
    ours = tunedops.accelerate(copy.deepcopy(theirs))
    torch.testing.assert_close(USES[use](ours, x, index), USES[use](theirs, x, index))
    if use in ("checkpoint", "compile", "second derivative"):
        assert set(tunedops.accelerated(ours).values()) == {"accelerated"}


@pytest.mark.parametrize("in_a_checkpoint", [False, True])
def test_it_compiles_whole_where_pyg_cannot(device, in_a_checkpoint):
    theirs, x, index = problem(device)
    ours = tunedops.accelerate(copy.deepcopy(theirs))

    def forward(x, index):
        return (
            checkpoint(ours, x, index, use_reentrant=False) if in_a_checkpoint else ours(x, index)
        )

    torch.compiler.reset()
    outs = torch.compile(forward, backend="aot_eager", fullgraph=True)(x, index), theirs(x, index)
    torch.testing.assert_close(*((out, torch.autograd.grad(out.square().sum(), x)) for out in outs))
    assert set(tunedops.accelerated(ours).values()) == {"accelerated"}


def test_a_compiled_model_takes_an_adj_t(device):
    theirs, x, index = problem(device)
    layers = torch.nn.ModuleList([theirs.gcn, theirs.mean, theirs.gatv2])
    adj_t = torch.sparse_coo_tensor(
        index, torch.ones_like(index[0]).double(), (9, 9)
    ).to_sparse_csr()

    def forward(layers, x, adj_t):
        for layer in layers:
            x = layer(x, adj_t)
        return x

    ours = tunedops.accelerate(copy.deepcopy(layers))
    torch.testing.assert_close(compiled(ours, x, adj_t, forward)[0], forward(layers, x, adj_t))
    assert set(tunedops.accelerated(ours).values()) == {"accelerated"}


@pytest.mark.parametrize("explained_first", [False, True])
def test_the_kernels_serve_again_after_an_explainer(explained_first):
    _, x, index = problem()
    theirs = pyg.GraphSAGE(4, 4, 2).double()
    ours = copy.deepcopy(theirs)

    def mask(model):
        torch.manual_seed(0)
        config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
        explainer = explain.Explainer(
            model, explain.GNNExplainer(2), "model", config, None, "object"
        )
        return explainer(x.detach(), index).edge_mask

    if explained_first:
        mask(ours)
    torch.testing.assert_close(mask(tunedops.accelerate(ours)), mask(theirs))
    torch.testing.assert_close(ours(x, index), theirs(x, index))
    assert set(tunedops.accelerated(ours).values()) == {"accelerated"}


@pytest.mark.parametrize("aggr", ["max", "min"])
def test_a_nan_reaches_the_gradient_of_an_extreme(device, aggr):
    _, x, index = problem(device)
    with torch.no_grad():
        x[index[0, 0], 1] = torch.nan
    ours, theirs = tunedops.accelerate(pyg.SimpleConv(aggr)), pyg.SimpleConv(aggr)
    found, expected = (torch.autograd.grad(layer(x, index).sum(), x)[0] for layer in (ours, theirs))
    assert expected.isnan().any()
    torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize("kind", [pyg.GATConv, pyg.GATv2Conv, pyg.TransformerConv, pyg.GCNConv])
def test_a_lazy_layer_draws_pygs_weights(kind):
    options = {"residual": True} if "GAT" in kind.__name__ else {}
    assert assert_same(kind(-1, 7, **options).double(), *problem()[1:]) == {"": "accelerated"}


def test_a_cache_serves_after_cached_is_switched_off():
    (_, x, index), theirs = problem(), pyg.GCNConv(4, 7, cached=True).double()
    ours = tunedops.accelerate(copy.deepcopy(theirs))
    for layer in (ours, theirs):
        layer(x, index)
        layer.cached = False
    torch.testing.assert_close(ours(x, index.flip(0)), theirs(x, index.flip(0)))


FUNCTIONS = {
    "spmm": lambda x, index, plan: tunedops.spmm(plan, x.flatten()[index[0]], x),
    "matmul": lambda x, index, plan: tunedops.matmul(index, x, reduce="mean"),
    "attention": lambda x, index, plan: tunedops.attention(index, x[:, :1], x[:, 1:2], x[:, None]),
    "distance": lambda x, index, plan: tunedops.distance(x, x.flip(0) + 1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_traced_and_vectorised_and_refuses_a_tangent(device, name):
    _, x, index = problem(device)
    plan = tunedops.plan(index[1], index[0], (9, 9))

    def function(x, _=None):
        return FUNCTIONS[name](x, index, plan)

    with pytest.raises(NotImplementedError, match="forward-mode"):
        tangent(function, x, index)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        shape = function(mode.from_tensor(x)).shape
    assert shape == function(x).shape
    torch.testing.assert_close(make_fx(lambda a: function(a))(x)(x.sin()), function(x.sin()))
    torch.testing.assert_close(
        *(functional.jacobian(function, x, vectorize=v) for v in (True, False))
    )


def test_a_graph_goes_with_its_tensors(device):
    model, x, index = problem(device)
    twin = index.clone()
    tunedops.clear_cache()  # other tests' tensors hold the same indices
    tunedops.accelerate(model)
    for _ in range(CALLS_BEFORE_A_PLAN + 1):
        model(x, index), model(x, twin)
    edges = weakref.ref(inputs.edges_from_index(index, 9, 9))
    gc.disable()  # it must not wait for a collection
    try:
        del index
        assert edges()
        del twin
        assert not edges()
    finally:
        gc.enable()


def test_a_pickle_names_nothing_private():
    model, x, index = problem()
    plan = tunedops.plan(index[1], index[0], (9, 9)).with_options(prefetch=4).transposed()
    things = [
        tunedops.accelerate(model),
        plan,
        plan.explain(4),
        plan.profile,
        tunedops.nn.Graph(index, 9),
    ]
    model(x, index)
    data = pickle.dumps(things)
    names = {text for _, text, _ in pickletools.genops(data) if "tunedops" in str(text)[:10]}
    assert names == {"tunedops", "tunedops.nn", "tunedops.saved"}
    loaded = pickle.loads(data)[1]
    assert loaded.profile == plan.profile and loaded.explain(4) == plan.explain(4)


@pytest.mark.parametrize("release", ["982f8ae", "853e830"])
def test_what_a_release_saved_loads_and_saves_again(release):
    saved = torch.load(STORED / release / "tunedops/saved.pt", weights_only=False)
    for _ in range(2):
        x, index, plan = saved["x"], saved["index"], saved["plan"]
        torch.testing.assert_close(tunedops.spmm(plan, None, x), saved["product"])
        assert plan.explain(4).config == saved["decision"].config and saved["trials"][0].seconds
        torch.testing.assert_close(saved["own"](x, saved["graph"]), saved["own_out"])
        for layer, out in zip(saved["layers"], saved["outs"], strict=True):
            torch.testing.assert_close(layer(x, index), out)
            assert tunedops.accelerated(layer) == {"": "accelerated"}
        torch.save(saved, file := io.BytesIO())
        saved = torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def test_what_982f8ae_exported_runs():
    saved = torch.load(STORED / "982f8ae/tunedops/saved.pt", weights_only=False)
    program = torch.export.load(STORED / "982f8ae/tunedops/exported.pt2").module()
    torch.testing.assert_close(program(saved["x"], saved["index"]), saved["exported_out"])


@pytest.mark.gpu
@pytest.mark.parametrize("how", ["reduce-overhead", "make_graphed_callables", "deterministic"])
def test_a_model_runs_as_a_cuda_graph_on_new_inputs(how):
    theirs, x, index = problem("cuda")
    ours = tunedops.accelerate(copy.deepcopy(theirs))
    torch.compiler.reset()
    skips = torch._dynamo.utils.counters["inductor"]
    skips.clear()
    if how == "reduce-overhead":
        graphed = torch.compile(ours, mode=how, fullgraph=True)
    else:
        torch.use_deterministic_algorithms(how == "deterministic", warn_only=True)
        try:
            graphed = torch.cuda.make_graphed_callables(
                ours, (x.detach().clone().requires_grad_(), index.clone())
            )
        finally:
            torch.use_deterministic_algorithms(False)
    for _ in range(CALLS_BEFORE_A_PLAN + 2):
        x, index = features(9, 4, device="cuda"), torch.randperm(9, device="cuda")[index]
        outs = graphed(x, index), theirs(x, index)
        torch.testing.assert_close(
            *((out, torch.autograd.grad(out.square().sum(), x)) for out in outs)
        )
    assert not skips["cudagraph_skips"]
