"""Turns that show what a GPU's queue hides: who waits for it, and who has filled it."""

from __future__ import annotations

import collections
import contextlib
import sys
import warnings
from typing import Any

import torch

from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.watcher import naming
from kernelwatch.watcher.calls import interception
from kernelwatch.watcher.calls.interception import InterceptedCall
from kernelwatch.watcher.messages import CallSite, TurnReport
from kernelwatch.watcher.places import Sampler


class WaitCounter:
    """torch warns of each call that waits for the GPU, if it is asked to."""

    def __init__(self, files: UsersFiles, steps: int) -> None:
        self._files, self._first_step = files, steps
        self._waits: collections.Counter[CallSite] = collections.Counter()
        self._running = contextlib.ExitStack()
        self._running.enter_context(warnings.catch_warnings())
        warnings.simplefilter("always")
        warnings.showwarning = self._note
        if hasattr(torch.cuda, "set_sync_debug_mode"):  # from torch 1.10
            usual = torch.cuda.get_sync_debug_mode()
            self._running.callback(torch.cuda.set_sync_debug_mode, usual)
            torch.cuda.set_sync_debug_mode("warn")

    def finish(self, report: TurnReport, steps: int) -> None:
        self._running.close()
        count = max(steps - self._first_step, 1)
        report.gpu_waits = {site: waits / count for site, waits in self._waits.items()}

    def _note(self, message: Any, *_: Any, **__: Any) -> None:
        caller = sys._getframe(1)
        own = self._files.frames(caller)
        if own and "called a synchronizing" in str(message) and not _is_watchers_work(caller):
            self._waits[
                CallSite("", self._files.line(own[-1]), naming.source_line(own[-1]), "")
            ] += 1


class SynchronisedSampler:
    """Each call of torch waits for the GPU, so that the GPU's time is spent on that call's line."""

    def __init__(self, sampler: Sampler) -> None:
        self._backward = torch.autograd.backward
        torch.autograd.backward = self._backward_and_wait
        interception.listen(_run_and_wait)
        sampler.resume()

    def finish(self, report: TurnReport, steps: int) -> None:
        interception.listen(None)
        torch.autograd.backward = self._backward
        report.synchronised_places, report.seconds_by_place = report.seconds_by_place, {}

    def _backward_and_wait(self, *arguments: Any, **options: Any) -> None:
        self._backward(*arguments, **options)
        torch.cuda.synchronize()


def _run_and_wait(call: InterceptedCall) -> Any:
    result = call.run()
    torch.cuda.synchronize()
    return result


def _is_watchers_work(frame: Any) -> bool:
    while frame:
        if frame.f_globals.get("__name__") in (
            "kernelwatch.watcher.turns",
            "kernelwatch.watcher.results",
        ):
            return True
        frame = frame.f_back
    return False
