"""File operations that leave either the old state or the new one."""

from __future__ import annotations

import fcntl
import hashlib
import importlib.metadata
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelwatch.errors import UserError


def cache_dir() -> Path:
    """Where stacks, wheels and builds live, outside any checkout."""
    if chosen := os.environ.get("KERNELWATCH_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernelwatch"


def write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def require_writable(path: Path) -> None:
    """Find out before the work whose result goes there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UserError(f"{path} cannot be written to. Name another file.")


def write_json(path: Path, data: object) -> None:
    write_atomically(path, json.dumps(data, indent=4, sort_keys=True).encode() + b"\n")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a folder against other kernelwatch processes. The lock dies with its holder."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Fill a folder under another name, so that it exists only when whole. Needs a lock."""
    partial = folder.with_name(folder.name + ".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def digest(*folders: Path) -> str:
    """Of the source code in them."""
    hashed = hashlib.sha256()
    for folder in folders:
        for path in sorted(folder.rglob("*")):
            if path.suffix in (".py", ".cu", ".cuh", ".cpp", ".h") and path.is_file():
                hashed.update(path.read_bytes())
    return hashed.hexdigest()[:12]


def size_of(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*"))


def copy_distribution(name: str, site: Path) -> None:
    """An installed package's own files, without its scripts and compiled bytecode."""
    for file in importlib.metadata.files(name) or []:
        if ".." not in file.parts and file.suffix != ".pyc":
            (site / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file.locate(), site / file)
