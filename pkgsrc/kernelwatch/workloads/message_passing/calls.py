"""The calls that GNNs make, and which of them give the same result. It imports no torch."""

from __future__ import annotations

from kernelwatch.measure.settings import ON_REQUEST
from kernelwatch.workloads.message_passing.call import (
    BACKWARD_ENDING,
    Backward,
    Call,
    with_backward_passes,
)
from kernelwatch.workloads.message_passing.loading import LOADING

_ROWS_BACKWARD = Backward("x", "src", "scatter_sum(src, index, nodes)")
_VECTOR_BACKWARD = Backward("vector", "values", "scatter_sum(values, index, nodes)", ON_REQUEST)
_REDUCE = "Tensor.scatter_reduce_"
_SOFTMAX = """\
top = scores.new_zeros(nodes, 8)
top.scatter_reduce_(0, head_index, scores.detach(), "amax", include_self=False)
out = (scores - top.index_select(0, index)).exp()
out = out / torch.zeros_like(top).scatter_add_(0, head_index, out).index_select(0, index)"""


def _scatter_reduce(reduce: str, reference: str, backward: Backward | None = None) -> Call:
    return Call(
        f'out.scatter_reduce_(0, index, src, "{reduce}")',
        reference,
        "out = src.new_zeros(nodes, width)\n"
        f'out.scatter_reduce_(0, row_index, src, "{reduce}", include_self=False)',
        needs=_REDUCE,
        backward=backward,
    )


def _dropout(name: str) -> Call:
    """The mask is torch's to choose, but it must keep about five values in ten."""
    reference = "np.where(out[0] != 0, 2 * x, 0), np.array(5)"
    return Call(name, reference, checked="out, (10 * (out != 0).float().mean()).round()")


