"""The sides of a check in the order of their speed, as a sentence and as a table."""

from __future__ import annotations

from collections.abc import Sequence

from tabulate import tabulate

from kernelwatch.reporting import terminal
from kernelwatch.reporting.text import quantity, ratio
from kernelwatch.results.verdicts import RankedSide

_HEADERS = ("side", "time", "peak memory", "ratio", "interval", "")


def sentence(ranking: Sequence[RankedSide]) -> str:
    first = [side.label for side in ranking if side.is_first]
    places = [f"{first[0]} (1.00×)"]
    if len(first) > 1:
        places = [f"{' or '.join(first)} (1.00×, too close to call)"]
    remarks = []
    for side in ranking:
        if side.ratio and not side.is_first:
            places.append(f"{side.label} ({ratio(side.ratio)}×)")
        if side.is_broken:
            remarks.append(f"{side.label} is broken")
        elif side.has_other_results:
            remarks.append(f"{side.label} gives other results")
        elif not side.ratio:
            remarks.append(f"{side.label} has no time")
    return f"Fastest first: {'; '.join([', '.join(places), *remarks])}."


def table(ranking: Sequence[RankedSide]) -> str:
    rows = [[terminal.printable(cell) for cell in _row(side)] for side in ranking]
    return str(tabulate(rows, _HEADERS, "plain", disable_numparse=True))


def _row(side: RankedSide) -> list[str]:
    remark = ""
    if side.is_broken:
        remark = "broken"
    elif side.has_other_results:
        remark = "other results"
    return [
        side.label,
        quantity(side.seconds, "seconds") if side.seconds else "",
        quantity(side.peak_memory, "bytes") if side.peak_memory else "",
        ratio(side.ratio) if side.ratio else "",
        " to ".join(map(ratio, side.interval or ())),
        remark,
    ]
