"""Chooses the few findings that fit one screen, so that no kind crowds out the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum

from kernelwatch.reporting.sentences.changes import Kind


class Heading(StrEnum):
    FAILURES = "Wrong results and failures"
    TIME = "Slower"
    MEMORY = "More memory"
    OTHERS = "Other changes for the worse"


_PLACES = {Heading.FAILURES: 5, Heading.TIME: 3, Heading.MEMORY: 1, Heading.OTHERS: 1}


def _heading(kind: Kind) -> Heading:
    if kind.is_failure:
        return Heading.FAILURES
    if kind is Kind.SLOWER:
        return Heading.TIME
    if kind in (Kind.MORE_MEMORY, Kind.LEAK):
        return Heading.MEMORY
    return Heading.OTHERS


def positions_by_heading(worst_first: Sequence[Kind]) -> dict[Heading, list[int]]:
    """Each heading has some places. Those that it leaves empty go to the worst of the rest."""
    taken: Counter[Heading] = Counter()
    chosen, passed_over = [], []
    for position, heading in enumerate(map(_heading, worst_first)):
        taken[heading] += 1
        if taken[heading] <= _PLACES[heading]:
            chosen.append(position)
        else:
            passed_over.append(position)
    chosen += passed_over[: sum(_PLACES.values()) - len(chosen)]
    found: dict[Heading, list[int]] = {heading: [] for heading in Heading}
    for position in sorted(chosen):
        found[_heading(worst_first[position])].append(position)
    return {heading: positions for heading, positions in found.items() if positions}
