"""All that the rounds of a command show so far, and what another round could settle."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum

from kernelwatch.analysis.commands import ends, memory, results, times
from kernelwatch.analysis.commands.ends import Failure
from kernelwatch.analysis.commands.measured import Measured, longest_first
from kernelwatch.analysis.commands.results import Agreed
from kernelwatch.measure import metrics
from kernelwatch.measure.metrics import Metric
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.traces import Round
from kernelwatch.results.verdicts import Agreement
from kernelwatch.watcher.messages import StepKind

FEWEST_STEPS = 8  # a command that ends with fewer is timed whole


class Figure(Enum):
    """Each has its metric, which is its key in the JSON, and its name for people.

    The name of a function follows that of its figures.
    """

    STEP = (metrics.TIME, "a step")
    WHOLE = (metrics.TIME, "the script")
    CALL = (metrics.TIME, "a call of")
    START_UP = (metrics.FIRST_CALL_TIME, "start-up")
    PEAK = (metrics.PEAK_MEMORY, "peak memory")
    GPU_PEAK = (metrics.PEAK_MEMORY, "peak GPU memory")
    HOST_PEAK = (Metric("peak_host_memory", "bytes", "peak host memory"), "peak host memory")
    CALL_PEAK = (metrics.PEAK_MEMORY, "peak memory of")
    LEAK = (metrics.HELD_MEMORY, "memory kept by a step")
    CALL_LEAK = (metrics.HELD_MEMORY, "memory kept by")

    def __init__(self, metric: Metric, label: str) -> None:
        self.key, self.label, self.unit = metric.name, label, metric.unit


OF_FUNCTIONS = (Figure.CALL, Figure.CALL_PEAK, Figure.CALL_LEAK)
_JUDGES: dict[Figure, Callable[[Sequence[Round], Thresholds], Measured | None]] = {
    Figure.STEP: times.step_time,
    Figure.WHOLE: times.whole_time,
    Figure.CALL: times.step_time,
    Figure.START_UP: times.start_up_time,
    Figure.PEAK: memory.host_peak,
    Figure.GPU_PEAK: memory.gpu_peak,
    Figure.HOST_PEAK: memory.host_peak,
    Figure.CALL_PEAK: memory.call_peak,
    Figure.LEAK: memory.leak,
    Figure.CALL_LEAK: memory.call_leak,
}
_WITH_OPERATORS = (Figure.STEP, Figure.CALL, Figure.PEAK, Figure.GPU_PEAK, Figure.CALL_PEAK)


@dataclass(frozen=True)
class Findings:
    longest: Round
    faulty: Failure | None = None
    results: Agreed | None = None
    figures: dict[Figure, Measured] = field(default_factory=dict)
    looks_changed: bool = False  # confirmed or not, in a figure whose operators can be named
    is_final: bool = False  # no further round could change the answer

    @property
    def positions_in_doubt(self) -> list[int]:
        if self.faulty:
            return [self.faulty.round.after.position + 1]
        return [one.in_doubt_until for one in self.figures.values() if one.in_doubt_until]

    @property
    def wants_profiles(self) -> bool:
        return any(self.has_operators(figure) for figure in self.figures)

    @property
    def wants_timed_start(self) -> bool:
        return self._is_in_doubt(Figure.START_UP, Figure.WHOLE)

    @property
    def wants_call_memory(self) -> bool:
        return self._is_in_doubt(Figure.CALL_PEAK, Figure.CALL_LEAK)

    @property
    def wants_draws(self) -> bool:
        return self.results is not None and self.results.agreement is Agreement.RANDOM

    def has_operators(self, figure: Figure) -> bool:
        return figure in _WITH_OPERATORS and self.figures[figure].verdict.is_change

    def _is_in_doubt(self, *figures: Figure) -> bool:
        return any(self.figures[one].in_doubt_until for one in figures if one in self.figures)


def judge(
    rounds: Sequence[Round],
    thresholds: Thresholds,
    wanted: Collection[Figure],
    *,
    ignores_results: bool,
    is_varied: bool = False,
) -> Findings:
    """With `is_varied`, the user has made the sides differ, perhaps in their number of steps."""
    longest = longest_first(rounds)[0]
    if faulty := ends.first_fault(rounds, may_end_early=is_varied):
        return Findings(longest, faulty, is_final=faulty.is_sure)
    if longest.before.origin is None or longest.after.origin is None:  # nothing imported torch
        return Findings(longest, is_final=True)
    agreed = results.compare(rounds)
    is_repeated = len(rounds) > 1 or longest.after.first_bad_loss is not None
    if agreed.agreement is Agreement.WRONG and is_repeated and not ignores_results:
        return Findings(longest, results=agreed, is_final=True)
    figures = {}
    for figure in _figures_of(longest, is_varied=is_varied):
        if figure in wanted and (found := _JUDGES[figure](rounds, thresholds)):
            figures[figure] = found
    looks_changed = any(
        max(found.ratio, 1 / found.ratio) > thresholds.factor(figure.unit)
        for figure, found in figures.items()
        if figure in _WITH_OPERATORS and found.ratio
    )
    return Findings(longest, results=agreed, figures=figures, looks_changed=looks_changed)


def _figures_of(longest: Round, *, is_varied: bool) -> Sequence[Figure]:
    if longest.kind is StepKind.FUNCTION:
        return OF_FUNCTIONS
    on_gpu = any(trace.uses_gpu for trace in longest.sides)
    peaks = [Figure.GPU_PEAK, Figure.HOST_PEAK] if on_gpu else [Figure.PEAK]
    # Under another batch size, for one, a step is other work, and only the whole run is the same.
    has_other_steps = is_varied and longest.before.steps != longest.after.steps
    if longest.is_complete and (longest.steps < FEWEST_STEPS or has_other_steps):
        return [Figure.WHOLE, *peaks]
    return [Figure.STEP, Figure.START_UP, *peaks, Figure.LEAK]
