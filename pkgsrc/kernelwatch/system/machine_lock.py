"""One measuring process on a machine at a time, so that none times another's load."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator

from kernelwatch.system import commands

_held = False


@contextlib.contextmanager
def machine() -> Iterator[None]:
    """It covers builds too, which are load as well. The lock dies with its holder."""
    global _held
    if _held:
        yield
        return
    # Not under TMPDIR or the cache, which differ between users and between jobs.
    path = os.environ.get("KERNELWATCH_LOCK") or "/tmp/kernelwatch.lock"
    with contextlib.suppress(FileExistsError):
        created = os.open(path, os.O_CREAT | os.O_EXCL)
        os.fchmod(created, 0o444)
        os.close(created)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            commands.announce(
                f"waiting for another measurement on this machine, which holds {path}"
            )
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        _held = True
        yield
    finally:
        _held = False
        os.close(descriptor)
