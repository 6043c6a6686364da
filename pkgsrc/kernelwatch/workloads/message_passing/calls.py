"""The calls as source code, so that a script for a bug report is the very code that was measured.

This module imports no torch. `index` has one node for each edge, and some nodes far more often.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass

from kernelwatch.measure.settings import ON_REQUEST

TINY, USUAL, LARGE = "n100-e400-w16", "n10k-e100k-w64", "n170k-e1.2M-w64"
# Nodes, edges and width: a few molecules, about pubmed, and about ogbn-arxiv.
SIZES = {TINY: (100, 400, 16), USUAL: (10_000, 100_000, 64), LARGE: (170_000, 1_200_000, 64)}

# Each may use those before it. `place` gives a tensor its device and its dtype.
_INPUTS = {
    "order": "torch.rand(nodes).argsort()",
    "index": "order[(nodes * torch.rand(edges).double() ** 2).long()].to(device)",
    "edge_index": "torch.stack([index, torch.randint(nodes, (edges,)).to(device)])",
    "row_index": "index[:, None].expand(edges, width)",
    "head_index": "index[:, None].expand(edges, 8)",
    "edge_mask": "(torch.rand(edges) < 0.5).to(device)",
    "node_mask": "(torch.rand(nodes) < 0.5).to(device)",
    "x": "place(torch.randn(nodes, width))",
    "vector": "place(torch.randn(nodes))",
    "src": "place(torch.randn(edges, width))",
    "values": "place(torch.randn(edges))",
    "scores": "place(torch.randn(edges, 8))",
    "degree": "place(index.bincount(minlength=nodes).clamp(min=1)[:, None].float())",
    "weight": "place(torch.randn(width, width))",
    "bias": "place(torch.randn(width))",
    "coo": "torch.sparse_coo_tensor(edge_index, values, (nodes, nodes))",
    "coalesced": "coo.coalesce()",
    "dense": "place((torch.rand(nodes // 10, nodes // 10) < 0.02).float())",
    "adjacencies": "place(torch.rand(nodes // 50, 50, 50))",
    "features": "place(torch.randn(nodes // 50, 50, width))",
    "grad_nodes": "place(torch.randn(nodes, width))",
    "grad_scores": "place(torch.randn(edges, 8))",
    "grad_masked": "place(torch.randn(int(node_mask.sum()), width))",
}


@dataclass(frozen=True)
class Backward:
    leaf: str  # the input whose gradient is taken
    grad_output: str
    reference: str
    preset: str = "default"


@dataclass(frozen=True)
class Call:
    name: str  # as a user would type it
    reference: str  # in NumPy, with the helpers of references.py; `out` is the result
    code: str = ""  # lines that set `out`, where the name alone does not
    checked: str = "out"  # what is compared with the reference: a tensor or a tuple of them
    needs: str = ""  # an attribute of torch that old releases lack
    backward: Backward | None = None
    preset: str = "default"
    is_tiny_too: bool = False  # the default preset also has it where only its overhead counts
    leaf: str = ""

    def preset_at(self, size: str) -> str:
        if size == LARGE:
            return "full"
        return self.preset if size == USUAL or self.is_tiny_too else ON_REQUEST

    @property
    def body(self) -> list[str]:
        return self.code.splitlines() or [f"out = {self.name}"]

    def source(self, size: str) -> str:
        """Of `prepare(place)`, which returns the call. It needs `torch`, `F` and `device`."""
        needed = self._inputs("\n".join(self.body))
        lines = [
            "torch.manual_seed(0)",
            "nodes, edges, width = {}, {}, {}".format(*SIZES[size]),
            *(f"{name} = {_INPUTS[name]}" for name in needed),
            *([f"{self.leaf}.requires_grad_()"] if self.leaf else []),
            "",
            "def call():",
            *(f"    {line}" for line in [*self.body, "return out"]),
            "",
            "return call",
        ]
        return "def prepare(place):\n" + "\n".join(f"    {line}".rstrip() for line in lines) + "\n"

    @staticmethod
    def _inputs(code: str) -> list[str]:
        needed = _names(code)
        for name in reversed(list(_INPUTS)):
            if name in needed:
                needed |= _names(_INPUTS[name])
        return [name for name in _INPUTS if name in needed]


def _names(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}


def _with_backward_passes(*calls: Call) -> dict[str, Call]:
    found = {}
    for call in calls:
        found[call.name] = call
        if back := call.backward:
            name, leaf = f"{call.name}.backward(grad)", back.leaf
            ending = [f"out.backward({back.grad_output})", f"out, {leaf}.grad = {leaf}.grad, None"]
            code = "\n".join([*call.body, *ending])
            preset = ON_REQUEST if call.preset == ON_REQUEST else back.preset
            found[name] = Call(
                name, back.reference, code, needs=call.needs, preset=preset, leaf=leaf
            )
    return found


_OF_ROWS = Backward("x", "src", "scatter_sum(src, index, nodes)")
_OF_A_VECTOR = Backward("vector", "values", "scatter_sum(values, index, nodes)")
_REDUCE = "Tensor.scatter_reduce_"
_SOFTMAX = """\
top = scores.new_zeros(nodes, 8)
top.scatter_reduce_(0, head_index, scores.detach(), "amax", include_self=False)
out = (scores - top.index_select(0, index)).exp()
out = out / torch.zeros_like(top).scatter_add_(0, head_index, out).index_select(0, index)"""


def _scatter_reduce(reduce: str, reference: str, **more: object) -> Call:
    return Call(
        f'out.scatter_reduce_(0, index, src, "{reduce}")',
        reference,
        "out = src.new_zeros(nodes, width)\n"
        f'out.scatter_reduce_(0, row_index, src, "{reduce}", include_self=False)',
        needs=_REDUCE,
        **more,  # type: ignore[arg-type]
    )


GATHERS = _with_backward_passes(
    Call("x.index_select(0, index)", "x[index]", backward=_OF_ROWS, is_tiny_too=True),
    Call("x.gather(0, index)", "x[index]", "out = x.gather(0, row_index)", backward=_OF_ROWS),
    Call("x[index]", "x[index]", backward=_OF_ROWS),
    Call("vector.index_select(0, index)", "vector[index]", backward=_OF_A_VECTOR),
    Call("vector.gather(0, index)", "vector[index]", backward=_OF_A_VECTOR),
    Call("vector[index]", "vector[index]", backward=_OF_A_VECTOR),
    Call("edge_index[:, edge_mask]", "edge_index[:, edge_mask]"),
    Call(
        "x[node_mask]",
        "x[node_mask]",
        backward=Backward(
            "x", "grad_masked", "scatter_sum(grad_masked, node_mask.nonzero()[0], nodes)"
        ),
    ),
)
SCATTERS = _with_backward_passes(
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
        preset=ON_REQUEST,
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
PREPARATIONS = _with_backward_passes(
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
DENSE = _with_backward_passes(
    Call(
        "F.linear(x, weight, bias)",
        "x @ weight.T + bias",
        backward=Backward("weight", "grad_nodes", "grad_nodes.T @ x"),
        is_tiny_too=True,
    ),
    # The mask is torch's to choose, but it must keep about five values in ten.
    Call(
        "F.dropout(x, 0.5)",
        "np.where(out[0] != 0, 2 * x, 0), np.array(5)",
        checked="out, (10 * (out != 0).float().mean()).round()",
    ),
    Call("F.embedding(index, x)", "x[index]", backward=_OF_ROWS),
    Call("torch.bmm(adjacencies, features)", "adjacencies @ features"),
    Call("torch.baddbmm(features, adjacencies, features)", "features + adjacencies @ features"),
    Call("vector + vector", "2 * vector", is_tiny_too=True),
)
CALLS = {**GATHERS, **SCATTERS, **PREPARATIONS, **DENSE}

# Resident memory, since most of it is mapped libraries and no allocation.
IMPORT = """\
import re, time
def resident():
    return 1024 * int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
before, start = resident(), time.perf_counter()
import torch
seconds, memory = time.perf_counter() - start, resident() - before
"""
