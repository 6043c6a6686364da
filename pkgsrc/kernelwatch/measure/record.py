"""What a measurement yields: a checked number, or the reason that there is none."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Iterator, Protocol, Sequence

# Starts the line of a benchmark's output that carries its reading to the host.
READING_PREFIX = "kernelwatch-reading: "


class Outcome(str, Enum):
    OK = "ok"
    UNSUPPORTED = "unsupported"
    NOT_INSTALLED = "not installed"
    OUT_OF_MEMORY = "out of memory"
    TIMED_OUT = "timed out"
    CRASHED = "crashed"
    WRONG = "wrong result"

    @property
    def skipped(self) -> bool:
        """The case could not be tried here. asv shows `n/a`, and `failed` for the others."""
        return self in (Outcome.UNSUPPORTED, Outcome.NOT_INSTALLED)

    @property
    def faulty(self) -> bool:
        """The subject is at fault, not the machine."""
        return self in (Outcome.CRASHED, Outcome.WRONG)


class NoNumber(Exception):
    """Ends a case with an outcome for the metrics that it has not yet yielded."""

    def __init__(self, outcome: Outcome, reason: str) -> None:
        super().__init__(outcome, reason)
        self.outcome = outcome
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.outcome.value}: {self.reason}"


@dataclass(frozen=True)
class Reading:
    value: float | None = None  # as measured
    floor: float = 0.0  # asv gets no less, since it takes any rise for a regression
    samples: Sequence[float] = ()  # seconds a call
    number: int = 1  # calls a sample
    outcome: Outcome = Outcome.OK
    reason: str = ""
    details: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), allow_nan=False)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Reading:
        return cls(**{**data, "outcome": Outcome(data["outcome"])})

    def with_details(self, **details: Any) -> Reading:
        return dataclasses.replace(self, details={**self.details, **details})


class Case(Protocol):
    """One workload at one set of parameters. Its `repr` identifies it."""

    @property
    def metrics(self) -> Sequence[str]: ...

    @property
    def preset(self) -> str | None:
        """The smallest preset that runs it; None for a corner of the grid that is no case."""

    def measure(self) -> Iterator[tuple[str, Reading]]:
        """Yield each metric once it is checked, so that a later failure does not lose it."""
