"""The lines that end `asv compare` and `asv run`."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kernelwatch.analysis import ways_round
from kernelwatch.analysis.judge import Judgement, Row
from kernelwatch.measure.record import NO_CUDA, Outcome
from kernelwatch.reporting import names, remedies
from kernelwatch.reporting.text import counted, listed, shown, times
from kernelwatch.results.points import Cell, Params, is_minor, plain
from kernelwatch.results.quantities import Quantity
from kernelwatch.results.verdicts import Verdict

# Lines for each kind of change, so that a summary fits a screen.
_LINES = {
    (Verdict.SLOWER, Quantity.TIME): 5,
    (Verdict.SLOWER, Quantity.MEMORY): 2,
    (Verdict.SLOWER, Quantity.ERROR): 1,
    (Verdict.SLOWER, Quantity.OTHER): 2,
    (Verdict.FASTER, Quantity.TIME): 2,
    (Verdict.FASTER, Quantity.MEMORY): 1,
    (Verdict.FASTER, Quantity.OTHER): 1,
}
_MOST_CAUSES = 2
_UNMARKED = (Verdict.SAME, Verdict.INCONCLUSIVE)
_BUSY = "taken on a busy machine, even after retries; stop the other work and repeat the run"
_THROTTLED = "taken while the GPU was throttled; `nvidia-smi --lock-gpu-clocks` steadies it"
_HOST_BOUND = "bound by the host: the GPU is idle for most of it, as `device_time` shows"

Result = tuple[str, Params, Cell]


def comparison_summary(
    rows: Sequence[Row], param_names: Mapping[str, Sequence[str]], title: str
) -> list[str]:
    counts = Counter(row.judged.verdict for row in rows)
    words = {Verdict.SLOWER: "worse", Verdict.FASTER: "better", Verdict.FIXED: "newly working"}
    order = [Verdict.BROKEN, Verdict.SLOWER, Verdict.FASTER, Verdict.FIXED, *_UNMARKED]
    always = (Verdict.SLOWER, Verdict.FASTER)
    tally = [f"{counts[v]:,} {words.get(v, v)}" for v in order if counts[v] or v in always]
    broken = [
        (row.benchmark, row.params, row.judged.after)
        for row in rows
        if row.judged.verdict is Verdict.BROKEN and row.judged.after
    ]
    causes = sorted(_by_cause(broken), key=lambda text: not text.startswith(Outcome.WRONG.value))
    more = [f"and {counted(len(causes) - _MOST_CAUSES, 'more cause')}"] * (
        len(causes) > _MOST_CAUSES
    )
    sections = {
        "Broke": causes[:_MOST_CAUSES] + more,
        "Largest changes for the worse": _largest(rows, Verdict.SLOWER, param_names),
        "Largest changes for the better": _largest(rows, Verdict.FASTER, param_names),
    }
    lines = [f"{title}: {', '.join(tally)}."]
    for heading, found in sections.items():
        if section := [f"  {line}" for line in found]:
            lines += [f"{heading}:", *section]
    apart = Counter(_why(r.judged) for r in rows if r.judged.verdict is Verdict.NOT_COMPARABLE)
    if apart:
        reasons = "; ".join(f"{why} ({count:,})" for why, count in apart.most_common(4))
        reasons += "; and others" * (len(apart) > 4)
        lines.append(f"{apart.total():,} not comparable: {reasons}.")
    cells = [
        (row.benchmark, row.params, cell)
        for row in rows
        for cell in (row.judged.before, row.judged.after)
        if cell and row.judged.ratio
    ]
    steady = [row.judged for row in rows if row.unit == "seconds" and not is_minor(row.benchmark)]
    return [*lines, *_cautions(cells), *filter(None, [sensitivity(steady)])]


def other_machines_summary(
    rows: Sequence[Row],
    others: Mapping[str, Sequence[Row]],
    param_names: Mapping[str, Sequence[str]],
) -> list[str]:
    """A slowdown can belong to one kind of CPU, and the reader's may be of that kind."""

    def topic(row: Row) -> str:
        return names.topic_and_rest(row.benchmark, param_names.get(row.benchmark, ()), row.params)[
            0
        ]

    def slower(found: Sequence[Row]) -> Iterator[Row]:
        steady = (row for row in found if row.unit == "seconds" and not is_minor(row.benchmark))
        return (row for row in steady if row.judged.verdict is Verdict.SLOWER)

    known = set(map(topic, slower(rows)))
    news = [
        (row, name) for name in others for row in slower(others[name]) if topic(row) not in known
    ]
    if not news:
        return []
    row, machine = max(news, key=lambda one: _size(one[0]))
    found = f"{times(_size(row))} in {topic(row)}, on {machine}"
    return [f"The largest slowdown that only another machine shows: {found}."]


