"""The lines that end `asv compare` and `asv run`. Each summary is meant to fit one screen."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kernelwatch.analysis.compatibility_table import CompatibilityTable
from kernelwatch.analysis.fits.screened import belongs_to_a_screen
from kernelwatch.analysis.judge import ComparedCase, Judgement
from kernelwatch.measure import metrics
from kernelwatch.measure.metrics import metric_of
from kernelwatch.measure.record import NO_CUDA, Outcome
from kernelwatch.reporting import names
from kernelwatch.reporting.grouping import shortlists, upgrades
from kernelwatch.reporting.grouping.upgrades import ParamNames, QuietLibrary, UpgradeChange
from kernelwatch.reporting.sentences import behaviours, changes
from kernelwatch.reporting.text import counted, listed, percent, readable_reason, shown
from kernelwatch.results.points import Cell, Params, is_main_time, plain, suite_of
from kernelwatch.results.quantities import SCREENED_STEP, Thresholds
from kernelwatch.results.verdicts import Verdict

_MOST_LINES = 20  # `asv compare` adds up to four, on other packages and other machines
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
    ending = [
        *_better_lines(answer.better),
        *_library_lines(answer.quiet_libraries),
        *_lines_on_measurements(rows),
    ]
    worse = _worse_lines(answer.worse, room=_MOST_LINES - 1 - len(ending))
    return [f"{title}: {_verdict(answer, rows)}.", *worse, *ending]


def _lines_on_measurements(rows: Sequence[ComparedCase]) -> list[str]:
    others = [row for row in rows if not upgrades.shows_nothing_in_a_screen(row)]
    tally = f"Measurements: {_tally(others)}."
    if screened := len(rows) - len(others):
        tally += (
            f" Another {counted(screened, 'timing')} could show only changes of"
            f" {SCREENED_STEP}× or more, and showed none."
        )
    noise = noise_sentence(row.judged for row in _main_times(others))
    lines = [tally, _not_compared(rows), *_cautions(_compared_results(rows)), noise]
    return [line for line in lines if line]


def _verdict(answer: upgrades.UpgradeAnswer, rows: Sequence[ComparedCase]) -> str:
    if all(row.judged.verdict is Verdict.NOT_COMPARABLE for row in rows):
        return "nothing could be compared"
    if not answer.worse:
        return "nothing was found to be worse"
    return f"{counted(len(answer.worse), 'change')} for the worse"


def _worse_lines(worse: Sequence[UpgradeChange], room: int) -> list[str]:
    """As many changes as fit into so many lines, and at least one."""
    contenders = [shortlists.Contender(change.kind, change.steps[0].series) for change in worse]
    for places in range(shortlists.MOST_PLACES, 0, -1):
        lines = []
        for heading, positions in shortlists.positions_by_heading(contenders, places).items():
            told = [line for position in positions for line in _change_lines(worse[position])]
            lines += [f"{heading}:", *_indented(told)]
        if len(worse) > places:
            lines.append(
                f"The table marks the other {len(worse) - places:,} with + or !, and"
                " `kernelwatch regressions` explains them."
            )
        if len(lines) <= room:
            break
    return lines


def _better_lines(better: Sequence[UpgradeChange]) -> list[str]:
    if not better:
        return []
    line = f"Better: {_change_lines(better[0])[0]}"
    if len(better) > 1:
        line += f" The table marks {len(better) - 1:,} more with - or *."
    return [line]


def _change_lines(change: UpgradeChange) -> list[str]:
    """The change, and then what to do about it, or else what its numbers cannot tell."""
    lead = change.steps[0]
    line, detail = change.sentence, change.advice
    judged, unit = lead.judged, lead.series.unit
    if None in judged.values or behaviours.applies_to(unit):
        detail = change.advice or change.cause
    elif judged.before and judged.after:
        line += f" ({shown(judged.before, unit)} → {shown(judged.after, unit)})"
    return [f"{line}.", f"  {detail}"] if detail else [f"{line}."]


def _library_lines(quiet: Sequence[QuietLibrary]) -> list[str]:
    """One for each device."""
    by_device: dict[str, list[QuietLibrary]] = defaultdict(list)
    for one in quiet:
        by_device[one.device].append(one)
    return [_what_is_known(libraries, device) for device, libraries in by_device.items()]


def _what_is_known(quiet: Sequence[QuietLibrary], device: str) -> str:
    where = f" on {names.device(device)}" if device else ""
    compared = [one for one in quiet if one.was_compared]
    sentences = []
    if compared:
        libraries = listed([one.library for one in compared])
        sentences.append(f"Nothing was found to be worse{where} in {libraries}.")
    hidden = [
        f"{percent(one.hidden_slowdown - 1)} in {one.library}"
        for one in compared
        if one.hidden_slowdown and one.hidden_slowdown > 1 + Thresholds.time
    ]
    if hidden:
        sentences.append(f"A slowdown of about {listed(hidden)} could have been missed.")
    if untimed := [one.library for one in compared if not one.hidden_slowdown]:
        sentences.append(f"Too little is known of the time of {listed(untimed)} to tell.")
    if others := [one.library for one in quiet if not one.was_compared]:
        sentences.append(f"{listed(others)} could not be compared{where}.")
    return " ".join(sentences)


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
    line = " ".join([line, *_precision_sentences([one.cell for one in succeeded])])
    remarks = [*_lines_by_reason(failed), *_lines_by_reason(skipped), *_cautions(succeeded)]
    return [line, *_indented(remarks)]


def _precision_sentences(cells: Sequence[Cell]) -> list[str]:
    sentences = []
    intervals = [
        one.pairing.interval for one in cells if one.pairing and not belongs_to_a_screen(one)
    ]
    if intervals:
        typical = math.sqrt(statistics.median(high / low for low, high in intervals))
        timings = counted(len(intervals), "timing")
        sentences.append(f"Typical uncertainty of the {timings}: ±{percent(typical - 1)}.")
    if screened := len([one for one in cells if one.pairing]) - len(intervals):
        timings = counted(screened, "other timing" if intervals else "timing")
        verb = "was" if screened == 1 else "were"
        sentences.append(f"{timings} {verb} screened for changes of {SCREENED_STEP}× or more.")
    return sentences


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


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
    cases_by_reason: dict[str, dict[tuple[str, Params], str]] = defaultdict(dict)
    for result in without_numbers:
        reading = result.cell.reading
        reason = f"{reading.outcome.value}: {readable_reason(reading.reason)}"
        name = _case_name(result)
        cases_by_reason[reason][name, result.params] = name
    lines = []
    for reason, cases in cases_by_reason.items():
        first, *others = cases.values()
        more = f", and {counted(len(others), 'more benchmark')}" if others else ""
        lines.append(f"{reason} ({first}{more})")
    return lines


def _case_name(result: CaseResult) -> str:
    """Without a built-in metric: a case that fails takes all of those with it."""
    words = names.describe(result.benchmark, (), result.params)
    if words.is_row_of_a_table:
        return f"{words.variant}{words.on_device}"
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
