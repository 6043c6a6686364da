"""What one call of a `bench_` function allocates."""

from __future__ import annotations

from typing import Callable

import torch

from kernelwatch.measure import devices, meters
from kernelwatch.measure.record import NoNumber
from kernelwatch.measure.serving.request import Request


class _UsersCpu(devices.Cpu):
    def __init__(self) -> None:
        """It leaves the allocator's settings as the user has them."""


def peak_leak_and_floor(call: Callable[[], object]) -> tuple[float, float, float] | None:
    """In bytes, the leak for each call. None where allocations cannot be counted."""
    on_gpu = torch.cuda.is_initialized() and torch.cuda.max_memory_allocated() > 0
    Request(is_users_code=True).make_current()  # so that workers count
    try:
        peak, held = meters.memory(devices.Cuda() if on_gpu else _UsersCpu(), call)
    except NoNumber:
        return None
    if peak.value is None or held.value is None:
        return None
    return peak.value, held.value / (held.calls or 1), peak.floor
