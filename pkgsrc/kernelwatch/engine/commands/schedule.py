"""How many rounds a command gets, and how far each goes.

The first round is short. A process's memory layout changes its speed, so further rounds repeat its
steps in fresh processes, for as long as the judge is in doubt. The last of them then goes on, to
the command's end or to that of the budget. If a doubt arises only there, that part is repeated.
"""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from kernelwatch.analysis.commands.findings import Findings
from kernelwatch.analysis.commands.measured import ROUNDS_TO_CONFIRM
from kernelwatch.containment.sandbox import Sandbox
from kernelwatch.engine.commands.pairs import Crowded, Goal, KindsDiffer, Pair, Stage, Togetherness
from kernelwatch.engine.commands.runs import Launch
from kernelwatch.results.traces import Round
from kernelwatch.watcher.messages import NEVER, WARM_UP, Setup, StepKind

USUAL_BUDGET, USUAL_GPU_BUDGET = 60.0, 30.0  # seconds; a GPU's times scatter less
_FIRST_SHARE = 0.1  # of the budget, for the first round
_REPEATS_SHARE = 0.5  # after which the last round goes on, whatever is still in doubt
# The most that the starts after the very first take from the budget, in the first few rounds. On a
# GPU, and for sides that run apart, they would else be most of a check.
_STARTS_SHARE, _LARGE_STARTS_SHARE = 0.15, 0.6
_ROUNDS_BESIDE_BUDGET = 4
_MOST_ROUNDS = 40
_LOOK_SECONDS = 0.5  # between two judgements of a round that goes on
# A function's first round is long enough for a cost that comes on every 50th call.
_CALLS, _LEAST_CALL_SECONDS, _MOST_CALL_SECONDS = 100, 0.25, 3.5


@dataclass(frozen=True)
class Limits:
    budget: float | None  # seconds; None for the usual
    to_end: bool = False
    share: float = 1.0  # of the budget, where several functions divide it


@dataclass(frozen=True)
class ScheduleState:
    round: int
    steps: int  # of that round
    seconds_left: float | None  # if the command does not end first; None during the first start


Judge = Callable[[list[Round]], Findings]
Progress = Callable[[ScheduleState], None]


