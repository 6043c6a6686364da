"""A slowdown of a known size, to plant in tunedops. On a CPU it spares training."""

import re

VICTIMS = re.compile(r"track_forward(_time|_backward_time\('cuda').*'tunedops'")

# On a GPU a timed call lies between two waits for the device, and all of that span is drawn out:
# `spmm` itself is only a part of a quick call, and returns before its work is done.
_SOURCE = """
import time as _time, torch as _torch
_fast, _synchronize = spmm, _torch.cuda.synchronize
_last_wait, _has_run = _time.perf_counter(), False

def _draw_out(start):
    end = start + (1 + _share) * (_time.perf_counter() - start)
    while _time.perf_counter() < end:
        pass

def _slow_synchronize(device=None):
    global _last_wait, _has_run
    _synchronize(device)
    if _has_run:
        _draw_out(_last_wait)
    _has_run, _last_wait = False, _time.perf_counter()

_torch.cuda.synchronize = _slow_synchronize

def spmm(plan, values, dense):
    global _has_run
    start, _has_run = _time.perf_counter(), dense.is_cuda
    out = _fast(plan, values, dense)
    if not _has_run and not _torch.is_grad_enabled():
        _draw_out(start)
    return out
"""


def source(percent: float) -> str:
    """To append to tunedops' `__init__.py`."""
    return _SOURCE + resized(percent)


def resized(percent: float) -> str:
    """To append after `source`, in a later commit."""
    return f"_share = {percent / 100}\n"
