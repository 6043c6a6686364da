"""Turns what a case needs into orders: which process measures which targets, and how."""

from __future__ import annotations

import itertools
import random
import statistics
from collections.abc import Callable, Iterable, Mapping

from kernelwatch.analysis import ratios
from kernelwatch.engine.case_progress import CaseProgress, RoundReadings
from kernelwatch.engine.cases import Case, Side, Target
from kernelwatch.engine.needs import Need, RoundPlan
from kernelwatch.engine.passes import Order
from kernelwatch.measure.serving.request import Request
from kernelwatch.results.runs import ScreenStage

_USUAL_SCATTER = 0.04  # of a round's log ratio; any more comes from its turns
# Of each side's turns in a round of a screened case.
_SHORTEST_SERIES = 0.001  # which gives the fewest turns whose scatter can be measured
_SHORT_SERIES = 0.01  # to confirm a change, and on a GPU, whose turns are single calls

CaseNeeds = Mapping[Target, Need]
CProfileFile = Callable[[Side, Case], str | None]  # where to save Python's profile, if at all


def orders_alone(
    progress: CaseProgress, needs: CaseNeeds, plan: RoundPlan, cprofile_file: CProfileFile
) -> list[Order]:
    """For memory, error, a profile and the comparison with the reference. A baseline needs none."""
    orders = []
    for side in progress.wanted:
        targets = _targets_to_run_alone(progress, needs, side)
        if side.is_baseline or not targets:
            continue
        if progress.is_screened:
            orders.append(_screened_order_alone(progress, side, targets))
            continue
        request = Request(
            verifies=True,
            one_sample=True,
            profiles=not plan.quick,
            keeps_heap=progress.keeps_heap,
            cprofile_file=cprofile_file(side, progress.case),
        )
        orders.append(Order(side, progress.case, targets, request))
    return orders


def _screened_order_alone(progress: CaseProgress, side: Side, targets: tuple[Target, ...]) -> Order:
    """Only a case's first pass is in a shared process."""
    is_first = progress.seconds_alone is None
    request = Request(
        verifies=not all(progress.has_run(target, side) for target in targets),
        one_sample=True,
        keeps_heap=progress.keeps_heap,
        is_shared=is_first,
    )
    stage = ScreenStage.SCREEN if is_first else ScreenStage.CONFIRMATION
    return Order(side, progress.case, targets, request, stage=stage)


def _targets_to_run_alone(
    progress: CaseProgress, needs: CaseNeeds, side: Side
) -> tuple[Target, ...]:
    targets = []
    for target, need in needs.items():
        is_ready_for_turns = progress.takes_turns(target) and (target, side) in progress.verified
        if side in need.sides and not is_ready_for_turns:
            targets.append(target)
    return tuple(targets)


def orders_in_turns(
    progress: CaseProgress, needs: CaseNeeds, plan: RoundPlan, shuffler: random.Random
) -> list[Order]:
    """One round. All sides are asked for the same times, so that they begin each together."""
    targets = tuple(target for target in needs if progress.takes_turns(target))
    stage = _earliest_stage(needs[target] for target in targets)
    targets = tuple(target for target in targets if needs[target].stage is stage)
    sides = []
    for side in progress.wanted:
        is_needed = any(side in needs[target].sides for target in targets)
        is_verified = any((target, side) in progress.verified for target in targets)
        if is_needed and (is_verified or side.is_baseline):
            sides.append(side)
    shuffler.shuffle(sides)  # the first may find the machine in another state

    if any(target.metric.is_first_call for target in targets):
        heap_bytes = 0  # a first call is to pay for its pages
    else:
        heap_bytes = progress.usual_heap_bytes
    request = Request(
        keeps_heap=progress.keeps_heap,
        is_shared=stage is ScreenStage.SCREEN,
        profiles=any(needs[target].wants_profiles for target in targets),
    )
    if stage is ScreenStage.SCREEN and not progress.case.needs_cuda:
        seconds = _SHORTEST_SERIES
    elif stage:
        seconds = _SHORT_SERIES
    else:
        seconds = _series_seconds(progress, targets, plan.for_case(progress.case))
    case = progress.case
    return [Order(side, case, targets, request, heap_bytes, seconds, stage) for side in sides]


def _earliest_stage(needs: Iterable[Need]) -> ScreenStage | None:
    """None for a case that is not screened."""
    stages = {need.stage for need in needs}
    return next((stage for stage in ScreenStage if stage in stages), None)


def _series_seconds(progress: CaseProgress, targets: Iterable[Target], plan: RoundPlan) -> float:
    """Where the first round's turns scattered widely, more turns tell more than more rounds."""
    scatter = max((_first_scatter(progress.rounds[target]) for target in targets), default=0)
    stretch = min((scatter / _USUAL_SCATTER) ** 2, plan.stretch)
    return plan.series_seconds * max(stretch, 1)


def _first_scatter(rounds: Iterable[RoundReadings]) -> float:
    """Of the first round in which two sides had turns enough to tell it; zero if there is none."""
    for one_round in rounds:
        telling = [
            tuple(reading.samples)
            for reading in one_round.values()
            if len(reading.samples) >= ratios.ENOUGH_TURNS and min(reading.samples) > 0
        ]
        scatters = []
        for before, after in itertools.pairwise(telling):
            _, scatter = ratios.round_log_ratio(before, after)
            scatters.append(scatter)
        if scatters:
            return statistics.median(scatters)
    return 0
