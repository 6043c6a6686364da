"""The judge's verdicts on every upgrade from one release to a later one.

A page cannot judge, so all are stored: as numbers that point into one file of words for each axis,
in a file for each release that a reader may start from. static/comparison.js reads them.
"""

from __future__ import annotations

import datetime
import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from kernelwatch.analysis.judge import ComparedCase, Judgement
from kernelwatch.analysis.series import Sample, Series
from kernelwatch.analysis.steps import State, Step
from kernelwatch.analysis.workarounds import ways_round
from kernelwatch.measure.record import Outcome
from kernelwatch.project.releases import Release
from kernelwatch.reporting import markup, names
from kernelwatch.reporting.grouping import step_ranks, upgrades
from kernelwatch.reporting.grouping.step_ranks import StepRank
from kernelwatch.reporting.printouts import summaries
from kernelwatch.reporting.sentences import changes, workarounds
from kernelwatch.reporting.sentences.changes import Kind
from kernelwatch.reporting.sentences.effects import effect_of
from kernelwatch.reporting.text import capitalised, readable_reason
from kernelwatch.results.points import Cell, is_main_time, is_minor
from kernelwatch.results.quantities import SCREENED_STEP
from kernelwatch.results.verdicts import Verdict
from kernelwatch.site.data import breaks, series
from kernelwatch.site.data.scripts import Json, code_in_lines, sentence, without_empty
from kernelwatch.site.exports import Numbering
from kernelwatch.site.histories import MachineHistory, Site

# The page opens with an upgrade over this long, as people put theirs off.
_USUAL_SPAN = datetime.timedelta(days=730)
_LETTERS = {Verdict.INCONCLUSIVE: "i", Verdict.SAME: "=", Verdict.NOT_COMPARABLE: "x"}
_SCREENED, _NOT_MEASURED = "s", "-"
# An operation without a change gets the first of these that any of its measurements has.
_PRECEDENCE = "is=x"

_Ends = tuple[str, str]  # the names of two releases


def data_by_name(site: Site) -> dict[str, object]:
    found: dict[str, object] = {}
    index = []
    for axis, histories in site.release_histories.items():
        verdicts = _AxisVerdicts(site)
        for history in histories:
            verdicts.add(history)
        measured = {name for history in histories for name in history.points}
        releases = [row for row in site.rows.axes[axis] if row.name in measured]
        found[f"upgrades-{axis}"] = verdicts.words()
        for position, release in enumerate(releases[:-1]):
            later = releases[position + 1 :]
            pairs = {row.name: verdicts.between(release.name, row.name) for row in later}
            found[f"upgrades-{axis}-{position}"] = pairs
        index.append(
            {
                "name": axis,
                "subject": histories[0].subject,
                "histories": [site.histories.index(history) for history in histories],
                "releases": [_release(site, row) for row in releases],
                "usual": _usual_start(releases),
                "libraries": verdicts.libraries(),
            }
        )
    return {**found, "upgrades": index}


def _release(site: Site, row: Release) -> Json:
    known = {"breaks": breaks.with_torch(site, row), "limit": breaks.newest_torch_for(site, row)}
    return {"name": row.name, "version": names.version(row.name), **without_empty(known)}


def _usual_start(releases: list[Release]) -> int:
    newest = releases[-1].date
    old_enough = [at for at, row in enumerate(releases) if newest - row.date >= _USUAL_SPAN]
    return old_enough[-1] if old_enough else 0


@dataclass
class _PairVerdicts:
    # With each change's rank, the numbers of its measurement and of its words.
    changes: list[tuple[StepRank, int, int]] = field(default_factory=list)
    unchanged: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    times: dict[int, list[Judgement]] = field(default_factory=lambda: defaultdict(list))


