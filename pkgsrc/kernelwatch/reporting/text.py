"""Formats numbers, units and short phrases, so that the terminal and the site write them alike."""

from __future__ import annotations

import decimal
import re
import statistics

from kernelwatch.measure import libraries
from kernelwatch.measure.metrics import metric_of
from kernelwatch.measure.record import UNCHECKED
from kernelwatch.results import axes
from kernelwatch.results.points import Cell, plain

_SCALES = {  # by unit, the largest first
    "seconds": {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9},
    "bytes": {"GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1},
}
_NOTES = {  # by the detail of a reading that calls for each
    "host_bound": "limited by the CPU, for which the GPU waits",
    "throttled": "the GPU was throttled",
    UNCHECKED: "its result was not checked",
}
_NAMES_IN_LOWER_CASE = {"torch", "tunedops"}
# How stored results say that a result is wrong.
_NUMBER = r"\d[\d.]*(?:e[-+]\d+)?"
_OFF_BY = re.compile(
    rf"off by ({_NUMBER}) overall and ({_NUMBER}) at worst; the limit is ({_NUMBER})"
)


def quantity(value: float, unit: str) -> str:
    """To three digits, such as "1.25 ms" or "403 MB"."""
    rounded = float(f"{value:.3g}")
    if unit not in _SCALES:
        return f"{rounded:g}"
    scales = _SCALES[unit]
    fitting = [suffix for suffix, scale in scales.items() if rounded >= scale]
    suffix = fitting[0] if fitting else list(scales)[-1]
    return f"{rounded / scales[suffix]:g} {suffix}"


def shown(cell: Cell, unit: str) -> str:
    """The measured value, with "~" under the noise floor, or the outcome."""
    if cell.value is None or cell.reading.value is None:
        return cell.reading.outcome.value
    text = quantity(cell.reading.value, unit)
    if cell.reading.value < cell.value:
        text = f"~{text}"
    if cell.one_sample:
        text += " (one sample)"
    return text


def ratio(value: float) -> str:
    """For a table's column: two decimals where those are enough, and else three digits."""
    if value < 0.1:
        return f"{value:.3g}"
    if value < 99.995:
        return f"{value:.2f}"
    return digits(value, 3, separator="")


def digits(value: float, count: int, separator: str = ",") -> str:
    """Rounded to so many, and written out however large it is."""
    rounded = float(f"{value:.{count}g}")
    return f"{rounded:{separator}.15g}"


def case_label(benchmark: str, params: tuple[str, ...]) -> str:
    """Such as "spmm.Spmm forward_time cpu my-graph torch_csr"."""
    suite, _, method_name = benchmark.rpartition(".")
    metric = metric_of(benchmark)
    if suite and method_name == metric.method_name:
        return " ".join([suite, metric.name, *plain(params)])
    return " ".join([benchmark, *plain(params)])


def times(factor: float) -> str:
    """Such as "1.13×" or "17×". A tie, such as 9/8, is rounded up, as the site's scripts do."""
    precision = 3 if 1 <= factor < 1.5 else 2
    rounded = float(decimal.Context(precision, decimal.ROUND_HALF_UP).create_decimal(factor))
    if factor < 1.5:
        return f"{rounded:.2f}×"
    return f"{digits(rounded, 2)}×"


def percent(share: float) -> str:
    """To two digits, such as "37%" or "0.01%"."""
    return f"{digits(100 * share, 2)}%"


def readable_reason(reason: str) -> str:
    """A stored reason for a missing number, with its relative errors as percentages."""

    def in_percent(match: re.Match[str]) -> str:
        overall, worst, limit = map(float, match.groups())
        if overall >= limit:
            return f"{percent(overall)} off, where {percent(limit)} is allowed"
        return f"{percent(worst)} off in its worst element, where {percent(limit)} is allowed"

    return _OFF_BY.sub(in_percent, reason)


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(items: list[str]) -> str:
    """Such as "a, b and c"."""
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def capitalised(phrase: str) -> str:
    """To begin a sentence. Code and names, such as torch.mm or float16, stay as they are."""
    first_word = phrase.partition(" ")[0].rstrip(":,")
    if not first_word.isalpha() or first_word in _NAMES_IN_LOWER_CASE:
        return phrase
    return phrase[0].upper() + phrase[1:]


def full_sentence(phrase: str) -> str:
    """With a capital and a full stop. An empty one stays empty."""
    return f"{capitalised(phrase).rstrip('.')}." if phrase else ""


def rate(value: float | None, limit: str) -> str:
    if value is None:
        return "unknown"
    unit = "GB/s" if limit == "bandwidth" else "GFLOP/s"
    return f"{digits(value / 1e9, 3)} {unit}"


def duration(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"


def how_taken(cell: Cell) -> list[str]:
    """What a reader should know beside a number."""
    notes = []
    if pairing := cell.pairing:
        raw = quantity(statistics.median(cell.values), "seconds")
        note = f"raw median {raw} over {counted(pairing.rounds, 'round')}"
        if pairing.baselines:
            low, high = pairing.interval
            note = f"{pairing.ratio:.3g}× the baseline's time ({low:.3g} to {high:.3g}); {note}"
        notes.append(note)
        if pairing.busy:
            notes.append("the machine was busy")
    if failure := cell.failed_too:
        reason = readable_reason(failure.reason)
        notes.append(f"a later try failed ({failure.outcome.value}: {reason})")
    return notes + [text for key, text in _NOTES.items() if cell.reading.details.get(key)]


def point_noun(axis: str) -> str:
    """What a reader calls one point of this axis."""
    if axis == axes.MAIN:
        return "commit"
    if axis == axes.RELEASES:
        return "torch release"
    return f"{libraries.library_by_distribution(axis).label} release"
