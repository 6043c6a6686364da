"""The changes along each series, and whether they have lasted. The judge decides both.

A step is a change between a point and the last one before it that can be compared with it. A point
that is too noisy to be told from either neighbour would hide a change, so the search looks past it.

Whether a step has lasted is the same comparison again, between the last good point and each later
one. It is not read off the later steps, since three small falls can undo a rise without any one of
them being large enough to count.

Plain asv's times took no turns, and the judge would refuse them. `change_points.py` first replaces
them by the levels between their change points, and from there on they are treated like ours.
"""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from kernelwatch.analysis import awkward_values, common_moves, explanations, judge
from kernelwatch.analysis.common_moves import CommonMoves
from kernelwatch.analysis.judge import Judgement
from kernelwatch.analysis.series import Sample, Series, SeriesKey
from kernelwatch.analysis.workarounds import ways_round
from kernelwatch.analysis.workarounds.ways_round import WayRound
from kernelwatch.results import points
from kernelwatch.results.operators import OperatorChange
from kernelwatch.results.points import Cell, Params
from kernelwatch.results.quantities import SECONDS, Quantity, Thresholds, power_of
from kernelwatch.results.verdicts import Verdict

_NEARLY_UNDONE = 0.15  # of a step's logarithm may remain, which is then a step of its own
_MOST_SKIPPED = 2  # points that are too noisy to be told from either side of a step
_FEWEST_STEPS_TO_FLIP = 4
_RETIRED_POINTS, _RETIRED_SHARE = 3, 0.1  # of its axis must lie after a series' last point
_SIZE_WITHOUT_END = math.log(2)  # the least size of a leak, or of a time that keeps growing
_SIZE_OF_A_BEHAVIOUR = math.log(1.5)  # an answer to awkward values ranks below a large slowdown
_WEIGHT_OF_ERROR = 0.15  # so a doubled error matters about as much as a tenth more time
_OPPOSITE = {Verdict.SLOWER: Verdict.FASTER, Verdict.FASTER: Verdict.SLOWER}
_KINDS = {Verdict.BROKEN: "failure", Verdict.FIXED: "repair", Verdict.FASTER: "fall"}
_NO_COMMON_MOVES = CommonMoves()


class State(StrEnum):
    """Of a step, at the newest point of its series."""

    PRESENT = "present"
    UNCLEAR = "unclear"  # the points after `as_of` neither show the step nor undo it
    FLIPS = "flips"  # the series goes to and fro, and ends where it began
    UNDONE = "undone"


@dataclass(frozen=True, eq=False)
class Step:
    series: Series
    before: Sample
    after: Sample
    judged: Judgement
    state: State
    as_of: Sample  # the point that undid it, or else the newest that shows it
    retired: bool = False  # its series ended long before its axis did
    timed: Series | None = None  # the series that has the profiles of the same call
    way_round: WayRound | None = None  # at the point after it

    @property
    def kind(self) -> str:
        """A rise is a "step", or "newest" while no later point has been measured."""
        if self.judged.verdict in _KINDS:
            return _KINDS[self.judged.verdict]
        return "newest" if self.after.id == self.series.samples[-1].id else "step"

    @property
    def stands(self) -> bool:
        return self.state in (State.PRESENT, State.UNCLEAR)

    @property
    def is_wrong(self) -> bool:
        return self.after.is_wrong

    @property
    def is_direct(self) -> bool:
        """Its two points have taken turns with each other, as in a check."""
        cell = self.judged.after
        if not cell or not cell.pairing:
            return False
        return self.before.id in cell.pairing.partners

    @property
    def size(self) -> float:
        """For ranking steps of any unit. One without a ratio, such as a failure, is the largest."""
        if Quantity.from_unit(self.series.unit) is Quantity.BEHAVIOUR:
            return _SIZE_OF_A_BEHAVIOUR
        if not self.judged.ratio:
            return math.inf
        size, unit = abs(math.log(self.judged.ratio)), self.series.unit
        if Quantity.from_unit(unit) is Quantity.ERROR:
            size *= _WEIGHT_OF_ERROR / power_of(unit)
        if self.judged.reason:  # beside a ratio, that tells of a leak or of growth
            return max(size, _SIZE_WITHOUT_END)
        return size

    @cached_property
    def operators(self) -> tuple[OperatorChange, ...]:
        """Those of torch in which the change lies."""
        ids = (self.before.id, self.after.id)
        timed_cells = []
        if self.timed:
            timed_cells = [sample.cell for sample in self.timed.samples if sample.id in ids]
        return explanations.operator_changes(self.judged, ids, timed_cells, self.series.unit)

    @property
    def added(self) -> float:
        """In the series' unit."""
        old, new = self.judged.values
        return 0.0 if old is None or new is None else new - old


