"""Checking and measuring one backend on one problem."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Iterator, Optional, Tuple

import torch
from torch import Tensor

from kernelwatch.measure import accuracy, devices, meters, metrics
from kernelwatch.measure.metrics import FORWARD, FORWARD_BACKWARD, Metric
from kernelwatch.measure.record import NoNumber, Outcome, Reading
from kernelwatch.measure.serving import request
from kernelwatch.workloads.scripted import ScriptedCase
from kernelwatch.workloads.spmm import backends, reference
from kernelwatch.workloads.spmm.prepared import Prepared
from kernelwatch.workloads.spmm.problems import PROBLEMS, Inputs, Problem, Published

_LIMIT = 1e-4  # of the relative error; float32 rounding stays under 1e-5

# The output, the gradient of the matrix's values, and that of the dense matrix.
Result = Tuple[Tensor, Optional[Tensor], Optional[Tensor]]


@dataclass(frozen=True)
class SpmmCase(ScriptedCase):
    device: str
    graph: str
    backend: str

    metrics = metrics.names(*metrics.SPARSE_PRODUCT)

    @property
    def preset(self) -> str | None:
        problem = PROBLEMS[self.graph]
        if self.backend not in problem.sooner_for:
            return problem.preset
        return "quick" if problem.preset == "default" else "default"

    def problem(self) -> Problem:
        return PROBLEMS[self.graph]

    def preparer(self) -> backends.Prepare:
        return backends.load(self.backend)

    def measure(self) -> Iterator[tuple[str, Reading]]:
        device = devices.open_device(self.device)
        prepare, problem = self.preparer(), self.problem()
        inputs = problem.inputs(self.device)
        step = SpmmCalls(prepare(inputs.matrix), inputs)
        out = step.forward()
        errors = metrics.names(FORWARD.error, FORWARD_BACKWARD.error)
        verifying = request.current().verifies or request.wanted(*errors)
        if verifying:
            expected = reference.product(inputs.matrix, inputs.dense)
            error = accuracy.verify("the output", out, expected, _LIMIT)
            yield FORWARD.error.name, error.reading(torch.float32)
        del out
        yield from meters.peak_alone(device, step.forward, FORWARD)
        yield from meters.times(device, step.forward, FORWARD, **_work(inputs, backward=False))
        if request.wanted(metrics.PREPARE_TIME.name):
            preparation = meters.steady_time(device, lambda: prepare(inputs.matrix))
            yield metrics.PREPARE_TIME.name, preparation

        if verifying:
            error_reading = step.verify_training(expected).reading(torch.float32)
            if problem.published and request.wanted(FORWARD_BACKWARD.error.name):
                error_reading = error_reading.with_details(total=step.reproduce(problem.published))
            yield FORWARD_BACKWARD.error.name, error_reading
        if meters.wants_memory(FORWARD_BACKWARD):
            if not verifying:
                step.forward_backward()  # it must have run once
            yield from meters.peak_and_held(device, step.forward_backward, FORWARD_BACKWARD)
        work = _work(inputs, backward=True)
        yield from meters.times(device, step.forward_backward, FORWARD_BACKWARD, **work)

    def measured_call(self, metric: Metric) -> Callable[[], object]:
        backend, inputs = self.preparer(), self.problem().inputs(self.device)
        if metric.is_preparation:
            return lambda: backend(inputs.matrix)
        step = SpmmCalls(backend(inputs.matrix), inputs)
        if metric in metrics.FORWARD.all:
            return step.forward
        return step.forward_backward

    def measured_error(self, metric: Metric) -> accuracy.Error:
        backend, inputs = self.preparer(), self.problem().inputs(self.device)
        step = SpmmCalls(backend(inputs.matrix), inputs)
        expected = reference.product(inputs.matrix, inputs.dense)
        if metric in metrics.FORWARD.all:
            return accuracy.compare(step.forward(), expected)
        return step.verify_training(expected)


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
        inputs = self._inputs
        out, leaf_gradient, y_gradient = result or self.forward_backward()
        if leaf_gradient is not None:
            leaf_gradient = self.at_edges(leaf_gradient)
        exact_y = reference.dense_gradient(inputs.matrix, inputs.grad_output)
        exact_values = reference.value_gradient(inputs.matrix, inputs.dense, inputs.grad_output)
        errors = [
            accuracy.verify("the output", out, expected, _LIMIT),
            accuracy.verify("Y's gradient", y_gradient, exact_y, _LIMIT),
            accuracy.verify("the values' gradient", leaf_gradient, exact_values, _LIMIT),
        ]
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
