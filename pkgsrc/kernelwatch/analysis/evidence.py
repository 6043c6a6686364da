"""The rounds that a check takes of one benchmark, and whether the judge needs more."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from kernelwatch.analysis import cells, judge
from kernelwatch.analysis.judge import Judgement
from kernelwatch.analysis.sampling import Target, rings_of
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.runs import Params, Ring
from kernelwatch.results.verdicts import MUST_RULE_OUT, Verdict

# The numbers of rounds at which a time may be settled. Each look spends a part of the risk.
LOOKS = (4, 8, 12, 16, 24, 32, 48, 80, 160)
_REPEATS = 2  # rounds that must agree on a repeatable number, or on a failure
_MOST_REPEATS = 4
_ENDS = ("before", "after")


@dataclass
class Evidence:
    target: Target
    params: Params
    thresholds: Thresholds
    same_stack: bool  # then a library that goes missing is the fault of the code under test
    pairs: list[tuple[Reading, Reading]] = field(default_factory=list)
    judged: Judgement | None = None  # by these rounds alone
    settled: bool = False

    def add(self, before: Reading, after: Reading) -> None:
        if self.same_stack and before.value is not None and after.outcome is Outcome.NOT_INSTALLED:
            after = dataclasses.replace(after, outcome=Outcome.CRASHED)
        self.pairs.append((before, after))
        found = cells.of(list(self.rings(*_ENDS)), self.target.unit)
        strict = dataclasses.replace(self.thresholds, risk=self.thresholds.risk / len(LOOKS))
        case = (self.target.benchmark, self.target.unit)
        self.judged = judge.compare(found.get(_ENDS[0]), found.get(_ENDS[1]), *case, strict)
        self.settled = self._is_settled(self.judged)

    def rings(self, before: str, after: str) -> Iterator[Ring]:
        rounds = [dict(zip((before, after), pair, strict=True)) for pair in self.pairs]
        return rings_of(self.target, self.params, rounds)

    def _is_settled(self, judged: Judgement) -> bool:
        gaps = [side.outcome for pair in self.pairs for side in pair if side.value is None]
        count = sum(None not in (old.value, new.value) for old, new in self.pairs)
        if any(gap.skipped for gap in gaps) or len(self.pairs) - count >= _REPEATS:
            return True
        if judged.after and judged.after.pairing:
            return count == LOOKS[-1] or (
                count in LOOKS and judged.verdict is not Verdict.INCONCLUSIVE
            )
        return count >= (_REPEATS if judged.verdict is Verdict.SAME else _MOST_REPEATS)

    @property
    def suspect(self) -> bool:
        """It looks changed, or may still hide a large slowdown."""
        if not self.judged or not self.judged.ratio:
            return bool(self.pairs)
        # A first round or two may understate a slowdown.
        count, bar = len(self.pairs), math.log(self.thresholds.factor(self.target.unit))
        middle = math.log(self.judged.ratio)
        if middle > bar * (0.7 if count < LOOKS[1] else 1):
            return True
        is_wide = not self.judged.interval or self.judged.interval[1] > MUST_RULE_OUT
        if is_wide and count >= LOOKS[0] and "first_call" not in self.target.benchmark:
            return True
        return middle < -bar * (1 + (count < LOOKS[0]))
