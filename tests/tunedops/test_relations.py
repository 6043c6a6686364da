"""Layers with relations, with seeded options and graphs, against PyG.

It can be run on each PyG from 2.3, though an old `to_hetero` needs a torch of its time.
"""

import copy
import pickle
import random

import pytest
import torch
import torch_geometric
from support.gnn import assert_same, features, float64_by_default, leaves_of, step
from torch.autograd import functional
from torch_geometric import nn as pyg
from torch_geometric.explain.algorithm.utils import clear_masks, set_hetero_masks

import tunedops
from tunedops.layers import hgt, relational
from tunedops.layers.relational import Method
from tunedops.operators import scattered

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
needs_hgt = pytest.mark.skipif(not hgt.IS_KNOWN_RELEASE, reason="PyG 2.3 has another HGTConv")
SEEDS = range(18)


@pytest.fixture(autouse=True)
def _float64():
    with float64_by_default():
        yield


@pytest.fixture(params=["slots of a small graph", "slots", "segments"])
def method(request, monkeypatch):
    """The tests' graphs would all get the same."""
    if request.param == "slots":
        monkeypatch.setattr(scattered, "MOST_NUMBERS", {"cpu": 0, "cuda": 0})

    def choose(slots, edges, x, how):
        if request.param == "segments" and how in ("sum", "mean"):
            return Method.SEGMENTS
        return Method.SLOTS

    monkeypatch.setattr(relational, "choose_method", choose)


def seeded(seed):
    random.seed(seed)
    torch.manual_seed(seed)


def either():
    return random.random() < 0.5


def skewed(count, edges, device):
    return (count * torch.rand(edges) ** 2).long().to(device)


def random_edges(sources, targets, edges, device):
    """With repeated edges and hubs, and half of the time with other strides."""
    ends = [skewed(sources, edges, device), skewed(targets, edges, device)]
    return torch.stack(ends) if either() else torch.stack(ends, 1).t()


def randomised(model, device):
    for parameter in model.parameters():  # a bias of 0 would hide its own mistakes
        torch.nn.init.normal_(parameter, std=0.3)
    return model.to(device)


def assert_all_accelerated(statuses):
    assert set(statuses.values()) == {"accelerated"}, statuses


def rgcn_problem(kind, device):
    relations, edges = random.choice([1, 3, 40]), random.choice([1, 30, 700])
    inputs, outputs = random.choice([(2, 2), (6, 14), (16, 32), (70, 134)])
    sources = targets = random.randint(1, 60)
    aggrs = ["add", "mean"] if kind is pyg.FastRGCNConv else ["add", "mean", "mean", "max", "min"]
    options = {"aggr": random.choice(aggrs), "root_weight": either(), "bias": either()}
    options |= random.choice([{}, {"num_bases": 3}, {"num_blocks": 2}])
    form = random.choice(["one", "one", "pair", "other flow", "none"])
    x = features(sources, inputs, device=device)
    if form == "pair":
        targets = random.randint(1, 60)
        x, inputs = (x, features(targets, 5, device=device)), (inputs, 5)
    elif form == "other flow":
        options["flow"] = "target_to_source"
    elif form == "none" and "num_blocks" not in options and options["aggr"] in ("add", "mean"):
        x, inputs = None, sources
    layer = randomised(kind(inputs, outputs, relations, **options), device)
    return layer, x, random_edges(sources, targets, edges, device), skewed(relations, edges, device)


@pytest.mark.parametrize("kind", [pyg.RGCNConv, pyg.FastRGCNConv])
def test_rgcn(device, method, kind):
    for seed in SEEDS:
        seeded(seed)
        assert_all_accelerated(assert_same(*rgcn_problem(kind, device)))


