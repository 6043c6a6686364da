"""Checking and measuring one backend on one problem."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Iterator, Optional, Tuple

import torch
from torch import Tensor

from kernelwatch.measure import accuracy, devices, meters
from kernelwatch.measure.record import NoNumber, Outcome, Reading
from kernelwatch.measure.serving import request
from kernelwatch.measure.serving.request import wanted
from kernelwatch.workloads.spmm import backends, reference
from kernelwatch.workloads.spmm.backends import Prepared
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.problems import PROBLEMS, Inputs, Problem, Published

_LIMIT = 1e-4  # of the relative error; float32 rounding stays under 1e-5

Result = Tuple[Tensor, Optional[Tensor], Optional[Tensor]]


@dataclass(frozen=True)
class SpmmCase:
    device: str
    graph: str
    backend: str

    metrics = (
        "prepare_time",
        "forward_error",
        "forward_memory",
        "forward_time",
        "forward_backward_error",
        "forward_backward_memory",
        "forward_backward_time",
        "held_memory",
        "forward_device_time",
        "forward_backward_device_time",
    )

    @property
    def preset(self) -> str | None:
        problem = PROBLEMS[self.graph]
        smaller = "quick" if problem.preset == "default" else "default"
        return smaller if self.backend in problem.sooner_for else problem.preset

    def problem(self) -> Problem:
        return PROBLEMS[self.graph]

    def preparer(self) -> Callable[[Matrix], Prepared]:
        return backends.load(self.backend)

    def measure(self) -> Iterator[tuple[str, Reading]]:
        device = devices.open_device(self.device)
        prepare, problem = self.preparer(), self.problem()
        inputs = problem.inputs(self.device)
        step = SpmmCalls(prepare(inputs.matrix), inputs)
        out = step.forward()
        verifying = request.current().verifies or wanted("forward_error", "forward_backward_error")
        if verifying:
            expected = reference.product(inputs.matrix, inputs.dense)
            error = accuracy.verify("the output", out, expected, _LIMIT)
            yield "forward_error", error.reading(torch.float32)
        del out
        if wanted("forward_memory"):
            yield "forward_memory", meters.peak_memory(device, step.forward)
        yield from meters.times(device, step.forward, "forward_", **_work(inputs, backward=False))
        if wanted("prepare_time"):
            yield "prepare_time", meters.steady_time(device, lambda: prepare(inputs.matrix))

        if verifying:
            error_reading = step.verify_training(expected).reading(torch.float32)
            if problem.published:
                error_reading = error_reading.with_details(total=step.reproduce(problem.published))
            yield "forward_backward_error", error_reading
        if wanted("forward_backward_memory", "held_memory"):
            if not verifying:
                step.forward_backward()
            memory = meters.memory(device, step.forward_backward)
            yield from zip(("forward_backward_memory", "held_memory"), memory)
        work = _work(inputs, backward=True)
        yield from meters.times(device, step.forward_backward, "forward_backward_", **work)


def _work(inputs: Inputs, *, backward: bool) -> dict[str, Any]:
    moved, operations = inputs.work(backward=backward)
    nnz = len(inputs.matrix.values)
    return {"entries": nnz, "bytes": moved, "operations": operations, "arithmetic": "float32"}


class SpmmCalls:
    """The calls that are measured, and their checks."""

    def __init__(self, prepared: Prepared, inputs: Inputs) -> None:
        self._prepared = prepared
        self._inputs = inputs
        self._dense = inputs.dense.detach().requires_grad_()

    def forward(self) -> Tensor:
        with torch.no_grad():
            return self._prepared.multiply(self._inputs.dense)

    def forward_backward(self, grad_output: Tensor | None = None) -> Result:
        """The output and both gradients. Like a training step, it keeps none for the next."""
        leaf, dense = self._prepared.leaf, self._dense
        out = self._prepared.multiply(dense)
        out.backward(self._inputs.grad_output if grad_output is None else grad_output)
        result = out.detach(), leaf.grad, dense.grad
        leaf.grad = dense.grad = None
        return result

    def verify_training(self, expected: Tensor, result: Result | None = None) -> accuracy.Error:
        """The largest error among the output and the two gradients, of a new step by default."""
        matrix, dense, grad_output = (
            self._inputs.matrix,
            self._inputs.dense,
            self._inputs.grad_output,
        )
        out, leaf_gradient, dense_gradient = result or self.forward_backward()
        checks = [
            ("the output", out, expected),
            ("Y's gradient", dense_gradient, reference.dense_gradient(matrix, grad_output)),
            (
                "the values' gradient",
                None if leaf_gradient is None else self.at_edges(leaf_gradient),
                reference.value_gradient(matrix, dense, grad_output),
            ),
        ]
        errors = [accuracy.verify(*check, _LIMIT) for check in checks]
        return max(errors, key=lambda error: error.relative)

    def reproduce(self, published: Published) -> float:
        """Check t = out.sum() and its gradient against the published values, and return t."""
        out, leaf_gradient, _ = self.forward_backward(torch.ones_like(self._inputs.grad_output))
        total = float(out.sum(dtype=torch.float64))
        if not abs(total - published.total) <= 1e-5 * abs(published.total):
            raise NoNumber(Outcome.WRONG, f"the sum is {total}, and {published.total} is published")
        assert leaf_gradient is not None
        ends = self.at_edges(leaf_gradient)[[0, 1, 2, -3, -2, -1]]
        accuracy.verify("the sum's gradient", ends, torch.tensor(published.gradient_ends), 1e-5)
        return total

    def at_edges(self, gradient: Tensor) -> Tensor:
        if self._prepared.in_edge_order:
            return gradient
        return self._inputs.matrix.at_edges(gradient)
