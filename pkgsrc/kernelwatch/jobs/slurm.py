"""Measures on a Slurm cluster, with one job of an array for each point and file of benchmarks.

A node may have no network and no git. So each job runs a pack (see `packing.py`) and leaves its
results in one file, a bundle. The login node waits for the jobs, and merges their bundles.
"""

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
from typing import ClassVar

import submitit

from kernelwatch.asv_plugin import exporting
from kernelwatch.asv_plugin.cases import cases_for_release
from kernelwatch.asv_plugin.history import AsvProject
from kernelwatch.environments import runtime
from kernelwatch.errors import UserError
from kernelwatch.jobs import packing
from kernelwatch.project import manifest, releases
from kernelwatch.results import bundles
from kernelwatch.system import commands

_POLL_SECONDS = (1, 30)  # at first, and at the most
_MOST_REQUEUES = 10
_SILENCE_SECONDS = 1800  # for which squeue may fail, as while its controller restarts


@dataclass(frozen=True)
class ArrayTask:
    title: str
    command: list[str]
    env: dict[str, str]
    bundle: Path

    @property
    def work(self) -> Path:
        """Where its pack keeps what it has measured, between the job's runs."""
        return self.bundle.with_suffix("")

    @property
    def is_finished(self) -> bool:
        return any(self.work.glob(f"*/project/{manifest.FINISHED}"))


def plan(
    project: Path, ranges: Sequence[str], patterns: Sequence[str]
) -> tuple[Path, list[ArrayTask]]:
    """A folder for this array, and a task for each point and suite.

    The stacks are made here, where there is a network, on a file system that the nodes share.
    """
    if not shutil.which("sbatch"):
        raise UserError("There is no sbatch here. Run this on a Slurm cluster's login node.")
    history = AsvProject(project)
    named = [point for spec in ranges for point in history.resolve_range(spec)]
    points = list(dict.fromkeys(named))
    rows = releases.load(project)
    if not points:
        raise UserError(f"{' '.join(ranges)} holds no commit or release.")
    cases = history.cases(points, patterns)
    if not cases:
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
        libraries=[row for row in rows.libraries if row.id in points],
    )
    pinned = runtime.stack_for(project, rows.pinned)
    baseline = {
        runtime.BASELINE_PYTHON: str(pinned.python),
        runtime.BASELINE_MODULES: _modules(pinned),
    }
    tasks = []
    for point in points:
        release = rows.find(point)
        if release:
            option, name, short_name = "--release", release.name, release.name
        else:
            option, name, short_name = "--commit", point, point[:8]
        stack = runtime.stack_for(project, release or rows.pinned)
        env = {**baseline, "PYTHONPATH": _modules(stack), runtime.NO_TORCH_SPARSE: stack.lacking}
        benchmarks = (case.targets[0].benchmark for case in cases_for_release(cases, release))
        for suite in sorted({benchmark.partition(".")[0] for benchmark in benchmarks}):
            bundle = folder / f"{name[:24]}-{point[:8]}-{suite}.json"
            command = [sys.executable, str(folder / "node.pyz"), "--python", str(stack.python)]
            command += [option, name, *_bench_options(suite, patterns), "-o", str(bundle)]
            tasks.append(ArrayTask(f"{suite} at {short_name}", command, env, bundle))
    return folder, tasks


def _bench_options(suite: str, patterns: Sequence[str]) -> list[str]:
    """They select what the user's patterns do, but only within this file of benchmarks."""
    return [rf"--bench=^(?={re.escape(suite)}\.).*(?:{pattern})" for pattern in patterns or [""]]


def _modules(stack: runtime.StackInUse) -> str:
    return os.pathsep.join(filter(None, [stack.modules, os.environ.get("PYTHONPATH")]))


