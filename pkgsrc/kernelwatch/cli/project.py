"""Finding the history repository that a command works on."""

from __future__ import annotations

from pathlib import Path

from asv import util
from asv.config import Config

from kernelwatch.errors import UserError
from kernelwatch.timeline import commands, points, releases, subjects


def root() -> Path:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / "asv.conf.json").exists():
            return folder
    raise UserError("No asv.conf.json here or above. Run this in a history repository.")


def results_dir(project: Path) -> Path:
    try:
        return project / str(Config.load(str(project / "asv.conf.json")).results_dir)
    except (util.UserError, ValueError) as error:
        raise UserError(f"asv.conf.json cannot be read: {error}") from None


def stored_points(name: str, machine: str | None = None) -> list[points.Point]:
    """The results of a release or a commit, one point for each machine."""
    project = root()
    release = releases.load(project).find(name)
    wanted = release.id if release else subjects.git_object(project, f"{name}^{{commit}}")
    if not wanted:
        raise UserError(f"{name} is neither a commit nor a row of {releases.FILE_NAME}.")
    found = []
    for point in points.read_all(results_dir(project)):
        if isinstance(point, UserError):
            commands.announce(str(point))
        elif point.id == wanted:
            found.append(point)
    if not found:
        raise UserError(f"{name} has no results. Run `asv run '{name}^!'`.")
    chosen = [point for point in found if machine in (None, point.machine)]
    if not chosen:
        raise UserError(f"{name} has results only on {', '.join(p.machine for p in found)}.")
    return chosen
