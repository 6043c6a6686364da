"""One asv environment, with one constant name, in front of every stack.

asv expects an environment to stay while commits are installed into it. Here each release of torch
has a virtual environment of its own, its *stack*. If asv saw those, it would draw each as a line of
one point. So it sees this one, which looks up the stack for whichever point it is asked about.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log
from asv.environment import Environment

from kernelwatch.asv_plugin.hooks import as_asv_errors
from kernelwatch.engine.cases import Side
from kernelwatch.environments.interpreter import QUICK_START
from kernelwatch.environments.runtime import Runtime, prepare
from kernelwatch.project import baselines, releases
from kernelwatch.system import commands

_RUN_QUICKLY = QUICK_START + (
    "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
)


class StackEnvironment(Environment):
    tool_name = "kernelwatch"
    matches_python_fallback = False

    def __init__(self, conf: Any, python: str, requirements: Any, tagged_env_vars: Any) -> None:
        if requirements:
            raise util.UserError("A stack's packages belong in releases.toml, not in `matrix`.")
        self._requirements = requirements
        self.project = Path(conf.repo).absolute()
        self._prepared: dict[str, Runtime] = {}
        self._point: str | None = None
        self.cases_were_chosen = False  # with -b
        self.prepare: Callable[[str], Runtime] = functools.partial(prepare, self.project)
        if conf.pythons and python not in conf.pythons:  # from `-E virtualenv:3.11`
            commands.announce(
                f"ignoring Python {python}: releases.toml says which Python each release runs on"
            )
            python = conf.pythons[0]
        super().__init__(conf, python, requirements, tagged_env_vars)

    @property
    def installed_commit_hash(self) -> str | None:
        return self._point

    def create(self) -> None:
        """A stack is made when a point needs it."""

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        """Nor is it made here, since the engine decides which stacks are on the disk at once."""
        self._point = commit_hash

    def _runtime_at(self, point: str) -> Runtime:
        """Its stack is made now, if it is not there or has been removed to make room."""
        if point not in self._prepared or not self._prepared[point].python.exists():
            log.flush()  # end asv's line before ours begin
            self._prepared[point] = self.prepare(point)
        return self._prepared[point]

    def side(self, point: str) -> Side:
        """`point` is a point's id or a baseline's name."""
        runtime = self._runtime_at(point)
        baseline = baselines.split(point)
        commit = baseline[-1] if baseline else point
        env = {**self.env_vars, **self._global_env_vars, "ASV_COMMIT": commit, **runtime.env}
        release = releases.load(self.project).find(point)
        library = release.module if release and release.overlay else None
        return Side(point, runtime.python, env, is_baseline=bool(baseline), library=library)

    def run(self, args: list[str], **options: Any) -> Any:
        """For asv's discovery, and for `asv profile`. `args` are a script and its arguments."""
        assert self._point
        with as_asv_errors():
            side = self.side(self._point)
        env = {**options.pop("env", os.environ), **side.env}
        command = [str(side.python)]
        if args[1:2] == ["discover"]:
            command += ["-c", _RUN_QUICKLY]
        return util.check_output([*command, *args], env=env, **options)


def class_by_name(stock: Callable[..., Any], name: str) -> Any:
    return StackEnvironment if name == "virtualenv" else stock(name)
