"""The axis that a stored point lies on, and its position there."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelwatch.project import releases, vcs
from kernelwatch.project.releases import Release, Releases
from kernelwatch.results.points import Point, is_ours

RELEASES, MAIN = releases.RELEASES, "main"  # each library has an axis too


@dataclass(frozen=True)
class Place:
    """Where a point lies in the history."""

    axis: str
    order: tuple[Any, ...]
    name: str  # a commit's hash or a release's name


Placer = Callable[[Point], Place | None]


def by_date(point: Point) -> Place:
    """Without a repository. A release is known by its id, which follows from its version."""
    for _, _, cell in point.cells() if is_ours(point.environment) else ():
        if row := Releases.recognised(point.id, cell.reading.provenance):
            return Place(row.axis, (point.header["date"], row.name), row.name)
    return Place(MAIN, (point.header["date"], point.id), point.id)


def by_history(project: Path, rows: Releases) -> Placer:
    """Commits that HEAD does not include are left out."""
    commits = vcs.git(project, "rev-list", "--topo-order", "--reverse", "HEAD").split()
    places = {commit: Place(MAIN, (at,), commit) for at, commit in enumerate(commits)}
    for axis, listed in rows.axes.items():
        places |= {row.id: Place(axis, (at,), row.name) for at, row in enumerate(listed)}
    return lambda point: places.get(point.id)


def histories(stored: Iterable[Point], place_of: Placer) -> dict[tuple[str, str], dict[str, Point]]:
    """For each machine and axis, its points by name, the oldest first."""
    placed = [(place, point) for point in stored if (place := place_of(point))]
    found: dict[tuple[str, str], dict[str, Point]] = {}
    for place, point in sorted(placed, key=lambda pair: pair[0].order):
        found.setdefault((point.machine, place.axis), {})[place.name] = point
    return found


def axis_name(row: Release | None) -> str:
    """None stands for a commit."""
    return row.axis if row else MAIN


def between(before: Release | None, after: Release | None) -> str:
    """Points of two axes are compared as two stacks are."""
    return axis_name(before) if axis_name(before) == axis_name(after) else RELEASES


def missing_from_clone(project: Path, stored: Iterable[Point], place_of: Placer) -> str | None:
    """What to tell the user, if a shallow clone hides commits that have results."""
    hidden = {point.id for point in stored if not place_of(point)}
    if not hidden or not vcs.is_shallow(project):
        return None
    return (
        f"This clone is shallow, and lacks {len(hidden)} of the commits that have results. Run"
        " `git fetch --unshallow`, or check out with `fetch-depth: 0` on GitHub."
    )
