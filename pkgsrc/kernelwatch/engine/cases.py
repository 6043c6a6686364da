"""What the engine is asked to measure, and where."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.measure import libraries, metrics
from kernelwatch.results.runs import Params


@dataclass(frozen=True)
class Side:
    name: str  # a point's id, or a baseline's name
    python: Path = field(compare=False)
    env: Mapping[str, str] = field(compare=False)  # to add to the host's
    is_baseline: bool = False
    library: str | None = None  # on a library's axis, the module that users' code must import


@dataclass(frozen=True)
class StackFunction:
    """A function in a stack, as `module:name`."""

    function: str
    arguments: str  # a list in JSON, which can be hashed

    @classmethod
    def with_arguments(cls, function: str, *arguments: object) -> StackFunction:
        return cls(function, json.dumps(arguments))

    @property
    def message(self) -> tuple[str, list[object]]:
        return self.function, json.loads(self.arguments)


@dataclass(frozen=True)
class Target:
    benchmark: str
    version: str | None
    unit: str
    metric: str

    @property
    def is_time(self) -> bool:
        return self.unit == "seconds"

    @property
    def is_first_call(self) -> bool:
        return metrics.metric_named(self.metric).is_first_call


@dataclass(frozen=True)
class Case:
    """What one process measures: a suite's metrics, or a plain benchmark, at one grid point."""

    name: str
    params: Params
    targets: tuple[Target, ...] = field(compare=False)
    make: StackFunction = field(compare=False)  # gives a `measure.record.Case`
    load: StackFunction  # is run once, in the process that it is forked from
    libraries: tuple[str, ...] = ()  # that it names, and that are imported before it is forked
    uses: tuple[str, ...] = ()  # the modules that do its work; ANY for users' code
    needs_cuda: bool = False
    compiles: bool = False  # in a side's first process, and the later ones find it cached
    is_built_in: bool = False
    is_users_code: bool = False
    rivalry: tuple[str, ...] = ()  # equal for cases that share a ring
    session: tuple[str, ...] = ()  # if not empty, equal for cases that one process may serve
    imports_itself: bool = False  # as with asv's launch method `spawn`
    timeout: float | None = None  # of a plain benchmark

    @property
    def has_one_first_call(self) -> bool:
        """A GPU's process serves many cases."""
        return self.compiles or self.needs_cuda

    def may_use(self, module: str) -> bool:
        return module == "torch" or module in self.uses or libraries.ANY in self.uses
