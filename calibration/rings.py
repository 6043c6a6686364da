"""What a time costs in a ring of five commits, and which are marked: identical code, or planted."""

from __future__ import annotations

import contextlib
import itertools
import re
import shutil
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from calibration import load, programs, slowdown, stand_ins
from kernelwatch.analysis import judge
from kernelwatch.analysis.history import all_points
from kernelwatch.environments import runtime
from kernelwatch.errors import UserError
from kernelwatch.project import releases, vcs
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
    _copy_without_history(project, folder)
    stand_ins.keep_suites(folder, suites)
    additions = ["# A comment.\n"] * _POINTS
    if planted:  # all have the wrapper, which itself costs a quick call a few percent
        additions[0] += slowdown.source(0)
        additions[-1] += slowdown.resized(planted)
    commits = [_commit_to_tunedops(folder, addition) for addition in additions]
    for commit in commits:
        runtime.prepare(folder, commit)  # no build is timed
    start = time.monotonic()
    with load.bursts() if loaded else contextlib.nullcontext():
        _measure_last_commits(folder, patterns)
    seconds = time.monotonic() - start
    points = sorted(all_points(folder / "results"), key=lambda point: commits.index(point.id))
    count = sum(map(_paired_times, points))
    print(f"{count} times in {seconds:.0f} s: {seconds / count:.2f} s each")
    _report(points, is_planted=bool(planted))


def _copy_without_history(project: Path, folder: Path) -> None:
    """It has no results and names no baseline, so its first commit is the baseline."""
    for part in ("benchmarks", releases.TUNEDOPS):
        shutil.copytree(project / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(project / "asv.conf.json", folder)
    rows = (project / releases.FILE_NAME).read_text()
    (folder / releases.FILE_NAME).write_text(re.sub(r"(?m)^(baseline|tunedops) = .*", "", rows))
    vcs.git(folder, "init", "--quiet")
    vcs.git(folder, "add", "--all")
    programs.commit_changes(folder)


def _commit_to_tunedops(folder: Path, addition: str) -> str:
    with (folder / releases.TUNEDOPS / "__init__.py").open("a") as module:
        module.write(addition)
    return programs.commit_changes(folder)


def _measure_last_commits(folder: Path, patterns: Sequence[str]) -> None:
    chosen = [f"--bench={pattern}" for pattern in patterns]
    command = [programs.installed("asv"), "run", f"HEAD~{_POINTS}..HEAD", *chosen]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"asv run failed:\n{done.stdout}{done.stderr}")


def _paired_times(point: Point) -> int:
    return sum(1 for _, _, cell in point.cells() if cell.pairing)


def _report(points: Sequence[Point], *, is_planted: bool) -> None:
    unchanged: list[judge.ComparedCase] = []
    slowed: dict[str, list[judge.Judgement]] = defaultdict(list)
    for before, after in itertools.combinations(points, 2):
        for row in judge.compare_points(before, after, Thresholds()):
            if row.unit != "seconds" or not row.judged.ratio:
                continue
            has_the_slowdown = is_planted and after is points[-1] and "'tunedops'" in row.params
            if not has_the_slowdown:
                unchanged.append(row)
            elif slowdown.VICTIMS.search(case_name(row.benchmark, row.params)):
                against = "its parent" if before is points[-2] else "earlier commits"
                slowed[f"{row.benchmark}, against {against}"].append(row.judged)
    _report_unchanged(unchanged)
    for title, judged in sorted(slowed.items()):
        caught = sum(one.verdict is Verdict.SLOWER for one in judged)
        size = statistics.median(one.ratio or 1 for one in judged)
        print(f"planted in {title}: {caught} of {len(judged)} marked; the median is {size:.3f}×")


def _report_unchanged(rows: Sequence[judge.ComparedCase]) -> None:
    marked = [row for row in rows if row.judged.verdict.is_change]
    typical = statistics.median(row.judged.reach for row in rows if not is_minor(row.benchmark))
    print(f"{len(marked)} of {len(rows)} marked; a typical time shows a step from {typical:.3f}×")
    for row in marked:
        print(f"  {row.judged.ratio:.2f} {row.benchmark}{row.params}")
