"""The host's handle on one process of a side: starting it, talking to it, and ending it.

The code under test may hang, crash or take all the memory, and none of that may end a run. So the
host watches a process whenever it waits for it, kills one that passes a limit, and raises
`NoNumber` with the reason. The other end of the line is `measure/serving/worker.py`.
"""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing import reduction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from kernelwatch.engine import messages
from kernelwatch.engine.cases import Side, StackFunction
from kernelwatch.engine.messages import DoneMessage, WorkerMessage
from kernelwatch.measure import hardware, settings
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.measure.serving import host

MEMORY_RESERVE = 384 * 2**20  # what the machine keeps for itself, whoever takes the rest

# Seconds between two looks at a process. Each takes a core from the case for a moment.
_SHORTEST_PAUSE = 0.025
_LONGEST_PAUSE = 0.5
_GROWTH_A_THREAD = 5e9  # bytes a second; more than a thread can fault in
_PREPARING_SECONDS = 600  # at least; a first import from a network disk can take minutes
_EXITING_SECONDS = 2  # for a process that has closed its line to end by itself
_log_numbers = itertools.count()


@dataclass(frozen=True)
class ProcessLimits:
    seconds: float  # only the time for which the host waits for the process counts
    memory: int | None = None  # resident bytes
    activity: str = ""  # ends the reason, as in "passed the limit of 60 s while it imported"

    def failure(self, waited: float, resident: int) -> NoNumber | None:
        """Why a process must be ended now, if it must."""
        if waited > self.seconds:
            return self._passed(Outcome.TIMED_OUT, f"{self.seconds:g} s")
        if not self.memory:
            return None
        if resident > self.memory:
            return self._passed(Outcome.OUT_OF_MEMORY, f"{self.memory / 1e9:.1f} GB")
        if _room_on_machine() < 0:
            return NoNumber(Outcome.OUT_OF_MEMORY, "the machine was about to run out of memory")
        return None

    def safe_pause(self, resident: int) -> float:
        """Seconds in which the process cannot fill the memory that is left to it."""
        if not self.memory:
            return _LONGEST_PAUSE
        room = min(self.memory - resident, _room_on_machine())
        seconds_to_fill = room / (_GROWTH_A_THREAD * len(os.sched_getaffinity(0)))
        return min(max(seconds_to_fill, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    def _passed(self, outcome: Outcome, limit: str) -> NoNumber:
        return NoNumber(outcome, f"passed the limit of {limit} {self.activity}".rstrip())


def _preparing_limits(memory: int | None = None) -> ProcessLimits:
    seconds = max(_PREPARING_SECONDS, settings.time_limit())
    return ProcessLimits(seconds, memory, "while it imported or prepared")


class Process:
    """It leads a process group, which is stopped and killed as a whole."""

    def __init__(
        self, line: Connection, pid: int, log: Path, wait_for_exit: Callable[[], int]
    ) -> None:
        self.pid = pid
        self._line = line
        self._log = log
        self._wait_for_exit = wait_for_exit
        self._exit_status: int | None = None
        self._passed_limit: NoNumber | None = None
        self.limit(_preparing_limits())

    @classmethod
    def start(cls, side: Side, folder: Path) -> Process:
        """Its temporary files go into `folder`, so that none outlasts a kill."""
        ours, theirs = multiprocessing.Pipe()
        log = _new_log(folder)
        with theirs, log.open("wb") as output:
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
        return cls(ours, started.pid, log, started.wait)

    def fork(self) -> Process:
        """A copy of it, with all that it has imported, and with a line of its own."""
        ours, theirs = multiprocessing.Pipe()
        with theirs:
            self.limit(_preparing_limits())
            self.command("fork")
            with contextlib.suppress(OSError):  # its answer tells that it has ended
                reduction.send_handle(self._line, theirs.fileno(), self.pid)
        pid = self.answer()
        child = Process(ours, pid, _new_log(self._log.parent), lambda: self._wait_for_child(pid))
        child.answer()
        return child

    def _wait_for_child(self, pid: int) -> int:
        """Only a fork's parent can learn its exit status."""
        self.limit(_preparing_limits())
        self.command("wait", pid)
        try:
            return int(self.answer())
        except NoNumber:
            return -signal.SIGKILL  # a fork dies with its parent

    def begin_preparing(self, step: StackFunction) -> None:
        """Have it call something that is no part of a case, such as an import. It will answer."""
        self.limit(_preparing_limits(hardware.available_memory()))
        self.command("prepare", *step.message)

    def limit(self, limits: ProcessLimits) -> None:
        """They hold from now on, with the clock at zero."""
        self._limits = limits
        self._waited = 0.0
        self._next_look = _SHORTEST_PAUSE

    def command(self, name: str, *arguments: object) -> None:
        self.send(name, str(self._log), *arguments)
        self.signal(signal.SIGCONT)  # a screen's process is stopped between its cases

    def send(self, *message: object) -> None:
        with contextlib.suppress(OSError):  # `receive` tells that it has ended
            host.send(self._line, *message)

    def answer(self) -> Any:
        """The answer to its last command. Raises as `receive` does."""
        while True:
            message = self.receive()
            if isinstance(message, DoneMessage):
                return message.answer

    def receive(self) -> WorkerMessage:
        """Raises NoNumber, and ends the process, if it has died or passed a limit."""
        if self._passed_limit:
            raise self._passed_limit
        while True:
            raw = self._message_before_next_look()
            # A process that takes turns sends a message every few milliseconds, so the limits
            # cannot wait for a silence.
            if self._waited >= self._next_look:
                self._look(was_silent=raw is None)
            if raw is not None:
                return messages.parsed(raw)

    def _message_before_next_look(self) -> list[Any] | None:
        start = time.monotonic()
        try:
            if self._line.poll(self._next_look - self._waited):
                return host.receive(self._line)
            return None
        except (EOFError, OSError):
            raise self._cause_of_death() from None
        finally:
            self._waited += time.monotonic() - start

    def _look(self, *, was_silent: bool) -> None:
        """Raise if the process is dead or past a limit, and otherwise set the next look."""
        resident = self._resident_bytes()
        # A child of its own may hold the line open after its death.
        if was_silent and not resident and not self._line.poll():
            raise self._cause_of_death()
        self._passed_limit = self._limits.failure(self._waited, resident)
        if self._passed_limit:
            self.kill()
            raise self._passed_limit
        pause = self._limits.safe_pause(resident)
        self._next_look = min(self._waited + pause, self._limits.seconds)

    def _resident_bytes(self) -> int:
        """Zero once it has ended."""
        return hardware.proc_bytes(f"/proc/{self.pid}/status", "VmRSS")

    def _cause_of_death(self) -> NoNumber:
        self._line.close()
        if self.is_alive:
            self._let_it_exit()
            if self._resident_bytes():
                self.kill()
                return NoNumber(Outcome.CRASHED, "it stopped answering, and did not exit")
        status = self.kill()
        if status == -signal.SIGKILL:
            reason = "killed by SIGKILL, as the kernel does for memory"
            return NoNumber(Outcome.OUT_OF_MEMORY, reason)
        return NoNumber(Outcome.CRASHED, host.describe_exit(status))

    def _let_it_exit(self) -> None:
        """Our own kill would make one that is on its way out look like the kernel's victim."""
        deadline = time.monotonic() + _EXITING_SECONDS
        while self._resident_bytes() and time.monotonic() < deadline:
            time.sleep(0.005)

    @property
    def is_alive(self) -> bool:
        """As far as the host has learnt."""
        return self._exit_status is None

    def signal(self, number: int) -> None:
        if self.is_alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def kill_without_waiting(self) -> None:
        """This says nothing to its parent, so it is safe in the middle of any message."""
        self.signal(signal.SIGKILL)
        self._line.close()

    def kill(self) -> int:
        """Return its exit status, once its memory is free."""
        if self._exit_status is None:
            self.kill_without_waiting()
            self._exit_status = self._wait_for_exit()
        return self._exit_status

    def take_output(self) -> str:
        """What it has printed since the last time."""
        if not self._log.exists():
            return ""
        text = self._log.read_text(errors="replace")
        self._log.unlink(missing_ok=True)
        return text.strip()


def _new_log(folder: Path) -> Path:
    return folder / f"{next(_log_numbers)}.log"


def _room_on_machine() -> int:
    return hardware.proc_bytes("/proc/meminfo", "MemAvailable") - MEMORY_RESERVE
