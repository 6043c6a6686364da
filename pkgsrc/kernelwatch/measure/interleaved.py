"""A case's part in taking turns with its twin elsewhere. See `asv_plugin/interleaving.py`."""

from __future__ import annotations

import contextlib
import itertools
import os
import socket
from typing import Iterator

from kernelwatch.measure import hardware, settings

START, SAMPLE = b"b", b"s"

_connection: socket.socket | None = None


def join() -> None:
    """Wait for the first turn, if the host interleaves this case."""
    global _connection
    if (path := os.environ.get(settings.REQUEST)) and os.path.exists(f"{path}.socket"):
        _connection = socket.socket(socket.AF_UNIX)
        _connection.connect(f"{path}.socket")
        wait(START)


def are_taken() -> bool:
    return _connection is not None


def wait(before: bytes) -> None:
    """Let the other side work. Before a START, until it has come as far."""
    if _connection:
        _connection.sendall(before)
        _connection.recv(1)


@contextlib.contextmanager
def on_fixed_cores() -> Iterator[None]:
    """Each thread on the same core as its twin on the other side.

    Left to the scheduler, one side often keeps the luckier cores. A pool's threads have consecutive
    ids, so dealing them out keeps each pool apart.
    """
    allowed, (first, *others) = os.sched_getaffinity(0), hardware.physical_cores()
    workers = sorted({int(task) for task in os.listdir("/proc/self/task")} - {os.getpid()})
    places = {os.getpid(): first, **dict(zip(workers, itertools.cycle(others)))}
    try:
        for thread, core in places.items():
            with contextlib.suppress(OSError):  # it has ended, or a sandbox forbids this
                os.sched_setaffinity(thread, {core})
        yield
    finally:
        for thread in places:
            with contextlib.suppress(OSError):
                os.sched_setaffinity(thread, allowed)
