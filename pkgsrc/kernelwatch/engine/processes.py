"""One worker in a stack, as the host sees it, within its limits of time and memory."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
import signal
import subprocess
import time
from collections.abc import Callable
from multiprocessing import reduction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from kernelwatch.engine.cases import Side
from kernelwatch.measure import hardware, host
from kernelwatch.measure.record import NoNumber, Outcome

# Each look takes a core from the case for a moment, so it looks as seldom as is safe.
_POLL_SECONDS = (0.025, 0.5)
_GROWTH_A_THREAD = 5e9  # bytes a second; more than a thread can fault in
_RESERVE = 384 * 2**20  # what the machine keeps for itself, whoever takes the rest
_numbers = itertools.count()


class Process:
    """It leads a process group, which is stopped and killed as a whole."""

    def __init__(self, line: Connection, pid: int, folder: Path, wait: Callable[[], int]) -> None:
        self._line, self.pid, self._folder, self._wait = line, pid, folder, wait
        self._log = folder / f"{next(_numbers)}.log"
        self._status: int | None = None
        self.limit(None, None)

    @classmethod
    def start(cls, side: Side, folder: Path) -> Process:
        """Its temporary files go into `folder`, so that none outlasts a kill."""
        ours, theirs = multiprocessing.Pipe()
        with theirs, (log := folder / f"{next(_numbers)}.log").open("wb") as output:
            started = subprocess.Popen(
                [side.python, "-m", "kernelwatch.measure.serving.worker", str(theirs.fileno())],
                env={**os.environ, **side.env, "TMPDIR": str(folder)},
                cwd=folder,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        process = cls(ours, started.pid, folder, started.wait)
        process._log = log
        return process

    def fork(self) -> Process:
        ours, theirs = multiprocessing.Pipe()
        with theirs:
            self.order("fork")
            with contextlib.suppress(OSError):  # its answer tells that it has ended
                reduction.send_handle(self._line, theirs.fileno(), self.pid)
        pid = self.answer()
        child = Process(ours, pid, self._folder, lambda: self._reap(pid))
        child.answer()
        return child

    def _reap(self, pid: int) -> int:
        self.order("wait", pid)
        with contextlib.suppress(NoNumber):
            return int(self.answer())
        return -signal.SIGKILL

    def order(self, command: str, *arguments: object) -> None:
        self.send(command, str(self._log), *arguments)

    def send(self, *message: object) -> None:
        with contextlib.suppress(OSError):  # `receive` tells that it has ended
            host.send(self._line, *message)

    def answer(self) -> Any:
        return self.receive()[1]

    def limit(self, seconds: float | None, memory: int | None) -> None:
        """From now on. Only the time for which the host waits for it counts."""
        self._seconds, self._memory, self._spent, self._pause = (
            seconds,
            memory,
            0.0,
            _POLL_SECONDS[0],
        )

    def receive(self) -> list[Any]:
        """Raises NoNumber, and ends the process, if it has died or passed a limit."""
        while True:
            start = time.monotonic()
            try:
                if self._line.poll(self._pause):
                    return host.receive(self._line)
            except (EOFError, OSError):
                raise self._death() from None
            finally:
                self._spent += time.monotonic() - start
            try:
                self._look()
            except NoNumber:
                self.kill()
                raise

    def _look(self) -> None:
        resident = hardware.proc_bytes(f"/proc/{self.pid}/status", "VmRSS")
        if not resident and not self._line.poll():  # a process of its own may hold the line open
            raise self._death()
        if self._seconds and self._spent > self._seconds:
            raise NoNumber(Outcome.TIMED_OUT, f"passed the limit of {self._seconds:g} s")
        if not self._memory:
            self._pause = _POLL_SECONDS[1]
            return
        if (own_room := self._memory - resident) < 0:
            raise NoNumber(
                Outcome.OUT_OF_MEMORY, f"passed the limit of {self._memory / 1e9:.1f} GB"
            )
        if (room := hardware.proc_bytes("/proc/meminfo", "MemAvailable") - _RESERVE) < 0:
            raise NoNumber(Outcome.OUT_OF_MEMORY, "the machine was about to run out of memory")
        safe = min(own_room, room) / (_GROWTH_A_THREAD * len(os.sched_getaffinity(0)))
        self._pause = min(max(safe, _POLL_SECONDS[0]), _POLL_SECONDS[1])

    def _death(self) -> NoNumber:
        self._line.close()
        if self._status is None:
            # One that is on its way out must not be taken for one that the kernel has killed.
            deadline = time.monotonic() + 2
            while (
                hardware.proc_bytes(f"/proc/{self.pid}/status", "VmRSS")
                and time.monotonic() < deadline
            ):
                time.sleep(0.005)
        if self.kill() == -signal.SIGKILL:
            return NoNumber(
                Outcome.OUT_OF_MEMORY, "killed by SIGKILL, as the kernel does for memory"
            )
        return NoNumber(Outcome.CRASHED, host.describe_exit(self._status or 0))

    def signal(self, number: int) -> None:
        if self._status is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def kill(self) -> int:
        """Return its exit status, once its memory is free."""
        if self._status is None:
            self.signal(signal.SIGKILL)
            self._line.close()
            self._status = self._wait()
        return self._status

    def abandon(self) -> None:
        """Kill it without a word to its parent, which is to go too."""
        self.signal(signal.SIGKILL)
        self._line.close()

    @property
    def is_alive(self) -> bool:
        return self._status is None

    def take_output(self) -> str:
        """What it has printed since the last time."""
        text = self._log.read_text(errors="replace") if self._log.exists() else ""
        self._log.unlink(missing_ok=True)
        return text.strip()