def sensitivity(judged: Iterable[Judgement]) -> str:
    """Of times."""
    reaches = sorted(one.reach for one in judged if one.verdict in _UNMARKED and one.interval)
    if not reaches:
        return ""
    half, most = (reaches[int(share * (len(reaches) - 1) + 0.5)] for share in (0.5, 0.9))
    return (
        f"Of the times with no change found, half are known to within {times(half)}, and nine in"
        f" ten to within {times(most)}."
    )


def run_summary(name: str, results: Sequence[Result]) -> list[str]:
    numbers = [result for result in results if result[2].reading.outcome is Outcome.OK]
    skipped = [result for result in results if result[2].reading.outcome.skipped]
    failed = [r for r in results if r[2].value is None and not r[2].reading.outcome.skipped]
    ends = [cell.pairing.interval for *_, cell in numbers if cell.pairing]
    line = f"{name}: {counted(len(numbers), 'number')}"
    if ends:
        typical = math.sqrt(statistics.median(high / low for low, high in ends))
        line += f", with {counted(len(ends), 'paired time')} (typically within {times(typical)})"
    lines = [f"{line}; {len(failed)} failed and {len(skipped)} skipped."]
    return lines + [
        f"  {text}" for text in (*_by_cause(failed), *_by_cause(skipped), *_cautions(numbers))
    ]


def _size(row: Row) -> float:
    ratio = row.judged.ratio
    return max(ratio, 1 / ratio) if ratio else math.inf


def _largest(
    rows: Sequence[Row], verdict: Verdict, param_names: Mapping[str, Sequence[str]]
) -> Iterator[str]:
    """The largest of each operation."""
    groups: dict[tuple[Quantity, str], list[tuple[Row, str]]] = defaultdict(list)
    later = {(row.benchmark, row.params): row.judged.after for row in rows}
    chosen = (row for row in rows if row.judged.verdict is verdict)
    for row in sorted(chosen, key=lambda row: (is_minor(row.benchmark), -_size(row))):
        named = param_names.get(row.benchmark, ())
        topic, rest = names.topic_and_rest(row.benchmark, named, row.params)
        groups[Quantity.from_unit(row.unit), topic].append((row, rest))
    for quantity in Quantity:
        found = [(topic, group) for (kind, topic), group in groups.items() if kind is quantity]
        for topic, ((row, rest), *others) in found[: _LINES.get((verdict, quantity), 0)]:
            size = f"{times(_size(row))} " * bool(row.judged.ratio)
            cells = filter(None, (row.judged.before, row.judged.after))
            values = " → ".join(shown(cell, row.unit) for cell in cells)
            where = ", ".join(filter(None, [names.metric(row.benchmark), rest]))
            more = f", and {len(others)} more" if others else ""
            change = row.judged.reason or f"{size}{verdict.word(row.unit)}"
            yield f"{change}: {topic} ({where}: {values}){more}"
            way = ways_round.best_way_round(
                row.benchmark, row.params, lambda *case: later.get(case)
            )
            if way and verdict.is_worse:
                yield f"  {remedies.advice(way, row.unit)}"


def _by_cause(results: Iterable[Result]) -> Iterator[str]:
    """A case that fails takes several metrics with it, and one cause often fails many cases."""
    causes: dict[str, dict[str, None]] = defaultdict(dict)
    for benchmark, params, cell in results:
        case = " ".join([benchmark.rpartition(".")[0] if params else benchmark, *plain(params)])
        causes[f"{cell.reading.outcome.value}: {cell.reading.reason}"][case] = None
    for cause, (first, *others) in causes.items():
        yield f"{cause} ({first}{f', and {len(others)} more' if others else ''})"


def _why(judged: Judgement) -> str:
    if not judged.before or not judged.after:
        return "run at one point only"
    if judged.after.reading.reason == NO_CUDA:
        return NO_CUDA
    gaps = {c.reading.outcome.value for c in (judged.before, judged.after) if c.value is None}
    return listed(sorted(gaps)) if gaps and ": " in judged.reason else judged.reason


def _cautions(results: Iterable[Result]) -> Iterator[str]:
    found: dict[str, set[tuple[str, Params]]] = defaultdict(set)
    for benchmark, params, cell in results:
        for text, holds in (
            (_BUSY, cell.pairing and cell.pairing.busy),
            (_THROTTLED, cell.reading.details.get("throttled")),
            (_HOST_BOUND, cell.reading.details.get("host_bound")),
        ):
            if holds:
                found[text].add((benchmark, params))
    for text, cases in found.items():
        yield f"{counted(len(cases), 'time')} {text}."
