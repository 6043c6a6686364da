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

_WITHOUT_FIGURES = (Verdict.BROKEN, Verdict.NOT_COMPARABLE)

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
            if chosen and not self._has_shown_again(regression):
                cures.append(
                    Cure(regression, len(self._tried), len(self._suspects), is_repeatable=False)
                )
                continue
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
        fewest = fewest_that_cure(self._suspects, cures)
        if (
            not fewest
            and self._suspects
            and _has_own_failure(regression, self._rows_with(self._suspects))
        ):
            # One that breaks every mixture that it is in must not hide the others.
            return next(([one] for one in self._suspects if cures([one])), None)
        return fewest

    def _has_shown_again(self, regression: Comparison) -> bool:
        """If every mixture has cured it, it may be too rare for them, and none is to blame."""
        for rows in self._tried.values():
            if not is_cured(regression, rows) and not _has_own_failure(regression, rows):
                return True
        return not is_cured(regression, self._rows_with([]))

    def _rows_with(self, chosen: Sequence[Undoable]) -> Sequence[Comparison]:
        key = frozenset([*chosen, *self._differences.companions(chosen)])
        if key not in self._tried:
            undone = chosen[0].undoing if chosen else "nothing undone"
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


def _has_own_failure(regression: Comparison, rows: Sequence[Comparison]) -> bool:
    """Whether a mixture could not be made or run, although the regression is no failure."""
    has_figures = any(row.unit and row.verdict not in _WITHOUT_FIGURES for row in rows)
    return not rows or (not has_figures and regression.verdict is not Verdict.BROKEN)


def is_cured(regression: Comparison, rows: Sequence[Comparison]) -> bool:
    row = next((one for one in rows if one.name == regression.name), None)
    if row is None:  # a leak has a row only while it is there
        return regression.verdict is not Verdict.BROKEN and not _has_own_failure(regression, rows)
    if row.verdict in _WITHOUT_FIGURES:
        return False
    if regression.verdict is Verdict.BROKEN:
        return True
    if not row.ratio or not regression.ratio or regression.ratio <= 1:
        return not row.verdict.is_worse
    left = math.log(row.ratio) / math.log(regression.ratio)
    if row.verdict is Verdict.INCONCLUSIVE:
        return left < _UNSURE_SHARE
    return not row.verdict.is_worse or left < _LEFT_SHARE
