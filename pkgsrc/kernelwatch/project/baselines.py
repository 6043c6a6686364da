"""The baseline: the fixed environment and commit against which every time is measured.

A machine's speed drifts, so a case is timed in turns with the same case at the baseline, and the
ratio is kept. A baseline's name has both its parts, as in `torch-2.13.0@7278ad3a78ad`.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from kernelwatch.errors import UserError
from kernelwatch.project import flat_repositories, manifest, releases, vcs

_DIGITS = 12
# In place of a release, the interpreter that one of these variables names.
OWN_PYTHON = "own-python"  # for a command, also the `python` of its entry
OWN_PYTHONS = {"baseline-python": "KERNELWATCH_BASELINE_PYTHON", OWN_PYTHON: "KERNELWATCH_PYTHON"}


class BaselineParts(NamedTuple):
    stack: str  # a release's name, or a key of OWN_PYTHONS
    revision: str


def configured(project: Path) -> str:
    """The name of the history's own baseline."""
    given = [name for name, variable in OWN_PYTHONS.items() if os.environ.get(variable)]
    stack = given[0] if given else releases.load(project).pinned.name
    return f"{stack}@{commit(project)[:_DIGITS]}"


def at_point(project: Path, point: str) -> str:
    """A release's id or a commit's hash, as a baseline of its own."""
    rows = releases.load(project)
    if release := rows.find(point):
        stack, revision = release.name, _hash(project, rows.tunedops) or rows.tunedops
    else:
        stack, revision = rows.pinned.name, point
    if os.environ.get("KERNELWATCH_PYTHON"):
        stack = OWN_PYTHON
    return f"{stack}@{revision[:_DIGITS]}"


def split(name: str) -> BaselineParts | None:
    """None for the name of a point."""
    stack, at, revision = name.partition("@")
    return BaselineParts(stack, revision) if at else None


def commit(project: Path) -> str:
    """`baseline` in releases.toml, or else the first commit that has the code under test."""
    if packed := manifest.load(project):
        return packed.baseline
    rows = releases.load(project)
    if not rows.baseline:
        code = flat_repositories.TOP_LEVEL_MODULES if rows.is_flat else rows.subject
        touching = vcs.git(project, "rev-list", "--first-parent", "HEAD", "--", code)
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
