"""Words for the wrong results and leaks that no upgrade has brought, and none has cured."""

from __future__ import annotations

from collections.abc import Iterable

from kernelwatch.analysis import faults
from kernelwatch.analysis.faults import Fault
from kernelwatch.analysis.series import Series
from kernelwatch.analysis.steps import Step
from kernelwatch.reporting import names
from kernelwatch.reporting.text import quantity

TITLE = "Wrong results and leaks with no known start"


def told(everything: Iterable[Series], steps: Iterable[Step]) -> dict[str, Fault]:
    """A sentence for each operation, from its longest series. Wrong results come first."""
    found: dict[tuple[str, bool], Fault] = {}
    ranked = sorted(
        faults.find(everything, steps),
        key=lambda one: (not one.is_wrong, -len(one.samples), one.series.name, one.series.machine),
    )
    for fault in ranked:
        found.setdefault((_topic_and_rest(fault)[0], fault.is_wrong), fault)
    return {_sentence(fault): fault for fault in found.values()}


def _topic_and_rest(fault: Fault) -> tuple[str, str]:
    one = fault.series
    return names.topic_and_rest(one.benchmark, one.param_names, one.params)


def _sentence(fault: Fault) -> str:
    first, last = (names.point(sample.name) for sample in (fault.samples[0], fault.samples[-1]))
    topic, rest = _topic_and_rest(fault)
    case = f"{topic} at {rest}" if rest else topic
    span = f"in {first}" if first == last else f"from {first} to {last.split()[-1]}"
    where = f"{case}, {span}"
    reading = fault.samples[-1].cell.reading
    if fault.is_wrong:
        return f"Wrong result of {where}: {reading.reason}."
    held = quantity((reading.value or 0) / (reading.calls or 1), "bytes")
    return f"Leak in {where}: it holds {held} more with each call."
