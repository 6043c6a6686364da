"""Whether fresh checks find the changes that this machine's history lists, of any kind.

Each is measured and judged as by `kernelwatch check --no-save`, and so by its new rounds alone. The
checks run in this process, which discovers the benchmarks only once for all of them.
"""

from __future__ import annotations

import dataclasses
import itertools
import os
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.analysis import history, series, steps
from kernelwatch.analysis.steps import Step
from kernelwatch.asv_plugin.history import AsvProject
from kernelwatch.cli import project
from kernelwatch.engine import batches, passes
from kernelwatch.engine.cases import Case
from kernelwatch.environments import runtime
from kernelwatch.errors import UserError
from kernelwatch.jobs import check_results
from kernelwatch.jobs.check_rings import CheckRings
from kernelwatch.measure import hardware
from kernelwatch.project import releases
from kernelwatch.reporting import next_steps
from kernelwatch.results import axes, machines, points, runs, selections, store
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.verdicts import Comparison, Verdict
from kernelwatch.system import machine_lock

_SECONDS_A_STEP = 5  # at most, apart from the rounds that every check takes


def listed(root: Path, patterns: Sequence[str], *, only_worse: bool) -> list[Step]:
    """A case that breaks takes all of its metrics with it, and counts once."""
    results = project.results_dir(root)
    own = history.all_points(results, hardware.detect().name)
    place_of = axes.by_history(root, releases.load(root))
    chosen = []
    for one in series.collect(own, place_of, store.definitions(results)):
        if not patterns or selections.matches(patterns, one.name):
            chosen.append(one)
    found = {}
    for step in steps.find(chosen, Thresholds()):
        if only_worse and not step.judged.verdict.is_worse:
            continue
        owner = step.series.benchmark
        if step.judged.verdict in (Verdict.BROKEN, Verdict.FIXED):
            owner = points.suite_of(owner)
        found[owner, step.series.params, step.before.id, step.after.id] = step
    return list(found.values())


def check_some(root: Path, among: Sequence[Step], count: int, seed: int) -> None:
    if not among:
        raise UserError("This machine's history lists no change of those cases.")
    drawn = random.Random(seed).sample(among, min(count, len(among)))
    by_ends: dict[tuple[str, str], list[Step]] = defaultdict(list)
    for step in drawn:
        by_ends[step.before.id, step.after.id].append(step)
    stacks = {ends: [runtime.stack_of(root, end) for end in ends] for ends in by_ends}
    pinned = releases.load(root).pinned.id
    room = batches.Room(itertools.chain(*stacks.values()), runtime.stack_of(root, pinned))

    os.environ["KERNELWATCH_PRESET"] = "full"
    asv = AsvProject(root)
    answers: Counter[str] = Counter()
    with machine_lock.machine():
        cases = asv.cases([pinned], [next_steps.pattern_of(step) for step in drawn])
        for ends, its_steps in by_ends.items():
            room.clear_for(stacks[ends])
            checked = _checked_afresh(asv, ends, _cases_for(its_steps, cases))
            for step in its_steps:
                fresh = checked[step.series.name]
                answer = _answer(step.judged.verdict, fresh.verdict)
                answers[answer] += 1
                print(_line(answer, step, fresh), flush=True)
    print(f"Of {answers.total()} drawn from {len(among)}: {dict(answers)}")


def _cases_for(drawn: Sequence[Step], cases: Sequence[Case]) -> list[Case]:
    """Each with only the metrics that were drawn."""
    wanted = {(step.series.benchmark, step.series.params) for step in drawn}
    found = []
    for case in cases:
        if targets := [one for one in case.targets if (one.benchmark, case.params) in wanted]:
            found.append(dataclasses.replace(case, targets=tuple(targets)))
    return found


def _checked_afresh(
    asv: AsvProject, ends: tuple[str, str], cases: Sequence[Case]
) -> dict[str, Comparison]:
    """By the names of the cases."""
    sides = [dataclasses.replace(asv.side(end), name=end, library=None) for end in ends]
    budget, thresholds = _SECONDS_A_STEP * len(cases), Thresholds()
    with passes.opened() as opened:
        rings = CheckRings(opened, sides, cases, thresholds, budget, is_one_stack=False)
        rings.measure("", lambda *_: None)
    setup = asv.setup(machines.describe())
    run = runs.Run(runs.CHECK, runs.now(), setup, {}, tuple(rings.rings()))
    rows = check_results.verdicts(rings.schedule, [run], ends, ends, thresholds)
    return {row.name: row for row in rows}


def _answer(was_listed: Verdict, fresh: Verdict) -> str:
    if fresh in (Verdict.INCONCLUSIVE, Verdict.NOT_COMPARABLE):
        return "unsettled"
    return "confirmed" if fresh is was_listed else "refuted"


def _line(answer: str, step: Step, fresh: Comparison) -> str:
    was = _figure(step.judged.verdict.word(step.series.unit), step.judged.ratio)
    ends = f"{runs.short(step.before.name)} to {runs.short(step.after.name)}"
    return f"{answer:10} {was}, now {_figure(fresh.word, fresh.ratio)}  {ends}  {step.series.name}"


def _figure(word: str, ratio: float | None) -> str:
    return word if ratio is None else f"{word} {ratio:.2f}"
