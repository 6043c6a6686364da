"""What a paired check asks of whatever runs its cases."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from kernelwatch.measure.record import Reading


@dataclass(frozen=True)
class Target:
    benchmark: str
    version: str | None
    unit: str


@dataclass(frozen=True)
class Case:
    """What one process measures: a suite's metrics, or a plain benchmark, at one grid point."""

    targets: tuple[Target, ...]
    params: tuple[str, ...]
    index: int  # in the grid


class Sampler(Protocol):
    def fresh(self, libraries: Sequence[str]) -> AbstractContextManager[None]:
        """Start both sides anew, with these libraries imported."""

    def measure(self, side: int, case: Case, wanted: Sequence[Target]) -> dict[Target, Reading]:
        """In a process of its own. Side 0 is before, and side 1 is after."""
