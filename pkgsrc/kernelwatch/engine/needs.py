"""When to stop measuring: which sides of a case need another round, and how badly.

A `Criterion` answers that for one target at a time. It only reads what has been measured, so asking
twice gives the same answer. There is one for each purpose:

- `HistoryCriterion`, for `asv run`, wants every time known closely enough to show a later step.
- `BudgetCriterion`, for `check`, wants a verdict for every time, until its seconds are spent.
- `RankingCriterion`, for `advise`, wants every side told from the fastest, or shown to equal it.
- `ScreeningCriterion`, in `screening.py`, takes the place of the first for screened cases.

docs/timing.md has the figures.
"""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kernelwatch.analysis import cells, ranking
from kernelwatch.analysis.judge import Judgement
from kernelwatch.engine.case_progress import CaseProgress, Sighting, SuspectedChange
from kernelwatch.engine.cases import Case, Side, Target
from kernelwatch.engine.neighbours import JudgedNeighbours, Neighbourhood
from kernelwatch.results.quantities import Quantity, Thresholds
from kernelwatch.results.runs import Params, Ring, ScreenStage
from kernelwatch.results.verdicts import MUST_RULE_OUT, Verdict

_CONFIRMING_ROUNDS = 3  # further ones, by other workers, once a time looks changed
_READINGS_OF_A_CHANGE = 3  # of memory or error that looks changed
# Crashes can spoil rounds, so a case may try more than it needs. These factors make that end.
_TRIES_FOR_FEWEST = 3
_TRIES_FOR_MOST = 2


@dataclass(frozen=True)
class RoundPlan:
    """The figures that a criterion and the schedule go by. The defaults are those of a preset."""

    fewest: int = 3  # rounds of each time, whatever they cost
    most: int = 12
    series_seconds: float = 0.05  # of turns, by each side in a round
    stretch: float = 1  # the most by which those are made longer, where the turns scatter
    reach: float = 1.1  # in a history, the smallest step that a time should be able to show
    seconds: float = 0.45  # without a budget, what each side of a time may take in all
    budget: float | None = None  # seconds for the whole schedule
    thresholds: Thresholds = field(default_factory=Thresholds)
    quick: bool = False  # no rounds at all: each time is one sample
    replaces_workers: bool = True  # now and then; a history or a budget needs it to confirm changes
    screening_rounds: int = 0  # with none, a case that could be screened is measured as any other

    def for_case(self, case: Case) -> RoundPlan:
        """A GPU's rounds cost little to set up, so they are short and many."""
        if not case.needs_cuda:
            return self
        return dataclasses.replace(
            self,
            series_seconds=0.05,
            stretch=1 if self.budget else 3,  # with a budget there are rounds enough
            reach=min(self.reach, 1.05),
            seconds=max(self.seconds, 1),
        )


SCREENING_ROUNDS = 2  # in `asv run`
# For a few cases that are picked with -b.
CHOSEN = RoundPlan(fewest=5, most=30, series_seconds=0.25, reach=1.06, seconds=20)
# For a user's command, whose every round starts it anew. Its entry gives the seconds.
COMMAND = RoundPlan(fewest=3, most=8, reach=1.06)
# A check adds its budget.
CHECK = RoundPlan(fewest=4, most=160, series_seconds=0.15)


@dataclass(frozen=True)
class Stored:
    """What is known before the first round."""

    # The points of each axis in their order, the new ones among them. Without any, the sides make
    # one axis. To compare several sides with one, give an axis of two points for each.
    order: Sequence[Sequence[str]] = ()
    # The rings of earlier runs, by their benchmark, version and parameters.
    rings: Mapping[tuple[str, str | None, Params], Sequence[Ring]] = field(default_factory=dict)

    @classmethod
    def from_rings(cls, order: Sequence[Sequence[str]], rings: Iterable[Ring]) -> Stored:
        by_case = defaultdict(list)
        for ring in rings:
            by_case[ring.benchmark, ring.version, ring.params].append(ring)
        return cls(order, by_case)

    def rings_for(self, case: Case, target: Target) -> Sequence[Ring]:
        return self.rings.get((target.benchmark, target.version, case.params), ())


@dataclass(frozen=True)
class Need:
    """What one target of a case still needs. The default is nothing."""

    sides: frozenset[Side] = frozenset()  # that are to take another round
    is_owed: bool = False  # even if the budget is spent
    is_urgent: bool = False  # under a budget, it gets more of the rounds than others do
    # Changes that only the present workers have seen. They ask for no round yet: the schedule notes
    # each sighting and replaces the workers, and asked again, the criterion then wants rounds.
    unconfirmed: Mapping[SuspectedChange, Sighting] = field(default_factory=dict)
    # Of a screened time: the kind of its next round, and whether to profile the call after that.
    stage: ScreenStage | None = None
    wants_profiles: bool = False

    @classmethod
    def owed_to(cls, sides: Sequence[Side]) -> Need:
        return cls(frozenset(sides), is_owed=True, is_urgent=True)

    @property
    def is_open(self) -> bool:
        return bool(self.sides or self.unconfirmed)

    def __or__(self, other: Need) -> Need:
        return Need(
            self.sides | other.sides,
            self.is_owed or other.is_owed,
            self.is_urgent or other.is_urgent,
            {**self.unconfirmed, **other.unconfirmed},
        )