# All the series of a history.


def find(everything: Sequence[Series], thresholds: Thresholds) -> list[Step]:
    """Every step, for the better and for the worse."""
    surroundings = _Surroundings(everything)
    found: list[Step] = []
    for walk in _walks(everything, thresholds):
        found += map(surroundings.completed, walk.steps())
    return found


def _walks(everything: Sequence[Series], thresholds: Thresholds) -> Iterator[_SeriesWalk]:
    plain_by_machine = defaultdict(list)
    for series in everything:
        if points.is_ours(series.environment):
            yield _SeriesWalk(series, series.samples, _NO_COMMON_MOVES, thresholds)
        else:
            plain_by_machine[series.machine].append(series)
    for of_one_machine in plain_by_machine.values():
        yield from _walks_over_levels(of_one_machine, thresholds)


def _walks_over_levels(
    of_one_machine: list[Series], thresholds: Thresholds
) -> Iterator[_SeriesWalk]:
    """For plain asv's results."""
    from kernelwatch.analysis import change_points  # SciPy takes a second to import

    usual_noise = change_points.usual_noise(of_one_machine)
    moves = common_moves.by_environment(of_one_machine, thresholds.factor(SECONDS))
    for series in of_one_machine:
        is_time = Quantity.from_unit(series.unit) is Quantity.TIME
        common = moves[series.environment] if is_time else _NO_COMMON_MOVES
        factor = thresholds.factor(series.unit)
        samples = change_points.levelled(series, factor, usual_noise, common.falls)
        yield _SeriesWalk(series, samples, common, thresholds)


class _Surroundings:
    """What the other series of a history tell about a step."""

    def __init__(self, everything: Sequence[Series]) -> None:
        self._series: dict[SeriesKey, Series] = {}
        self._last_positions: dict[str, int] = defaultdict(int)  # by axis
        for series in everything:
            self._series[series.key] = series
            last = max(self._last_positions[series.axis], series.samples[-1].position)
            self._last_positions[series.axis] = last

    def completed(self, step: Step) -> Step:
        series = step.series
        return dataclasses.replace(
            step,
            retired=self._is_retired(series),
            timed=self._beside(series, explanations.timed_with(series.benchmark), series.params),
            way_round=self._way_round(step) if step.judged.verdict.is_worse else None,
        )

    def _beside(self, series: Series, benchmark: str, params: Params) -> Series | None:
        """Another case on the same machine and axis."""
        key = SeriesKey(benchmark, params, series.machine, series.environment, series.axis)
        return self._series.get(key)

    def _is_retired(self, series: Series) -> bool:
        last_of_axis = self._last_positions[series.axis]
        points_since = last_of_axis - series.samples[-1].position
        return points_since >= max(_RETIRED_POINTS, _RETIRED_SHARE * (last_of_axis + 1))

    def _way_round(self, step: Step) -> WayRound | None:
        def cell_after_the_step(benchmark: str, params: Params) -> Cell | None:
            other = self._beside(step.series, benchmark, params)
            return other.cell_at(step.after.id) if other else None

        series = step.series
        return ways_round.best_way_round(series.benchmark, series.params, cell_after_the_step)


# One series.


class JudgedPair(NamedTuple):
    before: int  # a position among the numbers
    after: int
    judged: Judgement


