"""Wrong results and leaks that a case has had at every point, and that therefore are no step."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kernelwatch.analysis.series import Sample, Series
from kernelwatch.measure.record import Outcome


@dataclass(frozen=True, eq=False)
class Fault:
    series: Series
    samples: list[Sample]  # at which the case could be tried

    @property
    def is_wrong(self) -> bool:
        return _is_wrong(self.samples[-1])


def find(everything: Iterable[Series]) -> Iterator[Fault]:
    for one in everything:
        tried = [sample for sample in one.samples if not sample.cell.reading.outcome.skipped]
        leaks = one.benchmark.endswith("held_memory") and all(map(_holds_memory, tried))
        if leaks or all(map(_is_wrong, one.samples)):
            yield Fault(one, tried)


def _is_wrong(sample: Sample) -> bool:
    return sample.cell.reading.outcome is Outcome.WRONG


def _holds_memory(sample: Sample) -> bool:
    reading = sample.cell.reading
    return bool(reading.value and reading.floor and reading.value > reading.floor)
