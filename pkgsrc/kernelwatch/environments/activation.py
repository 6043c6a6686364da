"""Running a command in an environment as if the user had activated it."""

from __future__ import annotations

import functools
import json
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.environments import runtime
from kernelwatch.errors import UserError
from kernelwatch.system import commands

# No run imports `collect_env`, so only an installer that compiles everything has compiled it.
_PROBE = """
import importlib.util, json, os, sys, sysconfig
torch = importlib.util.find_spec("torch")
unused = os.path.join(os.path.dirname(torch and torch.origin or ""), "utils", "collect_env.py")
print(json.dumps({
    "prefix": sys.prefix,
    "site_packages": sysconfig.get_path("purelib"),
    "module_folders": [folder for folder in sys.path[1:] if os.path.isdir(folder)],
    "has_torch": torch is not None,
    "has_bytecode": os.path.exists(importlib.util.cache_from_source(unused)),
}))
"""
_RUN_CONDAS_SCRIPTS = (
    'for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$script"; done; exec "$@"'
)


@dataclass(frozen=True)
class EnvironmentLayout:
    prefix: str
    site_packages: str
    module_folders: list[str]
    has_torch: bool
    has_bytecode: bool  # pip and conda install it, and uv does not


@functools.cache
def layout_of(python: Path) -> EnvironmentLayout:
    output = commands.run([python, "-B", "-c", _PROBE], f"start {python}")
    return EnvironmentLayout(**json.loads(output.splitlines()[-1]))


def active_python() -> Path:
    """The first that has torch, of `python` on PATH and the one that runs kernelwatch."""
    if chosen := runtime.own_python():
        return chosen
    on_path = filter(None, map(shutil.which, ("python", "python3")))
    candidates = [Path(one).absolute() for one in (*on_path, sys.executable)]
    for python in candidates:
        if layout_of(python).has_torch:
            return python
    raise UserError(
        f"Commits run in the active environment, and {candidates[0]} has no torch. Activate"
        " another, or name it with --python."
    )


def variables(python: Path, folder: Path) -> dict[str, str]:
    """All that a command gets. Programs that the environment lacks are made in `folder`."""
    env, prefix = dict(os.environ), Path(layout_of(python).prefix)
    env.pop("VIRTUAL_ENV", None)
    if (prefix / "pyvenv.cfg").exists():
        env["VIRTUAL_ENV"] = str(prefix)
    if _is_inactive_conda(prefix):
        env.update(CONDA_PREFIX=str(prefix), CONDA_DEFAULT_ENV=prefix.name)
        state = prefix / "conda-meta/state"  # written by `conda env config vars set`
        if state.exists():
            env.update(json.loads(state.read_bytes()).get("env_vars", {}))
    _make_programs(python, folder)
    env["PATH"] = os.pathsep.join([str(folder), str(python.parent), *os.get_exec_path()])
    return env


def activated(python: Path, words: Sequence[str]) -> list[str]:
    """The command, after the scripts with which conda's packages set their variables."""
    prefix = Path(layout_of(python).prefix)
    if _is_inactive_conda(prefix) and any(prefix.glob("etc/conda/activate.d/*.sh")):
        return ["bash", "-c", _RUN_CONDAS_SCRIPTS, "bash", *words]
    return list(words)


def _is_inactive_conda(prefix: Path) -> bool:
    return (prefix / "conda-meta").is_dir() and os.environ.get("CONDA_PREFIX") != str(prefix)


def _make_programs(python: Path, folder: Path) -> None:
    """Or else PATH would lead to those of another environment."""
    programs = {"python": [], "python3": [], "torchrun": ["-m", "torch.distributed.run"]}
    for name, arguments in programs.items():
        own = python.with_name(name)
        if not own.exists() or (not arguments and not own.samefile(python)):
            command = shlex.join([str(python), *arguments])
            (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (folder / name).chmod(0o755)
