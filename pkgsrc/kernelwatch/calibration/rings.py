"""What a time costs in a ring of five commits of identical code, and whether any is marked."""

from __future__ import annotations

import contextlib
import itertools
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.analysis import judge
from kernelwatch.analysis.history import all_points
from kernelwatch.calibration import load, stand_ins, stored
from kernelwatch.calibration.planted import commit_addition
from kernelwatch.environments import runtime
from kernelwatch.results.points import is_minor
from kernelwatch.results.quantities import Thresholds

_POINTS = 5


def run(project: Path, folder: Path, suites: Sequence[str], *, loaded: bool) -> None:
    """Of the preset's cases in these files of `benchmarks/`."""
    stored.create(project, folder)
    stand_ins.keep_suites(folder, suites)
    for _ in range(_POINTS):
        runtime.prepare(folder, commit_addition(folder, "# A comment.\n"))  # no build is timed
    start = time.monotonic()
    with load.bursts() if loaded else contextlib.nullcontext():
        stored.asv(folder, "run", f"HEAD~{_POINTS}..HEAD")
    seconds, points = time.monotonic() - start, all_points(folder / "results")
    count = sum(bool(cell.pairing) for point in points for *_, cell in point.cells())
    print(f"{count} times in {seconds:.0f} s: {seconds / count:.2f} s each")
    pairs = itertools.combinations(points, 2)
    rows = [row for pair in pairs for row in judge.compare_points(*pair, Thresholds())]
    timed = [row for row in rows if row.unit == "seconds" and row.judged.ratio]
    marked = [row for row in timed if row.judged.verdict.is_change]
    typical = statistics.median(row.judged.reach for row in timed if not is_minor(row.benchmark))
    print(f"{len(marked)} of {len(timed)} marked; a typical time shows a step from {typical:.3f}×")
    for row in marked:
        print(f"  {row.judged.ratio:.2f} {row.benchmark}{row.params}")
