"""Measuring benchmarks for a check: all of its sides take their turns in the same rings."""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from kernelwatch.engine import needs
from kernelwatch.engine.cases import Case, Side
from kernelwatch.engine.passes import Passes
from kernelwatch.engine.schedule import Schedule
from kernelwatch.jobs import check_results, conditions, explaining
from kernelwatch.measure.record import Outcome
from kernelwatch.results import axes, provenance_diff
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.runs import Ring

# Told after each ring: what is being compared, the benchmarks settled, and all of them.
Progress = Callable[[str, int, int], None]


class CheckRings:
    """Sides are known by their numbers here. The first is 0."""

    def __init__(
        self,
        passes: Passes,
        sides: Sequence[Side],
        cases: Sequence[Case],
        thresholds: Thresholds,
        budget: float,
        *,
        is_one_stack: bool,
    ) -> None:
        self._passes, self._sides, self._is_one_stack = passes, sides, is_one_stack
        self._load = conditions.LoadMonitor()
        self._ids = [side.name for side in sides]
        plan = dataclasses.replace(needs.CHECK, budget=budget, thresholds=thresholds)
        # Any two sides may decide the ranking, so rounds go on until each pair has its verdict.
        every_pair = needs.Stored(order=list(itertools.combinations(self._ids, 2)))
        self.schedule = Schedule(passes, dict.fromkeys(sides, cases), plan, stored=every_pair)
        self.seconds = 0.0

    def measure(self, title: str, progress: Progress) -> None:
        targets = [(trial, target) for trial in self.schedule.cases for target in trial.targets]

        def tell(*_: float) -> None:
            self._load.look()
            settled = sum(self.schedule.is_settled(*pair) for pair in targets)
            progress(title, settled, len(targets))

        started = time.monotonic()
        try:
            self.schedule.run(tell)
        finally:
            self.seconds = round(time.monotonic() - started, 1)

    def rings(self) -> list[Ring]:
        """As far as they have come, if the measuring was interrupted."""
        rings = list(self.schedule.rings())
        return check_results.blaming_the_code(rings, self._ids) if self._is_one_stack else rings

    def profiles(self, cases: Sequence[Case], later: int, traces: Path | None) -> list[Ring]:
        pair = [self._sides[0], self._sides[later]]
        return list(explaining.profiles(self._passes, cases, pair, traces, later))

    def provenance(self, number: int) -> dict[str, str]:
        """Of that side's numbers, or else of its failures."""
        side = self._sides[number]
        readings = []
        for trial in self.schedule.cases:
            for rounds in trial.rounds.values():
                readings += [one[side] for one in rounds if side in one]
        numbers = [reading for reading in readings if reading.outcome is Outcome.OK]
        return provenance_diff.in_brief(reading.provenance for reading in numbers or readings)

    def warnings(self, later: int) -> list[str]:
        readings = (side.reading for ring in self.rings() for side in ring.sides)
        return self._load.warnings(
            self.provenance(0),
            self.provenance(later),
            axis=axes.MAIN if self._is_one_stack else axes.RELEASES,
            throttled=any(reading.details.get("throttled") for reading in readings),
        )
