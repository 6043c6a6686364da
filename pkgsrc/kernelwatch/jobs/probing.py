"""A first run of a user's script on both sides: what it has, and whether its results agree."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from kernelwatch.analysis import outputs
from kernelwatch.engine.cases import Case, Side, Target
from kernelwatch.engine.passes import Order, Passes
from kernelwatch.errors import UserError
from kernelwatch.jobs import scripts
from kernelwatch.jobs.scripts import Script
from kernelwatch.measure import settings
from kernelwatch.measure.record import OUTPUTS, Outcome, Reading
from kernelwatch.results import points
from kernelwatch.results.verdicts import Agreement, Comparison, Result, Verdict

_TARGET = Target(OUTPUTS, None, "", OUTPUTS)


class Probe:
    def __init__(
        self, passes: Passes, script: Script, sides: Sequence[Side], labels: Sequence[str]
    ) -> None:
        self._passes, self._script, self._sides, self._labels = passes, script, sides, labels
        self._first = functools.cache(self._run)
        self.results: list[Result] = []
        self._notes: dict[str, str] = {}

    def cases(self) -> list[Case]:
        """A function that only one side has is among them."""
        script = self._script
        working = self._working(script.program() if script.command else script.function(""))
        if script.command:
            steps = int(min(reading.value or 0 for reading in working))
            self._notes = {
                "track_time": "of an optimizer's step" if steps else "of the whole script",
                "track_first_call_time": "start-up, until the first step has ended",
            }
            return [script.program(steps, working[0].details["device"])]
        names = dict.fromkeys(name for reading in working for name in reading.details["functions"])
        if not names:
            raise UserError(scripts.no_functions(script))
        return list(map(script.function, names))

    def compare_results(self, cases: Sequence[Case]) -> None:
        for case in cases:
            before, after = self._first(case)
            if before.outcome is after.outcome is Outcome.OK:
                again = functools.partial(self._with_draws, case)
                self.results.append(
                    Result(case.name, *outputs.compare(before.details, after.details, again))
                )

    def judged(self, case: Comparison) -> Comparison:
        """A wrong result is no faster one."""
        name, metric = points.suite_of(case.benchmark), case.benchmark.rpartition(".")[2]
        result = next((one for one in self.results if one.name == name), None)
        if result and result.agreement is Agreement.WRONG:
            note = f"{result.agreement}: {result.note}"
            blank = {"ratio": None, "interval": None, "operators": (), "known": ""}
            return dataclasses.replace(case, verdict=Verdict.BROKEN, note=note, **blank)  # type: ignore[arg-type]
        notes = filter(None, [self._notes.get(metric), case.note])
        is_checked = bool(result and result.agreement is not Agreement.NOT_COMPARED)
        return dataclasses.replace(case, note="; ".join(notes), checked=is_checked)

    def _working(self, case: Case) -> list[Reading]:
        found = self._first(case)
        if working := [reading for reading in found if reading.outcome is Outcome.OK]:
            return working
        lines = (
            f"  {word} ({label}): {reading.reason}"
            for word, label, reading in zip(("before", "after"), self._labels, found, strict=True)
        )
        raise UserError("\n".join(["The script fails on both sides:", *lines]))

    def _with_draws(self, case: Case) -> list[outputs.Outputs]:
        found = self._run(case, settings.DRAWS)
        return [reading.details for reading in found if reading.outcome is Outcome.OK]

    def _run(self, case: Case, *flags: str) -> list[Reading]:
        orders = [Order(side, case, (_TARGET,), flags) for side in self._sides]
        self._passes.workers.prepare((side, case) for side in self._sides)
        return [report.readings[OUTPUTS] for report in self._passes.alone(orders)]
