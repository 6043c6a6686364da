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

from kernelwatch.engine.cases import Side, StackFunction
from kernelwatch.measure import hardware, settings
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.measure.serving import host

# Each look takes a core from the case for a moment, so it looks as seldom as is safe.
_POLL_SECONDS = (0.025, 0.5)
_GROWTH_A_THREAD = 5e9  # bytes a second; more than a thread can fault in
MEMORY_RESERVE = 384 * 2**20  # what the machine keeps for itself, whoever takes the rest
_PREPARING_SECONDS = 600  # at least; a first import from a network disk can take minutes
_numbers = itertools.count()


class Process:
    """It leads a process group, which is stopped and killed as a whole."""

    def __init__(self, line: Connection, pid: int, folder: Path, wait: Callable[[], int]) -> None:
        self._line, self.pid, self._folder, self._wait = line, pid, folder, wait
        self._log = folder / f"{next(_numbers)}.log"
        self._status: int | None = None
        self._passed_limit: NoNumber | None = None
        self._limit_preparation()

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
            self._limit_preparation()
            self.order("fork")
            with contextlib.suppress(OSError):  # its answer tells that it has ended
                reduction.send_handle(self._line, theirs.fileno(), self.pid)
        pid = self.answer()
        child = Process(ours, pid, self._folder, lambda: self._reap(pid))
        child.answer()
        return child

    def _reap(self, pid: int) -> int:
        self._limit_preparation()
        self.order("wait", pid)
        with contextlib.suppress(NoNumber):
            return int(self.answer())
        return -signal.SIGKILL

    def prepare(self, step: StackFunction) -> None:
        """Have it run something that is no part of a case, such as an import."""
        self._limit_preparation(hardware.available_memory())
        self.order("prepare", *step.message)

    def order(self, command: str, *arguments: object) -> None:
        self.send(command, str(self._log), *arguments)

    def send(self, *message: object) -> None:
        with contextlib.suppress(OSError):  # `receive` tells that it has ended
            host.send(self._line, *message)

    def answer(self) -> Any:
        return self.receive()[1]

    def limit(self, seconds: float, memory: int | None, when: str = "") -> None:
        """From now on. Only the time for which the host waits for it counts."""
        self._seconds, self._memory, self._when = seconds, memory, when
        self._spent, self._next_look = 0.0, _POLL_SECONDS[0]

    def _limit_preparation(self, memory: int | None = None) -> None:
        seconds = max(_PREPARING_SECONDS, settings.time_limit())
        self.limit(seconds, memory, " while it imported or prepared")

    def receive(self) -> list[Any]:
        """Raises NoNumber, and ends the process, if it has died or passed a limit."""
        if self._passed_limit:
            raise self._passed_limit
        while True:
            message = self._message_before_next_look()
            # A process that takes turns sends a message every few milliseconds, so the limits
            # cannot wait for a silence.
            if self._spent >= self._next_look:
                resident = hardware.proc_bytes(f"/proc/{self.pid}/status", "VmRSS")
                if message is None and not resident and not self._line.poll():
                    raise self._death()  # a process of its own may hold the line open
                self._passed_limit = self._limit_passed(resident)
                if self._passed_limit:
                    self.kill()
                    raise self._passed_limit
                self._next_look = min(self._spent + self._safe_pause(resident), self._seconds)
            if message is not None:
                return message

    def _message_before_next_look(self) -> list[Any] | None:
        start = time.monotonic()
        try:
            if self._line.poll(self._next_look - self._spent):
                return host.receive(self._line)
            return None
        except (EOFError, OSError):
            raise self._death() from None
        finally:
            self._spent += time.monotonic() - start

    def _limit_passed(self, resident: int) -> NoNumber | None:
        if self._spent > self._seconds:
            reason = f"passed the limit of {self._seconds:g} s{self._when}"
            return NoNumber(Outcome.TIMED_OUT, reason)
        if self._memory and resident > self._memory:
            reason = f"passed the limit of {self._memory / 1e9:.1f} GB{self._when}"
            return NoNumber(Outcome.OUT_OF_MEMORY, reason)
        if self._memory and _room_on_machine() < 0:
            return NoNumber(Outcome.OUT_OF_MEMORY, "the machine was about to run out of memory")
        return None

    def _safe_pause(self, resident: int) -> float:
        shortest, longest = _POLL_SECONDS
        if not self._memory:
            return longest
        room = min(self._memory - resident, _room_on_machine())
        filling = room / (_GROWTH_A_THREAD * len(os.sched_getaffinity(0)))
        return min(max(filling, shortest), longest)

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


def _room_on_machine() -> int:
    return hardware.proc_bytes("/proc/meminfo", "MemAvailable") - MEMORY_RESERVE
