"""Rounds in which sets of remedies take turns with the script as it is, and what came of each."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import math
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelwatch.analysis.commands import ends
from kernelwatch.analysis.commands.ends import FailureKind
from kernelwatch.analysis.tuning import effects
from kernelwatch.analysis.tuning.effects import Expectations
from kernelwatch.analysis.tuning.records import Rehearsal, TriedSet, TuningEffect
from kernelwatch.analysis.tuning.timed_rounds import TimedRound
from kernelwatch.analysis.tuning.windows import Window
from kernelwatch.containment.sandbox import Sandbox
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
from kernelwatch.errors import UserError
from kernelwatch.jobs.tuning.sides import RemedySides
from kernelwatch.redaction import redacted
from kernelwatch.remedies.remedy import Randomness, RemedySet, in_order
from kernelwatch.reporting import command_words
from kernelwatch.reporting.text import duration
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.traces import EndKind, Round, Trace
from kernelwatch.watcher.messages import Setup

_HOPELESS = 3  # times the seconds of the script as it is, after which a side need go no further


@dataclass(frozen=True)
class TrialConditions:
    sandbox: Sandbox
    sides: RemedySides
    setup: Setup
    surveyed: Trace  # of the script as it is
    step_seconds: float
    start_seconds: float
    cores: int
    most_sides: int  # that fit into memory together
    patience: float  # seconds, for a start or a turn
    thresholds: Thresholds


class Trials:
    def __init__(self, conditions: TrialConditions, tick: Callable[[], None]) -> None:
        self._conditions, self._tick = conditions, tick
        self._rounds: dict[RemedySet, list[TimedRound]] = collections.defaultdict(list)
        self._as_it_is = [conditions.surveyed]
        self._outcomes: dict[tuple[RemedySet, int], TriedSet] = {}  # until the next round
        self._late_failures: dict[RemedySet, str] = {}
        self._are_apart = False

    def take_round(self, sets: Sequence[RemedySet], window: Window) -> None:
        """Each in a fresh process, in as few rings as the memory allows."""
        sets = list(dict.fromkeys(sets))
        per_ring = max(self._conditions.most_sides - 1, 1)
        for start in range(0, len(sets), per_ring):
            ring = sets[start : start + per_ring]
            as_it_is, *traces = self._traces(ring, window)
            if as_it_is.ending and not as_it_is.ending.is_clean:
                raise UserError(f"The command fails as it is. It {command_words.failure(as_it_is)}")
            self._as_it_is.append(as_it_is)
            self._outcomes.clear()
            for remedies, trace in zip(ring, traces, strict=True):
                is_cold = not self._rounds[remedies]
                one = Round(as_it_is, trace, is_start_timed=False)
                self._rounds[remedies].append(TimedRound(one, window.warm_up, is_cold))

    def rehearsal(
        self, remedies: RemedySet, seconds: float, run_steps: int | None
    ) -> Rehearsal | None:
        """Run it by itself, to the end if those seconds allow, and else through a validation.

        A patch may break only there. Then this returns None, and the set has failed.
        """
        trace = self._rounds[remedies][-1].round.after
        timed_steps, began = trace.steps, time.time()
        step_seconds = self.outcome(remedies).seconds or 0
        could_end = run_steps is not None and run_steps * step_seconds < seconds
        if not trace.ending and (could_end or not _validations(trace)):
            trace = self._alone(remedies, seconds, to_the_end=could_end)
        if failure := self._late_failure(trace, seconds):
            self._late_failures[remedies] = failure
            self._outcomes.clear()
            return None
        late_compiling = 0.0
        if has_compiled_since(self._conditions.sides.as_it_is, began):  # all sides share its caches
            late_compiling = _longest_pause(trace, after_step=timed_steps)
        has_ended = trace.ending is not None and trace.ending.is_clean
        return Rehearsal(trace.steps, _validations(trace), has_ended, late_compiling)

    def _late_failure(self, trace: Trace, seconds: float) -> str:
        if trace.ending and not trace.ending.is_clean and not self._fails_alike(trace, seconds):
            return f"after {trace.steps:,} steps, {_error(trace)}"
        if trace.first_bad_loss and not any(one.first_bad_loss for one in self._as_it_is):
            return f"the loss is NaN or infinite from step {trace.first_bad_loss:,}"
        return ""

    def _fails_alike(self, failed: Trace, seconds: float) -> bool:
        """Whether the script as it is fails so too, as it may for lack of the network."""
        if failed.steps * self._conditions.step_seconds > _HOPELESS * seconds:
            return False
        as_it_is = self._alone(frozenset(), _HOPELESS * seconds, to_the_end=True)
        has_failed = as_it_is.ending is not None and not as_it_is.ending.is_clean
        return has_failed and _error(as_it_is) == _error(failed)

    def _alone(self, remedies: RemedySet, seconds: float, *, to_the_end: bool) -> Trace:
        stage = self._stage([self._conditions.sides.launch(remedies)])
        live = LiveRound(stage, [0], self._conditions.setup, Togetherness.START_TOGETHER)
        goal = Goal(
            kind=self._conditions.surveyed.kind,
            is_enough=lambda: not to_the_end and _validations(live.traces[0]) > 0,
            most_seconds=seconds,
        )
        with contextlib.closing(live):
            live.play(goal)
        return live.traces[0]

    def rounds_of(self, remedies: RemedySet) -> int:
        return len(self._rounds.get(remedies, ()))

    def tried_sets(self) -> list[RemedySet]:
        return list(self._rounds)

    def outcome(self, remedies: RemedySet, since_round: int = 0) -> TriedSet:
        """Its time is that of its rounds from that one on, counted from 0."""
        if (remedies, since_round) not in self._outcomes:
            self._outcomes[remedies, since_round] = self._judged(remedies, since_round)
        return self._outcomes[remedies, since_round]

    def _judged(self, remedies: RemedySet, since_round: int) -> TriedSet:
        rounds, ordered = [one.round for one in self._rounds[remedies]], in_order(remedies)
        timed = self._rounds[remedies][since_round:]
        names, labels = [one.name for one in ordered], [one.label for one in ordered]
        tried = TriedSet(names, labels, TuningEffect.UNCONFIRMED, len(timed))
        if failure := self._late_failures.get(remedies) or _failure(rounds):
            return dataclasses.replace(tried, effect=TuningEffect.FAILED, note=failure)
        if refusal := _refusal(remedies, rounds[0].after):
            return dataclasses.replace(tried, effect=TuningEffect.REFUSED, note=refusal)
        tried = effects.with_results(tried, rounds, self._as_it_is, _expectations(remedies))
        if not tried.works:
            return tried
        return effects.with_effect(tried, timed, self._conditions.thresholds)

    def seconds_for(self, sets: Sequence[RemedySet], window: Window) -> float:
        """That a round of these is likely to take."""
        conditions = self._conditions
        starts = [conditions.start_seconds, *map(self._start_seconds, sets)]
        of_starts = max(starts) if self._start_together(len(starts)) else sum(starts)
        return of_starts + len(starts) * window.last_step * conditions.step_seconds

    def _start_seconds(self, remedies: RemedySet) -> float:
        """By the slowest start so far with one of its remedies. A new set compiles anew."""
        if self.rounds_of(remedies) > 1:
            return self._conditions.start_seconds + self._rounds[remedies][-1].added_start_up
        added = [0.0]
        for other, timed in self._rounds.items():
            if any(remedy.compiles for remedy in other & remedies):
                cold = timed[0].added_start_up
                added.append(cold * effects.WARM_SHARE if self.rounds_of(remedies) else cold)
        return self._conditions.start_seconds + max(added)

    def _start_together(self, sides: int) -> bool:
        """Only where each has a core, so that the starts can still be timed."""
        return sides <= self._conditions.cores

    def _traces(self, ring: Sequence[RemedySet], window: Window) -> list[Trace]:
        """The first is that of the script as it is."""
        conditions = self._conditions
        launches = [conditions.sides.as_it_is, *map(conditions.sides.launch, ring)]
        stage = self._stage(launches)
        compiles = any(remedy.compiles for remedy in itertools.chain(*ring))
        longest = _HOPELESS * window.last_step * conditions.step_seconds + 1
        goal = Goal(
            window.last_step,
            conditions.surveyed.kind,
            most_seconds=conditions.patience if compiles else longest,
            waypoint=window.warm_up,
        )
        while True:
            live = LiveRound(stage, range(len(launches)), conditions.setup, self._how_near(stage))
            try:
                live.play(goal)
                return list(live.traces.values())
            except Crowded:
                self._are_apart = True
            except KindsDiffer:  # `_failure` tells of the side whose steps are of another kind
                return list(live.traces.values())
            finally:
                live.close()

    def _stage(self, launches: Sequence[Launch]) -> Stage:
        return Stage(
            self._conditions.sandbox,
            launches,
            lambda: math.inf,
            self._tick,
            are_equals=True,
            patience=self._conditions.patience,
        )

    def _how_near(self, stage: Stage) -> Togetherness:
        if self._are_apart:
            return Togetherness.APART
        if self._start_together(len(stage.launches)):
            return Togetherness.START_TOGETHER
        return Togetherness.START_IN_TURN


def _expectations(remedies: RemedySet) -> Expectations:
    kinds = {remedy.randomness for remedy in remedies}
    return Expectations(
        lowers_to=max((one.lowers_to for one in remedies if one.lowers_to), default=None),
        may_spread_draws_otherwise=Randomness.SPREAD_OTHERWISE in kinds,
        draws_otherwise=Randomness.DIFFERS in kinds,
    )


def _failure(rounds: Sequence[Round]) -> str:
    fault = ends.first_fault(rounds, may_end_early=True)
    if fault is None:
        has_other_steps = any(one.after.kind != one.before.kind for one in rounds)
        return "its steps could not be told" if has_other_steps else ""
    if fault.fault is FailureKind.LATER_ENDS_EARLY:
        return "it ends early"
    return _error(fault.round.after)


def _error(trace: Trace) -> str:
    """In one line, without the frames, whose numbers are those of the edited copies."""
    ending = trace.ending
    assert ending
    if ending.kind is EndKind.STALLED:
        return f"it took no step for {duration(ending.waited)}. A larger --budget waits longer"
    text = ending.exception or command_words.failure(trace)
    return redacted(text.strip().partition("\n")[0])


def _longest_pause(trace: Trace, after_step: int) -> float:
    later = [position for position in trace.positions if position >= after_step]
    return max(itertools.starmap(trace.seconds_between, itertools.pairwise(later)), default=0.0)


def _validations(trace: Trace) -> int:
    """Those that it has come through."""
    return sum(step < trace.steps or trace.ending is not None for step in trace.validations)


def _refusal(remedies: RemedySet, trace: Trace) -> str:
    """Why a remedy has done nothing, if it has said so."""
    patterns = [remedy.refusal for remedy in remedies if remedy.refusal]
    if not patterns or not trace.stderr_file:
        return ""
    found = re.search("|".join(patterns), trace.stderr_file.read_text(errors="replace"))
    return redacted(found[found.lastindex or 0]) if found else ""
