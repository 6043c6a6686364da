"""A command's memory: the peak of its whole run, and what each step leaves behind."""

from __future__ import annotations

import dataclasses
import itertools
import math
import statistics
from collections.abc import Callable, Sequence

from kernelwatch.analysis import judge
from kernelwatch.analysis.commands.measured import (
    PLAIN_FACTOR,
    ROUNDS_TO_CONFIRM,
    Measured,
    longest_first,
)
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.traces import MemoryMark, Round
from kernelwatch.results.verdicts import Verdict
from kernelwatch.watcher.messages import WARM_UP

_HOST_FLOOR = 50e6  # bytes by which the heaps of two equal processes can differ
_PLAIN_RISE = 200e6
_GPU_FLOOR = 5e6
_PARTS = 4  # of a run, in each of which a leak must have grown
_LEAST_LEAKED = 5e6  # bytes in all; less is a cache that fills

Peaks = tuple[float, float]  # before and after


def host_peak(rounds: Sequence[Round], thresholds: Thresholds) -> Measured:
    """Resident memory varies with the heap's layout, so a moderate change must repeat itself."""
    peaks, since = _peaks(rounds, lambda mark: mark.host_peak, _HOST_FLOOR, thresholds)
    found = _with_onset(_least_change(peaks, _HOST_FLOOR, thresholds), rounds, since)
    before, after = found.before or 0, found.after or 0
    if 0 < after - before < _HOST_FLOOR and after > before * thresholds.factor("bytes"):
        note = f"a change of less than {_HOST_FLOOR / 1e6:g} MB counts as none"
        return dataclasses.replace(found, note=note)
    is_plain = abs(after - before) > _PLAIN_RISE and _factor((before, after)) > PLAIN_FACTOR
    if not found.verdict.is_change or is_plain or len(peaks) >= ROUNDS_TO_CONFIRM:
        return found
    ends = sorted([1.0, found.ratio or 1.0])
    return Measured(
        Verdict.INCONCLUSIVE,
        rounds=len(peaks),
        before=before,
        after=after,
        ratio=found.ratio,
        interval=(ends[0], ends[1]),
        note="too few rounds came so far",
        in_doubt_until=since,
    )


def gpu_peak(rounds: Sequence[Round], thresholds: Thresholds) -> Measured:
    peaks, since = _peaks(rounds, lambda mark: mark.gpu_peak, _GPU_FLOOR, thresholds)
    return _with_onset(_least_change(peaks, _GPU_FLOOR, thresholds), rounds, since)


def leak(rounds: Sequence[Round], thresholds: Thresholds) -> Measured | None:
    """In bytes a step. None if the run is too short to tell."""
    longest = longest_first(rounds)[0]
    marks = longest.before.memory
    steps = sorted({mark.position for mark in marks if WARM_UP < mark.position <= longest.steps})
    if len(steps) < 2 * _PARTS:
        return None
    old, new = ([trace.memory_at(step).in_use for step in steps] for trace in longest.sides)
    excess = [now - was for was, now in zip(old, new, strict=True)]
    before, after = _steady_growth(steps, old), _steady_growth(steps, new)
    verdict = _leak_verdict(before, after, thresholds)
    # Growth that is only just steady on one side, and only just not on the other, is no change.
    if verdict is Verdict.SLOWER and not _steady_growth(steps, excess):
        verdict = Verdict.SAME
    if verdict is Verdict.FASTER and not _steady_growth(steps, [-one for one in excess]):
        verdict = Verdict.SAME
    return Measured(verdict, 1, before, after)


def call_peak(rounds: Sequence[Round], thresholds: Thresholds) -> Measured | None:
    """Of one call of a function. None where its allocations cannot be counted."""
    counted = _call_figures(rounds)
    if not counted:
        return None
    floor = max(figures[2] for pair in counted for figures in pair)
    found = _least_change([(old[0], new[0]) for old, new in counted], floor, thresholds)
    return _repeated_if_changed(found)


def call_leak(rounds: Sequence[Round], thresholds: Thresholds) -> Measured | None:
    leaks = [(old[1], new[1]) for old, new in _call_figures(rounds)]
    if not leaks:
        return None
    before, after = min(leaks, key=lambda pair: abs(pair[1] - pair[0]))
    verdict = _leak_verdict(before, after, thresholds)
    return _repeated_if_changed(Measured(verdict, len(leaks), before, after))


