"""How long `asv publish` takes with kernelwatch and without, on a made-up history."""

from __future__ import annotations

import itertools
import random
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from calibration import programs
from kernelwatch.asv_plugin import exporting
from kernelwatch.measure.record import Reading
from kernelwatch.project import new_history, releases, vcs
from kernelwatch.results import runs, store
from kernelwatch.results.runs import Ring, Run, StoredSide
from kernelwatch.system import files

_BENCHMARKS = [f"made_up.Suite{number}.track_time" for number in range(20)]
_CASES = [str(case) for case in range(10)]
_BASELINE_SECONDS = 1e-3
_STEPS_A_SERIES = 2
_MACHINE = "made-up"
_SETUP = {
    "params": {"machine": _MACHINE, "cpu": "none", "python": "3"},
    "python": "3",
    "requirements": {},
    "env_name": "kernelwatch-py3",
    "env_vars": {},
}
_STOCK = {"version": 1, "project": "stock", "repo": ".", "branches": ["main"]}


def run(counts: Sequence[int], repeats: int) -> None:
    for count in counts:
        stock_times, our_times = [], []
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            make_history(folder, count)
            files.write_json(folder / "stock.json", _STOCK)
            for _ in range(repeats):
                stock_times.append(_seconds_to_publish(folder, "stock.json"))
                our_times.append(_seconds_to_publish(folder, "asv.conf.json"))
        stock, ours = min(stock_times), min(our_times)
        print(
            f"{count} commits × {len(_BENCHMARKS) * len(_CASES)} series: stock asv {stock:.1f} s,"
            f" kernelwatch {ours:.1f} s, {ours / stock:.2f}×",
            flush=True,
        )


def _seconds_to_publish(folder: Path, config: str) -> float:
    start = time.perf_counter()
    command = [programs.installed("asv"), "publish", "--config", config]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def make_history(folder: Path, count: int) -> None:
    """A repository of so many commits, on which any command that reads results can be timed.

    Each time has three rounds of five turns with 3% noise, and each series about two steps.
    """
    for name in ("asv.conf.json", releases.FILE_NAME):
        (folder / name).write_bytes(new_history.shipped(name).read_bytes())
    results, drawn = folder / "results", random.Random(0)
    _define_benchmarks(results)
    levels = dict.fromkeys(itertools.product(_BENCHMARKS, _CASES), _BASELINE_SECONDS)
    for number, commit in enumerate(_empty_commits(folder, count)):
        rings = []
        for benchmark, case in levels:
            if drawn.random() < _STEPS_A_SERIES / count:
                levels[benchmark, case] *= drawn.choice((0.7, 1.4))
            sides = _sides(commit, levels[benchmark, case], drawn)
            rings.append(Ring(benchmark, (case,), "1", "seconds", sides))
        store.add(Run(runs.RUN, number, _SETUP, {commit: 1000 * number}, tuple(rings)), results)
    exporting.refresh(results, _MACHINE)


def _define_benchmarks(results: Path) -> None:
    shared = {"params": [_CASES], "param_names": ["case"], "unit": "seconds", "type": "track"}
    entries = {name: {"name": name, "version": "1", "code": "", **shared} for name in _BENCHMARKS}
    files.write_json(results / "benchmarks.json", {**entries, "version": 2})


def _sides(commit: str, seconds: float, drawn: random.Random) -> tuple[StoredSide, ...]:
    baseline = StoredSide("torch-0@0", Reading(), _rounds(_BASELINE_SECONDS, drawn), "0")
    origin = Reading(provenance={"torch": "0", "tunedops": commit[:12]})
    return baseline, StoredSide(commit, origin, _rounds(seconds, drawn))


def _rounds(seconds: float, drawn: random.Random) -> tuple[runs.Samples, ...]:
    def turns() -> runs.Samples:
        return tuple(round(seconds * drawn.gauss(1, 0.03), 8) for _ in range(5))

    return turns(), turns(), turns()


def _empty_commits(folder: Path, count: int) -> list[str]:
    vcs.git(folder, "init", "--quiet", "--initial-branch=main")
    stream = "".join(
        f"commit refs/heads/main\ncommitter k <k@example.invalid> {number} +0000\ndata 0\n"
        for number in range(count)
    )
    command = ["git", "fast-import", "--quiet"]
    subprocess.run(command, cwd=folder, input=stream.encode(), check=True)
    return vcs.git(folder, "rev-list", "--reverse", "main").split()