def typed_graph(device, nodes=20, edges=90, relations=5, width=6):
    index, types = random_edges(nodes, nodes, edges, device), skewed(relations, edges, device)
    return features(nodes, width, device=device), index, types


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_relations_that_span_many_threads_chunks(device, method, dtype):
    x, index, types = typed_graph(device, nodes=3000, edges=40_000, relations=7, width=20)
    theirs = pyg.RGCNConv(20, 83, 9).to(device)
    ours = tunedops.accelerate(copy.deepcopy(theirs)).to(dtype)
    found = step(ours, x.detach().to(dtype).requires_grad_(), index, types)
    tolerance = 1e-3 if dtype == torch.float32 else 1e-8
    torch.testing.assert_close(
        found, step(theirs, x, index, types), rtol=tolerance, atol=tolerance, check_dtype=False
    )


@pytest.mark.parametrize("method", ["segments"], indirect=True)
def test_on_a_cpu_the_bits_do_not_depend_on_the_threads(method):
    arguments = typed_graph("cpu", nodes=3000, edges=40_000)
    layer, usual = tunedops.accelerate(pyg.RGCNConv(6, 8, 5, root_weight=False, bias=False)), []
    threads = torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            usual.append(step(layer, *arguments))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*usual, rtol=0, atol=0)


def test_rgcn_without_edges(device, method):
    x, index, types = typed_graph(device, edges=0)
    assert_all_accelerated(assert_same(pyg.FastRGCNConv(6, 4, 5).to(device), x, index, types))


def test_rgcn_notices_edge_types_that_were_changed_in_place(device, method):
    theirs, (x, index, types) = pyg.RGCNConv(6, 4, 5).to(device), typed_graph(device)
    ours = tunedops.accelerate(copy.deepcopy(theirs))
    with torch.inference_mode():
        ours(x, index, types)
    for _ in range(2):
        torch.testing.assert_close(step(ours, x, index, types), step(theirs, x, index, types))
        types.data.copy_(types.roll(1))


@pytest.mark.parametrize("bad", [-1, 20])
@pytest.mark.parametrize("where", ["source", "target", "type"])
@pytest.mark.parametrize("has_features", [True, False])
def test_rgcn_refuses_an_index_out_of_range(method, where, bad, has_features):
    x, index, types = typed_graph("cpu", width=20)
    {"source": index[0], "target": index[1], "type": types}[where][3] = bad
    with pytest.raises(IndexError):
        tunedops.accelerate(pyg.RGCNConv(20, 4, 5))(x if has_features else None, index, types)


@pytest.mark.parametrize("kind", [pyg.RGCNConv, pyg.FastRGCNConv])
def test_rgcn_compiles_whole(device, method, kind):
    theirs, arguments = kind(6, 4, 5).to(device), typed_graph(device)
    torch.compiler.reset()
    ours = tunedops.accelerate(copy.deepcopy(theirs))
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(step(compiled, *arguments), step(theirs, *arguments))
    assert_all_accelerated(tunedops.accelerated(ours))


def test_rgcn_says_why_pyg_loops(monkeypatch):
    x, index, types = typed_graph("cpu")
    monkeypatch.setattr(relational, "_MOST_NUMBERS_ON_A_CPU", 0)
    status = assert_same(pyg.RGCNConv(6, 4, 5, aggr="max"), x, index, types)[""]
    assert "its loop over the relations is left to PyG" in status and "too much memory" in status
    status = assert_same(pyg.FastRGCNConv(20, 4, 5), torch.randperm(20), index, types)[""]
    assert "no dense tensor of floats" in status

    class Doubled(pyg.RGCNConv):
        def message(self, x_j, edge_type_ptr):
            return 2 * x_j

    assert_all_accelerated(assert_same(Doubled(6, 4, 5), x, index, types))
    hooked = pyg.FastRGCNConv(6, 4, 5)
    hooked.register_message_forward_hook(lambda _, __, out: out.sin())
    assert "hooks" in assert_same(hooked, x, index, types)[""]


