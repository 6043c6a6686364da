"""Wrong results and leaks that a case has had at every point, and that therefore are no step."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from kernelwatch.analysis.series import Sample, Series


@dataclass(frozen=True, eq=False)
class Fault:
    series: Series
    samples: list[Sample]  # at which the case could be tried

    @property
    def is_wrong(self) -> bool:
        return self.samples[-1].is_wrong


def find(everything: Collection[Series]) -> Iterator[Fault]:
    """A case that any machine has seen right, or unsupported, is told by its steps."""
    at_times_right = {one.name for one in everything if not all(s.is_wrong for s in one.samples)}
    for one in everything:
        tried = [sample for sample in one.samples if not sample.cell.reading.outcome.skipped]
        leaks = one.benchmark.endswith("held_memory") and all(map(_holds_memory, tried))
        if len(tried) > 1 and (leaks or one.name not in at_times_right):
            yield Fault(one, tried)


def _holds_memory(sample: Sample) -> bool:
    reading = sample.cell.reading
    return bool(reading.value and reading.floor and reading.value > reading.floor)
