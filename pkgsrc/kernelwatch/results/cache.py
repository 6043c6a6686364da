"""What was derived from a folder of results, kept in the user's cache for the next command.

An entry is named by a digest of all that it was derived from: the content of every file that may
hold runs, and kernelwatch's own source. So it is never stale, and only ever fails to be found. Its
file starts with a checksum, so a damaged or half-written one is not found either. Whatever goes
wrong here, the command derives its answer anew.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
import sys
from pathlib import Path

from kernelwatch.redaction import redacted
from kernelwatch.results import store
from kernelwatch.system import files

_PACKAGE = Path(__file__).parents[1]
_MOST_BYTES = 500_000_000  # of all entries; those that were used longest ago go first
_MOST_ENTRIES = 50
_CHECKSUM_LENGTH = hashlib.sha256().digest_size
_NO_CACHE = (OSError, RuntimeError)  # the second, if the user has no home folder


def state_of(results: Path, machine: str | None) -> str:
    """A digest that changes with anything that could change what is read from that folder."""
    source = files.digest(_PACKAGE)
    # These are taken out of a failure's reason as it is read.
    secrets = sorted(value for value in os.environ.values() if redacted(value) != value)
    digest = hashlib.sha256(repr((sys.version, source, secrets)).encode())
    for path in [*results.glob(store.DEFINITIONS_FILE), *store.paths(results, machine)]:
        content = path.read_bytes()
        digest.update(repr((path.relative_to(results), len(content))).encode())
        digest.update(content)
    return digest.hexdigest()


def load(key: str) -> object | None:
    try:
        path = _path_for(key)
        content = memoryview(path.read_bytes())
    except _NO_CACHE:
        return None
    checksum, pickled = content[:_CHECKSUM_LENGTH], content[_CHECKSUM_LENGTH:]
    if checksum != _checksum(key, pickled):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    found: object = pickle.loads(pickled)
    return found


def keep(key: str, value: object) -> None:
    with contextlib.suppress(*_NO_CACHE):
        path = _path_for(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
            file.write(_checksum(key, pickled))
            file.write(pickled)
        _remove_oldest(path.parent)


def _path_for(key: str) -> Path:
    return files.cache_dir() / "histories" / f"{hashlib.sha256(key.encode()).hexdigest()}.pickle"


def _checksum(key: str, pickled: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(pickled)
    return digest.digest()


def _remove_oldest(folder: Path) -> None:
    """The newest stays, however large it is."""
    entries = sorted(folder.glob("*.pickle"), key=lambda path: path.stat().st_mtime_ns)
    total = sum(path.stat().st_size for path in entries)
    while len(entries) > _MOST_ENTRIES or (len(entries) > 1 and total > _MOST_BYTES):
        oldest = entries.pop(0)
        total -= oldest.stat().st_size
        oldest.unlink()