class Criterion(ABC):
    """All criteria have each side run alone, and then give each time the fewest rounds."""

    def __init__(self, plan: RoundPlan) -> None:
        self._plan = plan

    def need(self, progress: CaseProgress, target: Target) -> Need:
        live = progress.live_sides(target)
        points = [side for side in live if not side.is_baseline]
        if not_run := [side for side in points if not progress.has_run(target, side)]:
            return Need.owed_to(not_run)
        if self._plan.quick or not live:
            return Need()
        return self._need_after_running_alone(progress, target, live)

    def _need_after_running_alone(
        self, progress: CaseProgress, target: Target, live: Sequence[Side]
    ) -> Need:
        if not target.is_time:
            return self._further_need(progress, target)
        if not progress.takes_turns(target) or len(live) < 2:
            return Need()
        if self._lacks_the_fewest_rounds(progress, target, live):
            return Need.owed_to(live)
        if self._plan.fewest == self._plan.most:
            return Need()
        return self._further_need(progress, target)

    def _lacks_the_fewest_rounds(
        self, progress: CaseProgress, target: Target, sides: Sequence[Side]
    ) -> bool:
        if progress.rounds_tried(target) >= _TRIES_FOR_FEWEST * self._plan.fewest:
            return False
        return any(progress.good_rounds(target, side) < self._plan.fewest for side in sides)

    @abstractmethod
    def _further_need(self, progress: CaseProgress, target: Target) -> Need:
        """What the target needs beyond that."""


class _NeighbourCriterion(Criterion):
    """Histories and budgets both compare neighbours on an axis, and confirm each change.

    They differ in what they spend on a time that is neither changed nor the same.
    """

    def __init__(self, plan: RoundPlan, stored: Stored) -> None:
        super().__init__(plan)
        self._stored = stored

    @property
    def _thresholds(self) -> Thresholds:
        return self._plan.thresholds

    def _readings_if_unchanged(self, target: Target) -> int:
        """How often to read a number that takes no turns."""
        return 1

    @abstractmethod
    def _need_while_inconclusive(
        self, progress: CaseProgress, target: Target, judged: Judgement, sides: Sequence[Side]
    ) -> Need: ...

    def _further_need(self, progress: CaseProgress, target: Target) -> Need:
        live = progress.live_sides(target)
        new = [side.name for side in live if not side.is_baseline]
        rings = [*self._stored.rings_for(progress.case, target), *progress.rings(target)]
        fitted = cells.fit_rings(rings, target.unit)
        neighbourhood = Neighbourhood(target, fitted, new, self._thresholds)
        need = Need()
        for pair in neighbourhood.judged_pairs(self._stored.order or [new]):
            need |= self._need_for_pair(progress, target, pair, _sides_that_sharpen(pair, live))
        return need

    def _need_for_pair(
        self, progress: CaseProgress, target: Target, pair: JudgedNeighbours, sides: Sequence[Side]
    ) -> Need:
        verdict = pair.judged.verdict
        rounds = progress.good_rounds(target, *sides)
        most = self._plan.most
        if verdict.is_change:
            most += _CONFIRMING_ROUNDS
        if not sides or rounds >= most or progress.rounds_tried(target) >= _TRIES_FOR_MOST * most:
            return Need()

        is_fitted_ratio = pair.judged.after and pair.judged.after.pairing
        if not is_fitted_ratio:
            return self._need_for_readings(target, verdict, sides, rounds)
        if verdict.is_change:
            change = SuspectedChange(target, pair.before, pair.after)
            return need_to_confirm(progress, change, sides, rounds, further=_CONFIRMING_ROUNDS)
        if verdict is Verdict.SAME:
            return Need()
        return self._need_while_inconclusive(progress, target, pair.judged, sides)

    def _need_for_readings(
        self, target: Target, verdict: Verdict, sides: Sequence[Side], taken: int
    ) -> Need:
        """For a number that repeats closely, such as memory or an error."""
        if verdict is Verdict.SAME:
            wanted = self._readings_if_unchanged(target)
        else:
            wanted = _READINGS_OF_A_CHANGE
        return Need.owed_to(sides) if taken < wanted else Need()

    def _looks_changed(self, target: Target, judged: Judgement) -> bool:
        """By its ratio alone, whatever the interval."""
        factor = self._plan.thresholds.factor(target.unit)
        return not 1 / factor < (judged.ratio or 1) < factor


