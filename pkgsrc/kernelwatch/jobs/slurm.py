"""Releases and suites as a Slurm job array. Each job runs a pack and leaves a bundle."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import submitit

from kernelwatch.asv_plugin.history import History
from kernelwatch.environments import runtime
from kernelwatch.errors import UserError
from kernelwatch.jobs import packing
from kernelwatch.project import releases
from kernelwatch.results import bundles
from kernelwatch.system import commands

_POLL_SECONDS = (1, 30)  # at first, and at the most


@dataclass(frozen=True)
class Task:
    title: str
    command: list[str]
    env: dict[str, str]
    bundle: Path


def plan(project: Path, ranges: Sequence[str], patterns: Sequence[str]) -> tuple[Path, list[Task]]:
    """A folder for this array, and a task for each point and suite.

    The stacks are made here, where there is a network, on a file system that the nodes share.
    """
    if not shutil.which("sbatch"):
        raise UserError("There is no sbatch here. Run this on a Slurm cluster's login node.")
    history, rows = History(project), releases.load(project)
    points = list(dict.fromkeys(point for spec in ranges for point in history.resolve_range(spec)))
    if not points:
        raise UserError(f"{' '.join(ranges)} holds no commit or release.")
    cases = history.cases(points, patterns)
    suites = sorted({case.targets[0].benchmark.partition(".")[0] for case in cases})
    if not suites:
        raise UserError(f"No benchmark matches {' or '.join(patterns)}.")
    (project / ".asv/spread").mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-"), dir=project / ".asv/spread"))
    commits = [point for point in points if not rows.find(point)]
    pythons = [(rows.find(point) or rows.pinned).python for point in points]
    packing.pack(
        project,
        folder / "node.pyz",
        commits,
        with_sources=False,
        pythons=list(filter(None, pythons)),
    )
    pinned = runtime.stack_for(project, rows.pinned)
    baseline = {
        runtime.BASELINE_PYTHON: str(pinned.python),
        runtime.BASELINE_MODULES: _modules(pinned),
    }
    tasks = []
    for point in points:
        release = rows.find(point)
        name, axis = (release.name, "--release") if release else (point, "--commit")
        stack = runtime.stack_for(project, release or rows.pinned)
        env = {**baseline, "PYTHONPATH": _modules(stack)}
        for suite in suites:
            bundle = folder / f"{name[:24]}-{point[:8]}-{suite}.json"
            chosen = [rf"--bench=^(?={re.escape(suite)}\.).*(?:{p})" for p in patterns or [""]]
            command = [sys.executable, folder / "node.pyz", "--python", stack.python, axis, name]
            arguments = list(map(str, [*command, *chosen, "-o", bundle]))
            tasks.append(
                Task(f"{suite} at {name if release else name[:8]}", arguments, env, bundle)
            )
    return folder, tasks


def _modules(stack: runtime.StackInUse) -> str:
    return os.pathsep.join(filter(None, [stack.modules, os.environ.get("PYTHONPATH")]))


def _work(task: Task) -> None:
    subprocess.run(task.command, env={**os.environ, **task.env})


def run(folder: Path, tasks: Sequence[Task], options: dict[str, object]) -> list[Path]:
    """Submit, and wait until Slurm has done with the array. Return each task's log."""
    executor = submitit.SlurmExecutor(folder=folder / "logs")
    executor.update_parameters(
        job_name="kernelwatch", stderr_to_stdout=True, additional_parameters=options
    )
    try:
        jobs = executor.map_array(_work, tasks)
    except submitit.core.utils.FailedJobError as error:
        raise UserError(f"Slurm refused the jobs: {str(error).strip()}") from None
    array = jobs[0].job_id.partition("_")[0]
    commands.announce(f"submitted {len(jobs)} jobs as {array}; their bundles go to {folder}")
    try:
        _wait(array, len(jobs))
    except KeyboardInterrupt:
        commands.announce("cancelling the jobs, and waiting for what they have measured")
        commands.run(["scancel", array], "cancel the jobs")
        _wait(array, len(jobs))
    return [job.paths.stdout for job in jobs]


def _wait(array: str, total: int) -> None:
    """By squeue: submitit asks sacct, which a cluster without accounting lacks."""
    pause, reported = float(_POLL_SECONDS[0]), total
    while True:
        asked = subprocess.run(
            ["squeue", "-h", "-r", "-o", "%i", "-j", array], capture_output=True, text=True
        )
        left = len(asked.stdout.split())
        if not left and (not asked.returncode or "Invalid job id" in asked.stderr):
            return
        if left and left != reported:
            commands.announce(f"{total - (reported := left)} of {total} jobs have ended")
        time.sleep(pause)
        pause = min(pause * 1.05, _POLL_SECONDS[1])


def merge(project: Path, results: Path, task: Task, log: Path, *, replace: bool) -> int:
    if not task.bundle.exists():
        raise UserError(f"it left no bundle. See {log}")
    try:
        return bundles.merge_into(bundles.read(task.bundle), project, results, replace=replace)
    except UserError as error:
        raise UserError(f"{error}\nIts bundle stays at {task.bundle}") from None
