"""Where in a command a change lies: in which calls, operators and kernels, and on which lines."""

from __future__ import annotations

import collections
import dataclasses
import re
import statistics
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from kernelwatch.analysis import explanations
from kernelwatch.analysis.commands import times
from kernelwatch.results.causes import CallChange, GpuChange, GpuUse, KernelChange, Limit
from kernelwatch.results.operators import LineChange, OperatorChange, Usage
from kernelwatch.results.traces import Round, Trace
from kernelwatch.watcher.messages import CallCost, CallProfile, CallSite, CodePlace

_MOST = 5
_MOST_CALLS = 10
_WORTH_NAMING = 0.15  # of a function's change, for one of its lines
# Of a step. With less, the host holds the GPU up; even a busy one idles as a turn begins.
_BUSY = 0.6


@dataclass(frozen=True)
class _Move:
    """Of one cost, from side to side. The site is as the later side has it, if it does."""

    site: CallSite
    is_backward: bool
    operator: str
    before: Usage
    after: Usage

    def added(self, unit: str) -> float:
        if unit == "seconds":
            return self.after.time - self.before.time
        return self.after.memory - self.before.memory


class Profiled:
    """The profiles are of ordinary steps, so their shares divide such a step, and not the mean."""

    def __init__(self, rounds: Sequence[Round], longest: Round) -> None:
        self._round = next((r for r in rounds if r.before.profiles and r.after.profiles), None)
        self._seconds = (times.typical_step(longest.before), times.typical_step(longest.after))

    def operators(self, unit: str, *, rose: bool) -> tuple[OperatorChange, ...]:
        if not self._round:
            return ()
        profiles = (self._round.before.profiles, self._round.after.profiles)
        found = explanations.between(profiles, self._seconds, unit, rose=rose)
        moves = _grouped(self._moves(), lambda move: move.operator)
        return tuple(
            dataclasses.replace(one, line=_line_of(moves.get(one.name, []), unit, rose=rose))
            for one in found
        )

    def calls(self, unit: str, *, rose: bool) -> tuple[CallChange, ...]:
        """Those that moved furthest in the direction of the change come first."""
        if not self._round:
            return ()
        of_calls = (move for move in self._moves() if move.site.function)
        groups = _grouped(of_calls, lambda move: move.site.function).values()
        ordered = _furthest_first(groups, unit, rose=rose)
        # The last may be the one whose place another has taken.
        kept = ordered[:_MOST_CALLS] + ordered[_MOST_CALLS:][-1:]
        return tuple(_call_change(moves, self._round, unit, rose=rose) for moves in kept)

    def gpu(self) -> GpuChange | None:
        if not self._round or not all(trace.gpu_profiles for trace in self._round.sides):
            return None
        old, new = map(_kernel_seconds, self._round.sides)
        kernels = [KernelChange(name, old[name], new[name]) for name in sorted({*old, *new})]
        kernels.sort(key=lambda kernel: -abs(kernel.added))
        before, after = map(_gpu_use, self._round.sides, self._seconds)
        return GpuChange(before, after, tuple(kernels[:_MOST]))

    def _moves(self) -> list[_Move]:
        assert self._round
        if not all(trace.call_profiles for trace in self._round.sides):
            return []
        sides = self._round.sides
        if self._lies_in_kernels():
            return _between(*map(_costs_on_gpu, sides))
        return _between(*map(_costs_of_a_step, sides, self._seconds))

    def _lies_in_kernels(self) -> bool:
        gpu = self.gpu()
        return gpu is not None and gpu.has_most_of_change(*self._seconds)


def leaking_calls(one: Round) -> tuple[CallChange, ...]:
    """From a profile of leaks on each side. The line that keeps the most more comes first."""
    if not all(trace.call_profiles for trace in one.sides):
        return ()
    moves = _between(*(trace.call_profiles[0].costs for trace in one.sides))
    at_lines = (move for move in moves if move.site.line)
    groups = _grouped(at_lines, lambda move: (move.site.function, move.site.source)).values()
    ordered = _furthest_first(groups, "bytes", rose=True)[:_MOST]
    growing = [moves for moves in ordered if _added(moves, "bytes") > 0]
    return tuple(_call_change(moves, one, "bytes", rose=True) for moves in growing)


