"""Profiling a few further steps of each side, once a round has shown a change."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from kernelwatch.engine.commands.runs import CommandRun, finish_turns
from kernelwatch.watcher.messages import Profiling

_PROFILES, _PROFILE_SECONDS, _MOST_PROFILED_STEPS = 3, 0.005, 10
_LEAST_PATIENCE_SECONDS = 30.0


def profile_in_turns(
    runs: Sequence[CommandRun], tick: Callable[[], None], *, saves_traces: bool
) -> None:
    """The runs are paused between two turns. Their time and memory no longer count afterwards."""
    step = max(run.trace.seconds_between(run.steps - 1, run.steps) for run in runs)
    steps = min(math.ceil(_PROFILE_SECONDS / step), _MOST_PROFILED_STEPS)
    repeats = _PROFILES if step < 1 else 1
    kinds = [Profiling.OPERATORS] * repeats + [Profiling.CALLS] * repeats
    for number, profiling in enumerate(kinds):
        saves_trace = saves_traces and number == 0
        for run in runs:
            if run.is_alive:
                run.begin_turn(run.steps + steps, profiling, saves_trace=saves_trace)
                if finish_turns([run], _LEAST_PATIENCE_SECONDS + 10 * step, tick):
                    run.close()
