"""Sentences for wrong results and leaks that a case has had for as long as it has been measured.

No comparison of two releases shows them, since both releases have them.
"""

from __future__ import annotations

from collections.abc import Iterable

from kernelwatch.analysis import faults
from kernelwatch.analysis.faults import Fault
from kernelwatch.analysis.series import Series
from kernelwatch.analysis.steps import Step
from kernelwatch.reporting import names
from kernelwatch.reporting.text import quantity, readable_reason

TITLE = "Wrong results and memory leaks that no upgrade is known to have caused"


def faults_by_sentence(everything: Iterable[Series], steps: Iterable[Step]) -> dict[str, Fault]:
    """A sentence for each operation, from its longest series. Wrong results come first."""

    def importance(fault: Fault) -> tuple[bool, int, str, str]:
        return not fault.is_wrong, -len(fault.samples), fault.series.name, fault.series.machine

    first_of_its_kind: dict[tuple[str, bool], Fault] = {}
    for fault in sorted(faults.find(everything, steps), key=importance):
        operation, _ = _topic_and_rest(fault)
        first_of_its_kind.setdefault((operation, fault.is_wrong), fault)
    return {_sentence(fault): fault for fault in first_of_its_kind.values()}


def _topic_and_rest(fault: Fault) -> tuple[str, str]:
    one = fault.series
    return names.topic_and_rest(one.benchmark, one.param_names, one.params)


def _sentence(fault: Fault) -> str:
    first, last = names.point(fault.samples[0].name), names.point(fault.samples[-1].name)
    topic, rest = _topic_and_rest(fault)
    case = f"{topic} at {rest}" if rest else topic
    span = f"in {first}" if first == last else f"from {first} to {last.split()[-1]}"
    where = f"{case}, {span}"
    reading = fault.samples[-1].cell.reading
    if fault.is_wrong:
        return f"Wrong result of {where}: {readable_reason(reading.reason)}."
    held = quantity((reading.value or 0) / (reading.calls or 1), "bytes")
    return f"Memory leak in {where}: it holds {held} more with each call."
