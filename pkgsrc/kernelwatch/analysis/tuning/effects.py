"""What a set of remedies does to a script. All of it is judged as a check would judge it."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from kernelwatch.analysis.commands import memory, results, times
from kernelwatch.analysis.commands.measured import Measured
from kernelwatch.analysis.tuning.records import Caveat, TriedSet, TuningEffect
from kernelwatch.analysis.tuning.timed_rounds import TimedRound
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.traces import Round, Trace
from kernelwatch.results.verdicts import Agreement, Verdict
from kernelwatch.watcher.messages import Precision

WARM_SHARE = 1 / 3  # of a start that compiles, which remains once the compiler's cache is full
_BY_ANOTHER_MASK = 0.1  # the most that dropping other elements explains of a loss
_PLAINLY_SLOWER = 1.15  # in a single round; it is then not worth a second


@dataclass(frozen=True)
class Expectations:
    """How a set's results are known to differ from the script's own."""

    lowers_to: Precision | None
    may_spread_draws_otherwise: bool
    draws_otherwise: bool


def with_effect(tried: TriedSet, timed: Sequence[TimedRound], thresholds: Thresholds) -> TriedSet:
    """For a set that has run without a failure."""
    rounds = [one.round for one in timed]
    step = times.step_time([one.warm for one in timed], thresholds)
    if not step.ratio or not step.before or not step.after:
        return tried
    judge_peak = memory.gpu_peak if rounds[0].before.uses_gpu else memory.host_peak
    peak = judge_peak(rounds, thresholds)
    warm_starts = [one.added_start_up for one in timed if not one.is_cold]
    start_up = statistics.median(warm_starts or [timed[0].added_start_up])
    saved = step.before - step.after
    return dataclasses.replace(
        tried,
        effect=_effect(step),
        speedup=1 / step.ratio,
        interval=(1 / step.interval[1], 1 / step.interval[0]) if step.interval else None,
        seconds=step.after,
        peak_memory=peak.after,
        peak_memory_before=peak.before,
        start_up=start_up,
        first_start_up=timed[0].added_start_up if timed[0].is_cold else None,
        pays_after=math.ceil(start_up / saved) if saved > 0 else None,
    )


def with_further_start_up(tried: TriedSet, seconds: float) -> TriedSet:
    """For one that is faster."""
    assert tried.seconds and tried.speedup
    start_up, saved = (tried.start_up or 0) + seconds, tried.seconds * (tried.speedup - 1)
    return dataclasses.replace(tried, start_up=start_up, pays_after=math.ceil(start_up / saved))


def likely_start_up(tried: TriedSet) -> float:
    """That it adds to each run. If it has only started with empty caches, that is a guess."""
    is_cold = tried.first_start_up is not None and tried.rounds == 1
    return (tried.start_up or 0) * (WARM_SHARE if is_cold else 1)


def speedup_of_run(tried: TriedSet, run_steps: int | None) -> float:
    """With its start-up, as far as a check would count that. It is 0 for a set without a time."""
    if not tried.speedup or not tried.seconds:
        return 0.0
    if run_steps is None:
        return tried.speedup
    of_steps = run_steps * tried.seconds
    of_start = max(likely_start_up(tried) - times.START_UP_FLOOR, 0)
    return of_steps * tried.speedup / (of_steps + of_start)


def _effect(step: Measured) -> TuningEffect:
    if step.verdict is Verdict.FASTER:
        return TuningEffect.FASTER
    if step.verdict is Verdict.SLOWER or (step.ratio or 1) > _PLAINLY_SLOWER:
        return TuningEffect.SLOWER
    return TuningEffect.UNCONFIRMED


def with_results(
    tried: TriedSet, own_rounds: Sequence[Round], as_it_is: Sequence[Trace], expected: Expectations
) -> TriedSet:
    """All runs of the script `as_it_is` count, as they show how far its own results vary."""
    paired = [one.before for one in own_rounds]
    further = [trace for trace in as_it_is if not any(trace is one for one in paired)]
    rounds = [*own_rounds, *(dataclasses.replace(own_rounds[0], before=one) for one in further)]
    agreed = results.compare(rounds, expected.lowers_to or Precision.FLOAT64)
    agreement, deviation = agreed.agreement, results.deviation(rounds)
    could_be_chance = expected.may_spread_draws_otherwise and (deviation or 0) < _BY_ANOTHER_MASK
    if agreement is Agreement.DIFFERENT and could_be_chance:
        agreement = Agreement.RANDOM
    if agreement in (Agreement.DIFFERENT, Agreement.WRONG):
        return dataclasses.replace(tried, effect=TuningEffect.OTHER_RESULTS, note=agreed.note)
    caveats = []
    if expected.lowers_to:
        caveats.append(Caveat.LOWER_PRECISION)
    if agreement is Agreement.RANDOM or expected.draws_otherwise:
        caveats.append(Caveat.OTHER_RANDOM)
    return dataclasses.replace(
        tried,
        caveats=caveats,
        deviation=deviation,
        uncompared=agreed.note if agreement is Agreement.NOT_COMPARED else "",
    )
