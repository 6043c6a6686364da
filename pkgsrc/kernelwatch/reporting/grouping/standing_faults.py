"""Wrong results and leaks that a case has had for as long as it has been measured.

No comparison of two releases shows them, since both releases have them.
"""

from __future__ import annotations

from collections.abc import Iterable

from kernelwatch.analysis import faults
from kernelwatch.analysis.faults import Fault
from kernelwatch.analysis.series import Series
from kernelwatch.analysis.steps import Step
from kernelwatch.reporting import names
from kernelwatch.reporting.naming import functions
from kernelwatch.reporting.sentences import changes, step_sentences
from kernelwatch.reporting.text import capitalised, quantity


def grouped(everything: Iterable[Series], steps: Iterable[Step]) -> list[list[Fault]]:
    """By cause, wrong results first. Each group begins with its longest series.

    On one device, the faults of one function go together, and so do results that are wrong by the
    very same amount.
    """

    def importance(fault: Fault) -> tuple[bool, int, str, str]:
        return not fault.is_wrong, -len(fault.samples), fault.series.name, fault.series.machine

    groups: list[list[Fault]] = []
    by_suspect: dict[tuple[bool, str, str], list[Fault]] = {}
    for fault in sorted(faults.find(everything, steps), key=importance):
        keys = [(fault.is_wrong, *suspect) for suspect in _suspects(fault)]
        group = next((by_suspect[key] for key in keys if key in by_suspect), [])
        if not group:
            groups.append(group)
        group.append(fault)
        for key in keys:
            by_suspect.setdefault(key, group)
    return groups


def _suspects(fault: Fault) -> list[tuple[str, str]]:
    words = changes.case_words(fault.series)
    suspects = [functions.base_name(words.function) or words.operation]
    reason = fault.samples[-1].cell.reading.reason
    if any(map(str.isdigit, reason)):  # and no mere "it has NaN", which many causes share
        suspects.append(reason)
    return [(words.device, suspect) for suspect in suspects]


def headline(fault: Fault) -> str:
    """Marked."""
    words = changes.case_words(fault.series)
    first, last = fault.samples[0].name, fault.samples[-1].name
    releases = f"in {names.point(first)}"
    if first != last:
        releases = f"from {names.point(first)} to {names.version(last)}"
    predicate = "gives a wrong result" if fault.is_wrong else "leaks memory"
    return f"{capitalised(words.variant)} {predicate}{words.on_device}, {releases}"


def extent(fault: Fault) -> str:
    """How wrong it is, or how much it leaks, as a clause without a capital."""
    reading = fault.samples[-1].cell.reading
    if fault.is_wrong:
        return step_sentences.failure(reading)
    held = quantity((reading.value or 0) / (reading.calls or 1), "bytes")
    return f"it holds {held} more with each call"
