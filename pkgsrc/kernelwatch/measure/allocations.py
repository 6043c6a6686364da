"""Counting what calls allocate on the CPU, in any library and thread, with memray.

Starting and stopping memray patches every loaded library, which with torch takes far longer than a
small call. So a process that serves many cases leaves it running, and has a helper process read
the log so far. It cannot read that itself, since memray would log the reading too.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import itertools
import multiprocessing
import os
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple

from kernelwatch.measure import libraries, settings
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.measure.serving import host, request

_START = 77_761  # an allocation of this size comes before the first call
_MARK = 77_773  # an allocation of this size ends the first call, and another the last
# Each of these is made to allocate so many bytes, to see that memray sees its allocator.
_KNOWN: dict[str, tuple[int, Callable[[Any, int], object]]] = {
    "torch": (611_953, lambda torch, size: torch.empty(size, dtype=torch.uint8, device="cpu")),
    "numpy": (611_957, lambda numpy, size: numpy.empty(size, numpy.uint8)),
}
_ARENA = 2**20 if sys.version_info >= (3, 10) else 2**18  # Python maps these for small objects
_ARENA_LISTS = {48 * 2**power for power in range(4, 20)}  # it may first double its list of them
_ARENA_NODES = (2**17, 2**18)  # and then add to the tree that finds them by address
_MOST_RECORDS = 40_000  # of a running log. Each reading goes through all of them again


class _Count(NamedTuple):
    peak: int
    held: int
    later_sizes: frozenset[int]  # of what was allocated after the last call
    records: int  # in the whole log


def peak_and_held(call: Callable[[], object], further_calls: int) -> tuple[int, int]:
    """The most bytes that one call has at once, and the bytes that further calls leave behind."""
    known = {name: probe for name, probe in _KNOWN.items() if name in sys.modules}

    def marked_calls() -> None:
        bytearray(_START - 1)  # it adds a closing zero
        call()
        gc.collect()
        bytearray(_MARK - 1)
        for _ in range(further_calls):
            call()
        gc.collect()
        bytearray(_MARK - 1)
        for name, (size, allocate) in known.items():
            allocate(sys.modules[name], size)

    if request.current().is_shared and not request.current().in_turns:
        count = _running_log().count(marked_calls)
    else:
        count = _count_in_a_new_log(marked_calls)
    if not count:
        reason = "CPU memory cannot be counted: memray does not see malloc"
        raise NoNumber(Outcome.UNSUPPORTED, reason)
    for name, (size, _) in known.items():
        if size not in count.later_sizes:
            cause = f"this {libraries.label(name)} has an allocator of its own"
            raise NoNumber(Outcome.UNSUPPORTED, f"CPU memory cannot be counted: {cause}")
    return count.peak, count.held


def _count_in_a_new_log(marked_calls: Callable[[], None]) -> _Count | None:
    with tempfile.NamedTemporaryFile() as log:
        with _tracker(log.name):
            marked_calls()
        return _count_last_calls(log.name, skipped=0)


def _tracker(path: str) -> Any:
    memray = load_memray()
    destination = memray.FileDestination(path, overwrite=True, compress_on_exit=False)
    return memray.Tracker(destination=destination)


class _RunningLog:
    """It is for untimed work alone, and ends with its process."""

    def __init__(self) -> None:
        load_memray()
        self._path = os.path.join(tempfile.mkdtemp(), "allocations")
        self._tracking = contextlib.ExitStack()
        self._records_read: int | None = None  # None while memray is not running
        self._helper, its_end = multiprocessing.Pipe()
        with its_end:
            if not os.fork():
                try:
                    _serve_counts(its_end, self._path)
                finally:
                    os._exit(0)

    def count(self, marked_calls: Callable[[], None]) -> _Count | None:
        if self._records_read is None or self._records_read > _MOST_RECORDS:
            self._tracking.close()
            self._tracking.enter_context(_tracker(self._path))
            self._records_read = 0
        marked_calls()
        bytearray(_MARK - 1)  # the helper may lose the last record, so that must not be needed
        self._helper.send(self._records_read)
        count: _Count | None = self._helper.recv()
        self._records_read = count.records if count else None
        return count


@functools.lru_cache(maxsize=None)
def _running_log() -> _RunningLog:
    return _RunningLog()


def _serve_counts(line: Connection, path: str) -> None:
    host.die_with_parent()
    if host.connection:
        host.connection.close()  # or the host would not notice its parent's death at once
    gc.disable()  # some calls make a million records, none of which is in a cycle
    so_far = Path(f"{path}.so-far")
    while True:
        skipped = line.recv()
        # memray grows its file ahead of the records, and is slow to look past those zeros.
        so_far.write_bytes(Path(path).read_bytes().rstrip(b"\0"))
        line.send(_count_last_calls(str(so_far), skipped))


def _count_last_calls(path: str, skipped: int) -> _Count | None:
    """None if the log lacks their marks. Calls that raised have left a first mark too."""
    memray = load_memray()
    with memray.FileReader(path) as reader:
        records = list(itertools.islice(reader.get_allocation_records(), skipped, None))
        starts = [at for at, record in enumerate(records) if record.size == _START]
        if not starts:
            return None
        rest = iter(records[starts[-1] + 1 :])
        tally = _tally(_without_arenas(rest, memray.AllocatorType), memray.AllocatorType)
        later_sizes = frozenset(record.size for record in rest)
    return _Count(*tally, later_sizes, skipped + len(records)) if tally else None


def load_memray() -> Any:
    folder = os.environ.get(settings.MEMRAY)
    if folder and folder not in sys.path:
        sys.path.append(folder)  # last, so that it hides nothing of the stack's
    try:
        return libraries.require_module("memray")
    except NoNumber:
        python = "{}.{}".format(*sys.version_info)
        reason = (
            f"CPU memory is counted by memray, which is missing for Python {python}."
            f" Install it there, or carry it to a node with `kernelwatch pack --python {python}`"
        )
        raise NoNumber(Outcome.NOT_INSTALLED, reason) from None


@functools.lru_cache(maxsize=None)
def _has_glibcs_malloc() -> bool:
    """One that is preloaded, such as jemalloc, maps its pools in plain sight of memray."""
    used, glibcs = (ctypes.CDLL(name).malloc for name in (None, "libc.so.6"))
    return ctypes.cast(used, ctypes.c_void_p).value == ctypes.cast(glibcs, ctypes.c_void_p).value


def _without_arenas(records: Iterator[Any], kinds: Any) -> Iterator[Any]:
    """Whether Python needs an arena during a call, and room to keep track of it, is luck."""
    pending, follows_arena = None, False
    for record in records:
        kind, size = record.allocator, record.size
        if (kind, size) == (kinds.MMAP, _ARENA):
            pending, follows_arena = None, True
        elif not (follows_arena and kind == kinds.CALLOC and size in _ARENA_NODES):
            if pending:
                yield pending
            pending, follows_arena = None, False
            if kind == kinds.REALLOC and size in _ARENA_LISTS:
                pending = record
            else:
                yield record


def _tally(records: Iterator[Any], kinds: Any) -> tuple[int, int] | None:
    """The peak up to the first mark, and the bytes gained between it and the second."""
    ignored = () if _has_glibcs_malloc() else (kinds.MMAP, kinds.MUNMAP)
    sizes: dict[int, int] = {}
    total = peak = 0
    after_first = None
    for record in records:
        kind, size = record.allocator, record.size
        if kind in ignored:
            continue
        if kind in (kinds.FREE, kinds.MUNMAP):
            total -= sizes.pop(record.address, 0)
        elif size == _MARK and after_first is None:
            after_first = total
        elif size == _MARK and after_first is not None:
            return peak, max(total - after_first, 0)
        else:
            total += size - sizes.get(record.address, 0)
            sizes[record.address] = size
            if after_first is None:
                peak = max(peak, total)
    return None
