"""The changes along each series, and whether they have lasted. The judge decides both."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, partial

from kernelwatch.analysis import common_moves, explanations, judge, ways_round
from kernelwatch.analysis.common_moves import CommonMoves
from kernelwatch.analysis.judge import Judgement
from kernelwatch.analysis.series import Sample, Series
from kernelwatch.analysis.ways_round import WayRound
from kernelwatch.results import points
from kernelwatch.results.operators import OperatorChange
from kernelwatch.results.points import Cell, Params
from kernelwatch.results.quantities import Quantity, Thresholds
from kernelwatch.results.verdicts import Verdict

_NEARLY_UNDONE = 0.15  # of a step's logarithm may remain, which is then a step of its own
_MOST_SKIPPED = 2  # points that are too noisy to be told from either side of a step
_RETIRED_POINTS, _RETIRED_SHARE = 3, 0.1  # of its axis must lie after a series' last point
_WITHOUT_END = math.log(2)  # the size of a leak, or of a time that keeps growing
_OPPOSITE = {Verdict.SLOWER: Verdict.FASTER, Verdict.FASTER: Verdict.SLOWER}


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
        kinds = {Verdict.BROKEN: "failure", Verdict.FIXED: "repair", Verdict.FASTER: "fall"}
        is_newest = self.after.id == self.series.samples[-1].id
        return kinds.get(self.judged.verdict, "newest" if is_newest else "step")

    @property
    def stands(self) -> bool:
        return self.state in (State.PRESENT, State.UNCLEAR)

    @property
    def is_wrong(self) -> bool:
        return self.after.is_wrong

    @property
    def is_direct(self) -> bool:
        """Its two points have taken turns with each other, as in a check."""
        pairing = self.judged.after and self.judged.after.pairing
        return bool(pairing and self.before.id in pairing.partners)

    @property
    def size(self) -> float:
        """For ranking. A doubled error matters about as much as a tenth more time."""
        unit, ratio = self.series.unit, self.judged.ratio
        weight = 0.15 / (1 + ("squared" in unit)) if "error" in unit else 1
        least = _WITHOUT_END if self.judged.reason else 0
        return max(weight * abs(math.log(ratio)), least) if ratio else math.inf

    @cached_property
    def operators(self) -> tuple[OperatorChange, ...]:
        ids = (self.before.id, self.after.id)
        timed = [s.cell for s in self.timed.samples if s.id in ids] if self.timed else []
        return explanations.operator_changes(self.judged, ids, timed, self.series.unit)

    @property
    def added(self) -> float:
        old, new = self.judged.values
        return 0.0 if old is None or new is None else new - old


def find(everything: Sequence[Series], thresholds: Thresholds) -> list[Step]:
    """For the better and for the worse."""
    by_case = {(s.benchmark, s.params, s.machine, s.environment, s.axis): s for s in everything}
    lengths: dict[str, int] = defaultdict(int)
    for one in everything:
        lengths[one.axis] = max(lengths[one.axis], one.samples[-1].position + 1)

    def cell_at(id: str, place: tuple[str, str, str], name: str, params: Params) -> Cell | None:
        known = by_case.get((name, params, *place))
        return next((s.cell for s in known.samples if s.id == id), None) if known else None

    found = []
    for one, samples, common in _judgeable(everything, thresholds):
        length, place = lengths[one.axis], (one.params, one.machine, one.environment, one.axis)
        later = length - 1 - one.samples[-1].position
        retired = later >= max(_RETIRED_POINTS, _RETIRED_SHARE * length)
        timed = by_case.get((explanations.timed_with(one.benchmark), *place))
        for step in _Walk(one, samples, common, thresholds).steps():
            cell_of = partial(cell_at, step.after.id, place[1:])
            way = ways_round.best_way_round(one.benchmark, one.params, cell_of)
            way = way if step.judged.verdict.is_worse else None
            found.append(dataclasses.replace(step, retired=retired, timed=timed, way_round=way))
    return found


def _judgeable(
    everything: Sequence[Series], thresholds: Thresholds
) -> Iterator[tuple[Series, list[Sample], CommonMoves]]:
    plain = defaultdict(list)
    for one in everything:
        if points.is_ours(one.environment):
            yield one, one.samples, CommonMoves()
        else:
            plain[one.machine].append(one)
    for found in plain.values():
        from kernelwatch.analysis import change_points  # SciPy takes a second to import

        usual = change_points.usual_noise(found)
        moves = common_moves.by_environment(found, thresholds.factor("seconds"))
        for one in found:
            is_time = Quantity.from_unit(one.unit) is Quantity.TIME
            common = moves[one.environment] if is_time else CommonMoves()
            samples = change_points.levelled(one, thresholds.factor(one.unit), usual, common.falls)
            yield one, samples, common


def judged_pairs(
    numbers: Sequence[Cell], benchmark: str, unit: str, thresholds: Thresholds
) -> Iterator[tuple[int, int, Judgement]]:
    """Each number against those before it, back to the first that tells anything about it.

    The engine confirms the changes among these, so that it confirms what will be listed.
    """
    stepped: set[int] = set()
    for at, after in enumerate(numbers):
        skipped = 0
        for back in range(at - 1, -1, -1):
            before = numbers[back]
            if not after.basis and before.basis == "" and unit == "seconds":
                break  # unpaired, as all the earlier ones may be
            judged = judge.compare(before, after, benchmark, unit, thresholds)
            if judged.verdict is Verdict.NOT_COMPARABLE:
                continue
            yield back, at, judged
            if judged.verdict.is_change:
                stepped.add(at)
            skipped += 1
            is_open = judged.verdict is Verdict.INCONCLUSIVE and back not in stepped
            if not is_open or skipped > _MOST_SKIPPED:
                break


class _Walk:
    def __init__(
        self, series: Series, samples: list[Sample], common: CommonMoves, thresholds: Thresholds
    ) -> None:
        self._series, self._samples, self._thresholds = series, samples, thresholds
        self._common = common
        self._numbers = [sample for sample in samples if sample.cell.value is not None]

    def steps(self) -> Iterator[Step]:
        yield from self._of_outcomes()
        moves = list(self._of_numbers())
        yield from (self._unless_flipping(step, moves) for step in moves)

    def _compare(self, before: Sample, after: Sample) -> Judgement:
        series = self._series
        return judge.compare(
            before.cell, after.cell, series.benchmark, series.unit, self._thresholds
        )

    def _of_outcomes(self) -> Iterator[Step]:
        found = []
        last: dict[object, Sample] = {}
        for sample in self._samples:
            variant = sample.cell.reading.variant
            before, last[variant] = last.get(variant, sample), sample
            if before.cell.reading.outcome is not sample.cell.reading.outcome:
                judged = self._compare(before, sample)
                found += [(before, sample, judged, variant)] * judged.verdict.is_change
        for at, (before, after, judged, variant) in enumerate(found):
            later = (one for one in found[at + 1 :] if one[2].verdict is not judged.verdict)
            undone = next((one[1] for one in later if one[3] == variant), None)
            state, as_of = (State.UNDONE, undone) if undone else (State.PRESENT, last[variant])
            if not undone and after.is_wrong and not as_of.is_wrong:  # it no longer runs
                state, as_of = State.UNCLEAR, [one for one in self._samples if one.is_wrong][-1]
            yield Step(self._series, before, after, judged, state, as_of)

    def _of_numbers(self) -> Iterator[Step]:
        series, numbers = self._series, self._numbers
        cells = [sample.cell for sample in numbers]
        for back, at, judged in judged_pairs(
            cells, series.benchmark, series.unit, self._thresholds
        ):
            if judged.verdict.is_change:
                yield from self._followed(numbers[back], numbers[at], judged, numbers[at + 1 :])

    def _followed(
        self, before: Sample, after: Sample, judged: Judgement, later: list[Sample]
    ) -> Iterator[Step]:
        state, as_of, way = State.PRESENT, after, judged.verdict
        for at, sample in enumerate(later):
            since = self._compare(before, sample)
            if since.verdict is Verdict.NOT_COMPARABLE:
                continue
            went_back = self._compare(after, sample).verdict is _OPPOSITE[way]
            is_slight = went_back and _share(since, judged) <= _NEARLY_UNDONE
            is_undone = (
                since.verdict not in (way, Verdict.INCONCLUSIVE)
                or is_slight
                or (went_back and since.verdict is not way)
            )
            if not is_undone or (
                way is Verdict.SLOWER and self._may_be_the_machine(before, after, sample)
            ):
                state, as_of = (
                    (State.PRESENT, sample) if since.verdict is way else (State.UNCLEAR, as_of)
                )
                continue
            state, as_of = State.UNDONE, sample
            if since.verdict is way is Verdict.SLOWER:
                yield from self._followed(before, sample, since, later[at + 1 :])
            break
        yield Step(self._series, before, after, judged, state, as_of)

    def _may_be_the_machine(self, before: Sample, after: Sample, later: Sample) -> bool:
        """Whether `later` is a newest point at which nearly all times fell, and so fixes nothing.

        It does fix a step at which they all rose, if it leads back to where that began.
        """
        if later is not self._numbers[-1] or later.id not in self._common.falls:
            return False
        overshoots = self._compare(before, later).verdict is Verdict.FASTER
        return overshoots or after.id not in self._common.rises

    def _unless_flipping(self, step: Step, moves: list[Step]) -> Step:
        if not step.stands or len(moves) < 4:
            return step
        has_flipped = any(
            other.state is State.UNDONE
            and other.judged.verdict is step.judged.verdict
            and not self._compare(other.after, step.after).verdict.is_change
            for other in moves
        )
        if self._may_be_the_machine(step.before, step.after, self._numbers[-1]):
            return step
        ends = self._compare(moves[0].before, self._numbers[-1]).verdict
        is_back = ends in (Verdict.SAME, Verdict.INCONCLUSIVE)
        return dataclasses.replace(step, state=State.FLIPS) if has_flipped and is_back else step


def _share(rest: Judgement, whole: Judgement) -> float:
    return (
        math.log(rest.ratio) / math.log(whole.ratio)
        if rest.ratio and whole.ratio and not whole.reason
        else 1
    )
