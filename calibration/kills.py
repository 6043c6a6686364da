"""Killing runs, imports and publishes at random moments, and looking at what is left."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from calibration import programs, stand_ins
from kernelwatch.analysis.history import all_points
from kernelwatch.project import new_history
from kernelwatch.results import bundles, runs, store

# Quick cases and a stand-in for torch, so that most moments fall on kernelwatch's own work.
_CASES = 12
_BENCHMARKS = f"def track_it(index):\n    return index\ntrack_it.params = range({_CASES})\n"
_SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGINT)
_EARLIEST = 0.3  # of a command's time; before it, Python is starting


@dataclass(frozen=True)
class Victim:
    """A command that has something new to store."""

    program: str
    arguments: tuple[str, ...]
    new_points: int

    @property
    def name(self) -> str:
        return self.arguments[0]


class ScratchHistory:
    def __init__(self, folder: Path) -> None:
        self._root = folder / "history"
        self._results = self._root / "results"
        self._nodes = itertools.count()
        new_history.create(self._root)
        stand_ins.keep_suites(self._root, ())
        (self._root / "benchmarks/plain.py").write_text(_BENCHMARKS)
        (folder / "torch.py").write_text(stand_ins.torch_module("0"))
        self._env = {
            **os.environ,
            "KERNELWATCH_PYTHON": sys.executable,
            "KERNELWATCH_CACHE": str(folder / "cache"),
            "ASV_PYTHONPATH": str(folder),
        }

    def run_of_new_commits(self) -> Victim:
        programs.commit_changes(self._root)
        programs.commit_changes(self._root)
        return Victim("asv", ("run", "HEAD~2..HEAD"), new_points=2)

    def import_from_a_new_node(self) -> Victim:
        """The bundle holds this machine's first runs, under another machine's name."""
        bundle, node = bundles.collect(self._results), f"node{next(self._nodes)}"
        chosen = [run for run in bundle.runs if not run.machine.startswith("node")][:8]
        points: set[str] = set()
        for run in chosen:
            run.setup["params"]["machine"] = node
            points.update(run.dates)
        bundles.write(dataclasses.replace(bundle, runs=chosen), self._root / "bundle.json")
        return Victim("kernelwatch", ("import", "bundle.json"), new_points=len(points))

    def publish(self) -> Victim:
        return Victim("asv", ("publish",), new_points=0)

    def start(self, victim: Victim) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [programs.installed(victim.program), *victim.arguments],
            cwd=self._root,
            env=self._env,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def stored(self) -> dict[str, float | None]:
        """Every result. Raises if any file is not whole."""
        for path in self._results.rglob("*.json"):
            json.loads(path.read_bytes())
        for path in self._results.glob("*/runs/*.run*"):
            if path.name.endswith((runs.PLAIN_SUFFIX, runs.COMPRESSED_SUFFIX)):
                runs.decode(json.loads(store.content_of(path)))
        values = {}
        for point in all_points(self._results):
            for _, params, cell in point.cells():
                values[f"{point.machine} {point.id} {params}"] = cell.value
        return values


def run(folder: Path, count: int, seed: int) -> list[str]:
    """Return what went wrong. Each killed command is run again, and must then finish its work."""
    history, chance = ScratchHistory(folder), random.Random(seed)
    makers = (history.run_of_new_commits, history.import_from_a_new_node, history.publish)
    usual_seconds = {}
    for make in makers:
        victim, start = make(), time.monotonic()
        if history.start(victim).wait() != 0:
            return [f"{victim.name} fails without any kill"]
        usual_seconds[victim.name] = time.monotonic() - start

    faults: list[str] = []
    killed = 0
    while killed < count:
        victim, how = makers[killed % len(makers)](), chance.choice(_SIGNALS)
        before = history.stored()
        process = history.start(victim)
        time.sleep(chance.uniform(_EARLIEST, 1) * usual_seconds[victim.name])
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, how)
        if process.wait() != 0:  # or else it had finished already
            killed += 1
        if not before.items() <= history.stored().items():
            faults.append(f"{how.name} during {victim.name} lost a result")
        if not _finishes_when_repeated(history, victim, len(before)):
            faults.append(f"after {how.name}, {victim.name} did not finish its work")
    return faults


def _finishes_when_repeated(history: ScratchHistory, victim: Victim, results_before: int) -> bool:
    status = history.start(victim).wait()
    after = history.stored()
    is_complete = len(after) == results_before + victim.new_points * _CASES
    return status == 0 and is_complete and None not in after.values()
