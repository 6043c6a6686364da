"""One round of a set of remedies, divided into what is paid once and what is paid in each step."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import statistics
from dataclasses import dataclass

from kernelwatch.results.traces import Round, Trace
from kernelwatch.watcher.messages import WARM_UP

_STALL = 3  # times the usual ratio between the sides
_MOST_STALLS = 3  # more are no cost that is paid once


@dataclass(frozen=True)
class TimedRound:
    round: Round
    warm_up: int
    is_cold: bool  # the first of a set, which may have filled a compiler's cache

    @functools.cached_property
    def warm(self) -> Round:
        """As if the warm-up were start-up.

        With an empty cache, a kernel that is first needed late is compiled among the timed steps.
        That must not make a good remedy look bad, so there a few stalls count as start-up too.
        """
        step = self.warm_up
        if self.round.steps <= step:  # it was too slow to get that far
            step = max(self.round.steps // 2, WARM_UP)
        before, after = (trace.warm_from(step) for trace in self.round.sides)
        if self.is_cold:
            after = _without_stalls(after, before)
        return Round(before, after, is_start_timed=False)

    @property
    def added_start_up(self) -> float:
        before, after = map(_start_up, self.round.sides, self.warm.sides)
        return max(after - before, 0.0)


def _start_up(whole: Trace, warm: Trace) -> float:
    """All from the import of torch to the last step, less what warm steps would have taken."""
    a_step = warm.seconds_between(WARM_UP, warm.steps) / max(warm.steps - WARM_UP, 1)
    return whole.clock_at(whole.steps) - (whole.torch_imported_at or 0) - whole.steps * a_step


def _without_stalls(trace: Trace, other: Trace) -> Trace:
    """A stall is a stretch between two readings that is far slower than usual, beside the other."""
    stretches = list(itertools.pairwise(trace.positions[1:]))
    ratios = [trace.seconds_between(*one) / other.seconds_between(*one) for one in stretches]
    usual = statistics.median(ratios or [1.0])
    if sum(ratio > _STALL * usual for ratio in ratios) > _MOST_STALLS:
        return trace
    clocks = trace.clocks[:2]
    for stretch, ratio in zip(stretches, ratios, strict=True):
        counted = usual if ratio > _STALL * usual else ratio
        clocks.append(clocks[-1] + counted * other.seconds_between(*stretch))
    return dataclasses.replace(trace, clocks=clocks)
