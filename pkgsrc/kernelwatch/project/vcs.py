"""Asks git about a history's commits. In a pack there is no git, and its manifest answers."""

from __future__ import annotations

import contextlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.project import flat_repositories, manifest, releases
from kernelwatch.system import commands, files


def git(project: Path, *arguments: str | Path) -> str:
    return commands.run(["git", *arguments], f"run git {arguments[0]}", cwd=project).strip()


def git_object(project: Path, name: str) -> str | None:
    command = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", name]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    return None if done.returncode else done.stdout.strip()


def is_history(project: Path) -> bool:
    """Or else the folder that stands in for one, with nothing but `releases.toml`."""
    return (project / "asv.conf.json").exists()


def knows(project: Path, name: str) -> bool:
    if packed := manifest.load(project):
        return packed.find(name) is not None
    return is_history(project) and git_object(project, f"{name}^{{commit}}") is not None


def has(project: Path, commit: str, ancestor: str) -> bool:
    """A commit has itself. No commit has one that this clone does not know."""
    command = ["git", "merge-base", "--is-ancestor", "--end-of-options", ancestor, commit]
    return subprocess.run(command, cwd=project, capture_output=True).returncode == 0


def tree_of(project: Path, revision: str) -> str | None:
    """Identifies the source, so that commits which leave it alone share one build."""
    if packed := manifest.load(project):
        commit = packed.find(revision)
        return commit.tunedops if commit else None
    rows = releases.load(project)
    if not rows.is_flat:
        return git_object(project, f"{revision}:{rows.subject}")
    commit_hash = git_object(project, f"{revision}^{{commit}}")
    return flat_repositories.code_tree(project, commit_hash) if commit_hash else None


def subjects(project: Path) -> dict[str, str]:
    """The first line of each commit's message, by its hash."""
    if not is_history(project) or not git_object(project, "HEAD"):
        return {}
    found = {}
    for line in git(project, "log", "--format=%H %s").split("\n"):
        commit, _, subject = line.partition(" ")
        found[commit] = subject
    return found


def is_shallow(project: Path) -> bool:
    return git(project, "rev-parse", "--is-shallow-repository") == "true"


def set_merge_driver(project: Path, results: Path) -> None:
    """git takes a driver only from a clone's own configuration, so each clone must be told."""
    if (
        manifest.load(project)
        or not (project / ".git").exists()
        or not results.is_relative_to(project)
    ):
        return
    driver = f"{shlex.quote(sys.executable)} -m kernelwatch.cli.main merge-driver %O %A %B"
    rule = f'"/{results.relative_to(project)}/**/*.json" merge=kernelwatch\n'
    attributes = project / git(project, "rev-parse", "--git-path", "info/attributes")
    known = attributes.read_text() if attributes.exists() else ""
    with contextlib.suppress(OSError, UserError):  # without it, the next command joins the sides
        if git(project, "config", "--default=", "merge.kernelwatch.driver") != driver:
            git(project, "config", "merge.kernelwatch.driver", driver)
        if rule not in known:
            files.write_atomically(
                attributes, "\n".join(filter(None, [known.rstrip(), rule])).encode()
            )


def require_revisions(project: Path, *, hashes_must_exist: bool) -> None:
    """Raise if `releases.toml` names a commit that this clone lacks.

    Reading results needs no such commit, so a missing hash counts only with `hashes_must_exist`.
    """
    if manifest.load(project) or not (project / ".git").exists():
        return
    rows = releases.load(project)
    for key, name in (("tunedops", rows.tunedops), ("baseline", rows.baseline)):
        if name in (None, "HEAD") or knows(project, str(name)):
            continue
        is_hash = re.fullmatch("[0-9a-f]{7,64}", str(name))
        if not is_hash or (hashes_must_exist and not is_shallow(project)):
            raise UserError(
                f"{project / releases.FILE_NAME}: {key} is {name!r}, which is no commit here."
            )
