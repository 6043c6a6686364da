import copy
import gc
import pickle

import pytest
import torch

import tunedops

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def problem(device, nodes=300, entries=40_000, width=24):
    torch.manual_seed(0)
    rows, cols = (nodes * torch.rand(2, entries, device=device) ** 6).long()
    values, dense = torch.randn(entries, device=device), torch.randn(nodes, width, device=device)
    return (
        tunedops.plan(rows, cols, (nodes, nodes)),
        values.requires_grad_(),
        dense.requires_grad_(),
    )


def step(plan, values, dense, spmm=tunedops.spmm):
    out = spmm(plan, values, dense)
    leaves = [leaf for leaf in (values, dense) if leaf is not None and leaf.requires_grad]
    return out.detach(), *torch.autograd.grad(out, leaves, out.detach().cos())


def assert_same_bits(first, second):
    assert all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


def test_the_bits_repeat_with_any_number_of_threads(device):
    operands, threads = problem(device), torch.get_num_threads()
    torch.use_deterministic_algorithms(True)
    try:
        first = step(*operands)
        for count in (1, 2, 5):
            torch.set_num_threads(count)
            assert_same_bits(step(*operands), first)
    finally:
        torch.set_num_threads(threads)
        torch.use_deterministic_algorithms(False)


def test_autocast(device):
    plan, values, dense = problem(device)
    with torch.autocast(device, torch.bfloat16):
        out, *gradients = step(plan, values, dense)
        assert tunedops.spmm(plan, None, dense.double()).dtype == torch.float64
    assert torch.equal(out, tunedops.spmm(plan, values.bfloat16(), dense.bfloat16()))
    assert [gradient.dtype for gradient in gradients] == [torch.float32] * 2


@pytest.mark.parametrize("weights", ["learned", "fixed", "none"])
def test_it_compiles_without_a_graph_break(device, weights):
    torch.compiler.reset()
    compiled = torch.compile(tunedops.spmm, fullgraph=True, backend="aot_eager")
    for nodes in (300, 200, 100):
        plan, values, dense = problem(device, nodes)
        values = {"learned": values, "fixed": values.detach(), "none": None}[weights]
        assert_same_bits(step(plan, values, dense, compiled), step(plan, values, dense))


def test_a_model_goes_through_inductor_and_outlives_its_graph(device):
    torch.compiler.reset()
    gcn = tunedops.nn.GCNConv(8, 4).to(device)
    gin = tunedops.nn.GINConv(torch.nn.Identity()).to(device)

    def model(x, graph):
        out = gin(gcn(x, graph), graph)
        return tunedops.distance(out, out.flip(0) + 1).sum()

    edges = torch.randint(20, (2, 90), device=device)
    x = torch.randn(20, 8, device=device, requires_grad=True)
    loss = torch.compile(model, fullgraph=True)(x, tunedops.nn.Graph(edges, 20))
    gc.collect()
    expected = model(x, edges)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(out, x) for out in (loss, expected)))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda plan: pickle.loads(pickle.dumps(plan))])
def test_a_used_plan_can_be_copied(device, clone):
    plan, values, dense = problem(device)
    expected, other = step(plan, values, dense), clone(plan)
    del plan
    assert_same_bits(step(other, values, dense), expected)


def test_lazily_negated_operands():
    plan, _, dense = problem("cpu", width=1)
    negated = torch._neg_view(dense.detach())
    assert torch.equal(tunedops.spmm(plan, None, negated), -tunedops.spmm(plan, None, dense))


@pytest.mark.gpu
def test_it_runs_on_the_current_stream():
    plan, values, dense = problem("cuda")
    expected = step(plan, values, dense)
    late = torch.zeros_like(dense)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        found = step(plan, values, late.copy_(dense.detach()).requires_grad_())
    torch.cuda.synchronize()
    assert_same_bits(found, expected)


@pytest.mark.gpu
def test_a_captured_step_replays_on_new_inputs():
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        plan, values, dense = problem("cuda")
        step(plan, values, dense)
        with torch.cuda.graph(graph, stream=stream):
            captured = step(plan, values, dense)
        dense.detach().normal_()
        graph.replay()
        assert_same_bits(captured, step(plan, values, dense))


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_one_call_takes_a_sparse_tensor(device, layout):
    full = torch.randn(5, 7, device=device).relu()
    sparse = full.to_sparse(layout=layout).requires_grad_()
    dense = torch.randn(7, 3, device=device)
    out = tunedops.matmul(sparse, dense)
    torch.testing.assert_close(out, full @ dense)
    if layout != torch.sparse_csc:  # torch has no gradient for its values
        out.sum().backward()
        torch.testing.assert_close(sparse.grad.to_dense(), (full != 0) * dense.sum(1))


def test_one_call_takes_an_edge_index_and_notices_an_edit(device):
    edges = torch.tensor([[0, 1], [2, 2]], device=device)
    dense = torch.tensor([[1.0], [10.0]], device=device)
    weights = torch.tensor([2.0, 3.0], device=device)
    assert tunedops.matmul(edges, dense, weights, height=3).tolist() == [[0], [0], [32]]
    edges.data[1, 0] = 0  # no version counter sees this
    assert tunedops.matmul(edges, dense, weights, height=3).tolist() == [[2], [0], [30]]
    with pytest.raises(ValueError, match=r"shape \(2, edges\)"):
        tunedops.matmul(edges[:1], dense)
