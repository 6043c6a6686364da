"""A slowdown of a known size, to plant in tunedops' forward pass."""

import re

VICTIMS = re.compile(r"track_forward_time.*'tunedops'")

# A GPU's call returns before its work is done, so there the wait for the device is drawn out.
# No time can be taken beforehand: other processes set up on the same GPU then.
_SOURCE = """
import time as _time, torch as _torch
_fast, _synchronize, _starts = spmm, _torch.cuda.synchronize, []

def _draw_out():
    if _starts:
        end = _starts[0] + (1 + _share) * (_time.perf_counter() - _starts[0])
        _starts.clear()
        while _time.perf_counter() < end:
            pass

def _slow_synchronize(device=None):
    _synchronize(device)
    _draw_out()

_torch.cuda.synchronize = _slow_synchronize

def spmm(plan, values, dense):
    if not _torch.is_grad_enabled():
        _starts.append(_time.perf_counter())
    out = _fast(plan, values, dense)
    if not dense.is_cuda:
        _draw_out()
    return out
"""


def source(percent: float) -> str:
    """To append to tunedops' `__init__.py`."""
    return _SOURCE + resized(percent)


def resized(percent: float) -> str:
    """To append after `source`, in a later commit."""
    return f"_share = {percent / 100}\n"
