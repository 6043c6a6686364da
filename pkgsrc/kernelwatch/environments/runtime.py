"""Prepares the interpreter and the variables with which one release or commit is measured.

The module path is put together from three parts: today's kernelwatch (the harness), the code under
test as it was at the commit, and any other versions of libraries (overlays).
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import importlib.util
import json
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.environments import (
    extensions,
    interpreter,
    memray_builds,
    overlays,
    source_builds,
    stacks,
)
from kernelwatch.errors import UserError
from kernelwatch.measure import cards, settings
from kernelwatch.measure.record import NoNumber, Outcome, publishable
from kernelwatch.project import baselines, manifest, new_history, releases, user_files, vcs
from kernelwatch.project.releases import Overlay, Release
from kernelwatch.system import commands, files

_Absent = dict[str, tuple[Outcome, str]]  # why a module cannot be imported
BASELINE_PYTHON, BASELINE_MODULES = "KERNELWATCH_BASELINE_PYTHON", "KERNELWATCH_BASELINE_PYTHONPATH"
NO_TORCH_SPARSE = "KERNELWATCH_NO_TORCH_SPARSE"  # set on a node, to the reason
# A case records the version of the code under test if it has imported the module that stands for
# that code. A flat repository has no single such module, so one that every process has is named.
_IN_EVERY_PROCESS = "__main__"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Runtime:
    python: Path
    env: dict[str, str]  # to add to the caller's


@dataclass(frozen=True)
class InPlace:
    """For a command that sees a commit's files in the repository, and so needs no copy of them."""

    python: Path | None = None  # in place of the point's stack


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


def is_interpreter(point: str) -> bool:
    """A check may name a user's interpreter as a point, by its absolute path."""
    return point.startswith("/")


def stack_of(project: Path, point: str) -> stacks.Stack | None:
    """None where it is an interpreter of the user's."""
    rows = releases.load(project)
    row = rows.find(point) or rows.pinned
    if is_interpreter(point) or own_python() or _interpreter_of(project, row):
        return None
    return stacks.Stack(row)


def stack_to_make(project: Path, point: str) -> stacks.Stack | None:
    stack = stack_of(project, point)
    return None if not stack or stack.ready else stack


def check_prerequisites(project: Path, point: str) -> None:
    if stack := stack_to_make(project, point):
        stack.check_prerequisites()


def stack_for(
    project: Path, row: Release, *, labelled: bool = False, compiles: bool = True
) -> StackInUse:
    """Made if need be. With `labelled`, KERNELWATCH_PYTHON too must have the row's torch."""
    if python := own_python() or _interpreter_of(project, row):
        if labelled or not own_python():
            stacks.require_release(python, row)
        return StackInUse(python, lacking=os.environ.get(NO_TORCH_SPARSE, ""))
    stack = stacks.Stack(row)
    stack.create()
    try:
        stack.add_extensions(may_compile=stacks.compile_allowed(compiles))
    except extensions.NoWheel as failure:
        if compiles:  # or else nothing that is to be measured names it
            _announce_once(f"torch-sparse is left out of {row.stack_name}: {failure}.")
        return StackInUse(stack.python, lacking=publishable(str(failure)))
    return StackInUse(stack.python, str(stack.extensions_dir))


_announce_once = functools.cache(commands.announce)


def prepare(
    project: Path,
    point: str,
    holds: Sequence[Overlay] = (),
    *,
    compiles: bool = True,
    with_memray: bool = True,
    in_place: InPlace | None = None,
) -> Runtime:
    """Make what the point lacks, and put the packages of `holds` in front of its own.

    `point` is a commit's hash, a release's id, a baseline or an interpreter.
    """
    rows = releases.load(project)
    baseline = None if is_interpreter(point) else baselines.split(point)
    release = rows.find(baseline.stack if baseline else point)
    if release and any(hold.distribution == release.axis for hold in holds):
        raise UserError(
            f"{release.axis} cannot be held, since {release.name} is one of its releases. Hold the"
            " other packages instead."
        )
    path, env = [_harness(project / ".asv/harness")], user_files.environment(project)
    absent: _Absent = {}
    if in_place and rows.package != "tunedops":  # which must be built
        path.append(project if rows.is_flat else (project / rows.subject).parent)
        path.append(_installed_tunedops(project / ".asv/harness", env))
    elif vcs.is_history(project):
        path += _code_under_test(project, revision_at(project, point), env, absent)
    elif not is_interpreter(point):
        path.append(_installed_tunedops(project / ".asv/harness", env))

    if in_place and in_place.python:
        stack = StackInUse(in_place.python)
    elif is_interpreter(point):
        stack = StackInUse(Path(point), os.environ.get("PYTHONPATH", ""))
    elif baseline and baseline.stack in baselines.OWN_PYTHONS:
        stack = _own_baseline(baselines.OWN_PYTHONS[baseline.stack])
    else:
        row = rows.require(baseline.stack) if baseline else (release or rows.pinned)
        if row.label and (release or not own_python()):
            env["SDK_VERSION"] = row.label
        # A library's releases may be put over any torch, as on a node, which has only its own.
        labelled = bool(release and not baseline and not row.overlay)
        stack = stack_for(project, row, labelled=labelled, compiles=compiles)
    own = [release.overlay] if release and release.overlay else []
    lacking = [hold for hold in holds if not overlays.is_installed(hold, stack.python)]
    for overlay in [*lacking, *own]:
        path += _overlay(project, overlay, stack.python, holds, absent)
    watched = [*holds, *own]
    env[settings.WATCHED] = " ".join(overlay.library.module for overlay in watched)
    if any(overlay.library.module == "torch_sparse" for overlay in watched):
        stack = dataclasses.replace(stack, lacking="")
    return _runtime(project, stack, path, env, absent, with_memray=with_memray)