def _with_onset(found: Measured, rounds: Sequence[Round], position: int) -> Measured:
    """With a note on where in the run the peaks part."""
    if not found.verdict.is_change:
        return found
    after = longest_first(rounds)[0].after
    began = max((mark.position for mark in after.memory if mark.position < position), default=0)
    validation = next((step for step in after.validations if began <= step < position), None)
    if position <= WARM_UP:
        onset = "from the start-up on"
    elif validation:
        onset = f"from the validation after step {validation:,} on"
    elif position > after.steps:
        onset = "at the end of the run"
    else:
        onset = f"by step {position:,}"
    size = abs((found.after or 0) - (found.before or 0)) / 1e6
    word = "more" if found.verdict is Verdict.SLOWER else "less"
    return dataclasses.replace(found, note=f"{float(f'{size:.2g}'):,.0f} MB {word}, {onset}")


def _call_figures(rounds: Sequence[Round]) -> list[tuple[Sequence[float], Sequence[float]]]:
    pairs = ((one.before.call_memory, one.after.call_memory) for one in rounds)
    return [(old, new) for old, new in pairs if old and new]


def _repeated_if_changed(found: Measured) -> Measured:
    if found.verdict.is_change and found.rounds < 2:
        return dataclasses.replace(found, in_doubt_until=WARM_UP)
    return found


def _leak_verdict(before: float, after: float, thresholds: Thresholds) -> Verdict:
    if judge.leaks_more(before, after, thresholds):
        return Verdict.SLOWER
    return Verdict.FASTER if judge.leaks_more(after, before, thresholds) else Verdict.SAME


def _peaks(
    rounds: Sequence[Round],
    read: Callable[[MemoryMark], int],
    floor: float,
    thresholds: Thresholds,
) -> tuple[list[Peaks], int]:
    """Of the rounds that reached the place where the longest one's peaks part, and that place."""

    def peaks_at(one: Round, position: int) -> Peaks:
        return read(one.before.memory_at(position)), read(one.after.memory_at(position))

    ordered = longest_first(rounds)
    longest = ordered[0]
    before, after = final = peaks_at(longest, longest.reach)
    if not _is_change(final, floor, thresholds):
        return [final], longest.reach
    since = longest.reach
    for mark in longest.before.memory:
        old, new = peaks_at(longest, mark.position)
        if (new - old) / (after - before) > 0.8 and _is_change((old, new), floor, thresholds):
            since = min(mark.position, since)
            break
    return [peaks_at(one, one.reach) for one in ordered if one.reach >= since], since


def _least_change(peaks: Sequence[Peaks], floor: float, thresholds: Thresholds) -> Measured:
    """The first round's figures if every round shows its change, and else the closest ones."""
    rose = peaks[0][1] > peaks[0][0]
    agree = all(_is_change(one, floor, thresholds) and (one[1] > one[0]) == rose for one in peaks)
    before, after = peaks[0] if agree else min(peaks, key=_factor)
    verdict = Verdict.SAME
    if agree:
        verdict = Verdict.SLOWER if rose else Verdict.FASTER
    return Measured(verdict, len(peaks), before, after, after / before if before else None)


def _is_change(peaks: Peaks, floor: float, thresholds: Thresholds) -> bool:
    return abs(peaks[1] - peaks[0]) > floor and _factor(peaks) > thresholds.factor("bytes")


def _factor(peaks: Peaks) -> float:
    return max(peaks) / min(peaks) if min(peaks) else math.inf


def _steady_growth(steps: Sequence[int], in_use: Sequence[int]) -> float:
    """In bytes a step, or 0. Garbage comes and goes, so each part counts at its lowest point."""
    points = list(zip(in_use, steps, strict=True))
    ends = [len(points) * number // _PARTS for number in range(_PARTS + 1)]
    lowest = [min(points[start:end]) for start, end in itertools.pairwise(ends)]
    rates = [(b[0] - a[0]) / (b[1] - a[1]) for a, b in itertools.pairwise(lowest)]
    usual = statistics.median(rates)
    is_steady = min(rates) > usual / 3 and lowest[-1][0] - lowest[0][0] > _LEAST_LEAKED
    return usual if is_steady and usual > 0 else 0.0
