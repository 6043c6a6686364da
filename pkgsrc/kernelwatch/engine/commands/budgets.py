"""How much of a check's time its rounds have used.

The budget is meant for steps. A slow start must leave time for them, so the very first start is
free, and those of the first few rounds are charged only up to a share of the budget.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

USUAL_BUDGET, USUAL_GPU_BUDGET = 60.0, 30.0  # seconds for two sides; a GPU's times scatter less
ROUNDS_WITH_CHEAP_STARTS = 4
_STARTS_SHARE = 0.15
_LARGE_STARTS_SHARE = 0.6  # on a GPU, and for sides that run apart, starts are most of a check


@dataclass(frozen=True)
class Limits:
    budget: float | None  # seconds; None for the usual
    to_end: bool = False
    share: float = 1.0  # of the budget, where several functions divide it
    last_step: int | None = None  # if a change is already known to show by then
    profiles: bool = True  # a few steps after a change, to name its cause


@dataclass(frozen=True)
class Spending:
    """At one moment of a check."""

    limits: Limits
    sides: int
    is_on_gpu: bool
    are_apart: bool
    step_seconds: float
    starts_by_round: tuple[tuple[float, ...], ...]  # seconds; one for sides that start together

    @property
    def budget(self) -> float:
        usual = USUAL_GPU_BUDGET if self.is_on_gpu else USUAL_BUDGET
        return (self.limits.budget or usual * self.sides / 2) * self.limits.share

    @property
    def seconds_spent(self) -> float:
        return self.step_seconds + self._charge_for_starts()

    @property
    def seconds_left(self) -> float:
        if self.limits.to_end and len(self.starts_by_round) <= ROUNDS_WITH_CHEAP_STARTS:
            return math.inf
        return self.budget - self.seconds_spent

    def charge_for_another_round(self) -> float:
        """Its starts are taken to last as long as those of the last one."""
        return self._charge_for_further(self.starts_by_round[-1:])

    def seconds_to_wait(self) -> float | None:
        """Of the wall clock, unless the command ends first. None while that cannot be told."""
        finished = tuple(starts for starts in self.starts_by_round if starts)
        if not finished or self.limits.to_end:
            return None
        # A start that is under way, or the second that is owed, will take as long as the last.
        is_start_coming = len(finished) < max(len(self.starts_by_round), 2)
        coming = finished[-1:] if is_start_coming else ()
        so_far = dataclasses.replace(self, starts_by_round=finished)
        of_steps = max(self.seconds_left - so_far._charge_for_further(coming), 0)
        return of_steps + sum(map(sum, coming))

    def _charge_for_further(self, starts: tuple[tuple[float, ...], ...]) -> float:
        later = dataclasses.replace(self, starts_by_round=self.starts_by_round + starts)
        return later._charge_for_starts() - self._charge_for_starts()

    def _charge_for_starts(self) -> float:
        share = _LARGE_STARTS_SHARE if self.are_apart or self.is_on_gpu else _STARTS_SHARE
        cheap = self.starts_by_round[:ROUNDS_WITH_CHEAP_STARTS]
        early = [seconds for starts in cheap for seconds in starts]
        late = sum(map(sum, self.starts_by_round[ROUNDS_WITH_CHEAP_STARTS:]))
        return min(sum(early[1:]), share * self.budget) + late
