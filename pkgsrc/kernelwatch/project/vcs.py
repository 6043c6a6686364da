"""What git, or a pack in its place, knows of a history's commits."""

from __future__ import annotations

import subprocess
from pathlib import Path

from kernelwatch.project import manifest, releases
from kernelwatch.system import commands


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
    return git_object(project, f"{revision}:{releases.load(project).subject}")
