"""Watching the script as it is: first with a stopwatch and a sampler, and then with profilers."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.analysis.tuning import breakdown, windows
from kernelwatch.containment.sandbox import Sandbox
from kernelwatch.engine.commands import safeguards
from kernelwatch.engine.commands.runs import CommandRun, Launch, finish_turns
from kernelwatch.errors import UserError
from kernelwatch.measure import settings
from kernelwatch.reporting import command_words
from kernelwatch.reporting.text import counted
from kernelwatch.results.traces import Trace
from kernelwatch.watcher.messages import WARM_UP, Profiling, Setup, StepKind

_LEAST_SECONDS = 3.0
_MOST_SECONDS = 8.0  # for which it waits for the end of a second epoch
_WAIT_FOR_TRAINING_SECONDS = 60.0
_TURN_SECONDS = 0.5
_PATIENCE_SECONDS = 900.0
_PROFILED_STEPS = 2
_SPARED_SHARE = 0.3  # of a short run, which is left for the profilers
_GPU_IS_THE_LIMIT = 0.5  # if it is busy for this share of a step, the host's time tells little


@dataclass(frozen=True)
class Surveyed:
    timed: Trace
    profiled: Trace  # the same, unless the command had ended by then


class Surveyor:
    def __init__(
        self, sandbox: Sandbox, launch: Launch, setup: Setup, tick: Callable[[], None]
    ) -> None:
        self._sandbox, self._launch, self._setup, self._tick = sandbox, launch, setup, tick

    def surveyed(self, least_kind: StepKind = StepKind.NONE) -> Surveyed:
        """Steps of a lower kind than that are passed over."""
        with self._started() as run:
            while run.is_alive and (target := _next_target(run, least_kind)):
                self._advance(run, target)
            timed, kind = run.trace, run.trace.kind
            self._require_steps(timed)
            self._profile(run, timed)
        if timed.kind > kind:  # training has begun only among the profiled steps
            return self.surveyed(timed.kind)
        if timed.call_profiles:
            return Surveyed(timed, timed)
        with self._started() as run:
            while run.is_alive and (run.trace.kind < timed.kind or run.steps < WARM_UP):
                self._advance(run, run.steps + 1)
            self._profile(run, timed)
            return Surveyed(timed, run.trace)

    @contextlib.contextmanager
    def _started(self) -> Iterator[CommandRun]:
        with contextlib.closing(CommandRun(self._sandbox, self._launch, self._setup)) as run:
            self._finish_turn(run)
            yield run

    def _advance(self, run: CommandRun, target: int, profiling: Profiling | None = None) -> None:
        if run.is_alive:
            run.begin_turn(target, profiling)
            self._finish_turn(run)

    def _finish_turn(self, run: CommandRun) -> None:
        patience = settings.time_limit(_PATIENCE_SECONDS)
        if finish_turns([run], patience, self._tick):
            run.give_up(patience)

    def _profile(self, run: CommandRun, timed: Trace) -> None:
        if timed.uses_gpu:
            self._advance(run, run.steps + _PROFILED_STEPS, Profiling.OPERATORS)
            self._advance(run, run.steps + _PROFILED_STEPS, Profiling.GPU_WAITS)
        self._advance(run, run.steps + _PROFILED_STEPS, Profiling.CALLS)
        if timed.memory and (breakdown.gpu_busy(timed, run.trace) or 0) > _GPU_IS_THE_LIMIT:
            self._advance(run, run.steps + _steps_to_synchronise(timed), Profiling.SYNCHRONISED)

    def _require_steps(self, trace: Trace) -> None:
        if trace.survey_failure:
            raise UserError(f"kernelwatch could not follow this script:\n{trace.survey_failure}")
        ending = trace.ending
        if ending and (not ending.is_clean or (ending.exception and not trace.steps)):
            failure = command_words.failure(trace)
            cure = self._sandbox.cure_for(failure, ending.path)
            raise UserError(f"The command fails as it is. It {failure}\n{cure}".rstrip())
        if not trace.origin:
            raise UserError(f"Nothing was tuned, as {safeguards.NO_TORCH}")
        if trace.steps < windows.FEWEST_STEPS or not trace.facts:
            raise UserError(
                f"The command ends after {counted(trace.steps, 'step')}, and tuning needs at least"
                f" {windows.FEWEST_STEPS}. Give it the arguments of a real run."
            )


def _next_target(run: CommandRun, least_kind: StepKind) -> int | None:
    """None once it has been watched for long enough, and at the end of an epoch if it has any."""
    trace, steps = run.trace, run.steps
    if steps < windows.FEWEST_STEPS:
        return steps + 2
    seconds = trace.seconds_between(WARM_UP, steps)
    a_step = seconds / (steps - WARM_UP)
    if trace.kind < least_kind or (
        _awaits_training(trace) and seconds < _WAIT_FOR_TRAINING_SECONDS
    ):
        return steps + math.ceil(min(steps, _TURN_SECONDS / a_step))
    last_step = (1 - _SPARED_SHARE) * (breakdown.run_steps(trace) or math.inf)
    epoch = windows.steps_of_an_epoch(trace)
    wanted_seconds = _LEAST_SECONDS if epoch and steps > 2 * epoch else _MOST_SECONDS
    if seconds < wanted_seconds and steps < last_step:
        further = min(steps, _TURN_SECONDS / a_step, last_step - steps)
        return steps + math.ceil(further)
    # The watched steps begin after the start-up, so they are whole epochs as many steps after one.
    to_whole_epochs = -(steps - WARM_UP) % (epoch or 1)
    if 0 < to_whole_epochs * a_step < _LEAST_SECONDS and steps + to_whole_epochs < last_step:
        return steps + to_whole_epochs
    return None


def _awaits_training(trace: Trace) -> bool:
    """Many scripts evaluate their model first, which looks like the steps of an inference."""
    if trace.kind is StepKind.OPTIMIZER or not trace.facts or not trace.origin:
        return False
    if trace.facts.optimizers:
        return True
    sources = filter(Path.is_file, map(Path, trace.origin.users_files))
    return trace.kind is StepKind.MODULE and any(
        b".backward(" in one.read_bytes() for one in sources
    )


def _steps_to_synchronise(timed: Trace) -> int:
    """As many whole epochs as the sampler needs, and a short run has left."""
    a_step = timed.seconds_between(WARM_UP, timed.steps) / (timed.steps - WARM_UP)
    steps = min(_LEAST_SECONDS / 2 / a_step, (breakdown.run_steps(timed) or math.inf) / 10)
    epoch = windows.steps_of_an_epoch(timed) or 1
    if epoch * a_step > _MOST_SECONDS:
        epoch = 1
    return max(int(steps // epoch), 1) * epoch
