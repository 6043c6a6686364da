"""The lines that end `asv compare` and `asv run`. Each summary is meant to fit one screen."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kernelwatch.analysis.judge import ComparedCase, Judgement
from kernelwatch.analysis.workarounds import ways_round
from kernelwatch.measure import metrics
from kernelwatch.measure.metrics import metric_of
from kernelwatch.measure.record import NO_CUDA, Outcome
from kernelwatch.reporting import names, remedies
from kernelwatch.reporting.text import counted, percent, readable_reason, shown, times
from kernelwatch.results.points import Cell, Params, is_minor, plain, suite_of
from kernelwatch.results.quantities import Quantity
from kernelwatch.results.verdicts import Verdict

# How many operations are listed for each kind of change.
_MOST_LISTED = {
    (Verdict.SLOWER, Quantity.TIME): 5,
    (Verdict.SLOWER, Quantity.MEMORY): 2,
    (Verdict.SLOWER, Quantity.ERROR): 1,
    (Verdict.SLOWER, Quantity.OTHER): 2,
    (Verdict.FASTER, Quantity.TIME): 2,
    (Verdict.FASTER, Quantity.MEMORY): 1,
    (Verdict.FASTER, Quantity.OTHER): 1,
}
_MOST_FAILURES = 2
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

_ParamNames = Mapping[str, Sequence[str]]  # by benchmark


class CaseResult(NamedTuple):
    """One metric of one case, at one release or commit."""

    benchmark: str
    params: Params
    cell: Cell


def comparison_summary(
    rows: Sequence[ComparedCase], param_names: _ParamNames, title: str
) -> list[str]:
    """The counts, then what broke and what changed most, then how far the rest can be trusted."""
    lines = [f"{title}: {_tally(rows)}."]
    lines += _section("No longer working", _new_failures(rows, param_names))
    lines += _section(
        "Largest changes for the worse", _largest_changes(rows, Verdict.SLOWER, param_names)
    )
    lines += _section(
        "Largest changes for the better", _largest_changes(rows, Verdict.FASTER, param_names)
    )
    if not_compared := _not_compared(rows):
        lines.append(not_compared)
    lines += _cautions(_compared_results(rows))
    if precision := noise_sentence(row.judged for row in rows if _is_main_time(row)):
        lines.append(precision)
    return lines


def other_machines_summary(
    rows: Sequence[ComparedCase],
    others: Mapping[str, Sequence[ComparedCase]],
    param_names: _ParamNames,
) -> list[str]:
    """A slowdown can belong to one kind of CPU, and the reader's may be of that kind."""

    def operation(row: ComparedCase) -> str:
        return _operation_and_parameters(row, param_names)[0]

    slower_here = {operation(row) for row in _slowdowns(rows)}
    machine_of_largest, largest = "", None
    for machine, its_rows in others.items():
        for row in _slowdowns(its_rows):
            is_larger = largest is None or _factor(row) > _factor(largest)
            if is_larger and operation(row) not in slower_here:
                machine_of_largest, largest = machine, row
    if largest is None:
        return []
    return [
        f"On another machine, {operation(largest)} is {times(_factor(largest))} slower, which this"
        f" one does not show. That is {machine_of_largest}."
    ]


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
        sentence += f", and of {noisiest} or more in the noisiest tenth of the cases"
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


def _is_main_time(row: ComparedCase) -> bool:
    return row.unit == "seconds" and not is_minor(row.benchmark)


def _slowdowns(rows: Iterable[ComparedCase]) -> list[ComparedCase]:
    return [row for row in rows if _is_main_time(row) and row.judged.verdict is Verdict.SLOWER]


def _factor(row: ComparedCase) -> float:
    """By which it changed, in either direction. Without a ratio, it counts as the largest."""
    ratio = row.judged.ratio
    return max(ratio, 1 / ratio) if ratio else math.inf


def _operation_and_parameters(row: ComparedCase, param_names: _ParamNames) -> tuple[str, str]:
    return names.topic_and_rest(row.benchmark, param_names.get(row.benchmark, ()), row.params)


