"""Everything that a process needs to measure one point: a stack, a subject and the ruler."""

from __future__ import annotations

import hashlib
import importlib.util
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.measure import settings
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.timeline import commands, extensions, files, releases, stacks, subjects

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Runtime:
    python: Path
    env: dict[str, str]  # to add to the caller's


def own_python() -> Path | None:
    """The interpreter that the user wants measured in place of a stack."""
    name = os.environ.get("KERNELWATCH_PYTHON")
    if not name:
        return None
    if found := shutil.which(name):
        return Path(found).absolute()
    raise UserError(f"KERNELWATCH_PYTHON is {name!r}, which is not a program.")


def check_prerequisites(project: Path, point: str) -> None:
    if not own_python():
        rows = releases.load(project)
        stacks.Stack(rows.find(point) or rows.pinned).check_prerequisites()


def prepare(project: Path, point: str) -> Runtime:
    """Make what the point lacks. `point` is a commit's hash or a release's id."""
    rows = releases.load(project)
    release = rows.find(point)
    path = [_ruler(project)]
    absent: dict[str, tuple[Outcome, str]] = {}
    env = dict.fromkeys(_THREAD_VARIABLES, str(settings.threads()))

    revision = rows.tunedops if release else point
    if tree := subjects.tree_of(project, revision):
        env[settings.TUNEDOPS_TREE] = tree[:12]
        try:
            path.append(subjects.build(project, tree))
        except NoNumber as failure:
            absent["tunedops"] = (failure.outcome, failure.reason)
    else:
        reason = f"this repository has no tunedops at {revision[:12]}"
        absent["tunedops"] = (Outcome.NOT_INSTALLED, reason)

    if python := own_python():
        if release:
            stacks.require_release(python, release)
    else:
        stack = stacks.Stack(release or rows.pinned)
        stack.create()
        python = stack.python
        try:
            stack.add_extensions(may_compile=stacks.compile_allowed())
            path.append(stack.extensions_dir)
        except extensions.CompileDeclined as declined:
            commands.announce(f"torch-sparse is left out: {declined}.")
            absent["torch_sparse"] = (Outcome.NOT_INSTALLED, str(declined))

    entries = [*map(str, path), os.environ.get("ASV_PYTHONPATH", "")]
    # asv's runner drops PYTHONPATH's entries unless ASV_PYTHONPATH is set.
    env["PYTHONPATH"] = env["ASV_PYTHONPATH"] = os.pathsep.join(filter(None, entries))
    env["PATH"] = os.pathsep.join([str(python.parent), *os.get_exec_path()])
    env[settings.ABSENT_MODULES] = json.dumps(absent)
    return Runtime(python, env)


def package_dir(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    assert spec and spec.origin
    return Path(spec.origin).parent


def _ruler(project: Path) -> Path:
    """The host's kernelwatch and asv runner, without their neighbours.

    The working tree's tunedops lies beside kernelwatch, and must not be the one measured.
    """
    packages = [package_dir(name) for name in ("kernelwatch", "asv_runner")]
    folder = project / ".asv/rulers" / hashlib.sha256(repr(packages).encode()).hexdigest()[:12]
    with files.locked(folder.parent):
        if not folder.exists():
            with files.staged(folder) as partial:
                for package in packages:
                    (partial / package.name).symlink_to(package)
    return folder
