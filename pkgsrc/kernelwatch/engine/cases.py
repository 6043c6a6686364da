"""What the engine is asked to measure (a case and its targets), and where (a side).

These records only describe. The engine runs on the host, which has no torch, so a case names the
functions that a side's own interpreter is to call, and never holds the workload itself.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from kernelwatch.measure import libraries, metrics
from kernelwatch.measure.metrics import Metric
from kernelwatch.results.quantities import Quantity
from kernelwatch.results.runs import Params


@dataclass(frozen=True)
class Side:
    """An interpreter with a version of the code under test: one of the things that are compared."""

    name: str  # a point's id, or a baseline's name
    python: Path = field(compare=False)
    env: Mapping[str, str] = field(compare=False)  # to add to the host's
    is_baseline: bool = False
    library: str | None = None  # on a library's axis, the module that users' code must import
    arguments: tuple[str, ...] = ()  # further ones for each case's `make`, such as a backend's name
    # Sides that differ only in their arguments can be forked from the workers of one of them.
    forked_from: Side | None = None

    @classmethod
    def by_name(cls, name: str, *, is_baseline: bool = False) -> Side:
        """For a user's command, which no worker runs. Its launch has the interpreter."""
        return cls(name, Path(), {}, is_baseline)

    def without_spinning(self) -> Side:
        """For untimed work beside other sides, from which OpenMP's idle threads take the cores.

        OpenMP reads the variable when it is loaded, so this side has workers of its own.
        """
        env = {**self.env, "OMP_WAIT_POLICY": "PASSIVE"}
        return dataclasses.replace(self, name=f"{self.name}, untimed", env=env, forked_from=None)


@dataclass(frozen=True)
class StackFunction:
    """A call for a side's interpreter to make."""

    function: str  # as `module:name`
    arguments: str  # a list in JSON, which can be hashed

    @classmethod
    def with_arguments(cls, function: str, *arguments: object) -> StackFunction:
        return cls(function, json.dumps(arguments))

    def with_further_arguments(self, *further: object) -> StackFunction:
        return self.with_arguments(self.function, *json.loads(self.arguments), *further)

    @property
    def message(self) -> tuple[str, list[object]]:
        """As a worker reads it."""
        return self.function, json.loads(self.arguments)


@dataclass(frozen=True)
class Target:
    """One number that is wanted of a case, and the benchmark under which it is stored."""

    benchmark: str
    version: str | None
    unit: str
    metric_name: str  # under which the case yields it

    @property
    def metric(self) -> Metric:
        return metrics.metric_named(self.metric_name)

    @property
    def quantity(self) -> Quantity:
        return Quantity.from_unit(self.unit)

    @property
    def is_time(self) -> bool:
        return self.quantity is Quantity.TIME


class CaseKind(Enum):
    """Whose code a case runs, which decides how much the engine may assume about it."""

    # One of our workloads. It names all of its libraries and its device, and we choose its heap.
    BUILT_IN = "built in"
    # One of our workloads on a user's graph. It has the usual heap, as the user's program will.
    USERS_GRAPH = "a user's graph"
    # A user's `Suite` or `Operator`. It may import anything, and is timed as a long run.
    USERS_SUITE = "a user's suite"
    # An ordinary asv benchmark. Like a user's suite, but with one metric and no declarations.
    PLAIN_BENCHMARK = "a plain asv benchmark"
    # An entry of commands.toml. No worker runs it: see `commands/followed.py`.
    COMMAND = "a user's command"

    @property
    def is_users_code(self) -> bool:
        return self in (CaseKind.USERS_SUITE, CaseKind.PLAIN_BENCHMARK)


@dataclass(frozen=True)
class Case:
    """What one process measures: a suite's metrics, or a plain benchmark, at one grid point."""

    name: str
    params: Params
    targets: tuple[Target, ...] = field(compare=False)
    make: StackFunction = field(compare=False)  # returns a `measure.record.Measurable`
    load: StackFunction  # is called once, in the worker that the case is forked from
    kind: CaseKind = CaseKind.USERS_SUITE
    preloaded: tuple[str, ...] = ()  # modules that its worker imports before the fork
    uses: tuple[str, ...] = ()  # modules that do its work; `libraries.ANY` for users' code
    needs_cuda: bool = False
    names_cpu: bool = False  # as its device
    compiles: bool = False  # in a side's first process; the later ones find the result cached
    rivalry: tuple[str, ...] = ()  # if not empty, equal for cases that share a ring
    session: tuple[str, ...] = ()  # if not empty, equal for cases that one process may serve
    # If not empty, the case can be screened, and this is equal for those that then share a process.
    screen: tuple[str, ...] = ()
    uses_torch: bool = True  # or else only NumPy or SciPy does its work
    imports_itself: bool = False  # it inherits no import, as with asv's launch method `spawn`
    time_limit: float | None = None  # seconds, in place of `settings.time_limit()`

    @property
    def is_command(self) -> bool:
        return self.kind is CaseKind.COMMAND

    @property
    def has_one_first_call(self) -> bool:
        """Later rounds would find its code compiled, or its GPU process used by other cases."""
        return self.compiles or self.needs_cuda

    @property
    def may_use_gpu(self) -> bool:
        """Users' code that names no device may use any."""
        return self.needs_cuda or not (self.names_cpu or self.kind is CaseKind.BUILT_IN)

    def may_use(self, module: str) -> bool:
        if module == "torch":
            return self.uses_torch
        return module in self.uses or libraries.ANY in self.uses
