"""The rounds of a command that a history follows, recorded like those of any other case.

Each round starts the sides afresh, and they take turns over the same steps. The readings go into a
`CaseProgress`. So the criteria of `needs.py` say which sides need another round, `baselines.py`
adds a baseline where the configured one cannot run, and the rings are stored like all others.
"""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kernelwatch.analysis.commands.findings import FEWEST_STEPS
from kernelwatch.containment.sandbox import Sandbox
from kernelwatch.engine.baselines import Baselines
from kernelwatch.engine.case_progress import CaseProgress, RoundReadings
from kernelwatch.engine.cases import Side, Target
from kernelwatch.engine.commands import conditions, extents, readings, safeguards
from kernelwatch.engine.commands.budgets import USUAL_BUDGET, USUAL_GPU_BUDGET
from kernelwatch.engine.commands.conditions import Provenance
from kernelwatch.engine.commands.extents import Extent
from kernelwatch.engine.commands.launches import PreparedSide
from kernelwatch.engine.commands.rounds import (
    Crowded,
    Goal,
    KindsDiffer,
    LiveRound,
    Stage,
    Togetherness,
)
from kernelwatch.engine.needs import Need, RoundPlan, Stored, usual_criterion
from kernelwatch.errors import UserError
from kernelwatch.measure import hardware
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.project.command_entries import CommandEntry
from kernelwatch.results.runs import Ring
from kernelwatch.results.traces import EndKind, Trace
from kernelwatch.watcher.messages import NEVER, Setup, StepKind

_FURTHER_ROUNDS = 3  # beyond the most of the plan, to confirm a change
_SHARE_OF_A_ROUND = 1 / 5  # of the budget
_STEP_KINDS = (StepKind.MODULE, StepKind.BACKWARD, StepKind.OPTIMIZER)
_OUTCOMES = {
    EndKind.EXITED: Outcome.CRASHED,
    EndKind.OUT_OF_MEMORY: Outcome.OUT_OF_MEMORY,
    EndKind.STALLED: Outcome.TIMED_OUT,
}


@dataclass(frozen=True)
class FollowedSide:
    prepared: PreparedSide
    tree: str  # identifies the tracked files that it sees
    has_own_python: bool  # a commit in the user's environment, which may change at any time


@dataclass(frozen=True)
class Following:
    """What the rounds need of the command and of its history."""

    entry: CommandEntry
    sandbox: Sandbox
    users_folders: tuple[str, ...]
    prepare: Callable[[Side], FollowedSide]
    reason_for: Callable[[Trace], str]  # why a start has failed, fit to be published
    output_of: Callable[[Trace], str]  # the same at length, for the terminal
    tell: Callable[[int, int], None]  # the round, and its steps so far
    plan: RoundPlan
    stored: Stored
    baselines: Baselines | None = None