def judged_pairs(
    numbers: Sequence[Cell], benchmark: str, unit: str, thresholds: Thresholds
) -> Iterator[JudgedPair]:
    """Each number against those before it, back to the first that tells anything about it.

    The engine confirms the changes among these, so that it confirms what will be listed. What only
    a screen has seen is no step, and nothing is compared across it.
    """
    after_a_change: set[int] = set()
    for later in range(1, len(numbers)):
        inconclusive = 0
        for earlier in reversed(range(later)):
            before, after = numbers[earlier], numbers[later]
            if before.is_screened or after.is_screened:
                break
            if unit == SECONDS and not before.way_measured and not after.way_measured:
                break  # neither took turns, and a long history of such times would take long
            judged = judge.compare(before, after, benchmark, unit, thresholds)
            if judged.verdict is Verdict.NOT_COMPARABLE:
                continue
            if not _is_confirmed(judged):
                break
            yield JudgedPair(earlier, later, judged)
            if judged.verdict is not Verdict.INCONCLUSIVE:
                if judged.verdict.is_change:
                    after_a_change.add(later)
                break
            inconclusive += 1
            # Looking back across a change would find that change a second time.
            if earlier in after_a_change or inconclusive > _MOST_SKIPPED:
                break


def _is_confirmed(judged: Judgement) -> bool:
    old = judged.before.pairing if judged.before else None
    new = judged.after.pairing if judged.after else None
    return not old or not new or old.fit.is_confirmed(old.node, new.node)


class _Change(NamedTuple):
    """A step whose fate is not yet known."""

    before: Sample
    after: Sample
    judged: Judgement


