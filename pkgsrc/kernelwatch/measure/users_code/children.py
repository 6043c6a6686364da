"""The processes that a call starts or keeps, such as a DataLoader's workers."""

from __future__ import annotations

import contextlib
import os
import resource
import sys
import threading
from pathlib import Path
from typing import Iterator

from kernelwatch.measure import hardware

_POLL_SECONDS = 0.002


def descendants(pid: int | str = "self") -> list[int]:
    """Any process or thread may end while it is being looked at."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    found: list[int] = []
    for thread in threads:
        with contextlib.suppress(OSError):
            found += map(int, Path(f"/proc/{pid}/task/{thread}/children").read_text().split())
    further = []
    for child in found:
        further += descendants(child)
    return found + further


def have_run() -> bool:
    """Whether this process has any, or has had."""
    return bool(descendants() or resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)


def have_been_workers() -> bool:
    """As a DataLoader's are, and a compiler is not. multiprocessing imports this for its first."""
    return "multiprocessing.popen_fork" in sys.modules


class ChildrensPeak:
    """Follows the resident memory of this process's descendants."""

    def __init__(self) -> None:
        self._first: dict[int, int] = {}
        self._growth: dict[int, int] = {}

    @property
    def peak(self) -> int:
        """The sum of the most that each has grown by, in resident bytes, without mapped files."""
        return sum(self._growth.values())

    def look(self) -> None:
        for pid in descendants():
            with contextlib.suppress(OSError):
                most, now, files = (
                    hardware.proc_bytes(f"/proc/{pid}/status", key)
                    for key in ("VmHWM", "VmRSS", "RssFile")
                )
                grown = most - files - self._first.setdefault(pid, now - files)
                self._growth[pid] = max(self._growth.get(pid, 0), grown)


@contextlib.contextmanager
def watched() -> Iterator[ChildrensPeak]:
    watch, done = ChildrensPeak(), threading.Event()

    def keep_looking() -> None:
        while not done.wait(_POLL_SECONDS):
            watch.look()

    for pid in descendants():
        with contextlib.suppress(OSError):
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # its peak starts anew
    watch.look()
    thread = threading.Thread(target=keep_looking)
    thread.start()
    try:
        yield watch
    finally:
        done.set()
        thread.join()
        watch.look()