class _AxisVerdicts:
    """Operations are numbered for each machine, and so are their measurements that ever change."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._operations: list[Json] = []
        self._measurements: list[Json] = []
        self._changes: dict[tuple[Kind, str, str], tuple[int, Json]] = {}
        self._errors, self._remedies = Numbering(), Numbering()
        self._pairs: dict[_Ends, _PairVerdicts] = defaultdict(_PairVerdicts)
        self._steps: dict[Series, list[Step]] = defaultdict(list)
        for step in sorted(site.steps, key=step_ranks.rank):
            self._steps[step.series].append(step)

    def add(self, history: MachineHistory) -> None:
        by_operation: dict[tuple[str, str], list[Series]] = defaultdict(list)
        for one in self._site.series_in(history):
            words = changes.case_words(one)
            by_operation[words.operation, words.device].append(one)
        for own in by_operation.values():
            self._operations.append(_operation(self._site, history, own))
            failures_told: set[tuple[str, _Ends]] = set()
            for one in self._worth_judging(own):
                self._add_series(history, one, failures_told)

    def words(self) -> Json:
        return {
            "screenedStep": SCREENED_STEP,
            "operations": self._operations,
            "measurements": self._measurements,
            "changes": [words for _, words in self._changes.values()],
            "errors": [sentence(error) for error in self._errors.values],
            "remedies": [
                {"code": code_in_lines(code), "outcome": sentence(outcome)}
                for code, outcome in self._remedies.values
            ],
        }

    def libraries(self) -> list[str]:
        """Besides torch. Those with the most operations come first, and our own comes last."""
        counts = Counter(operation["library"] for operation in self._operations)
        others = [library for library, _ in counts.most_common() if library != "torch"]
        return sorted(others, key=lambda library: library == "tunedops")

    def between(self, before: str, after: str) -> Json:
        pair = self._pairs[before, after]
        letters = []
        for operation in range(len(self._operations)):
            own = [letter for letter in _PRECEDENCE if letter in pair.unchanged[operation]]
            letters.append(own[0] if own else _NOT_MEASURED)
        return {
            "changes": [number for _, *numbers in sorted(pair.changes) for number in numbers],
            "unchanged": "".join(letters),
            "noise": {at: summaries.noise_sentence(judged) for at, judged in pair.times.items()},
        }

    def _worth_judging(self, of_one_operation: list[Series]) -> list[Series]:
        """Its main times, and whatever else has moved. Memory and error seldom do."""
        times = [one for one in of_one_operation if is_main_time(one.benchmark, one.unit)]
        others = [one for one in of_one_operation if not is_main_time(one.benchmark, one.unit)]
        if not times:
            return others
        return times + [one for one in others if self._has_moved(one)]

    def _has_moved(self, one: Series) -> bool:
        """In a step, or else by small moves that add up."""
        if self._steps[one]:
            return True
        cells = [sample.cell for sample in one.samples_with_numbers()]
        cells.sort(key=lambda cell: cell.value or 0)
        if len(cells) < 2:
            return False
        extremes = self._site.compare(one, cells[0], cells[-1])
        return extremes.verdict not in (Verdict.SAME, Verdict.INCONCLUSIVE)

    def _add_series(
        self, history: MachineHistory, one: Series, failures_told: set[tuple[str, _Ends]]
    ) -> None:
        """A failure takes all metrics of its case with it, and is told for the first."""
        operation, measurement = len(self._operations) - 1, len(self._measurements)
        case, is_time = (
            series.case_of(one.benchmark, one.params),
            is_main_time(one.benchmark, one.unit),
        )
        place = self._site.histories.index(history)
        changed = []
        for before, after in itertools.combinations(one.samples, 2):
            ends = (before.name, after.name)
            pair, judged = self._pairs[ends], self._site.compare(one, before.cell, after.cell)
            row = ComparedCase(one.benchmark, one.params, one.version, one.unit, judged)
            is_screened = upgrades.shows_nothing_in_a_screen(row)
            if is_time and not is_screened:
                pair.times[place].append(judged)
            if not judged.verdict.is_change:
                if not is_minor(one.benchmark):
                    letter = _SCREENED if is_screened else _LETTERS[judged.verdict]
                    pair.unchanged[operation].add(letter)
                continue
            if judged.verdict in (Verdict.BROKEN, Verdict.FIXED):
                if (case, ends) in failures_told:
                    continue
                failures_told.add((case, ends))
            step = Step(one, before, after, judged, State.PRESENT, after)
            pair.changes.append((step_ranks.rank(step), measurement, self._number_of(step)))
            changed.append(step)
        if changed:
            self._measurements.append(self._measurement(history, one, operation, changed))

    def _number_of(self, step: Step) -> int:
        """Of its words, which many changes share."""
        kind, judged, one = changes.kind_of(step), step.judged, step.series
        predicate = changes.predicate(judged, one.benchmark, one.unit)
        figure = series.short_figure(step)
        key = (kind, predicate, figure)
        if key not in self._changes:
            ratio = judged.ratio
            words = {
                "kind": kind.value,
                "order": list(Kind).index(kind),
                "tone": series.tone_of(step),
                "predicate": predicate,
                "figure": figure,
                "size": round(abs(math.log(ratio)), 2) if ratio and not judged.reason else None,
                "isOfOperation": bool(effect_of(judged) or judged.reason),
                "isOfOutcomes": bool(effect_of(judged)),
                "isWrong": kind is Kind.WRONG,
                "isError": kind is Kind.ERROR,
            }
            self._changes[key] = (len(self._changes), without_empty(words))
        return self._changes[key][0]

    def _measurement(
        self, history: MachineHistory, one: Series, operation: int, changed: list[Step]
    ) -> Json:
        worse_at = {step.after.name: step.after for step in changed if step.judged.verdict.is_worse}
        errors, advice = {}, {}
        for name, sample in worse_at.items():
            position = history.positions[name]
            if sample.cell.value is None:
                errors[position] = self._errors(_failure_sentence(sample.cell))
            if remedy := _remedy(self._site, history, one, sample):
                advice[position] = self._remedies(remedy)
        marks = series.step_marks(self._site, history, self._steps[one])
        optional = {
            "minor": is_minor(one.benchmark),
            "steps": [[mark["at"], mark["tone"], mark.get("finding")] for mark in marks],
            "errors": errors,
            "remedies": advice,
        }
        subject = changes.subject(one.benchmark, one.param_names, one.params)
        if subject != capitalised(subject):
            optional["phrase"] = sentence(subject)  # for the middle of a sentence
        return {
            "operation": operation,
            "shard": series.shard_of(one.benchmark, one.params),
            "case": series.case_of(one.benchmark, one.params),
            "benchmark": one.benchmark,
            "subject": sentence(capitalised(subject)),
            **without_empty(optional),
        }


def _operation(site: Site, history: MachineHistory, own: list[Series]) -> Json:
    words = changes.case_words(own[0])
    samples: dict[str, list[Sample]] = defaultdict(list)
    for one in own:
        for sample in one.samples:
            samples[sample.name].append(sample)
    return {
        "name": sentence(capitalised(words.operation)),
        "library": words.library or "torch",
        "device": words.device,
        "isBackward": words.is_backward,
        "history": site.histories.index(history),
        "outcomes": "".join(_outcome_letter(samples[name]) for name in history.points),
    }


def _outcome_letter(samples: list[Sample]) -> str:
    """The worst of them: a wrong result, another failure, a number, or nothing."""
    if any(sample.is_wrong for sample in samples):
        return "w"
    gaps = [sample.cell for sample in samples if sample.cell.value is None]
    if any(cell.reading.outcome is Outcome.CRASHED for cell in gaps):
        return "f"
    return "n" if len(gaps) < len(samples) else _NOT_MEASURED


def _failure_sentence(cell: Cell) -> str:
    reason = readable_reason(cell.reading.reason)
    if cell.reading.outcome is Outcome.WRONG:
        return f"{capitalised(markup.literal(reason))}."
    return markup.code(reason)


def _remedy(site: Site, history: MachineHistory, one: Series, at: Sample) -> tuple[str, str] | None:
    """The code to type instead with that release, and what it gains there."""
    way = ways_round.best_way_round(one.benchmark, one.params, history.points[at.name].cell)
    if not way:
        return None
    drawbacks = ways_round.drawbacks(way, one, at.name, site.series_in(history))
    code = markup.unmarked(names.call_code(way.replacement.code))
    return code, workarounds.outcome(way, one.unit, drawbacks=drawbacks)
