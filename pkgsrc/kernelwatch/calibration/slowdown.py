"""A slowdown of a known size, to plant in tunedops' forward pass."""

import re

VICTIMS = re.compile(r"track_forward_time.*'tunedops'")

# A GPU's call returns before its work is done, so there the delay is a share of a time taken first.
# That is the least of several, since other processes set up on the same GPU meanwhile.
_SOURCE = """
import functools as _functools, time as _time, torch as _torch
from kernelwatch.measure.devices import Cuda as _Cuda
_fast = spmm

def _spin_until(end):
    while _time.perf_counter() < end:
        pass

_timed = [None, 0]

def spmm(plan, values, dense):
    if _torch.is_grad_enabled():
        return _fast(plan, values, dense)
    if dense.is_cuda:
        if _timed[0] is not plan:
            clock, call = _Cuda(), _functools.partial(_fast, plan, values, dense)
            _timed[:] = plan, min(clock.seconds(call) for _ in range(21))
        _spin_until(_time.perf_counter() + _share * _timed[1])
        return _fast(plan, values, dense)
    start = _time.perf_counter()
    out = _fast(plan, values, dense)
    _spin_until(start + (1 + _share) * (_time.perf_counter() - start))
    return out
"""


def source(percent: float) -> str:
    """To append to tunedops' `__init__.py`."""
    return _SOURCE + resized(percent)


def resized(percent: float) -> str:
    """To append after `source`, in a later commit."""
    return f"_share = {percent / 100}\n"
