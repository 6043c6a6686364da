"""A project's benchmarks and points, for our own commands, which do not start from asv's.

`kernelwatch check` and `spread` must resolve names, discover cases and make sides exactly as
`asv run` does. `AsvProject` sets up asv's objects for that, and keeps them out of its callers.
"""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from asv import util
from asv.benchmarks import Benchmarks
from asv.config import Config
from asv.repo import NoSuchNameError

from kernelwatch import asv_plugin, suites
from kernelwatch.asv_plugin import followed_commands, selection
from kernelwatch.asv_plugin.cases import selected_cases
from kernelwatch.asv_plugin.environment import StackEnvironment
from kernelwatch.asv_plugin.repository import Timeline
from kernelwatch.engine.cases import Case, Side
from kernelwatch.environments import interpreter, runtime
from kernelwatch.errors import UserError
from kernelwatch.project import asv_conf, vcs
from kernelwatch.project.releases import Overlay


@contextlib.contextmanager
def _as_our_errors() -> Iterator[None]:
    try:
        yield
    except (util.UserError, util.ProcessError) as error:
        if str(error) == "Interrupted.":
            raise KeyboardInterrupt from None
        raise UserError(str(error)) from None


def _asv_conf(project: Path) -> Any:
    """With absolute paths. Outside a history, the benchmarks are the built-in suites."""
    if vcs.is_history(project):
        conf = asv_conf.load(project)
    else:
        conf = Config.from_json({"repo": ".", "benchmark_dir": str(suites.FOLDER)})
    conf.repo = str(project)
    conf.benchmark_dir = str(project / conf.benchmark_dir)
    conf.env_dir = str(project / conf.env_dir)
    return conf


def _may_name_a_point(name: str) -> bool:
    """The only path that can is that of a wheel."""
    return name.endswith(".whl") or not name.startswith(("/", "./", "../", "~"))


class AsvProject:
    """asv's log goes to stderr. `project` may be the folder that stands in for a history."""

    def __init__(
        self,
        project: Path,
        holds: Sequence[Overlay] = (),
        *,
        compiles: bool = True,
        with_memray: bool = True,
    ) -> None:
        logging.basicConfig(level=logging.WARNING, format="%(message)s")
        with _as_our_errors():
            asv_plugin.setup()
            self._conf = _asv_conf(project)
            self._repo = Timeline(str(project), "")
        self._repo.adds_rows = True
        python = self._conf.pythons[0] if self._conf.pythons else "3"
        self._environment = StackEnvironment(self._conf, python, {}, {})
        self._environment.prepare = functools.partial(
            runtime.prepare, project, holds=holds, compiles=compiles, with_memray=with_memray
        )

    def resolve(self, name: str) -> str:
        """A commit's hash, a release's id, or the absolute path of an interpreter."""
        project = self._repo.project
        if not vcs.knows(project, name) and (python := interpreter.named(name)):
            return str(python)
        if _may_name_a_point(name):
            with contextlib.suppress(NoSuchNameError), _as_our_errors():
                return self._repo.get_hash_from_name(name)
        if vcs.is_history(project):
            raise UserError(f"{name} is neither a commit nor a release nor an interpreter here.")
        raise UserError(f"{name} is neither a Python interpreter nor a release, such as 2.13.0.")

    @property
    def environment(self) -> str:
        return str(self._environment.name)

    def setup(self, machine: dict[str, str]) -> dict[str, Any]:
        """As `asv run` would describe it."""
        python = self._environment.python
        return {
            "params": {**machine, "python": python},
            "python": python,
            "requirements": {},
            "env_name": self.environment,
            "env_vars": {},
        }

    def date_of(self, point: str) -> int:
        return self._repo.get_date(point)

    def resolve_range(self, spec: str) -> list[str]:
        with _as_our_errors():
            return self._repo.get_hashes_from_range(spec)

    def cases(
        self, points: Sequence[str], patterns: Sequence[str], *, with_commands: bool = False
    ) -> list[Case]:
        """Those of the preset that match any of the patterns. A pack can run no command."""
        with _as_our_errors():
            found = Benchmarks.discover(
                self._conf, self._repo, [self._environment], points, regex=patterns
            )
        return [case for case in selected_cases(found) if with_commands or not case.is_command]

    def selects_only_commands(self, patterns: Sequence[str]) -> bool:
        """Then `cases` makes no stack."""
        of_commands = followed_commands.definitions(self._repo.project)
        return selection.wants_only_commands(self._conf, of_commands, patterns)

    def side(self, point: str) -> Side:
        with _as_our_errors():
            return self._environment.side(point)
