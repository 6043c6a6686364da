"""The commits of any git repository, as differences from its working tree. Nothing is changed."""

from __future__ import annotations

import filecmp
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.project import vcs
from kernelwatch.system.commands import git_in_bytes

WORKING_TREE = "."
_SUBMODULE = "160000"  # its mode
_last_stamp = 0


@dataclass(frozen=True)
class ChangedFiles:
    """Untracked files are in neither, so a commit sees the data that lies in the working tree."""

    written: dict[Path, Path]  # each path, and a file that holds what the commit has there
    removed: tuple[Path, ...]


def repository_of(folder: Path) -> Path | None:
    """Its top folder."""
    try:
        return Path(vcs.git(folder, "rev-parse", "--show-toplevel")).resolve()
    except UserError:  # there is none, or no git
        return None


def commit_of(repository: Path, name: str) -> str | None:
    return vcs.git_object(repository, f"{name}^{{commit}}")


def snapshot(repository: Path) -> str:
    """A commit of the working tree, to which no branch leads."""
    identity = ["-c", "user.name=kernelwatch", "-c", "user.email=kernelwatch@invalid"]
    made = vcs.git(repository, *identity, "stash", "create")
    return made or vcs.git(repository, "rev-parse", "HEAD")


def between(repository: Path, before: str, after: str) -> list[str]:
    """Both, and the first parents that lead from one to the other."""
    last = "HEAD" if after == WORKING_TREE else after
    if before == WORKING_TREE or not vcs.has(repository, last, before):
        raise UserError("--bisect needs two commits or two releases, the earlier one first.")
    span = ("--first-parent", "--ancestry-path", "--reverse", f"{before}..{last}")
    return list(dict.fromkeys([before, *vcs.git(repository, "rev-list", *span).split(), after]))


def differences(repository: Path, commit: str, folder: Path) -> ChangedFiles:
    """The commit's files are put into `folder`."""
    written: dict[Path, Path] = {}
    removed: list[Path] = []
    names = []
    fields = git_in_bytes(repository, "diff-index", "--raw", "-z", "--no-renames", commit).split(
        b"\0"
    )
    for header, name in zip(fields[0::2], fields[1::2], strict=False):
        mode, mode_now, object_id, _, status = header.decode().lstrip(":").split()
        path = repository / os.fsdecode(name)
        if mode == _SUBMODULE:
            inner = _submodule_differences(path, object_id, folder / os.fsdecode(name))
            written |= inner.written
            removed += inner.removed
        elif status == "A" and mode_now != _SUBMODULE:
            removed.append(path)
        elif status != "A":
            names.append(name)
    written |= _checked_out(repository, commit, names, folder)
    return ChangedFiles(written, tuple(removed))


def _submodule_differences(path: Path, commit: str, folder: Path) -> ChangedFiles:
    if repository_of(path) != path or not commit_of(path, commit):
        raise UserError(
            f"A side needs commit {commit[:8]} of the submodule {path}, which this clone lacks."
            " Fetch it, or run `git submodule update --init`."
        )
    return differences(path, commit, folder)


def _checked_out(
    repository: Path, commit: str, names: list[bytes], folder: Path
) -> dict[Path, Path]:
    """Those that really differ: git also lists a file that was only touched."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        index = Path(scratch, "index")
        git_in_bytes(repository, "read-tree", commit, index=index)
        options = ["--force", "-z", "--stdin", f"--prefix={folder}/"]
        git_in_bytes(repository, "checkout-index", *options, index=index, given=b"\0".join(names))
    stamp, found = _new_stamp(), {}
    for name in map(os.fsdecode, names):
        if not _is_same_file(folder / name, repository / name):
            os.utime(folder / name, (stamp, stamp), follow_symlinks=False)
            found[repository / name] = folder / name
    return found


def _is_same_file(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink() or not other.is_file():
        return False
    has_same_mode = os.access(one, os.X_OK) == os.access(other, os.X_OK)
    return has_same_mode and filecmp.cmp(one, other, shallow=False)


def _new_stamp() -> int:
    """Python takes cached bytecode for a file's own if the size and the second agree."""
    global _last_stamp
    _last_stamp = max(_last_stamp, int(time.time())) + 1
    return _last_stamp
