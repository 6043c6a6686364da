"""What going from one release or commit to another does: one sentence for each cause.

`asv compare` ends with these. The two are taken for a history of two points, so that their changes
are grouped, ranked and worded as findings are.
"""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelwatch.analysis import explanations
from kernelwatch.analysis.compatibility_table import CompatibilityTable
from kernelwatch.analysis.fits.screened import belongs_to_a_screen
from kernelwatch.analysis.judge import ComparedCase
from kernelwatch.analysis.series import Sample, Series
from kernelwatch.analysis.steps import State, Step
from kernelwatch.analysis.workarounds import ways_round
from kernelwatch.measure.record import NO_CUDA
from kernelwatch.reporting import names
from kernelwatch.reporting.grouping import step_groups, told_groups
from kernelwatch.reporting.grouping.step_groups import StepGroup
from kernelwatch.reporting.sentences import step_sentences, workarounds
from kernelwatch.reporting.sentences.changes import Kind
from kernelwatch.reporting.text import full_sentence
from kernelwatch.results import trials
from kernelwatch.results.axes import RELEASES
from kernelwatch.results.points import Cell, Params, is_main_time
from kernelwatch.results.quantities import SCREENED_STEP, SECONDS
from kernelwatch.results.verdicts import Verdict

ParamNames = Mapping[str, Sequence[str]]  # by benchmark


@dataclass(frozen=True)
class UpgradeChange:
    """Its sentences are marked, and may be empty."""

    kind: Kind
    sentence: str  # without a full stop
    cause: str
    advice: str
    libraries: tuple[str, ...]
    steps: tuple[Step, ...]  # the quoted one first


class QuietLibrary(NamedTuple):
    """On this device, nothing of it was found to have got worse."""

    library: str
    device: str
    was_compared: bool
    hidden_slowdown: float | None  # the factor that a typical timing leaves open; None without one


@dataclass(frozen=True)
class UpgradeAnswer:
    worse: list[UpgradeChange]  # the worst first
    better: list[UpgradeChange]
    quiet_libraries: list[QuietLibrary]


def answer(
    rows: Sequence[ComparedCase],
    param_names: ParamNames,
    compatibility: CompatibilityTable | None = None,
) -> UpgradeAnswer:
    """`compatibility` says which releases work together. By default it is the published table."""
    table = compatibility or CompatibilityTable(trials.published())
    measured = [_as_series(row, param_names) for row in rows]
    groups = step_groups.group_by_cause(_as_steps(rows, param_names), measured)
    found = [_change(group, table) for group in groups]
    worse = [change for change in found if change.kind.is_worse]
    better = [change for change in found if not change.kind.is_worse]
    return UpgradeAnswer(worse, better, _quiet_libraries(rows, param_names, worse))


def _as_steps(rows: Sequence[ComparedCase], param_names: ParamNames) -> list[Step]:
    by_case = {(row.benchmark, row.params): row for row in rows}

    def cell_after(benchmark: str, params: Params) -> Cell | None:
        row = by_case.get((benchmark, params))
        return row.judged.after if row else None

    steps = []
    for row in rows:
        if not row.judged.verdict.is_change:
            continue
        series = _as_series(row, param_names)
        before, after = series.samples
        step = Step(series, before, after, row.judged, State.PRESENT, as_of=after)
        if timed := by_case.get((explanations.timed_with(row.benchmark), row.params)):
            step = dataclasses.replace(step, timed=_as_series(timed, param_names))
        if row.judged.verdict.is_worse:
            way = ways_round.best_way_round(row.benchmark, row.params, cell_after)
            step = dataclasses.replace(step, way_round=way)
        steps.append(step)
    return steps


def _as_series(row: ComparedCase, param_names: ParamNames) -> Series:
    """Its axis is torch's even for commits: many may lie between the two, and so many causes."""
    sides = {"before": row.judged.before, "after": row.judged.after}
    samples = [
        Sample(side, side, position, cell)
        for position, (side, cell) in enumerate(sides.items())
        if cell
    ]
    return Series(
        benchmark=row.benchmark,
        params=row.params,
        version=row.version,
        unit=row.unit,
        param_names=list(param_names.get(row.benchmark, ())),
        machine="",
        environment="",
        axis=RELEASES,
        samples=samples,
    )


def _change(group: StepGroup, table: CompatibilityTable) -> UpgradeChange:
    lead, kind = group.lead, told_groups.kind(group)
    advice = workarounds.advice(lead.way_round, lead.series.unit) if lead.way_round else ""
    return UpgradeChange(
        kind=kind,
        sentence=told_groups.headline(group, table, along_history=False),
        cause=full_sentence(step_sentences.cause(lead)),
        advice=full_sentence(advice) or step_sentences.known_cure(lead),
        libraries=told_groups.affected_libraries(group),
        steps=tuple(group.steps),
    )


# Silence about a library would be taken for "it is safe".


def _quiet_libraries(
    rows: Iterable[ComparedCase], param_names: ParamNames, worse: Sequence[UpgradeChange]
) -> list[QuietLibrary]:
    not_importable = {
        library for one in worse if one.kind is Kind.NOT_IMPORTABLE for library in one.libraries
    }
    stopped_by_an_import = {
        (step.series.benchmark, step.series.params)
        for one in worse
        if one.kind is Kind.NOT_IMPORTABLE
        for step in one.steps
    }
    by_library: dict[tuple[str, str], list[ComparedCase]] = defaultdict(list)
    for row in rows:
        words = names.describe(row.benchmark, param_names.get(row.benchmark, ()), row.params)
        is_told = (
            words.library in not_importable or (row.benchmark, row.params) in stopped_by_an_import
        )
        if words.library and not is_told and not _lacks_a_gpu(row):
            by_library[words.library, words.device].append(row)
    return [
        _quiet_library(library, device, its_rows)
        for (library, device), its_rows in sorted(by_library.items())
        if not any(row.judged.verdict.is_worse for row in its_rows)
    ]


def shows_nothing_in_a_screen(row: ComparedCase) -> bool:
    """Such a time is inconclusive by design, and not for its noise."""
    judged = row.judged
    if row.unit != SECONDS or judged.verdict is not Verdict.INCONCLUSIVE:
        return False
    if not judged.interval or not judged.ratio:
        return False
    is_screened = any(cell and belongs_to_a_screen(cell) for cell in (judged.before, judged.after))
    return is_screened and 1 / SCREENED_STEP < judged.ratio < SCREENED_STEP


def _lacks_a_gpu(row: ComparedCase) -> bool:
    return any(
        cell and cell.reading.reason == NO_CUDA for cell in (row.judged.before, row.judged.after)
    )


def _quiet_library(library: str, device: str, rows: Sequence[ComparedCase]) -> QuietLibrary:
    compared = [row for row in rows if row.judged.verdict is not Verdict.NOT_COMPARABLE]
    timings = [row.judged for row in compared if is_main_time(row.benchmark, row.unit)]
    upper_ends = [judged.interval[1] if judged.interval else math.inf for judged in timings]
    typical = statistics.median(upper_ends) if upper_ends else math.inf
    return QuietLibrary(library, device, bool(compared), typical if typical < math.inf else None)