class HistoryCriterion(_NeighbourCriterion):
    """Rounds go on until a time could show a small step, or its case has had its seconds."""

    def _need_while_inconclusive(
        self, progress: CaseProgress, target: Target, judged: Judgement, sides: Sequence[Side]
    ) -> Need:
        if target.metric.is_first_call:
            return Need()  # it is one sample a process, and would take all the time
        plan = self._plan.for_case(progress.case)
        allowance = plan.seconds * len(progress.targets_in_turns) * len(progress.wanted)
        if self._looks_changed(target, judged):
            allowance *= 2
        elif judged.reach <= plan.reach:
            return Need()
        return Need(frozenset(sides)) if progress.seconds_in_rounds < allowance else Need()


class BudgetCriterion(_NeighbourCriterion):
    """Rounds go on until there is a verdict. The schedule ends them when the budget is spent."""

    _LOOKS = 10  # looking after every round takes about this many times the risk of one look
    # A case whose round takes such a share of the budget would never get a verdict within it.
    _SLOW_SHARE = 1 / 16
    _ROUNDS_OWED_IF_SLOW = 8

    @property
    def _thresholds(self) -> Thresholds:
        thresholds = self._plan.thresholds
        return dataclasses.replace(thresholds, risk=thresholds.risk / self._LOOKS)

    def _readings_if_unchanged(self, target: Target) -> int:
        """A plain `track_` benchmark is read twice, to learn whether it varies."""
        return 2 if target.quantity is Quantity.OTHER else 1

    def _need_while_inconclusive(
        self, progress: CaseProgress, target: Target, judged: Judgement, sides: Sequence[Side]
    ) -> Need:
        may_hide_a_slowdown = not judged.interval or judged.interval[1] > MUST_RULE_OUT
        is_in_doubt = may_hide_a_slowdown or self._looks_changed(target, judged)
        if target.metric.is_first_call or not is_in_doubt:
            return Need(frozenset(sides))
        assert self._plan.budget
        is_slow = progress.last_round_seconds > self._SLOW_SHARE * self._plan.budget
        is_owed = is_slow and progress.good_rounds(target, *sides) < self._ROUNDS_OWED_IF_SLOW
        return Need(frozenset(sides), is_owed=is_owed, is_urgent=True)


class RankingCriterion(Criterion):
    """Rounds go on for the best side and those that the judge cannot yet place against it."""

    _NARROW_LOSS = 1.25  # a few processes' luck can fake a ratio up to this, so it is confirmed

    def _further_need(self, progress: CaseProgress, target: Target) -> Need:
        plan = self._plan.for_case(progress.case)
        has_had_its_seconds = progress.seconds_in_rounds >= plan.seconds * len(progress.wanted)
        if has_had_its_seconds or progress.rounds_tried(target) >= plan.most:
            return Need()
        fitted = cells.fit_rings(list(progress.rings(target)), target.unit)
        paired = [side for side in progress.live_sides(target) if fitted[side.name].pairing]
        neighbourhood = Neighbourhood(target, fitted, [], plan.thresholds)
        standings = ranking.ranked(
            paired,
            figure=lambda side: fitted[side.name].value or 0,
            compare=lambda best, other: neighbourhood.compare(best.name, other.name).judged,
        )
        unplaced = [
            standing.contender
            for standing in standings
            if self._is_in_doubt(standing, progress.good_rounds(target, standing.contender))
        ]
        if not unplaced:
            return Need()
        return Need(frozenset([standings[0].contender, *unplaced]))

    def _is_in_doubt(self, standing: ranking.Standing[Side], rounds: int) -> bool:
        judged = standing.against_best
        if judged is None:
            return False
        if judged.verdict is Verdict.SLOWER and (judged.ratio or 1) < self._NARROW_LOSS:
            return rounds < self._plan.fewest + _CONFIRMING_ROUNDS
        return judged.verdict is Verdict.INCONCLUSIVE


def usual_criterion(plan: RoundPlan, stored: Stored) -> Criterion:
    if plan.budget:
        return BudgetCriterion(plan, stored)
    return HistoryCriterion(plan, stored)


def _sides_that_sharpen(pair: JudgedNeighbours, live: Sequence[Side]) -> list[Side]:
    sides = [side for side in live if side.name in (pair.before, pair.after)]
    if len(sides) < 2:  # the other point is a stored one, and the baseline is the way to it
        sides += [side for side in live if side.is_baseline]
    return sides


def need_to_confirm(
    progress: CaseProgress,
    change: SuspectedChange,
    sides: Sequence[Side],
    rounds: int,
    *,
    further: int,
) -> Need:
    """A worker's memory layout can fake a change, so only rounds of later workers confirm one."""
    sighting = progress.sightings.get(change)
    if sighting is None or sighting.worker_generation == progress.worker_generation:
        return Need(unconfirmed={change: Sighting(progress.worker_generation, rounds)})
    if rounds < sighting.rounds + further:
        return Need.owed_to(sides)
    return Need()
