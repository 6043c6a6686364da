"""What the dtype cases share: a call, its reference, and the order of their readings."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Callable, ClassVar, Iterator

import torch
from torch import Tensor

from kernelwatch.measure import accuracy, devices, meters
from kernelwatch.measure.record import STANDARD_METRICS, UNCHECKED, Outcome, Reading, publishable
from kernelwatch.measure.serving import request
from kernelwatch.measure.serving.request import wanted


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


class Uncheckable(Exception):
    """The result has no reference. The case is measured all the same, and marked."""


@dataclass(frozen=True)
class CheckedCase(ABC):
    device: str

    metrics: ClassVar[tuple[str, ...]] = (*STANDARD_METRICS, "device_time")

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
        if request.current().verifies or wanted(
            "relative_error", "mean_squared_error", "input_rounding_error"
        ):
            try:
                yield from _errors(kernel, results[0])
            except Uncheckable as why:
                marks[UNCHECKED] = publishable(str(why))
                gap = Reading(outcome=Outcome.UNSUPPORTED, reason=f"unchecked: {why}")
                yield from ((name, gap) for name in ("relative_error", "mean_squared_error"))
        results.clear()
        for name, reading in _costs(device, kernel, first):
            yield name, reading.with_details(**marks)


def _costs(
    device: devices.Device, kernel: CheckedCall, first: float
) -> Iterator[tuple[str, Reading]]:
    yield "first_call_time", Reading(first)
    if wanted("held_memory"):
        yield from zip(("peak_memory", "held_memory"), meters.memory(device, kernel.call))
    elif wanted("peak_memory"):
        yield "peak_memory", meters.peak_memory(device, kernel.call)
    work = {"bytes": kernel.bytes, "operations": kernel.operations, **kernel.details}
    yield from meters.times(device, kernel.call, **work if kernel.bytes else {})


def _errors(kernel: CheckedCall, result: Any) -> Iterator[tuple[str, Reading]]:
    if kernel.error_of:
        error = kernel.error_of(result)
    else:
        assert kernel.expected
        expected = kernel.expected()
        if kernel.unrounded:
            rounding = accuracy.compare(expected, kernel.unrounded())
            yield "input_rounding_error", rounding.reading(torch.float64)
        error = accuracy.finite_error("the result", kernel.joined(result), expected)
    # The error is worth tracking even where it is too large for the time to count.
    yield from error.readings(kernel.dtype)
    error.require_within(kernel.limit, "the result")
