"""Each case's current value beside the best that was ever stored, on its device and on any.

A slow decline can pass without a single step that is large enough to report, and this shows it.
A best is the lowest single result, and not a verdict: it may have been a lucky one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kernelwatch.analysis.series import Sample, Series
from kernelwatch.results.points import Params, plain

_DEVICE = "device"  # the name of a parameter

_Work = tuple[str, Params]  # a benchmark, and its parameters but the device


@dataclass(frozen=True)
class Mark:
    """One result, and where it is from."""

    value: float | None  # None if it failed
    outcome: str
    point: str
    torch: str | None  # the version that was imported
    device: str  # the machine, and the case's device where it has one
    sdk: str | None


@dataclass(frozen=True)
class CurrentAndBest:
    current: Mark
    best_here: Mark | None
    best_anywhere: Mark | None


class BestValues:
    """Of a whole history. All axes and environments count towards a best."""

    def __init__(self, everything: Sequence[Series]) -> None:
        self._series_by_work: dict[_Work, list[Series]] = defaultdict(list)
        for series in everything:
            self._series_by_work[_work(series)].append(series)

    def for_series(self, series: Series) -> CurrentAndBest:
        current = _mark(series, series.samples[-1])
        best_by_device = _best_by_device(self._series_by_work[_work(series)])
        here = best_by_device.get(current.device)
        candidates = [here] if here else []  # of equals, this device's
        candidates += best_by_device.values()
        return CurrentAndBest(current, here, min(candidates, key=_value, default=None))


def _best_by_device(of_one_work: Iterable[Series]) -> dict[str, Mark]:
    best: dict[str, Mark] = {}
    for series in of_one_work:
        newest_first = series.samples_with_numbers()[::-1]  # of equals, the newest
        if not newest_first:
            continue
        mark = _mark(series, min(newest_first, key=lambda sample: sample.cell.value or 0))
        if mark.device not in best or _value(mark) < _value(best[mark.device]):
            best[mark.device] = mark
    return best


def _value(mark: Mark) -> float:
    return mark.value or 0


def _work(series: Series) -> _Work:
    if _DEVICE not in series.param_names:
        return series.benchmark, series.params
    position = series.param_names.index(_DEVICE)
    return series.benchmark, series.params[:position] + series.params[position + 1 :]


def _device(series: Series) -> str:
    named = dict(zip(series.param_names, plain(series.params), strict=False))
    if device := named.get(_DEVICE):
        return f"{series.machine} {device}"
    return series.machine


def _mark(series: Series, sample: Sample) -> Mark:
    reading = sample.cell.reading
    return Mark(
        value=sample.cell.value,
        outcome=reading.outcome.value,
        point=sample.name,
        torch=reading.provenance.get("torch"),
        device=_device(series),
        sdk=reading.provenance.get("sdk"),
    )
