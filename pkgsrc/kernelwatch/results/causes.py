"""What a check has found of a change's cause in a user's command, as `--json` prints it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from kernelwatch.measure.calls.records import RecordedCall
from kernelwatch.results.operators import Usage


@dataclass(frozen=True)
class CallChange:
    """Of one of torch's public functions in a step, with its backward pass.

    For a leak it is of one line, its `memory` is what stays, and it may have no function.
    """

    function: str
    lines: tuple[str, ...]  # at which the cost has moved, the furthest first
    module: str  # in which the first of them calls it
    backward_share: float  # of the change
    before: Usage
    after: Usage
    call: RecordedCall | None  # the largest at the first line


class Limit(StrEnum):
    HOST = "host"
    DEVICE = "device"


@dataclass(frozen=True)
class GpuUse:
    busy: float  # the share of a step in which a kernel runs
    limit: Limit


@dataclass(frozen=True)
class KernelChange:
    name: str
    before: float  # seconds a step
    after: float

    @property
    def added(self) -> float:
        return self.after - self.before


@dataclass(frozen=True)
class GpuChange:
    before: GpuUse
    after: GpuUse
    kernels: tuple[KernelChange, ...]  # those that have moved furthest, either way, come first

    def has_most_of_change(self, before: float, after: float) -> bool:
        """Of a step that takes so many seconds on each side."""
        of_kernels = self.after.busy * after - self.before.busy * before
        return after != before and of_kernels / (after - before) >= 0.5


class Deviation(StrEnum):
    """Of what a call gives on the later side."""

    VALUES = "values"
    SHAPE = "shape"
    NOT_FINITE = "not finite"


@dataclass(frozen=True)
class FirstDifference:
    """The first call that gives other numbers from the same inputs.

    Without `inputs_agree` no call does, and this is the first whose inputs differ.
    """

    function: str
    line: str
    module: str
    is_backward: bool
    inputs_agree: bool
    deviation: Deviation
    distance: float  # between the sides' results, relative to their size
    call: RecordedCall | None


@dataclass(frozen=True)
class Reproducer:
    file: str | None  # None if none could be written
    shows_change: bool
    note: str  # what it gave on both sides, or why there is none
    call: RecordedCall | None = None
