"""How long `asv publish` takes with kernelwatch and without, on a made-up history."""

from __future__ import annotations

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.measure.record import Reading
from kernelwatch.project import new_history, releases, vcs
from kernelwatch.results import machines, points
from kernelwatch.results.points import Cell, Point, Table
from kernelwatch.system import files

_BENCHMARKS, _CASES = 20, 10
_MACHINE = {"machine": "made-up", "cpu": "none"}
_STOCK = {"version": 1, "project": "stock", "repo": ".", "branches": ["main"]}


def run(counts: Sequence[int], runs: int) -> None:
    for count in counts:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            make_history(folder, count)
            files.write_json(folder / "stock.json", _STOCK)
            pairs = [
                (_seconds(folder, "stock.json"), _seconds(folder, "asv.conf.json"))
                for _ in range(runs)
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
    """Times with 3% noise, and about two steps in each series."""
    for name in ("asv.conf.json", releases.FILE_NAME):
        (folder / name).write_bytes(new_history.shipped(name).read_bytes())
    results, drawn = folder / "results", random.Random(0)
    machines.register(_MACHINE, results)
    grid = [[str(case) for case in range(_CASES)]]
    shared = {"params": grid, "param_names": ["case"], "unit": "seconds", "type": "track"}
    names = [f"made_up.Suite{number}.track_time" for number in range(_BENCHMARKS)]
    definitions = {name: {"name": name, "version": "1", "code": "", **shared} for name in names}
    files.write_json(results / "benchmarks.json", {**definitions, "version": 2})
    levels = {name: dict.fromkeys(grid[0], 1e-3) for name in names}
    for number, commit in enumerate(_commits(folder, count)):
        tables = {}
        for name, by_case in levels.items():
            for case in by_case:
                by_case[case] *= drawn.choice((0.7, 1.4)) if drawn.random() < 2 / count else 1
            tables[name] = Table(
                "1",
                grid,
                {(k,): _cell(v * drawn.gauss(1, 0.03), commit) for k, v in by_case.items()},
            )
        header = {"commit_hash": commit, "env_name": "kernelwatch-py3", "date": 1000 * number}
        header |= {"params": {**_MACHINE, "python": "3"}, "python": "3", "version": 2}
        point = Point({**header, "requirements": {}, "env_vars": {}}, tables)
        point.path(results).write_text(json.dumps(points.encode(point)))


def _cell(seconds: float, commit: str) -> Cell:
    ends = {"ci_99_a": 0.95, "q_25": 0.98, "q_75": 1.02, "ci_99_b": 1.05}
    statistics = {f"stats_{name}": seconds * share for name, share in ends.items()}
    reading = Reading(seconds, provenance={"torch": "0", "tunedops": commit[:12]})
    return Cell(seconds, reading, {**statistics, "stats_number": 1, "stats_repeat": 10})


def _commits(folder: Path, count: int) -> list[str]:
    vcs.git(folder, "init", "--quiet", "--initial-branch=main")
    stream = "".join(
        f"commit refs/heads/main\ncommitter k <k@example.invalid> {number} +0000\ndata 0\n"
        for number in range(count)
    )
    command = ["git", "fast-import", "--quiet"]
    subprocess.run(command, cwd=folder, input=stream.encode(), check=True)
    return vcs.git(folder, "rev-list", "--reverse", "main").split()
