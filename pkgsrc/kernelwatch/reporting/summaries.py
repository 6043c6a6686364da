"""The lines that end `asv compare` and `asv run`."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from kernelwatch.analysis.comparisons import Row
from kernelwatch.measure.record import NO_CUDA, Outcome, Reading
from kernelwatch.reporting.text import case_label, counted, quantity, times
from kernelwatch.results import pairings
from kernelwatch.results.points import Params, is_unobtainable, plain
from kernelwatch.results.quantities import Quantity

_LARGEST = 5  # changes, each way
_WORDS = {
    Quantity.TIME: ("slower", "faster"),
    Quantity.MEMORY: ("more memory", "less memory"),
    Quantity.ERROR: ("the error", "less error"),
    Quantity.OTHER: ("higher", "lower"),
}
_BUSY = "taken on a busy machine, even after retries; stop the other work and repeat the run"
_THROTTLED = "taken while the GPU was throttled; `nvidia-smi --lock-gpu-clocks` steadies it"
_HOST_BOUND = "bound by the host: the GPU is idle for most of it, as `device_time` shows"

Result = tuple[str, Params, Reading]


def of_comparison(
    rows: Sequence[Row], marked: Sequence[Row], names: tuple[str, str], factor: float
) -> list[str]:
    """`marked` are the rows whose numbers asv has marked as changed."""
    compared = [row for row in rows if row.numbers and not row.obstacle]
    worse = [row for row in marked if _ratio(row) > 1]
    better = [row for row in marked if _ratio(row) <= 1]
    lines = [
        f"{names[0]} → {names[1]}: {len(compared):,} compared,"
        f" {len(worse)} worse, {len(better)} better."
    ]
    broken = [
        (row.benchmark, row.params, row.after.reading)
        for row in rows
        if row.same_version and row.before and row.before.value is not None
        if row.after and row.after.value is None and not is_unobtainable(row.benchmark, row.after)
    ]
    apart = Counter(filter(None, (_why_apart(row, names) for row in rows)))
    readings = [(r.benchmark, r.params, c.reading) for r in compared for c in r.numbers or ()]
    sections = {
        "Largest changes for the worse": _largest(worse),
        "Largest changes for the better": _largest(better),
        "Broke": _by_cause(broken),
        "Not compared": [f"{count:,}: {why}" for why, count in apart.most_common()],
        "Take care": _cautions(readings),
    }
    for title, found in sections.items():
        if section := [f"  {line}" for line in found]:
            lines += [f"{title}:", *section]
    if any(row.obstacle and row.is_listed for row in rows):
        lines.append(
            "Rows marked x support no verdict. `asv run` on both points pairs them afresh."
        )
    return lines + list(_sensitivity(compared, factor))


def of_run(name: str, results: Sequence[Result]) -> list[str]:
    numbers = [result for result in results if result[2].outcome is Outcome.OK]
    failed = [r for r in results if r[2].outcome is not Outcome.OK and not r[2].outcome.skipped]
    skipped = [result for result in results if result[2].outcome.skipped]
    bands = [pairing.band for *_, reading in numbers if (pairing := pairings.of(reading))]
    line = f"{name}: {counted(len(numbers), 'number')}"
    if bands:
        line += f", with {counted(len(bands), 'paired time')}"
        line += f" (typically ±{math.sqrt(statistics.median(bands)) - 1:.1%})"
    lines = [f"{line}; {len(failed)} failed and {len(skipped)} skipped."]
    return lines + [
        f"  {text}" for text in (*_by_cause(failed), *_by_cause(skipped), *_cautions(numbers))
    ]


def _ratio(row: Row) -> float:
    old, new = (cell.value or 0 for cell in row.numbers or ())
    return new / old if old > 0 and new > 0 else math.inf if new > old else 0


def _largest(rows: Sequence[Row]) -> Iterator[str]:
    """The largest of each class and metric. Unpaired times, first calls and errors come last."""

    def size(row: Row) -> float:
        ratio = _ratio(row)
        return max(ratio, 1 / ratio) if ratio else math.inf

    groups: dict[str, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (_says_little(row), -size(row))):
        groups[row.benchmark].append(row)
    for row, *others in list(groups.values())[:_LARGEST]:
        word = _WORDS[Quantity.of(row.unit)][_ratio(row) <= 1]
        change = f"{times(size(row))} {word}" if size(row) < math.inf else "changed"
        values = " → ".join(quantity(cell.value or 0, row.unit) for cell in row.numbers or ())
        if _is_unpaired(row):
            values += ", unpaired"
        more = f", and {counted(len(others), 'more case')}" if others else ""
        yield f"{change}: {case_label(row.benchmark, row.params)} ({values}){more}"


def _is_unpaired(row: Row) -> bool:
    return row.unit == "seconds" and not (row.after and row.after.pairing)


def _says_little(row: Row) -> tuple[bool, ...]:
    return "error" in row.unit, "first_call" in row.benchmark, _is_unpaired(row)


def _by_cause(results: Iterable[Result]) -> Iterator[str]:
    """A case that fails takes several metrics with it, and one cause often fails many cases."""
    causes: dict[str, dict[str, None]] = defaultdict(dict)
    for benchmark, params, reading in results:
        case = " ".join([benchmark.rpartition(".")[0] if params else benchmark, *plain(params)])
        causes[f"{reading.outcome.value}: {reading.reason}"][case] = None
    for cause, (first, *others) in causes.items():
        yield f"{cause} ({first}{f', and {len(others)} more' if others else ''})"


def _why_apart(row: Row, names: tuple[str, str]) -> str | None:
    if row.is_listed:
        return row.obstacle
    cells = (row.before, row.after)
    if any(cell and cell.reading.reason == NO_CUDA for cell in cells):
        return NO_CUDA
    if row.was_tried:
        return "failed at both"
    for name, cell in zip(names, cells, strict=True):
        if cell is None or cell.reading.outcome.skipped:
            return f"{cell.reading.outcome.value if cell else 'not run'} at {name}"
    return None


def _cautions(results: Iterable[Result]) -> Iterator[str]:
    found: dict[str, set[tuple[str, Params]]] = defaultdict(set)
    for benchmark, params, reading in results:
        pairing = pairings.of(reading)
        for text, holds in (
            (_BUSY, pairing and pairing.busy),
            (_THROTTLED, reading.details.get("throttled")),
            (_HOST_BOUND, reading.details.get("host_bound")),
        ):
            if holds:
                found[text].add((benchmark, params))
    for text, cases in found.items():
        yield f"{counted(len(cases), 'time')} {text}."


def _sensitivity(compared: Sequence[Row], factor: float) -> Iterator[str]:
    timings = [row.numbers for row in compared if row.numbers and row.unit == "seconds"]
    smallest = sorted(
        max(factor, math.sqrt(old.pairing.band * new.pairing.band))
        for old, new in timings
        if old.pairing and new.pairing
    )
    if smallest:
        half, most = (smallest[int(share * (len(smallest) - 1) + 0.5)] for share in (0.5, 0.9))
        yield (
            f"Smallest change in time that it could see: {times(half)} in half of the cases, and"
            f" {times(most)} in nine of ten."
        )
    if unpaired := len(timings) - len(smallest):
        yield (
            f"{counted(unpaired, 'time')} were stored unpaired. On a shared machine those differ by"
            " 2× by chance, so do not rely on their marks; `asv run` on both points pairs them."
        )
    if len(timings) < len(compared):
        yield f"Memory and error repeat closely, and are marked from {times(factor)}."
