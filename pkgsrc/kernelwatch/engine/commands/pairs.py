"""One round: a start of each side, and the turns in which they take the same steps.

A shared machine's speed changes within a second, so turns are short. The earlier side always leads.
"""

from __future__ import annotations

import math
import re
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum

from kernelwatch.containment.sandbox import Sandbox
from kernelwatch.engine.commands.runs import EARLY_STEPS, CommandRun, Launch, finish_turns
from kernelwatch.measure import settings
from kernelwatch.results.traces import Ending, EndKind, Round, Trace
from kernelwatch.watcher.messages import NEVER, WARM_UP, Profiling, Setup, StepKind

_TURN_SECONDS = 0.1
# What is queued on a GPU is awaited at each turn's end, and a worker's wait goes on in a pause.
_LONG_TURN_SECONDS = 0.3
_MARGIN = 1.25  # on the time that a turn is expected to take, lest the budget end within it
_START_SECONDS = 900.0
_LEAST_PATIENCE_SECONDS = 10.0  # with the later side, for what the earlier one has done
_ALONE_SECONDS = 3.0  # for which the earlier side goes on after the later one's end
_PROFILES, _PROFILE_SECONDS, _MOST_PROFILED_STEPS = 3, 0.005, 10
_CROWDING = re.compile(
    r"out of memory|OutOfMemory|ALLOC_FAILED|MemoryError|can't allocate memory|NOT_INITIALIZED"
    r"|busy or unavailable|address already in use|EADDRINUSE|Could not set lock",
    re.IGNORECASE,
)


class Togetherness(Enum):
    """How much of a round the two sides spend together."""

    START_TOGETHER = "start together"
    START_IN_TURN = "start in turn"  # which takes longer, and times the start-up
    APART = "apart"  # one ends before the other starts


@dataclass(frozen=True)
class Goal:
    position: int = NEVER
    kind: StepKind = StepKind.NONE  # by which the position is counted; lower ones come before it
    is_enough: Callable[[], bool] = lambda: False  # asked after each turn
    profiles: bool = False  # then the round cannot go on afterwards

    def is_reached_by(self, run: CommandRun) -> bool:
        return run.trace.kind >= self.kind and run.steps >= self.position


class Crowded(Exception):
    """A side has failed in a way that the other one may have caused, as by filling the GPU."""


class KindsDiffer(Exception):
    """One side shows a kind of step that the other lacks."""

    def __init__(self, shared: StepKind) -> None:
        self.shared = shared


@dataclass(frozen=True)
class Stage:
    """What all rounds of a check share."""

    sandbox: Sandbox
    launches: tuple[Launch, Launch]
    seconds_left: Callable[[], float]
    tick: Callable[[], None]  # is called a few times a second
    saves_traces: bool = False


