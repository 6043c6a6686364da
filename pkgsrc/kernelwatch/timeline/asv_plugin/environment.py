"""One asv environment, with one constant name, in front of every stack."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log
from asv.environment import Environment

from kernelwatch.timeline import runtime
from kernelwatch.timeline.asv_plugin.hooks import as_asv_errors


class StackEnvironment(Environment):
    tool_name = "kernelwatch"
    matches_python_fallback = False

    def __init__(self, conf: Any, python: str, requirements: Any, tagged_env_vars: Any) -> None:
        if requirements:
            raise util.UserError("A stack's packages belong in releases.toml, not in `matrix`.")
        self._requirements = requirements
        self._repository = Path(conf.repo).absolute()
        self._prepared: dict[str, runtime.Runtime] = {}
        self._point: str | None = None
        super().__init__(conf, python, requirements, tagged_env_vars)

    @property
    def installed_commit_hash(self) -> str | None:
        return self._point

    def create(self) -> None:
        """A stack is made when a point needs it."""

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        self.select(commit_hash)

    def select(self, point: str) -> None:
        if point not in self._prepared:
            log.flush()  # end asv's line before ours begin
            with as_asv_errors():
                self._prepared[point] = runtime.prepare(self._repository, point)
        self._point = point
        self._set_commit_hash(point)

    def run(self, args: list[str], **options: Any) -> Any:
        assert self._point is not None
        prepared = self._prepared[self._point]
        env = {**options.pop("env", os.environ), **self._global_env_vars, **prepared.env}
        return util.check_output([str(prepared.python), *args], env=env, **options)
