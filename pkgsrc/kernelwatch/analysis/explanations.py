"""Which of torch's operators a change of time or memory lies in.

One call of each case is profiled. The profiler slows a call down, so its seconds are not used: a
profile gives each operator's share of the call, and those shares divide the time that was really
measured. The operators whose parts differ most between the two sides explain the change.
"""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from kernelwatch.analysis.judge import Judgement
from kernelwatch.measure import metrics
from kernelwatch.results.operators import OUTSIDE, OperatorChange, Usage
from kernelwatch.results.points import Cell, Profile, suite_of
from kernelwatch.results.quantities import Quantity

_MOST_OPERATORS = 10


class _ProfileRow(NamedTuple):
    """Of one operator, as a profile stores it."""

    calls: float
    share: float  # of the call's time
    allocated: float  # bytes


_NOT_CALLED = _ProfileRow(0, 0, 0)


def timed_with(benchmark: str) -> str:
    """The benchmark whose stored profile is of the same call. That may be this one."""
    metric = metrics.metric_of(benchmark)
    time = metric.timed_by
    return f"{suite_of(benchmark)}.{time.method_name}" if time else benchmark


def operator_changes(
    judged: Judgement, ids: tuple[str, str], timed: Sequence[Cell], unit: str
) -> tuple[OperatorChange, ...]:
    """Between the points with these ids. `timed` are their cells of the benchmark `timed_with`."""
    old, new = judged.values
    if not judged.before or not judged.after or old is None or new is None:
        return ()
    if judged.before.profiles and judged.after.profiles:
        before, after = judged.before, judged.after
    elif len(timed) == 2:
        before, after = timed
    else:
        return ()
    if Quantity.from_unit(unit) is Quantity.TIME:
        seconds = (old, new)
    elif timed:
        seconds = (timed[0].value or 0.0, timed[-1].value or 0.0)
    else:
        seconds = (0.0, 0.0)
    profiles = (_best_profiles(before, ids), _best_profiles(after, ids))
    return between(profiles, seconds, unit, rose=new > old)


def _best_profiles(cell: Cell, ids: tuple[str, str]) -> list[Profile]:
    """Those taken beside the other point, or else those taken alone, or else any.

    A check against a third point may have kept only the operators that differed from that one.
    """
    beside_the_other = [one.profile for one in cell.profiles if one.points == frozenset(ids)]
    alone = [one.profile for one in cell.profiles if len(one.points) == 1]
    return beside_the_other or alone or [one.profile for one in cell.profiles]


def between(
    profiles: tuple[Sequence[Profile], Sequence[Profile]],
    seconds: tuple[float, float],
    unit: str,
    *,
    rose: bool,
) -> tuple[OperatorChange, ...]:
    """The operators that moved furthest in the direction of the change, in that order.

    Each side has one profile or several, whose shares divide its `seconds`.
    """
    before, after = profiles
    seconds_before, seconds_after = seconds
    quantity = Quantity.from_unit(unit)
    if not before or not after or quantity not in (Quantity.TIME, Quantity.MEMORY):
        return ()
    operators: set[str] = set()
    users_lines: dict[str, str] = {}
    for profile in (*before, *after):
        operators.update(profile["operators"])
        users_lines.update(profile.get("lines", {}))
    names = sorted(operators)
    if quantity is Quantity.TIME:
        names.append(OUTSIDE)
    changes = []
    for name in names:
        old, new = _usage(name, before, seconds_before), _usage(name, after, seconds_after)
        changes.append(OperatorChange(name, old, new, users_lines.get(name, "")))
    changes.sort(key=lambda change: change.added(unit), reverse=rose)
    return tuple(changes[:_MOST_OPERATORS])


def _usage(name: str, profiles: Sequence[Profile], seconds: float) -> Usage:
    """The median over the profiles."""
    if name == OUTSIDE:
        share = statistics.median([profile["outside"] for profile in profiles])
        return Usage(None, _to_four_digits(seconds * share), 0)
    stored = [profile["operators"].get(name) for profile in profiles]
    if not any(stored) and any(profile["others"] for profile in profiles):
        return Usage(None, 0.0, 0)  # if it ran, it was not among the largest, which are kept
    columns = zip(*[row or _NOT_CALLED for row in stored], strict=True)
    usual = _ProfileRow(*map(statistics.median, columns))
    return Usage(usual.calls, _to_four_digits(usual.share * seconds), int(usual.allocated))


def _to_four_digits(value: float) -> float:
    return float(f"{value:.4g}")