GATHERS = with_backward_passes(
    Call("x.index_select(0, index)", "x[index]", backward=_ROWS_BACKWARD, is_tiny_too=True),
    Call("x.gather(0, index)", "x[index]", "out = x.gather(0, row_index)", backward=_ROWS_BACKWARD),
    Call("x[index]", "x[index]", backward=_ROWS_BACKWARD),
    Call("vector.index_select(0, index)", "vector[index]", backward=_VECTOR_BACKWARD),
    Call("vector.gather(0, index)", "vector[index]", backward=_VECTOR_BACKWARD),
    Call("vector[index]", "vector[index]", backward=_VECTOR_BACKWARD),
    Call("edge_index[:, edge_mask]", "edge_index[:, edge_mask]"),
    Call(
        "x[node_mask]",
        "x[node_mask]",
        backward=Backward(
            "x", "grad_masked", "scatter_sum(grad_masked, node_mask.nonzero()[0], nodes)"
        ),
    ),
)
SCATTERS = with_backward_passes(
    Call(
        "out.index_add_(0, index, src)",
        "scatter_sum(src, index, nodes)",
        "out = src.new_zeros(nodes, width).index_add_(0, index, src)",
        is_tiny_too=True,
    ),
    Call(
        "out.index_add_(0, index, src) / degree",
        "scatter_mean(src, index, nodes)",
        "out = src.new_zeros(nodes, width).index_add_(0, index, src) / degree",
    ),
    Call(
        "out.scatter_add_(0, index, src)",
        "scatter_sum(src, index, nodes)",
        "out = src.new_zeros(nodes, width).scatter_add_(0, row_index, src)",
        backward=Backward("src", "grad_nodes", "grad_nodes[index]", ON_REQUEST),
    ),
    Call(
        "out.scatter_add_(0, index, values)",
        "scatter_sum(values, index, nodes)",
        "out = values.new_zeros(nodes).scatter_add_(0, index, values)",
    ),
    _scatter_reduce("sum", "scatter_sum(src, index, nodes)"),
    _scatter_reduce("mean", "scatter_mean(src, index, nodes)"),
    _scatter_reduce(
        "amax",
        "scatter_max(src, index, nodes)",
        backward=Backward("src", "grad_nodes", "max_gradient(src, index, grad_nodes)"),
    ),
    Call(
        "softmax(scores, index)",
        "softmax(scores, index, nodes)",
        _SOFTMAX,
        needs=_REDUCE,
        backward=Backward(
            "scores", "grad_scores", "softmax_gradient(scores, index, nodes, grad_scores)"
        ),
    ),
)
PREPARATIONS = with_backward_passes(
    Call("index.sort()", "(np.sort(index),) * 2", checked="out[0], index[out[1]]"),
    Call("index.unique(return_inverse=True)", "np.unique(index, return_inverse=True)"),
    Call("index.bincount()", "np.bincount(index)"),
    Call(
        "coo.coalesce()",
        "coalesce(edge_index, values, nodes)",
        checked="out.indices(), out.values()",
    ),
    Call(
        "coo.to_sparse_csr()",
        "to_csr(*coalesce(edge_index, values, nodes), nodes)",
        "out = coalesced.to_sparse_csr()",
        "out.crow_indices(), out.col_indices(), out.values()",
        needs="Tensor.to_sparse_csr",
    ),
    Call(
        "dense.to_sparse()",
        "np.stack(dense.nonzero()), dense[dense != 0]",
        checked="out.indices(), out.values()",
    ),
)
DENSE = with_backward_passes(
    Call(
        "F.linear(x, weight, bias)",
        "x @ weight.T + bias",
        backward=Backward("weight", "grad_nodes", "grad_nodes.T @ x"),
        is_tiny_too=True,
    ),
    _dropout("F.dropout(x, 0.5)"),
    _dropout("x * (torch.rand_like(x) > 0.5) / 0.5"),
    Call("F.embedding(index, x)", "x[index]", backward=_ROWS_BACKWARD),
    Call("torch.bmm(adjacencies, features)", "adjacencies @ features"),
    Call(
        "torch.baddbmm(features, adjacencies, features)",
        "features + adjacencies @ features",
        preset=ON_REQUEST,
    ),
    Call("vector + vector", "2 * vector", is_tiny_too=True),
)
SPARSE = with_backward_passes(
    Call(
        "torch.sparse.mm(coo, coo)",
        "square(edge_index[:, ::5], values[::5], nodes)",
        "out = torch.sparse.mm(thin, thin)",
        "out.coalesce().indices(), out.coalesce().values()",
        needs="_sparse_sparse_matmul",
        setup="thin = torch.sparse_coo_tensor(edge_index[:, ::5], values[::5], (nodes, nodes))\n"
        "thin = thin.coalesce()",
    ),
    Call(
        "torch.sparse.sampled_addmm(csr, x, x.T)",
        "sampled_addmm(*coalesce(edge_index, values, nodes), x)",
        checked="out.values()",
        needs="sparse.sampled_addmm",
    ),
    Call(
        "torch.sparse.softmax(coo, 1)",
        "row_softmax(*coalesce(edge_index, values, nodes), nodes)",
        "out = torch.sparse.softmax(coalesced, 1)",
        "out.coalesce().values()",
    ),
)
_EMBEDDING = """\
table = torch.nn.Parameter(x.clone())
# With these settings every step is the same, and can be checked.
optimizer = torch.optim.SparseAdam([table], lr=1, betas=(0.0, 0.0), eps=1)"""
_HETEROGENEOUS = """\
from torch_geometric.nn import HeteroConv, SAGEConv
graph = {("user", "rates", "item"): edge_index, ("item", "rated_by", "user"): edge_index.flip(0)}
layers = {relation: SAGEConv(width, width) for relation in graph}
conv = place(HeteroConv(layers))
optimizer = torch.optim.Adam(conv.parameters())"""
LAYERS = with_backward_passes(
    Call(
        "F.embedding(index, table, sparse=True) with SparseAdam",
        "adam_step(scatter_sum(src[::10], index[::10], nodes))",
        "optimizer.zero_grad()\n"
        "F.embedding(index[::10], table, sparse=True).backward(src[::10])\n"
        "optimizer.step()\n"
        "out = table.detach()",
        '(x - out) / optimizer.state[table]["step"]',
        setup=_EMBEDDING,
    ),
    Call(
        "HeteroConv of SAGEConv with Adam",
        "tuple(grad_nodes.T @ scatter_mean(x[sources], targets, nodes)"
        " for sources, targets in (edge_index, edge_index[::-1]))",
        "optimizer.zero_grad()\n"
        'hidden = conv({"user": x, "item": x}, graph)\n'
        '(hidden["user"] + hidden["item"]).backward(grad_nodes)\n'
        "optimizer.step()\n"
        "out = tuple(layer.lin_l.weight.grad for layer in layers.values())",
        setup=_HETEROGENEOUS,
        libraries="torch_geometric",
    ),
    *(
        Call(
            f"global_{reduce}_pool(x, batch)",
            f"scatter_{reduce}(x, batch, nodes // 25)",
            setup=f"from torch_geometric.nn import global_{reduce}_pool",
            libraries="torch_geometric",
        )
        for reduce in ("mean", "max")
    ),
)
# At 16 columns and more, `scatter_add_` refuses such an index on the CPU.
INT32 = with_backward_passes(
    Call(
        "x.gather(0, int32_index)", "x[index]", "out = x.gather(0, int32_index.expand(-1, width))"
    ),
    *(
        Call(
            f"out.scatter_add_(0, {index}, scores)",
            "scatter_sum(scores, index, nodes)",
            f"out = scores.new_zeros(nodes, 8).scatter_add_(0, {index}.expand(-1, 8), scores)",
            backward=Backward("scores", "grad_narrow", "grad_narrow[index]"),
        )
        for index in ("int32_index", "int32_index.long()")
    ),
    *(
        Call(
            f"SimpleConv()(narrow, {edges})",
            "scatter_sum(narrow[edge_index[0]], edge_index[1], nodes)",
            f"out = conv(narrow, {edges})",
            backward=Backward(
                "narrow",
                "grad_narrow",
                "scatter_sum(grad_narrow[edge_index[1]], edge_index[0], nodes)",
            ),
            setup="from torch_geometric.nn import SimpleConv\nconv = SimpleConv()",
            libraries="torch_geometric",
        )
        for edges in ("int32_edge_index", "int32_edge_index.long()")
    ),
)

