"""The one ranking: of backends, of the sides of a check, and of anything else that took turns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from kernelwatch.results.verdicts import Verdict

Contender = TypeVar("Contender")


class Judged(Protocol):
    """What the judge says of a later contender against an earlier one."""

    @property
    def verdict(self) -> Verdict: ...

    @property
    def ratio(self) -> float | None: ...

    @property
    def interval(self) -> tuple[float, float] | None: ...


@dataclass(frozen=True)
class Standing(Generic[Contender]):
    contender: Contender
    against_best: Judged | None  # None for the best itself

    @property
    def shares_first_place(self) -> bool:
        """The judge has not found it worse than the best."""
        if self.against_best is None:
            return True
        return self.against_best.verdict in (Verdict.SAME, Verdict.INCONCLUSIVE, Verdict.FASTER)


def ranked(
    contenders: Sequence[Contender],
    figure: Callable[[Contender], float],
    compare: Callable[[Contender, Contender], Judged],
) -> list[Standing[Contender]]:
    """The lowest figure first. Only the judge, through `compare(best, other)`, can part two."""
    if not contenders:
        return []
    best, *others = sorted(contenders, key=figure)
    return [Standing(best, None), *(Standing(other, compare(best, other)) for other in others)]
