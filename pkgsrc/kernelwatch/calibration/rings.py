"""What a time costs in a ring of five commits, and which are marked: identical code, or planted."""

from __future__ import annotations

import contextlib
import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.analysis import judge
from kernelwatch.analysis.history import all_points
from kernelwatch.calibration import load, slowdown, stand_ins, stored
from kernelwatch.calibration.planted import commit_addition
from kernelwatch.environments import runtime
from kernelwatch.results.points import Point, case_name, is_minor
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.verdicts import Verdict

_POINTS = 5


def run(
    project: Path,
    folder: Path,
    suites: Sequence[str],
    patterns: Sequence[str],
    *,
    planted: float | None,
    loaded: bool,
) -> None:
    """Of the preset's cases in these files of `benchmarks/`, or of those that `patterns` select."""
    stored.create(project, folder)
    stand_ins.keep_suites(folder, suites)
    additions = ["# A comment.\n"] * _POINTS
    if planted:  # all have the wrapper, which itself costs a quick call a few percent
        additions[0] += slowdown.source(0)
        additions[-1] += slowdown.resized(planted)
    commits = [commit_addition(folder, addition) for addition in additions]
    for commit in commits:
        runtime.prepare(folder, commit)  # no build is timed
    start = time.monotonic()
    with load.bursts() if loaded else contextlib.nullcontext():
        stored.asv(folder, "run", f"HEAD~{_POINTS}..HEAD", *(f"--bench={p}" for p in patterns))
    seconds = time.monotonic() - start
    points = sorted(all_points(folder / "results"), key=lambda point: commits.index(point.id))
    count = sum(bool(cell.pairing) for point in points for *_, cell in point.cells())
    print(f"{count} times in {seconds:.0f} s: {seconds / count:.2f} s each")
    _report(points, is_planted=bool(planted))


def _report(points: Sequence[Point], *, is_planted: bool) -> None:
    unchanged: list[judge.Row] = []
    slowed: dict[str, list[judge.Judgement]] = defaultdict(list)
    for before, after in itertools.combinations(points, 2):
        for row in judge.compare_points(before, after, Thresholds()):
            if row.unit != "seconds" or not row.judged.ratio:
                continue
            if not is_planted or after is not points[-1] or "'tunedops'" not in row.params:
                unchanged.append(row)
            elif slowdown.VICTIMS.search(case_name(row.benchmark, row.params)):
                against = "its parent" if before is points[-2] else "earlier commits"
                slowed[f"{row.benchmark}, against {against}"].append(row.judged)
    _report_unchanged(unchanged)
    for title, judged in sorted(slowed.items()):
        caught = sum(one.verdict is Verdict.SLOWER for one in judged)
        size = statistics.median(one.ratio or 1 for one in judged)
        print(f"planted in {title}: {caught} of {len(judged)} marked; the median is {size:.3f}×")


def _report_unchanged(rows: Sequence[judge.Row]) -> None:
    marked = [row for row in rows if row.judged.verdict.is_change]
    typical = statistics.median(row.judged.reach for row in rows if not is_minor(row.benchmark))
    print(f"{len(marked)} of {len(rows)} marked; a typical time shows a step from {typical:.3f}×")
    for row in marked:
        print(f"  {row.judged.ratio:.2f} {row.benchmark}{row.params}")
