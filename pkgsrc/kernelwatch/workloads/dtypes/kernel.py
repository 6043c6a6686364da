"""What the dtype cases share: a call, its reference, and the order of their readings."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Callable, ClassVar, Iterator

import torch
from torch import Tensor

from kernelwatch.measure import accuracy, devices, meters
from kernelwatch.measure.record import STANDARD_METRICS, Reading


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

    metrics: ClassVar[tuple[str, ...]] = STANDARD_METRICS

    @abstractmethod
    def kernel(self) -> Kernel: ...

    def measure(self) -> Iterator[tuple[str, Reading]]:
        device = devices.open_device(self.device)
        kernel = self.kernel()
        results = []
        first = device.seconds(lambda: results.append(kernel.call()))

        expected = kernel.expected()
        if kernel.unrounded:
            rounding = accuracy.compare(expected, kernel.unrounded())
            yield "input_rounding_error", rounding.reading(torch.float64)
        error = accuracy.finite_error("the result", kernel.joined(results.pop()), expected)
        del expected
        # The error is worth tracking even where it is too large for the time to count.
        yield from error.readings(kernel.dtype)
        error.require_within(kernel.limit, "the result")

        yield "first_call_time", Reading(first)
        yield "peak_memory", meters.peak_memory(device, kernel.call)
        held, time = meters.held_memory_and_time(device, kernel.call)
        yield "held_memory", held
        work = {"bytes": kernel.bytes, "operations": kernel.operations}
        yield "time", time.with_details(**work, **kernel.details)
