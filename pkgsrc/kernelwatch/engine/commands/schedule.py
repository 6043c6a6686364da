"""How many rounds a command gets, and how far each goes.

The first round is short. A process's memory layout changes its speed, so further rounds repeat its
steps in fresh processes, for as long as the judge is in doubt. The last of them then goes on, to
the command's end or to that of the budget. If a doubt arises only there, that part is repeated.

That ends, since each pass of `run` starts one of at most 41 rounds, or takes the last one further.

All sides share each round. A side whose verdict is final, as after a crash, is not started again.
"""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelwatch.analysis.commands.measured import ROUNDS_TO_CONFIRM
from kernelwatch.analysis.commands.open_questions import OpenQuestions
from kernelwatch.containment.sandbox import Sandbox
from kernelwatch.engine.commands.budgets import ROUNDS_WITH_CHEAP_STARTS, Limits, Spending
from kernelwatch.engine.commands.launches import has_compiled_since
from kernelwatch.engine.commands.rounds import (
    Crowded,
    Goal,
    KindsDiffer,
    LiveRound,
    Stage,
    Togetherness,
)
from kernelwatch.engine.commands.runs import Launch
from kernelwatch.results.traces import Round
from kernelwatch.watcher.messages import NEVER, WARM_UP, Setup, StepKind

_FIRST_SHARE = 0.1  # of the budget, for the first round
_REPEATS_SHARE = 0.5  # after which the last round goes on, whatever is still in doubt
_MOST_ROUNDS = 40
_LOOK_SECONDS = 0.5  # between two judgements of a round that goes on
# A function's first round is long enough for a cost that comes on every 50th call.
_CALLS, _LEAST_CALL_SECONDS, _MOST_CALL_SECONDS = 100, 0.25, 3.5


@dataclass(frozen=True)
class ScheduleState:
    round: int
    steps: int  # of that round
    seconds_left: float | None  # if the command does not end first; None during the first start


RoundsBetween = Callable[[int, int], list[Round]]  # those that two sides have shared, by number
Judge = Callable[[RoundsBetween], OpenQuestions]


