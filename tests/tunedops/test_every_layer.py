"""Each of PyG's layer classes, and users' own, before and after `accelerate`."""

import inspect
import itertools
import warnings

import pytest
import torch
import torch.nn.functional as F
import torch_geometric
from hypothesis import given
from hypothesis import strategies as st
from support.gnn import assert_same, features, float64_by_default
from torch.nn import Linear, Sequential
from torch_geometric import nn as pyg
from torch_geometric.utils import degree, spmm

import tunedops

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning"),
    pytest.mark.usefixtures("no_graph_is_small"),
]
CLASSES = {
    name: kind
    for name, kind in vars(pyg).items()
    if inspect.isclass(kind) and issubclass(kind, pyg.MessagePassing) and kind.__name__ == name
}
del CLASSES["MessagePassing"]
NODES, EDGES, WIDTH = 12, 48, 4
RELATION = ("a", "to", "a")
SERVED = """
    AGNNConv APPNP ARMAConv ChebConv ClusterGCNConv FAConv GATConv GATv2Conv GCN2Conv GCNConv
    GINConv GINEConv GatedGraphConv GraphConv LGConv LabelPropagation MFConv MixHopConv PANConv
    PDNConv RGCNConv SAGEConv SGConv SSGConv SignedConv SimpleConv TAGConv TransformerConv
    WLConvContinuous FastRGCNConv HGTConv
"""


def noisy(before, after):
    """A second call of it, as to find out what a message does, would show."""
    return Sequential(Linear(before, after), torch.nn.BatchNorm1d(after), torch.nn.Dropout(0.5))


def made(name):
    given = {
        **dict.fromkeys(["in_channels", "out_channels", "channels", "edge_dim"], WIDTH),
        **dict.fromkeys(["K", "num_layers", "num_relations", "kernel_size", "filter_size", "k"], 2),
        **dict.fromkeys(["hidden_channels", "edge_type_emb_dim", "edge_attr_emb_dim"], 3),
        **dict.fromkeys(["num_node_types", "num_edge_types", "space_dimensions"], 2),
        "propagate_dimensions": 2,
        "alpha": 0.2,
        "dim": WIDTH,
        "first_aggr": True,
        "nn": noisy(
            *{"NNConv": (4, 16), "EdgeConv": (8, 4)}.get(name.replace("Dynamic", ""), (4, 4))
        ),
        "aggregators": ["mean", "std"],
        "scalers": ["identity"],
        "deg": torch.ones(9),
        "metadata": (["a"], [RELATION]),
        "mlp_h": Linear(4, 3),
        "mlp_f": Linear(7, 4),
        "mlp_g": Linear(4, 4),
    }
    kind = pyg.GATConv if name == "FusedGATConv" else CLASSES[name]
    parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]
    needed = [
        p.name for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD
    ]
    more = {"EGConv": {"num_heads": 2}, "FusedGATConv": {"add_self_loops": False}}.get(name, {})
    try:
        return CLASSES[name](**{key: given[key] for key in needed}, **more).double()
    except ImportError as error:
        pytest.skip(f"PyG needs another package for it: {error}")


