"""Two processes that take turns, a few milliseconds each.

A shared machine's speed changes within a second, so this is as close as two measurements must
lie for that to cancel. The side that waits is stopped, or its idle threads would spin.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import struct
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from kernelwatch.measure import interleaved

_Result = TypeVar("_Result")


@dataclass
class _Process:
    connection: socket.socket
    pid: int
    future: Future[Any]
    waits_before: bytes = b""  # empty once it has ended

    def take_turn(self) -> None:
        self.signal(signal.SIGCONT)
        with contextlib.suppress(ConnectionError):
            self.connection.sendall(b".")
        self.listen()

    def listen(self) -> None:
        self.waits_before = b""
        with contextlib.suppress(ConnectionError):
            self.waits_before = self.connection.recv(1)
        if self.waits_before:
            self.signal(signal.SIGSTOP)
        else:
            wait([self.future])  # its ending is work too

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, number)


def conduct(
    calls: Sequence[Callable[[], _Result]], addresses: Sequence[Path], abort: Callable[[], None]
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
        pool = stack.enter_context(ThreadPoolExecutor())
        futures = [pool.submit(call) for call in calls]
        processes: list[_Process] = []
        try:
            for listener, future in zip(listeners, futures, strict=True):
                if process := _admit(listener, future):
                    processes.append(process)
                    stack.enter_context(process.connection)
                    process.listen()
            _alternate(processes)
            return [future.result() for future in futures]
        except BaseException:
            for process in processes:
                if process.waits_before:
                    process.signal(signal.SIGKILL)
            abort()
            raise


def _admit(listener: socket.socket, future: Future[Any]) -> _Process | None:
    while not select.select([listener], [], [], 0.02)[0]:
        if future.done():
            return None
    connection, _ = listener.accept()
    pid, _, _ = struct.unpack(
        "3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    )
    return _Process(connection, pid, future)


def _alternate(processes: list[_Process]) -> None:
    while waiting := [process for process in processes if process.waits_before]:
        sampling = [process for process in waiting if process.waits_before == interleaved.SAMPLE]
        for process in sampling or waiting:
            process.take_turn()
