"""What a check has seen of a user's command. None of it is stored."""

from __future__ import annotations

import bisect
import collections
import dataclasses
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from kernelwatch.measure.calls.records import RecordedCall
from kernelwatch.watcher.messages import (
    WARM_UP,
    CallProfile,
    CallSite,
    CodePlace,
    Draw,
    GpuProfile,
    LoggedCall,
    Observation,
    Origin,
    StepKind,
)
from kernelwatch.watcher.surveys.facts import ScriptFacts


class EndKind(Enum):
    EXITED = "exited"
    OUT_OF_MEMORY = "out of memory"  # the check ended it, before the machine ran out
    STALLED = "timed out"  # the check ended it, as it took no further step


@dataclass(frozen=True)
class Ending:
    kind: EndKind
    status: int = 0  # negative for a signal
    exception: str = ""  # the whole message of one that nothing caught
    frames: tuple[str, ...] = ()  # the user's that it passed through, as "train.py, line 3"
    last_output: str = ""
    path: str = ""  # of a file that the exception may be about
    waited: float = 0.0  # seconds, for one that stalled
    line: str = ""  # the user's innermost, as "train.py:3"
    callee: str = ""  # below that line, as "torch.load" or "import torch_sparse"

    @property
    def is_clean(self) -> bool:
        return self.kind is EndKind.EXITED and self.status == 0


@dataclass(frozen=True)
class MemoryMark:
    """In bytes. The peaks are those of the whole run so far."""

    position: int
    host_peak: int
    gpu_peak: int
    in_use: int


@dataclass
class Trace:
    """Of one start of one side.

    A position counts steps. What a command does after its last step is one position more. Its
    clock starts with it, and stands still while it is paused.
    """

    kind: StepKind = StepKind.NONE
    steps: int = 0
    positions: list[int] = field(default_factory=lambda: [0])  # at which its clock was read
    clocks: list[float] = field(default_factory=lambda: [0.0])
    torch_imported_at: float | None = None
    started_up_on: float | None = None  # the date, by `time.time`, of the end of its start-up
    validations: list[int] = field(default_factory=list)  # the steps after which they began
    memory: list[MemoryMark] = field(default_factory=list)
    call_memory: tuple[float, float, float] | None = None  # a function's peak, leak and floor
    # By rank, and by the number of processes of that rank which came before.
    observations: dict[tuple[int, int], list[Observation]] = field(default_factory=dict)
    first_bad_loss: int | None = None
    draws: list[Draw] = field(default_factory=list)
    seconds_by_place: collections.Counter[CodePlace] = field(default_factory=collections.Counter)
    origin: Origin | None = None
    ending: Ending | None = None
    profiles: list[dict[str, Any]] = field(default_factory=list)
    call_profiles: list[CallProfile] = field(default_factory=list)
    gpu_profiles: list[GpuProfile] = field(default_factory=list)
    trace_file: str = ""
    logged_calls: list[LoggedCall] = field(default_factory=list)  # of the first rank
    captured_call: RecordedCall | None = None
    facts: ScriptFacts | None = None
    survey_failure: str = ""
    gpu_waits: dict[CallSite, float] = field(default_factory=dict)
    synchronised_places: dict[CodePlace, float] = field(default_factory=dict)
    stderr_file: Path | None = None  # it lasts as long as the sandbox

    @property
    def position(self) -> int:
        return self.positions[-1]

    @property
    def uses_gpu(self) -> bool:
        return bool(self.memory and self.memory[-1].gpu_peak)

    def clock_at(self, position: int) -> float:
        """Between two readings it is interpolated."""
        after = min(bisect.bisect_left(self.positions, position), len(self.positions) - 1)
        if self.positions[after] <= position:
            return self.clocks[after]
        start, end = self.positions[after - 1 : after + 1]
        began, ended = self.clocks[after - 1 : after + 1]
        return began + (ended - began) * (position - start) / (end - start)

    def seconds_between(self, start: int, end: int) -> float:
        return max(self.clock_at(end) - self.clock_at(start), 1e-9)

    def warm_from(self, step: int) -> Trace:
        """Its times alone, as if its start-up had lasted until that step, and it had not ended."""
        skipped = step - WARM_UP
        later = [position for position in self.positions if step < position <= self.steps]
        return dataclasses.replace(
            self,
            steps=self.steps - skipped,
            positions=[0, WARM_UP, *(position - skipped for position in later)],
            clocks=[0.0, *map(self.clock_at, [step, *later])],
            validations=[one - skipped for one in self.validations if one >= step],
            ending=None,
        )

    def memory_at(self, position: int) -> MemoryMark:
        """The first mark that covers it, or else the last."""
        at = bisect.bisect_left(self.memory, position, key=lambda mark: mark.position)
        return self.memory[min(at, len(self.memory) - 1)]


@dataclass(eq=False)
class Round:
    """One start of each side."""

    before: Trace
    after: Trace
    is_start_timed: bool  # each started by itself, and nothing of ours slowed it

    @property
    def sides(self) -> tuple[Trace, Trace]:
        return self.before, self.after

    @property
    def kind(self) -> StepKind:
        return min(self.before.kind, self.after.kind)

    @property
    def is_complete(self) -> bool:
        return all(trace.ending for trace in self.sides)

    @property
    def steps(self) -> int:
        """That both sides have taken."""
        return min(self.before.steps, self.after.steps)

    @property
    def reach(self) -> int:
        """The last position that can be compared."""
        if self.is_complete and self.before.steps == self.after.steps:
            return min(self.before.position, self.after.position)
        return self.steps

    def seconds_until(self, position: int) -> float:
        """That both sides together took after their start-up."""
        return sum(trace.seconds_between(WARM_UP, position) for trace in self.sides)
