"""Finding the fewest differences between two sides that cause a regression, by undoing them.

The later side takes over some of the earlier side's packages and settings, and is checked against
the earlier side again. Halving those finds one culprit among 30 in five such checks, and a sixth
tries it alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from kernelwatch.jobs.differences import Differences
from kernelwatch.reporting.text import counted
from kernelwatch.results.verdicts import Comparison, Cure, Verdict
from kernelwatch.system import commands

_LEFT_SHARE = 0.2  # of a change's logarithm; what undoes all but this much has found the cause
_UNSURE_SHARE = 0.5  # the same, for what is no longer confirmed as a change

_Item = TypeVar("_Item")


class Undoable(Protocol):
    @property
    def undoing(self) -> str:
        """As "numpy==2.2.6"."""


# Checks the later side, with these differences undone, against the earlier one.
CompareUndone = Callable[[Sequence[Undoable]], Sequence[Comparison]]


def fewest_that_cure(
    suspects: Sequence[_Item], cures: Callable[[Sequence[_Item]], bool]
) -> list[_Item] | None:
    """None if not even all of them together do. Of two that each would, the earlier is found."""
    needed: list[_Item] = []
    while suspects:
        too_few, enough = 0, len(suspects)
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            if cures([*needed, *suspects[:middle]]):
                enough = middle
            else:
                too_few = middle
        culprit = suspects[enough - 1]
        if cures([*needed, culprit]):
            return [*needed, culprit]
        if enough == len(suspects) and not cures([*needed, *suspects]):
            return None
        needed.append(culprit)
        suspects = suspects[: enough - 1]
    return None


class CureSearch:
    def __init__(
        self, differences: Differences, others: Sequence[Undoable], compare: CompareUndone
    ) -> None:
        """`others` are differences beside packages and settings, such as a varied value."""
        self._differences, self._compare = differences, compare
        self._suspects: list[Undoable] = [*others, *differences.movable()]
        self._tried: dict[frozenset[Undoable], Sequence[Comparison]] = {}

    def cures_for(self, regressions: Sequence[Comparison]) -> list[Cure]:
        found: list[list[Undoable]] = []
        cures = []
        for regression in regressions:
            chosen = self._fewest_for(regression, found)
            if chosen:
                found.append(chosen)
            cures.append(self._described(regression, chosen))
        return cures

    def _fewest_for(
        self, regression: Comparison, of_others: Sequence[list[Undoable]]
    ) -> list[Undoable] | None:
        def cures(chosen: Sequence[Undoable]) -> bool:
            return is_cured(regression, self._rows_with(chosen))

        for chosen in of_others:  # one cause often shows in several figures
            if len(chosen) == 1 and cures(chosen):
                return chosen
        return fewest_that_cure(self._suspects, cures)

    def _rows_with(self, chosen: Sequence[Undoable]) -> Sequence[Comparison]:
        key = frozenset([*chosen, *self._differences.companions(chosen)])
        if key not in self._tried:
            undone = chosen[0].undoing
            if len(chosen) > 1:
                undone = f"{len(chosen)} of {counted(len(self._suspects), 'difference')} undone"
            commands.announce(f"bisecting: with {undone}")
            self._tried[key] = self._compare(chosen)
        return self._tried[key]

    def _described(self, regression: Comparison, chosen: Sequence[Undoable] | None) -> Cure:
        if not chosen:
            left = tuple(self._differences.unmovable())
            return Cure(regression, len(self._tried), len(self._suspects), unmovable=left)
        rows = self._rows_with(chosen)
        return Cure(
            regression,
            len(self._tried),
            len(self._suspects),
            changes=tuple(one.undoing for one in chosen),
            companions=tuple(one.undoing for one in self._differences.companions(chosen)),
            measured=next((row for row in rows if row.name == regression.name), None),
        )


def is_cured(regression: Comparison, rows: Sequence[Comparison]) -> bool:
    """A mixture that fails in a way of its own has cured nothing."""
    row = next((one for one in rows if one.name == regression.name), None)
    has_run = (
        one.verdict not in (Verdict.BROKEN, Verdict.NOT_COMPARABLE) for one in rows if one.unit
    )
    if row is None:  # a leak has a row only while it is there
        return any(has_run)
    if row.verdict in (Verdict.BROKEN, Verdict.NOT_COMPARABLE):
        return False
    if regression.verdict is Verdict.BROKEN:
        return True
    if not row.ratio or not regression.ratio or regression.ratio <= 1:
        return not row.verdict.is_worse
    left = math.log(row.ratio) / math.log(regression.ratio)
    if row.verdict is Verdict.INCONCLUSIVE:
        return left < _UNSURE_SHARE
    return not row.verdict.is_worse or left < _LEFT_SHARE