def lines(one: Round, steps: tuple[float, float], *, rose: bool) -> tuple[LineChange, ...]:
    """Their shares of the looks divide the seconds of each side's step.

    Those that moved furthest in the direction of the change come first.
    """
    places: dict[Hashable, list[CodePlace]] = collections.defaultdict(list)
    for place in dict.fromkeys([*one.after.seconds_by_place, *one.before.seconds_by_place]):
        key = (place.function, place.callee, place.written, place.source, place.awaits_loader)
        if place.line:
            places[key].append(place)
    changes = [_line_change(alike, one, steps) for alike in places.values()]
    changes.sort(key=lambda change: change.after - change.before, reverse=rose)
    return tuple(changes[:_MOST])


def _line_change(places: Sequence[CodePlace], one: Round, steps: tuple[float, float]) -> LineChange:
    def seconds(side: int, of_places: Iterable[CodePlace]) -> float:
        looks = one.sides[side].seconds_by_place
        return steps[side] * sum(looks[place] for place in of_places) / (sum(looks.values()) or 1)

    before, after = seconds(0, places), seconds(1, places)
    first, innermost = places[0], ""
    for name in {place.innermost for place in places} - {"", first.callee}:
        within = [place for place in places if place.innermost == name]
        added = seconds(1, within) - seconds(0, within)
        if after != before and added / (after - before) > 0.5:
            innermost = name
    return LineChange(
        first.line,
        first.function,
        first.callee,
        before,
        after,
        written=first.written,
        innermost=innermost,
        awaits_loader=first.awaits_loader,
    )


def _costs_of_a_step(trace: Trace, step_seconds: float) -> list[CallCost]:
    """The profiler slows the host, so they are scaled to the time that a step has in operators."""
    in_operators = step_seconds * (1 - statistics.median(one["outside"] for one in trace.profiles))
    scaled = []
    for profile in trace.call_profiles:
        scale = in_operators / (sum(cost.seconds for cost in profile.costs) or 1)
        scaled.append([cost._replace(seconds=cost.seconds * scale) for cost in profile.costs])
    return _median_costs(scaled)


def _costs_on_gpu(trace: Trace) -> list[CallCost]:
    """A kernel takes as long under the profiler as without it."""
    of_kernels = []
    for profile in trace.call_profiles:
        of_kernels.append([cost._replace(seconds=cost.gpu_seconds) for cost in profile.costs])
    return _median_costs(of_kernels)


def _median_costs(profiles: Sequence[Sequence[CallCost]]) -> list[CallCost]:
    samples: dict[tuple[CallSite, bool, str], list[CallCost]] = collections.defaultdict(list)
    for costs in profiles:
        for cost in costs:
            samples[cost.site, cost.is_backward, cost.operator].append(cost)

    def median(values: list[float]) -> float:
        return statistics.median(values + [0.0] * (len(profiles) - len(values)))

    return [
        CallCost(*key, median([one.seconds for one in costs]), median([one.bytes for one in costs]))
        for key, costs in samples.items()
    ]


def _between(before: Iterable[CallCost], after: Iterable[CallCost]) -> list[_Move]:
    def key(cost: CallCost) -> Hashable:
        return cost.site.key, cost.is_backward, cost.operator

    def usage(costs: Sequence[CallCost]) -> Usage:
        seconds, allocated = sum(one.seconds for one in costs), sum(one.bytes for one in costs)
        return Usage(None, seconds, int(allocated))

    sides: dict[Hashable, tuple[list[CallCost], list[CallCost]]] = collections.defaultdict(
        lambda: ([], [])
    )
    for side, costs in enumerate((before, after)):
        for cost in costs:
            sides[key(cost)][side].append(cost)
    moves = []
    for old, new in sides.values():
        shown = (new or old)[0]
        moves.append(_Move(shown.site, shown.is_backward, shown.operator, usage(old), usage(new)))
    return moves


