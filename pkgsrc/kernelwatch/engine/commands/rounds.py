"""One round: a start of each side, and the turns in which they take the same steps.

A shared machine's speed changes within a second, so turns are short. The first side leads, unless
it has not survived beside the others.

A check compares each side with the first, and ends a round when its budget or that side ends. In a
history and in `tune` the sides are *equals*: each goes to the round's goal, whatever becomes of the
others.
"""

from __future__ import annotations

import dataclasses
import math
import re
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum

from kernelwatch.containment.sandbox import Sandbox
from kernelwatch.engine.commands import profiles
from kernelwatch.engine.commands.launches import has_compiled_since
from kernelwatch.engine.commands.runs import EARLY_STEPS, CommandRun, Launch, finish_turns
from kernelwatch.measure import settings
from kernelwatch.results.traces import Ending, EndKind, Round, Trace
from kernelwatch.watcher.messages import NEVER, WARM_UP, Setup, StepKind

FEW_STEPS = 20  # whose turns give enough readings of memory to tell a leak
_TURN_SECONDS = 0.1
# What is queued on a GPU is awaited at each turn's end, and a worker's wait goes on in a pause.
_LONG_TURN_SECONDS = 0.3
_MARGIN = 1.25  # on the time that a turn is expected to take, lest the budget end within it
_START_SECONDS = 900.0
_LEAST_PATIENCE_SECONDS = 10.0  # with a later side, for what the first one has done
_ALONE_SECONDS = 3.0  # for which the first side goes on after the others' end
_CROWDING = re.compile(
    r"out of memory|OutOfMemory|ALLOC_FAILED|MemoryError|can't allocate memory|NOT_INITIALIZED"
    r"|busy or unavailable|address already in use|EADDRINUSE|Could not set lock",
    re.IGNORECASE,
)


class Togetherness(Enum):
    """How much of a round the sides spend together."""

    START_TOGETHER = "start together"
    START_IN_TURN = "start in turn"  # which takes longer, and times the start-up
    APART = "apart"  # each ends before the next starts


@dataclass(frozen=True)
class Goal:
    position: int = NEVER
    kind: StepKind = StepKind.NONE  # by which the position is counted; lower ones come before it
    is_enough: Callable[[], bool] = lambda: False  # asked after each turn
    profiles: bool = False  # then the round cannot go on afterwards
    # A side whose steps have taken this long goes no further, once it has a few.
    most_seconds: float = math.inf
    most_seconds_of_lower_kinds: float = math.inf
    waypoint: int = 0  # a position at which a turn ends, so that the clock is read there

    def is_reached_by(self, run: CommandRun) -> bool:
        seconds = run.trace.seconds_between(WARM_UP, run.steps) if run.steps >= FEW_STEPS else 0
        if run.trace.kind < self.kind:
            return seconds > self.most_seconds_of_lower_kinds
        return run.steps >= self.position or seconds > self.most_seconds


class Crowded(Exception):
    """A side has failed in a way that the others may have caused, as by filling the GPU."""


class KindsDiffer(Exception):
    """One side shows a kind of step that another lacks."""

    def __init__(self, shared: StepKind) -> None:
        self.shared = shared

    def shared_setup(self, setup: Setup) -> Setup:
        kinds = tuple(kind for kind in setup.kinds if kind <= self.shared)
        return dataclasses.replace(setup, kinds=kinds)


@dataclass(frozen=True)
class Stage:
    """What all rounds of a check share."""

    sandbox: Sandbox
    launches: Sequence[Launch]
    seconds_left: Callable[[], float]  # equals are not asked
    tick: Callable[[], None]  # is called a few times a second
    saves_traces: bool = False
    lengths_may_differ: bool = False  # as the user has varied something
    are_equals: bool = False
    patience: float = _START_SECONDS  # for a start, and for a turn of equals


