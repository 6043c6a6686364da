"""Which operators a change of time or memory lies in, from the profiles of its two sides."""

from __future__ import annotations

import re
import statistics
from collections.abc import Sequence

from kernelwatch.analysis.judge import Judgement
from kernelwatch.results.operators import OUTSIDE, OperatorChange, Usage
from kernelwatch.results.points import Cell, Profile
from kernelwatch.results.quantities import Quantity

_MOST = 10


def timed_with(benchmark: str) -> str:
    """The benchmark whose stored profile is of the same call."""
    return re.sub(r"(?:peak_|held_)?memory$|device_time$", "time", benchmark)


def operator_changes(
    judged: Judgement, ids: tuple[str, str], timed: Sequence[Cell], unit: str
) -> tuple[OperatorChange, ...]:
    """By the profiles of the changed cells, or else of the `timed` cells of the same call."""
    old, new = judged.values
    if not judged.before or not judged.after or old is None or new is None:
        return ()
    changed = [judged.before, judged.after]
    cells = changed if all(cell.profiles for cell in changed) else timed
    if len(cells) < 2:
        return ()
    times = [cell.value or 0.0 for cell in (changed if unit == "seconds" else timed)] or [0.0]
    before, after = (_profiles(cell, frozenset(ids)) for cell in cells)
    return between((before, after), (times[0], times[-1]), unit, rose=new > old)


def _profiles(cell: Cell, ids: frozenset[str]) -> list[Profile]:
    """Those taken beside the other point, or else alone. A check may have kept only a part."""
    ranks = [2 if ring == ids else len(ring) == 1 for ring, _ in cell.profiles]
    return [one for rank, (_, one) in zip(ranks, cell.profiles, strict=True) if rank == max(ranks)]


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
    is_time = Quantity.from_unit(unit) is Quantity.TIME
    if not all(profiles) or not (is_time or Quantity.from_unit(unit) is Quantity.MEMORY):
        return ()
    names = sorted({name for side in profiles for one in side for name in one["operators"]})
    lines = {k: v for side in profiles for one in side for k, v in one.get("lines", {}).items()}
    changes = [
        OperatorChange(
            name,
            _usage(name, profiles[0], seconds[0]),
            _usage(name, profiles[1], seconds[1]),
            lines.get(name, ""),
        )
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
