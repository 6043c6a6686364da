"""What a user can write in place of a call that has regressed, and what that costs elsewhere.

`replacements.py` lists the calls that compute the same thing. One of them is advised only where
it was measured to do better: at the same point, on the same device, and by the judge's verdict.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from kernelwatch.analysis import rivals
from kernelwatch.analysis.series import Sample, Series
from kernelwatch.analysis.workarounds.replacements import (
    Replacement,
    replacements_for,
    replacements_for_row,
)
from kernelwatch.measure.metrics import metric_of
from kernelwatch.measure.record import Outcome
from kernelwatch.results.points import Cell, Params, module_of, plain, suite_of
from kernelwatch.results.quantities import Quantity, Thresholds
from kernelwatch.results.verdicts import Verdict
from kernelwatch.workloads.message_passing import calls
from kernelwatch.workloads.recorded import forms

# Nobody should be asked to change their code for less than a fifth.
_WORTH_A_CHANGE = Thresholds(time=0.2, memory=0.2)
# By the module of benchmarks, which parameter names the call. The first is the device.
_POSITION_OF_THE_CALL = {"spmm": 2, "message_passing": 1, forms.MODULE: 1}
_SUITE_BY_CALL = {
    call: f"message_passing.{suite}" for suite, own in calls.SUITES.items() for call in own
}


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


class _CaseId(NamedTuple):
    benchmark: str
    params: Params


class _Occasion(NamedTuple):
    """Where two cases can have been measured side by side."""

    device: str
    machine: str
    point: str


def best_way_round(
    benchmark: str, params: Params, cell_of: Callable[[str, Params], Cell | None]
) -> WayRound | None:
    """`cell_of` gives any case's cell at the point in question."""
    replacements = _replacements(benchmark, params)
    original = cell_of(benchmark, params) if replacements else None
    if not original:
        return None
    is_wrong = original.reading.outcome is Outcome.WRONG
    helpful = []
    for replacement in replacements:
        cell = cell_of(*_case_that_ran(replacement, benchmark, params))
        if not cell or not cell.value:
            continue
        if is_wrong or (replacement.is_timed and _gain(original, cell, benchmark)):
            helpful.append((cell.value, replacement))
    if not helpful:
        return None
    value, best = min(helpful, key=lambda pair: (pair[0], pair[1].measured_as))
    factor = original.value / value if original.value else None
    return WayRound(best.measured_as, factor, _device(params), best)


def drawbacks(
    way: WayRound, original: Series, point: str, measured: Iterable[Series]
) -> list[Drawback]:
    """Where a replacement for `original` at that point loses time: the worst case of each device.

    On its own device only that point counts. On another, any does, as a GPU has few of them.
    """
    if not way.factor:
        return []  # any time is better than a wrong result
    timed = _benchmark_of_its_time(original.benchmark)
    measured = list(measured)
    originals = _cells_on_any_device(_CaseId(timed, original.params), measured)
    replaced = _cells_on_any_device(
        _case_that_ran(way.replacement, timed, original.params), measured
    )
    advised = _Occasion(way.device, original.machine, point)
    worst: dict[str, Drawback] = {}
    for occasion in sorted(originals.keys() & replaced.keys()):
        if occasion.device == way.device and occasion != advised:
            continue
        loss = _gain(replaced[occasion], originals[occasion], timed)
        known = worst.get(occasion.device)
        if loss and (not known or loss >= known.factor):
            worst[occasion.device] = Drawback(occasion.device, occasion.point, loss)
    return list(worst.values())


def later_gain(
    way: WayRound, original: Series, at: Sample, measured: Iterable[Series]
) -> LaterGain | None:
    """A later release may have changed the replacement too. None if it has no number there."""
    case = _case_that_ran(way.replacement, original.benchmark, original.params)
    for series in measured:
        if (series.benchmark, series.params) != case or series.machine != original.machine:
            continue
        if cell := series.cell_at(at.id):
            if not cell.value or not at.cell.value:
                return None
            return LaterGain(at.name, _gain(at.cell, cell, original.benchmark))
    return None


def _gain(old: Cell, new: Cell, benchmark: str) -> float | None:
    """The factor by which `new` does better, if the judge finds it better by enough to matter.

    It is the ratio of the two figures that the pages show, so that a reader can check it there.
    """
    if not old.value or not new.value or new.value >= old.value:
        return None
    judged = rivals.compare_rivals(new, old, metric_of(benchmark).unit, _WORTH_A_CHANGE)
    return old.value / new.value if judged.verdict is Verdict.SLOWER else None


def _device(params: Params) -> str:
    return plain(params)[0]


def _replacements(benchmark: str, params: Params) -> list[Replacement]:
    """Only the time and memory of a call have any. What is prepared once is no call."""
    metric = metric_of(benchmark)
    is_a_cost = Quantity.from_unit(metric.unit) in (Quantity.TIME, Quantity.MEMORY)
    position = _POSITION_OF_THE_CALL.get(module_of(benchmark))
    if not is_a_cost or metric.is_preparation or position is None or position >= len(params):
        return []
    call, device = plain(params)[position], _device(params)
    if forms.is_table_suite(suite_of(benchmark)):
        return replacements_for_row(call)
    return [one for one in replacements_for(call) if one.only_on in (None, device)]


def _case_that_ran(replacement: Replacement, benchmark: str, params: Params) -> _CaseId:
    """The same metric on the same input, with the replacement as the call."""
    call, position = replacement.measured_as, _POSITION_OF_THE_CALL[module_of(benchmark)]
    suite = _SUITE_BY_CALL.get(call, suite_of(benchmark))
    its_params = (*params[:position], repr(call), *params[position + 1 :])
    return _CaseId(f"{suite}.{metric_of(benchmark).method_name}", its_params)


def _benchmark_of_its_time(benchmark: str) -> str:
    """A time is its own. Memory has the time of the call that allocates it."""
    metric = metric_of(benchmark)
    if Quantity.from_unit(metric.unit) is Quantity.MEMORY and metric.timed_by:
        return f"{suite_of(benchmark)}.{metric.timed_by.method_name}"
    return benchmark


def _cells_on_any_device(case: _CaseId, measured: Iterable[Series]) -> dict[_Occasion, Cell]:
    cells = {}
    for series in measured:
        if series.benchmark == case.benchmark and series.params[1:] == case.params[1:]:
            for sample in series.samples:
                cells[_Occasion(_device(series.params), series.machine, sample.name)] = sample.cell
    return cells
