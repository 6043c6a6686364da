"""Which sets of remedies are tried, and which one is the best.

Remedies do not add up. One that saves a millisecond is lost in a slow step, and doubles the speed
once another has made that step fast. So there are three stages:

1. Each remedy is tried by itself.
2. Those that helped form a set. It is tried beside its neighbours, which have one remedy more or
   one fewer, and the single remedies get a second round.
3. The most promising sets take fresh rounds, until one is confirmed by the rule of a check. The
   rounds by which they were chosen do not count, since the fastest of many has had some luck.
   That set then runs on by itself, in case it breaks a validation or the script's end.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from kernelwatch.analysis.commands.measured import ROUNDS_TO_CONFIRM
from kernelwatch.analysis.tuning import effects
from kernelwatch.analysis.tuning.records import Caveat, Rehearsal, TriedSet, TuningEffect
from kernelwatch.analysis.tuning.windows import Window
from kernelwatch.jobs.tuning import sides
from kernelwatch.jobs.tuning.trials import Trials
from kernelwatch.remedies.remedy import Remedy, RemedySet, Slot
from kernelwatch.remedies.sources.edits import ConflictingEdits

_WORTH_A_LINE = 1.03  # the gain for which a remedy joins a set
_LEAST_GAIN = 1.05  # that a check calls faster
_SURELY_HELPS = 1.1
_HOPELESS = 0.6  # a speed-up by itself, under which no other remedy will make it useful
_FAR_AHEAD = 1.5  # of a rival by itself, which it will then not lose to in any set
_USUAL_COMPILING_SECONDS = 10.0  # with a full cache
_OUT_OF_THE_RACE = 1.15  # behind the leader, after a fresh round
_MOST_FRESH_ROUNDS = 6
_FIRST_STAGES_SHARE = 0.4  # of the time
_LEAST_REHEARSAL, _LONGEST_REHEARSAL = 5.0, 20.0  # seconds
_OFTEN_HELP = (Slot.LAYERS, Slot.SPARSE_PRODUCT, Slot.LOADER, Slot.LAUNCH)


@dataclass(frozen=True)
class SearchTerms:
    allowed: Collection[Caveat]
    run_steps: int | None
    short_window: Window
    long_window: Window  # for the last stage
    deadline: float  # by `time.monotonic`


@dataclass(frozen=True)
class BestSet:
    remedies: RemedySet
    outcome: TriedSet  # of its fresh rounds
    rehearsal: Rehearsal


class Search:
    def __init__(
        self,
        trials: Trials,
        remedies: Sequence[Remedy],
        terms: SearchTerms,
        tell: Callable[[str], None],
    ) -> None:
        self._trials, self._remedies, self._terms, self._tell = trials, remedies, terms, tell
        self.singles: dict[Remedy, RemedySet] = {}  # with their companions
        self.left_out: list[Remedy] = []  # for lack of time
        for remedy in sorted(remedies, key=_usual_rank):
            single = self._with(frozenset(), remedy)
            if not single:  # its own edits overlap
                continue
            seconds = trials.seconds_for([*self.singles.values(), single], terms.short_window)
            if len(self.singles) < 2 or seconds < _FIRST_STAGES_SHARE * self._seconds_left():
                self.singles[remedy] = single
            else:
                self.left_out.append(remedy)
        self._remedies = list(self.singles)

    def best(self) -> BestSet | None:
        if not self._remedies:
            return None
        self._tell("trying each remedy")
        self._trials.take_round(list(self.singles.values()), self._terms.short_window)
        self._tell("combining remedies")
        start = self._union_of_helpers()
        self._try_neighbours(start)
        self._tell("confirming the best set")
        finalists = self._finalists(start)
        if found := self._confirmed(finalists):
            return found
        # The finalists may have failed by one remedy, so the best ones by themselves get a chance.
        others = [one for one in self.singles.values() if one not in finalists]
        helpers = [one for one in others if self._gain(one) >= _SURELY_HELPS]
        for single in sorted(helpers, key=self._merit, reverse=True)[:2]:
            if found := self._confirmed([single]):
                return found
        return None

    # The second stage.

    def _union_of_helpers(self) -> RemedySet:
        """For each slot, the remedy that did best. One that compiles would slow every start of
        this stage, so it joins only where nothing else has helped.
        """
        helpers = [one for one in self._remedies if self._gain_alone(one) >= _WORTH_A_LINE]
        quick_to_start = [remedy for remedy in helpers if not remedy.compiles]
        union: RemedySet = frozenset()
        for remedy in sorted(quick_to_start or helpers, key=self._gain_alone, reverse=True):
            if all(member.slot is not remedy.slot for member in union):
                union = self._with(union, remedy)
        return union

    def _try_neighbours(self, start: RemedySet) -> None:
        """As many as leave time for the last stage, the more useful first."""
        window, wanted = self._terms.short_window, [start]
        doubted = [one for one in self.singles.values() if self._deserves_second_round(one)]
        doubted.sort(key=self._gain, reverse=True)
        if start:
            wanted += [self._with(start, remedy) for remedy in self._outsiders(start)]
        wanted += [one for one in doubted if self._gain(one) >= _WORTH_A_LINE]
        wanted += [start - {remedy} for remedy in sorted(start, key=self._gain_alone)]
        wanted += doubted
        reserved = ROUNDS_TO_CONFIRM * self._trials.seconds_for([start], self._terms.long_window)
        chosen: list[RemedySet] = []
        for remedies in filter(None, dict.fromkeys(wanted)):
            seconds = self._trials.seconds_for([*chosen, remedies], window)
            if remedies == start or seconds + reserved < self._seconds_left():
                chosen.append(remedies)
        self._trials.take_round(chosen, window)

    def _deserves_second_round(self, single: RemedySet) -> bool:
        """Other results may have been chance, in a script that does not repeat its own."""
        effect = self._trials.outcome(single).effect
        return effect not in (TuningEffect.FAILED, TuningEffect.REFUSED, TuningEffect.SLOWER)

    def _outsiders(self, start: RemedySet) -> list[Remedy]:
        """Those that could still help, though they did not alone, or less than their rival."""
        found = [one for one in self._remedies if one not in start and self._could_help(one, start)]
        return sorted(found, key=self._gain_alone, reverse=True)

    def _could_help(self, remedy: Remedy, start: RemedySet) -> bool:
        alone = self._trials.outcome(self.singles[remedy])
        rival = next((member for member in start if member.slot is remedy.slot), None)
        if rival and self._gain_alone(rival) > _FAR_AHEAD * (alone.speedup or 1):
            return False
        if remedy.compiles and not self._could_pay_for_compiling(alone, start):
            return False
        if remedy.compiles and alone.effect is TuningEffect.FAILED:
            return any(member.slot is Slot.LAYERS for member in start)  # whose code it then skips
        return self._may_be_advised(alone) and (alone.speedup or 0) > _HOPELESS

    def _could_pay_for_compiling(self, alone: TriedSet, start: RemedySet) -> bool:
        """Even by halving the step that the best of the other remedies leaves."""
        if self._terms.run_steps is None:
            return True
        step = min(self._trials.outcome(self.singles[member]).seconds or 0 for member in start)
        start_up = effects.likely_start_up(alone) if alone.works else _USUAL_COMPILING_SECONDS
        return start_up < self._terms.run_steps * step / 2

    # The last stage.

    def _finalists(self, start: RemedySet) -> list[RemedySet]:
        """The set that all useful changes lead to, and the fastest so far."""
        fastest = max(self._trials.tried_sets(), key=self._merit)
        if self._gain(fastest) < _LEAST_GAIN:
            return []
        if not start or not self._gain(start):
            return [fastest]
        finalists = [self._with_useful_changes(start), fastest]
        if self._gain(start) * _OUT_OF_THE_RACE > self._gain(fastest):  # which may have been luck
            finalists.append(start)
        return list(filter(None, dict.fromkeys(finalists)))

    def _with_useful_changes(self, start: RemedySet) -> RemedySet:
        """Of the removals only the best is made, since two remedies may stand in for each other."""
        gain = self._gain(start)
        changed = start
        needless = [one for one in start if self._gain(start - {one}) * _WORTH_A_LINE > gain]
        if needless:
            changed -= {max(needless, key=lambda one: self._gain(start - {one}))}
        gains = {one: self._gain(self._with(start, one)) for one in set(self._remedies) - start}
        for remedy in sorted(gains, key=lambda one: (gains[one], one.name)):
            if gains[remedy] >= gain * _WORTH_A_LINE:
                changed = self._with(changed, remedy)  # a better rival comes later, and replaces it
        return changed

    def _confirmed(self, finalists: Sequence[RemedySet]) -> BestSet | None:
        first_fresh = {remedies: self._trials.rounds_of(remedies) for remedies in finalists}
        racing, window = list(finalists), self._terms.long_window
        for number in range(1, _MOST_FRESH_ROUNDS + 1):
            is_owed = number <= ROUNDS_TO_CONFIRM
            if not racing or not (is_owed or self._has_time_for(racing)):
                break
            self._trials.take_round(racing, window)
            fresh = {one: self._trials.outcome(one, first_fresh[one]) for one in racing}
            least = 1.0 if number == 1 else _LEAST_GAIN  # one round may have been bad luck
            racing = _still_racing({one: self._gain_in(fresh[one]) for one in racing}, least)
            if racing and fresh[racing[0]].effect is TuningEffect.FASTER:
                if found := self._rehearsed(racing[0], fresh[racing[0]]):
                    return found
                racing = racing[1:]
            if not self._has_time_for(racing):
                racing = racing[:1]
        return None

    def _rehearsed(self, remedies: RemedySet, outcome: TriedSet) -> BestSet | None:
        """None if it crashes later, or compiles again for so long that it does not pay."""
        seconds = min(max(self._seconds_left(), _LEAST_REHEARSAL), _LONGEST_REHEARSAL)
        rehearsal = self._trials.rehearsal(remedies, seconds, self._terms.run_steps)
        if rehearsal is None:
            return None
        outcome = effects.with_further_start_up(outcome, rehearsal.late_compiling)
        return BestSet(remedies, outcome, rehearsal) if self._gain_in(outcome) > 1 else None

    def _has_time_for(self, sets: Sequence[RemedySet]) -> bool:
        return self._trials.seconds_for(sets, self._terms.long_window) < self._seconds_left()

    # What is known of a set.

    def _may_be_advised(self, outcome: TriedSet) -> bool:
        return outcome.works and set(outcome.caveats) <= set(self._terms.allowed)

    def _gain_in(self, outcome: TriedSet) -> float:
        """The speed-up of the whole run, or 0 for a set that may not be advised."""
        if not self._may_be_advised(outcome):
            return 0.0
        return effects.speedup_of_run(outcome, self._terms.run_steps)

    def _gain(self, remedies: RemedySet) -> float:
        """By all of its rounds so far, and 0 without any."""
        if not remedies:
            return 1.0
        if not self._trials.rounds_of(remedies):
            return 0.0
        return self._gain_in(self._trials.outcome(remedies))

    def _gain_alone(self, remedy: Remedy) -> float:
        return self._gain(self.singles[remedy])

    def _merit(self, remedies: RemedySet) -> float:
        return _merit(self._gain(remedies), remedies)

    def _with(self, remedies: RemedySet, added: Remedy) -> RemedySet:
        """It takes the place of its rival, and brings its companions. It stays out if it cannot."""
        joining = {added, *(one for one in self._remedies if one.name in added.companions)}
        slots = {remedy.slot for remedy in joining}
        joined = frozenset(one for one in remedies if one.slot not in slots) | joining
        try:
            sides.changed_script(joined)
        except ConflictingEdits:
            return remedies
        return joined

    def _seconds_left(self) -> float:
        return self._terms.deadline - time.monotonic()


def _usual_rank(remedy: Remedy) -> tuple[bool, bool, bool]:
    """Where there is no time for all, those come first that most often end up in the best set."""
    return remedy.lowers_to is not None, remedy.compiles, remedy.slot not in _OFTEN_HELP


def _merit(gain: float, remedies: RemedySet) -> float:
    """Each remedy must earn its place."""
    return gain / _WORTH_A_LINE ** len(remedies)


def _still_racing(gains: dict[RemedySet, float], least: float) -> list[RemedySet]:
    """The leader first."""
    merits = {remedies: _merit(gain, remedies) for remedies, gain in gains.items() if gain > least}
    ranked = sorted(merits, key=merits.__getitem__, reverse=True)
    return [one for one in ranked if merits[one] * _OUT_OF_THE_RACE > merits[ranked[0]]]
