"""Changes to asv's fork server, which imports the benchmarks and so runs this."""

from __future__ import annotations

import os
import signal
import sys
from types import SimpleNamespace

from kernelwatch.measure.isolation import die_with_parent


def adjust() -> None:
    server = sys.modules.get("asv_runner.server")
    if not server or "run_server" not in sys.argv:
        return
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
