"""Wrong results and leaks that have been there from the start.

A step needs a sound point before it. A case that was wrong from its first measurement has none, and
would never be reported among the regressions, although it matters more than any of them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kernelwatch.analysis.series import Sample, Series
from kernelwatch.analysis.steps import Step
from kernelwatch.measure.metrics import metric_of
from kernelwatch.results.points import Params, suite_of

_FEWEST_POINTS_OF_A_LEAK = 2


@dataclass(frozen=True, eq=False)
class Fault:
    series: Series
    samples: list[Sample]  # that show it

    @property
    def is_wrong(self) -> bool:
        """If not, it is a leak."""
        return self.samples[-1].is_wrong


def find(everything: Iterable[Series], steps: Iterable[Step]) -> Iterator[Fault]:
    """Those that none of the steps tells of, in any metric of the same case."""
    with_wrong_steps: dict[tuple[str, Params], list[Series]] = defaultdict(list)
    for step in steps:
        if step.before.is_wrong or step.after.is_wrong:
            with_wrong_steps[_case(step.series)].append(step.series)
    for series in everything:
        if wrong := _wrong_since_last_number(series):
            reported = with_wrong_steps[_case(series)]
            if not any(_is_wrong_too(other, series.axis, wrong[-1]) for other in reported):
                yield Fault(series, wrong)
        if leaking := _leaking_throughout(series):
            yield Fault(series, leaking)


def _case(series: Series) -> tuple[str, Params]:
    return suite_of(series.benchmark), series.params


def _wrong_since_last_number(series: Series) -> list[Sample]:
    wrong: list[Sample] = []
    for sample in series.samples:
        if sample.is_wrong:
            wrong.append(sample)
        elif sample.cell.value is not None:
            wrong.clear()
    return wrong


def _is_wrong_too(other: Series, axis: str, sample: Sample) -> bool:
    """At the sample's point or, if the other series lies on another axis, with the same torch."""
    wrong = [its_own for its_own in other.samples if its_own.is_wrong]
    if other.axis == axis:
        return sample.id in [its_own.id for its_own in wrong]
    return _torch_version(sample) in map(_torch_version, wrong)


def _torch_version(sample: Sample) -> str | None:
    return sample.cell.reading.provenance.get("torch")


def _leaking_throughout(series: Series) -> list[Sample]:
    """The points at which it was tried, if it leaks at all of them. Otherwise none."""
    if not metric_of(series.benchmark).is_leak:
        return []
    tried = [sample for sample in series.samples if not sample.cell.reading.outcome.skipped]
    if len(tried) >= _FEWEST_POINTS_OF_A_LEAK and all(map(_is_above_its_floor, tried)):
        return tried
    return []


def _is_above_its_floor(sample: Sample) -> bool:
    reading = sample.cell.reading
    if not reading.value or not reading.floor:
        return False
    return reading.value > reading.floor
