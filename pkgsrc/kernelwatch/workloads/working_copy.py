"""The copy of a user's working folder that a script runs in, so that its files stay as they are."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Iterator

from kernelwatch.measure import settings

SCRATCH = "kernelwatch-copies-"
_ENVIRONMENTS = ("pyvenv.cfg", "conda-meta")


def size(folder: Path) -> int:
    return sum(path.lstat().st_size for path in _entries(folder) if not _is_linked(path))


def enter(folder: str) -> None:
    """Bring the copy to the folder's state, whatever an earlier process has done to it."""
    source, copy = Path(folder), Path(moved(folder, folder))
    for inner in (source, *source.parents)[:-1]:  # so that `../data` is found
        parent = Path(_mirrored(inner.parent))
        parent.mkdir(parents=True, exist_ok=True)
        for sibling in _children(inner.parent):
            if sibling != inner and not os.path.lexists(parent / sibling.name):
                (parent / sibling.name).symlink_to(sibling)
    _synchronise(source, copy, folder)
    os.chdir(copy)
    os.environ["PWD"] = str(copy)


def moved(text: str, folder: str) -> str:
    """A path, or an argument such as `--out=PATH`, led from the folder into its copy."""
    start, found, rest = text.partition(folder)
    is_path = found and start[-1:] in ("", "=") and rest[:1] in ("", "/")
    return start + _mirrored(Path(folder)) + rest if is_path else text


def _mirrored(path: Path) -> str:
    return os.environ[settings.COPY] + str(path)


def _children(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if os.access(folder, os.R_OK | os.X_OK) else []


def _is_linked(path: Path) -> bool:
    """What no script writes to, and what cannot be copied."""
    if path.is_symlink() or not os.access(path, os.R_OK) or not (path.is_dir() or path.is_file()):
        return True
    is_ours = path.name.startswith(SCRATCH)  # the working folder may hold the temporary one
    return is_ours or path.name == ".git" or any((path / m).exists() for m in _ENVIRONMENTS)


def _entries(folder: Path) -> Iterator[Path]:
    for path in _children(folder):
        yield path
        if not _is_linked(path) and path.is_dir():
            yield from _entries(path)


def _synchronise(source: Path, copy: Path, folder: str) -> None:
    copy.mkdir(exist_ok=True)
    for path in _children(copy):
        original = source / path.name
        if path.is_dir() and not path.is_symlink():
            if not original.is_dir() or _is_linked(original):
                shutil.rmtree(path)
        elif path.is_symlink() or not original.is_file() or _stamp(path) != _stamp(original):
            path.unlink()
    for path in _children(source):
        if path.is_symlink():
            (copy / path.name).symlink_to(moved(os.path.realpath(path), folder))
        elif _is_linked(path):
            (copy / path.name).symlink_to(path)
        elif path.is_dir():
            _synchronise(path, copy / path.name, folder)
        elif not (copy / path.name).exists():
            shutil.copy2(path, copy / path.name)


def _stamp(path: Path) -> tuple[int, int]:
    return path.stat().st_size, path.stat().st_mtime_ns