def inputs(name, device, graph=None):
    x = features(NODES, WIDTH, device=device)
    index = torch.stack([torch.randint(NODES, (EDGES,)), torch.arange(EDGES) // 4]).to(device)
    given = {
        **dict.fromkeys(
            ["edge_index", "pos_edge_index", "neg_edge_index", "hyperedge_index"], index
        ),
        "x": features(NODES, 2, WIDTH, device=device) if name == "DNAConv" else x,
        "x_0": features(NODES, WIDTH, device=device),
        "y": x,
        "pos": features(NODES, 3, device=device),
        "normal": features(NODES, 3, device=device),
        "edge_type": index[0] % 2,
        "node_type": torch.arange(NODES, device=device) % 2,
        "x_dict": {"a": x},
        "edge_index_dict": {RELATION: index},
    }
    if name in ("GINEConv", "GMMConv", "NNConv", "PDNConv", "HEATConv", "GENConv"):
        given["edge_attr"] = features(EDGES, WIDTH, device=device)
    if graph:
        given["edge_index"] = graph(index)
    if name == "SuperGATConv":
        del given["neg_edge_index"]
    return {
        key: given[key]
        for key in inspect.signature(CLASSES[name].forward).parameters
        if key in given
    }


@pytest.fixture(autouse=True)
def _float64():
    with float64_by_default():
        yield


@pytest.mark.parametrize("name", CLASSES)
def test_each_of_pygs_classes_gives_pygs_outputs_and_gradients(device, name):
    if (name, device) in [("PANConv", "cuda"), ("MeshCNNConv", "cuda")]:
        pytest.skip("PyG cannot run it there without torch-sparse, or at all")
    if name == "LabelPropagation":  # which has no gradient
        layer, given = made(name), inputs(name, device)
        expected = layer(**given)
        torch.testing.assert_close(tunedops.accelerate(layer)(**given), expected)
        assert tunedops.accelerated(layer) == {"": "accelerated"}
        return
    (status,) = assert_same(made(name).to(device), **inputs(name, device)).values()
    assert (status == "accelerated") == (name in SERVED.split()), status


def csr(index, values=None):
    index = index.unique(dim=1)
    values = torch.rand(index.shape[1], device=index.device) if values is None else values
    return torch.sparse_coo_tensor(index.flip(0), values, (NODES, NODES)).to_sparse_csr()


def sparse_tensor(index, weighted=True):
    from torch_sparse import SparseTensor

    values = torch.rand(index.shape[1]) if weighted else None
    return SparseTensor(index[1], None, index[0], values, (NODES, NODES))


FORMS = {
    "csr": csr,
    "coo": lambda index: csr(index).to_sparse_coo(),
    "SparseTensor": sparse_tensor,
    "SparseTensor without values": lambda index: sparse_tensor(index, weighted=False),
}
ON_ADJ_T = """
    APPNP GATConv GATv2Conv GCN2Conv GCNConv GINConv GraphConv LGConv SAGEConv SGConv TAGConv
    TransformerConv
"""


@pytest.mark.parametrize("name", ON_ADJ_T.split())
@pytest.mark.parametrize("form", FORMS)
def test_a_graph_may_be_an_adj_t(device, name, form):
    if "Tensor" in form and (device == "cuda" or not torch_geometric.typing.WITH_TORCH_SPARSE):
        pytest.skip("it needs torch-sparse for this device")
    layer = made(name).to(device)
    if "dropout" in vars(layer) and device == "cpu" and name != "APPNP":
        layer.dropout = 0.3
    (status,) = assert_same(layer, **inputs(name, device, FORMS[form])).values()
    if form == "SparseTensor" and name in ("GATv2Conv", "TransformerConv"):
        assert "values of its SparseTensor" in status
    else:
        assert status == "accelerated"


def test_the_values_of_an_adj_t_get_their_gradient():
    from torch_sparse import SparseTensor

    class Weighted(pyg.GraphConv):
        def forward(self, x, index, values):
            return super().forward(
                x, SparseTensor(index[1], None, index[0], values, (NODES, NODES))
            )

    given = inputs("GraphConv", "cpu")
    status = assert_same(Weighted(4, 3), given["x"], given["edge_index"], features(EDGES))
    assert status == {"": "accelerated"}


@pytest.mark.parametrize(
    "name", ["GCNConv", "GraphConv", "SAGEConv", "GINEConv", "APPNP", "RGCNConv"]
)
def test_both_flows(device, name):
    layer = made(name).to(device)
    layer.flow = "target_to_source"
    assert assert_same(layer, **inputs(name, device)) == {"": "accelerated"}


either = st.booleans()
ATTENTION = {
    "GATConv": {
        "edge_dim": st.sampled_from([1, 3, -1]),
        "fill_value": st.sampled_from(["mean", "max", "add", 0.5, torch.tensor([2.0])]),
        **dict.fromkeys(["add_self_loops", "residual"], either),
    },
    "GATv2Conv": dict.fromkeys(["add_self_loops", "residual", "share_weights"], either),
    "TransformerConv": dict.fromkeys(["beta", "root_weight"], either),
}


@pytest.mark.parametrize("name", ATTENTION)
@given(
    data=st.data(),
    sources=st.integers(1, 9),
    edges=st.sampled_from([1, 7, 40, 900]),
    channels=st.sampled_from([1, 3, 8, 21, 150, 520]),
    seed=st.integers(0, 99),
)
def test_attention_with_any_options(device, name, data, sources, edges, channels, seed):
    torch.manual_seed(seed)
    shared = {"heads": st.sampled_from([1, 2, 5]), "concat": either, "bias": either}
    options = data.draw(st.fixed_dictionaries(ATTENTION[name] | shared))
    options["dropout"] = 0.4 * (seed % 2) * (device == "cpu")  # on a GPU the mask is not PyG's
    targets = sources if seed % 3 else data.draw(st.integers(1, sources))
    x = features(sources, 5, device=device), features(targets, 5, device=device)
    index = torch.stack([torch.randint(count, (edges,)) for count in (sources, targets)]).to(device)
    arguments = [x[0] if seed % 3 else x, index]
    if name == "GATConv":
        arguments.append(features(edges, abs(options["edge_dim"]), device=device))
    layer = CLASSES[name](5, channels, **options).to(device)
    assert assert_same(layer, *arguments) == {"": "accelerated"}


class Own(pyg.MessagePassing):
    def __init__(self, aggr="add"):
        super().__init__(aggr)
        self.encoder, self.act = noisy(3, 21), torch.nn.ReLU()

    def forward(self, x, index, attributes):
        scale = (degree(index[1], len(x)) + 1).rsqrt()
        return self.propagate(index, x=x, edge_attr=attributes, norm=scale[index[0]], scale=scale)


NUMBERS = itertools.count()


def own(message, **methods):
    methods["message"] = message
    for name, method in methods.items():
        method.__name__ = name  # PyG looks them up by it
    return type(f"Own{next(NUMBERS)}_", (Own,), methods)


def in_a_helper(self, x_j, norm):
    return self.weighted(x_j, norm)


def while_training(self, x_j):
    return F.dropout(x_j) if self.training else x_j


class Doubled(torch.autograd.Function):
    forward = backward = staticmethod(lambda _, x: 2 * x)


OWN = {
    "OGB's GIN": (own(lambda self, x_j, edge_attr: F.relu(x_j + self.encoder(edge_attr))), True),
    "OGB's GCN": (
        own(
            lambda self, x_j, edge_attr, norm: (
                norm.view(-1, 1) * F.relu(x_j + self.encoder(edge_attr))
            )
        ),
        True,
    ),
    "a module and functions": (
        own(
            lambda self, x_j, edge_attr: torch.mul(
                self.act(torch.add(self.encoder(edge_attr), x_j)), 0.3
            )
        ),
        True,
    ),
    "a learned weight": (own(lambda self, x_j, edge_attr: x_j * edge_attr[:, :1].tanh() * 2), True),
    "both ends' degrees": (
        own(
            lambda self, x_j, scale_i, scale_j: (scale_i * scale_j)[:, None] * x_j,
            __init__=lambda self, aggr: pyg.MessagePassing.__init__(self, aggr, node_dim=0),
        ),
        True,
    ),
    "a helper": (own(in_a_helper, weighted=lambda self, x, w: w.unsqueeze(-1) * x), True),
    "a closure": (
        own(
            (lambda relu: lambda self, x_j, edge_attr: relu(x_j + self.encoder(edge_attr)))(F.relu)
        ),
        True,
    ),
    "a decorator": (
        own(torch.no_grad()(lambda self, x_j: x_j), update=lambda self, out, x: out + x),
        False,
    ),
    "an update": (own(lambda self, x_j: x_j, update=lambda self, out, x: out.tanh() + x), True),
    "a filter": (own(lambda self, x_j, edge_attr: x_j * self.encoder(edge_attr)), False),
    "no ReLU": (own(lambda self, x_j, edge_attr: x_j + self.encoder(edge_attr)), False),
    "another activation": (
        own(lambda self, x_j, edge_attr: (x_j + self.encoder(edge_attr)).tanh()),
        False,
    ),
    "a square": (own(lambda self, x_j: x_j * x_j), False),
    "a comparison": (own(lambda self, x_j: x_j * (x_j != 0.5)), False),
    "a test of its type": (
        own(lambda self, x_j: x_j * 2 if isinstance(x_j, torch.Tensor) else x_j),
        False,
    ),
    "an autograd function": (own(lambda self, x_j: Doubled.apply(x_j)), False),
    "dropout": (own(while_training), False),
}


@pytest.mark.parametrize("name", OWN)
@pytest.mark.parametrize("aggr", ["add", "mean"])
def test_a_users_layer_is_known_by_its_message(device, name, aggr):
    kind, is_served = OWN[name]
    index = (30 * torch.rand(2, 700, device=device) ** 3).long()
    x, attributes = features(30, 21, device=device), features(700, 3, device=device)
    (status,) = assert_same(kind(aggr).to(device), x, index, attributes).values()
    assert (status == "accelerated") == is_served, status


@pytest.mark.parametrize("name", ["OGB's GCN", "a module and functions", "a filter"])
def test_a_users_layer_compiles_whole(device, name):
    (kind, is_served), given = OWN[name], inputs("GINConv", device)
    layer = kind("add").to(device).eval()
    arguments = (
        features(NODES, 21, device=device),
        given["edge_index"],
        features(EDGES, 3, device=device),
    )
    expected = layer(*arguments)
    torch.compiler.reset()
    compiled = torch.compile(tunedops.accelerate(layer), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(*arguments), expected)
    assert (tunedops.accelerated(layer)[""] == "accelerated") == is_served


def test_a_users_fused_product_is_served_if_it_calls_a_known_one():
    def by_spmm(self, adj_t, x):
        return 2 * spmm(adj_t, x, reduce=self.aggr)

    given = inputs("GINConv", "cpu", csr)
    for fused, words in [(by_spmm, "accelerated"), (lambda self, adj_t, x: adj_t @ x, "neither")]:
        fused.__name__ = "message_and_aggregate"
        members = {"forward": lambda self, x, edge_index: self.propagate(edge_index, x=x)}
        kind = type("Fused", (pyg.MessagePassing,), members | {"message_and_aggregate": fused})
        assert words in assert_same(kind(), **given)[""]


def test_what_is_left_to_pyg_is_told_once():
    model = torch.nn.ModuleList(
        [pyg.SAGEConv(4, 4), made("EdgeConv"), made("EdgeConv"), pyg.GATConv(4, 4)]
    )
    x, index = inputs("SAGEConv", "cpu").values()
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        tunedops.accelerate(model)
        before = tunedops.accelerated(model)
        for _ in range(3):
            (
                model[0](x, index),
                model[1](x, index),
                model[3](x, index, return_attention_weights=True),
            )
    first, second = (str(one.message) for one in told if one.category is tunedops.LeftToPyGWarning)
    assert "1, 2 (EdgeConv): there is no kernel" in first and "weights are asked for" in second
    assert before["0"] == before["3"] == "not run yet"
    assert tunedops.accelerated(model)["0"] == "accelerated"
    with pytest.warns(tunedops.LeftToPyGWarning, match="found no layer"):
        tunedops.accelerate(Linear(1, 1))
