"""One task, trained in one way."""

from __future__ import annotations

import contextlib
import ctypes
import gc
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

import torch

from kernelwatch.measure import devices, meters
from kernelwatch.measure.metrics import ONLY_CALL
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.measure.serving import request
from kernelwatch.measure.settings import ON_REQUEST
from kernelwatch.workloads.whole_steps.reference import StepBesideReference
from kernelwatch.workloads.whole_steps.tasks import TASKS
from kernelwatch.workloads.whole_steps.trainer import Trainer
from kernelwatch.workloads.whole_steps.ways import WAYS

_NOISE_SHARE = 0.2  # of its limit, below which a gradient's error is luck, and no change


@dataclass(frozen=True)
class WholeStepCase:
    device: str
    model: str
    way: str

    metrics = (ONLY_CALL.error.name, ONLY_CALL.peak.name, ONLY_CALL.time.name)

    @property
    def preset(self) -> str | None:
        task = TASKS[self.model]
        if self.device in task.devices and WAYS[self.way] in task.ways:
            return ON_REQUEST
        return None

    def measure(self) -> Iterator[tuple[str, Reading]]:
        device = devices.open_device(self.device)
        trainer = Trainer(TASKS[self.model], WAYS[self.way], self.device)
        if request.current().verifies or request.wanted(ONLY_CALL.error.name):
            yield from _checked(trainer)
            forget_peak_memory(self.device)
        if request.wanted(ONLY_CALL.peak.name):
            yield ONLY_CALL.peak.name, self._peak_memory(device, trainer)
        if request.wanted(ONLY_CALL.time.name):
            yield ONLY_CALL.time.name, meters.steady_time(device, trainer.step)

    def _peak_memory(self, device: devices.Device, trainer: Trainer) -> Reading:
        if WAYS[self.way].captures and self.device == "cuda":
            reason = "a CUDA graph keeps its memory between the steps"
            return Reading(outcome=Outcome.UNSUPPORTED, reason=reason)
        return meters.peak_memory(device, trainer.step)


def _checked(trainer: Trainer) -> Iterator[tuple[str, Reading]]:
    """The error is kept even where it is too large for the time to count."""
    step = StepBesideReference(trainer)
    floor = _NOISE_SHARE * trainer.task.gradient_limit
    yield ONLY_CALL.error.name, Reading(step.gradient_error().relative, floor=floor)
    step.require_agreement()


def forget_peak_memory(device: str) -> None:
    """The engine packs rivals into a ring by the most that each has taken while it was checked.

    The reference takes several times what a step does, and would keep them in separate rings.
    """
    gc.collect()
    if device == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    else:
        ctypes.CDLL(None).malloc_trim(0)
        with contextlib.suppress(OSError):  # a sandbox may forbid it
            Path("/proc/self/clear_refs").write_text("5")  # the resident peak starts anew
