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
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.traces import Round, Trace
from kernelwatch.results.verdicts import Agreement, Verdict
from kernelwatch.watcher.messages import WARM_UP, Precision

_PLAINLY_SLOWER = 1.15  # in a single round; it is then not worth a second


@dataclass(frozen=True)
class Expectations:
    """How a set's results are known to differ from the script's own."""

    lowers_to: Precision | None
    may_spread_draws_otherwise: bool
    draws_otherwise_later: bool


@dataclass(frozen=True)
class TimedRound:
    round: Round
    warm_up: int
    is_cold: bool  # the first of a set, which may have filled a compiler's cache

    @property
    def warm(self) -> Round:
        """A side that was too slow to get far has a shorter warm-up."""
        step = self.warm_up if self.round.steps > self.warm_up else self.round.steps // 2
        before, after = (trace.warm_from(max(step, WARM_UP)) for trace in self.round.sides)
        return Round(before, after, is_start_timed=False)

    @property
    def added_start_up(self) -> float:
        before, after = (self._start_up(trace) for trace in self.round.sides)
        return max(after - before, 0.0)

    def _start_up(self, trace: Trace) -> float:
        """From the import of torch to the last step, less what warm steps would have taken."""
        warm_up = (
            min(self.warm_up, trace.steps // 2) if trace.steps <= self.warm_up else self.warm_up
        )
        a_step = trace.seconds_between(warm_up, trace.steps) / (trace.steps - warm_up)
        return trace.clock_at(warm_up) - (trace.torch_imported_at or 0) - warm_up * a_step


def with_effect(
    tried: TriedSet, timed: Sequence[TimedRound], expected: Expectations, thresholds: Thresholds
) -> TriedSet:
    """For a set that has run without a failure."""
    rounds = [one.round for one in timed]
    tried = _with_results(tried, rounds, expected)
    step = times.step_time([one.warm for one in timed], thresholds)
    if not tried.works or not step.ratio or not step.before or not step.after:
        return tried
    peak = memory.gpu_peak if rounds[0].before.uses_gpu else memory.host_peak
    warm_starts = [one.added_start_up for one in timed if not one.is_cold]
    start_up = statistics.median(warm_starts or [timed[0].added_start_up])
    saved = step.before - step.after
    return dataclasses.replace(
        tried,
        effect=_effect(step),
        speedup=1 / step.ratio,
        interval=(1 / step.interval[1], 1 / step.interval[0]) if step.interval else None,
        seconds=step.after,
        peak_memory=peak(rounds, thresholds).after,
        start_up=start_up,
        first_start_up=timed[0].added_start_up if timed[0].is_cold else None,
        pays_after=math.ceil(start_up / saved) if saved > 0 else None,
    )


def costs_more_than_it_saves(tried: TriedSet, run_steps: int | None) -> bool:
    """In the whole run, by more than a check would put up with at a start."""
    if run_steps is None or not tried.speedup or not tried.seconds:
        return False
    saved = run_steps * tried.seconds * (tried.speedup - 1)
    return (tried.start_up or 0) - max(saved, 0) > times.START_UP_FLOOR


def _effect(step: Measured) -> TuningEffect:
    if step.verdict is Verdict.FASTER:
        return TuningEffect.FASTER
    if step.verdict is Verdict.SLOWER or (step.ratio or 1) > _PLAINLY_SLOWER:
        return TuningEffect.SLOWER
    return TuningEffect.UNCONFIRMED


def _with_results(tried: TriedSet, rounds: Sequence[Round], expected: Expectations) -> TriedSet:
    agreed = results.compare(rounds, expected.lowers_to or Precision.FLOAT64)
    agreement = agreed.agreement
    if agreement is Agreement.DIFFERENT and expected.may_spread_draws_otherwise:
        agreement = Agreement.RANDOM
    if agreement in (Agreement.DIFFERENT, Agreement.WRONG):
        return dataclasses.replace(tried, effect=TuningEffect.OTHER_RESULTS, note=agreed.note)
    caveats = []
    if expected.lowers_to:
        caveats.append(Caveat.LOWER_PRECISION)
    if agreement is Agreement.RANDOM or expected.draws_otherwise_later:
        caveats.append(Caveat.OTHER_RANDOM)
    return dataclasses.replace(
        tried,
        caveats=caveats,
        deviation=results.deviation(rounds),
        results_were_compared=agreement is not Agreement.NOT_COMPARED,
    )
