"""`accelerate` and our own layers, against PyG itself."""

import copy
import inspect
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.gnn import assert_same, step
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg

import tunedops

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
either, aggrs = st.booleans(), st.sampled_from(["add", "mean", "max", "min"])
OPTIONS = {
    "GCNConv": st.builds(
        dict.__or__,
        st.fixed_dictionaries(dict.fromkeys(["improved", "cached", "bias"], either)),
        st.sampled_from([{}, {"add_self_loops": False}, {"normalize": False}]),
    ),
    "GINConv": st.fixed_dictionaries({"aggr": aggrs, "train_eps": either, "eps": st.just(0.3)}),
    "SAGEConv": st.fixed_dictionaries(
        {"aggr": aggrs} | dict.fromkeys(["normalize", "root_weight", "project", "bias"], either)
    ),
    "GATConv": st.fixed_dictionaries(
        {"heads": st.integers(1, 3), "dropout": st.sampled_from([0, 0.5])}
        | dict.fromkeys(["concat", "add_self_loops", "bias", "residual"], either)
    ),
}


def problem(nodes=30, device="cpu"):
    torch.manual_seed(1)
    x, index = torch.randn(nodes, 6), torch.randint(nodes, (2, 4 * nodes))
    return x.to(device).requires_grad_(), index.to(device)


@pytest.mark.parametrize("kind", OPTIONS)
@given(data=st.data(), sources=st.integers(1, 9), edges=st.integers(0, 30), seed=st.integers(0, 99))
def test_outputs_gradients_and_state_are_pygs(device, kind, data, sources, edges, seed):
    torch.manual_seed(seed)
    options, named = data.draw(OPTIONS[kind]), {}
    if device == "cuda":
        options.pop("dropout", None)  # there the mask is not PyG's
    inputs = "one" if kind == "GCNConv" else data.draw(st.sampled_from(["one", "pair", "size"]))
    targets = sources if inputs == "one" else data.draw(st.integers(1, 9))
    widths = (5, 3) if inputs == "pair" and kind != "GINConv" and seed % 2 else (5, 5)
    x = tuple(
        torch.randn(count, width, dtype=torch.float64, device=device).relu().requires_grad_()
        for count, width in zip((sources, targets), widths, strict=True)
    )
    index = torch.stack([torch.randint(count, (edges,)) for count in (sources, targets)]).to(device)
    arguments = [{"one": x[0], "pair": x, "size": (x[0], None)}[inputs], index]
    if inputs == "size":
        named["size"] = (sources, targets)
    if kind == "GCNConv" and seed % 2:
        # Of a node's several loops, PyG gives each the gradient of the last.
        arguments[1] = index = index.unique(dim=1)
        arguments.append(torch.rand(index.shape[1]).to(x[0]).requires_grad_())

    def make(library):
        first = (
            [torch.nn.Linear(5, 4)] if kind == "GINConv" else [widths if widths[1] < 5 else 5, 7]
        )
        return getattr(library, kind)(*first, **options).to(device, torch.float64)

    theirs, ours = make(pyg), make(tunedops.nn)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    accelerated = tunedops.accelerate(copy.deepcopy(theirs))
    expected = step(theirs, *arguments, **named)
    for layer in (accelerated, ours):
        assert list(layer.state_dict()) == list(theirs.state_dict())
        torch.testing.assert_close(step(layer, *arguments, **named), expected)
    assert tunedops.accelerated(accelerated) == {"": "accelerated"}
    if inputs == "one" and not options.get("dropout"):
        ours._cache = None
        arguments[1] = tunedops.nn.Graph(index, sources)
        torch.testing.assert_close(step(ours, *arguments), expected)


MODELS = {"GCN": {}, "GIN": {}, "GraphSAGE": {"aggr": "max"}, "GAT": {"heads": 2}}


def pair_of(name, device):
    theirs = getattr(pyg, name)(6, 8, num_layers=2, **MODELS[name]).to(device)
    return tunedops.accelerate(copy.deepcopy(theirs)), theirs


@pytest.mark.parametrize("name", MODELS)
def test_a_model_stays_itself_through_copies_and_autocast(device, name):
    (ours, theirs), (x, index) = pair_of(name, device), problem(device=device)
    assert repr(ours) == repr(theirs)
    signatures = (inspect.signature(model.convs[0].forward) for model in (ours, theirs))
    assert len({tuple(signature.parameters) for signature in signatures}) == 1
    for model in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        found = step(model, x, EdgeIndex(index, sparse_size=(30, 30)))
        torch.testing.assert_close(found, step(theirs, x, index), rtol=1e-4, atol=1e-4)
        assert tunedops.accelerated(model) == dict.fromkeys(["convs.0", "convs.1"], "accelerated")
    with torch.autocast(device, torch.bfloat16):
        torch.testing.assert_close(ours(x, index), theirs(x, index), rtol=0.05, atol=0.05)


def test_an_optimizer_made_before_trains_the_accelerated_model():
    (x, index), model = problem(), pyg.GAT(-1, 8, num_layers=2)
    model(x, index)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    before = tunedops.accelerate(model)(x, index).square().mean()
    before.backward()
    optimizer.step()
    assert model(x, index).square().mean() < before


@pytest.mark.parametrize("name", MODELS)
def test_a_model_compiles_whole_for_graphs_of_any_size(device, name):
    torch.compiler.reset()
    ours, theirs = pair_of(name, device)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
        for nodes in (30, 17):
            found, expected = (step(model, *problem(nodes, device)) for model in (compiled, theirs))
            torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("make", "arguments", "words"),
    [
        (lambda: pyg.SAGEConv(6, 3, aggr="std"), None, "its aggr, std"),
        (lambda: pyg.GATConv(6, 3, flow="target_to_source"), None, "target_to_source"),
        (
            lambda: pyg.GATv2Conv(6, 3, edge_dim=6),
            lambda x, i: (x, i, x[i[0]].detach()),
            "edge features",
        ),
        (lambda: pyg.GATConv(6, 3), lambda x, i: (x, i, None, None, True), "weights are asked"),
        (lambda: pyg.GCNConv(6, 3), lambda x, i: (x.expand(2, 30, 6), i), "accelerated"),
        (lambda: pyg.SAGEConv(6, 3, "max"), lambda x, i: (x, as_matrix(i)), "tied extremes"),
    ],
)
def test_each_layer_tells_what_was_left_to_pyg(make, arguments, words):
    x, index = problem()
    given = arguments(x.double(), index) if arguments else (x.double(), index)
    assert words in assert_same(make().double(), *given)[""]


def as_matrix(index):
    ones = torch.ones(index.shape[1], dtype=torch.float64)
    return torch.sparse_coo_tensor(index, ones, (30, 30)).to_sparse_csr()
