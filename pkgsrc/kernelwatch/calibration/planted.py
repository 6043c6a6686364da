"""`kernelwatch check` and `asv continuous` on identical code, and on a planted slowdown."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.calibration import load
from kernelwatch.environments import runtime
from kernelwatch.errors import UserError
from kernelwatch.project import vcs

TOOLS = ("kernelwatch", "asv")
TRIALS = ("identical", "planted")

# Forward and forward+backward time of tunedops on the 11 default graphs.
_CASES = r"Spmm.track_forward(_backward)?_time\('cpu', .*'tunedops'"
_VICTIMS = {  # by nodes, entries in ten thousands, and width
    "2500 4 64": "uniform-n2.5k-e40k-w64",
    "10000 4 64": "uniform-n10k-e40k-w64",
    "5000 16 64": "uniform-n5k-e160k-w64",
    "5000 63 64": "uniform-n5k-e640k-w64",
    "5000 16 128": "uniform-n5k-e160k-w128",
}
_SLOWDOWN = """
import os as _os, time as _time, torch as _torch
_fast, _victim = spmm, tuple(map(int, _os.environ["VICTIM"].split()))

def spmm(plan, values, dense):
    start = _time.perf_counter()
    out = _fast(plan, values, dense)
    end = start + 1.1 * (_time.perf_counter() - start)
    shape = (plan.shape[0], round(plan.nnz / 1e4), dense.shape[1])
    if shape == _victim and plan.profile.skew < 1 and not _torch.is_grad_enabled():
        while _time.perf_counter() < end:
            pass
    return out
"""


def run(
    project: Path, tools: Sequence[str], trials: Sequence[str], runs: int, budget: float
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        clone = Path(scratch, "clone")
        vcs.git(project, "clone", "--quiet", ".", clone)
        base = commit_addition(clone, "")
        heads = {
            "identical": commit_addition(clone, "# A comment.\n"),
            "planted": commit_addition(clone, _SLOWDOWN),
        }
        for point in (base, *heads.values()):
            runtime.prepare(clone, point)  # so that no run includes a build
        for tool in tools:
            for trial in trials:
                _trial(clone, tool, trial, (base, heads[trial]), runs, budget)


def commit_addition(clone: Path, addition: str) -> str:
    with (clone / "pkgsrc/tunedops/__init__.py").open("a") as module:
        module.write(addition)
    identity = ("-c", "user.name=calibration", "-c", "user.email=calibration@example.invalid")
    vcs.git(clone, *identity, "commit", "--quiet", "--all", "--allow-empty", "-m", "A step")
    return vcs.git(clone, "rev-parse", "HEAD")


def _trial(
    clone: Path, tool: str, trial: str, ends: tuple[str, str], runs: int, budget: float
) -> None:
    counts: Counter[str] = Counter()
    longest = 0.0
    for number in range(runs):
        os.environ["VICTIM"], graph = list(_VICTIMS.items())[number % len(_VICTIMS)]
        victim = f"spmm.Spmm.track_forward_time('cpu', '{graph}', 'tunedops')"
        loaded = trial == "identical" and number % 2 == 1
        start = time.monotonic()
        with load.bursts() if loaded else contextlib.nullcontext():
            flagged, remark = _check(clone, ends, budget) if tool == TOOLS[0] else _asv(clone, ends)
        longest = max(longest, seconds := time.monotonic() - start)
        caught = trial == "planted" and victim in flagged
        counts.update({"caught": caught, "with a false alarm": len(flagged) > caught})
        print(
            f"{tool}, {trial}, run {number + 1}{', loaded' * loaded}: {seconds:.0f} s,"
            f" {len(flagged)} flagged{', caught' * caught}; {remark}",
            flush=True,
        )
    summary = ", ".join(f"{count} {name}" for name, count in counts.items())
    print(
        f"{tool}, {trial}: of {runs} runs, {summary}; the longest took {longest:.0f} s", flush=True
    )


def _output(clone: Path, program: str, *arguments: str) -> str:
    command = [str(Path(sys.executable).with_name(program)), *arguments, "-b", _CASES]
    done = subprocess.run(command, cwd=clone, capture_output=True, text=True)
    if done.returncode not in (0, 1) or not done.stdout:
        raise UserError(f"{program} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def _check(clone: Path, ends: tuple[str, str], budget: float) -> tuple[set[str], str]:
    options = ("--json", "--no-save", f"--budget={budget}")
    cases = json.loads(_output(clone, "kernelwatch", "check", *ends, *options))["cases"]
    flagged = {
        f"{case['benchmark']}({', '.join(case['params'])})"
        for case in cases
        if case["verdict"] in ("slower", "broken")
    }
    tally = Counter(case["verdict"] for case in cases)
    top = max(cases, key=lambda case: case["ratio"] or 0)
    highest = f"the highest ratio is {top['ratio']:.2f}, from {top['pairs']} pairs"
    return flagged, ", ".join([*(f"{count} {word}" for word, count in tally.items()), highest])


def _asv(clone: Path, ends: tuple[str, str]) -> tuple[set[str], str]:
    """At the check's threshold."""
    output = _output(clone, "asv", "continuous", *ends, "--factor=1.05")
    if "BENCHMARKS" not in output:
        raise UserError(f"asv gave no verdict:\n{output}")
    faster = len(re.findall(r"^\| -  ", output, re.MULTILINE))
    return set(re.findall(r"^\| \+ .*(spmm\.\S+\(.*\))", output, re.MULTILINE)), f"{faster} faster"
