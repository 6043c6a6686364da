"""Reductions, heads and attention, against torch and PyG in float64."""

import functools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import leaky_relu
from torch_geometric.utils import softmax

import tunedops
from tunedops.graphs import inputs
from tunedops.graphs.edges import CALLS_BEFORE_A_PLAN
from tunedops.operators import calls, pairs, rectified

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "error::tunedops.FallbackWarning"),
    pytest.mark.usefixtures("no_graph_is_small"),
]
REDUCTIONS = ["sum", "mean", "max", "min"]
TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-5, torch.float16: 1e-2, torch.bfloat16: 6e-2}
problems = {
    "shape": st.tuples(st.integers(1, 9), st.integers(1, 9)),
    "edges": st.sampled_from([0, 1, 7, 40, 200, 1500]),
    "heads": st.sampled_from([1, 2, 5, 8]),
    "channels": st.sampled_from([1, 3, 4, 7, 8, 16, 21, 41, 150, 520]),
    "dtype": st.sampled_from(list(TOLERANCES)),
    "planned": st.booleans(),
    "seed": st.integers(0, 999),
}


def graph_of(shape, edges, seed, device="cpu"):
    torch.manual_seed(seed)
    index = torch.stack([torch.randint(side, (edges,)) for side in shape[::-1]]).to(device)
    return index[:, index[1].argsort()] if seed % 3 == 0 else index


def scattered(index, height, values, dense, how):
    messages = dense[index[0]] if values is None else dense[index[0]] * values[..., None]
    targets = index[1].view(-1, 1, 1).expand_as(messages)
    how = {"max": "amax", "min": "amin"}.get(how, how)
    zeros = dense.new_zeros(height, *dense.shape[1:])
    return zeros.scatter_reduce(0, targets, messages, how, include_self=False)


def attended(index, sources, targets, dense, slope=0.2, dropout=0.0):
    scores = leaky_relu(sources[index[0]] + targets[index[1]], slope)
    weights = softmax(scores, index[1], num_nodes=len(targets))
    if weights.is_cuda and 0 < dropout < 1:  # where torch's own dropout draws another mask
        kept = weights.new_empty(weights.shape, dtype=torch.bool).bernoulli_(1 - dropout)
        weights = weights * kept / (1 - dropout)
    else:
        weights = torch.nn.functional.dropout(weights, dropout)
    return scattered(index, len(targets), weights, dense, "sum")


def with_gradients(function, *operands):
    leaves = [None if x is None else x.detach().requires_grad_() for x in operands]
    torch.manual_seed(0)
    out = function(*leaves)
    grad_output = (torch.arange(out.numel()) % 7 - 3).view(out.shape).to(out)
    return out, *torch.autograd.grad(out, [x for x in leaves if x is not None], grad_output)


def assert_as_in_float64(ours, theirs, *operands):
    exact = with_gradients(theirs, *(None if x is None else x.double() for x in operands))
    for found, expected in zip(with_gradients(ours, *operands), exact, strict=True):
        assert found.dtype == operands[-1].dtype
        scale = max(8.0, expected.abs().max().item() if expected.numel() else 0)
        torch.testing.assert_close(
            found.double(), expected, rtol=0, atol=TOLERANCES[found.dtype] * scale
        )


@pytest.mark.parametrize("how", REDUCTIONS)
@given(**problems, weights=st.sampled_from(["none", "edge", "head"]))
def test_a_reduction_is_torchs_with_its_ties_and_empty_rows(
    device, how, shape, edges, heads, channels, dtype, planned, seed, weights
):
    index = graph_of(shape, edges, seed, device)
    # Small whole numbers tie often, also at zero, and every dtype holds their products.
    dense = torch.randint(-2, 3, (shape[1], heads, channels)).to(device, dtype)
    sizes = {"edge": (edges,), "head": (edges, heads)}
    values = torch.randint(-2, 3, sizes[weights]).to(dense) if weights in sizes else None

    def ours(values, dense):
        if planned:
            return tunedops.spmm(tunedops.plan(index[1], index[0], shape), values, dense, how)
        return tunedops.matmul(index, dense, values, height=shape[0], reduce=how)

    def theirs(values, dense):
        values = values[:, None] if weights == "edge" else values
        return scattered(index, shape[0], values, dense, how)

    assert_as_in_float64(ours, theirs, values, dense)


