"""What a further start of each side tells of a change: where numbers part, and what leaks."""

from __future__ import annotations

import dataclasses
import time
from dataclasses import dataclass

from kernelwatch.analysis.commands import causes, first_differences
from kernelwatch.analysis.commands.findings import Figure
from kernelwatch.engine.commands import probes
from kernelwatch.engine.commands.probes import Probe
from kernelwatch.engine.commands.runs import Launch
from kernelwatch.jobs.commands import comparisons
from kernelwatch.jobs.commands.comparisons import Watched
from kernelwatch.jobs.commands.pair_checks import WatchedPair
from kernelwatch.jobs.commands.watching import CommandWatch
from kernelwatch.measure.calls.records import RecordedCall
from kernelwatch.reporting import published
from kernelwatch.reporting.checks import known_breaks
from kernelwatch.results.causes import CallChange, FirstDifference
from kernelwatch.results.traces import Round, Trace
from kernelwatch.results.verdicts import Check, CheckedSide, Comparison, Result, Verdict
from kernelwatch.watcher.messages import NEVER, WARM_UP, Profiling, Setup, WantedCall

_LEAST_PATIENCE_SECONDS = 60.0
_MOST_SECONDS_TO_A_STEP = 30.0  # a difference that comes later is not followed up
_FIRST_STEPS = 8  # in which the sides' numbers can still agree
_LEAK_STEPS = 6
_LEAKS = (Figure.LEAK, Figure.CALL_LEAK)


def with_causes(check: Check, pair: WatchedPair) -> Check:
    looks = closer_looks(pair)
    torches = (check.before.provenance.get("torch", ""), check.after.provenance.get("torch", ""))
    results = [_with_first_difference(one, looks[one.name], torches[1]) for one in check.results]
    cases = [_with_cause(case, looks[case.owner], torches, check.after) for case in check.cases]
    return dataclasses.replace(check, cases=cases, results=results)


def closer_looks(pair: WatchedPair) -> dict[str, CloserLook]:
    """By the name of the command, or of each function."""
    return {
        watched.name: CloserLook(pair, watch, watched)
        for watch, watched in zip(pair.watches, pair.watched, strict=True)
    }


def _with_first_difference(result: Result, look: CloserLook, torch: str) -> Result:
    found = look.first_difference() if result.fails_the_gate else None
    if found is None:
        return result
    known = published.wrong_result(found, torch)
    return dataclasses.replace(result, first_difference=found, known=known)


def _with_cause(
    case: Comparison, look: CloserLook, torches: tuple[str, str], after: CheckedSide
) -> Comparison:
    leaks = [comparisons.benchmark_name(case.owner, figure) for figure in _LEAKS]
    if case.benchmark in leaks and case.verdict is Verdict.SLOWER:
        return dataclasses.replace(case, calls=look.leaking_calls())
    if case.verdict is Verdict.BROKEN and (ending := look.later_failure().ending):
        known = known_breaks.failed_import(ending.callee, after.provenance)
        return dataclasses.replace(case, known=known or published.failure(ending.callee, *torches))
    return case


@dataclass(frozen=True)
class CloserLook:
    """At a command, or at one function."""

    pair: WatchedPair
    watch: CommandWatch
    watched: Watched

    def first_difference(self) -> FirstDifference | None:
        results, longest = self.watched.findings.results, self.watched.findings.longest
        step = results.step if results else 1
        if longest.seconds_until(step) > _MOST_SECONDS_TO_A_STEP and step > WARM_UP:
            return None
        # A loss may be NaN through the backward pass of the step before.
        first = 1 if step <= _FIRST_STEPS else step - 1
        setup = dataclasses.replace(self._setup, logged_steps=range(first, step + 1))
        # Compiled code makes no calls that could be seen, so here it runs as it is written.
        launches = [_uncompiled(launch) for launch in self._launches]
        probe = Probe(setup, longest.kind, step, self._patience(step))
        before, after = self._traces(launches, probe, "the first call that differs")
        return first_differences.first_difference(before.logged_calls, after.logged_calls)

    def leaking_calls(self) -> tuple[CallChange, ...]:
        kind, seconds = self.watched.findings.longest.kind, self._patience(WARM_UP + _LEAK_STEPS)
        probe = Probe(self._setup, kind, WARM_UP, seconds, Profiling.LEAKS, _LEAK_STEPS)
        before, after = self._traces(self._launches, probe, "the line that leaks")
        return causes.leaking_calls(Round(before, after, is_start_timed=False))

    def captured_call(self, wanted: WantedCall) -> RecordedCall | None:
        """On the later side."""
        seen = self.later_failure()
        setup = dataclasses.replace(self._setup, wanted_call=wanted)
        steps = NEVER if seen.ending else seen.steps
        probe = Probe(setup, seen.kind, steps, self._patience(seen.position))
        return self._traces(self._launches[1:], probe, "the call's arguments")[0].captured_call

    def later_failure(self) -> Trace:
        """The later side's start that has failed, or else its longest."""
        findings = self.watched.findings
        return findings.faulty.round.after if findings.faulty else findings.longest.after

    @property
    def _setup(self) -> Setup:
        reached = self.watched.findings.longest.before.kind
        kinds = tuple(kind for kind in self.watch.setup.kinds if not reached or kind <= reached)
        return Setup(self.watch.setup.users_folders, kinds)

    @property
    def _launches(self) -> list[Launch]:
        sides = (self.pair.sides.old, self.pair.sides.new)
        return [side.launch(self.watched.function) for side in sides]

    def _patience(self, position: int) -> float:
        traces = (*self.watched.findings.longest.sides, self.later_failure())
        return _LEAST_PATIENCE_SECONDS + 3 * max(trace.clock_at(position) for trace in traces)

    def _traces(self, launches: list[Launch], probe: Probe, sought: str) -> list[Trace]:
        began, options = time.monotonic(), self.pair.options

        def tick() -> None:
            spent = round(time.monotonic() - began)
            options.progress(f"looking for {sought}", spent, max(round(probe.seconds), spent))

        are_apart = self.watch.schedule.are_apart
        return probes.traces(options.sandbox, launches, probe, tick, are_apart=are_apart)


def _uncompiled(launch: Launch) -> Launch:
    return dataclasses.replace(launch, env={**launch.env, "TORCHDYNAMO_DISABLE": "1"})
