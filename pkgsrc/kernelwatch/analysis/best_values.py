"""Each case's current value beside the best ever, on the same device and on any."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from kernelwatch.analysis.series import Sample, Series
from kernelwatch.results.points import plain


@dataclass(frozen=True)
class Mark:
    value: float | None  # None if it failed
    outcome: str
    point: str
    torch: str | None  # the version that was imported
    device: str  # the machine, and the case's device where it has one
    sdk: str | None


@dataclass(frozen=True)
class Standing:
    current: Mark
    best_here: Mark | None
    best_anywhere: Mark | None


def standings(everything: Sequence[Series]) -> list[Standing]:
    """One for each series. Both axes and all environments count towards a best."""
    best: dict[tuple[object, ...], dict[str, Mark]] = defaultdict(dict)
    for series in everything:
        numbers = [sample for sample in series.samples if sample.cell.value is not None]
        if numbers:
            # Of equals, the newest.
            mark = _mark(series, min(reversed(numbers), key=lambda sample: sample.cell.value or 0))
            held = best[_work(series)].setdefault(mark.device, mark)
            best[_work(series)][mark.device] = min(held, mark, key=_value)
    return [
        Standing(
            current := _mark(series, series.samples[-1]),
            here := best[_work(series)].get(current.device),
            min(filter(None, [here, *best[_work(series)].values()]), key=_value, default=None),
        )
        for series in everything
    ]


def _value(mark: Mark) -> float:
    return mark.value or 0


def _named(series: Series) -> dict[str, str]:
    return dict(zip(series.param_names, plain(series.params), strict=False))


def _work(series: Series) -> tuple[object, ...]:
    """What is the same on every device."""
    at = series.param_names.index("device") if "device" in series.param_names else None
    return series.benchmark, *(param for i, param in enumerate(series.params) if i != at)


def _mark(series: Series, sample: Sample) -> Mark:
    reading = sample.cell.reading
    device = " ".join(filter(None, [series.machine, _named(series).get("device", "")]))
    torch, sdk = (reading.provenance.get(key) for key in ("torch", "sdk"))
    return Mark(sample.cell.value, reading.outcome.value, sample.name, torch, device, sdk)
