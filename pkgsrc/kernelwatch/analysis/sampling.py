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

    def pair(self, case: Case, wanted: Sequence[Target], first: int) -> list[dict[Target, Reading]]:
        """Before and after, each from a process of its own. `first` is the side that starts."""