class Pair:
    def __init__(self, stage: Stage, setup: Setup, company: Togetherness) -> None:
        self._stage, self._setup, self._company = stage, setup, company
        is_start_timed = company is not Togetherness.START_TOGETHER and not setup.records_draws
        self.round = Round(Trace(), Trace(), is_start_timed)
        self.was_crowded = False  # at its start, so that it went on apart
        self.can_go_on = True
        self.can_be_profiled = True  # it is paused between two turns
        self._starts: list[float] = []
        self._runs: list[CommandRun] = []
        self._finished_step_seconds = 0.0
        self._stepping_since: float | None = None

    @property
    def starts(self) -> list[float]:
        """The seconds of each. While one side runs apart, the other's are foreseen."""
        return self._starts * 2 if self._leads_alone() else self._starts

    @property
    def step_seconds(self) -> float:
        """Of the wall clock, and foreseen in the same way."""
        if self._stepping_since is None:
            return self._finished_step_seconds
        running = time.monotonic() - self._stepping_since
        return self._finished_step_seconds + running * (2 if self._leads_alone() else 1)

    def _leads_alone(self) -> bool:
        return self._company is Togetherness.APART and len(self._runs) == 1

    def play(self, goal: Goal) -> None:
        if not self._runs:
            self._start_round()
        if self._company is Togetherness.APART:
            self._play_apart(goal)
        else:
            self._take_turns(self._runs, goal)
        if goal.profiles or self.round.is_complete:
            self.can_go_on = self.can_be_profiled = False

    def close(self) -> None:
        self.can_go_on = self.can_be_profiled = False
        for run in self._runs:
            run.begin_to_close()  # a GPU's process takes a while to go, so they go side by side
        for run in self._runs:
            run.close()

    def _start_round(self) -> None:
        """If only one side survives beside the other, it goes on, and the other follows apart."""
        if self._company is Togetherness.START_TOGETHER:
            self._start([0, 1])
        else:
            self._start([0])
        if self._company is Togetherness.START_IN_TURN:
            self._start([1])
        survivors = [run for run in self._runs if run.is_alive]
        endings = [run.trace.ending for run in self._runs if run.trace.ending]
        if len(survivors) == 1 and any(map(_may_be_from_crowding, endings)):
            self.was_crowded, self._company, self._runs = True, Togetherness.APART, survivors
            self.round.is_start_timed = False
            self._set_trace(self._side_without(survivors[0]), Trace())

    def _play_apart(self, goal: Goal) -> None:
        (first,) = self._runs
        self._take_turns([first], goal)
        self.close()
        position = NEVER if first.trace.ending else first.trace.steps
        second = self._start([self._side_without(first)])
        self._take_turns(second, Goal(position, first.trace.kind, profiles=goal.profiles))
        self.close()
        self._require_one_kind()

    def _side_without(self, run: CommandRun) -> int:
        return 1 if run.trace is self.round.before else 0

    def _set_trace(self, side: int, trace: Trace) -> None:
        if side == 0:
            self.round.before = trace
        else:
            self.round.after = trace

    def _start(self, sides: Sequence[int]) -> list[CommandRun]:
        began, runs = time.monotonic(), []
        for side in sides:
            run = CommandRun(self._stage.sandbox, self._stage.launches[side], self._setup)
            self._runs.append(run)
            runs.append(run)
            self._set_trace(side, run.trace)
        limit = settings.time_limit(_START_SECONDS)
        for run in finish_turns(runs, limit, self._stage.tick):
            run.give_up(limit)
        self._starts.append(time.monotonic() - began)
        return runs

    def _take_turns(self, runs: Sequence[CommandRun], goal: Goal) -> None:
        self._stepping_since, self.can_be_profiled = time.monotonic(), True
        try:
            self._align_kinds(runs)
            while self._has_further_to_go(runs, goal):
                if not self._take_turn(runs, goal):
                    self.can_go_on = False
                    break
                if goal.is_enough():
                    break
        finally:
            self._finished_step_seconds += time.monotonic() - (self._stepping_since or 0)
            self._stepping_since = None
        if goal.profiles and self.can_be_profiled:
            self._profile(runs)

    def _has_further_to_go(self, runs: Sequence[CommandRun], goal: Goal) -> bool:
        endings = [run.trace.ending for run in runs if run.trace.ending]
        if self._company is not Togetherness.APART and any(map(_may_be_from_crowding, endings)):
            raise Crowded
        alive = [run for run in runs if run.is_alive]
        if not alive or not all(ending.is_clean for ending in endings):
            return False
        before, after = self.round.sides
        if after.ending:  # only to tell how much further the earlier side goes
            return before.seconds_between(after.steps, before.steps) < _ALONE_SECONDS
        return bool(before.ending) or not all(goal.is_reached_by(run) for run in alive)

    def _take_turn(self, runs: Sequence[CommandRun], goal: Goal) -> bool:
        """Return False if the budget has ended it."""
        leader, *followers = alive = [run for run in runs if run.is_alive]
        kind, left = leader.trace.kind, self._stage.seconds_left()
        target = leader.steps + _steps_of_turn(alive)
        if kind >= goal.kind and leader.steps < goal.position:
            target = min(target, goal.position)
        limit = left / len(alive)
        if leader.may_be_starting and (left > 0 or kind < goal.kind):
            limit = max(limit, settings.time_limit(_START_SECONDS))
        if limit < _MARGIN * (target - leader.steps) * _recent_step_seconds(leader.trace):
            return False
        began = time.monotonic()
        if not self._advance(leader, target, limit):
            self.can_be_profiled = False
            return False
        for follower in followers:
            took = time.monotonic() - began
            patience = max(self._stage.seconds_left(), _LEAST_PATIENCE_SECONDS, 10 * took)
            if not self._advance(follower, target, patience):
                follower.give_up(patience)
        self._align_kinds(runs)
        if leader.trace.kind != kind:  # so all until now was start-up
            self._starts[-1] += self.step_seconds
            self._finished_step_seconds, self._stepping_since = 0.0, time.monotonic()
        self._stage.tick()
        return True

    def _advance(self, run: CommandRun, target: int, seconds: float) -> bool:
        run.begin_turn(target)
        if not finish_turns([run], seconds, self._stage.tick):
            return True
        if run.is_exiting and not finish_turns([run], _LEAST_PATIENCE_SECONDS, self._stage.tick):
            return True
        run.end_turn()
        return False

    def _align_kinds(self, runs: Sequence[CommandRun]) -> None:
        """One side may need a few more backward passes before its optimizer's first step."""
        lower = min(runs, key=lambda run: run.trace.kind)
        if lower.is_alive and any(run.trace.kind > lower.trace.kind for run in runs):
            further = 2 * lower.steps + 4 * EARLY_STEPS
            self._advance(lower, further, settings.time_limit(_START_SECONDS))
        if len(runs) > 1:
            self._require_one_kind()

    def _require_one_kind(self) -> None:
        has_failed = any(one.ending and not one.ending.is_clean for one in self.round.sides)
        if self.round.before.kind != self.round.after.kind and self.round.kind and not has_failed:
            raise KindsDiffer(self.round.kind)

    def _profile(self, runs: Sequence[CommandRun]) -> None:
        step = max(run.trace.seconds_between(run.steps - 1, run.steps) for run in runs)
        steps = min(math.ceil(_PROFILE_SECONDS / step), _MOST_PROFILED_STEPS)
        kinds = [Profiling.OPERATORS] * (_PROFILES if step < 1 else 1)
        for number, profiling in enumerate([*kinds, Profiling.LINES]):
            saves_trace = self._stage.saves_traces and number == 0
            for run in runs:
                if run.is_alive:
                    run.begin_turn(run.steps + steps, profiling, saves_trace=saves_trace)
                    patience = 3 * _LEAST_PATIENCE_SECONDS + 10 * step
                    if finish_turns([run], patience, self._stage.tick):
                        run.close()


def _steps_of_turn(runs: Sequence[CommandRun]) -> int:
    """The first turns are short, so that even a short run has many readings of its memory."""
    is_long = any(run.has_workers or run.trace.uses_gpu for run in runs)
    seconds = _LONG_TURN_SECONDS if is_long else _TURN_SECONDS
    fitting = seconds / max(_recent_step_seconds(run.trace) for run in runs)
    return max(min(round(fitting), runs[0].steps // 3), 1)


def _recent_step_seconds(trace: Trace) -> float:
    """Nearly 0 until a step has been timed, since the first ones may take any time."""
    start = min(max(WARM_UP, trace.steps // 2), trace.steps)
    return trace.seconds_between(start, trace.steps) / max(trace.steps - start, 1)


def _may_be_from_crowding(ending: Ending) -> bool:
    if ending.is_clean or ending.kind is EndKind.STALLED:
        return False
    was_killed = ending.status in (-signal.SIGKILL, 128 + signal.SIGKILL)
    said_so = _CROWDING.search(ending.exception + ending.last_output)
    return ending.kind is EndKind.OUT_OF_MEMORY or was_killed or bool(said_so)
