"""A call as source code, so that a script for a bug report is the very code that was measured.

This module imports no torch. `index` has one node for each edge, and some nodes far more often.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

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
    "int32_index": "index.int()[:, None]",
    "int32_edge_index": "edge_index.int()",
    "batch": "(torch.arange(nodes) // 25).to(device)",
    "edge_mask": "(torch.rand(edges) < 0.5).to(device)",
    "node_mask": "(torch.rand(nodes) < 0.5).to(device)",
    "x": "place(torch.randn(nodes, width))",
    "narrow": "place(torch.randn(nodes, 8))",
    "vector": "place(torch.randn(nodes))",
    "src": "place(torch.randn(edges, width))",
    "values": "place(torch.randn(edges))",
    "scores": "place(torch.randn(edges, 8))",
    "degree": "place(index.bincount(minlength=nodes).clamp(min=1)[:, None].float())",
    "weight": "place(torch.randn(width, width))",
    "bias": "place(torch.randn(width))",
    "coo": "torch.sparse_coo_tensor(edge_index, values, (nodes, nodes))",
    "coalesced": "coo.coalesce()",
    "csr": "coalesced.to_sparse_csr()",
    "dense": "place((torch.rand(nodes // 10, nodes // 10) < 0.02).float())",
    "adjacencies": "place(torch.rand(nodes // 50, 50, 50))",
    "features": "place(torch.randn(nodes // 50, 50, width))",
    "grad_nodes": "place(torch.randn(nodes, width))",
    "grad_narrow": "place(torch.randn(nodes, 8))",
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
    setup: str = ""  # lines that run once
    libraries: str = ""  # the modules that it uses beside torch, with spaces between
    has_workers: bool = False

    def preset_at(self, size: str) -> str:
        if size == LARGE:
            return "full"
        return self.preset if size == USUAL or self.is_tiny_too else ON_REQUEST

    @property
    def body(self) -> list[str]:
        return self.code.splitlines() or [f"out = {self.name}"]

    def source(self, size: str) -> str:
        """Of `prepare(place)`, which returns the call. It needs `torch`, `F` and `device`."""
        needed = self._inputs("\n".join([self.setup, *self.body]))
        lines = [
            "torch.manual_seed(0)",
            "nodes, edges, width = {}, {}, {}".format(*SIZES[size]),
            *(f"{name} = {_INPUTS[name]}" for name in needed),
            *([f"{self.leaf}.requires_grad_()"] if self.leaf else []),
            *self.setup.splitlines(),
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


def with_backward_passes(*calls: Call) -> dict[str, Call]:
    found = {}
    for call in calls:
        found[call.name] = call
        if back := call.backward:
            name, leaf = f"{call.name}.backward(grad)", back.leaf
            ending = [f"out.backward({back.grad_output})", f"out, {leaf}.grad = {leaf}.grad, None"]
            code = "\n".join([*call.body, *ending])
            preset = ON_REQUEST if call.preset == ON_REQUEST else back.preset
            found[name] = replace(
                call,
                name=name,
                reference=back.reference,
                code=code,
                backward=None,
                preset=preset,
                is_tiny_too=False,
                leaf=leaf,
            )
    return found
