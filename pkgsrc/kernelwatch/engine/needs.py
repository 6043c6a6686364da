"""Which sides of a case need another round. docs/timing.md explains the rules."""

from __future__ import annotations

import dataclasses
import itertools
import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kernelwatch.analysis import cells, judge, ratios, steps
from kernelwatch.analysis.judge import Judgement
from kernelwatch.engine.cases import Case, Side, Target
from kernelwatch.engine.trials import CaseProgress, RoundReadings
from kernelwatch.results.points import Cell
from kernelwatch.results.quantities import Quantity, Thresholds
from kernelwatch.results.runs import Params, Ring
from kernelwatch.results.verdicts import MUST_RULE_OUT, Verdict

_CONFIRMING = 3  # further rounds, once a time looks changed
_CHANGED_READINGS = 3  # of memory or error that looks changed
_LOOKS = 10  # it looks after every round, which takes about this much more of the risk
_SLOW_SHARE, _SLOW_ROUNDS = 1 / 16, 8  # a round that takes so much of the budget; it gets so many
_USUAL_SCATTER = 0.04  # of a round's log ratio; any more comes from its turns


@dataclass(frozen=True)
class RoundPlan:
    fewest: int = 3  # rounds of each time, whatever the budget
    most: int = 12
    series_seconds: float = 0.05  # of turns, by each side in a round
    stretch: float = 1  # the most by which a series is made longer, where its turns scatter
    reach: float = 1.1  # the step that a time should show
    seconds: float = 0.45  # after so long for each side of a time, it is left as wide as it is
    budget: float | None = None  # with one, rounds go on until each case has a verdict
    thresholds: Thresholds = field(default_factory=Thresholds)
    quick: bool = False  # each time is one sample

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


# For a few cases that are picked with -b.
CHOSEN = RoundPlan(fewest=5, most=30, series_seconds=0.25, reach=1.06, seconds=20)
CHECK = RoundPlan(fewest=4, most=160, series_seconds=0.15)


@dataclass(frozen=True)
class Stored:
    """What is known from earlier runs."""

    order: Sequence[Sequence[str]] = ()  # the points of each axis, the new ones among them
    rings: Mapping[tuple[str, str | None, Params], Sequence[Ring]] = field(default_factory=dict)

    def rings_for(self, trial: CaseProgress, target: Target) -> Sequence[Ring]:
        return self.rings.get((target.benchmark, target.version, trial.case.params), ())


@dataclass(frozen=True)
class Need:
    sides: frozenset[Side] = frozenset()
    is_owed: bool = False  # whatever the budget
    is_urgent: bool = False
    awaits_workers: bool = False  # a change, which those that have found it cannot confirm

    @property
    def is_open(self) -> bool:
        return bool(self.sides) or self.awaits_workers

    def __or__(self, other: Need) -> Need:
        return Need(
            self.sides | other.sides,
            self.is_owed or other.is_owed,
            self.is_urgent or other.is_urgent,
            self.awaits_workers or other.awaits_workers,
        )


def sides_needing_a_round(
    trial: CaseProgress, target: Target, plan: RoundPlan, stored: Stored
) -> Need:
    plan = plan.for_case(trial.case)
    live = trial.live(target)
    is_time = trial.takes_turns(target)
    unchecked = [s for s in live if not s.is_baseline and not _has_run(trial, target, s)]
    if unchecked or plan.quick or (is_time and len(live) < 2) or not live:
        return Need(frozenset(unchecked), is_owed=bool(unchecked))
    counts = {side: trial.count(target, side) for side in live}
    if (
        is_time
        and min(counts.values()) < plan.fewest
        and len(trial.rounds[target]) < 3 * plan.fewest
    ):
        return Need(frozenset(live), is_owed=True, is_urgent=True)
    need = Need()
    if (is_time and plan.fewest == plan.most) or (target.is_time and not is_time):
        return need
    for ends, judged in _neighbours(trial, target, plan, stored):
        sides = [side for side in live if side.name in ends]
        if len(sides) < 2:  # the other is stored, and the baseline is the way to it
            sides += [side for side in live if side.is_baseline]
        count = trial.count(target, *sides)
        most = plan.most + _CONFIRMING * judged.verdict.is_change
        if sides and count < most and len(trial.rounds[target]) < 2 * most:
            if judged.after and judged.after.pairing:
                need |= _of_a_time(trial, target, ends, judged, sides, plan)
            elif count < (
                _CHANGED_READINGS if judged.verdict is not Verdict.SAME else _readings(target, plan)
            ):
                need |= Need(frozenset(sides), is_owed=True, is_urgent=True)
    return need


def series_seconds(trial: CaseProgress, targets: Iterable[Target], plan: RoundPlan) -> float:
    """Where the first round's turns scattered widely, more turns tell more than more rounds."""
    plan = plan.for_case(trial.case)
    scatter = max((_first_scatter(trial.rounds[target]) for target in targets), default=0)
    return plan.series_seconds * max(1, min((scatter / _USUAL_SCATTER) ** 2, plan.stretch))


