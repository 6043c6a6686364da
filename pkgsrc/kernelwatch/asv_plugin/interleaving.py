"""Processes that take turns, a few milliseconds each. `measure/interleaved.py` is their part.

A shared machine's speed changes within a second, so this is as close as two measurements must
lie for that to cancel. A process that waits is stopped, or its idle threads would spin.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import struct
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from kernelwatch.measure import interleaved, settings

_Result = TypeVar("_Result")
_PAUSE_SECONDS = 0.01
_REGAINED_SECONDS = 0.2  # of patience, by each turn on a quiet machine


@dataclass
class _Process:
    connection: socket.socket
    pid: int
    future: Future[Any]
    said: bytes = b""  # empty once it has ended

    def resume(self, reply: int = 0) -> None:
        with contextlib.suppress(ConnectionError):
            self.connection.sendall(bytes([reply]))
        self.signal(signal.SIGCONT)

    def listen(self) -> None:
        self.said = b""
        with contextlib.suppress(ConnectionError):
            self.said = self.connection.recv(1)
        if self.said:
            self.signal(signal.SIGSTOP)
        else:
            wait([self.future])  # its ending is work too

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)


def others_are_running() -> bool:
    """While all of our processes are stopped. They take a moment to stop, so it looks again."""
    for _ in range(4):
        running = Path("/proc/loadavg").read_text().split()[3].partition("/")[0]
        if int(running) <= 1:
            return False
        time.sleep(2e-4)
    return True


class Interleaver:
    """Turns that other work has disturbed are discarded, for as long as its patience lasts."""

    def __init__(
        self,
        series_seconds: float = interleaved.SERIES_SECONDS,
        is_busy: Callable[[], bool] = others_are_running,
    ) -> None:
        self._series_seconds, self._is_busy = series_seconds, is_busy
        self._patience = self._most_patience = settings.patience()

    def run(
        self,
        calls: Sequence[Callable[[], _Result]],
        addresses: Sequence[Path],
        abort: Callable[[], None],
        *,
        set_up_together: bool = False,
    ) -> list[_Result]:
        """Each call starts a process that joins at its address, and returns when that has ended.

        The first has the first turn. `abort` must make the calls return.
        """
        with contextlib.ExitStack() as stack:
            listeners = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in addresses]
            for listener, address in zip(listeners, addresses, strict=True):
                listener.bind(str(address))
                stack.callback(address.unlink)
                listener.listen()
            pool = stack.enter_context(ThreadPoolExecutor(len(calls)))
            futures = [pool.submit(call) for call in calls]
            processes: list[_Process] = []
            try:
                for listener, future in zip(listeners, futures, strict=True):
                    if process := _admit(listener, future):
                        processes.append(process)
                        stack.enter_context(process.connection)
                        process.listen()
                if set_up_together:
                    for process in processes:
                        process.resume()
                    for process in processes:
                        process.listen()
                else:
                    _each(processes, 0)
                while waiting := [process for process in processes if process.said]:
                    self._series(waiting)
                return [future.result() for future in futures]
            except BaseException:
                for process in processes:
                    if not process.future.done():
                        process.signal(signal.SIGKILL)
                abort()
                raise

    def _series(self, processes: list[_Process]) -> None:
        reply = clean = endured = 0  # the latter are disturbed turns for which no patience was left
        seconds = 0.0
        while not interleaved.enough(
            clean + endured, seconds / len(processes), self._series_seconds
        ):
            start = time.monotonic()
            _each(processes, reply)
            took = time.monotonic() - start
            delayed = any(process.said == interleaved.DELAYED for process in processes)
            # A case with more threads than cores delays itself, and that is part of its time.
            reply = interleaved.DISCARD if delayed and self._is_busy() else 0
            if reply and self._patience > took:
                self._patience -= took
                self._wait_for_quiet()
                continue
            seconds, clean, endured = seconds + took, clean + (not reply), endured + bool(reply)
            if not delayed and self._patience < self._most_patience and not self._is_busy():
                self._patience += min(_REGAINED_SECONDS, self._most_patience - self._patience)
        _each(processes, reply | interleaved.STOP | (interleaved.BUSY if endured > clean else 0))

    def _wait_for_quiet(self) -> None:
        while self._patience > 0 and self._is_busy():
            time.sleep(_PAUSE_SECONDS)
            self._patience -= _PAUSE_SECONDS


def _each(processes: list[_Process], reply: int) -> None:
    for process in processes:
        if process.said:
            process.resume(reply)
            process.listen()


def _admit(listener: socket.socket, future: Future[Any]) -> _Process | None:
    while not select.select([listener], [], [], 0.02)[0]:
        if future.done():
            return None
    connection, _ = listener.accept()
    pid, _, _ = struct.unpack(
        "3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    )
    return _Process(connection, pid, future)
