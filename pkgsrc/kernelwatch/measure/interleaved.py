"""Taking samples in turns with other processes. `asv_plugin/interleaving.py` is the host's part.

Without a host the same loop runs alone, at the same pace.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import socket
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Generic, Iterator, TypeVar

from kernelwatch.measure import hardware, heap, settings
from kernelwatch.measure.record import Reading, time_reading

# What a process says before it waits. DELAYED is a sample during which it had to wait for a core.
JOIN, START, SAMPLE, DELAYED = b"j", b"b", b"s", b"d"
# The flags of the host's reply: about the last sample, and about the whole series.
DISCARD, STOP, BUSY = 1, 2, 4

SERIES_SECONDS = 0.25  # of work by each process, unless the host is in a hurry
SLOW_SECONDS = 0.01  # such a call needs none before it to take the caches back
_MOST_TURNS = 48
_DELAYED_SHARE = 0.1

_Sample = TypeVar("_Sample")
_connection: socket.socket | None = None


@dataclass(frozen=True)
class Turns(Generic[_Sample]):
    samples: list[_Sample]
    details: dict[str, bool]  # `in_turns` and `busy`, where they hold


def enough(turns: int, seconds: float, budget: float = SERIES_SECONDS) -> bool:
    """Whether a series may end, in which each process has worked for about so long."""
    fewest = 4 if seconds < 4 * budget else 2 if seconds < 2 else 1
    return turns >= _MOST_TURNS or (turns >= fewest and seconds >= budget)


def join() -> None:
    """Wait for the first turn, if the host interleaves this process with others.

    It must lead a process group, which is stopped as a whole whenever it waits.
    """
    global _connection
    if (path := os.environ.get(settings.REQUEST)) and os.path.exists(f"{path}.socket"):
        os.setpgrp()
        _connection = socket.socket(socket.AF_UNIX)
        _connection.connect(f"{path}.socket")
        _say(JOIN)
        heap.shuffle()


def is_joined() -> bool:
    return _connection is not None


def leave() -> None:
    """For a forked process that is to follow its sibling's turns."""
    global _connection
    _connection = None


def take_turns(
    sample: Callable[[], _Sample], *, cores: int | None = None, agree: Callable[[int], int] = int
) -> Turns[_Sample]:
    """One series of samples, on the first so many cores.

    Processes that sample together, as ranks do, pass each reply through `agree`.
    """
    if settings.one_sample():
        return Turns([sample()], {})
    taken: list[_Sample] = []
    kept: list[_Sample] = []
    with _on_fixed_cores(cores):
        reply, began = agree(_say(START)), time.perf_counter()
        while not reply & STOP:
            waited, start = _waited_for_cores(), time.perf_counter()
            taken.append(sample())
            end = time.perf_counter()
            delayed = _waited_for_cores() - waited > _DELAYED_SHARE * (end - start)
            if _connection:
                reply = agree(_say(DELAYED if delayed else SAMPLE))
            else:
                reply = agree(STOP if enough(len(taken), end - began) else 0)
            if not reply & DISCARD:
                kept.append(taken[-1])
    details = {"in_turns": True} if _connection else {}
    return Turns(taken, {**details, "busy": True}) if reply & BUSY else Turns(kept, details)


def time_in_turns(
    seconds: Callable[[int], float],
    batch_seconds: float,
    *,
    number: int = 0,
    cores: int | None = None,
) -> Reading:
    """`seconds(n)` makes n calls and returns the time of one.

    Unless their `number` is given, quick calls are batched up to `batch_seconds`.
    """
    if settings.one_sample():
        return time_reading([seconds(1)])
    quickest, batch = heap.settle(lambda: seconds(1)), number or 1

    def sample() -> float:
        nonlocal quickest, batch
        if quickest < SLOW_SECONDS:
            seconds(1)
        batch = number or max(1, math.ceil(batch_seconds / max(quickest, 1e-8)))
        taken = seconds(batch)
        quickest = min(quickest, taken)
        return taken

    turns = take_turns(sample, cores=cores)
    return time_reading(turns.samples, batch).with_details(**turns.details)


def _say(message: bytes) -> int:
    if not _connection:
        return 0
    _connection.sendall(message)
    return (_connection.recv(1) or bytes([STOP | BUSY]))[0]


def _threads() -> list[int]:
    return sorted(map(int, os.listdir("/proc/self/task")))


def _waited_for_cores() -> float:
    """Seconds for which this process's threads have been ready to run, and not running."""
    nanoseconds = 0
    for thread in _threads():
        with contextlib.suppress(OSError):  # it has ended, or the kernel does not tell
            nanoseconds += int(Path(f"/proc/self/task/{thread}/schedstat").read_bytes().split()[1])
    return nanoseconds / 1e9


@contextlib.contextmanager
def _on_fixed_cores(count: int | None) -> Iterator[None]:
    """Each thread on the same core as its twin on the other side.

    Left to the scheduler, one side often keeps the luckier cores. A pool's threads have consecutive
    ids, so dealing them out keeps each pool apart.
    """
    allowed, (first, *others) = os.sched_getaffinity(0), hardware.physical_cores()[:count]
    workers = [thread for thread in _threads() if thread != os.getpid()]
    places = {os.getpid(): first, **dict(zip(workers, itertools.cycle(others)))}
    try:
        for thread, core in places.items():
            with contextlib.suppress(OSError):  # it has ended, or a sandbox forbids this
                os.sched_setaffinity(thread, {core})
        yield
    finally:
        for thread in _threads():  # those begun meanwhile have inherited one core
            with contextlib.suppress(OSError):
                os.sched_setaffinity(thread, allowed)
