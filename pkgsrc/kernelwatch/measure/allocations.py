"""Counting what calls allocate on the CPU, in any library and thread, with memray."""

from __future__ import annotations

import gc
import os
import sys
import tempfile
from typing import Any, Callable, Iterable

from kernelwatch.measure import libraries, settings
from kernelwatch.measure.record import NoNumber, Outcome

_MARK = 77_773  # an allocation of this size ends the first call
_ARENA = 2**20 if sys.version_info >= (3, 10) else 2**18  # Python maps these for small objects


def peak_and_held(call: Callable[[], object], further_calls: int) -> tuple[int, int]:
    """The most bytes that one call has at once, and the bytes that further calls leave behind."""
    memray = load_memray()
    with tempfile.NamedTemporaryFile() as log:
        destination = memray.FileDestination(log.name, overwrite=True, compress_on_exit=False)
        with memray.Tracker(destination=destination):
            call()
            gc.collect()
            bytearray(_MARK - 1)  # it adds a closing zero
            for _ in range(further_calls):
                call()
            gc.collect()
        with memray.FileReader(log.name) as reader:
            return _tally(reader.get_allocation_records(), memray.AllocatorType)


def load_memray() -> Any:
    folder = os.environ.get(settings.MEMRAY)
    if folder and folder not in sys.path:
        sys.path.append(folder)  # last, so that it hides nothing of the stack's
    try:
        return libraries.require_module("memray")
    except NoNumber:
        python = "{}.{}".format(*sys.version_info)
        reason = (
            f"CPU memory is counted by memray, which could not be had for Python {python}."
            f" Install it there, or carry it to a node with `kernelwatch pack --python {python}`"
        )
        raise NoNumber(Outcome.NOT_INSTALLED, reason) from None


def _tally(records: Iterable[Any], kinds: Any) -> tuple[int, int]:
    sizes: dict[int, int] = {}
    total = peak = 0
    after_first = None
    for record in records:
        kind, size = record.allocator, record.size
        if kind in (kinds.FREE, kinds.MUNMAP):
            total -= sizes.pop(record.address, 0)
        elif size == _MARK and after_first is None:
            after_first = total
        elif (kind, size) != (kinds.MMAP, _ARENA):  # whether one is due is a matter of luck
            total += size - sizes.get(record.address, 0)
            sizes[record.address] = size
            if after_first is None:
                peak = max(peak, total)
    assert after_first is not None
    return peak, max(total - after_first, 0)
