"""The time of users' code, as a long run pays it. docs/timing.md explains the rules.

No call goes untimed between its turns, and the turns are averaged, so a cost that comes on every
fiftieth call is in the time.
"""

from __future__ import annotations

import math
import statistics
import threading
import time
from typing import Callable

from kernelwatch.measure import heap, interleaved
from kernelwatch.measure.record import LONG_RUN, LONG_TURNS, Reading, time_reading
from kernelwatch.measure.serving import request
from kernelwatch.measure.users_code import children

_CALLS = 100  # or a multiple of it
_LEAST_SECONDS, _MOST_SECONDS = 0.04, 3.5
_FEW_TURNS = 2  # for slow calls; and where workers would go on while the side is stopped
_QUICK_SECONDS = 0.05
_PROGRESS_BARS = ("tqdm.", "rich.")  # the modules of threads that only draw


def mean_time(seconds: Callable[[int], float], *, cores: int | None) -> Reading:
    """`seconds(n)` makes n calls, and returns the time of one."""

    def wall() -> float:
        start = time.perf_counter()
        seconds(1)
        return time.perf_counter() - start

    if request.one_sample():
        return time_reading([seconds(1)])
    if (quickest := wall()) < _QUICK_SECONDS:
        quickest = min(quickest, heap.settle(wall))
    calls = min(_CALLS * math.ceil(_LEAST_SECONDS / _CALLS / quickest), _MOST_SECONDS / quickest)
    has_workers = children.have_run() or _has_working_threads()
    turns = _FEW_TURNS if has_workers or calls < LONG_TURNS else LONG_TURNS
    number = max(int(calls / turns), 1)
    # Workers would inherit the one core that the caller is bound to.
    taken = interleaved.take_turns(
        lambda: seconds(number), cores=0 if has_workers else cores, turns=turns
    )
    return Reading(
        statistics.fmean(taken.samples),
        samples=taken.samples,
        number=number,
        details=taken.details,
        method=LONG_RUN,
    )


def _has_working_threads() -> bool:
    """Whether any but this one runs, apart from those of progress bars."""
    modules = (type(thread).__module__ for thread in threading.enumerate())
    return sum(not module.startswith(_PROGRESS_BARS) for module in modules) > 1
