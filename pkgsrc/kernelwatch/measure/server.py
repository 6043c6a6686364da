"""Changes to asv's fork server, which imports the benchmarks and so runs this."""

from __future__ import annotations

import os
import signal
import sys
from types import SimpleNamespace

from kernelwatch.measure import settings


def adjust() -> None:
    server = sys.modules.get("asv_runner.server")
    if server and "run_server" in sys.argv and os.environ.get(settings.REQUEST):
        # It looks for its child's end a thousand times a second, which two servers beside a case
        # on as many threads as cores cannot afford: pairs were three times as noisy.
        vars(server)["time"] = SimpleNamespace(
            **{**vars(server.time), "sleep": _until_a_child_ends}
        )


def _until_a_child_ends(_: float) -> None:
    """Or for a second, so that the server can enforce its time limit."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    try:
        if not os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            signal.sigtimedwait([signal.SIGCHLD], 1)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
