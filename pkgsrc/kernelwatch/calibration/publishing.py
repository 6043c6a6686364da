"""How long `asv publish` takes with kernelwatch and without, on a made-up history."""

from __future__ import annotations

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.asv_plugin import exporting
from kernelwatch.measure.record import Reading
from kernelwatch.project import new_history, releases, vcs
from kernelwatch.results import runs, store
from kernelwatch.results.runs import Ring, Run, StoredSide
from kernelwatch.system import files

_BENCHMARKS, _CASES = 20, 10
_MACHINE = {"machine": "made-up", "cpu": "none"}
_STOCK = {"version": 1, "project": "stock", "repo": ".", "branches": ["main"]}


def run(counts: Sequence[int], repeats: int) -> None:
    for count in counts:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            make_history(folder, count)
            files.write_json(folder / "stock.json", _STOCK)
            pairs = [
                (_seconds(folder, "stock.json"), _seconds(folder, "asv.conf.json"))
                for _ in range(repeats)
            ]
        stock, ours = map(min, zip(*pairs, strict=True))
        print(
            f"{count} commits × {_BENCHMARKS * _CASES} series: stock asv {stock:.1f} s,"
            f" kernelwatch {ours:.1f} s, {ours / stock:.2f}×",
            flush=True,
        )


def _seconds(folder: Path, config: str) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "asv", "publish", "--config", config]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def make_history(folder: Path, count: int) -> None:
    """Three rounds of five turns with 3% noise, and about two steps in each series."""
    for name in ("asv.conf.json", releases.FILE_NAME):
        (folder / name).write_bytes(new_history.shipped(name).read_bytes())
    results, drawn = folder / "results", random.Random(0)
    grid = [[str(case) for case in range(_CASES)]]
    shared = {"params": grid, "param_names": ["case"], "unit": "seconds", "type": "track"}
    names = [f"made_up.Suite{number}.track_time" for number in range(_BENCHMARKS)]
    definitions = {name: {"name": name, "version": "1", "code": "", **shared} for name in names}
    files.write_json(results / "benchmarks.json", {**definitions, "version": 2})
    levels = {name: dict.fromkeys(grid[0], 1e-3) for name in names}
    for number, commit in enumerate(_commits(folder, count)):
        rings = []
        for name, by_case in levels.items():
            for case in by_case:
                by_case[case] *= drawn.choice((0.7, 1.4)) if drawn.random() < 2 / count else 1
                origin = Reading(provenance={"torch": "0", "tunedops": commit[:12]})
                baseline = StoredSide("torch-0@0", Reading(), _rounds(1e-3, drawn), "0")
                sides = (baseline, StoredSide(commit, origin, _rounds(by_case[case], drawn)))
                rings.append(Ring(name, (case,), "1", "seconds", sides))
        setup = {"params": {**_MACHINE, "python": "3"}, "python": "3", "requirements": {}}
        setup |= {"env_name": "kernelwatch-py3", "env_vars": {}}
        store.add(Run(runs.RUN, number, setup, {commit: 1000 * number}, tuple(rings)), results)
    exporting.refresh(results, _MACHINE["machine"])


def _rounds(seconds: float, drawn: random.Random) -> tuple[runs.Samples, ...]:
    return tuple(
        tuple(round(seconds * drawn.gauss(1, 0.03), 8) for _ in range(5)) for _ in range(3)
    )


def _commits(folder: Path, count: int) -> list[str]:
    vcs.git(folder, "init", "--quiet", "--initial-branch=main")
    stream = "".join(
        f"commit refs/heads/main\ncommitter k <k@example.invalid> {number} +0000\ndata 0\n"
        for number in range(count)
    )
    command = ["git", "fast-import", "--quiet"]
    subprocess.run(command, cwd=folder, input=stream.encode(), check=True)
    return vcs.git(folder, "rev-list", "--reverse", "main").split()