def _tally(rows: Sequence[ComparedCase]) -> str:
    counts = Counter(row.judged.verdict for row in rows)
    parts = []
    for verdict, word in _TALLY_WORDS.items():
        if counts[verdict] or verdict in (Verdict.SLOWER, Verdict.FASTER):
            parts.append(f"{counts[verdict]:,} {word}")
    return ", ".join(parts)


def _new_failures(rows: Sequence[ComparedCase], param_names: _ParamNames) -> list[str]:
    """A line for each reason. Wrong results come first, since nothing else warns of them."""
    by_reason: dict[tuple[Outcome, str], list[ComparedCase]] = defaultdict(list)
    for row in rows:
        if row.judged.verdict is Verdict.BROKEN and row.judged.after:
            reading = row.judged.after.reading
            by_reason[reading.outcome, reading.reason].append(row)
    lines = []
    for outcome, reason in sorted(by_reason, key=lambda key: key[0] is not Outcome.WRONG):
        broken = by_reason[outcome, reason]
        # Where an import fails, that is the news, and the other cases only follow.
        broken.sort(key=lambda row: "Import" not in row.benchmark)
        operations = [_operation_and_parameters(row, param_names)[0] for row in broken]
        first, *others = dict.fromkeys(operations)
        line = f"{outcome.value}: {first}"
        if others:
            line += f", and {counted(len(others), 'more operation')}"
        lines.append(f"{line} ({readable_reason(reason)})")
    if len(lines) <= _MOST_FAILURES:
        return lines
    more = counted(len(lines) - _MOST_FAILURES, "more kind")
    return [*lines[:_MOST_FAILURES], f"and {more} of failure, marked with ! in the table"]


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
        more = f", and {counted(len(others), 'more case')}" if others else ""
        lines.append(f"{reason} ({first}{more})")
    return lines


def _case_name(result: CaseResult) -> str:
    """Without a built-in metric: a case that fails takes all of those with it."""
    is_built_in = bool(metric_of(result.benchmark).unit)
    name = suite_of(result.benchmark) if is_built_in else result.benchmark
    return " ".join([name, *plain(result.params)])


def _largest_changes(
    rows: Sequence[ComparedCase], verdict: Verdict, param_names: _ParamNames
) -> list[str]:
    """One case of each operation, with a workaround if one was measured."""
    changed = [row for row in rows if row.judged.verdict is verdict]
    changed.sort(key=lambda row: (is_minor(row.benchmark), -_factor(row)))
    cells_after = {(row.benchmark, row.params): row.judged.after for row in rows}

    def cell_after(benchmark: str, params: Params) -> Cell | None:
        return cells_after.get((benchmark, params))

    lines = []
    for quantity in Quantity:
        by_operation: dict[str, list[ComparedCase]] = defaultdict(list)
        for row in changed:
            if Quantity.from_unit(row.unit) is quantity:
                operation, _ = _operation_and_parameters(row, param_names)
                by_operation[operation].append(row)
        most = _MOST_LISTED.get((verdict, quantity), 0)
        for largest, *others in list(by_operation.values())[:most]:
            line = _change_line(largest, param_names)
            if others:
                line += f", and {len(others)} more of its measurements"
            lines.append(line)
            way = ways_round.best_way_round(largest.benchmark, largest.params, cell_after)
            if way and verdict.is_worse:
                lines.append(f"  {remedies.advice(way, largest.unit)}")
    return lines


def _change_line(row: ComparedCase, param_names: _ParamNames) -> str:
    """Such as "2× slower: x[index] (time, size small: 1 ms → 2 ms)"."""
    judged = row.judged
    if judged.reason:
        change = judged.reason
    elif judged.ratio:
        change = f"{times(_factor(row))} {judged.verdict.word(row.unit)}"
    else:
        change = judged.verdict.word(row.unit)
    operation, parameters = _operation_and_parameters(row, param_names)
    measured = metric_of(row.benchmark).label
    if parameters:
        measured += f", {parameters}"
    values = " → ".join(shown(cell, row.unit) for cell in (judged.before, judged.after) if cell)
    return f"{change}: {operation} ({measured}: {values})"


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
