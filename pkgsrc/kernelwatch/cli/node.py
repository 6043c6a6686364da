"""The command line of a pack, the single file that `kernelwatch pack` makes for an offline machine.

That machine is the node. The command measures the torch that is installed there, and writes the
results into one file, the bundle, which `kernelwatch import` merges into the history.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path

from asv import util
from asv.commands.run import Run
from asv.config import Config
from asv.console import log

from kernelwatch import asv_plugin
from kernelwatch.cli import any_check
from kernelwatch.cli.errors import exit_status
from kernelwatch.environments import extensions, interpreter, runtime, stacks
from kernelwatch.errors import UserError
from kernelwatch.measure import settings
from kernelwatch.measure.record import publishable
from kernelwatch.project import manifest, release_names, releases
from kernelwatch.results import bundles
from kernelwatch.system import commands, files


def main(project: Path, arguments: Sequence[str]) -> int:
    """`project` is the unpacked copy of the history's benchmarks and configuration."""
    checking = list(arguments[:1]) == ["check"]
    own_arguments = arguments[1:] if checking else arguments
    options = _parser(checking=checking).parse_args(own_arguments)
    with commands.interrupted_by(signal.SIGTERM, signal.SIGUSR2):  # how a scheduler ends a job
        return exit_status(lambda: _run(project, options, checking=checking))


def _parser(*, checking: bool) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Measure the torch that is installed here, and write the results to one file.",
        epilog="With `check A B` first, compare two packed commits instead.",
    )
    add = parser.add_argument
    add("-o", "--output", type=Path, default=Path("kernelwatch-bundle.json"))
    add("--python", default=sys.executable, help="the interpreter to measure (default: this one)")
    add("--compile", action="store_true", help="compile the packed torch-sparse if it is missing")
    if checking:
        any_check.add_arguments(parser)
    else:
        add(
            "--release",
            action="append",
            default=[],
            help="the release that this torch is (default: found from its version), or a packed"
            " library's; may be repeated",
        )
        add("--resume", type=Path, metavar="DIR", help="keep the work here, and go on from there")
        add(
            "--commit", action="append", default=[], help="measure a packed commit; may be repeated"
        )
        add("--preset", choices=settings.PRESETS, default=os.environ.get("KERNELWATCH_PRESET"))
        add(
            "--baseline-python",
            help="an interpreter that never changes, to time against (default: the measured one)",
        )
        add("-b", "--bench", action="append", help="a regular expression for cases, as in asv")
    return parser


def _run(project: Path, options: argparse.Namespace, *, checking: bool) -> int:
    output = options.output.absolute()
    # A run that goes on writes its bundle again, with all that it had before and more.
    is_resumed = not checking and options.resume and (project / "results").exists()
    if output.exists() and not is_resumed:
        raise UserError(f"{output} exists. Move it, or name another file with -o.")
    files.require_writable(output)
    os.environ["KERNELWATCH_PYTHON"] = options.python
    python, packed = runtime.own_python(), manifest.load(project)
    assert python and packed
    os.environ["KERNELWATCH_PYTHON"] = str(python)
    target = interpreter.probe(python)
    if checking:
        names, rows = (options.before, options.after), releases.load(project)
        options.release = [name for name in names if rows.find(name)]
        options.commit = [name for name in names if not rows.find(name)]
    points = _points_to_measure(project, packed, target, options)
    # A cluster's modules may provide torch through PYTHONPATH, which asv would drop.
    torch_sparse = _torch_sparse_folder(project, packed, target, options.compile)
    path = [os.environ.get("PYTHONPATH"), torch_sparse]
    os.environ["ASV_PYTHONPATH"] = os.pathsep.join(filter(None, path))
    try:
        if checking:
            return any_check.check_benchmarks(project, project / "results", options)
        status = _measure(project, points, options)
        (project / manifest.FINISHED).touch()
        return status
    finally:
        bundle = bundles.collect(project / "results")
        if bundle.runs:
            bundles.write(bundle, output)
            commands.announce(f"Wrote {output}. Merge it with `kernelwatch import {output.name}`.")


def _measure(project: Path, points: list[str], options: argparse.Namespace) -> int:
    os.environ["KERNELWATCH_PRESET"] = options.preset or ""
    if options.baseline_python:
        os.environ[runtime.BASELINE_PYTHON] = options.baseline_python
    if python := runtime.own_python(runtime.BASELINE_PYTHON):
        os.environ[runtime.BASELINE_PYTHON] = str(python)  # a relative path would not stay right
    with contextlib.chdir(project):
        log.enable(False)
        conf = Config.load("asv.conf.json")
        conf.results_dir = "results"
        try:
            asv_plugin.setup()
            return int(Run.run(conf, range_spec=points, bench=options.bench, show_stderr=True) or 0)
        except util.UserError as error:
            raise UserError(str(error)) from None
        finally:
            log.flush()


def _points_to_measure(
    project: Path,
    packed: manifest.Manifest,
    target: interpreter.Interpreter,
    options: argparse.Namespace,
) -> list[str]:
    """Commits' hashes and releases' ids. By default, the release that the node's torch is."""
    points = []
    for name in options.commit:
        commit = packed.find(name)
        if not commit:
            known = ", ".join(f"{one.name} ({one.hash[:8]})" for one in packed.commits)
            raise UserError(f"The commit {name} is not in this pack, which has: {known}.")
        points.append(commit.hash)
    rows = releases.load(project)
    for name in options.release:
        found = release_names.read(project, rows, name)
        release = found if isinstance(found, releases.Release) else rows.require(name)
        if not release.overlay:
            stacks.require_release(target.python, release)
        points.append(release.id)
    if not points:
        points = [row.id for row in rows.rows if row.is_version(target.torch) and not row.label]
        if not points:
            raise UserError(
                f"torch {target.torch} has no row in {releases.FILE_NAME}. Add one and pack again,"
                " or store the results under a commit, with --commit HEAD."
            )
    return points


def _torch_sparse_folder(
    project: Path, packed: manifest.Manifest, target: interpreter.Interpreter, may_compile: bool
) -> str | None:
    """A folder with torch-sparse, if the interpreter lacks it and the pack can provide it."""
    code = interpreter.QUICK_START + "import torch_sparse"
    installed = subprocess.run([target.python, "-c", code], capture_output=True)
    if installed.returncode == 0:
        return None
    if not packed.extensions:
        if may_compile:
            raise UserError("--compile needs a pack made with --with-torch-sparse.")
        return None
    try:
        wheels = extensions.wheels(
            target, packed.extensions, may_compile=may_compile, sources=project / "sources"
        )
    except extensions.CompileDeclined:
        commands.announce("torch-sparse is left out; --compile builds it, once.")
        return None
    except extensions.NoWheel as failure:
        commands.announce(f"torch-sparse is left out: {failure}.")
        os.environ[runtime.NO_TORCH_SPARSE] = publishable(str(failure))
        return None
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(project / "extensions")
    return str(project / "extensions")
