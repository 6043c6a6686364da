"""A contained command and all that it starts, as the check sees them."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import signal
import subprocess

from kernelwatch.containment import keeper, scratch
from kernelwatch.containment.plan import SandboxPlan
from kernelwatch.errors import UserError
from kernelwatch.measure.users_code import children

_LAST_BYTES = 20_000  # of what the command has printed


class Refused(UserError):
    """The protection could not be set up, or the command could not be started."""


class Tree:
    def __init__(self, plan: SandboxPlan, lease: int) -> None:
        self._plan = plan
        self._keeper = subprocess.Popen(
            scratch.helper_command(keeper.__name__, "main"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[lease],
            start_new_session=True,
        )
        assert self._keeper.stdin and self._keeper.stdout
        self._orders, self._answer = self._keeper.stdin, self._keeper.stdout
        self._stopped: list[int] = []
        pickle.dump(plan, self._orders)
        self._orders.flush()

    def fileno(self) -> int:
        """It can be read from once the command has ended."""
        return self._answer.fileno()

    def exit_status(self) -> int:
        """Waits for it. It is negative for a signal."""
        answer = json.loads(self._answer.read() or "{}")
        if "refusal" in answer:
            raise Refused(answer["refusal"])
        return int(answer.get("status", -signal.SIGKILL))

    def pids(self) -> list[int]:
        """Without the keeper and its starter, and with each parent before its children."""
        return children.descendants(self._keeper.pid)[1:]

    def pause(self) -> None:
        """Or else its loaders would work ahead, and its idle threads spin, in another's turn."""
        self._stopped = self.pids()
        _signal(self._stopped, signal.SIGSTOP)

    def resume(self) -> None:
        _signal(self._stopped, signal.SIGCONT)
        self._stopped = []

    def last_output(self, stream: str) -> str:
        """The end of what it has written to `stdout` or `stderr`."""
        path = self._plan.output / stream
        if not path.exists():
            return ""
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - _LAST_BYTES, 0))
            return file.read().decode(errors="replace")

    def begin_to_close(self) -> None:
        self._orders.close()

    def close(self) -> None:
        """Return once its processes and all that they wrote are gone."""
        self.begin_to_close()
        self._keeper.wait()
        self._answer.close()
        scratch.remove(self._plan.private)


def _signal(pids: list[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
