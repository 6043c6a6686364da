"""What measuring one point takes: the environment, the code under test and the harness."""

from __future__ import annotations

import hashlib
import importlib.util
import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.environments import extensions, memray_builds, source_builds, stacks
from kernelwatch.errors import UserError
from kernelwatch.measure import settings
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.project import baselines, new_history, releases, user_files, vcs
from kernelwatch.project.releases import Release
from kernelwatch.system import commands, files

_Absent = dict[str, tuple[Outcome, str]]  # why a module cannot be imported
BASELINE_PYTHON, BASELINE_MODULES = "KERNELWATCH_BASELINE_PYTHON", "KERNELWATCH_BASELINE_PYTHONPATH"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Runtime:
    python: Path
    env: dict[str, str]  # to add to the caller's


def own_python(variable: str = "KERNELWATCH_PYTHON") -> Path | None:
    """The interpreter that the user wants measured in place of a stack."""
    name = os.environ.get(variable)
    if not name:
        return None
    if found := shutil.which(name):
        return Path(found).absolute()
    raise UserError(f"{variable} is {name!r}, which is not a program.")


@dataclass(frozen=True)
class StackInUse:
    python: Path
    modules: str = ""  # a folder with its extensions
    lacking: str = ""  # why it has no torch-sparse
    inherits_path: bool = True  # ASV_PYTHONPATH is meant for its torch


def _interpreter_of(project: Path, row: Release) -> Path | None:
    if not row.interpreter:
        return None
    path = project / os.path.expanduser(os.path.expandvars(row.interpreter))
    if not shutil.which(path):
        raise UserError(f"The interpreter of {row.name}, {path}, is not a program on this machine.")
    return path.absolute()


def check_prerequisites(project: Path, point: str) -> None:
    rows = releases.load(project)
    row = rows.find(point) or rows.pinned
    if not own_python() and not _interpreter_of(project, row):
        stacks.Stack(row).check_prerequisites()


def stack_for(
    project: Path, row: Release, *, labelled: bool = False, compiles: bool = True
) -> StackInUse:
    """Made if need be. With `labelled`, KERNELWATCH_PYTHON too must have the row's torch."""
    if python := own_python() or _interpreter_of(project, row):
        if labelled or not own_python():
            stacks.require_release(python, row)
        return StackInUse(python)
    stack = stacks.Stack(row)
    stack.create()
    try:
        stack.add_extensions(may_compile=stacks.compile_allowed(compiles))
    except extensions.CompileDeclined as declined:
        commands.announce(f"torch-sparse is left out: {declined}.")
        return StackInUse(stack.python, lacking=str(declined))
    return StackInUse(stack.python, str(stack.extensions_dir))


def prepare(project: Path, point: str) -> Runtime:
    """Make what the point lacks. `point` is a commit's hash, a release's id or a baseline."""
    rows = releases.load(project)
    release, package, baseline = rows.find(point), rows.package, baselines.split(point)
    path, env = [_harness(project / ".asv/harness")], user_files.environment(project)
    absent: _Absent = {}
    if package != "tunedops":
        path.append(_installed_tunedops(project / ".asv/harness", env))

    revision = baseline[1] if baseline else rows.tunedops if release else point
    if tree := vcs.tree_of(project, revision):
        if package == "tunedops":
            env[settings.TUNEDOPS_TREE] = tree[:12]
        else:
            env[settings.SUBJECT] = f"{package} {tree[:12]}"
        try:
            path.append(source_builds.build(project, tree))
        except NoNumber as failure:
            absent[package] = (failure.outcome, failure.reason)
    else:
        reason = f"this repository has no {package} at {revision[:12]}"
        absent[package] = (Outcome.NOT_INSTALLED, reason)

    if baseline and (variable := baselines.OWN_PYTHONS.get(baseline[0])):
        if not (python := own_python(variable)):
            raise UserError(f"{variable} is not set.")
        stack = StackInUse(python)
        if variable == BASELINE_PYTHON:
            stack = StackInUse(python, os.environ.get(BASELINE_MODULES, ""), inherits_path=False)
        return _runtime(project, stack, path, env, absent)
    row = rows.require(baseline[0]) if baseline else release or rows.pinned
    if row.label and (release or not own_python()):
        env["SDK_VERSION"] = row.label
    return _runtime(project, stack_for(project, row, labelled=bool(release)), path, env, absent)


def for_advice(project: Path | None, python: str | None, scratch: Path) -> Runtime:
    """With the installed tunedops, and the project's own backends if there is a project."""
    if python:
        if not (found := shutil.which(python)):
            raise UserError(f"--python is {python!r}, which is not a program.")
        stack = StackInUse(Path(found).absolute())
    elif not own_python() and importlib.util.find_spec("torch"):
        stack = StackInUse(Path(sys.executable))
    else:
        home = project or new_history.shipped(releases.FILE_NAME).parent
        stack = stack_for(home, releases.load(home).pinned, compiles=False)
    env = {settings.OWN_BACKENDS: user_files.backends(project) if project else ""}
    path = [_harness(scratch), _installed_tunedops(scratch, env)]
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return _runtime(
        project, stack, [*path, *(Path(entry).absolute() for entry in inherited if entry)], env, {}
    )


def _runtime(
    project: Path | None, stack: StackInUse, path: list[Path], env: dict[str, str], absent: _Absent
) -> Runtime:
    if stack.lacking:
        absent["torch_sparse"] = (Outcome.NOT_INSTALLED, stack.lacking)
    env |= dict.fromkeys(_THREAD_VARIABLES, str(settings.threads()))
    env[settings.MEMRAY] = str(memray_builds.for_interpreter(project, stack.python) or "")
    inherited = os.environ.get("ASV_PYTHONPATH", "") if stack.inherits_path else ""
    entries = [*map(str, path), stack.modules, inherited]
    # asv's runner drops PYTHONPATH's entries unless ASV_PYTHONPATH is set.
    env["PYTHONPATH"] = env["ASV_PYTHONPATH"] = os.pathsep.join(filter(None, entries))
    env["PATH"] = os.pathsep.join([str(stack.python.parent), *os.get_exec_path()])
    env[settings.ABSENT_MODULES] = json.dumps(absent)
    return Runtime(stack.python, env)


def package_dir(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    assert spec and spec.origin
    return Path(spec.origin).parent


def _harness(parent: Path) -> Path:
    """The host's kernelwatch and asv runner, without their neighbours.

    The working tree's tunedops lies beside kernelwatch, and must not be the one measured.
    """
    return _links(parent, "kernelwatch", "asv_runner")


def _installed_tunedops(parent: Path, env: dict[str, str]) -> Path:
    env[settings.TUNEDOPS_TREE] = f"installed {files.digest(package_dir('tunedops'))}"
    return _links(parent, "tunedops")


def _links(parent: Path, *names: str) -> Path:
    packages = [package_dir(name) for name in names]
    folder = parent / hashlib.sha256(repr(packages).encode()).hexdigest()[:12]
    with files.locked(folder.parent):
        if not folder.exists():
            with files.staged(folder) as partial:
                for package in packages:
                    (partial / package.name).symlink_to(package)
    return folder
