"""Numbers and names as a reader sees them."""

from __future__ import annotations

import decimal
import statistics

from kernelwatch.measure import libraries
from kernelwatch.measure.record import UNCHECKED
from kernelwatch.results import axes
from kernelwatch.results.points import Cell, plain


def quantity(value: float, unit: str) -> str:
    scales = {
        "seconds": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
        "bytes": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")],
    }.get(unit, [(1, "")])
    rounded = float(f"{value:.3g}")
    scale, suffix = next((pair for pair in scales if rounded >= pair[0]), scales[-1])
    return f"{rounded / scale:g} {suffix}".strip()


def shown(cell: Cell, unit: str) -> str:
    """The measured value, with "~" under the noise floor, or the outcome."""
    if cell.value is None or cell.reading.value is None:
        return cell.reading.outcome.value
    under = "~" * (cell.reading.value < cell.value)
    return under + quantity(cell.reading.value, unit) + " (one sample)" * cell.one_sample


def ratio(value: float) -> str:
    return (
        f"{value:.2f}"
        if 0.1 <= value < 99.995
        else f"{value:.3g}"
        if value < 1
        else digits(value, 3, "")
    )


def digits(value: float, count: int, separator: str = ",") -> str:
    """Rounded to so many, and written out however large it is."""
    return f"{float(f'{value:.{count}g}'):{separator}.15g}"


def case_label(benchmark: str, params: tuple[str, ...]) -> str:
    return " ".join([benchmark.replace(".track_", " "), *plain(params)])


def times(factor: float) -> str:
    """A tie, such as 9/8, is rounded up, as the site's scripts do."""
    rounding = decimal.Context(3 if 1 <= factor < 1.5 else 2, decimal.ROUND_HALF_UP)
    rounded = float(rounding.create_decimal(factor))
    return f"{rounded:.2f}×" if factor < 1.5 else f"{digits(rounded, 2)}×"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def rate(value: float | None, limit: str) -> str:
    if value is None:
        return "unknown"
    return f"{digits(value / 1e9, 3)} {'GB/s' if limit == 'bandwidth' else 'GFLOP/s'}"


def duration(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"


def how_taken(cell: Cell) -> list[str]:
    """What a reader should know beside a number."""
    notes = []
    if pairing := cell.pairing:
        low, high = (f"{end:.3g}" for end in pairing.interval)
        against = f"{pairing.ratio:.3g}× the baseline ({low} to {high}), " * bool(pairing.baselines)
        raw = quantity(statistics.median(cell.values), "seconds")
        notes.append(f"{against}{counted(pairing.rounds, 'round')}; raw {raw}")
        if pairing.busy:
            notes.append("the machine was busy")
    if failure := cell.failed_too:
        notes.append(f"a later try failed ({failure.outcome.value}: {failure.reason})")
    flags = {
        "host_bound": "bound by the host",
        "throttled": "the GPU was throttled",
        UNCHECKED: "result unchecked",
    }
    return notes + [text for key, text in flags.items() if cell.reading.details.get(key)]


def point_noun(axis: str) -> str:
    if axis == axes.MAIN:
        return "commit"
    if axis == axes.RELEASES:
        return "torch release"
    return f"{libraries.library_by_distribution(axis).label} release"
