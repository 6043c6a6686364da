"""Where a step goes, from the trace of a survey."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.analysis.commands import times
from kernelwatch.analysis.tuning.records import GpuWait, LineShare, StepBreakdown
from kernelwatch.measure.calls.records import (
    IntegerValues,
    RecordedCall,
    SparseArgument,
    TensorArgument,
)
from kernelwatch.results.traces import Trace
from kernelwatch.watcher.messages import WARM_UP, CallSite, CodePlace
from kernelwatch.watcher.surveys.facts import Phase, SourceLine

_SLOWEST_LINES = 5
_SPARSE_PRODUCTS = ("spmm", "mm", "matmul", "__matmul__")
_DENSE_PRODUCTS = re.compile(r"mm\b|matmul|linear|conv|rnn|lstm|gru|attention")


@dataclass(frozen=True)
class CostlyCall:
    """One of torch's functions on one of the user's lines, with its backward pass."""

    function: str
    line: SourceLine
    share: float  # of all the time in torch's operators
    share_in_products: float  # the same, for its dense products alone
    call: RecordedCall | None

    @property
    def coo_shape(self) -> tuple[int, ...] | None:
        """That of the matrix, if this is a product of a COO matrix and a dense one."""
        if not self.call or self.function.rpartition(".")[2] not in _SPARSE_PRODUCTS:
            return None
        match self.call.arguments:
            case (SparseArgument(layout="coo") as matrix, TensorArgument(shape=(_, _))):
                return matrix.shape
        return None

    @property
    def takes_row_numbers(self) -> bool:
        """As a vector of 64-bit integers, none of which counts from the end."""
        for argument in self.call.arguments if self.call else []:
            match argument:
                case TensorArgument(shape=(_,), dtype="int64", values=IntegerValues(low=low)):
                    return low >= 0
        return False


def step_breakdown(timed: Trace, profiled: Trace, device: str) -> StepBreakdown:
    """The two are one trace, unless the command ended before it could be profiled."""
    assert timed.facts
    peak = timed.memory[-1]
    places = profiled.synchronised_places or timed.seconds_by_place
    return StepBreakdown(
        device,
        seconds=timed.seconds_between(WARM_UP, timed.steps) / (timed.steps - WARM_UP),
        watched_steps=timed.steps,
        validations=sum(WARM_UP <= step < timed.steps for step in timed.validations),
        run_steps=run_steps(timed),
        peak_memory=peak.gpu_peak or peak.host_peak,
        phases=_phases(places),
        lines=_slowest_lines(places),
        gpu_busy=gpu_busy(timed, profiled),
        gpu_waits=_gpu_waits(profiled.gpu_waits),
    )


def run_steps(trace: Trace) -> int | None:
    """Of the whole run, by the lengths of its loops. Early stopping can make it shorter."""
    if trace.ending:
        return trace.steps
    lengths = trace.facts.loop_lengths if trace.facts else ()
    expected = math.prod(length or 0 for length in lengths)
    return expected if expected >= trace.steps else None


def gpu_busy(timed: Trace, profiled: Trace) -> float | None:
    if not profiled.gpu_profiles:
        return None
    return min(profiled.gpu_profiles[0].busy / times.typical_step(timed), 1.0)


def costly_calls(trace: Trace, users_folders: Sequence[str]) -> list[CostlyCall]:
    """The dearest first."""
    if not trace.call_profiles:
        return []
    profile = trace.call_profiles[0]
    total = sum(cost.seconds for cost in profile.costs) or 1.0
    seconds: dict[tuple[str, str], float] = collections.defaultdict(float)
    in_products: dict[tuple[str, str], float] = collections.defaultdict(float)
    for cost in profile.costs:
        seconds[cost.site.function, cost.site.line] += cost.seconds
        if _DENSE_PRODUCTS.search(cost.operator):
            in_products[cost.site.function, cost.site.line] += cost.seconds
    calls = {(site.function, site.line): call for site, call in profile.largest_calls.items()}
    found = []
    for key in sorted(seconds, key=seconds.__getitem__, reverse=True):
        function, line = key
        if function and (source_line := _source_line(line, users_folders)):
            shares = seconds[key] / total, in_products[key] / total
            found.append(CostlyCall(function, source_line, *shares, calls.get(key)))
    return found


def _source_line(line: str, users_folders: Sequence[str]) -> SourceLine | None:
    """From one such as "train.py:19". A notebook's cell is no file, and keeps its name."""
    name, _, number = line.rpartition(":")
    if not number.isdecimal():
        return None
    paths = [Path(folder, name) for folder in users_folders]
    return SourceLine(str(next(filter(Path.is_file, paths), name)), int(number))


def _phases(places: Mapping[CodePlace, float]) -> dict[str, float]:
    seconds = dict.fromkeys(Phase, 0.0)
    for place, spent in places.items():
        if place.phase:
            seconds[place.phase] += spent
    total = sum(seconds.values()) or 1.0
    return {phase.value: spent / total for phase, spent in seconds.items()}


def _slowest_lines(places: Mapping[CodePlace, float]) -> list[LineShare]:
    seconds: dict[tuple[str, str], float] = collections.defaultdict(float)
    for place, spent in places.items():
        if place.line:
            seconds[place.line, place.source] += spent
    total = sum(seconds.values())
    slowest = sorted(seconds, key=seconds.__getitem__, reverse=True)[:_SLOWEST_LINES]
    return [LineShare(line, source, seconds[line, source] / total) for line, source in slowest]


def _gpu_waits(waits: Mapping[CallSite, float]) -> list[GpuWait]:
    most_first = sorted(waits, key=waits.__getitem__, reverse=True)
    return [GpuWait(site.line, site.source, waits[site]) for site in most_first]
