"""Further starts of a command that are not timed, to see where a change arises."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelwatch.containment.sandbox import Sandbox
from kernelwatch.engine.commands.runs import CommandRun, Launch, finish_turns
from kernelwatch.results.traces import Trace
from kernelwatch.watcher.messages import Profiling, Setup, StepKind


@dataclass(frozen=True)
class Probe:
    setup: Setup
    kind: StepKind  # by which its steps are counted
    steps: int  # after which it ends, unless it has captured a call before
    seconds: float  # after which it ends all the same
    profiling: Profiling | None = None  # of some further steps
    profiled_steps: int = 0


def traces(
    sandbox: Sandbox,
    launches: Sequence[Launch],
    probe: Probe,
    tick: Callable[[], None],
    *,
    are_apart: bool,
) -> list[Trace]:
    """One for each launch. A start that fails or stalls leaves what it had seen by then."""
    groups = [[launch] for launch in launches] if are_apart else [list(launches)]
    found = []
    for group in groups:
        with contextlib.ExitStack() as started:
            runs = [
                started.enter_context(contextlib.closing(CommandRun(sandbox, one, probe.setup)))
                for one in group
            ]
            _run_side_by_side(runs, probe, tick)
        found += [run.trace for run in runs]
    return found


def _run_side_by_side(runs: Sequence[CommandRun], probe: Probe, tick: Callable[[], None]) -> None:
    deadline = time.monotonic() + probe.seconds

    def finish(going: Sequence[CommandRun]) -> None:
        for late in finish_turns(going, deadline - time.monotonic(), tick):
            late.close()

    finish(runs)
    while going := [run for run in runs if _has_further_to_go(run, probe)]:
        for run in going:
            target = 2 * run.steps + 1
            run.begin_turn(min(target, probe.steps) if run.trace.kind >= probe.kind else target)
        finish(going)
    if probe.profiling:
        alive = [run for run in runs if run.is_alive]
        for run in alive:
            run.begin_turn(run.steps + probe.profiled_steps, probe.profiling)
        finish(alive)


def _has_further_to_go(run: CommandRun, probe: Probe) -> bool:
    wanted = probe.setup.wanted_call
    # The code may catch the error of a call, so only its end tells which one it dies of.
    if not run.is_alive or (wanted and not wanted.fails and run.trace.captured_call):
        return False
    return run.trace.kind < probe.kind or run.steps < probe.steps
