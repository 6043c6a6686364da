"""From the trace of one start to the readings that a history stores, as of any benchmark."""

from __future__ import annotations

import itertools

from kernelwatch.analysis import judge
from kernelwatch.analysis.commands import memory
from kernelwatch.analysis.commands.findings import Figure
from kernelwatch.engine.commands.extents import Extent, Stretch
from kernelwatch.measure.record import LONG_RUN, LONG_TURNS, Outcome, Reading
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.traces import Round, Trace
from kernelwatch.watcher.messages import WARM_UP

TIME, START_UP, PEAK, LEAK = Figure.STEP, Figure.START_UP, Figure.PEAK, Figure.LEAK
HOST_PEAK = Figure.HOST_PEAK
FIGURES = (TIME, START_UP, PEAK, HOST_PEAK, LEAK)

_OF_THE_HOST, _OF_THE_GPU = "the peak of its processes", "the peak of torch's allocator"
_GROWTH = "its growth from step to step"
_TOO_FEW_STEPS = Reading(outcome=Outcome.UNSUPPORTED, reason="the command takes too few steps")
_NO_GPU = Reading(outcome=Outcome.UNSUPPORTED, reason="the command uses no GPU")


def step_time(trace: Trace, stretch: Stretch) -> Reading:
    """Its samples are parts of the stretch, and their mean is that of a step."""
    steps = stretch.steps - WARM_UP
    count = min(LONG_TURNS, steps)
    borders = [WARM_UP + steps * number // count for number in range(count)]
    parts = itertools.pairwise([*borders, stretch.end])
    samples = [trace.seconds_between(*part) * count / steps for part in parts]
    return Reading(sum(samples) / count, samples=samples, number=steps // count, method=LONG_RUN)


def whole_time(trace: Trace) -> Reading:
    return Reading(max(trace.clocks[-1] - (trace.torch_imported_at or 0), 1e-3))


def other_readings(trace: Trace, extent: Extent) -> dict[str, Reading]:
    """Those that need no other side beside them, by the metric's name."""
    mark = trace.memory[-1] if extent.is_whole_script else trace.memory_at(extent.position)
    # A run that its budget has stopped may have missed the peak, so it is not compared with others.
    is_cut_short = not trace.ending and trace.position < extent.position
    how_far = ", in a run that was cut short" if is_cut_short else ""
    of_host = Reading(mark.host_peak, method=_OF_THE_HOST + how_far)
    if trace.uses_gpu:
        of_gpu = Reading(mark.gpu_peak, method=_OF_THE_GPU + how_far)
        found = {PEAK.key: of_gpu, HOST_PEAK.key: of_host}
    else:
        found = {PEAK.key: of_host, HOST_PEAK.key: _NO_GPU}
    if extent.is_whole_script:
        return {**found, START_UP.key: _TOO_FEW_STEPS, LEAK.key: _TOO_FEW_STEPS}
    return {**found, START_UP.key: Reading(trace.clock_at(WARM_UP)), LEAK.key: _leak(trace)}


def _leak(trace: Trace) -> Reading:
    against_itself = memory.leak([Round(trace, trace, is_start_timed=False)], Thresholds())
    if against_itself is None:
        return _TOO_FEW_STEPS
    return Reading(against_itself.after, floor=judge.LEAST_LEAK, method=_GROWTH, calls=1)