def test_with_pyg_lib_a_mean_is_left_to_pyg_which_may_take_it_over_all_relations(monkeypatch):
    if not hasattr(torch_geometric, "backend"):
        pytest.skip("PyG 2.3 would call pyg-lib")
    monkeypatch.setattr(torch_geometric.typing, "WITH_SEGMM", True)
    monkeypatch.setattr(torch_geometric.backend, "use_segment_matmul_heuristic", lambda **_: False)
    layer, arguments = pyg.RGCNConv(6, 4, 5), typed_graph("cpu")
    assert "use_segment_matmul = False" in assert_same(layer, *arguments)[""]
    monkeypatch.setattr(torch_geometric.backend, "use_segment_matmul", False)
    assert_all_accelerated(assert_same(layer, *arguments))


def hetero_graph(device, widths=(6,), kinds=3, relations=8, edge_counts=(0, 5, 90, 90)):
    """Every kind of node is a target."""
    names = [f"kind{number}" for number in range(kinds)]
    x = {n: features(random.randint(1, 25), random.choice(widths), device=device) for n in names}
    edges = {}
    for number in range(relations):
        source, target = random.choice(names), names[number % kinds]
        counts = len(x[source]), len(x[target]), random.choice(edge_counts)
        edges[source, f"to{number}", target] = random_edges(*counts, device)
    return x, edges


def metadata(x, edges):
    return list(x), list(edges)


@needs_hgt
def test_hgt(device):
    for seed in SEEDS:
        seeded(seed)
        heads, channels = random.choice([1, 2, 3]), random.choice([1, 4, 16, 35])
        edge_counts = random.choice([(1, 5), (0, 90, 400)])
        x, edges = hetero_graph(device, (heads * channels, 7), edge_counts=edge_counts)
        widths = {kind: rows.shape[1] for kind, rows in x.items()}
        layer = pyg.HGTConv(widths, heads * channels, metadata(x, edges), heads)
        if either():
            del edges[random.choice(list(edges))]
        assert_all_accelerated(assert_same(randomised(layer, device), x, edges))


@needs_hgt
def test_hgt_leaves_edge_types_in_another_order_to_pyg():
    x, edges = hetero_graph("cpu")
    layer = tunedops.accelerate(pyg.HGTConv(6, 6, metadata(x, edges), heads=2))
    with pytest.warns(tunedops.LeftToPyGWarning, match="not in the order of the metadata"):
        layer(x, dict(reversed(edges.items())))


def joinable_layer(sources, targets, aggr):
    if random.random() < 0.3:
        return pyg.GraphConv((sources, targets), 5, aggr, bias=random.random() < 0.8)
    options = {"root_weight": random.random() < 0.8, "bias": random.random() < 0.8}
    return pyg.SAGEConv((sources, targets), 5, aggr, **options)


def test_hetero_conv(device, method):
    for seed in SEEDS:
        seeded(seed)
        x, edges = hetero_graph(device, random.choice([(6,), (6, 3)]), relations=12)
        aggr = random.choice(["mean", "mean", "add", "max"])
        layers = {
            (source, name, target): joinable_layer(x[source].shape[1], x[target].shape[1], aggr)
            for source, name, target in edges
        }
        model = randomised(pyg.HeteroConv(layers, random.choice(["sum", "mean"])), device)
        named = {"x_dict": x, "edge_index_dict": edges}
        statuses = assert_same(model, x, edges) if either() else assert_same(model, **named)
        assert_all_accelerated(statuses)


def sage_conv(edges, aggr="sum", **options):
    return pyg.HeteroConv({kind: pyg.SAGEConv(6, 6, **options) for kind in edges}, aggr)


def test_more_relations_than_one_launch_merges(device, method):
    x, edges = hetero_graph(device, kinds=2, relations=70)
    assert_all_accelerated(assert_same(sage_conv(edges).to(device), x, edges))


def with_attention(edges):
    layers = {kind: pyg.SAGEConv(6, 6) for kind in edges}
    for kind in list(edges)[::3]:
        layers[kind] = pyg.GATConv((6, 6), 6, dropout=0.5, add_self_loops=False)
    return pyg.HeteroConv(layers)