class _SeriesWalk:
    """`samples` are the series' own, or the levels that stand in for them."""

    def __init__(
        self, series: Series, samples: list[Sample], common: CommonMoves, thresholds: Thresholds
    ) -> None:
        self._series = series
        self._samples = samples
        self._numbers = [sample for sample in samples if sample.cell.value is not None]
        self._has_behaviours = Quantity.from_unit(series.unit) is Quantity.BEHAVIOUR
        self._common = common
        self._thresholds = thresholds

    def steps(self) -> list[Step]:
        moves = list(self._steps_between_numbers())
        return [*self._failures_and_repairs(), *(self._unless_flipping(s, moves) for s in moves)]

    def _compare(self, before: Sample, after: Sample) -> Judgement:
        benchmark, unit = self._series.benchmark, self._series.unit
        return judge.compare(before.cell, after.cell, benchmark, unit, self._thresholds)

    def _step(self, change: _Change, state: State, as_of: Sample) -> Step:
        return Step(self._series, change.before, change.after, change.judged, state, as_of)

    # Failures and repairs. A variant is in effect another case, so each is followed by itself.

    def _failures_and_repairs(self) -> Iterator[Step]:
        if len(self._numbers) == len(self._samples):
            return
        changes = []
        newest: dict[str, Sample] = {}  # by variant
        for sample in self._samples:
            before = newest.get(_variant(sample), sample)
            newest[_variant(sample)] = sample
            if before.cell.reading.outcome is not sample.cell.reading.outcome:
                judged = self._compare(before, sample)
                if judged.verdict.is_change:
                    changes.append(_Change(before, sample, judged))
        for position, change in enumerate(changes):
            later_changes = changes[position + 1 :]
            yield self._followed_outcome(change, later_changes, newest[_variant(change.after)])

    def _followed_outcome(self, change: _Change, later: list[_Change], newest: Sample) -> Step:
        for other in later:
            is_opposite = other.judged.verdict is not change.judged.verdict
            if is_opposite and _variant(other.after) == _variant(change.after):
                return self._step(change, State.UNDONE, other.after)
        if change.after.is_wrong and not newest.is_wrong:  # it no longer runs, and may be wrong yet
            last_wrong = next(sample for sample in reversed(self._samples) if sample.is_wrong)
            return self._step(change, State.UNCLEAR, last_wrong)
        return self._step(change, State.PRESENT, newest)

    # Rises and falls.

    def _steps_between_numbers(self) -> Iterator[Step]:
        numbers, series = self._numbers, self._series
        cells = [sample.cell for sample in numbers]
        for pair in judged_pairs(cells, series.benchmark, series.unit, self._thresholds):
            if pair.judged.verdict.is_change:
                change = _Change(numbers[pair.before], numbers[pair.after], pair.judged)
                yield from self._followed(change, numbers[pair.after + 1 :])

    def _followed(self, change: _Change, later: list[Sample]) -> list[Step]:
        """Its step. If a rise was only nearly undone, what remains comes first, as another step."""
        direction = change.judged.verdict
        state, as_of = State.PRESENT, change.after
        for position, sample in enumerate(later):
            remains = self._compare(change.before, sample)
            if remains.verdict is Verdict.NOT_COMPARABLE:
                continue
            if self._is_undone_at(sample, change, remains):
                undone = self._step(change, State.UNDONE, sample)
                if direction is Verdict.SLOWER and remains.verdict is Verdict.SLOWER:
                    rest = _Change(change.before, sample, remains)
                    return [*self._followed(rest, later[position + 1 :]), undone]
                return [undone]
            if remains.verdict is direction:
                state, as_of = State.PRESENT, sample
            else:
                state = State.UNCLEAR
        return [self._step(change, state, as_of)]

    def _is_undone_at(self, sample: Sample, change: _Change, remains: Judgement) -> bool:
        """`remains` is that sample against the point before the change."""
        direction = change.judged.verdict
        if direction is Verdict.SLOWER and self._may_be_the_machine(change, sample):
            return False
        if remains.verdict is direction and self._has_behaviours:
            gravest, *_ = awkward_values.changes(change.before.cell, change.after.cell)
            left = awkward_values.changes(change.before.cell, sample.cell)
            return gravest.input not in [one.input for one in left]
        if remains.verdict is direction:
            is_slight = _share_that_remains(remains, change.judged) <= _NEARLY_UNDONE
            return is_slight and self._has_gone_back(change, sample)
        if remains.verdict is Verdict.INCONCLUSIVE:
            return self._has_gone_back(change, sample)
        return True

    def _has_gone_back(self, change: _Change, sample: Sample) -> bool:
        return self._compare(change.after, sample).verdict is _OPPOSITE[change.judged.verdict]

    def _may_be_the_machine(self, change: _Change | Step, later: Sample) -> bool:
        """Whether `later` is a newest point at which nearly all times fell, and so fixes nothing.

        It does fix a step at which they all rose, if it leads back to where that began.
        """
        if later is not self._numbers[-1] or later.id not in self._common.falls:
            return False
        overshoots = self._compare(change.before, later).verdict is Verdict.FASTER
        return overshoots or change.after.id not in self._common.rises

    def _unless_flipping(self, step: Step, moves: list[Step]) -> Step:
        """A series that keeps changing between two levels, and ends at its first, is just noisy."""
        if not step.stands or len(moves) < _FEWEST_STEPS_TO_FLIP:
            return step
        newest = self._numbers[-1]
        if self._may_be_the_machine(step, newest):
            return step
        if not any(self._repeats(step, other) for other in moves):
            return step
        if self._compare(moves[0].before, newest).verdict in (Verdict.SAME, Verdict.INCONCLUSIVE):
            return dataclasses.replace(step, state=State.FLIPS)
        return step

    def _repeats(self, step: Step, other: Step) -> bool:
        """Whether the other step went to the same level, and was undone."""
        if other.state is not State.UNDONE or other.judged.verdict is not step.judged.verdict:
            return False
        return not self._compare(other.after, step.after).verdict.is_change


def _variant(sample: Sample) -> str:
    return sample.cell.reading.variant


def _share_that_remains(remains: Judgement, whole: Judgement) -> float:
    """Of the step's logarithm. A leak or a growing time is not measured by its ratio."""
    if not remains.ratio or not whole.ratio or whole.reason:
        return 1
    return math.log(remains.ratio) / math.log(whole.ratio)