class FollowedCommand:
    def __init__(
        self, progress: CaseProgress, following: Following, stored_rings: Sequence[Ring]
    ) -> None:
        """`progress` has the points that are wanted, and is sound after an interruption too.

        `stored_rings` are those of all the command's metrics, the oldest first.
        """
        self._progress, self._following = progress, following
        usual = USUAL_GPU_BUDGET if hardware.detect().gpu else USUAL_BUDGET
        self._budget = following.entry.budget or usual / 2  # of each side
        seconds = self._budget / max(len(progress.targets_in_turns), 1)
        self._plan = dataclasses.replace(following.plan, seconds=seconds)
        self._criterion = usual_criterion(self._plan, following.stored)
        self._setup = Setup(following.users_folders, _STEP_KINDS)
        self._sides: dict[Side, FollowedSide] = {}
        self._stored_rings = stored_rings
        self._extent = conditions.stored_extent(self._stored_rings)
        self._is_extent_settled = False
        self._label = ""  # of the user's environment
        self._rounds = 0
        self._are_apart = False
        self._began, self._began_by_date = time.monotonic(), time.time()

    def run(self) -> None:
        baselines = None if self._plan.quick else self._following.baselines
        progress = self._progress
        if baselines:
            progress.wanted[baselines.configured] = tuple(progress.targets_in_turns)
        sides = [side for side, targets in progress.wanted.items() if targets]
        while sides:
            self._take_round(sides)
            if baselines:
                baselines.join(progress, self._following.stored, self._plan.fewest)
            sides = self._sides_needing_a_round()

    # What to measure next.

    def _sides_needing_a_round(self) -> list[Side]:
        progress = self._progress
        if self._rounds > self._plan.most + _FURTHER_ROUNDS:
            return []
        for target in progress.targets:
            progress.sightings.update(self._criterion.need(progress, target).unconfirmed)
        progress.worker_generation += 1  # every round has fresh processes
        needed: set[Side] = set()
        for target in progress.targets:
            need = self._criterion.need(progress, target)
            if self._is_worth_a_round(need, target):
                needed |= need.sides
        return [side for side in progress.wanted if side in needed]

    def _is_worth_a_round(self, need: Need, target: Target) -> bool:
        if target.metric.is_first_call:
            return need.is_owed  # it is one sample a process, and would take all the time
        if need.is_owed or not self._plan.budget:
            return True
        return need.is_urgent and time.monotonic() < self._began + self._plan.budget

    # One round.

    def _take_round(self, sides: Sequence[Side]) -> None:
        began = time.monotonic()
        new = [side for side in sides if side not in self._sides]
        for side in new:
            self._sides[side] = self._following.prepare(side)
        lacking = [side for side in sides if self._sides[side].prepared.missing_scripts]
        started = [side for side in sides if side not in lacking]
        # A side's first start fills its caches. It is not timed, so they may start side by side.
        times_the_start = self._plan.quick or not new
        self._rounds += 1
        traces = self._play(started, times_the_start=times_the_start) if started else {}
        folders = self._following.users_folders
        if path := safeguards.file_saved_since(self._began_by_date, traces.values(), folders):
            raise UserError(f"{path} was saved while {self._following.entry.name} was measured.")

        self._settle_conditions(traces)
        failures = {side: self._lack_of_script(side) for side in lacking}
        for side, trace in traces.items():
            if failure := self._failure(side, trace):
                failures[side] = failure
        sound = {side: trace for side, trace in traces.items() if side not in failures}
        if failures:
            self._are_apart = False  # it may have been that side which left no room for the others
        self._record(sound, failures, traces, times_the_start=times_the_start)
        self._progress.last_round_seconds = time.monotonic() - began
        self._progress.seconds_in_rounds += self._progress.last_round_seconds

    def _play(self, sides: Sequence[Side], *, times_the_start: bool) -> dict[Side, Trace]:
        def tick() -> None:
            self._following.tell(self._rounds, max(trace.steps for trace in live.traces.values()))

        launches = [self._sides[side].prepared.launch() for side in sides]
        stage = Stage(self._following.sandbox, launches, lambda: math.inf, tick, are_equals=True)
        # The first of a turn may find the machine in another state, so each round has another.
        order = [(place + self._rounds) % len(sides) for place in range(len(sides))]
        while True:
            live = LiveRound(stage, order, self._setup, self._how_near(times_the_start))
            try:
                live.play(self._goal())
                self._are_apart = self._are_apart or live.was_crowded
                return {side: live.traces[place] for place, side in enumerate(sides)}
            except Crowded:
                self._are_apart = True
            except KindsDiffer as difference:
                self._setup = difference.shared_setup(self._setup)
            finally:
                live.close()

    def _how_near(self, times_the_start: bool) -> Togetherness:
        if self._are_apart:
            return Togetherness.APART
        return Togetherness.START_IN_TURN if times_the_start else Togetherness.START_TOGETHER

    def _goal(self) -> Goal:
        """Unless its steps are given, no side takes more than its whole budget in one round."""
        highest, extent = max(self._setup.kinds), self._extent
        goal = Goal(
            NEVER, highest, most_seconds=self._budget, most_seconds_of_lower_kinds=self._budget
        )
        if extent and not extent.is_whole_script:
            goal = dataclasses.replace(goal, kind=extent.kind)
        if steps := self._following.entry.steps:
            return dataclasses.replace(goal, position=steps, most_seconds=math.inf)
        if extent:
            return dataclasses.replace(goal, position=extent.position)
        return dataclasses.replace(goal, most_seconds=_SHARE_OF_A_ROUND * self._budget)

    def _settle_conditions(self, traces: Mapping[Side, Trace]) -> None:
        """By the first round in which a side works. All later rounds keep to them."""
        working = [trace for trace in traces.values() if trace.origin and not _has_crashed(trace)]
        if working and not self._is_extent_settled:
            self._is_extent_settled = True
            fitting = extents.extent_that_fits(working, _SHARE_OF_A_ROUND * self._budget)
            steps = self._following.entry.steps
            if steps and not fitting.is_whole_script:
                self._extent = Extent(fitting.kind, steps)
            elif self._extent is None or fitting.kind not in (self._extent.kind, StepKind.NONE):
                self._extent = fitting
        own = [side for side in traces if self._sides[side].has_own_python]
        if own and not self._label:
            seen = [self._provenance(side, traces[side]) for side in own]
            self._label = conditions.environment_label(seen, self._stored_rings)

    # Its readings.

    def _lack_of_script(self, side: Side) -> Reading:
        script = self._sides[side].prepared.missing_scripts[0]
        return Reading(outcome=Outcome.NOT_INSTALLED, reason=f"this commit has no {script.name}")

    def _failure(self, side: Side, trace: Trace) -> Reading | None:
        if trace.ending and _has_crashed(trace):
            self._progress.outputs[side] = self._following.output_of(trace)
            reason = self._following.reason_for(trace)
            return Reading(outcome=_OUTCOMES[trace.ending.kind], reason=reason)
        if not trace.origin:
            return Reading(outcome=Outcome.CRASHED, reason=safeguards.NO_TORCH)
        if safeguards.ran_another_python(self._sides[side].prepared, trace):
            reason = f"the command ran another Python. {safeguards.KEEP_THE_PYTHON}"
            return Reading(outcome=Outcome.CRASHED, reason=reason)
        assert self._extent
        if self._extent.is_whole_script:
            if trace.ending:
                return None
        elif trace.ending and trace.steps < min(FEWEST_STEPS, self._extent.position - 1):
            reason = f"it ends after {trace.steps} of {self._extent.in_words}"
            return Reading(outcome=Outcome.CRASHED, reason=reason)
        elif trace.kind == self._extent.kind:
            return None
        return Reading(outcome=Outcome.UNSUPPORTED, reason="its steps are not like the others'")

    def _record(
        self,
        sound: Mapping[Side, Trace],
        failures: RoundReadings,
        traces: Mapping[Side, Trace],
        *,
        times_the_start: bool,
    ) -> None:
        extent, progress = self._extent or extents.WHOLE_SCRIPT, self._progress
        others = {side: readings.other_readings(trace, extent) for side, trace in sound.items()}
        provenances = {side: self._provenance(side, trace) for side, trace in traces.items()}
        for target in progress.targets:
            if target.metric_name == readings.TIME.key:
                rings = _times(sound, extent)
            else:
                rings = [{side: found[target.metric_name] for side, found in others.items()}]
            first, *further = rings or [{}]
            for place, found in enumerate([{**first, **failures}, *further]):
                described = {
                    side: self._described(side, reading, extent, provenances.get(side, {}))
                    for side, reading in found.items()
                }
                is_of_start = target.metric.is_first_call or extent.is_whole_script
                is_sample = self._plan.quick or (is_of_start and not times_the_start)
                progress.record_readings(
                    target, described, is_sample=is_sample, is_further=place > 0
                )

    def _described(
        self, side: Side, reading: Reading, extent: Extent, provenance: Provenance
    ) -> Reading:
        label = self._label if self._sides[side].has_own_python else ""
        if side.is_baseline and label:
            # Its fingerprint must not depend on what it happened to import before it was stopped.
            provenance = {"subject": self._sides[side].tree, "environment": label}
        return dataclasses.replace(
            reading,
            variant=conditions.variant(extent, label),
            details=conditions.details(extent, label),
            provenance=provenance,
        )

    def _provenance(self, side: Side, trace: Trace) -> Provenance:
        followed = self._sides[side]
        if not trace.origin:
            return {}
        found = {**trace.origin.provenance, "subject": followed.tree}
        found.pop("blas", None)  # it is not known before a step, and would seem to explain a crash
        if followed.has_own_python:
            return {**conditions.imported_versions(followed.prepared, trace.origin), **found}
        return found


def _has_crashed(trace: Trace) -> bool:
    """Also where a shell script has gone on afterwards."""
    return trace.ending is not None and (not trace.ending.is_clean or bool(trace.ending.exception))


def _times(traces: Mapping[Side, Trace], extent: Extent) -> list[RoundReadings]:
    """One for each ring."""
    if extent.is_whole_script:
        return [{side: readings.whole_time(trace) for side, trace in traces.items()}]
    return [
        {side: readings.step_time(traces[side], shared.stretch) for side in shared.sides}
        for shared in extents.shared_stretches(traces, extent)
    ]