class _Work:
    """Before the time limit, and on preemption, submitit calls `checkpoint` and requeues it."""

    _running: ClassVar[list[subprocess.Popen[bytes]]] = []  # of the class, and so not pickled

    def __call__(self, task: ArrayTask) -> None:
        command = [*task.command, "--resume", str(task.work)]
        with subprocess.Popen(command, env={**os.environ, **task.env}) as pack:
            self._running.append(pack)
            # Not `wait`, whose lock the signal's handler would find taken.
            os.waitid(os.P_PID, pack.pid, os.WEXITED | os.WNOWAIT)

    def checkpoint(self, task: ArrayTask) -> submitit.helpers.DelayedSubmission | None:
        for pack in self._running:
            pack.terminate()  # it writes its bundle
            pack.wait()
        return None if task.is_finished else submitit.helpers.DelayedSubmission(self, task)


def run(folder: Path, tasks: Sequence[ArrayTask], options: dict[str, object]) -> list[Path]:
    """Submit, and wait until Slurm has done with the array. Return each task's log."""
    executor = submitit.SlurmExecutor(folder=folder / "logs", max_num_timeout=_MOST_REQUEUES)
    executor.update_parameters(
        job_name="kernelwatch", stderr_to_stdout=True, additional_parameters=options
    )
    try:
        jobs = executor.map_array(_Work(), tasks)
    except submitit.core.utils.FailedJobError as error:
        raise UserError(f"Slurm refused the jobs: {str(error).strip()}") from None
    array = jobs[0].job_id.partition("_")[0]
    commands.announce(f"submitted {len(jobs)} jobs as {array}; their results go to {folder}")
    clusters = options.get("clusters") or options.get("cluster") or os.getenv("SBATCH_CLUSTERS")
    where = [f"--clusters={clusters}"] if clusters else []
    try:
        _wait(array, where, len(jobs), folder)
    except KeyboardInterrupt:
        commands.announce("cancelling the jobs, and waiting for what they have measured")
        _ask("scancel", [*where, array], "cancel the jobs")
        _wait(array, where, len(jobs), folder)
    return [job.paths.stdout for job in jobs]


def _ask(program: str, arguments: list[str], purpose: str) -> str:
    """About the user's own jobs, without the filters that variables such as SQUEUE_STATES set."""
    filters = dict.fromkeys(name for name in os.environ if name.startswith(f"{program.upper()}_"))
    return commands.run([program, f"--user={os.getuid()}", *arguments], purpose, env=filters)


def _wait(array: str, where: list[str], total: int, folder: Path) -> None:
    """By squeue: submitit asks sacct, which a cluster without accounting lacks."""
    first_pause, longest_pause = _POLL_SECONDS
    pause, reported = float(first_pause), total
    failing_since = None
    while True:
        try:
            listing = [*where, "--all", "--array", "--noheader", "--format=%F"]
            left = _ask("squeue", listing, "ask Slurm for the jobs").split().count(array)
        except UserError as error:
            if failing_since is None:
                failing_since = time.monotonic()
                commands.announce(f"{error}\nTrying on for {_SILENCE_SECONDS / 60:g} minutes.")
            if time.monotonic() - failing_since >= _SILENCE_SECONDS:
                raise UserError(
                    f"{error}\nThe jobs of {array} may still be running. Once they have ended,"
                    f" merge each .json file of {folder} with `kernelwatch import`."
                ) from None
        else:
            failing_since = None
            if not left:
                return
            if left != reported:
                commands.announce(f"{total - left} of {total} jobs have ended")
                reported = left
        time.sleep(pause)
        pause = min(pause * 1.05, longest_pause)


def merge(project: Path, results: Path, task: ArrayTask, log: Path, *, replace: bool) -> int:
    """Import one job's bundle. Return the number of results that were new."""
    if not task.bundle.exists():
        raise UserError(f"it left no bundle of results. See {log}")
    try:
        changed = exporting.import_bundle(
            bundles.read(task.bundle), project, results, replace=replace
        )
    except UserError as error:
        raise UserError(f"{error}\nIts results stay in {task.bundle}") from None
    if task.is_finished:
        shutil.rmtree(task.work)
    else:
        commands.announce(
            f"{task.title} was cut short, and only some of its cases are in. See {log}"
        )
    return changed
