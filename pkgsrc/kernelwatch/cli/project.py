"""Finding the history that a command works on, and the commits and releases that a user names.

A history is a git repository with an `asv.conf.json`. As with git, a command finds it from any
folder inside it.
"""

from __future__ import annotations

from pathlib import Path

from kernelwatch.analysis import history
from kernelwatch.analysis.history import PointPair
from kernelwatch.environments import new_rows
from kernelwatch.errors import UserError
from kernelwatch.measure import hardware
from kernelwatch.project import asv_conf, new_history, release_names, releases, vcs
from kernelwatch.project.releases import Release
from kernelwatch.results.points import Point


def find_root() -> Path | None:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / asv_conf.FILE_NAME).exists():
            return folder
    return None


def root() -> Path:
    found = find_root()
    if not found:
        raise UserError(
            f"No {asv_conf.FILE_NAME} here or above. Run this in a repository that keeps benchmark"
            " results, or start one with `kernelwatch init`."
        )
    vcs.require_revisions(found, hashes_must_exist=False)
    return found


def root_or_stand_in() -> Path:
    """For a command that needs the list of releases, and neither commits nor results."""
    return root() if find_root() else new_history.stand_in()


def results_dir(project: Path) -> Path:
    return project / str(asv_conf.load(project).results_dir)


def point_id(project: Path, name: str) -> str:
    """Of a listed release, or of anything that git takes for a commit."""
    rows = releases.load(project)
    named = release_names.read(project, rows, name)
    if isinstance(named, release_names.Wanted):
        raise release_names.unlisted(named, rows)
    if named:
        return named.id
    if commit := vcs.git_object(project, f"{name}^{{commit}}"):
        return commit
    raise UserError(f"{name} is neither a commit nor a release that {releases.FILE_NAME} lists.")


def point_name(project: Path, name: str) -> str:
    """A release's full name, or a commit's hash."""
    id = point_id(project, name)
    listed = releases.load(project).find(id)
    return listed.name if listed else id


def release(project: Path, name: str) -> Release:
    """One that is not yet listed is looked up in the package index, and added."""
    rows = releases.load(project)
    named = release_names.read(project, rows, name)
    if isinstance(named, release_names.Wanted):
        return new_rows.add(project, named)
    return named or rows.require(name)


def stored_pairs(project: Path, before: str, after: str) -> list[PointPair]:
    """On each machine that has both, this one first."""
    ids = (point_id(project, before), point_id(project, after))
    pairs = history.pairs_of(history.read_points_with_ids(results_dir(project), ids), *ids)
    this_machine = hardware.detect().name
    return sorted(pairs, key=lambda pair: pair.before.machine != this_machine)


def stored_points(name: str, machine: str | None = None) -> list[Point]:
    """The results of a release or a commit, one point for each machine."""
    project = root()
    found = history.read_points_with_ids(results_dir(project), [point_id(project, name)])
    if not found:
        raise UserError(f"{name} has no results. Measure it with `asv run '{name}^!'`.")
    chosen = [point for point in found if machine in (None, point.machine)]
    if not chosen:
        machines = ", ".join(point.machine for point in found)
        raise UserError(f"{name} has no results on {machine}, only on {machines}.")
    return chosen
