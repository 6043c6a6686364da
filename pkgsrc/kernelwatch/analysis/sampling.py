"""What a check or a run asks of whatever runs its cases."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from kernelwatch.measure import libraries
from kernelwatch.measure.record import Reading


@dataclass(frozen=True)
class Target:
    benchmark: str
    version: str | None
    unit: str
    timed: bool = False  # a time that kernelwatch takes, and so can pair; not a plain `track_`


@dataclass(frozen=True)
class Case:
    """What one process measures: a suite's metrics, or a plain benchmark, at one grid point."""

    targets: tuple[Target, ...]
    params: tuple[str, ...]
    index: int  # in the grid
    libraries: tuple[str, ...] = ()  # that it names, and that are imported before it is forked
    needs_cuda: bool = False
    uses: tuple[str, ...] = ()  # the modules that do its work; ANY for users' code

    def may_use(self, module: str) -> bool:
        return module == "torch" or module in self.uses or libraries.ANY in self.uses


class Sampler(Protocol):
    def fresh(self, libraries: Sequence[str]) -> AbstractContextManager[None]:
        """Start both sides anew, with these libraries imported."""

    def pair(self, case: Case, wanted: Sequence[Target], first: int) -> list[dict[Target, Reading]]:
        """Before and after, each from a process of its own. `first` is the side that starts."""


class RingSampler(Protocol):
    def fresh(self, libraries: Sequence[str]) -> AbstractContextManager[None]:
        """Start every side anew, with these libraries imported."""

    def ring(
        self, case: Case, wanted: Sequence[Target], sides: Sequence[str]
    ) -> list[dict[Target, Reading]]:
        """From a process for each point or baseline, which take turns in this order."""


def by_libraries(cases: Iterable[Case]) -> dict[tuple[str, ...], list[Case]]:
    groups: dict[tuple[str, ...], list[Case]] = {}
    for case in cases:
        groups.setdefault(case.libraries, []).append(case)
    return groups
