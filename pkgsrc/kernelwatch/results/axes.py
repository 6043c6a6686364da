"""The axis that a stored point lies on, and its position there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelwatch.project import vcs
from kernelwatch.project.releases import Releases
from kernelwatch.results.points import Point

RELEASES, MAIN = "releases", "main"


@dataclass(frozen=True)
class Place:
    """Where a point lies in the history."""

    axis: str
    order: tuple[Any, ...]
    name: str  # a commit's hash or a release's name


Placer = Callable[[Point], Place | None]


def by_date(point: Point) -> Place:
    """Without a repository. A release is known by its id, which follows from its version."""
    for _, _, cell in point.cells() if point.header["env_name"].startswith("kernelwatch") else ():
        origin = cell.reading.provenance
        if name := Releases.name_of(point.id, origin.get("torch", ""), origin.get("sdk")):
            return Place(RELEASES, (point.header["date"], name), name)
    return Place(MAIN, (point.header["date"], point.id), point.id)


def by_history(project: Path, rows: Releases) -> Placer:
    """Commits that HEAD does not include are left out."""
    commits = vcs.git(project, "rev-list", "--topo-order", "--reverse", "HEAD").split()
    places = {commit: Place(MAIN, (at,), commit) for at, commit in enumerate(commits)}
    places |= {row.id: Place(RELEASES, (at,), row.name) for at, row in enumerate(rows.rows)}
    return lambda point: places.get(point.id)
