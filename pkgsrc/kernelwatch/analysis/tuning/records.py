"""The answer of `kernelwatch tune`. Its JSON has these fields (docs/tuning.md)."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from kernelwatch.watcher.surveys.facts import Phase


@dataclass(frozen=True)
class LineShare:
    line: str  # as "train.py:19"
    source: str
    share: float  # of a step


@dataclass(frozen=True)
class GpuWait:
    line: str
    source: str
    times_a_step: float


@dataclass(frozen=True)
class StepBreakdown:
    device: str  # for people
    seconds: float  # of a step, with its part of the validations
    watched_steps: int
    validations: int  # among those
    run_steps: int | None  # of the whole run, if that can be told
    peak_memory: float  # on a GPU, of that
    phases: dict[str, float]  # their shares, by the value of each `Phase`
    lines: list[LineShare]  # the slowest first
    gpu_busy: float | None = None  # the share of a step in which it has work; None on a CPU
    gpu_waits: list[GpuWait] = field(default_factory=list)

    @property
    def run_seconds(self) -> float | None:
        return None if self.run_steps is None else self.run_steps * self.seconds

    def share_of(self, *phases: Phase) -> float:
        return sum(self.phases.get(phase.value, 0.0) for phase in phases)


class TuningEffect(StrEnum):
    FASTER = "faster"  # by the rule of a check
    UNCONFIRMED = "no confirmed change"
    SLOWER = "slower"
    OTHER_RESULTS = "other results"
    FAILED = "failed"
    REFUSED = "not in effect"  # a remedy has declined the script, and said why


class Caveat(StrEnum):
    LOWER_PRECISION = "lower precision"
    OTHER_RANDOM = "other random numbers"


@dataclass(frozen=True)
class TriedSet:
    """One remedy or several, against the script as it is."""

    remedies: list[str]
    labels: list[str]
    effect: TuningEffect
    rounds: int
    note: str = ""  # why it failed, how its results differ, or why it did nothing
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    seconds: float | None = None  # of a step
    peak_memory: float | None = None
    peak_memory_before: float | None = None
    start_up: float | None = None  # seconds that it adds to each run
    first_start_up: float | None = None  # and to the first, while caches are empty
    pays_after: int | None = None  # steps; None if it never does
    caveats: list[Caveat] = field(default_factory=list)
    deviation: float | None = None  # the largest relative one of the first losses
    uncompared: str = ""  # why its results could not be compared, if so
    is_single: bool = False  # it shows one remedy by itself, or with what that needs

    @property
    def works(self) -> bool:
        return self.effect in (TuningEffect.FASTER, TuningEffect.UNCONFIRMED, TuningEffect.SLOWER)


@dataclass(frozen=True)
class NotTried:
    label: str
    reason: str


@dataclass(frozen=True)
class PastedLines:
    where: str
    lines: str


@dataclass(frozen=True)
class ChangedLines:
    file: str
    line: int  # at which the removed lines begin, or before which the added ones go
    removed: list[str]
    added: list[str]


@dataclass(frozen=True)
class Rehearsal:
    """How far the script has run with a set."""

    steps: int
    validations: int
    has_ended: bool
    late_compiling: float = 0.0  # seconds for which it compiled again, after the timed steps


@dataclass(frozen=True)
class TuningAdvice:
    """What to type for the best set."""

    patch: bytes
    changed_lines: list[ChangedLines]  # the same, for people
    patch_folder: str  # in which to apply it, from the working folder
    to_paste: list[PastedLines]
    conditions: list[str]
    lacks_tunedops: bool
    rehearsal: Rehearsal


@dataclass(frozen=True)
class TuningReport:
    command: str
    breakdown: StepBreakdown
    tried: list[TriedSet] = field(default_factory=list)
    not_tried: list[NotTried] = field(default_factory=list)
    best: TriedSet | None = None
    advice: TuningAdvice | None = None
    allowed: list[Caveat] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0