# By their class in benchmarks/message_passing.py.
SUITES = {
    "Gather": GATHERS,
    "Scatter": SCATTERS,
    "Preparation": PREPARATIONS,
    "Dense": DENSE,
    "Sparse": SPARSE,
    "Layers": LAYERS,
    "Int32": INT32,
    "Loading": LOADING,
}
CALLS = {name: call for calls in SUITES.values() for name, call in calls.items()}

# Each can take the place of the others in its group, and so can their backward passes.
_GROUPS = [
    (
        "x[index]",
        "x.index_select(0, index)",
        "x.gather(0, index)",
        "F.embedding(index, x)",
        "x.gather(0, int32_index)",
    ),
    ("vector[index]", "vector.index_select(0, index)", "vector.gather(0, index)"),
    (
        "out.index_add_(0, index, src)",
        "out.scatter_add_(0, index, src)",
        'out.scatter_reduce_(0, index, src, "sum")',
    ),
    ("out.scatter_add_(0, int32_index, scores)", "out.scatter_add_(0, int32_index.long(), scores)"),
    ('out.scatter_reduce_(0, index, src, "mean")', "out.index_add_(0, index, src) / degree"),
    ("F.dropout(x, 0.5)", "x * (torch.rand_like(x) > 0.5) / 0.5"),
    ("SimpleConv()(narrow, int32_edge_index)", "SimpleConv()(narrow, int32_edge_index.long())"),
]


def _equivalents() -> list[list[str]]:
    groups = []
    for forward in _GROUPS:
        groups.append(list(forward))
        backward = [name + BACKWARD_ENDING for name in forward if name + BACKWARD_ENDING in CALLS]
        if len(backward) > 1:
            groups.append(backward)
    return groups


EQUIVALENTS = _equivalents()
