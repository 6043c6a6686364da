"""What a measurement yields: a checked number, or the reason that there is none."""

from __future__ import annotations

import dataclasses
import json
import math
import re
import statistics
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Iterator, Mapping, Protocol, Sequence

from kernelwatch.measure import metrics
from kernelwatch.redaction import redacted

# Starts a line of text that carries readings.
_PREFIX = "kernelwatch-readings: "

NO_CUDA = "no CUDA device"
COUNTED = "counted allocations"  # the `method` of a memory reading
LONG_RUN, HEAP_KEPT = "a long run", "heap kept"  # the `method` of a time
LONG_TURNS = 10  # of a long run that has no workers
PROFILE, TRACE = "profile", "trace"  # details: the operators of a call, and a file with its trace
UNCHECKED = "unchecked"  # a detail: why the result was not compared with a reference
_STORED_AS_DETAILS = ("method", "variant", "calls", "one_sample")
DEVICES = ("cpu", "cuda")
DTYPES = ("float64", "float32", "float16", "bfloat16")
# For a case that has no time on a GPU apart from the host's.
STANDARD_METRICS = tuple(metric.name for metric in metrics.STANDARD if not metric.needs_gpu)


class Outcome(str, Enum):
    OK = "ok"
    UNSUPPORTED = "unsupported"
    NOT_INSTALLED = "not installed"
    OUT_OF_MEMORY = "out of memory"
    TIMED_OUT = "timed out"
    CRASHED = "crashed"
    WRONG = "wrong result"
    OVERFLOW = "overflow"

    @property
    def skipped(self) -> bool:
        """The case could not be tried here. asv shows `n/a`, and `failed` for the others."""
        return self in (Outcome.UNSUPPORTED, Outcome.NOT_INSTALLED)

    @property
    def faulty(self) -> bool:
        """The code under test is at fault, not the machine."""
        return self in (Outcome.CRASHED, Outcome.WRONG, Outcome.OVERFLOW)


class NoNumber(Exception):
    """Ends a case with an outcome for the metrics that it has not yet yielded."""

    def __init__(self, outcome: Outcome, reason: str) -> None:
        self.outcome, self.reason = outcome, redacted(reason)
        super().__init__(outcome, self.reason)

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
    details: dict[str, Any] = field(default_factory=dict)  # for reports, such as the bytes moved
    provenance: dict[str, str] = field(default_factory=dict)
    # These four say how it was taken, and so with which other numbers it can be compared.
    method: str = ""  # such as COUNTED or LONG_RUN
    variant: str = ""  # it ran as another case than its name says
    calls: int | None = None  # over which memory was held
    one_sample: bool = False  # from `asv run --quick`, or from a run that ended before its rounds

    def __post_init__(self) -> None:
        if self.reason:
            object.__setattr__(self, "reason", redacted(self.reason))

    def for_asv(self) -> object:
        """As a `track_` method returns it. NaN is a skip and None a failure."""
        if self.value is None:
            return math.nan if self.outcome.skipped else None
        if self.samples:
            return {"samples": list(self.samples), "number": self.number}
        return max(self.value, self.floor)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Reading:
        return cls(**{**data, "outcome": Outcome(data["outcome"])})

    def stored_details(self) -> dict[str, Any]:
        """As files have them, with how the number was taken among them."""
        stored = dict(self.details)
        for name in _STORED_AS_DETAILS:
            if getattr(self, name) != getattr(Reading, name):  # its default
                stored[name] = getattr(self, name)
        return stored

    @classmethod
    def from_stored_details(cls, stored: Mapping[str, Any], **fields: Any) -> Reading:
        details = dict(stored)
        for name in _STORED_AS_DETAILS:
            if name in details:
                fields[name] = details.pop(name)
        return cls(details=details, **fields)

    def with_details(self, **details: Any) -> Reading:
        return dataclasses.replace(self, details={**self.details, **details})


def time_reading(samples: Sequence[float], number: int = 1) -> Reading:
    return Reading(statistics.median(samples), samples=tuple(samples), number=number)


def to_line(readings: dict[str, Reading]) -> str:
    plain = {metric: dataclasses.asdict(reading) for metric, reading in readings.items()}
    return _PREFIX + json.dumps(plain, allow_nan=False)


def from_output(output: str) -> tuple[dict[str, Reading], str]:
    """The readings in a process's output, and the rest of that output."""
    match = re.search(rf"^{_PREFIX}(.*)$", output, re.MULTILINE)
    if not match:
        return {}, output
    readings = {metric: Reading.from_dict(data) for metric, data in json.loads(match[1]).items()}
    return readings, output.replace(match[0], "").strip()


def publishable(message: str) -> str:
    """A stored reason is published, so it is short and names no folder of this machine."""
    folders = r"(?<![\w)])/(?:[\w.+@-]+/)+"
    time_of_day = r"\[\d\d:\d\d:\d\d\] "  # with which DGL begins its errors
    lines = re.sub(r":\s*\n\s*", ": ", redacted(message).strip())  # the cause follows a colon
    first_line = lines.partition("\n")[0]
    return re.sub(f"{folders}|{time_of_day}", "", first_line)[:300]


class Measurable(Protocol):
    """One workload at one set of parameters."""

    @property
    def metrics(self) -> Sequence[str]: ...

    @property
    def preset(self) -> str | None:
        """The smallest preset that runs it; None for a corner of the grid that is no case."""

    def measure(self) -> Iterator[tuple[str, Reading]]:
        """Yield each metric once it is checked, so that a later failure does not lose it."""


def metric_names_for(case: Measurable) -> list[str]:
    """The names of those that the case has on its own device."""
    if getattr(case, "device", None) != "cpu":
        return list(case.metrics)
    return [name for name in case.metrics if not metrics.metric_named(name).needs_gpu]