def _grouped(
    moves: Iterable[_Move], key: Callable[[_Move], Hashable]
) -> dict[Hashable, list[_Move]]:
    groups = collections.defaultdict(list)
    for move in moves:
        groups[key(move)].append(move)
    return groups


def _added(moves: Iterable[_Move], unit: str) -> float:
    return sum(move.added(unit) for move in moves)


def _furthest_first(groups: Iterable[list[_Move]], unit: str, *, rose: bool) -> list[list[_Move]]:
    """Where bytes do not tell, as for an operator that has another allocate, time does."""
    return sorted(groups, key=lambda one: (_added(one, unit), _added(one, "seconds")), reverse=rose)


def _line_of(moves: Sequence[_Move], unit: str, *, rose: bool) -> str:
    at_lines = (move for move in moves if move.site.line)
    groups = _grouped(at_lines, lambda move: (move.site.line, move.is_backward)).values()
    if not groups:
        return ""
    move = _furthest_first(groups, unit, rose=rose)[0][0]
    return f"the backward pass of {move.site.line}" if move.is_backward else move.site.line


def _call_change(moves: Sequence[_Move], one: Round, unit: str, *, rose: bool) -> CallChange:
    whole = _added(moves, unit) or 1
    by_line = _furthest_first(
        _grouped(moves, lambda move: move.site.line).values(), unit, rose=rose
    )
    further = [group for group in by_line[1:] if _added(group, unit) / whole >= _WORTH_NAMING]
    by_site = _grouped(by_line[0], lambda move: move.site).values()
    leading = _furthest_first(by_site, unit, rose=rose)[0]
    site = leading[0].site
    keys = {move.site.key for move in moves}
    old, new = (trace.call_profiles[-1] for trace in one.sides)
    return CallChange(
        site.function,
        tuple(group[0].site.line for group in [by_line[0], *further]),
        site.module if _added(leading, unit) / whole > 0.5 else "",
        round(_added([move for move in moves if move.is_backward], unit) / whole, 2),
        _total([move.before for move in moves], old, keys),
        _total([move.after for move in moves], new, keys),
        new.largest_calls.get(site) or old.largest_calls.get(site),
    )


def _total(parts: Sequence[Usage], profile: CallProfile, keys: set[tuple[str, str, str]]) -> Usage:
    calls = sum(count for site, count in profile.counts.items() if site.key in keys)
    seconds = float(f"{sum(part.time for part in parts):.4g}")
    return Usage(round(calls, 2), seconds, sum(part.memory for part in parts))


def _gpu_use(trace: Trace, step_seconds: float) -> GpuUse:
    seconds = statistics.median(profile.busy for profile in trace.gpu_profiles)
    busy = min(seconds / step_seconds, 1.0) if step_seconds else 1.0
    return GpuUse(round(busy, 2), Limit.DEVICE if busy >= _BUSY else Limit.HOST)


def _kernel_seconds(trace: Trace) -> dict[str, float]:
    """It has 0 for a kernel that has not run."""
    seconds: dict[str, float] = collections.defaultdict(float)
    for profile in trace.gpu_profiles:
        for name, spent in profile.kernels.items():
            seconds[_kernel_name(name)] += spent / len(trace.gpu_profiles)
    return seconds


def _kernel_name(signature: str) -> str:
    """Without its namespace and its parameters. Those of CUTLASS are named by their template's."""
    signature = signature.removeprefix("void ").replace("(anonymous namespace)::", "")
    if of_cutlass := re.match(r"cutlass::Kernel\d*<(\w+)>", signature):
        return of_cutlass[1]
    return re.split(r"[<(]", signature)[0].strip().rpartition("::")[2] or signature
