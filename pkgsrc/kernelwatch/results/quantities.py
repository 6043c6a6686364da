"""What a benchmark's unit says about how to judge its numbers.

A time is noisy and needs statistics. Memory and error repeat almost exactly, but are meaningless
under a floor. Each has its own threshold: the smallest rise that is worth reporting.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from enum import StrEnum

from kernelwatch.errors import UserError
from kernelwatch.measure.metrics import REFUSALS

SECONDS, BYTES = "seconds", "bytes"
SCREENED_STEP = 1.3  # the smallest change of a time that a screen looks for, and that it lists


class Quantity(StrEnum):
    TIME = "time"
    MEMORY = "memory"
    ERROR = "error"
    BEHAVIOUR = "behaviour"  # what a call answers to awkward values; it has no ratio
    OTHER = "other"  # a plain `track_` benchmark; as noisy as a time, for all we know

    @staticmethod
    @functools.cache
    def from_unit(unit: str) -> Quantity:
        """A user's benchmark may have any unit, and each that speaks of an error is one."""
        if "error" in unit:
            return Quantity.ERROR
        if unit == SECONDS:
            return Quantity.TIME
        if unit == BYTES:
            return Quantity.MEMORY
        if unit == REFUSALS:
            return Quantity.BEHAVIOUR
        return Quantity.OTHER

    @property
    def repeatable(self) -> bool:
        """A second measurement gives all but the same number."""
        return self in (Quantity.MEMORY, Quantity.ERROR, Quantity.BEHAVIOUR)

    @property
    def floor(self) -> float:
        """Under this, a difference means nothing. It is for benchmarks that bring no floor."""
        if self is Quantity.MEMORY:
            return 1e6
        if self is Quantity.ERROR:
            return 1e-14
        return 0.0


@dataclass(frozen=True)
class Thresholds:
    """The smallest rise that matters, as a fraction."""

    time: float = 0.05
    memory: float = 0.10
    error: float = 1.0
    risk: float = 0.001  # of one time's interval missing its true ratio

    def __post_init__(self) -> None:
        for name, value in self.rises.items():
            if not 0 < value < math.inf:
                raise UserError(f"The threshold for {name} must be positive, not {value * 100:g}%.")

    @property
    def rises(self) -> dict[str, float]:
        return {"time": self.time, "memory": self.memory, "error": self.error}

    def factor(self, unit: str) -> float:
        """The smallest ratio that matters, of two numbers in this unit."""
        quantity = Quantity.from_unit(unit)
        if quantity is Quantity.ERROR:
            return (1 + self.error) ** power_of(unit)
        if quantity is Quantity.MEMORY:
            return 1 + self.memory
        return 1 + self.time


def power_of(unit: str) -> int:
    """A squared error has the square of an error's floor, and of its threshold."""
    return 2 if "squared" in unit else 1


@functools.cache
def floor_of(unit: str) -> float:
    return Quantity.from_unit(unit).floor ** power_of(unit)