class LiveRound:
    def __init__(
        self, stage: Stage, sides: Sequence[int], setup: Setup, togetherness: Togetherness
    ) -> None:
        """`sides` are places among the stage's launches. In a check, the first is 0."""
        self._stage, self._setup, self._togetherness = stage, setup, togetherness
        self.traces = {side: Trace() for side in sides}
        self.was_crowded = False  # at its start, so that it went on apart
        self.can_go_on = True
        self.can_be_profiled = True  # it is paused between two turns
        self._is_start_timed = (
            togetherness is not Togetherness.START_TOGETHER and not setup.records_draws
        )
        self._starts: list[float] = []
        self._runs: dict[int, CommandRun] = {}
        self._finished_step_seconds = 0.0
        self._stepping_since: float | None = None

    def between(self, before: int, after: int) -> Round:
        return Round(self.traces[before], self.traces[after], self._is_start_timed)

    @property
    def kind(self) -> StepKind:
        return min(trace.kind for trace in self._sound_traces())

    @property
    def reach(self) -> int:
        """The last position at which some side can be compared with the first."""
        return max(self.between(0, side).reach for side in self.traces if side != 0)

    @property
    def is_complete(self) -> bool:
        return all(trace.ending for trace in self.traces.values())

    @property
    def uses_gpu(self) -> bool:
        return any(trace.uses_gpu for trace in self.traces.values())

    def seconds_until(self, position: int) -> float:
        """That all sides together took after their start-up."""
        return sum(trace.seconds_between(WARM_UP, position) for trace in self.traces.values())

    @property
    def starts(self) -> list[float]:
        """The seconds of each. While one side runs apart, those of the others are foreseen."""
        return self._starts * len(self.traces) if self._leads_alone() else self._starts

    @property
    def step_seconds(self) -> float:
        """Of the wall clock, and foreseen in the same way."""
        if self._stepping_since is None:
            return self._finished_step_seconds
        running = time.monotonic() - self._stepping_since
        if self._leads_alone():
            running *= len(self.traces)
        return self._finished_step_seconds + running

    def _leads_alone(self) -> bool:
        return self._togetherness is Togetherness.APART and len(self._runs) == 1

    def _sound_traces(self) -> list[Trace]:
        """Of the sides that have not failed, or else of all."""
        traces = list(self.traces.values())
        return [trace for trace in traces if not _has_failed(trace)] or traces

    def play(self, goal: Goal) -> None:
        if not self._runs:
            self._start_round()
        if self._togetherness is Togetherness.APART:
            self._play_apart(goal)
        else:
            self._take_turns(list(self._runs.values()), goal)
        if goal.profiles or self.is_complete:
            self.can_go_on = self.can_be_profiled = False

    def close(self) -> None:
        self.can_go_on = self.can_be_profiled = False
        _close_all(list(self._runs.values()))

    def _start_round(self) -> None:
        sides = list(self.traces)
        match self._togetherness:
            case Togetherness.START_TOGETHER:
                self._start(sides)
            case Togetherness.START_IN_TURN:
                for side in sides:
                    self._start([side])
            case Togetherness.APART:
                self._start(sides[:1])
        survivors = [side for side, run in self._runs.items() if run.is_alive]
        if survivors and _are_crowded(list(self._runs.values())):
            self._go_on_apart(survivors[0])

    def _go_on_apart(self, survivor: int) -> None:
        """Its start is not lost: it leads, and the others follow it one by one."""
        self.was_crowded, self._togetherness = True, Togetherness.APART
        self._is_start_timed = False
        others = [side for side in self._runs if side != survivor]
        _close_all([self._runs.pop(side) for side in others])
        self.traces.update({side: Trace() for side in others})

    def _play_apart(self, goal: Goal) -> None:
        (leader,) = self._runs.values()
        self._take_turns([leader], goal)
        self.close()
        position = NEVER if leader.trace.ending else leader.trace.steps
        following = Goal(position, leader.trace.kind, profiles=goal.profiles)
        if self._stage.are_equals:
            following = goal
        for side in [side for side in self.traces if side not in self._runs]:
            self._take_turns(self._start([side]), following)
            self.close()
        self._require_one_kind()

    def _start(self, sides: Sequence[int]) -> list[CommandRun]:
        began = time.monotonic()
        for side in sides:
            run = CommandRun(self._stage.sandbox, self._stage.launches[side], self._setup)
            self._runs[side], self.traces[side] = run, run.trace
        runs = [self._runs[side] for side in sides]
        limit = settings.time_limit(self._stage.patience)
        for run in finish_turns(runs, limit, self._stage.tick):
            run.give_up(limit)
        self._starts.append(time.monotonic() - began)
        return runs

    def _take_turns(self, runs: Sequence[CommandRun], goal: Goal) -> None:
        self._stepping_since, self.can_be_profiled = time.monotonic(), True
        try:
            self._align_kinds(runs)
            _require_room(runs)
            while self._has_further_to_go(runs, goal):
                if not self._take_turn(runs, goal):
                    self.can_go_on = False
                    break
                _require_room(runs)
                if goal.is_enough():
                    break
        finally:
            self._finished_step_seconds += time.monotonic() - (self._stepping_since or 0)
            self._stepping_since = None
        if goal.profiles and self.can_be_profiled:
            profiles.profile_in_turns(runs, self._stage.tick, saves_traces=self._stage.saves_traces)

    def _has_further_to_go(self, runs: Sequence[CommandRun], goal: Goal) -> bool:
        """`runs` are those that take turns now: all sides, or one that runs apart."""
        alive = [run for run in runs if run.is_alive]
        if self._stage.are_equals:
            return not all(goal.is_reached_by(run) for run in alive)
        first, *later = self.traces.values()
        sound = [trace for trace in later if not _has_failed(trace)]
        if not alive or (len(runs) > 1 and (_has_failed(first) or not sound)):
            return False
        if first.ending:
            return True  # the others' ends are near
        if all(trace.ending for trace in later):
            # Where that is no fault, the first side's whole time is wanted. Else it goes on only to
            # tell how much further it gets.
            last_step = max(trace.steps for trace in later)
            is_near = first.seconds_between(last_step, first.steps) < _ALONE_SECONDS
            return is_near or self._stage.lengths_may_differ
        return not all(goal.is_reached_by(run) for run in alive)

    def _take_turn(self, runs: Sequence[CommandRun], goal: Goal) -> bool:
        """Return False if the budget has ended it."""
        going = [run for run in runs if run.is_alive]
        if self._stage.are_equals:
            going = [run for run in going if not goal.is_reached_by(run)]
        leader, kind = going[0], going[0].trace.kind
        target = leader.steps + _steps_of_turn(going)
        if kind >= goal.kind and leader.steps < goal.position:
            target = min(target, goal.position)
        if leader.steps < goal.waypoint:
            target = min(target, goal.waypoint)
        if self._stage.are_equals:
            self._advance_each(going, target)
        elif not self._advance_within_budget(going, target, goal):
            return False
        self._align_kinds(runs)
        if leader.trace.kind != kind:  # so all until now was start-up
            self._count_as_start_up()
        self._stage.tick()
        return True

    def _count_as_start_up(self) -> None:
        now = time.monotonic()
        self._starts[-1] += now - (self._stepping_since or now)
        self._stepping_since = now
        if self._togetherness is not Togetherness.APART:  # where those seconds are another side's
            self._starts[-1] += self._finished_step_seconds
            self._finished_step_seconds = 0.0

    def _advance_each(self, runs: Sequence[CommandRun], target: int) -> None:
        patience = settings.time_limit(self._stage.patience)
        for run in runs:
            if not self._advance(run, target, patience):
                run.give_up(patience)

    def _advance_within_budget(self, runs: Sequence[CommandRun], target: int, goal: Goal) -> bool:
        leader, *followers = runs
        left = self._stage.seconds_left()
        longest_wait = settings.time_limit(_START_SECONDS)  # for a turn, where no budget ends it
        limit = left / len(runs)
        if leader.may_be_starting and (left > 0 or leader.trace.kind < goal.kind):
            limit = max(limit, longest_wait)
        if limit < _MARGIN * (target - leader.steps) * _recent_step_seconds(leader.trace):
            return False
        began = time.monotonic()
        if not self._advance(leader, target, longest_wait if math.isinf(left) else limit):
            if math.isinf(left):
                leader.give_up(longest_wait)
            self.can_be_profiled = False
            return False
        for follower in followers:
            took = time.monotonic() - began
            left = min(self._stage.seconds_left(), longest_wait)
            patience = max(left, _LEAST_PATIENCE_SECONDS, 10 * took)
            follower.begin_turn(target)
            if not self._finishes_turn(follower, patience, while_compiling=longest_wait):
                follower.give_up(patience)
        return True

    def _advance(self, run: CommandRun, target: int, seconds: float) -> bool:
        run.begin_turn(target)
        return self._finishes_turn(run, seconds)

    def _finishes_turn(self, run: CommandRun, seconds: float, while_compiling: float = 0) -> bool:
        """A side whose compiler goes on storing kernels has not stalled, and gets that long."""
        launch = next(self._stage.launches[side] for side, one in self._runs.items() if one is run)
        deadline = time.monotonic() + while_compiling
        while True:
            waiting_since = time.time()
            if not finish_turns([run], seconds, self._stage.tick):
                return True
            if time.monotonic() > deadline or not has_compiled_since(launch, waiting_since):
                break
        if run.is_exiting and not finish_turns([run], _LEAST_PATIENCE_SECONDS, self._stage.tick):
            return True
        run.end_turn()
        return False

    def _align_kinds(self, runs: Sequence[CommandRun]) -> None:
        """One side may need a few more backward passes before its optimizer's first step."""
        models = [run for run in runs if run.is_alive] if self._stage.are_equals else runs
        for run in runs:
            if run.is_alive and any(other.trace.kind > run.trace.kind for other in models):
                further = 2 * run.steps + 4 * EARLY_STEPS
                self._advance(run, further, settings.time_limit(_START_SECONDS))
        if len(runs) > 1:
            self._require_one_kind()

    def _require_one_kind(self) -> None:
        if self._stage.are_equals:  # one that has ended must not decide what the others' steps are
            kinds = {trace.kind for trace in self.traces.values() if not trace.ending}
        else:
            kinds = {trace.kind for trace in self.traces.values() if not _has_failed(trace)}
        kinds.discard(StepKind.NONE)
        if len(kinds) > 1:
            raise KindsDiffer(min(kinds))