@given(**problems, slope=st.sampled_from([0.2, 0, -1]), dropout=st.sampled_from([0, 0.4, 1]))
def test_attention_is_pygs_with_its_mask(
    device, shape, edges, heads, channels, dtype, planned, seed, slope, dropout
):
    index = graph_of(shape, edges, seed, device)
    graph = tunedops.plan(index[1], index[0], shape) if planned else index
    sizes = [(shape[1], heads), (shape[0], heads), (shape[1], heads, channels)]
    assert_as_in_float64(
        lambda *own: tunedops.attention(graph, *own, negative_slope=slope, dropout=dropout),
        lambda *own: attended(index, *own, slope, dropout),
        *(torch.randn(size).to(device, dtype) for size in sizes),
    )


@pytest.mark.parametrize("scale", [30, 1e4, 1e30])
def test_attention_takes_scores_of_any_size(device, scale):
    index = graph_of((9, 9), 60, 1, device)
    operands = scale * torch.randn(9, 2), torch.zeros(9, 2), torch.randn(9, 2, 8)
    operands = [operand.to(device) for operand in operands]
    assert_as_in_float64(
        lambda *own: tunedops.attention(index, *own), lambda *own: attended(index, *own), *operands
    )


@pytest.mark.parametrize("how", ["max", "min"])
def test_an_extreme_keeps_infinities_and_nans(device, how):
    index = torch.stack([torch.arange(60), torch.arange(60) // 20])
    dense = torch.randn(60, 1, 9)
    dense[3, 0, 0], dense[20:40, 0, 1], dense[41, 0, 2] = torch.nan, -torch.inf, torch.inf
    found = tunedops.matmul(index.to(device), dense.to(device), height=3, reduce=how).cpu()
    torch.testing.assert_close(found, scattered(index, 3, None, dense, how), equal_nan=True)


@pytest.mark.parametrize("planned", [False, True])
def test_the_mean_of_a_hub_does_not_overflow_in_float16(device, planned):
    index = torch.zeros(2, 70_000, dtype=torch.int64, device=device)
    dense = torch.full((1, 8), 100.0, dtype=torch.float16, device=device)
    if planned:
        assert torch.equal(tunedops.spmm(tunedops.plan(*index, (1, 1)), None, dense, "mean"), dense)
    else:
        assert torch.equal(tunedops.matmul(index, dense, reduce="mean"), dense)


@pytest.mark.parametrize("how", [*REDUCTIONS, "attention"])
def test_second_derivatives(device, how):
    index = graph_of((4, 4), 9, 1, device).unique(dim=1)
    sizes = [(4, 2), (4, 2)] if how == "attention" else [(index.shape[1], 2)]
    options = {"dtype": torch.float64, "device": device, "requires_grad": True}
    leaves = [torch.randn(size, **options) for size in [*sizes, (4, 2, 3)]]

    def function(*own):
        if how == "attention":
            return tunedops.attention(index, *own)
        return tunedops.matmul(index, own[1], own[0], reduce=how)

    assert torch.autograd.gradgradcheck(function, leaves, nondet_tol=1e-12 * (device != "cpu"))
    loss = function(*leaves).sin().sum()
    plain, traced = (
        torch.autograd.grad(loss, leaves, retain_graph=True, create_graph=c) for c in (False, True)
    )
    torch.testing.assert_close(plain, traced)


@pytest.mark.parametrize("kind", ["additive", "products", "rectified"])
@given(**problems)
def test_attention_of_pairs_and_rectified_sums_are_torchs(
    device, kind, shape, edges, heads, channels, dtype, planned, seed
):
    index = graph_of(shape, edges, seed, device)
    graph = tunedops.plan(index[1], index[0], shape) if planned else index
    ends = [(shape[1], heads, channels), (shape[0], heads, channels)]

    def weighted(scores, values):
        return scattered(index, shape[0], softmax(scores, index[1], None, shape[0]), values, "sum")

    sizes, ours, theirs = {
        "additive": (
            [*ends, (heads, channels)],
            lambda *own: pairs.additive_attention(*own, 0.25, 0),
            lambda a, b, v: weighted((v * leaky_relu(a[index[0]] + b[index[1]], 0.25)).sum(2), a),
        ),
        "products": (
            [*ends, ends[0]],
            lambda *own: pairs.product_attention(*own, 1, 0),
            lambda a, b, v: weighted((a[index[0]] * b[index[1]]).sum(2), v),
        ),
        "rectified": (
            [(edges,), (edges, channels), (shape[1], channels)],
            rectified.rectified_sum,
            lambda w, e, x: x.new_zeros(shape[0], channels).index_add(
                0, index[1], w[:, None] * (x[index[0]] + e).relu()
            ),
        ),
    }[kind]
    # Every dtype holds these, and their sums.
    operands = [(torch.randint(-2, 3, size) / 4).to(device, dtype) for size in sizes]
    found = calls.resolve(graph, shape[0], operands[0].new_empty(shape[1], 0))
    assert_as_in_float64(functools.partial(ours, found), theirs, *operands)


def test_the_bits_repeat_with_any_number_of_threads():
    index, before = (900 * torch.rand(2, 50_000) ** 4).long(), torch.get_num_threads()
    operands = torch.randn(900, 4), torch.randn(900, 4), torch.randn(900, 4, 12)

    def everything(sources, targets, dense):
        parts = [tunedops.matmul(index, dense, reduce=how) for how in REDUCTIONS]
        return sum(parts, tunedops.attention(index, sources, targets, dense))

    found = []
    for count in (1, 2, 5, before):
        torch.set_num_threads(count)
        found.append(with_gradients(everything, *operands))
    assert all(torch.equal(a, b) for other in found for a, b in zip(found[0], other, strict=True))


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_graph_is_planned_only_once_it_keeps_coming_back(deterministic):
    index, dense = graph_of((50, 50), 900, 1), torch.randn(50, 8)
    tunedops.clear_cache()
    torch.use_deterministic_algorithms(deterministic)
    try:
        outs = [tunedops.matmul(index, dense) for _ in range(CALLS_BEFORE_A_PLAN)]
        made = inputs.edges_from_index(index, 50, 50)._made
        assert list(made) == ["rows"]
        last = tunedops.matmul(index, dense)
    finally:
        torch.use_deterministic_algorithms(False)
    assert ("plan" in made) != deterministic
    torch.testing.assert_close(last, outs[0])
    assert torch.equal(last, outs[0]) or not deterministic


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda i, x: tunedops.matmul(i, x, reduce="prod"), ValueError, "sum, mean, max, min"),
        (lambda i, x: tunedops.matmul(i, x[:2]), IndexError, "holds the index 2"),
        (lambda i, x: tunedops.matmul(i - 1, x), IndexError, "holds the index -1"),
        (lambda i, x: tunedops.matmul(i, x, height=1), IndexError, "rows holds the index 1"),
        (lambda i, x: tunedops.matmul(i.float(), x), TypeError, "integers"),
        (lambda i, x: tunedops.matmul(i, x, torch.ones(2, 3)), ValueError, r"\(2,\) or \(2, 2\)"),
        (lambda i, x: tunedops.attention(i, x[..., 0], x[:, 0], x), ValueError, "scores must"),
        (lambda i, x: tunedops.attention(i, *[x[..., 0]] * 2, x, dropout=2), ValueError, "dropout"),
    ],
)
def test_bad_operands_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call(torch.tensor([[0, 2], [1, 2]]), torch.ones(3, 2, 4))


@pytest.mark.parametrize("planned", [False, True])
def test_they_compile_without_a_graph_break(device, planned):
    def everything(graph, index, values, scores, dense):
        out = tunedops.attention(graph, scores, scores.cos(), dense)
        for how in REDUCTIONS:
            for own in (values, values[:, 0], None):
                if planned:
                    out = out + tunedops.spmm(graph, own, dense, how)
                else:
                    out = out + tunedops.matmul(index, dense, own, reduce=how)
        return out

    torch.compiler.reset()
    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    for nodes in (30, 20):
        index = graph_of((nodes, nodes), 5 * nodes, 1, device)
        graph = tunedops.plan(index[1], index[0], (nodes, nodes)) if planned else index
        operands = torch.randn(5 * nodes, 2), torch.randn(nodes, 2), torch.randn(nodes, 2, 5)
        operands = [operand.to(device) for operand in operands]
        found = (
            with_gradients(functools.partial(function, graph, index), *operands)
            for function in (compiled, everything)
        )
        torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
