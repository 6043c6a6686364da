"""The axis that a stored point lies on, and its position there.

An axis is what moves through a history: torch's releases, one library's releases, or the commits
of the repository. Only neighbours on one axis are compared when changes are looked for.
"""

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
    order: tuple[Any, ...]  # sorts the points of that axis, the oldest first
    name: str  # a commit's hash or a release's name


Placer = Callable[[Point], Place | None]  # None for a point that is no part of the history


def by_date(point: Point) -> Place:
    """The placer for results without their repository."""
    if release := _recognised_release(point):
        return Place(release.axis, (point.date, release.name), release.name)
    return Place(MAIN, (point.date, point.id), point.id)


def _recognised_release(point: Point) -> Release | None:
    """A release's id follows from its version, which its cases have recorded."""
    if not is_ours(point.environment):
        return None
    for _, _, cell in point.cells():
        if release := Releases.recognised(point.id, cell.reading.provenance):
            return release
    return None


def by_history(project: Path, rows: Releases) -> Placer:
    """The placer for a repository. Commits that HEAD does not include are left out."""
    places = {}
    commits = vcs.git(project, "rev-list", "--topo-order", "--reverse", "HEAD").split()
    for position, commit in enumerate(commits):
        places[commit] = Place(MAIN, (position,), commit)
    for axis, listed in rows.axes.items():
        for position, release in enumerate(listed):
            places[release.id] = Place(axis, (position,), release.name)
    return lambda point: places.get(point.id)


def histories(stored: Iterable[Point], place_of: Placer) -> dict[tuple[str, str], dict[str, Point]]:
    """For each machine and axis, its points by name, the oldest first."""
    placed = [(place, point) for point in stored if (place := place_of(point))]
    placed.sort(key=lambda pair: pair[0].order)
    found: dict[tuple[str, str], dict[str, Point]] = {}
    for place, point in placed:
        found.setdefault((point.machine, place.axis), {})[place.name] = point
    return found


def axis_name(row: Release | None) -> str:
    """None stands for a commit."""
    return row.axis if row else MAIN


def between(before: Release | None, after: Release | None) -> str:
    """The axis of a comparison. Points of two axes are compared as two releases of torch are."""
    if axis_name(before) == axis_name(after):
        return axis_name(before)
    return RELEASES


def missing_from_clone(project: Path, stored: Iterable[Point], place_of: Placer) -> str | None:
    """What to tell the user, if a shallow clone hides commits that have results."""
    hidden = {point.id for point in stored if not place_of(point)}
    if not hidden or not vcs.is_shallow(project):
        return None
    return (
        f"This clone is shallow, and lacks {len(hidden)} of the commits that have results. Run"
        " `git fetch --unshallow`, or check out with `fetch-depth: 0` on GitHub."
    )
