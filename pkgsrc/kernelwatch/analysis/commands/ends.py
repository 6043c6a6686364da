"""Whether the two sides of a command end alike."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from kernelwatch.analysis.commands import results
from kernelwatch.results.traces import EndKind, Round, Trace


class FailureKind(Enum):
    BOTH_FAIL = "both fail"
    EARLIER_FAILS = "the earlier side fails"
    LATER_FAILS = "the later side fails"
    LATER_ENDS_EARLY = "the later side ends early"


@dataclass(frozen=True)
class Failure:
    fault: FailureKind
    round: Round
    is_sure: bool = True  # or else another round may show that the end varies by itself


def first_fault(rounds: Sequence[Round], *, may_end_early: bool = False) -> Failure | None:
    for one in rounds:
        if fault := _failure(one):
            return Failure(fault, one)
    early = [one for one in rounds if _ends_early(one)]
    if not early:
        return None
    first = early[0]
    if _tells_of_an_error(first.after):
        return Failure(FailureKind.LATER_ENDS_EARLY, first)
    if may_end_early:
        return None
    # A script that stops by the clock gets further in a round without pauses.
    if any(one.after.steps > first.after.steps for one in rounds):
        return None
    return Failure(FailureKind.LATER_ENDS_EARLY, first, is_sure=len(early) > 1)


def _tells_of_an_error(trace: Trace) -> bool:
    printed = trace.ending.last_output if trace.ending else ""
    return bool(re.search(r"Traceback|\w(Error|Exception)\b", printed))


def _failure(one: Round) -> FailureKind | None:
    before, after = one.before.ending, one.after.ending
    if before and not before.is_clean and (not after or after.is_clean):
        return FailureKind.EARLIER_FAILS
    if not after:
        return None
    if after.is_clean:
        return _hidden_crash(one) if after.exception else None
    if not before or before.is_clean:
        return FailureKind.LATER_FAILS
    has_trained = one.steps > 0 and before.kind is EndKind.EXITED
    if has_trained and (after.status != before.status or one.after.steps < one.before.steps):
        return FailureKind.LATER_FAILS
    return FailureKind.BOTH_FAIL


def _hidden_crash(one: Round) -> FailureKind | None:
    """Where a shell script has gone on after one. After training, both sides may share it."""
    if not one.before.ending or not one.before.ending.exception:
        return FailureKind.LATER_FAILS
    return None if one.steps else FailureKind.BOTH_FAIL


def _ends_early(one: Round) -> bool:
    if not one.after.ending or one.after.steps >= one.before.steps:
        return False
    # Early stopping ends a run after a validation, and the least difference can move that.
    has_just_validated = one.after.validations[-1:] == [one.after.steps]
    return not has_just_validated or _tells_of_an_error(one.after) or results.are_identical(one)
