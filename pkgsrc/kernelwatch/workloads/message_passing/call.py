"""A call as source code, so that a script for a bug report is the very code that was measured.

This module imports no torch. `index` has one node for each edge, and some nodes far more often.
"""

from __future__ import annotations

import ast
import builtins
import textwrap
from dataclasses import dataclass, replace

from kernelwatch.measure.settings import ON_REQUEST

TINY, USUAL, LARGE = "n100-e400-w16", "n10k-e100k-w64", "n170k-e1.2M-w64"
# Nodes, edges and width: a few molecules, about pubmed, and about ogbn-arxiv.
SIZES = {TINY: (100, 400, 16), USUAL: (10_000, 100_000, 64), LARGE: (170_000, 1_200_000, 64)}
BACKWARD_ENDING = ".backward(grad)"  # after a call's name, in that of its backward pass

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
_SOURCE = """\
import numpy as np
import torch
import torch.nn.functional as F
from kernelwatch.workloads.checked_calls import CheckedCall
from kernelwatch.workloads.message_passing.comparing import as_array, as_tuple, largest_error
{helper_imports}

def prepare(device):
    def place(tensor):
        return tensor.to(device)

    torch.manual_seed(0)
{setup}

    def call():
{body}
        return out

    def reference({parameters}):
        return {reference}

    def error_of(out):
        parts = as_tuple(({checked}))
        return largest_error(parts, as_tuple(reference({arguments})))

    return CheckedCall(
        call, None, {limit}, torch.float32, bytes=0, error_of=error_of, has_workers={has_workers}
    )
"""
_LIMIT = 1e-4  # of the relative error; float32 rounding stays under 1e-5


@dataclass(frozen=True)
class Backward:
    """The backward pass of a call, which is a case of its own."""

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
    leaf: str = ""  # of a backward pass: the input whose gradient is taken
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
        """A module that defines `prepare(device)`, which returns the `CheckedCall`."""
        setup = self._setup_lines(size)
        named = _names(self.reference) - set(dir(builtins))
        helpers = sorted(named & _called_names(self.reference))
        # The reference gets each variable that it names, with tensors as NumPy arrays.
        variables = sorted(named & _names("\n".join(setup)))
        arguments = {name: f"as_array({name})" for name in variables}
        if "out" in named:
            arguments["out"] = "[as_array(part) for part in parts]"
        references = "kernelwatch.workloads.message_passing.references"
        return _SOURCE.format(
            helper_imports="\n".join(f"from {references} import {name}" for name in helpers),
            setup=textwrap.indent("\n".join(setup), " " * 4),
            body=textwrap.indent("\n".join(self.body), " " * 8),
            parameters=", ".join(arguments),
            reference=self.reference,
            checked=self.checked,
            arguments=", ".join(arguments.values()),
            limit=_LIMIT,
            has_workers=self.has_workers,
        )

    def _setup_lines(self, size: str) -> list[str]:
        lines = ["nodes, edges, width = {}, {}, {}".format(*SIZES[size])]
        for name in self._inputs("\n".join([self.setup, *self.body])):
            lines.append(f"{name} = {_INPUTS[name]}")
        if self.leaf:
            lines.append(f"{self.leaf}.requires_grad_()")
        return lines + self.setup.splitlines()

    @staticmethod
    def _inputs(code: str) -> list[str]:
        """Those that the code names, and those that they are made from, in their order."""
        needed = _names(code)
        for name in reversed(list(_INPUTS)):
            if name in needed:
                needed |= _names(_INPUTS[name])
        return [name for name in _INPUTS if name in needed]


def _names(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}


def _called_names(code: str) -> set[str]:
    called = (node.func for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call))
    return {function.id for function in called if isinstance(function, ast.Name)}


def with_backward_passes(*calls: Call) -> dict[str, Call]:
    """By name: each call, and after it its backward pass if it declares one."""
    found = {}
    for call in calls:
        found[call.name] = call
        if back := call.backward:
            name, leaf = call.name + BACKWARD_ENDING, back.leaf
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