def _first_scatter(rounds: Iterable[RoundReadings]) -> float:
    for one in rounds:
        series = (tuple(reading.samples) for reading in one.values())
        telling = [s for s in series if len(s) >= ratios.ENOUGH_TURNS and min(s) > 0]
        if pairs := list(itertools.pairwise(telling)):
            return statistics.median(ratios.round_log_ratio(*pair)[1] for pair in pairs)
    return 0


def _has_run(trial: CaseProgress, target: Target, side: Side) -> bool:
    return (target, side) in trial.checked or bool(trial.count(target, side))


def _readings(target: Target, plan: RoundPlan) -> int:
    """A check looks twice at a plain `track_` benchmark, to learn whether it varies."""
    return 2 if plan.budget and Quantity.from_unit(target.unit) is Quantity.OTHER else 1


def _of_a_time(
    trial: CaseProgress,
    target: Target,
    ends: tuple[str, str],
    judged: Judgement,
    sides: list[Side],
    plan: RoundPlan,
) -> Need:
    count, wanted = trial.count(target, *sides), frozenset(sides)
    if judged.verdict.is_change:
        found_by, seen = trial.confirming.get((target, *ends), (trial.workers, count))
        if found_by == trial.workers:
            trial.confirming[target, *ends] = (found_by, count)
            return Need(awaits_workers=True)
        return Need(wanted, is_owed=True, is_urgent=True) if count < seen + _CONFIRMING else Need()
    if judged.verdict is Verdict.SAME:
        return Need()
    factor = plan.thresholds.factor(target.unit)
    looks_changed = not 1 / factor < (judged.ratio or 1) < factor
    if plan.budget:
        is_wide = not judged.interval or judged.interval[1] > MUST_RULE_OUT
        is_urgent = (looks_changed or is_wide) and not target.is_first_call
        is_slow = trial.last_seconds > _SLOW_SHARE * plan.budget and count < _SLOW_ROUNDS
        return Need(wanted, is_owed=is_urgent and is_slow, is_urgent=is_urgent)
    # A first call is one sample a process, and would take all the time.
    times = sum(trial.takes_turns(one) for one in trial.targets) * len(trial.wanted)
    allowance = plan.seconds * times * (2 if looks_changed else 1)
    is_open = looks_changed or judged.reach > plan.reach
    return (
        Need(wanted)
        if is_open and trial.seconds < allowance and not target.is_first_call
        else Need()
    )


def _neighbours(
    trial: CaseProgress, target: Target, plan: RoundPlan, stored: Stored
) -> Iterator[tuple[tuple[str, str], Judgement]]:
    """Each new point against the one before it and the one after, or else against the baseline.

    A change also counts where it shows only across points that are too noisy to tell, or only
    between two new points that lie further apart.
    """
    found = cells.fit_rings([*stored.rings_for(trial, target), *trial.rings(target)], target.unit)
    new = [side.name for side in trial.live(target) if not side.is_baseline]
    risk = plan.thresholds.risk / (_LOOKS if plan.budget else 1)
    thresholds, alone = dataclasses.replace(plan.thresholds, risk=risk), set(new)
    for axis in stored.order or [new]:
        numbers = [name for name in axis if name in found and found[name].value is not None]
        if set(new).isdisjoint(numbers):
            continue
        along = [found[name] for name in numbers]
        has_neighbour, changes = set(), []
        for back, at, judged in steps.judged_pairs(
            along, target.benchmark, target.unit, thresholds
        ):
            ends = (numbers[back], numbers[at])
            if set(ends) & set(new) and (at not in has_neighbour or judged.verdict.is_change):
                alone -= set(ends)
                yield ends, judged
            has_neighbour.add(at)
            changes += [(back, at)] * judged.verdict.is_change
        of_new = {at: found[name] for at, name in enumerate(numbers) if name in new}
        for back, at, judged in _further_changes(of_new, changes, target, thresholds):
            yield (numbers[back], numbers[at]), judged
    for name in sorted(alone):
        if name in found and (pairing := found[name].pairing):
            low, _, high = pairing.fit.ratio(pairing.fixed, pairing.node, risk)
            reach = (high / low) ** math.sqrt(0.5)  # against a later point that is as sure
            yield (
                (name, name),
                Judgement(Verdict.INCONCLUSIVE, None, found[name], 1, (1 / reach, reach)),
            )


def _further_changes(
    by_place: Mapping[int, Cell],
    known: Sequence[tuple[int, int]],
    target: Target,
    thresholds: Thresholds,
) -> Iterator[tuple[int, int, Judgement]]:
    """Between two places on an axis that have no shorter change between them."""
    changes = list(known)
    for back, at in sorted(itertools.combinations(by_place, 2), key=lambda ends: ends[1] - ends[0]):
        if any(back <= start and end <= at for start, end in changes):
            continue
        before, after = by_place[back], by_place[at]
        judged = judge.compare(before, after, target.benchmark, target.unit, thresholds)
        if judged.verdict.is_change:
            changes.append((back, at))
            yield back, at, judged
