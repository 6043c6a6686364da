"""What the name of a side stands for: an environment, and the user's files at a commit."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.asv_plugin.history import AsvProject
from kernelwatch.engine.commands.launches import CommandSide
from kernelwatch.environments import activation, interpreter, runtime
from kernelwatch.errors import UserError
from kernelwatch.jobs import bisection, checking
from kernelwatch.project import release_names, releases, revisions, vcs
from kernelwatch.project.releases import Overlay
from kernelwatch.project.revisions import WORKING_TREE


class Resolver:
    def __init__(self, project: Path, holds: Sequence[Overlay], python: str | None) -> None:
        """`project` is a history, or the folder that stands in for one."""
        self._project, self._python = project, python
        self._history = AsvProject(project, holds)
        self.repository = revisions.repository_of(Path.cwd())

    def side(self, name: str) -> CommandSide:
        if self.repository and name == WORKING_TREE:
            return self._side_at(WORKING_TREE, "working tree")
        if self.repository and (commit := revisions.commit_of(self.repository, name)):
            self._require_one_meaning(name)
            return self._side_at(commit, name)
        try:
            point = self._history.resolve(name)
        except UserError as error:
            if self.repository and not vcs.is_history(self._project):
                raise UserError(f"{error} Nor is it a commit of this repository.") from None
            raise
        if runtime.is_interpreter(point):
            interpreter.require_measurable(Path(point))
        row = releases.load(self._project).find(point)
        if row:
            return CommandSide(point, row.name, point, axis=row.axis)
        return CommandSide(checking.id_of(point), name, point)

    def active_side(self) -> CommandSide:
        """The user's files as they are, in the active environment. It needs no name."""
        python = str(self._active_python())
        return CommandSide(checking.id_of(python), "", python)

    def path_between(self, before: CommandSide, after: CommandSide) -> list[str] | None:
        """The names of both, and of all between. None unless a history alone leads between them."""
        if before.values != after.values:
            return None
        if self.repository and before.revision and after.revision:
            return revisions.between(self.repository, before.revision, after.revision)
        if before.revision or after.revision:
            return None
        return bisection.path_between(self._project, before.point, after.point)

    def _active_python(self) -> Path:
        python = Path(self._python) if self._python else activation.active_python()
        interpreter.require_measurable(python)
        return python

    def _side_at(self, revision: str, name: str) -> CommandSide:
        """A history builds its code under test from the commit, on its pinned stack."""
        assert self.repository
        if vcs.is_history(self._project):
            is_commit = revision != WORKING_TREE
            point = revision if is_commit else revisions.snapshot(self.repository)
        else:
            point = str(self._active_python())
        return CommandSide(revision, name, point, revision)

    def _require_one_meaning(self, name: str) -> None:
        if vcs.is_history(self._project):  # there git's names come first, as they do for asv
            return
        release = release_names.read(self._project, releases.load(self._project), name)
        if interpreter.named(name):
            other = f"an environment. For that, write {os.path.join('.', name)}"
        elif isinstance(release, releases.Release):
            other = f"a release. For that, write {release.name}"
        else:
            return
        raise UserError(f"{name} is both a commit and {other}, and for the commit {name}~0.")
