"""The base of the classes in `benchmarks/`: from a case's readings to asv's `track_` values."""

from __future__ import annotations

import functools
import itertools
from typing import Any, Callable, ClassVar, Sequence

from kernelwatch.measure import compat, isolation, record, server
from kernelwatch.measure.record import Case, NoNumber, Outcome

compat.preload()  # asv imports this in the server that every case is forked from
server.adjust()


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
            raise TypeError(f"{cls.__name__} needs a version, or a comment would end its series")
        # asv copies a method's attributes into benchmarks.json, where the host selects by them:
        # for each point of the grid, the initial of its smallest preset or "-" for none.
        cases = itertools.starmap(cls.make_case, itertools.product(*cls.params))
        presets = "".join((case.preset or "-")[0] for case in cases)
        for name in dir(cls):
            if name.startswith("track_"):
                setattr(cls, name, _with_presets(getattr(cls, name), presets))

    def setup(self, *params: Any) -> None:
        self.case = type(self).make_case(*params)


def metric(name: str, unit: str) -> Callable[..., object]:
    """A `track_` method that reports one of the case's metrics.

    It measures the whole case and prints every reading. The host then answers for the other
    metrics itself, where asv would start a process for each.
    """

    def track(suite: Suite, *_: object) -> object:
        readings = isolation.measure(suite.case)
        print(f"\n{record.to_line(readings)}", flush=True)
        reading = readings[name]
        if reading.outcome is Outcome.CRASHED:
            raise NoNumber(reading.outcome, reading.reason)  # so that `asv run` exits with 2
        return reading.for_asv()

    track.__dict__.update(metric=name, unit=unit, pretty_source=f"metric({name!r}, {unit!r})")
    return track


class _Standard(Suite):
    """The metrics of every suite but spmm. asv skips names that start with an underscore."""

    track_first_call_time = metric("first_call_time", "seconds")
    track_time = metric("time", "seconds")
    track_peak_memory = metric("peak_memory", "bytes")
    track_held_memory = metric("held_memory", "bytes")
    track_relative_error = metric("relative_error", "relative error")
    track_mean_squared_error = metric("mean_squared_error", "mean squared error")


def _with_presets(method: Callable[..., object], presets: str) -> Callable[..., object]:
    @functools.wraps(method)
    def copy(*arguments: object) -> object:  # an inherited method is shared between suites
        return method(*arguments)

    copy.__dict__["presets"] = presets
    return copy