class CommandSchedule:
    def __init__(
        self,
        sandbox: Sandbox,
        launches: tuple[Launch, Launch],
        setup: Setup,
        limits: Limits,
        judge: Judge,
        progress: Progress,
        *,
        saves_traces: bool = False,
    ) -> None:
        self._setup, self._limits, self._judge, self._progress = setup, limits, judge, progress
        self._stage = Stage(sandbox, launches, self._seconds_left, self._tell, saves_traces)
        self._is_function = StepKind.FUNCTION in setup.kinds
        self._pairs: list[Pair] = []
        self._lost_starts: list[float] = []  # the seconds of those that made no round
        self._next_look = 0.0
        self._were_crowded = False
        self._confirms_an_end = False  # in a round that must get there, whatever the budget

    @property
    def are_apart(self) -> bool:
        """Whether the sides have been found not to fit beside each other."""
        return self._were_crowded or any(pair.was_crowded for pair in self._pairs)

    @property
    def rounds(self) -> list[Round]:
        return [pair.round for pair in self._pairs]

    @property
    def budget(self) -> float:
        usual = USUAL_GPU_BUDGET if self._is_on_gpu() else USUAL_BUDGET
        return (self._limits.budget or usual) * self._limits.share

    def run(self) -> Findings:
        try:
            self._play_new(Goal(is_enough=self._has_first_share))
            while not (findings := self._judge(self.rounds)).is_final:
                if not self._play_further(findings):
                    break
            if findings.wants_profiles and not any(one.after.profiles for one in self.rounds):
                self._profile(findings.longest.kind)
            return self._judge(self.rounds)
        finally:
            for pair in self._pairs[-1:]:
                pair.close()

    def _play_further(self, findings: Findings) -> bool:
        """Return False if there is nothing more to do, or no time for it."""
        last = self._pairs[-1]
        has_more = not self._is_function and not any(one.is_complete for one in self.rounds)
        position = self._position_to_repeat(findings)
        could_confirm = len(self._pairs) >= ROUNDS_TO_CONFIRM
        has_repeated_long = could_confirm and self._seconds_spent() > _REPEATS_SHARE * self.budget
        can_go_on = has_more and (last.can_go_on or self._can_get_much_further())
        goes_on_first = can_go_on and has_repeated_long and not findings.faulty
        if position and (self._is_new(position) or not goes_on_first):
            if (
                self.are_apart
                and has_more
                and not findings.faulty
                and len(self._pairs) == 1
                and not findings.looks_changed
            ):
                position = NEVER  # it could not go on afterwards, so it does so at once
            profiles = self.are_apart and findings.looks_changed
            goal = Goal(position, findings.longest.kind, profiles=profiles)
            self._play_new(goal, findings)
        elif has_more and last.can_go_on and self._seconds_left() > 0:
            self._play(last, Goal(is_enough=self._has_new_doubt))
        elif has_more and self._can_get_much_further():
            self._play_new(Goal(is_enough=self._has_new_doubt), findings)
        else:
            return False
        return True

    def _position_to_repeat(self, findings: Findings) -> int | None:
        """The furthest of those in doubt that the budget allows. A second round is always owed,
        and so is one that confirms an early end.
        """
        if len(self._pairs) >= _MOST_ROUNDS:
            return None
        affordable = [one for one in findings.positions_in_doubt if self._can_afford(one)]
        if affordable:
            return max(affordable)
        if findings.faulty:
            return findings.positions_in_doubt[0]
        if len(self._pairs) == 1:
            return max(self.rounds[0].reach, WARM_UP)
        return None

    def _is_new(self, position: int) -> bool:
        """Whether only one round has come so far."""
        kind = max(one.kind for one in self.rounds)
        return sum(one.kind == kind and one.reach >= position for one in self.rounds) < 2

    def _can_afford(self, position: int) -> bool:
        longest = max(self.rounds, key=lambda one: (one.kind, one.reach))
        starts = self._starts_by_round()
        further = self._charge_for([*starts, starts[-1]]) - self._charge_for(starts)
        return longest.seconds_until(position) + further < self._seconds_left()

    def _can_get_much_further(self) -> bool:
        furthest = max(pair.step_seconds for pair in self._pairs)
        has_start_left = len(self._pairs) < _ROUNDS_BESIDE_BUDGET or self._limits.to_end
        is_bounded = len(self._pairs) <= _MOST_ROUNDS
        return has_start_left and is_bounded and self._seconds_left() > 2 * furthest + 1

    def _has_first_share(self) -> bool:
        pair = self._pairs[-1]
        timed_steps = max(trace.steps for trace in pair.round.sides) - WARM_UP
        if timed_steps < 1:
            return False
        if not self._is_function:
            return pair.step_seconds > _FIRST_SHARE * self.budget
        seconds = pair.round.before.seconds_between(WARM_UP, pair.round.before.steps)
        has_calls = timed_steps >= _CALLS and seconds > _LEAST_CALL_SECONDS
        is_long = pair.step_seconds > min(2 * _MOST_CALL_SECONDS, self.budget / 3)
        return has_calls or is_long

    def _has_new_doubt(self) -> bool:
        if self.are_apart or time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + _LOOK_SECONDS
        findings = self._judge(self.rounds)
        if findings.is_final:
            return True
        if self._limits.to_end or not self._has_first_share():
            return False
        position = self._position_to_repeat(findings)
        return position is not None and self._is_new(position)

    def _profile(self, kind: StepKind) -> None:
        last = self._pairs[-1]
        if last.can_be_profiled and last.round.kind == kind:
            self._play(last, Goal(position=0, profiles=True))
        else:
            self._play_new(Goal(WARM_UP, kind, profiles=True))

    def _play_new(self, goal: Goal, findings: Findings | None = None) -> None:
        for pair in self._pairs[-1:]:
            pair.close()
        company = Togetherness.START_TOGETHER
        if self.are_apart or (findings and findings.wants_no_pauses):
            company = Togetherness.APART
        elif findings and findings.wants_timed_start:
            company = Togetherness.START_IN_TURN
        setup = dataclasses.replace(
            self._setup,
            records_draws=bool(findings and findings.wants_draws and len(self._pairs) == 1),
            counts_call_memory=self._setup.counts_call_memory
            and (not self._pairs or bool(findings and findings.wants_call_memory)),
        )
        self._pairs.append(Pair(self._stage, setup, company))
        self._confirms_an_end = bool(findings and findings.faulty)
        self._play(self._pairs[-1], goal)
        self._confirms_an_end = False

    def _play(self, pair: Pair, goal: Goal) -> None:
        try:
            pair.play(goal)
        except Crowded:
            self._were_crowded = True
            self._pairs.pop().close()
            self._lost_starts += pair.starts
            self._play_new(goal)
        except KindsDiffer as difference:
            kinds = tuple(kind for kind in self._setup.kinds if kind <= difference.shared)
            self._setup = dataclasses.replace(self._setup, kinds=kinds)
            pair.close()
            self._pairs.clear()
            self._play_new(Goal(is_enough=self._has_first_share))

    def _is_on_gpu(self) -> bool:
        return any(trace.uses_gpu for one in self.rounds for trace in one.sides)

    def _starts_by_round(self) -> list[list[float]]:
        """In seconds. A round has two where its sides started one after the other."""
        first, *others = (pair.starts for pair in self._pairs)
        return [[*self._lost_starts, *first], *others]

    def _charge_for(self, starts_by_round: list[list[float]]) -> float:
        """A slow start must leave time for steps, so the first few count only in part."""
        share = _LARGE_STARTS_SHARE if self.are_apart or self._is_on_gpu() else _STARTS_SHARE
        early = [seconds for one in starts_by_round[:_ROUNDS_BESIDE_BUDGET] for seconds in one]
        late = [seconds for one in starts_by_round[_ROUNDS_BESIDE_BUDGET:] for seconds in one]
        return min(sum(early[1:]), share * self.budget) + sum(late)

    def _seconds_spent(self) -> float:
        steps = sum(pair.step_seconds for pair in self._pairs)
        return steps + self._charge_for(self._starts_by_round())

    def _seconds_left(self) -> float:
        if self._confirms_an_end:
            return math.inf
        if self._limits.to_end and len(self._pairs) <= _ROUNDS_BESIDE_BUDGET:
            return math.inf
        return self.budget - self._seconds_spent()

    def _tell(self) -> None:
        known, left = [one for one in self._starts_by_round() if one], None
        if known and not (self._limits.to_end or self._confirms_an_end):
            # A start that is under way, or the second that is owed, will take as long as the last.
            coming = [known[-1]] if len(known) < max(len(self._pairs), 2) else []
            charged = self._charge_for(known + coming) - self._charge_for(known)
            left = max(self._seconds_left() - charged, 0) + sum(map(sum, coming))
        steps = max(trace.steps for trace in self._pairs[-1].round.sides)
        self._progress(ScheduleState(len(self._pairs), steps, left))