def torch_alone(project: Path, row: Release) -> Runtime:
    """The row's stack and the harness, without extensions or the code under test."""
    python = own_python() or _interpreter_of(project, row)
    if python:
        stacks.require_release(python, row)
    else:
        stack = stacks.Stack(row)
        stack.create()
        python = stack.python
    path = [_harness(project / ".asv/harness")]
    in_use = StackInUse(python, inherits_path=False)
    return _runtime(project, in_use, path, {}, {}, with_memray=False)


def revision_at(project: Path, point: str) -> str:
    """Of the code under test. It stays the same while the environment moves."""
    rows = releases.load(project)
    if is_interpreter(point) or rows.find(point):
        return rows.tunedops
    baseline = baselines.split(point)
    return baseline.revision if baseline else point


def _code_under_test(
    project: Path, revision: str, env: dict[str, str], absent: _Absent
) -> list[Path]:
    rows, path = releases.load(project), []
    package = _IN_EVERY_PROCESS if rows.is_flat else rows.package
    if package != "tunedops":
        path.append(_installed_tunedops(project / ".asv/harness", env))
    tree = vcs.tree_of(project, revision)
    if not tree:
        if not rows.is_flat:
            reason = f"this repository has no {package} at {revision[:12]}"
            absent[package] = (Outcome.NOT_INSTALLED, reason)
        return path
    if package == "tunedops":
        env[settings.TUNEDOPS_TREE] = tree[:12]
    else:
        env[settings.SUBJECT] = f"{package} {tree[:12]}"
    try:
        path.append(source_builds.build(project, tree))
    except NoNumber as failure:
        absent[package] = (failure.outcome, failure.reason)
    return path


def _own_baseline(variable: str) -> StackInUse:
    python = own_python(variable)
    if not python:
        raise UserError(f"{variable} is not set.")
    if variable == BASELINE_PYTHON:
        return StackInUse(python, os.environ.get(BASELINE_MODULES, ""), inherits_path=False)
    return StackInUse(python)


def _overlay(
    project: Path, overlay: Overlay, python: Path, holds: Sequence[Overlay], absent: _Absent
) -> list[Path]:
    if manifest.load(project):
        version = interpreter.version(python)
        folder = project / overlays.PACKED / overlay.name / version
        if not folder.exists():
            raise UserError(
                f"This pack has no {overlay.name} for Python {version}. Make one with"
                f" `kernelwatch pack --library {overlay.name} --python {version}`."
            )
        return [folder]
    try:
        return [overlays.folder_of(overlay, python, holds=holds)]
    except extensions.NoWheel as failure:
        _announce_once(f"{overlay.name} is left out: {failure}.")
        absent[overlay.library.module] = (Outcome.NOT_INSTALLED, publishable(str(failure)))
        return []


def for_working_tree(project: Path) -> dict[str, str]:
    """Variables for asv's own kinds of environment, which know nothing of a history's files."""
    rows, links = releases.load(project), project / ".asv/harness"
    code = project if rows.is_flat else _linked(links, [project / rows.subject])
    path = [_harness(links), code]
    entries = [*map(str, path), os.environ.get("ASV_PYTHONPATH", "")]
    joined = os.pathsep.join(filter(None, entries))
    return {**user_files.environment(project), "ASV_PYTHONPATH": joined, "PYTHONPATH": joined}


def for_advice(project: Path | None, python: str | None, scratch: Path) -> Runtime:
    """With the installed tunedops, and the project's own backends if there is a project."""
    if python:
        found = shutil.which(python)
        if not found:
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
    project: Path | None,
    stack: StackInUse,
    path: list[Path],
    env: dict[str, str],
    absent: _Absent,
    *,
    with_memray: bool = True,
) -> Runtime:
    if stack.lacking:
        absent["torch_sparse"] = (Outcome.NOT_INSTALLED, stack.lacking)
    env |= interpreter.variables(stack.python)
    env[cards.ORDER] = os.environ.get(cards.ORDER, cards.BY_BUS)
    env |= dict.fromkeys(_THREAD_VARIABLES, str(settings.threads()))
    if with_memray:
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
    return _linked(parent, [package_dir(name) for name in names])


def _linked(parent: Path, packages: list[Path]) -> Path:
    folder = parent / hashlib.sha256(repr(packages).encode()).hexdigest()[:12]
    with files.locked(folder.parent):
        if not folder.exists():
            with files.staged(folder) as partial:
                for package in packages:
                    (partial / package.name).symlink_to(package)
    return folder
