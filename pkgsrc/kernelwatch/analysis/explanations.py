"""Which operators a change of time or memory lies in, from the profiles of its two sides."""

from __future__ import annotations

import re
import statistics
from collections.abc import Sequence
from typing import Any

from kernelwatch.measure.record import PROFILE
from kernelwatch.results.operators import OUTSIDE, OperatorChange, Usage
from kernelwatch.results.points import Cell
from kernelwatch.results.quantities import Quantity

Profile = dict[str, Any]  # as `measure/profiles.py` writes it
_MOST = 10


def timed_with(benchmark: str) -> str:
    """The benchmark whose stored profile is of the same call."""
    return re.sub(r"(?:peak_|held_)?memory$|device_time$", "time", benchmark)


def of_cells(
    changed: tuple[Cell, Cell], timed: Sequence[Cell], unit: str
) -> tuple[tuple[OperatorChange, ...], float]:
    """By the profiles that are stored with the `timed` cells. Also the change that they divide."""
    old, new = (cell.value for cell in changed)
    profiles = [cell.reading.details[PROFILE] for cell in timed if PROFILE in cell.reading.details]
    if old is None or new is None or len(profiles) < 2:
        return (), 0.0
    is_time = Quantity.of(unit) is Quantity.TIME
    seconds = (old, new) if is_time else (timed[0].value or 0.0, timed[1].value or 0.0)
    return between((profiles[:1], profiles[1:]), seconds, unit, rose=new > old), new - old


def between(
    profiles: tuple[Sequence[Profile], Sequence[Profile]],
    seconds: tuple[float, float],
    unit: str,
    *,
    rose: bool,
) -> tuple[OperatorChange, ...]:
    """Those that moved furthest in the direction of the change come first.

    Each side has one profile or several, whose shares divide its `seconds`.
    """
    is_time = Quantity.of(unit) is Quantity.TIME
    if not all(profiles) or not (is_time or Quantity.of(unit) is Quantity.MEMORY):
        return ()
    names = sorted({name for side in profiles for one in side for name in one["operators"]})
    changes = [
        OperatorChange(name, *(_usage(name, *side) for side in zip(profiles, seconds, strict=True)))
        for name in [*names, *([OUTSIDE] if is_time else [])]
    ]
    sign = 1 if rose else -1
    return tuple(sorted(changes, key=lambda change: -sign * change.added(unit))[:_MOST])


def _usage(name: str, profiles: Sequence[Profile], seconds: float) -> Usage:
    if name == OUTSIDE:
        return Usage(None, _short(seconds * statistics.median(p["outside"] for p in profiles)), 0)
    rows = [profile["operators"].get(name) for profile in profiles]
    if not any(rows) and any(profile["others"] for profile in profiles):
        return Usage(None, 0.0, 0)  # if it ran, it was not among the largest
    calls, share, allocated = map(
        statistics.median, zip(*(row or (0, 0, 0) for row in rows), strict=True)
    )
    return Usage(calls, _short(share * seconds), int(allocated))


def _short(value: float) -> float:
    return float(f"{value:.4g}")
