"""What the dtype cases share: a call, its reference, and the order of their readings."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Callable, ClassVar, Iterator

import torch
from torch import Tensor

from kernelwatch.measure import accuracy, devices, meters
from kernelwatch.measure.record import STANDARD_METRICS, Reading
from kernelwatch.measure.settings import VERIFY, wanted


@dataclass(frozen=True)
class Kernel:
    call: Callable[[], Any]  # returns a tensor or a NumPy value
    expected: Callable[[], Tensor]  # from the inputs as the kernel got them, already rounded
    limit: float  # past this relative error the result is wrong; 0 demands an exact one
    dtype: torch.dtype
    bytes: int  # the fewest that it must move
    operations: int = 0
    details: dict[str, Any] = field(default_factory=dict)
    unrounded: Callable[[], Tensor] | None = None  # the answer for the float64 inputs
    joined: Callable[[Any], Tensor] = torch.as_tensor  # what the call returns, as one tensor


@dataclass(frozen=True)
class KernelCase(ABC):
    device: str

    metrics: ClassVar[tuple[str, ...]] = (*STANDARD_METRICS, "device_time")

    @abstractmethod
    def kernel(self) -> Kernel: ...

    def measure(self) -> Iterator[tuple[str, Reading]]:
        device = devices.open_device(self.device)
        kernel = self.kernel()
        results = []
        first = device.seconds(lambda: results.append(kernel.call()))

        if wanted(VERIFY, "relative_error", "mean_squared_error", "input_rounding_error"):
            yield from _errors(kernel, results[0])
        results.clear()

        yield "first_call_time", Reading(first)
        if wanted("peak_memory", "held_memory"):
            yield from zip(("peak_memory", "held_memory"), meters.memory(device, kernel.call))
        work = {"bytes": kernel.bytes, "operations": kernel.operations, **kernel.details}
        yield from meters.times(device, kernel.call, **work)


def _errors(kernel: Kernel, result: Any) -> Iterator[tuple[str, Reading]]:
    expected = kernel.expected()
    if kernel.unrounded:
        rounding = accuracy.compare(expected, kernel.unrounded())
        yield "input_rounding_error", rounding.reading(torch.float64)
    error = accuracy.finite_error("the result", kernel.joined(result), expected)
    # The error is worth tracking even where it is too large for the time to count.
    yield from error.readings(kernel.dtype)
    error.require_within(kernel.limit, "the result")
