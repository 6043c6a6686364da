"""Words for a case that stops or begins to work between two versions.

The judge says only `broken` or `fixed`. A reader also wants to know whether the failure is an error
or a silently wrong result, and whether the case had been faulty or merely unsupported.
"""

from __future__ import annotations

from enum import StrEnum

from kernelwatch.analysis.judge import Judgement
from kernelwatch.measure.record import Outcome
from kernelwatch.results.verdicts import Verdict


class Effect(StrEnum):
    """Two kinds of the verdict `broken`, and two of `fixed`."""

    WRONG = "began to give a wrong result"
    STOPPED = "stopped working"
    REPAIRED = "was repaired"
    SUPPORTED = "began to work"

    @property
    def verdict(self) -> Verdict:
        return Verdict.BROKEN if self in (Effect.WRONG, Effect.STOPPED) else Verdict.FIXED

    @property
    def label(self) -> str:
        return _LABELS[self]


_LABELS = {
    Effect.WRONG: "wrong result",
    Effect.STOPPED: "broken",
    Effect.REPAIRED: "repaired",
    Effect.SUPPORTED: "newly supported",
}


def effect_of(judged: Judgement) -> Effect | None:
    """None unless the case works on exactly one side."""
    if judged.verdict is Verdict.BROKEN and judged.after:
        is_wrong = judged.after.reading.outcome is Outcome.WRONG
        return Effect.WRONG if is_wrong else Effect.STOPPED
    if judged.verdict is Verdict.FIXED and judged.before:
        return Effect.SUPPORTED if judged.before.reading.outcome.skipped else Effect.REPAIRED
    return None
