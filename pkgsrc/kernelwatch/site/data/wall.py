"""The front page's small charts: one for each operation that has moved, with its main step."""

from __future__ import annotations

from kernelwatch.analysis.series import Sample, Series
from kernelwatch.analysis.steps import State, Step
from kernelwatch.reporting.grouping import step_ranks
from kernelwatch.reporting.grouping.findings import Finding
from kernelwatch.reporting.sentences import changes
from kernelwatch.reporting.sentences.changes import Kind
from kernelwatch.results.points import is_minor
from kernelwatch.results.quantities import Quantity
from kernelwatch.site.data import series
from kernelwatch.site.data.scripts import Json, sentence
from kernelwatch.site.exports import Numbering
from kernelwatch.site.histories import Site

_POINTS_BEFORE = 3
_DRAWN = (Quantity.TIME, Quantity.MEMORY, Quantity.OTHER)
_STILL_WORSE, _BETTER, _FIXED = _GROUPS = ("Got worse", "Got better", "Got worse, and was fixed")


def data_by_name(site: Site) -> dict[str, object]:
    tiles: dict[str, list[Json]] = {group: [] for group in _GROUPS}
    for step in main_steps(site):
        tiles[_group_of(step)].append(_tile(site, step))
    return {"wall": [{"name": name, "tiles": own} for name, own in tiles.items() if own]}


def main_steps(site: Site) -> list[Step]:
    """One for each operation and device, the largest first.

    It is a regression that still matters if there is one, and otherwise the step that matters most.
    """

    def preference(step: Step) -> tuple[bool, step_ranks.StepRank]:
        still_hurts = _group_of(step) == _STILL_WORSE and not step_ranks.is_slight_today(step)
        return not still_hurts, step_ranks.rank(step)

    drawable = [step for step, found in site.finding_by_step.items() if _is_drawable(step, found)]
    undone_at = {(step.series, step.as_of.id) for step in drawable if step.state is State.UNDONE}
    drawable = [step for step in drawable if not _only_undoes(step, undone_at)]
    by_operation: dict[tuple[str, str], Step] = {}
    for step in sorted(drawable, key=preference):
        words = changes.case_words(step.series)
        by_operation.setdefault((words.operation, words.device), step)
    # The wall is for the eye, and a failure has no height.
    return sorted(by_operation.values(), key=lambda step: (not step.judged.ratio, preference(step)))


def _is_drawable(step: Step, finding: Finding) -> bool:
    """An error that stops dozens of operations gets one chart."""
    own = step.series
    if Quantity.from_unit(own.unit) not in _DRAWN or is_minor(own.benchmark):
        return False
    if step.judged.ratio:
        return True
    has_a_line = bool(own.samples_with_numbers())
    return has_a_line and step is finding.lead and finding.kind is not Kind.SUPPORTED


def _only_undoes(step: Step, undone_at: set[tuple[Series, str]]) -> bool:
    """A fall that fixes a rise is no gain of its own."""
    return not step.judged.verdict.is_worse and (step.series, step.after.id) in undone_at


def _group_of(step: Step) -> str:
    if not changes.kind_of(step).is_worse:
        return _BETTER
    return _STILL_WORSE if step.stands else _FIXED


def _samples_around(step: Step) -> list[Sample]:
    """A small chart gives its first and its last value, so it begins shortly before the step."""
    samples = step.series.samples
    earlier = [one for one in samples if one.position < step.before.position]
    with_numbers = [one for one in earlier[-_POINTS_BEFORE:] if one.cell.value is not None]
    return with_numbers + samples[len(earlier) :]


def _tile(site: Site, step: Step) -> Json:
    history, words = site.history_of(step.series), changes.case_words(step.series)
    samples, ways = _samples_around(step), Numbering()
    rows = [{**series.plotted(one.cell), "way": ways(one.cell.way_measured)} for one in samples]
    return {
        "title": sentence(words.operation),
        "device": words.on_device,
        "finding": site.finding_by_step[step].id,
        "where": {"history": site.histories.index(history), "benchmark": step.series.benchmark},
        "series": {
            "at": [history.positions[sample.name] for sample in samples],
            **series.columns(rows),
            "steps": series.step_marks(site, history, [step]),
        },
    }
