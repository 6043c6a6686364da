"""The package under test as it was at a commit, built by that commit's own build script."""

from __future__ import annotations

import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.project import manifest, releases, vcs
from kernelwatch.system import commands, files

_NO_COMPILER = 3


def build(project: Path, tree: str, *, for_any_cpu: bool = False) -> Path:
    """A folder to put on the module path. Raises NoNumber if the source does not compile."""
    rows = releases.load(project)
    if rows.is_flat:
        return _flat_copy(project, tree)
    package = rows.package
    folder = files.cache_dir() / "builds" / f"{tree}-{package}-{platform.machine()}"
    with files.locked(folder.parent):
        if not folder.exists():
            with files.staged(folder) as partial:
                _export(project, tree, partial / package)
                _compile(partial / package, f"(source tree {tree[:8]}), once", "--this-cpu")
        if for_any_cpu:
            _compile(folder / package, "for other CPUs too, unless that has been done")
    return folder


def _flat_copy(project: Path, tree: str) -> Path:
    """Modules outside a package have no build script."""
    folder = files.cache_dir() / "builds" / tree
    with files.locked(folder.parent):
        if not folder.exists():
            with files.staged(folder) as partial:
                _export(project, tree, partial)
    return folder


def _export(project: Path, tree: str, destination: Path) -> None:
    if manifest.load(project):
        shutil.copytree(project / "subjects" / tree, destination, dirs_exist_ok=True)
        return
    with tempfile.NamedTemporaryFile() as archive:
        vcs.git(project, "archive", "--format=tar", "-o", archive.name, tree)
        with tarfile.open(archive.name) as tar:
            tar.extractall(destination, filter="data")


def _compile(package: Path, remark: str, *options: str) -> None:
    script = package / "_build.py"
    if not script.exists():
        return
    commands.announce(f"compiling the kernels of {package.name} {remark}")
    done = subprocess.run([sys.executable, "-I", script, *options], capture_output=True, text=True)
    if done.returncode:
        commands.announce(f"building {package.name}: {done.stderr.strip()}")
    # Without a compiler the CUDA kernels still run, and the CPU cases record why they cannot.
    if done.returncode not in (0, _NO_COMPILER):
        raise NoNumber(Outcome.CRASHED, f"{package.name} does not compile at this commit")