def _close_all(runs: Sequence[CommandRun]) -> None:
    for run in runs:
        run.begin_to_close()  # a GPU's process takes a while to go, so they go side by side
    for run in runs:
        run.close()


def _has_failed(trace: Trace) -> bool:
    return trace.ending is not None and not trace.ending.is_clean


def _require_room(runs: Sequence[CommandRun]) -> None:
    if _are_crowded(runs):
        raise Crowded


def _are_crowded(runs: Sequence[CommandRun]) -> bool:
    endings = [run.trace.ending for run in runs if run.trace.ending]
    return len(runs) > 1 and any(map(_may_be_from_crowding, endings))


def _steps_of_turn(runs: Sequence[CommandRun]) -> int:
    """The first turns are short, so that even a short run has many readings of its memory."""
    is_long = any(run.has_workers or run.trace.uses_gpu for run in runs)
    seconds = _LONG_TURN_SECONDS if is_long else _TURN_SECONDS
    fitting = seconds / max(_recent_step_seconds(run.trace) for run in runs)
    return max(min(round(fitting), runs[0].steps // 3), 1)


def _recent_step_seconds(trace: Trace) -> float:
    """Tiny, but never 0, until a step has been timed, since the first ones may take any time."""
    start = min(max(WARM_UP, trace.steps // 2), trace.steps)
    return trace.seconds_between(start, trace.steps) / max(trace.steps - start, 1)


def _may_be_from_crowding(ending: Ending) -> bool:
    if ending.is_clean or ending.kind is EndKind.STALLED:
        return False
    was_killed = ending.status in (-signal.SIGKILL, 128 + signal.SIGKILL)
    said_so = _CROWDING.search(ending.exception + ending.last_output)
    return ending.kind is EndKind.OUT_OF_MEMORY or was_killed or bool(said_so)
