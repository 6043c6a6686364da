"""A `bench_` function of a user's script, as a suite. It needs no library but torch.

Run as a module with the paths of a script and of a file, it lists those functions in that file.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import importlib.util
import json
import os
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Iterator

from kernelwatch.measure.record import UNCHECKED, NoNumber, Outcome, Reading, publishable
from kernelwatch.measure.settings import wanted
from kernelwatch.measure.suite import Suite, metric

_PREFIX = "bench_"
_MODULE = "kernelwatch_script"


def suite_of(path: str, function: str, folder: str) -> type[Suite]:
    """`folder` is the user's working directory."""
    members = {
        "version": "1",
        "params": (),
        "param_names": (),
        "make_case": functools.partial(ScriptCase, path, function, folder),
        "track_time": metric("time", "seconds"),
        "track_peak_memory": metric("peak_memory", "bytes"),
        "track_held_memory": metric("held_memory", "bytes"),
    }
    return type(function, (Suite,), members)


@dataclass(frozen=True)
class ScriptCase:
    path: str
    function: str
    folder: str

    metrics = ("time", "peak_memory", "held_memory")
    preset = "quick"
    runs_users_code = True

    def measure(self) -> Iterator[tuple[str, Reading]]:
        os.chdir(self.folder)
        with _blaming(self.path):
            for name, reading in self._readings():
                yield name, reading.with_details(**{UNCHECKED: "a script has no reference"})

    def _readings(self) -> Iterator[tuple[str, Reading]]:
        import torch

        from kernelwatch.measure import devices, meters

        torch.manual_seed(0)
        call = self._set_up()
        call()
        on_gpu = torch.cuda.is_initialized() and torch.cuda.max_memory_allocated() > 0
        device = devices.open_device("cuda" if on_gpu else "cpu")
        if wanted("peak_memory", "held_memory"):
            call()  # an optimizer's state and the gradients are made in the first two steps
            yield from zip(("peak_memory", "held_memory"), meters.memory(device, call))
        if wanted("time"):
            yield "time", meters.steady_time(device, call)

    def _set_up(self) -> Callable[[], object]:
        function = _load(self.path).get(self.function)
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


def _load(path: str) -> dict[str, Any]:
    """The script's functions. Its neighbours can be imported, but hide no code under test."""
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    after = max((at + 1 for at, entry in enumerate(sys.path) if entry in given), default=0)
    sys.path.insert(after, os.path.dirname(path))
    sys.argv = [path]
    loader = importlib.machinery.SourceFileLoader(_MODULE, path)
    spec = importlib.util.spec_from_loader(_MODULE, loader)
    assert spec
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return {k: v for k, v in vars(module).items() if k.startswith(_PREFIX) and callable(v)}


@contextlib.contextmanager
def _blaming(path: str) -> Iterator[None]:
    """An error names the last line of the script that it passed through."""
    try:
        yield
    except NoNumber:
        raise
    except (Exception, SystemExit) as error:
        from kernelwatch.measure import compat

        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == path]
        outcome = compat.explain(error).outcome
        reason = publishable(f"{type(error).__name__}: {error}")
        raise NoNumber(
            Outcome.CRASHED if outcome.skipped else outcome,
            f"{Path(path).name}{''.join(lines[-1:])}: {reason}",
        ) from None


def _list(path: str, listing: str) -> None:
    answer: dict[str, Any]
    try:
        with _blaming(path):
            answer = {"functions": list(_load(path))}
    except NoNumber as failure:
        answer = {"error": failure.reason}
    Path(listing).write_text(json.dumps(answer))


if __name__ == "__main__":
    _list(sys.argv[1], sys.argv[2])
