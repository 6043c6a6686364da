"""Counting what calls allocate on the CPU, in any library and thread, with memray."""

from __future__ import annotations

import ctypes
import gc
import os
import sys
import tempfile
from typing import Any, Callable, Iterator

from kernelwatch.measure import libraries, settings
from kernelwatch.measure.record import NoNumber, Outcome

_MARK = 77_773  # an allocation of this size ends the first call, and another the last
# Each of these is made to allocate so many bytes, to see that memray sees its allocator.
_KNOWN: dict[str, tuple[int, Callable[[Any, int], object]]] = {
    "torch": (611_953, lambda torch, size: torch.empty(size, dtype=torch.uint8, device="cpu")),
    "numpy": (611_957, lambda numpy, size: numpy.empty(size, numpy.uint8)),
}
_ARENA = 2**20 if sys.version_info >= (3, 10) else 2**18  # Python maps these for small objects
_ARENA_LISTS = {48 * 2**power for power in range(4, 20)}  # it may first double its list of them
_ARENA_NODES = (2**17, 2**18)  # and then add to the tree that finds them by address


def peak_and_held(call: Callable[[], object], further_calls: int) -> tuple[int, int]:
    """The most bytes that one call has at once, and the bytes that further calls leave behind."""
    memray = load_memray()
    known = {name: probe for name, probe in _KNOWN.items() if name in sys.modules}
    with tempfile.NamedTemporaryFile() as log:
        destination = memray.FileDestination(log.name, overwrite=True, compress_on_exit=False)
        with memray.Tracker(destination=destination):
            call()
            gc.collect()
            bytearray(_MARK - 1)  # it adds a closing zero
            for _ in range(further_calls):
                call()
            gc.collect()
            bytearray(_MARK - 1)
            for name, (size, allocate) in known.items():
                allocate(sys.modules[name], size)
        with memray.FileReader(log.name) as reader:
            records = iter(reader.get_allocation_records())
            counted = _tally(_without_arenas(records, memray.AllocatorType), memray.AllocatorType)
            sizes = {record.size for record in records}
    if unseen := [libraries.label(name) for name, (size, _) in known.items() if size not in sizes]:
        raise NoNumber(
            Outcome.UNSUPPORTED,
            f"CPU memory cannot be counted: this {unseen[0]} has an allocator of its own",
        )
    return counted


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


def _tally(records: Iterator[Any], kinds: Any) -> tuple[int, int]:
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
    raise NoNumber(Outcome.UNSUPPORTED, "CPU memory cannot be counted: memray does not see malloc")
