"""What a check or a run asks of whatever runs its cases."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from kernelwatch.measure import libraries
from kernelwatch.measure.record import Reading
from kernelwatch.results import provenance_diff, runs
from kernelwatch.results.runs import Params, Ring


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


def rings_of(
    target: Target,
    params: Params,
    rounds: Iterable[Mapping[str, Reading]],
    baselines: Sequence[str] = (),
) -> Iterator[Ring]:
    """Rounds with the same working sides make one ring. Each failure of a point is its own."""
    empty = Ring(target.benchmark, params, target.version, target.unit, ())
    groups: dict[tuple[tuple[str, ...], bool], list[Mapping[str, Reading]]] = {}
    failures = []
    for one in rounds:
        names = tuple(name for name, reading in one.items() if reading.value is not None)
        is_busy = any(one[name].details.get("busy") for name in names)
        groups.setdefault((names, is_busy), []).append(one)
        failures += [(name, one[name]) for name in one if name not in (*names, *baselines)]
    for (names, is_busy), found in groups.items():
        if not set(names) <= set(baselines):
            sides = (_side(name, [one[name] for one in found], name in baselines) for name in names)
            yield dataclasses.replace(empty, sides=tuple(sides), busy=is_busy)
    for name, reading in failures:
        yield dataclasses.replace(empty, sides=(runs.side_of(name, [reading]),))


def _side(name: str, readings: list[Reading], is_baseline: bool) -> runs.Side:
    first = readings[0]
    details = (
        {} if is_baseline else {k: v for k, v in first.details.items() if k not in _OF_A_ROUND}
    )
    if any(reading.details.get("throttled") for reading in readings):
        details["throttled"] = True
    fingerprint = provenance_diff.fingerprint(first.provenance) if is_baseline else ""
    return runs.side_of(
        name, [dataclasses.replace(first, details=details), *readings[1:]], fingerprint
    )


_OF_A_ROUND = ("busy", "in_turns")