def with_a_hook(edges, part):
    model = sage_conv(edges)
    layer = next(iter(model.convs.values()))
    layer.get_submodule(part).register_forward_hook(lambda _, __, out: out.sin())
    return model


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (with_attention, "not GATConv"),
        (lambda edges: with_a_hook(edges, ""), "hooks"),
        (lambda edges: with_a_hook(edges, "lin_r"), "hooks"),
        (lambda edges: with_a_hook(edges, "aggr_module"), "hooks"),
        (lambda edges: sage_conv(edges, normalize=True), "normalises"),
        (lambda edges: sage_conv(edges, "max"), "its aggr, max"),
        (lambda edges: sage_conv(edges, "cat"), "its aggr, cat"),
    ],
)
def test_hetero_conv_says_why_it_calls_its_layers_one_by_one(make, words):
    x, edges = hetero_graph("cpu")
    theirs, ours = make(edges), tunedops.accelerate(make(edges))  # a copy may lose its hooks
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(step(ours, x, edges), step(theirs, x, edges))
    assert words in tunedops.accelerated(ours)[""]


def test_hetero_conv_refuses_an_index_that_would_reach_another_kind_of_node():
    x, edges = hetero_graph("cpu", edge_counts=(5,))
    (source, _, _), index = next(iter(edges.items()))
    index[0, 0] = len(x[source])
    with pytest.raises(IndexError, match="past the last node"):
        tunedops.accelerate(sage_conv(edges))(x, edges)


class Homogeneous(torch.nn.Module):
    def __init__(self, inputs=6):
        super().__init__()
        self.first, self.second = pyg.SAGEConv((inputs, inputs), 6), pyg.GraphConv(6, 6)

    def forward(self, x, edge_index):
        hidden = self.first(x, edge_index).relu_()
        return self.second(self.second(hidden, edge_index=edge_index), edge_index) + hidden


@pytest.mark.parametrize("aggr", ["sum", "mean", "max"])
@pytest.mark.parametrize("inputs", [6, -1])
def test_to_hetero(device, method, aggr, inputs):
    x, edges = hetero_graph(device)
    theirs = pyg.to_hetero(Homogeneous(inputs), metadata(x, edges), aggr).to(device)
    ours = tunedops.accelerate(copy.deepcopy(theirs))
    for _ in range(2):  # a lazy layer makes its weights in the first
        torch.testing.assert_close(step(ours, x, edges), step(theirs, x, edges))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_all_accelerated(statuses := tunedops.accelerated(ours))
    assert ("first" in statuses) == (aggr != "max")


def test_to_hetero_of_one_of_pygs_models():
    x, edges = hetero_graph("cpu")
    theirs = pyg.to_hetero(pyg.GraphSAGE(6, 8, num_layers=2), metadata(x, edges))
    ours = tunedops.accelerate(tunedops.accelerate(copy.deepcopy(theirs)))
    torch.testing.assert_close(step(ours, x, edges), step(theirs, x, edges))
    assert tunedops.accelerated(ours)["convs.1"] == "accelerated"


@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_weights_that_the_loss_does_not_depend_on_get_no_gradient(device, method, aggr):
    """Only a and b reach a. With zeros in place of None, an optimizer would decay the others."""
    x = {kind: features(9, 6, device=device) for kind in "abc"}
    ends = ["aa", "ba", "ab", "bb", "ac", "bc", "cc"]
    edges = {(source, "to", target): random_edges(9, 9, 30, device) for source, target in ends}
    first = {kind: pyg.SAGEConv(6, 6, aggr) for kind in edges}
    first["a", "to", "c"] = pyg.GATConv((6, 6), 6, add_self_loops=False)
    first["b", "to", "c"] = pyg.GraphConv(6, 6)
    layers = [pyg.HeteroConv(first), sage_conv(edges, "mean")]
    theirs = torch.nn.ModuleList(layers).to(device)
    ours = tunedops.accelerate(copy.deepcopy(theirs))

    def gradients(model):
        hidden = {kind: rows.relu() for kind, rows in model[0](x, edges).items()}
        loss = model[1](hidden, edges)["a"].square().sum()
        leaves = [*x.values(), *model.parameters()]
        first = torch.autograd.grad(loss, leaves, allow_unused=True, create_graph=True)
        second = torch.autograd.grad(
            first[0].square().sum(), leaves, materialize_grads=True, retain_graph=True
        )
        return torch.autograd.grad(loss, leaves, allow_unused=True), first, second

    expected = gradients(theirs)
    assert sum(gradient is None for gradient in expected[0]) > 20
    torch.testing.assert_close(gradients(ours), expected)


