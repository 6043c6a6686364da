"""Takes a case's timing samples in turns with other processes, so that all see the same noise.

After each sample this process tells the engine, and waits until it is given its next turn.
`engine/interleaving.py` hands the turns out. Without an engine, as in `asv profile`, the same loop
runs alone.
"""

from __future__ import annotations

import contextlib
import math
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Generic, Iterator, Sequence, TypeVar

from kernelwatch.measure import hardware, heap
from kernelwatch.measure.record import Reading, time_reading
from kernelwatch.measure.serving import host, request

# What a process says before it waits. DELAYED is a sample during which it had to wait for a core.
START, SAMPLE, DELAYED = "start", "sample", "delayed"
# The flags of the host's reply: about the last sample, and about the whole series. With STOP, the
# higher bits name the series, which is the same for all that took part in it.
DISCARD, STOP, BUSY, SERIES = 1, 2, 4, 8

SERIES_SECONDS = 0.25  # of work by each process, unless the host is in a hurry
SLOW_SECONDS = 0.01  # such a call needs none before it to take the caches back
_FEWEST_TURNS, _MOST_TURNS = 8, 48  # slow calls get fewer still
_DELAYED_SHARE = 0.1
_SHARED_BATCH = 0.4  # of the usual one's length, since a screen looks only for large changes

_Sample = TypeVar("_Sample")


@dataclass(frozen=True)
class Turns(Generic[_Sample]):
    samples: list[_Sample]
    details: dict[str, Any]  # `series` and `busy`, where they hold


def enough(turns: int, seconds: float, budget: float = SERIES_SECONDS) -> bool:
    """Whether a series may end, in which each process has worked for about so long."""
    fewest = _FEWEST_TURNS
    for limit in (2 * budget, max(4 * budget, 0.5), 2):
        if seconds >= limit:  # the slower its calls are, the fewer turns will do
            fewest //= 2
    return turns >= _MOST_TURNS or (turns >= fewest and seconds >= budget)


def is_joined() -> bool:
    """Whether the engine hands out this process's turns."""
    return host.connection is not None and request.current().in_turns


def leave() -> None:
    """For a forked process that is to follow its sibling's turns."""
    host.connection = None


def take_turns(
    sample: Callable[[], _Sample],
    *,
    cores: int | None = None,
    turns: int = 0,
    agree: Callable[[int], int] = int,
) -> Turns[_Sample]:
    """One series of samples, on the first so many cores, and of so many `turns` if that matters.

    Processes that sample together, as ranks do, pass each reply through `agree`.
    """
    if request.one_sample():
        return Turns([sample()], {})
    taken: list[_Sample] = []
    kept: list[_Sample] = []
    joined = is_joined()
    with _on_fixed_cores(cores) if cores != 0 else contextlib.nullcontext():
        reply, began = agree(_say(START, turns) if joined else 0), time.perf_counter()
        while not reply & STOP:
            waited, start = _waited_for_cores(), time.perf_counter()
            taken.append(sample())
            end = time.perf_counter()
            delayed = _waited_for_cores() - waited > _DELAYED_SHARE * (end - start)
            if joined:
                reply = agree(_say(DELAYED if delayed else SAMPLE))
            else:
                is_over = len(taken) >= turns if turns else enough(len(taken), end - began)
                reply = agree(STOP if is_over else 0)
            if not reply & DISCARD:
                kept.append(taken[-1])
    details: dict[str, Any] = {}
    if joined:
        details["series"] = reply // SERIES
    if reply & BUSY:  # too few samples were undisturbed, so all count
        return Turns(taken, {**details, "busy": True})
    return Turns(kept, details)


def time_in_turns(
    seconds: Callable[[int], float], batch_seconds: float, *, cores: int | None = None
) -> Reading:
    """`seconds(n)` makes n calls and returns the time of one. Quick calls are batched."""
    if request.one_sample():
        return time_reading([seconds(1)])
    if request.current().is_shared:
        batch_seconds *= _SHARED_BATCH
    is_kept = request.current().keeps_heap
    quickest = seconds(1) if is_kept else heap.settle(lambda: seconds(1))
    batch = 1

    def sample() -> float:
        nonlocal quickest, batch
        if quickest < SLOW_SECONDS:
            seconds(1)
        batch = max(1, math.ceil(batch_seconds / max(quickest, 1e-8)))
        taken = seconds(batch)
        quickest = min(quickest, taken)
        return taken

    turns = take_turns(heap.without_growth(sample) if is_kept else sample, cores=cores)
    return time_reading(turns.samples, batch).with_details(**turns.details)


def _say(*message: object) -> int:
    host.tell(*message)
    return int(host.listen()[0])


def _threads() -> list[int]:
    return sorted(map(int, os.listdir("/proc/self/task")))


def _waited_for_cores() -> float:
    """Seconds for which this process's threads have been ready to run, and not running."""
    nanoseconds = 0
    for thread in _threads():
        with contextlib.suppress(OSError):  # it has ended, or the kernel does not tell
            nanoseconds += int(Path(f"/proc/self/task/{thread}/schedstat").read_bytes().split()[1])
    return nanoseconds / 1e9


def _name_of(thread: int) -> bytes:
    try:
        return Path(f"/proc/self/task/{thread}/comm").read_bytes()
    except OSError:  # it has ended
        return b""


def cores_by_thread(
    names: dict[int, bytes], main: int, cores: Sequence[int], count: int | None
) -> dict[int, int]:
    """The main thread gets the first core. Threads with names of their own, as autograd's and a
    GPU's driver's are, share the rest of the first `count`.

    OpenMP's threads keep the main thread's name. They spin while they wait for each other, so on
    one core they take up to hundreds of times as long. They are dealt out over all cores. A pool's
    threads have consecutive ids, which keeps each pool apart.
    """
    places = {main: cores[0]}
    for turn, thread in enumerate(thread for thread in names if thread != main):
        choices = cores[1:] if names[thread] == names[main] else cores[1:count]
        if choices:
            places[thread] = choices[turn % len(choices)]
    return places


@contextlib.contextmanager
def _on_fixed_cores(count: int | None) -> Iterator[None]:
    """Each thread on the same core as its twin on the other side.

    Left to the scheduler, one side often keeps the luckier cores.
    """
    allowed, names = os.sched_getaffinity(0), {thread: _name_of(thread) for thread in _threads()}
    places = cores_by_thread(names, os.getpid(), hardware.physical_cores(), count)
    try:
        for thread, core in places.items():
            with contextlib.suppress(OSError):  # it has ended, or a sandbox forbids this
                os.sched_setaffinity(thread, {core})
        yield
    finally:
        for thread in _threads():  # those begun meanwhile have inherited one core
            with contextlib.suppress(OSError):
                os.sched_setaffinity(thread, allowed)