class CommandSchedule:
    def __init__(
        self,
        sandbox: Sandbox,
        launches: Sequence[Launch],
        setup: Setup,
        limits: Limits,
        judge: Judge,
        progress: Callable[[ScheduleState], None],
        *,
        saves_traces: bool = False,
        lengths_may_differ: bool = False,
    ) -> None:
        self._setup, self._limits, self._judge, self._progress = setup, limits, judge, progress
        self._stage = Stage(
            sandbox, launches, self._seconds_left, self._tell, saves_traces, lengths_may_differ
        )
        self._is_function = StepKind.FUNCTION in setup.kinds
        self._sides = list(range(len(launches)))  # that the next round starts
        self._rounds: list[LiveRound] = []
        self._lost_starts: list[float] = []  # the seconds of those that made no round
        self._next_look = 0.0
        self._were_crowded = False
        self._ignores_budget = False  # in a round that must reach its goal

    @property
    def are_apart(self) -> bool:
        """Whether the sides have been found not to fit beside each other."""
        return self._were_crowded or any(one.was_crowded for one in self._rounds)

    @property
    def budget(self) -> float:
        return self._spending().budget

    def rounds_between(self, before: int, after: int) -> list[Round]:
        shared = [one for one in self._rounds if {before, after} <= one.traces.keys()]
        return [one.between(before, after) for one in shared]

    def run(self) -> None:
        try:
            self._play_first()
            questions = self._ask_judge()
            if questions.open_sides and self._has_compiled_among_steps():
                self._begin_anew()
                questions = self._ask_judge()
            while questions.open_sides and self._play_further(questions):
                questions = self._ask_judge()
            if questions.wants_profiles and self._limits.profiles:
                self._profile(questions.kind)
        finally:
            self._close_last()

    def _ask_judge(self) -> OpenQuestions:
        """Sides whose verdict it finds final are left out of all later rounds."""
        questions = self._judge(self.rounds_between)
        self._sides = [0, *questions.open_sides]
        return questions

    def _play_first(self) -> None:
        self._play_new(Goal(self._last_step(), is_enough=self._has_first_share))

    def _has_compiled_among_steps(self) -> bool:
        """In the first round, with an empty cache. No later run of the user's would pay that."""
        for side, trace in self._rounds[0].traces.items():
            launch = self._stage.launches[side]
            if trace.started_up_on and has_compiled_since(launch, trace.started_up_on):
                return True
        return False

    def _begin_anew(self) -> None:
        """The rounds so far do not count, and so the budget begins anew too."""
        self._close_last()
        self._were_crowded = self.are_apart
        self._rounds.clear()
        self._sides = list(range(len(self._stage.launches)))
        self._play_first()

    def _play_further(self, questions: OpenQuestions) -> bool:
        """Return False if there is nothing more to do, or no time for it."""
        position = self._position_to_repeat(questions)
        if position is not None and self._repeats_first(position, questions):
            self._ignores_budget = questions.doubts_an_end
            self._play_new(self._goal_of_repeat(position, questions), questions)
            self._ignores_budget = False
            return True
        if not self._has_unseen_steps():
            return False
        self._ignores_budget = self._limits.to_end
        try:
            return self._play_onward(questions)
        finally:
            self._ignores_budget = False

    def _play_onward(self, questions: OpenQuestions) -> bool:
        """Into steps that no round has seen. Return False if there is no time for that."""
        onward = Goal(self._last_step(), is_enough=self._has_new_doubt)
        if self._rounds[-1].can_go_on and self._seconds_left() > 0:
            self._play(self._rounds[-1], onward)
            return True
        if self._can_get_much_further():
            self._play_new(onward, questions)
            return True
        return False

    def _repeats_first(self, position: int, questions: OpenQuestions) -> bool:
        """Steps that were often repeated in vain must not keep later ones from being seen."""
        if self._is_new(position) or questions.doubts_an_end or not self._has_unseen_steps():
            return True
        if not self._rounds[-1].can_go_on and not self._can_get_much_further():
            return True
        spending = self._spending()
        has_repeated_long = spending.seconds_spent > _REPEATS_SHARE * spending.budget
        return len(self._rounds) < ROUNDS_TO_CONFIRM or not has_repeated_long

    def _goal_of_repeat(self, position: int, questions: OpenQuestions) -> Goal:
        """A round of sides that run apart cannot go on afterwards, so it does all at once."""
        if not self.are_apart:
            return Goal(position, questions.kind)
        if questions.looks_changed:
            return Goal(position, questions.kind, profiles=self._limits.profiles)
        if len(self._rounds) == 1 and self._has_unseen_steps() and not questions.doubts_an_end:
            return Goal(self._last_step(), questions.kind)
        return Goal(position, questions.kind)

    def _last_step(self) -> int:
        return self._limits.last_step or NEVER

    def _has_unseen_steps(self) -> bool:
        if self._is_function:
            return False
        return not any(one.is_complete or one.reach >= self._last_step() for one in self._rounds)

    def _position_to_repeat(self, questions: OpenQuestions) -> int | None:
        """The furthest of those in doubt that the budget allows.

        A second round is always owed, and so is one that confirms an early end.
        """
        if len(self._rounds) >= _MOST_ROUNDS:
            return None
        affordable = [one for one in questions.positions_in_doubt if self._can_afford(one)]
        if affordable:
            return max(affordable)
        if questions.doubts_an_end:
            return max(questions.positions_in_doubt)
        if len(self._rounds) == 1:
            return max(self._rounds[0].reach, WARM_UP)
        return None

    def _is_new(self, position: int) -> bool:
        """Whether only one round has come so far."""
        kind = max(one.kind for one in self._rounds)
        return sum(one.kind == kind and one.reach >= position for one in self._rounds) < 2

    def _can_afford(self, position: int) -> bool:
        longest = max(self._rounds, key=lambda one: (one.kind, one.reach))
        cost = longest.seconds_until(position) + self._spending().charge_for_another_round()
        return cost < self._seconds_left()

    def _can_get_much_further(self) -> bool:
        """In a new round, which has to take the known steps again."""
        if len(self._rounds) > _MOST_ROUNDS:  # so one such round may follow the last repeat
            return False
        if len(self._rounds) >= ROUNDS_WITH_CHEAP_STARTS and not self._limits.to_end:
            return False
        return self._seconds_left() > 2 * max(one.step_seconds for one in self._rounds) + 1

    def _has_first_share(self) -> bool:
        last = self._rounds[-1]
        timed_steps = max(trace.steps for trace in last.traces.values()) - WARM_UP
        if timed_steps < 1:
            return False
        if not self._is_function:
            return last.step_seconds > _FIRST_SHARE * self.budget
        first = last.traces[0]
        seconds = first.seconds_between(WARM_UP, first.steps)
        has_calls = timed_steps >= _CALLS and seconds > _LEAST_CALL_SECONDS
        is_long = last.step_seconds > min(len(last.traces) * _MOST_CALL_SECONDS, self.budget / 3)
        return has_calls or is_long

    def _has_new_doubt(self) -> bool:
        if self.are_apart or time.monotonic() < self._next_look:
            return False
        questions = self._ask_judge()
        self._next_look = time.monotonic() + _LOOK_SECONDS
        if not questions.open_sides:
            return True
        if self._limits.to_end or not self._has_first_share():
            return False
        position = self._position_to_repeat(questions)
        return position is not None and self._is_new(position)

    def _profile(self, kind: StepKind) -> None:
        if any(trace.profiles for one in self._rounds for trace in one.traces.values()):
            return
        last = self._rounds[-1]
        if last.can_be_profiled and last.kind == kind:
            self._play(last, Goal(position=0, profiles=True))
        else:
            self._play_new(Goal(WARM_UP, kind, profiles=True))

    def _play_new(self, goal: Goal, questions: OpenQuestions | None = None) -> None:
        questions = questions or OpenQuestions()
        self._close_last()
        setup = dataclasses.replace(
            self._setup,
            records_draws=questions.wants_draws and len(self._rounds) == 1,
            counts_call_memory=self._setup.counts_call_memory
            and (questions.wants_call_memory or not self._rounds),
        )
        self._rounds.append(LiveRound(self._stage, self._sides, setup, self._how_near(questions)))
        self._play(self._rounds[-1], goal)

    def _how_near(self, questions: OpenQuestions) -> Togetherness:
        # An early end may come from a limit of time, which the pauses between turns use up too.
        if self.are_apart or questions.doubts_an_end:
            return Togetherness.APART
        if questions.wants_timed_start:
            return Togetherness.START_IN_TURN
        return Togetherness.START_TOGETHER

    def _play(self, live: LiveRound, goal: Goal) -> None:
        try:
            live.play(goal)
        except Crowded:
            self._were_crowded = True
            self._rounds.pop().close()
            self._lost_starts += live.starts
            self._play_new(goal)
        except KindsDiffer as difference:
            self._setup = difference.shared_setup(self._setup)
            self._begin_anew()

    def _close_last(self) -> None:
        if self._rounds:
            self._rounds[-1].close()

    def _spending(self) -> Spending:
        first, *others = (tuple(one.starts) for one in self._rounds)
        return Spending(
            self._limits,
            sides=len(self._stage.launches),
            is_on_gpu=any(one.uses_gpu for one in self._rounds),
            are_apart=self.are_apart,
            step_seconds=sum(one.step_seconds for one in self._rounds),
            starts_by_round=((*self._lost_starts, *first), *others),
        )

    def _seconds_left(self) -> float:
        return math.inf if self._ignores_budget else self._spending().seconds_left

    def _tell(self) -> None:
        left = None if self._ignores_budget else self._spending().seconds_to_wait()
        steps = max(trace.steps for trace in self._rounds[-1].traces.values())
        self._progress(ScheduleState(len(self._rounds), steps, left))