def problem_of(name, device, relations=8):
    if name in ("RGCNConv", "FastRGCNConv"):
        layer = getattr(pyg, name)(6, 6, relations)
        return layer.to(device), typed_graph(device, relations=relations)
    x, edges = hetero_graph(device, relations=relations, edge_counts=(40,))
    if name == "HGTConv":
        model = pyg.HGTConv(6, 6, metadata(x, edges), heads=2)
    elif name == "HeteroConv":
        model = sage_conv(edges)
    else:
        model = pyg.to_hetero(Homogeneous(), metadata(x, edges))
    return model.to(device), (x, edges)


MODELS = [
    "RGCNConv",
    "FastRGCNConv",
    pytest.param("HGTConv", marks=needs_hgt),
    "HeteroConv",
    "to_hetero",
]


@pytest.mark.parametrize("has_edges", [True, False])
@pytest.mark.parametrize("name", MODELS[2:])
def test_a_sampled_batch_may_lack_a_kind_of_node_or_all_edges(device, method, name, has_edges):
    model, (x, edges) = problem_of(name, device)
    x["kind1"] = features(0, 6, device=device)
    for kind, index in edges.items():
        if "kind1" in kind or not has_edges:
            edges[kind] = index[:, :0]
    assert_all_accelerated(assert_same(model, x, edges))


@pytest.mark.parametrize("name", ["HeteroConv", "to_hetero"])
def test_an_explainers_masks_reach_each_edge_type(name):
    theirs, (x, edges) = problem_of(name, "cpu")
    ours = tunedops.accelerate(copy.deepcopy(theirs))
    masks = {kind: features(index.shape[1]) for kind, index in edges.items()}
    unmasked = step(ours, x, edges)
    for model in (ours, theirs):
        set_hetero_masks(model, masks, edges)
    torch.testing.assert_close(step(ours, x, edges), step(theirs, x, edges))
    clear_masks(ours)
    torch.testing.assert_close(step(ours, x, edges), unmasked)
    assert_all_accelerated(tunedops.accelerated(ours))


def second_derivative(model, *arguments):
    loss = sum(out.square().sum() for out in leaves_of(model(*arguments)))
    first = torch.autograd.grad(loss, leaves_of(arguments), create_graph=True)
    size = sum(gradient.square().sum() for gradient in first)
    return torch.autograd.grad(size, list(model.parameters()), materialize_grads=True)


def jacobian(model, x, *graph):
    def function(scale):
        scaled = {kind: x[kind] * scale for kind in x} if isinstance(x, dict) else x * scale
        return leaves_of(model(scaled, *graph))[0][0]

    return functional.jacobian(function, torch.ones(6).to(leaves_of(x)[0]), vectorize=True)


def clipped_gradients_of_one_output(model, *arguments):
    """Weights that it does not depend on must get None, or an optimizer would decay them."""
    leaves_of(model(*arguments))[0].square().sum().backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    return [parameter.grad for parameter in model.parameters()]


def compiled(model, *arguments):
    torch.compiler.reset()
    return step(torch.compile(model, backend="aot_eager"), *arguments)


