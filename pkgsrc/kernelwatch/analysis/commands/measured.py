"""The judgement of one of a command's figures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kernelwatch.results.traces import Round
from kernelwatch.results.verdicts import Verdict

ROUNDS_TO_CONFIRM = 3
PLAIN_FACTOR = 1.5  # a change this large is seldom a process's luck, and needs fewer


@dataclass(frozen=True)
class Measured:
    verdict: Verdict
    rounds: int = 0
    before: float | None = None
    after: float | None = None
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    note: str = ""
    in_doubt_until: int | None = None  # a position; another round that goes so far would help


def longest_first(rounds: Sequence[Round]) -> list[Round]:
    """Those that have come to the highest kind of step. A short round may end before training."""
    kind = max(one.kind for one in rounds)
    highest = (one for one in rounds if one.kind == kind)
    return sorted(highest, key=lambda one: (-one.reach, not one.is_complete))
