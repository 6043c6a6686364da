"""Two things to measure on a GPU: its own time without the launches, and its clock's speed."""

from __future__ import annotations

import ctypes
import functools
from typing import Any, Callable, Sequence
from unittest import mock

import torch

_CYCLES_A_SECOND = 2e9  # roughly; the spinning kernel only has to outlast the host
_SM_CLOCK = 1
# NVML's reasons for a lowered clock: the power cap, and thermal and hardware slowdowns.
_THROTTLED = 0x4 | 0x8 | 0x20 | 0x40 | 0x80


def other_streams(call: Callable[[], object]) -> list[Any]:
    """Make the call, and return the streams that it switches to."""
    with mock.patch.object(torch.cuda, "set_stream", wraps=torch.cuda.set_stream) as switch:
        call()
    streams = {given[0].cuda_stream: given[0] for given, _ in switch.call_args_list if given}
    streams.pop(torch.cuda.current_stream().cuda_stream, None)
    return list(streams.values())


def seconds_alone(
    call: Callable[[], object], wait: float, streams: Sequence[Any] = ()
) -> float | None:
    """The device's own time for a call: it spins for `wait` while the host queues all of the work.

    None if it had to start before the host was done. `streams` are those that the call does not
    join to the current one.
    """
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    torch.cuda._sleep(int(wait * _CYCLES_A_SECOND))
    start.record()
    for stream in streams:
        stream.wait_event(start)
    call()
    for stream in streams:
        torch.cuda.current_stream().wait_stream(stream)
    end.record()
    early = start.query()
    torch.cuda.synchronize()
    return None if early else float(start.elapsed_time(end)) / 1000


def clock_under(call: Callable[[], object], calls: int) -> dict[str, Any]:
    """The clock, and whether it is held back, while the last of these calls is on the device."""
    nvml, handle = _nvml()
    if not nvml:
        return {}
    megahertz, reasons = ctypes.c_uint(), ctypes.c_ulonglong()
    for _ in range(calls):
        call()
    failed = nvml.nvmlDeviceGetClockInfo(handle, _SM_CLOCK, ctypes.byref(megahertz))
    nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle, ctypes.byref(reasons))
    torch.cuda.synchronize()
    if failed:
        return {}
    return {"sm_mhz": megahertz.value, "throttled": bool(reasons.value & _THROTTLED)}


@functools.lru_cache(maxsize=None)
def _nvml() -> tuple[Any, ctypes.c_void_p]:
    """The library, and its handle of the card in use, which only the bus address identifies."""
    address, handle, card = ctypes.create_string_buffer(32), ctypes.c_void_p(), ctypes.c_int()
    try:
        driver, nvml = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:  # not NVIDIA's
        return None, handle
    failed = (
        driver.cuDeviceGet(ctypes.byref(card), torch.cuda.current_device())
        or driver.cuDeviceGetPCIBusId(address, len(address), card)
        or nvml.nvmlInit_v2()
        or nvml.nvmlDeviceGetHandleByPciBusId_v2(address, ctypes.byref(handle))
    )
    if failed:
        return None, handle
    return nvml, handle
