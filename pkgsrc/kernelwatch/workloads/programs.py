"""A user's training script as it is, run as `__main__`."""

from __future__ import annotations

import contextlib
import os
import runpy
import sys
import time
from dataclasses import dataclass, field
from typing import Iterator, NoReturn

from kernelwatch.measure import devices, meters, profiles, settings
from kernelwatch.measure.record import FEWEST_STEPS, OUTPUTS, Reading
from kernelwatch.measure.settings import wanted
from kernelwatch.measure.users_code import long_runs, outputs
from kernelwatch.workloads import scripts, working_copy
from kernelwatch.workloads.stepping import Ended, Stepper

_WARM_UP = 2  # steps, in which an optimizer's state and the gradients are made
_MOST_STEPS, _MOST_SECONDS = 100, 2.0  # of a round


@dataclass(frozen=True)
class ProgramCase:
    command: list[str]  # what follows `python`
    path: str  # of its file; empty for a module that is installed
    folder: str
    steps: int = 0  # of a round; with none, it is timed whole
    device: str = "cpu"
    _stepper: Stepper = field(default_factory=Stepper)

    metrics = (OUTPUTS, "first_call_time", "peak_memory", "held_memory", "time")

    def main(self) -> NoReturn:
        self._stepper.serve(self._run)

    def _run(self) -> None:
        command = [working_copy.moved(word, self.folder) for word in self.command]
        if command[0] == "-m":
            sys.argv = command[1:]
            runpy.run_module(command[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = command
            runpy.run_path(working_copy.moved(self.path, self.folder), run_name="__main__")

    def measure(self) -> Iterator[tuple[str, Reading]]:
        beside = self.folder if self.command[0] == "-m" else os.path.dirname(self.path)
        scripts.prepare(self.folder, beside)
        with scripts.blaming():
            if wanted(OUTPUTS):
                yield OUTPUTS, self._outputs()
            else:
                yield from self._of_steps() if self.steps else self._of_the_whole()

    def _outputs(self) -> Reading:
        """With the number of steps that a round can take."""
        ends: list[float] = []
        found = []
        with scripts.watching(self._stepper.within) as (losses, draws), contextlib.suppress(Ended):
            while len(ends) < FEWEST_STEPS or (
                len(ends) < _WARM_UP + _MOST_STEPS
                and ends[-1] < ends[_WARM_UP - 1] + _MOST_SECONDS
                and not settings.asked(settings.DRAWS)
            ):
                self._stepper()
                ends.append(time.perf_counter())
                found.append(outputs.summaries(losses))
                losses.clear()
        timed = ends[_WARM_UP:] if len(ends) >= FEWEST_STEPS else []
        fitting = sum(end < ends[_WARM_UP - 1] + _MOST_SECONDS for end in timed)
        details = {"calls": found[:FEWEST_STEPS], "draws": draws, "device": scripts.device_in_use()}
        return Reading(max(fitting, 2) if timed else 0, details={**details, "of": "loss"})

    def _of_steps(self) -> Iterator[tuple[str, Reading]]:
        step, start = self._stepper, time.perf_counter()
        step()
        yield "first_call_time", Reading(time.perf_counter() - start)
        device = devices.open_device(self.device)
        step.advance(_WARM_UP - 1)
        if wanted("peak_memory", "held_memory"):
            yield from zip(("peak_memory", "held_memory"), meters.memory(device, step))

        def seconds(count: int) -> float:
            try:
                return device.seconds(lambda: step.advance(count)) / count
            except Ended:  # turns that were taken again have used its steps up, so it starts anew
                step.advance(_WARM_UP)
                return device.seconds(lambda: step.advance(count)) / count

        reading = long_runs.of_calls(seconds, self.steps, cores=device.cores, own_threads=2)
        yield "time", profiles.attached(reading, device, step)

    def _of_the_whole(self) -> Iterator[tuple[str, Reading]]:
        run, device = self._stepper, devices.open_device(self.device)
        run.is_whole, start = True, time.perf_counter()
        if wanted("peak_memory"):
            yield "peak_memory", meters.peak_memory(device, run)
            seconds = time.perf_counter() - start  # it only shows that the script runs
        else:
            seconds = device.seconds(run)
        yield "time", profiles.attached(Reading(seconds), device, run)
