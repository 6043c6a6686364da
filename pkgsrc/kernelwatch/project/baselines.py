"""What a time is paired with: a stack and a commit, written as `torch-2.13.0@7278ad3a78ad`."""

from __future__ import annotations

import os
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.project import manifest, releases, vcs

_DIGITS = 12
# In place of a release, the interpreter that one of these variables names.
OWN_PYTHONS = {"baseline-python": "KERNELWATCH_BASELINE_PYTHON", "own-python": "KERNELWATCH_PYTHON"}


def configured(project: Path) -> str:
    given = (name for name, variable in OWN_PYTHONS.items() if os.environ.get(variable))
    return f"{next(given, releases.load(project).pinned.name)}@{commit(project)[:_DIGITS]}"


def at_point(project: Path, point: str) -> str:
    """A release's id or a commit's hash, as a baseline of its own."""
    rows = releases.load(project)
    release = rows.find(point)
    revision = (_hash(project, rows.tunedops) or rows.tunedops) if release else point
    stack = "own-python" if os.environ.get("KERNELWATCH_PYTHON") else (release or rows.pinned).name
    return f"{stack}@{revision[:_DIGITS]}"


def split(name: str) -> tuple[str, str] | None:
    """The release and the commit; None for the name of a point."""
    release, at, revision = name.partition("@")
    return (release, revision) if at else None


def commit(project: Path) -> str:
    """`baseline` in releases.toml, or else the first commit that has the code under test."""
    if packed := manifest.load(project):
        return packed.baseline
    rows = releases.load(project)
    if not rows.baseline:
        touching = vcs.git(project, "rev-list", "--first-parent", "HEAD", "--", rows.subject)
        return (touching or vcs.git(project, "rev-list", "--max-parents=0", "HEAD")).split()[-1]
    if found := _hash(project, rows.baseline):
        return found
    if vcs.is_shallow(project):
        return rows.baseline  # cases that need its code find another baseline
    raise UserError(
        f"{releases.FILE_NAME}: baseline is {rows.baseline!r}, which is no commit here."
    )


def _hash(project: Path, revision: str) -> str | None:
    if packed := manifest.load(project):
        found = packed.find(revision)
        return found.hash if found else None
    return vcs.git_object(project, f"{revision}^{{commit}}")
