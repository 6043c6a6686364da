"""A `bench_` function of a user's script, and what it shares with a program that runs as it is."""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import os
import random
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Iterator

import torch

from kernelwatch.measure import compat, devices, meters, settings
from kernelwatch.measure.record import OUTPUTS, NoNumber, Outcome, Reading, publishable
from kernelwatch.measure.settings import wanted
from kernelwatch.measure.users_code import lines, outputs
from kernelwatch.workloads import working_copy

_PREFIX = "bench_"
_MODULE = "kernelwatch_script"
_COMPARED_CALLS = 2


@dataclass(frozen=True)
class ScriptCase:
    path: str
    function: str  # with none, its outputs are the names of all that it has
    folder: str  # the user's working directory

    metrics = (OUTPUTS, "time", "peak_memory", "held_memory")

    def measure(self) -> Iterator[tuple[str, Reading]]:
        prepare(self.folder, os.path.dirname(self.path))
        with blaming():
            if not self.function:
                yield OUTPUTS, Reading(0, details={"functions": list(self._load())})
            elif wanted(OUTPUTS):
                yield OUTPUTS, self._outputs()
            else:
                yield from self._costs()

    def _outputs(self) -> Reading:
        found, kind = [], "result"
        with watching(lambda manager: manager) as (losses, draws):
            call = self._set_up()
            for _ in range(_COMPARED_CALLS):
                losses.clear()
                if not (returned := outputs.summaries(call())):
                    returned, kind = outputs.summaries(losses), "loss" if losses else kind
                found.append(returned)
        return Reading(0, details={"calls": found, "draws": draws, "of": kind})

    def _costs(self) -> Iterator[tuple[str, Reading]]:
        call = self._set_up()
        call()
        device = devices.open_device(device_in_use())
        if wanted("peak_memory", "held_memory"):
            call()  # an optimizer's state and the gradients are made in the first two steps
            yield from zip(("peak_memory", "held_memory"), meters.memory(device, call))
        if wanted("time"):
            yield "time", meters.steady_time(device, call)

    def _set_up(self) -> Callable[[], object]:
        function = self._load().get(self.function)
        if function is None:
            raise NoNumber(Outcome.UNSUPPORTED, f"the script defines no {self.function} here")
        line = getattr(getattr(function, "__code__", None), "co_firstlineno", "?")
        call: Callable[[], object] = function()
        if not callable(call):
            raise NoNumber(
                Outcome.CRASHED,
                f"{Path(self.path).name}, line {line}: {self.function} must return the function to"
                f" time, and it returned {type(call).__name__}",
            )
        return call

    def _load(self) -> dict[str, Any]:
        sys.argv = [path := working_copy.moved(self.path, self.folder)]
        loader = importlib.machinery.SourceFileLoader(_MODULE, path)
        spec = importlib.util.spec_from_loader(_MODULE, loader)
        assert spec
        module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
        return {k: v for k, v in vars(module).items() if k.startswith(_PREFIX) and callable(v)}


def prepare(folder: str, beside: str) -> None:
    """The modules `beside` the script can be imported, but hide no code under test."""
    working_copy.enter(folder)
    beside = working_copy.moved(beside, folder)
    lines.folders[:] = [os.getcwd(), beside]
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    after = max((at + 1 for at, entry in enumerate(sys.path) if entry in given), default=0)
    # An editable install, or PYTHONPATH, may lead into the working folder too.
    sys.path[:] = [
        entry if entry.startswith(sys.prefix) else working_copy.moved(entry, folder)
        for entry in sys.path
    ]
    sys.path.insert(after, beside)
    torch.manual_seed(0)
    random.seed(0)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(0)


def device_in_use() -> str:
    on_gpu = torch.cuda.is_initialized() and torch.cuda.max_memory_allocated() > 0
    return "cuda" if on_gpu else "cpu"


@contextlib.contextmanager
def watching(within: Callable[[Any], Any]) -> Iterator[tuple[list[Any], list[Any]]]:
    """The losses, and the random draws if the host has asked for them."""
    drawing = outputs.draws() if settings.asked(settings.DRAWS) else contextlib.nullcontext([])
    with outputs.losses() as losses, within(drawing) as draws:
        yield losses, draws


@contextlib.contextmanager
def blaming() -> Iterator[None]:
    """An error names the last line of the user's that it passed through."""
    try:
        yield
    except NoNumber:
        raise
    except (Exception, SystemExit, KeyboardInterrupt) as error:
        own = [
            f"{Path(frame.f_code.co_filename).name}, line {line}: "
            for frame, line in traceback.walk_tb(error.__traceback__)
            if lines.label(frame)
        ]
        outcome = compat.explain(error).outcome
        reason = publishable(f"{type(error).__name__}: {error}")
        raise NoNumber(
            Outcome.CRASHED if outcome.skipped else outcome, "".join(own[-1:]) + reason
        ) from None
