"""Starts asv's script in a stack, with changes to its runner.

This is the one use of asv-runner's internals that must run inside a stack. The others are in
`asv_plugin/`, and `asv_plugin/patches.py` lists them all.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import gc
import os
import runpy
import signal
import sys
from types import SimpleNamespace
from typing import Any, Callable

from kernelwatch.measure import interleaved, libraries, record, settings

_PR_SET_PDEATHSIG = 1
_BATCH_SECONDS = 0.001
_RARE_COLLECTIONS = 50_000  # new objects between two; the usual 700 slow torch's import


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


@functools.lru_cache(maxsize=None)
def preload() -> None:
    """In the fork server, import once what every case of a suite would import."""
    _hide_unnamed_libraries()  # asv's own kinds of environment do not start in `main`
    if "run_server" in sys.argv:
        from kernelwatch.measure import allocations, compat, isolation, meters  # noqa: F401

        with compat.without_starting_cuda():
            compat.preload()
        with contextlib.suppress(Exception):  # a case that needs it records the failure
            allocations.load_memray()
        if compat.has_started_cuda():
            print(record.STARTED_CUDA, flush=True)


def _hide_unnamed_libraries() -> None:
    if settings.NAMED in os.environ:
        libraries.hide_helpers_from_pyg(os.environ[settings.NAMED].split())


def main() -> None:
    from asv_runner import server
    from asv_runner.benchmarks.time import TimeBenchmark

    _hide_unnamed_libraries()
    if sys.argv[2] != "run":  # which measures in this very process
        os.register_at_fork(
            after_in_child=functools.partial(_start_case, os.getpid(), gc.get_threshold()[0])
        )
        gc.set_threshold(_RARE_COLLECTIONS)
        atexit.register(gc.freeze)
    # It looks for its child's end a thousand times a second. Beside a case on as many threads as
    # cores, that slows small kernels by a quarter and makes them three times as noisy.
    server.time = SimpleNamespace(**{**vars(server.time), "sleep": _until_a_child_ends})
    TimeBenchmark.benchmark_timing = functools.partialmethod(
        _time_in_turns, TimeBenchmark.benchmark_timing
    )
    del sys.argv[0]
    sys.path[0] = os.path.dirname(sys.argv[0])  # as for any script; it takes this out again
    runpy.run_path(sys.argv[0], run_name="__main__")


def _start_case(server_pid: int, usual_threshold: int) -> None:
    if os.getppid() == server_pid:
        die_with_parent()  # should the host be killed, no case may go on beside the next run's
        gc.freeze()  # or the case would pay for the collections that the server put off
        gc.set_threshold(usual_threshold)


def _until_a_child_ends(_: float) -> None:
    """Or for a second, so that the server can enforce its time limit."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    try:
        if not os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            signal.sigtimedwait([signal.SIGCHLD], 1)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _time_in_turns(
    benchmark: Any, stock: Callable[..., Any], timer: Any, *repeats: int, **options: Any
) -> Any:
    """A plain `time_` benchmark's samples. asv's timer runs its `setup` before each, as usual."""
    interleaved.join()
    if not interleaved.is_joined():
        return stock(benchmark, timer, *repeats, **options)
    reading = interleaved.time_in_turns(
        lambda calls: timer.timeit(calls) / calls, _BATCH_SECONDS, number=options["number"]
    )
    print(f"\n{record.to_line({record.PLAIN: reading})}", flush=True)
    return [seconds * reading.number for seconds in reading.samples], reading.number
