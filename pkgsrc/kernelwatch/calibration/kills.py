"""Killing runs, imports and publishes at random moments, and looking at what is left."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

from kernelwatch.analysis.history import all_points
from kernelwatch.calibration import stand_ins
from kernelwatch.project import new_history, vcs
from kernelwatch.results import bundles, runs

# Quick cases and a stand-in for torch, so that most moments fall on kernelwatch's own work.
_CASES = 12
_BENCHMARKS = f"def track_it(index):\n    return index\ntrack_it.params = range({_CASES})\n"


class _History:
    def __init__(self, folder: Path) -> None:
        self.root, self.results = folder / "history", folder / "history/results"
        new_history.create(self.root)
        stand_ins.keep_suites(self.root, ())
        (self.root / "benchmarks/plain.py").write_text(_BENCHMARKS)
        (folder / "torch.py").write_text(stand_ins.torch_module("0"))
        self._env = {
            **os.environ,
            "KERNELWATCH_PYTHON": sys.executable,
            "ASV_PYTHONPATH": str(folder),
        }
        self._env["KERNELWATCH_CACHE"] = str(folder / "cache")

    def start(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        command = [str(Path(sys.executable).with_name(program)), *arguments]
        quiet = subprocess.DEVNULL
        return subprocess.Popen(
            command,
            cwd=self.root,
            env=self._env,
            stdout=quiet,
            stderr=quiet,
            start_new_session=True,
        )

    def command(self, kind: str, number: int) -> list[str]:
        """One that has something new to store."""
        if kind == "publish":
            return ["asv", "publish"]
        if kind == "run":
            identity = (
                "-c",
                "user.name=calibration",
                "-c",
                "user.email=calibration@example.invalid",
            )
            for _ in range(2):
                vcs.git(self.root, *identity, "commit", "--quiet", "--allow-empty", "-m", "A step")
            return ["asv", "run", "HEAD~2..HEAD"]
        bundle = bundles.collect(self.results)
        ours = [run for run in bundle.runs if not run.machine.startswith("node")][:8]
        for run in ours:
            run.setup["params"]["machine"] = f"node{number}"
        bundles.write(dataclasses.replace(bundle, runs=ours), self.root / "bundle.json")
        return ["kernelwatch", "import", "bundle.json"]

    def stored(self) -> dict[str, object]:
        """Every result. Raises if any file is not whole."""
        for path in self.results.rglob("*.json"):
            json.loads(path.read_bytes())
        for path in self.results.rglob("*.run"):
            runs.decode(json.loads(path.read_bytes()))
        return {
            f"{point.machine} {point.id} {params}": cell.value
            for point in all_points(self.results)
            for _, params, cell in point.cells()
        }


def run(folder: Path, count: int, seed: int) -> list[str]:
    """Return what went wrong. Each killed command is run again, and must then finish its work."""
    history, chance = _History(folder), random.Random(seed)
    kinds, seconds, faults = ("run", "import", "publish"), {}, []
    for kind in kinds:
        command, start = history.command(kind, -1), time.monotonic()
        if history.start(*command).wait():
            return [f"{kind} fails without any kill"]
        seconds[kind] = time.monotonic() - start
    killed = number = 0
    while killed < count:
        kind, how = (
            kinds[killed % 3],
            chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT]),
        )
        command, before, number = history.command(kind, number), history.stored(), number + 1
        process = history.start(*command)
        # The first part of each command is Python's start.
        time.sleep(chance.uniform(0.3, 1) * seconds[kind])
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, how)
        killed += process.wait() != 0
        if not before.items() <= history.stored().items():
            faults.append(f"{how.name} during {kind} lost a result")
        status, after = history.start(*command).wait(), history.stored()
        added = {
            "run": 2,
            "import": len(
                {id for run in bundles.read(history.root / "bundle.json").runs for id in run.dates}
            ),
            "publish": 0,
        }
        if status or len(after) != len(before) + added[kind] * _CASES or None in after.values():
            faults.append(f"after {how.name}, {kind} did not finish its work")
    return faults
