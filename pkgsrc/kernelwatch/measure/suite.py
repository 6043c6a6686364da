"""The base of the classes in `benchmarks/`: from a case's readings to asv's `track_` values.

asv starts a process for each metric of each case. The first of them measures the whole case
and leaves the other metrics in the run's scratch folder.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
import os
import pickle
from pathlib import Path
from typing import Any, Callable, ClassVar, Sequence, TypeVar

from kernelwatch.measure import isolation, settings
from kernelwatch.measure.record import READING_PREFIX, Case, NoNumber, Outcome, Reading

Method = TypeVar("Method", bound=Callable[..., object])


def unit(name: str) -> Callable[[Method], Method]:
    def mark(method: Method) -> Method:
        method.__dict__["unit"] = name
        return method

    return mark


class Suite:
    """Subclasses give a grid, a version, the case for a point of the grid, and `track_` methods."""

    params: ClassVar[Sequence[Sequence[Any]]]
    param_names: ClassVar[Sequence[str]]
    version: ClassVar[str]
    make_case: ClassVar[Callable[..., Case]]
    timeout = 86400  # `isolation` enforces the real limit, and records why

    def __init_subclass__(cls) -> None:
        if not hasattr(cls, "params"):
            return
        if not hasattr(cls, "version"):
            raise TypeError(
                f"{cls.__name__} needs a version, or a comment would start a new series"
            )
        # asv copies a method's attributes into benchmarks.json, where the host selects by them:
        # for each point of the grid, the initial of its smallest preset or "-" for none.
        cases = itertools.starmap(cls.make_case, itertools.product(*cls.params))
        presets = "".join((case.preset or "-")[0] for case in cases)
        for name in dir(cls):
            if name.startswith("track_"):
                setattr(cls, name, _with_presets(getattr(cls, name), presets))

    def setup(self, *params: Any) -> None:
        self.case = type(self).make_case(*params)

    def read(self, metric: str) -> object:
        reading = _take(self.case, metric)
        print(f"\n{READING_PREFIX}{reading.to_json()}", flush=True)
        if reading.outcome.faulty:
            raise NoNumber(reading.outcome, reading.reason)  # so that `asv run` exits with 2
        if reading.outcome is not Outcome.OK or reading.value is None:
            return math.nan if reading.outcome.skipped else None
        if reading.samples:
            return {"samples": list(reading.samples), "number": reading.number}
        return max(reading.value, reading.floor)


def _with_presets(method: Callable[..., object], presets: str) -> Callable[..., object]:
    @functools.wraps(method)
    def copy(*arguments: object) -> object:  # an inherited method is shared between suites
        return method(*arguments)

    copy.__dict__["presets"] = presets
    return copy


def _take(case: Case, metric: str) -> Reading:
    """Each reading is handed out once, so that a further round measures afresh."""
    scratch = os.environ.get(settings.SCRATCH)
    if not scratch:
        return isolation.measure(case)[metric]
    path = Path(scratch, hashlib.sha256(repr(case).encode()).hexdigest())
    readings: dict[str, Reading] = pickle.loads(path.read_bytes()) if path.exists() else {}
    if metric not in readings:
        readings = isolation.measure(case)
    reading = readings.pop(metric)
    path.write_bytes(pickle.dumps(readings))
    return reading
