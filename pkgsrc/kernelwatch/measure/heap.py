"""Brings glibc's heap to where a long-running process has it, before a call is timed.

A fresh page costs a fault, which makes a call that only copies memory five times slower.
"""

from __future__ import annotations

import ctypes
import mmap
import random
import time
from typing import Callable

from kernelwatch.measure.serving import request

_libc = ctypes.CDLL(None)
_libc.malloc.restype = _libc.sbrk.restype = ctypes.c_void_p
_libc.free.argtypes = [ctypes.c_void_p]
_libc.sbrk.argtypes = [ctypes.c_ssize_t]
_libc.malloc.argtypes = [ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_MADV_POPULATE_WRITE = 23
_SETTLED_THRESHOLD = 32 * 2**20
_CACHED_SIZES, _CACHED_BLOCKS = range(24, 1033, 16), 7  # what a thread's cache (tcache) holds
_REST_CALLS, _REST_SECONDS = 7, 0.02  # the heap can rest for a few calls, and then grow again
_MOST_CALLS, _MOST_SECONDS = 24, 0.15
_MOST_REPEATS, _HARMLESS_GROWTH = 8, 2**18  # in a series; bytes


def fix_thresholds() -> None:
    """glibc moves them with the sizes freed so far. These are their upper limits."""
    if not request.current().keeps_heap:
        _libc.mallopt(_M_MMAP_THRESHOLD, _SETTLED_THRESHOLD)
        _libc.mallopt(_M_TRIM_THRESHOLD, 2 * _SETTLED_THRESHOLD)


def keep() -> None:
    """Whether a large block is faulted in anew by each call is otherwise a process's luck."""
    _libc.mallopt(_M_MMAP_MAX, 0)
    _libc.mallopt(_M_TRIM_THRESHOLD, -1)


def end() -> int:
    return int(_libc.sbrk(0))


def keep_and_grow(size: int) -> None:
    """Pages that come all at once cost half of what their faults would, and spoil no sample."""
    keep()
    if size > 0 and (block := _libc.malloc(size)):
        if _libc.madvise(block - block % mmap.PAGESIZE, size, _MADV_POPULATE_WRITE):
            ctypes.memset(block, 0, size)  # before Linux 5.14
        _libc.free(block)


def shuffle() -> None:
    """Where arrays lie against each other can move a small kernel by 5%, and every fork of a
    worker would inherit the same places. This gives each its own, which rounds average out.
    """
    draw = random.Random()
    for _ in range(64):
        _libc.malloc(int(2 ** draw.uniform(4, 17)))


def settle(call: Callable[[], float]) -> float:
    """Warm up until the heap is at rest. Each call returns its time, and so does this: the least.

    Some calls never leave it at rest, hence the limits.
    """
    _fill_thread_cache()
    times: list[float] = []
    began = moved_at = time.perf_counter()
    calls_at_rest = 0
    while len(times) < _MOST_CALLS:
        before = end()
        times.append(call())
        now = time.perf_counter()
        if end() == before:
            calls_at_rest += 1
        else:
            calls_at_rest, moved_at = 0, now
        at_rest = calls_at_rest == _REST_CALLS or now - moved_at > _REST_SECONDS
        if at_rest or now + min(times) > began + _MOST_SECONDS:
            break
    return min(times)


def without_growth(sample: Callable[[], float]) -> Callable[[], float]:
    """For a heap that is kept: a sample during which it grew has paid for pages, and is repeated.

    It can grow after any number of calls at rest. With a leak it always does, hence the limit.
    """
    _fill_thread_cache()
    repeats = iter(range(_MOST_REPEATS))

    def repeated() -> float:
        while True:
            before, seconds = end(), sample()
            if end() - before < _HARMLESS_GROWTH or next(repeats, None) is None:
                return seconds

    return repeated


def _fill_thread_cache() -> None:
    """Aligning a tensor cuts slivers off its block. While the cache has room it keeps them, so the
    freed block is too small for the next such tensor, and the heap grows for a dozen calls.
    """
    for block in [_libc.malloc(size) for size in _CACHED_SIZES for _ in range(_CACHED_BLOCKS)]:
        _libc.free(block)
