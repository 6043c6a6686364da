"""The base of every case that is one call: it checks the call's result, and then measures it.

A subclass has its parameters as fields, and a `kernel` method that returns the call together with
its float64 reference.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, Callable, ClassVar, Iterator

import torch
from torch import Tensor

from kernelwatch.measure import accuracy, devices, meters, metrics
from kernelwatch.measure.metrics import Metric
from kernelwatch.measure.record import UNCHECKED, Outcome, Reading, publishable
from kernelwatch.measure.serving import request
from kernelwatch.workloads.scripted import ScriptedCase

# The metrics of a case whose call has an `unrounded` answer.
WITH_ROUNDING = metrics.names(*metrics.STANDARD, metrics.INPUT_ROUNDING_ERROR)


@dataclass(frozen=True)
class CheckedCall:
    call: Callable[[], Any]  # returns a tensor or a NumPy value
    expected: Callable[[], Tensor] | None  # from the inputs as the kernel got them, already rounded
    limit: float  # past this relative error the result is wrong; 0 demands an exact one
    dtype: torch.dtype
    bytes: int  # the fewest that it must move; 0 where that says nothing
    operations: int = 0
    details: dict[str, Any] = field(default_factory=dict)
    unrounded: Callable[[], Tensor] | None = None  # the answer for the float64 inputs
    joined: Callable[[Any], Tensor] = torch.as_tensor  # what the call returns, as one tensor
    error_of: Callable[[Any], accuracy.Error] | None = None  # a result, in place of `expected`
    has_workers: bool = False  # which would inherit the one core that their parent is bound to

    def error_in(self, result: Any) -> accuracy.Error:
        if self.error_of:
            return self.error_of(result)
        assert self.expected
        expected = self.expected()
        return accuracy.finite_error("the result", self.joined(result), expected)

    def rounding_error(self) -> accuracy.Error:
        """What rounding the inputs to the dtype costs by itself."""
        assert self.expected and self.unrounded
        return accuracy.compare(self.expected(), self.unrounded())


class Uncheckable(Exception):
    """The result has no reference. The case is measured all the same, and marked."""


@dataclass(frozen=True)
class CheckedCase(ScriptedCase):
    device: str

    metrics: ClassVar[tuple[str, ...]] = metrics.names(*metrics.STANDARD)

    @abstractmethod
    def kernel(self) -> CheckedCall: ...

    def measure(self) -> Iterator[tuple[str, Reading]]:
        device = devices.open_device(self.device)
        kernel = self.kernel()
        if kernel.has_workers:
            device.cores = 0
        results = []
        first = device.seconds(lambda: results.append(kernel.call()))

        marks = {}
        errors = metrics.names(*metrics.ERRORS)
        if request.current().verifies or request.wanted(*errors, metrics.INPUT_ROUNDING_ERROR.name):
            try:
                yield from _errors(kernel, results[0])
            except Uncheckable as why:
                marks[UNCHECKED] = publishable(str(why))
                gap = Reading(outcome=Outcome.UNSUPPORTED, reason=f"unchecked: {why}")
                for name in errors:
                    yield name, gap
        results.clear()
        for name, reading in _costs(device, kernel, first):
            yield name, reading.with_details(**marks)

    def measured_call(self, metric: Metric) -> Callable[[], object]:
        return self.kernel().call

    def measured_error(self, metric: Metric) -> accuracy.Error:
        checked = self.kernel()
        if metric is metrics.INPUT_ROUNDING_ERROR:
            return checked.rounding_error()
        return checked.error_in(checked.call())


def _costs(
    device: devices.Device, kernel: CheckedCall, first: float
) -> Iterator[tuple[str, Reading]]:
    yield meters.first_call(first)
    yield from meters.peak_and_held(device, kernel.call)
    work: dict[str, Any] = {}
    if kernel.bytes:
        work = {"bytes": kernel.bytes, "operations": kernel.operations, **kernel.details}
    yield from meters.times(device, kernel.call, **work)


def _errors(kernel: CheckedCall, result: Any) -> Iterator[tuple[str, Reading]]:
    if kernel.unrounded:
        yield metrics.INPUT_ROUNDING_ERROR.name, kernel.rounding_error().reading(torch.float64)
    error = kernel.error_in(result)
    # The error is worth tracking even where it is too large for the time to count.
    yield from error.readings(kernel.dtype)
    error.require_within(kernel.limit, "the result")
