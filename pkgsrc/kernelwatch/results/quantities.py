"""What a benchmark's unit says about how to judge it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum

from kernelwatch.errors import UserError

CLOSE = 1.1  # within this of the winner, the order may be the machine's noise


class Quantity(StrEnum):
    TIME = "time"
    MEMORY = "memory"
    ERROR = "error"
    OTHER = "other"  # a plain `track_` benchmark; as noisy as a time, for all we know

    @classmethod
    def from_unit(cls, unit: str) -> Quantity:
        if "error" in unit:
            return cls.ERROR
        return {"seconds": cls.TIME, "bytes": cls.MEMORY}.get(unit, cls.OTHER)

    @property
    def repeatable(self) -> bool:
        """A second measurement gives all but the same number."""
        return self in (Quantity.MEMORY, Quantity.ERROR)

    @property
    def floor(self) -> float:
        """For benchmarks that bring none of their own."""
        return {Quantity.MEMORY: 1e6, Quantity.ERROR: 1e-14}.get(self, 0.0)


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
        quantity = Quantity.from_unit(unit)
        if quantity is Quantity.ERROR:
            return (1 + self.error) ** (2 if "squared" in unit else 1)
        return 1 + (self.memory if quantity is Quantity.MEMORY else self.time)


def floor_of(unit: str) -> float:
    return Quantity.from_unit(unit).floor ** (2 if "squared" in unit else 1)
