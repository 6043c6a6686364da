import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tunedops

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
graphs = {"nodes": st.integers(1, 12), "edges": st.integers(0, 40), "seed": st.integers(0, 99)}


def assert_same(ours, theirs, device, nodes, edges, width, weighted):
    """On a directed graph with duplicates, isolated nodes, and at most one loop a node."""
    edge_index = torch.randint(nodes, (2, edges), device=device)
    loops = edge_index[0] == edge_index[1]
    edge_index = torch.cat([edge_index[:, ~loops], edge_index[0, loops].unique().repeat(2, 1)], 1)
    options = {"dtype": torch.float64, "device": device}
    x = torch.randn(nodes, width, **options, requires_grad=True)
    weights = [torch.rand(edge_index.shape[1], **options, requires_grad=True)] * weighted
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    found = []
    for layer in (ours.to(**options), theirs.to(**options)):
        out = layer(x, edge_index, *weights)
        leaves = [x, *weights, *(parameter for _, parameter in sorted(layer.named_parameters()))]
        found.append((out, *torch.autograd.grad(out, leaves, out.detach().sin())))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("widths", [(3, 5), (5, 3)])
@given(**graphs, weighted=st.booleans())
def test_gcn_matches_pyg(device, widths, nodes, edges, seed, weighted):
    from torch_geometric.nn import GCNConv

    torch.manual_seed(seed)
    layers = tunedops.nn.GCNConv(*widths), GCNConv(*widths)
    assert_same(*layers, device, nodes, edges, widths[0], weighted)


@given(**graphs, train_eps=st.booleans())
def test_gin_matches_pyg(device, nodes, edges, seed, train_eps):
    from torch_geometric.nn import GINConv

    torch.manual_seed(seed)
    linear = torch.nn.Linear(4, 6)
    layers = (
        kind(copy.deepcopy(linear), 0.3, train_eps) for kind in (tunedops.nn.GINConv, GINConv)
    )
    assert_same(*layers, device, nodes, edges, 4, weighted=False)


@pytest.mark.parametrize("widths", [(3, 50), (50, 3)])
def test_gcn_aggregates_at_the_narrower_width(widths):
    graph = tunedops.nn.Graph(torch.tensor([[0], [1]]), 2)
    tunedops.nn.GCNConv(*widths)(torch.ones(2, widths[0]), graph)
    assert {width for width, dtype, _ in graph._looped._rows.passes if dtype == torch.float32} == {
        3
    }


def test_training_can_follow_an_evaluation_in_inference_mode():
    layer, edges, x = tunedops.nn.GCNConv(2, 1), torch.tensor([[0, 6], [1, 2]]), torch.ones(7, 2)
    with torch.inference_mode():
        layer(x, edges)
    layer(x, edges).sum().backward()
    assert layer.bias.grad.tolist() == [7]
