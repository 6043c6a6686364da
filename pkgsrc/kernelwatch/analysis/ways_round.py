"""A replacement for a call that was measured to do better at the same point, and what it costs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from kernelwatch.analysis.replacements import Replacement, replacements_for
from kernelwatch.analysis.series import Sample, Series
from kernelwatch.measure.record import Outcome
from kernelwatch.results.points import Cell, Params, plain
from kernelwatch.workloads.message_passing import calls

_WORTH_IT = 1.2
_SUITES = {name: f"message_passing.{suite}" for suite, own in calls.SUITES.items() for name in own}
_TIME_OF = {  # the metric that times the call whose memory this is
    "track_peak_memory": "track_time",
    "track_held_memory": "track_time",
    "track_forward_memory": "track_forward_time",
    "track_forward_backward_memory": "track_forward_backward_time",
}

_Case = tuple[str, Params]


@dataclass(frozen=True)
class WayRound:
    name: str  # of the case that was measured: a call, or a backend
    factor: float | None  # by which it does better; None where the original's result is wrong
    device: str
    replacement: Replacement


@dataclass(frozen=True)
class Drawback:
    """The replacement took longer than the original."""

    device: str
    point: str
    factor: float


@dataclass(frozen=True)
class LaterGain:
    point: str
    factor: float | None  # None where the replacement was not seen to do better


def best_way_round(
    benchmark: str, params: Params, cell_of: Callable[[str, Params], Cell | None]
) -> WayRound | None:
    """The best. Times count only if they took turns, and their intervals lie apart."""
    own = cell_of(benchmark, params)
    if not own or not benchmark.endswith(("_time", "_memory")) or "prepare" in benchmark:
        return None
    is_wrong = own.reading.outcome is Outcome.WRONG
    found = []
    for replacement in _replacements(benchmark, params):
        other = cell_of(*_case_of(replacement, benchmark, params))
        if not other or not other.value:
            continue
        if is_wrong or (replacement.is_timed and _beats(other, own, benchmark)):
            found.append((other.value, replacement))
    if not found:
        return None
    value, best = min(found, key=lambda pair: (pair[0], pair[1].measured_as))
    factor = own.value / value if own.value else None
    return WayRound(best.measured_as, factor, plain(params)[0], best)


def drawbacks(
    way: WayRound, original: Series, point: str, measured: Iterable[Series]
) -> list[Drawback]:
    """Where a replacement for `original` at that point loses time: the worst case of each device.

    On its own device only that point counts. On another, any does, as a GPU has few of them.
    """
    if not way.factor:
        return []  # any time is better than a wrong result
    suite, _, method = original.benchmark.rpartition(".")
    timed = f"{suite}.{_TIME_OF.get(method, method)}"
    rival = _case_of(way.replacement, timed, original.params)
    originals: dict[tuple[str, str, str], Cell] = {}
    replaced: dict[tuple[str, str, str], Cell] = {}
    for one in measured:
        for (benchmark, params), cells in (
            ((timed, original.params), originals),
            (rival, replaced),
        ):
            if one.benchmark == benchmark and one.params[1:] == params[1:]:
                device = plain(one.params)[0]
                cells.update({(device, one.machine, s.name): s.cell for s in one.samples})
    worst: dict[str, Drawback] = {}
    for place in sorted(originals.keys() & replaced.keys()):
        (device, machine, name), old, new = place, originals[place], replaced[place]
        counts = device != way.device or (machine, name) == (original.machine, point)
        if counts and old.value and new.value and _beats(old, new, timed):
            found = Drawback(device, name, new.value / old.value)
            worst[device] = max(found, worst.get(device, found), key=lambda one: one.factor)
    return list(worst.values())


def later_gain(
    way: WayRound, original: Series, at: Sample, measured: Iterable[Series]
) -> LaterGain | None:
    """A later release may have changed the replacement too. None if it has no number there."""
    rival = (
        *_case_of(way.replacement, original.benchmark, original.params),
        original.machine,
    )
    its_series = (one for one in measured if (one.benchmark, one.params, one.machine) == rival)
    other = next((s.cell for one in its_series for s in one.samples if s.id == at.id), None)
    if not other or not other.value or not at.cell.value:
        return None
    is_better = _beats(other, at.cell, original.benchmark)
    return LaterGain(at.name, at.cell.value / other.value if is_better else None)


def _place_of_call(benchmark: str) -> int:
    """Among the parameters, of which the first is the device."""
    return 2 if benchmark.startswith("spmm.") else 1


def _replacements(benchmark: str, params: Params) -> list[Replacement]:
    values, at = plain(params), _place_of_call(benchmark)
    if not benchmark.startswith(("spmm.", "message_passing.")) or len(values) <= at:
        return []
    return [one for one in replacements_for(values[at]) if one.only_on in (None, values[0])]


def _case_of(replacement: Replacement, benchmark: str, params: Params) -> _Case:
    suite, _, method = benchmark.rpartition(".")
    name, at = replacement.measured_as, _place_of_call(benchmark)
    return f"{_SUITES.get(name, suite)}.{method}", (*params[:at], repr(name), *params[at + 1 :])


def _beats(other: Cell, own: Cell, benchmark: str) -> bool:
    if not own.value or not other.value or own.value < _WORTH_IT * other.value:
        return False
    if benchmark.endswith("_memory"):
        return own.basis == other.basis
    slow, quick = own.pairing, other.pairing
    if not (slow and quick and slow.company and slow.company == quick.company):
        return False
    return quick.interval[1] * quick.fixed_seconds < slow.interval[0] * slow.fixed_seconds
