"""Whether fresh checks find the steps of time that this machine's history lists."""

from __future__ import annotations

import itertools
import json
import math
import random
import subprocess
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from calibration import programs
from kernelwatch.analysis import history, series, steps
from kernelwatch.analysis.steps import Step
from kernelwatch.cli import project
from kernelwatch.engine import batches
from kernelwatch.environments import runtime
from kernelwatch.errors import UserError
from kernelwatch.measure import hardware
from kernelwatch.project import releases
from kernelwatch.reporting import next_steps
from kernelwatch.results import axes, points, store
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.verdicts import Verdict

_SECONDS_A_STEP = 5


def run(root: Path, count: int, seed: int) -> None:
    listed = _steps_of_time(root)
    if not listed:
        raise UserError("This machine's history has no step of time.")
    by_ends: dict[tuple[str, str], list[Step]] = defaultdict(list)
    for step in random.Random(seed).sample(listed, min(count, len(listed))):
        by_ends[step.before.name, step.after.name].append(step)
    stacks = {}
    for ends, drawn in by_ends.items():
        stacks[ends] = [runtime.stack_of(root, end.id) for end in (drawn[0].before, drawn[0].after)]
    pinned = runtime.stack_of(root, releases.load(root).pinned.id)
    room = batches.Room(itertools.chain(*stacks.values()), pinned)

    answers: Counter[str] = Counter()
    for ends, drawn in by_ends.items():
        room.clear_for(stacks[ends])
        checked = _checked_afresh(root, ends, drawn)
        for step in drawn:
            fresh = checked[step.series.name]
            answer = _answer(step.judged.verdict, Verdict(fresh["verdict"]))
            answers[answer] += 1
            ratios = f"{step.judged.ratio:.2f}, now {fresh['ratio'] or math.nan:.2f}"
            print(f"{answer:10} {ratios}  {' to '.join(ends)}  {step.series.name}", flush=True)
    print(f"Of {answers.total()} drawn from {len(listed)}: {dict(answers)}")


def _answer(listed: Verdict, fresh: Verdict) -> str:
    if fresh in (Verdict.INCONCLUSIVE, Verdict.NOT_COMPARABLE):
        return "unsettled"
    return "confirmed" if fresh is listed else "refuted"


def _steps_of_time(root: Path) -> list[Step]:
    results = project.results_dir(root)
    known = store.definitions(results)
    own = history.all_points(results, hardware.detect().name)
    place_of = axes.by_history(root, releases.load(root))
    found = steps.find(series.collect(own, place_of, known), Thresholds())
    return [step for step in found if step.series.unit == "seconds" and step.judged.ratio]


def _checked_afresh(root: Path, ends: tuple[str, str], drawn: list[Step]) -> dict[str, Any]:
    """The cases of `check --json` by their names. It goes by its own rounds alone."""
    chosen = [f"--bench={next_steps.pattern_of(step)}" for step in drawn]
    options = ["--no-save", "--json", "--preset=full", f"--budget={_SECONDS_A_STEP * len(drawn)}"]
    command = [programs.installed("kernelwatch"), "check", *ends, *chosen, *options]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if not done.stdout:
        raise UserError(done.stderr.strip())
    cases = json.loads(done.stdout)["cases"]
    return {points.case_name(case["benchmark"], tuple(case["params"])): case for case in cases}