USES = {
    "second derivative": second_derivative,
    "jacobian": jacobian,
    "clipping": clipped_gradients_of_one_output,
    "pickle": lambda model, *arguments: step(pickle.loads(pickle.dumps(model)), *arguments),
    "copy": lambda model, *arguments: step(copy.deepcopy(model), *arguments),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("name", MODELS)
def test_a_use_of_the_model(device, method, name, use):
    theirs, arguments = problem_of(name, device)
    ours = tunedops.accelerate(copy.deepcopy(theirs))
    torch.testing.assert_close(USES[use](ours, *arguments), USES[use](theirs, *arguments))


@pytest.mark.parametrize("name", MODELS[2:])
def test_a_heterogeneous_model_compiles(name):
    theirs, arguments = problem_of(name, "cpu", relations=4)
    ours = tunedops.accelerate(copy.deepcopy(theirs))
    torch.testing.assert_close(compiled(ours, *arguments), step(theirs, *arguments))


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_is_still_accelerated(name):
    model, arguments = problem_of(name, "cpu")
    loaded = pickle.loads(pickle.dumps(tunedops.accelerate(model)))
    loaded(*arguments)
    assert tunedops.accelerated(loaded) == dict.fromkeys(tunedops.accelerated(model), "accelerated")


@pytest.mark.parametrize("name", MODELS)
def test_autocast_gives_pygs_dtypes(device, method, name):
    theirs, (x, *graph) = problem_of(name, device)
    torch.set_default_dtype(torch.float32)
    x = {kind: x[kind].float() for kind in x} if isinstance(x, dict) else x.float()
    ours = tunedops.accelerate(copy.deepcopy(theirs.float()))
    with torch.autocast(device, torch.bfloat16):
        found, expected = ours(x, *graph), theirs(x, *graph)
    for one, other in zip(leaves_of(found), leaves_of(expected), strict=True):
        assert one.dtype == other.dtype
        assert (one - other).norm() < 0.05 * other.norm()
    sum(out.sum() for out in leaves_of(found)).backward()
    assert_all_accelerated(tunedops.accelerated(ours))


def profile_of_a_step(model, *arguments):
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        sum(out.sum() for out in leaves_of(model(*arguments))).backward()
    return profile.events()


@pytest.mark.parametrize("name", MODELS[:4])
def test_more_relations_take_no_more_arithmetic_operations(method, name):
    def count(relations):
        model, arguments = problem_of(name, "cpu", relations)
        events = profile_of_a_step(tunedops.accelerate(model), *arguments)
        arithmetic = ("aten::mm", "aten::addmm", "aten::index_select", "aten::sum", "aten::copy_")
        return sum(event.name in arithmetic for event in events)

    assert 0 < count(90) <= 1.2 * count(30)


def test_memory_grows_with_the_edges_and_not_with_nodes_times_relations():
    nodes, edges, relations, width = 50_000, 50_000, 500, 8
    arguments = typed_graph("cpu", nodes, edges, relations, width)
    layer = tunedops.accelerate(pyg.RGCNConv(width, width, relations))
    largest = max(event.self_cpu_memory_usage for event in profile_of_a_step(layer, *arguments))
    assert 0 < largest <= 2 * nodes * width * 8


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_cuda_graph_follows_the_indices_that_it_is_given(method, name):
    stream, captured = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        theirs, (x, *graph) = problem_of(name, "cuda")
        ours = tunedops.accelerate(copy.deepcopy(theirs))

        def gradients(model):
            loss = sum(out.square().sum() for out in leaves_of(model(x, *graph)))
            return torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)

        for _ in range(40):
            gradients(ours)
        with torch.cuda.graph(captured, stream=stream):
            found = gradients(ours)
        for index in graph[0].values() if isinstance(graph[0], dict) else graph[:1]:
            index[0] = index[0].roll(1)
        captured.replay()
        torch.testing.assert_close(found, gradients(theirs))


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
def test_under_deterministic_algorithms_the_bits_repeat(name):
    model, arguments = problem_of(name, "cuda")
    tunedops.accelerate(model)
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        torch.testing.assert_close(step(model, *arguments), step(model, *arguments), rtol=0, atol=0)
    finally:
        torch.use_deterministic_algorithms(False)
