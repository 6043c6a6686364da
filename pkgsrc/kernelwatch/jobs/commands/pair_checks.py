"""What the rounds of a command show of one side against another, as a `Check`."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelwatch.analysis.commands.findings import Figure
from kernelwatch.engine.commands.launches import PreparedSide
from kernelwatch.jobs import check_results, conditions, explaining
from kernelwatch.jobs.commands import comparisons, safeguards
from kernelwatch.jobs.commands.comparisons import Watched
from kernelwatch.jobs.commands.launches import PreparedPair
from kernelwatch.jobs.commands.watching import CommandWatch, WatchOptions
from kernelwatch.jobs.differences import Differences, SeenEnvironment
from kernelwatch.reporting import command_words
from kernelwatch.results import axes, machines, provenance_diff
from kernelwatch.results.traces import Trace
from kernelwatch.results.verdicts import Check, CheckedSide, Comparison, Result


@dataclass(frozen=True)
class WatchedPair:
    sides: PreparedPair
    numbers: tuple[int, int]  # of the two among all sides
    watches: Sequence[CommandWatch]
    options: WatchOptions

    @cached_property
    def watched(self) -> list[Watched]:
        return [watch.between(*self.numbers) for watch in self.watches]

    @cached_property
    def _environments(self) -> tuple[SeenEnvironment, SeenEnvironment]:
        rounds = [one.findings.longest for one in self.watched]
        return (
            _seen(self.sides.old, [one.before for one in rounds]),
            _seen(self.sides.new, [one.after for one in rounds]),
        )

    @cached_property
    def differences(self) -> Differences:
        return Differences(*self._environments)

    def rows(self) -> list[Comparison]:
        return check_results.in_order(row for one in self.watched for row in one.rows())

    def results(self) -> list[Result]:
        is_ignored = self.options.ignores_results or self.sides.is_varied
        found = []
        for one in self.watched:
            if agreed := one.findings.results:
                found.append(Result(one.name, agreed.agreement, agreed.note, is_ignored))
        return found

    def check(self, seconds: float, load: conditions.LoadMonitor) -> Check:
        before, after = self.sides.old.side, self.sides.new.side
        was, now = self.differences.provenances()
        thresholds, budget = self.options.thresholds, sum(w.schedule.budget for w in self.watches)
        cases = check_results.with_known_findings(self.rows(), was, now)
        moved = provenance_diff.packages(was, now, after.axis)
        return Check(
            CheckedSide(before.id, before.name, was, before.shown_values),
            CheckedSide(after.id, after.name, now, after.shown_values),
            machines.describe(),
            finished=check_results.time_stamp(),
            seconds=seconds,
            settings={**thresholds.rises, "risk": thresholds.risk, "budget": budget},
            warnings=self._warnings(load, was, now),
            cases=cases,
            packages=[provenance_diff.change(key, was, now) for key in moved],
            needed_budget=self._needed_budget(cases, budget),
            results=self.results(),
            extent=self._extent(),
            other_differences=[
                *(setting.text for setting in self.differences.settings),
                *self.differences.build_facts(),
            ],
        )

    def keep_traces(self, folder: Path) -> None:
        for one in self.watched:
            benchmark = comparisons.benchmark_name(one.name, Figure.STEP)
            for its_round in one.rounds:
                for word, trace in zip(("before", "after"), its_round.sides, strict=True):
                    if trace.trace_file:
                        name = explaining.trace_name(benchmark, (), word, self.numbers[1])
                        shutil.copyfile(trace.trace_file, folder / name)

    def _warnings(
        self, load: conditions.LoadMonitor, was: dict[str, str], now: dict[str, str]
    ) -> list[str]:
        is_one_environment = self.sides.old.python == self.sides.new.python
        axis = axes.MAIN if is_one_environment else axes.RELEASES
        # What the user has varied, such as the number of threads, is meant to differ.
        found = load.warnings(now if self.sides.is_varied else was, now, axis=axis)
        found += [warning for one in self.watched for warning in one.warnings()]
        found += safeguards.warnings_of_commits(self.sides, self.watched)
        if any(watch.schedule.are_apart for watch in self.watches):
            found.append("The sides cannot run at once, so they ran one after the other.")
        for label, environment in zip(self.sides.labels, self._environments, strict=True):
            for extension in environment.unloaded_extensions():
                found.append(
                    f"In {label}, {extension} is installed, but PyG could not load it and does"
                    " without. Install the build that matches that side's torch."
                )
        return found

    def _extent(self) -> str:
        first = self.watched[0]
        if first.function or first.findings.faulty:
            return ""
        return command_words.extent(first.findings.longest)

    def _needed_budget(self, cases: Sequence[Comparison], budget: float) -> float | None:
        """Five times the longest round, of a few steps at least: three rounds, and their starts."""
        if not any(case.may_hide_a_slowdown for case in cases):
            return None
        rounds = [one.findings.longest for one in self.watched]
        longest = max(one.seconds_until(one.reach) for one in rounds)
        a_step = max(sum(trace.seconds_between(1, 2) for trace in one.sides) for one in rounds)
        return float(f"{max(2 * budget, len(rounds) * 5 * max(longest, 3 * a_step)):.2g}")


def _seen(side: PreparedSide, traces: Sequence[Trace]) -> SeenEnvironment:
    origins = [trace.origin for trace in traces if trace.origin]
    return SeenEnvironment(
        provenance_diff.in_brief(origin.provenance for origin in origins),
        side.package_folders,
        imported={name: at for origin in origins for name, at in origin.package_folders.items()},
        settings={name: one for origin in origins for name, one in origin.settings.items()},
        has_failed=any(trace.ending and not trace.ending.is_clean for trace in traces),
    )
