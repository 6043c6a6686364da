"""One asv environment, with one constant name, in front of every stack."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log
from asv.environment import Environment

from kernelwatch.asv_plugin.hooks import as_asv_errors
from kernelwatch.environments.runtime import Runtime, prepare
from kernelwatch.project import baselines
from kernelwatch.system import commands

# Should the host be killed, its server must not stay. A scheduler sends SIGUSR2 to all of a job's
# processes, and only the host is to act on it. Both are set first, before any slow import.
_LAUNCHER = [
    "-c",
    "import ctypes, signal; ctypes.CDLL(None).prctl(1, 9);"
    " signal.signal(signal.SIGUSR2, signal.SIG_IGN);"
    " from kernelwatch.measure import server; server.main()",
]


class StackEnvironment(Environment):
    tool_name = "kernelwatch"
    matches_python_fallback = False

    def __init__(self, conf: Any, python: str, requirements: Any, tagged_env_vars: Any) -> None:
        if requirements:
            raise util.UserError("A stack's packages belong in releases.toml, not in `matrix`.")
        self._requirements = requirements
        self.project = Path(conf.repo).absolute()
        self._prepared: dict[str, Runtime] = {}
        self._twins: dict[str, StackEnvironment] = {}
        self._point: str | None = None
        self.cases_were_chosen = False  # with -b
        self.prepare: Callable[[str], Runtime] = functools.partial(prepare, self.project)
        if conf.pythons and python not in conf.pythons:  # from `-E virtualenv:3.11`
            commands.announce(
                f"each release has the Python of its row, whether or not that is {python}"
            )
            python = conf.pythons[0]
        super().__init__(conf, python, requirements, tagged_env_vars)

    @property
    def installed_commit_hash(self) -> str | None:
        return self._point

    @property
    def runtime(self) -> Runtime:
        assert self._point is not None
        return self._prepared[self._point]

    def create(self) -> None:
        """A stack is made when a point needs it."""

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        self.select(commit_hash)

    def select(self, point: str) -> None:
        if point not in self._prepared:
            log.flush()  # end asv's line before ours begin
            with as_asv_errors():
                self._prepared[point] = self.prepare(point)
        self._point = point
        self._set_commit_hash((baselines.split(point) or [point])[-1])

    def at(self, point: str) -> StackEnvironment:
        """A twin that stays at this point or baseline. It shares what has been prepared."""
        if point not in self._twins:
            twin = copy.copy(self)
            twin._global_env_vars = dict(self._global_env_vars)
            twin.select(point)
            self._twins[point] = twin
        return self._twins[point]

    def run(self, args: list[str], **options: Any) -> Any:
        prepared = self.runtime
        env = {**options.pop("env", os.environ), **self._global_env_vars, **prepared.env}
        if args[1:2] in (["run_server"], ["run"], ["discover"]):
            args = [*_LAUNCHER, *args]
        return util.check_output([str(prepared.python), *args], env=env, **options)


def class_by_name(stock: Callable[..., Any], name: str) -> Any:
    return StackEnvironment if name == "virtualenv" else stock(name)
