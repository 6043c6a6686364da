"""The memory that `torch.compile` holds on to, with and without a graph break.

The leaks of tensors that users report lie mostly in Dynamo, which captures the graphs, and in
AOTAutograd. So these cases use the backends that stop after those, and that take a fraction of
Inductor's time. Such a model is no faster for being compiled, so nothing is timed.
"""

from __future__ import annotations

import copy
import dataclasses
import gc
from dataclasses import dataclass
from typing import Any, Callable, Iterator

import torch
from torch import Tensor, nn

from kernelwatch.measure import compat, metrics
from kernelwatch.measure.libraries import require_module
from kernelwatch.measure.record import Reading
from kernelwatch.workloads.around_a_step import equations
from kernelwatch.workloads.around_a_step.checking import checked_call
from kernelwatch.workloads.checked_calls import CheckedCall, CheckedCase

MODES = ("training", "inference")
GRAPHS = ("no graph break", "a graph break")
_NODES, _EDGES, _WIDTH = 5_000, 5_000, 64  # a tensor of features takes 1.3 MB
_HOPS, _STEPS = 3, 3
_DELETED_WIDTH = 1_024  # such a model takes 4.2 MB
_COMPILER_FLOOR = 2e6  # bytes; under this, it may be only the code that was generated


def _sum_of_neighbours(x: Tensor, edge_index: Tensor) -> Tensor:
    return torch.zeros_like(x).index_add(0, edge_index[1], x.index_select(0, edge_index[0]))


class _InitialResidualLayer(nn.Module):
    def __init__(self, aggregate: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.aggregate = aggregate
        self.linear = nn.Linear(_WIDTH, _WIDTH)

    def forward(self, x: Tensor, first: Tensor, edge_index: Tensor) -> Tensor:
        return torch.tanh(self.linear(first + self.aggregate(x, edge_index)))


def _output_and_gradient(layer: Any, x: Tensor, edge_index: Tensor) -> tuple[Tensor, ...]:
    """The first hop gets one tensor for two arguments, so the compiled layer has two variants."""
    hidden = first = x.sin()
    for _ in range(_HOPS):
        hidden = layer(hidden, first, edge_index)
    if not hidden.requires_grad:
        return (hidden,)
    return (hidden.detach(), *torch.autograd.grad(hidden.sum(), [x]))


@dataclass(frozen=True)
class CompiledStepsCase(CheckedCase):
    mode: str
    graph: str

    metrics = metrics.names(*metrics.UNTIMED)
    preset = "default"

    def kernel(self) -> CheckedCall:
        compile = compat.require_torch("compile")
        compat.allow_tf32(False)
        torch.manual_seed(0)
        x, edge_index = torch.randn(_NODES, _WIDTH), equations.random_edges(_NODES, _EDGES)
        plain = _InitialResidualLayer(_sum_of_neighbours)
        layer = copy.deepcopy(plain).to(self.device)
        compiled = compile(layer, backend="aot_eager")
        if self.graph == "a graph break":
            layer.aggregate = require_module("torch._dynamo").disable(_sum_of_neighbours)
        placed = x.detach().to(self.device).requires_grad_(), edge_index.to(self.device)

        def steps() -> tuple[Tensor, ...]:
            """What only the garbage collector would free piles up, and so shows in the peak."""
            gc.disable()
            try:
                with torch.set_grad_enabled(self.mode == "training"):
                    for _ in range(_STEPS - 1):
                        _output_and_gradient(compiled, *placed)
                    return _output_and_gradient(compiled, *placed)
            finally:
                gc.enable()

        def expected() -> tuple[Tensor, ...]:
            with torch.set_grad_enabled(self.mode == "training"):
                return _output_and_gradient(plain.double(), x.double().requires_grad_(), edge_index)

        return checked_call(steps, expected)


@dataclass(frozen=True)
class DeletedModelCase(CheckedCase):
    """Each call makes a model, compiles it, runs it and drops it, as a search of settings does."""

    metrics = metrics.names(*metrics.LEAK_ONLY)
    preset = "default"

    def kernel(self) -> CheckedCall:
        compile = compat.require_torch("compile")
        compat.allow_tf32(False)
        torch.manual_seed(0)
        original = nn.Sequential(nn.Linear(_DELETED_WIDTH, _DELETED_WIDTH), nn.Tanh())
        x = torch.randn(8, _DELETED_WIDTH)

        def call() -> Any:
            model = compile(copy.deepcopy(original).to(self.device), backend="eager")
            return model(x.to(self.device)).detach()

        return checked_call(call, lambda: copy.deepcopy(original).double()(x.double()))

    def measure(self) -> Iterator[tuple[str, Reading]]:
        for name, reading in super().measure():
            if metrics.metric_named(name).is_leak:
                reading = dataclasses.replace(reading, floor=_COMPILER_FLOOR)
            yield name, reading
