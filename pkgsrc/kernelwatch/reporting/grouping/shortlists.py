"""Chooses the few findings that fit one screen, so that no kind or function crowds out the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum, StrEnum, auto
from typing import NamedTuple

from kernelwatch.analysis.series import Series
from kernelwatch.reporting.grouping.prominence import Prominence, prominence_of
from kernelwatch.reporting.naming import functions
from kernelwatch.reporting.sentences import changes
from kernelwatch.reporting.sentences.changes import Kind


class Heading(StrEnum):
    FAILURES = "Wrong results and failures"
    TIME = "Slower"
    MEMORY = "More memory"
    OTHERS = "Other changes for the worse"


class Contender(NamedTuple):
    kind: Kind
    series: Series  # the case that it quotes


class _Claim(IntEnum):
    """To a place on the screen, the strongest first."""

    FIRST_OF_ITS_HEADING = auto()  # but for the last heading, which matters least
    HAS_A_PLACE = auto()
    FILLS_A_GAP = auto()
    REPEATS_A_TOPIC = auto()


_PLACES = {Heading.FAILURES: 4, Heading.TIME: 4, Heading.MEMORY: 1, Heading.OTHERS: 1}
MOST_PLACES = sum(_PLACES.values())


def positions_by_heading(
    worst_first: Sequence[Contender], places: int = MOST_PLACES
) -> dict[Heading, list[int]]:
    """Each heading has some places. Those that it leaves empty go to the worst of the rest."""
    claims = _claims(worst_first)
    chosen = sorted(range(len(worst_first)), key=claims.__getitem__)[:places]
    found: dict[Heading, list[int]] = {heading: [] for heading in Heading}
    for position in sorted(chosen):
        found[_heading(worst_first[position].kind)].append(position)
    return {heading: positions for heading, positions in found.items() if positions}


def _claims(worst_first: Sequence[Contender]) -> list[_Claim]:
    taken: Counter[Heading] = Counter()
    told: set[tuple[Kind, str]] = set()
    claims = []
    for contender in worst_first:
        heading, topic = _heading(contender.kind), (contender.kind, _topic(contender))
        if topic in told:
            claims.append(_Claim.REPEATS_A_TOPIC)
        elif taken[heading] == _PLACES[heading] or _concerns_few(contender):
            claims.append(_Claim.FILLS_A_GAP)
        else:
            is_first = not taken[heading] and heading is not Heading.OTHERS
            claims.append(_Claim.FIRST_OF_ITS_HEADING if is_first else _Claim.HAS_A_PLACE)
            taken[heading] += 1
        told.add(topic)
    return claims


def _heading(kind: Kind) -> Heading:
    if kind.is_failure:
        return Heading.FAILURES
    if kind is Kind.SLOWER:
        return Heading.TIME
    if kind in (Kind.MORE_MEMORY, Kind.LEAK):
        return Heading.MEMORY
    return Heading.OTHERS


def _topic(contender: Contender) -> str:
    """Results that are wrong only in one dtype teach the same, whichever function gives them."""
    words = changes.case_words(contender.series)
    dtypes = sorted(words.traits & functions.FLOAT_TYPES)
    if contender.kind is Kind.WRONG and dtypes:
        return dtypes[0]
    return functions.base_name(words.function) or words.operation


def _concerns_few(contender: Contender) -> bool:
    is_uncommon = prominence_of(changes.case_words(contender.series)) is Prominence.UNCOMMON
    return is_uncommon and not contender.kind.is_failure
