"""Changes to asv's fork server, which imports the benchmarks and so runs this.

This is the one use of asv-runner's internals that must run inside a stack. The others are in
`asv_plugin/`, and `asv_plugin/patches.py` lists them all.
"""

from __future__ import annotations

import ctypes
import functools
import os
import signal
import sys
from types import SimpleNamespace

_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


@functools.lru_cache(maxsize=None)
def adjust() -> None:
    server = sys.modules.get("asv_runner.server")
    if not server or "run_server" not in sys.argv:
        return
    from kernelwatch.measure import compat, isolation  # noqa: F401

    compat.preload()
    # Should the host be killed, no case may go on beside the next run's.
    pid = os.getpid()
    os.register_at_fork(after_in_child=lambda: die_with_parent() if os.getppid() == pid else None)
    # It looks for its child's end a thousand times a second. Beside a case on as many threads as
    # cores, that slows small kernels by a quarter and makes them three times as noisy.
    vars(server)["time"] = SimpleNamespace(**{**vars(server.time), "sleep": _until_a_child_ends})


def _until_a_child_ends(_: float) -> None:
    """Or for a second, so that the server can enforce its time limit."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    try:
        if not os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            signal.sigtimedwait([signal.SIGCHLD], 1)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
