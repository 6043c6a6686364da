"""When to stop measuring a screened case, of which a suite has too many for a process each.

A screen only looks for what has moved between neighbouring points, in processes that serve case
after case. Those differ from fresh ones in their heap, and in what libraries have cached there. So
they decide only where fresh processes are spent, and only those can show a change:

    a time     two short rounds, a third if either looks changed, and then rounds of fresh processes
    any other  one reading, and if that looks changed, two by fresh processes

`passes.py` repeats any failure in a fresh process. `analysis/fits/screened.py` reads the rounds.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import statistics
from collections.abc import Sequence

from kernelwatch.analysis import cells, judge, ratios
from kernelwatch.analysis.fits.screened import ROUNDS_THAT_CONFIRM
from kernelwatch.engine import needs
from kernelwatch.engine.case_progress import CaseProgress, SuspectedChange
from kernelwatch.engine.cases import Side, Target
from kernelwatch.engine.needs import Criterion, Need, RoundPlan, Stored
from kernelwatch.results.quantities import SCREENED_STEP
from kernelwatch.results.runs import Samples, ScreenStage
from kernelwatch.results.verdicts import Verdict

# Both lie under SCREENED_STEP, since noise can make such a step look smaller.
_WORTH_ANOTHER_LOOK = math.log(1.2)  # in any one round
_WORTH_CONFIRMING = math.log(1.25)  # in most rounds
_MOST_FRESH_ROUNDS = 6
_FRESH_READINGS = 2
_MOST_TRIES = 3  # a factor on the rounds that a target can need, since crashes can spoil some

_Pair = tuple[Side, Side]


class ScreeningCriterion(Criterion):
    """It compares the neighbours within the ring, since no others can take fresh rounds."""

    def __init__(self, plan: RoundPlan, stored: Stored) -> None:
        super().__init__(plan)
        self._stored = stored

    def _need_after_running_alone(
        self, progress: CaseProgress, target: Target, live: Sequence[Side]
    ) -> Need:
        most_rounds = self._plan.screening_rounds + 1 + _MOST_FRESH_ROUNDS
        if len(live) < 2 or progress.rounds_tried(target) >= _MOST_TRIES * most_rounds:
            return Need()
        if not progress.takes_turns(target):
            return self._further_need(progress, target)
        for side in live:
            rounds = progress.rounds_in(ScreenStage.SCREEN, target, side)
            if len(rounds) < self._plan.screening_rounds:
                return dataclasses.replace(Need.owed_to(live), stage=ScreenStage.SCREEN)
        return self._further_need(progress, target)

    def _further_need(self, progress: CaseProgress, target: Target) -> Need:
        pairs = self._neighbours(progress.live_sides(target))
        if not target.is_time:
            return self._need_for_readings(progress, target, pairs)
        if not progress.takes_turns(target):
            return Need()

        to_look_again: list[Side] = []
        to_confirm = []
        for pair in pairs:
            turns = _turns(progress, ScreenStage.SCREEN, target, pair)
            logs = [ratios.round_log_ratio(before, after).log for before, after in turns]
            if len(logs) > self._plan.screening_rounds:
                if abs(statistics.median(logs)) > _WORTH_CONFIRMING:
                    to_confirm.append(pair)
            elif any(abs(log) > _WORTH_ANOTHER_LOOK for log in logs):
                to_look_again += pair
        if to_look_again:
            need = Need.owed_to(to_look_again)
            return dataclasses.replace(need, stage=ScreenStage.SCREEN, wants_profiles=True)

        need = Need()
        for pair in to_confirm:
            need |= self._need_to_confirm(progress, target, pair)
        return dataclasses.replace(need, stage=ScreenStage.CONFIRMATION)

    def _neighbours(self, live: Sequence[Side]) -> list[_Pair]:
        points = {side.name: side for side in live if not side.is_baseline}
        pairs: list[_Pair] = []
        for axis in self._stored.order or [list(points)]:
            pairs += itertools.pairwise(points[name] for name in axis if name in points)
        return pairs

    def _need_to_confirm(self, progress: CaseProgress, target: Target, pair: _Pair) -> Need:
        """The last of the rounds that confirm a step comes from other workers than the first."""
        turns = _turns(progress, ScreenStage.CONFIRMATION, target, pair)
        if len(turns) < ROUNDS_THAT_CONFIRM - 1:
            return Need.owed_to(pair)
        estimate = ratios.estimate_from_rounds(turns)
        if abs(estimate.log) < _WORTH_CONFIRMING or len(turns) >= _MOST_FRESH_ROUNDS:
            return Need()
        change = SuspectedChange(target, pair[0].name, pair[1].name)
        by_later_workers = needs.need_to_confirm(progress, change, pair, len(turns), further=1)
        if by_later_workers.is_open:
            return by_later_workers
        low, _, high = estimate.interval(self._plan.thresholds.risk)
        is_in_doubt = low <= 1 <= high and abs(estimate.log) >= math.log(SCREENED_STEP)
        return Need.owed_to(pair) if is_in_doubt else Need()

    def _need_for_readings(
        self, progress: CaseProgress, target: Target, pairs: Sequence[_Pair]
    ) -> Need:
        """A fresh reading replaces the screen's, and may then differ from its other neighbour."""
        if not pairs:
            return Need()
        rings = [*self._stored.rings_for(progress.case, target), *progress.rings(target)]
        fitted = cells.fit_rings(rings, target.unit, {side.name for side in progress.wanted})
        sides = []
        for before, after in pairs:
            old, new = fitted.get(before.name), fitted.get(after.name)
            judged = judge.compare(old, new, target.benchmark, target.unit, self._plan.thresholds)
            if judged.verdict in (Verdict.SAME, Verdict.NOT_COMPARABLE):
                continue
            for side in (before, after):
                fresh = progress.rounds_in(ScreenStage.CONFIRMATION, target, side)
                if len(fresh) < _FRESH_READINGS:
                    sides.append(side)
        return Need.owed_to(sides)


def _turns(
    progress: CaseProgress, stage: ScreenStage, target: Target, pair: _Pair
) -> list[tuple[Samples, Samples]]:
    """Of each round that has both sides. A time that took no turns is a single one."""
    found = []
    for one_round in progress.rounds_in(stage, target, *pair):
        before, after = (one_round[side] for side in pair)
        if before.value and after.value:
            turns_before = tuple(before.samples) or (before.value,)
            turns_after = tuple(after.samples) or (after.value,)
            found.append((turns_before, turns_after))
    return found
