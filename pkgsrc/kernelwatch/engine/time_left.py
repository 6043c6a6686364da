"""Estimates how long a schedule will still take. It is for the progress bar, and decides nothing.

A case that has had a round is taken to cost the same in each further one. One that has not is taken
to be like the others, in proportion to its pass alone.
"""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kernelwatch.engine.case_progress import CaseProgress
from kernelwatch.engine.needs import RoundPlan
from kernelwatch.engine.orders import CaseNeeds

_FURTHER_ROUNDS = 1.5  # that an open case is expected to take beyond the fewest
# What a round is expected to cost, as a share of the pass alone.
_FIRST_GUESS_SHARE = 0.7
_COMPILED_SHARE = 0.15  # the pass alone has paid for the compiler
_SKIPPED_SECONDS = 0.01  # a pass that was quicker ran nothing


@dataclass(frozen=True)
class _UsualCosts:
    seconds_alone: float
    round_share: float


def seconds_left(
    cases: Sequence[CaseProgress],
    open_needs: Mapping[CaseProgress, CaseNeeds],
    plan: RoundPlan,
    import_seconds_a_round: float,
) -> float:
    """`cases` are all of the schedule's, and `open_needs` has those that will still be measured."""
    usual = _usual_costs(cases)
    seconds = 0.0
    most_rounds = 0.0
    for progress, needs in open_needs.items():
        if progress.seconds_alone is None:
            seconds += usual.seconds_alone
        rounds = _rounds_left(progress, needs, plan)
        seconds += rounds * _round_seconds(progress, usual)
        most_rounds = max(most_rounds, rounds)
    return seconds + most_rounds * import_seconds_a_round


def _usual_costs(cases: Sequence[CaseProgress]) -> _UsualCosts:
    alone = [progress.seconds_alone or 0 for progress in cases]
    ran = [seconds for seconds in alone if seconds > _SKIPPED_SECONDS]
    timed = [one for one in cases if one.last_round_seconds and not one.case.compiles]
    timed_alone = sum(progress.seconds_alone or 0 for progress in timed)
    round_share = _FIRST_GUESS_SHARE
    if timed_alone:
        round_share = sum(progress.last_round_seconds for progress in timed) / timed_alone
    return _UsualCosts(statistics.fmean(ran) if ran else 0.0, round_share)


def _rounds_left(progress: CaseProgress, needs: CaseNeeds, plan: RoundPlan) -> float:
    taken = [len(progress.rounds[target]) for target in needs if progress.takes_turns(target)]
    if plan.quick or not taken:
        return 0
    if progress.is_screened:
        return max(plan.screening_rounds - max(taken), 1)
    return max(plan.fewest - max(taken), 0) + _FURTHER_ROUNDS


def _round_seconds(progress: CaseProgress, usual: _UsualCosts) -> float:
    if progress.last_round_seconds:
        return progress.last_round_seconds
    alone = usual.seconds_alone if progress.seconds_alone is None else progress.seconds_alone
    share = _COMPILED_SHARE if progress.case.compiles else usual.round_share
    return alone * share
