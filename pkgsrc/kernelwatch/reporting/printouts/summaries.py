"""The lines that end `asv compare` and `asv run`. Each summary is meant to fit one screen."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kernelwatch.analysis.compatibility_table import CompatibilityTable
from kernelwatch.analysis.judge import ComparedCase, Judgement
from kernelwatch.measure import metrics
from kernelwatch.measure.metrics import metric_of
from kernelwatch.measure.record import NO_CUDA, Outcome
from kernelwatch.reporting import names
from kernelwatch.reporting.grouping import shortlists, upgrades
from kernelwatch.reporting.grouping.upgrades import ParamNames, UpgradeChange
from kernelwatch.reporting.sentences import behaviours, changes
from kernelwatch.reporting.text import counted, percent, readable_reason, shown
from kernelwatch.results.points import Cell, Params, is_main_time, plain, suite_of
from kernelwatch.results.quantities import SCREENED_STEP
from kernelwatch.results.verdicts import Verdict

_MOST_BETTER = 2
_MOST_REASONS = 4  # why measurements could not be compared
_TALLY_WORDS = {  # in the order in which they are counted up
    Verdict.BROKEN: "broken",
    Verdict.SLOWER: "worse",
    Verdict.FASTER: "better",
    Verdict.FIXED: "newly working",
    Verdict.SAME: "same",
    Verdict.INCONCLUSIVE: "inconclusive",
}
# Each has a gap for the number of timings that it concerns.
_BUSY = "Other work disturbed {}, even after retries. Stop that work, and measure again."
_THROTTLED = "The GPU lowered its clock during {}. `nvidia-smi --lock-gpu-clocks` steadies it."
_HOST_BOUND = (
    "The GPU mostly waited for the CPU in {}. For the GPU's own share, see"
    f" `{metrics.DEVICE_TIME.name}`."
)


class CaseResult(NamedTuple):
    """One metric of one case, at one release or commit."""

    benchmark: str
    params: Params
    cell: Cell


def comparison_summary(
    rows: Sequence[ComparedCase],
    param_names: ParamNames,
    title: str,
    compatibility: CompatibilityTable | None = None,
) -> list[str]:
    """What got worse and what better, each cause once, and then how far the rest is known."""
    answer = upgrades.answer(rows, param_names, compatibility)
    lines = [f"{title}: {_verdict(answer, rows)}."]
    lines += _worse_lines(answer.worse)
    lines += _section("Better", _better_lines(answer.better))
    lines += _section("Libraries", [one.sentence for one in answer.quiet_libraries])
    screened = [row for row in rows if upgrades.shows_nothing_in_a_screen(row)]
    others = [row for row in rows if not upgrades.shows_nothing_in_a_screen(row)]
    lines.append(f"Measurements: {_tally(others)}.")
    if screened:
        lines.append(
            f"Another {counted(len(screened), 'timing')} could show only changes of"
            f" {SCREENED_STEP}× or more, and showed none."
        )
    if not_compared := _not_compared(rows):
        lines.append(not_compared)
    lines += _cautions(_compared_results(rows))
    if precision := noise_sentence(row.judged for row in _main_times(others)):
        lines.append(precision)
    return lines


def _verdict(answer: upgrades.UpgradeAnswer, rows: Sequence[ComparedCase]) -> str:
    if all(row.judged.verdict is Verdict.NOT_COMPARABLE for row in rows):
        return "nothing could be compared"
    if not answer.worse:
        return "nothing was found to be worse"
    return f"{counted(len(answer.worse), 'change')} for the worse"


def _worse_lines(worse: Sequence[UpgradeChange]) -> list[str]:
    lines = []
    by_heading = shortlists.positions_by_heading([change.kind for change in worse])
    for heading, positions in by_heading.items():
        told = [line for position in positions for line in _change_lines(worse[position])]
        lines += _section(heading, told)
    if left_out := len(worse) - sum(map(len, by_heading.values())):
        lines.append(
            f"The table marks the other {left_out:,} with + or !, and `kernelwatch regressions`"
            " explains them."
        )
    return lines


def _better_lines(better: Sequence[UpgradeChange]) -> list[str]:
    lines = [_change_lines(change)[0] for change in better[:_MOST_BETTER]]
    if left_out := len(better[_MOST_BETTER:]):
        lines.append(f"The table marks {left_out:,} more with - or *.")
    return lines


def _change_lines(change: UpgradeChange) -> list[str]:
    lead = change.steps[0]
    line = change.sentence
    judged, unit = lead.judged, lead.series.unit
    details = []
    if None in judged.values or behaviours.applies_to(unit):
        details.append(change.cause)
    elif judged.before and judged.after:
        line += f" ({shown(judged.before, unit)} → {shown(judged.after, unit)})"
    if change.advice:
        details.append(change.advice)
    return [f"{line}.", *_indented(details)]


def other_machines_summary(
    rows: Sequence[ComparedCase],
    others: Mapping[str, Sequence[ComparedCase]],
    param_names: ParamNames,
) -> list[str]:
    """A slowdown can belong to one kind of CPU, and the reader's may be of that kind.

    `others` are by a reader's name for each machine.
    """

    def words(row: ComparedCase) -> names.CaseWords:
        return names.describe(row.benchmark, param_names.get(row.benchmark, ()), row.params)

    slower_here = {(words(row).operation, words(row).device) for row in _slowdowns(rows)}
    only_there = [
        (machine, row)
        for machine, its_rows in others.items()
        for row in _slowdowns(its_rows)
        if (words(row).operation, words(row).device) not in slower_here
    ]
    if not only_there:
        return []
    machine, row = max(only_there, key=lambda pair: pair[1].judged.ratio or math.inf)
    subject = changes.subject(row.benchmark, param_names.get(row.benchmark, ()), row.params)
    happened = changes.predicate(row.judged, row.benchmark, row.unit)
    return [f"On {machine}, but not here, {subject} {happened}{words(row).on_device}."]


def noise_sentence(judged: Iterable[Judgement]) -> str:
    """How large a change could hide in the noise of those times in which none was found."""
    unchanged = (Verdict.SAME, Verdict.INCONCLUSIVE)
    factors = sorted(one.reach for one in judged if one.verdict in unchanged and one.interval)
    if not factors:
        return ""
    typical = percent(_quantile(factors, 0.5) - 1)
    noisiest = percent(_quantile(factors, 0.9) - 1)
    sentence = f"Where no change in time was found, noise could hide one of about {typical}"
    if noisiest != typical:
        sentence += f", and of {noisiest} or more in the noisiest tenth of the timings"
    return f"{sentence}."


def run_summary(name: str, stored: Iterable[tuple[str, Params, Cell]]) -> list[str]:
    """A line of counts for one release or commit, and an indented one for each thing amiss."""
    succeeded, failed, skipped = [], [], []
    for result in map(CaseResult._make, stored):
        outcome = result.cell.reading.outcome
        if outcome is Outcome.OK:
            succeeded.append(result)
        if outcome.skipped:
            skipped.append(result)
        elif result.cell.value is None:
            failed.append(result)
    line = f"{name}: {len(succeeded):,} measured, {len(failed):,} failed, {len(skipped):,} skipped."
    intervals = [one.cell.pairing.interval for one in succeeded if one.cell.pairing]
    if intervals:
        typical = math.sqrt(statistics.median(high / low for low, high in intervals))
        timings = counted(len(intervals), "timing")
        line += f" Typical uncertainty of the {timings}: ±{percent(typical - 1)}."
    remarks = [*_lines_by_reason(failed), *_lines_by_reason(skipped), *_cautions(succeeded)]
    return [line, *_indented(remarks)]


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _section(heading: str, lines: list[str]) -> list[str]:
    return [f"{heading}:", *_indented(lines)] if lines else []


def _quantile(ordered: list[float], share: float) -> float:
    """The nearest of the values themselves."""
    return ordered[int(share * (len(ordered) - 1) + 0.5)]


def _main_times(rows: Iterable[ComparedCase]) -> list[ComparedCase]:
    return [row for row in rows if is_main_time(row.benchmark, row.unit)]


def _slowdowns(rows: Iterable[ComparedCase]) -> list[ComparedCase]:
    return [row for row in _main_times(rows) if row.judged.verdict is Verdict.SLOWER]


def _tally(rows: Sequence[ComparedCase]) -> str:
    counts = Counter(row.judged.verdict for row in rows)
    parts = []
    for verdict, word in _TALLY_WORDS.items():
        if counts[verdict] or verdict in (Verdict.SLOWER, Verdict.FASTER):
            parts.append(f"{counts[verdict]:,} {word}")
    return ", ".join(parts)


def _lines_by_reason(without_numbers: Iterable[CaseResult]) -> list[str]:
    """A line for each reason, since one cause often stops many cases."""
    cases_by_reason: dict[str, list[str]] = defaultdict(list)
    for result in without_numbers:
        reading = result.cell.reading
        reason = f"{reading.outcome.value}: {readable_reason(reading.reason)}"
        cases_by_reason[reason].append(_case_name(result))
    lines = []
    for reason, cases in cases_by_reason.items():
        first, *others = dict.fromkeys(cases)
        more = f", and {counted(len(others), 'more benchmark')}" if others else ""
        lines.append(f"{reason} ({first}{more})")
    return lines


def _case_name(result: CaseResult) -> str:
    """Without a built-in metric: a case that fails takes all of those with it."""
    words = names.describe(result.benchmark, (), result.params)
    if words.library:
        return words.title
    is_built_in = bool(metric_of(result.benchmark).unit)
    name = suite_of(result.benchmark) if is_built_in else result.benchmark
    return " ".join([name, *plain(result.params)])


def _not_compared(rows: Sequence[ComparedCase]) -> str:
    left_out = [row.judged for row in rows if row.judged.verdict is Verdict.NOT_COMPARABLE]
    if not left_out:
        return ""
    counts = Counter(map(_why_not_compared, left_out))
    reasons = [f"{why} ({count:,})" for why, count in counts.most_common(_MOST_REASONS)]
    if len(counts) > _MOST_REASONS:
        reasons.append("and others")
    return f"{len(left_out):,} could not be compared: {'; '.join(reasons)}."


def _why_not_compared(judged: Judgement) -> str:
    if not judged.before or not judged.after:
        return "measured on one side only"
    if judged.after.reading.reason == NO_CUDA:
        return NO_CUDA
    cells = (judged.before, judged.after)
    outcomes = sorted(cell.reading.outcome.value for cell in cells if cell.value is None)
    quotes_a_failure = ": " in judged.reason  # as in "crashed: …", which is too long to count by
    if not outcomes or not quotes_a_failure:
        return judged.reason
    if len(outcomes) == 1:
        return f"{outcomes[0]} on one side"
    if outcomes[0] == outcomes[1]:
        return f"{outcomes[0]} on both sides"
    return f"{outcomes[0]} on one side and {outcomes[1]} on the other"


def _compared_results(rows: Iterable[ComparedCase]) -> list[CaseResult]:
    """Both sides of each row that has a ratio."""
    results = []
    for row in rows:
        judged = row.judged
        if judged.ratio and judged.before and judged.after:
            results.append(CaseResult(row.benchmark, row.params, judged.before))
            results.append(CaseResult(row.benchmark, row.params, judged.after))
    return results


def _cautions(results: Iterable[CaseResult]) -> list[str]:
    """A line for each circumstance that makes times less trustworthy."""
    affected: dict[str, set[tuple[str, Params]]] = defaultdict(set)
    for benchmark, params, cell in results:
        if cell.pairing and cell.pairing.busy:
            affected[_BUSY].add((benchmark, params))
        if cell.reading.details.get("throttled"):
            affected[_THROTTLED].add((benchmark, params))
        if cell.reading.details.get("host_bound"):
            affected[_HOST_BOUND].add((benchmark, params))
    return [caution.format(counted(len(cases), "timing")) for caution, cases in affected.items()]
