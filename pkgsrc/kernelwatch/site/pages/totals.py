"""How the pages of the benchmarks and of the data open: with how much there is."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from kernelwatch.reporting.sentences import changes
from kernelwatch.reporting.text import counted
from kernelwatch.site.blocks import Bar, BarChart, Tone
from kernelwatch.site.histories import Site

_MOST_KINDS_DRAWN = 7


@dataclass(frozen=True)
class Totals:
    headline: str
    chart: BarChart | None


def of_operations(site: Site) -> Totals:
    changed = dict.fromkeys(
        (changes.case_words(step.series).operation, changes.kind_of(step)) for step in site.steps
    )
    bars = []
    for kind, count in Counter(kind for _, kind in changed).most_common(_MOST_KINDS_DRAWN):
        tone = Tone.WORSE if kind.is_worse else Tone.BETTER
        bars.append(Bar(kind.value, count, text=f"{count:,}", tone=tone))
    count = len({operation for operation, _ in changed})
    verb = "has" if count == 1 else "have"
    measured = counted(len(site.library_by_operation), "operation")
    headline = f"Of {measured} measured, {count:,} {verb} changed in speed, memory or result"
    detail = "The commonest changes. One operation can have had several."
    chart = BarChart("Operations, by how they changed", "", bars, detail, higher_is_better=True)
    return Totals(headline, chart if len(bars) > 1 else None)


def of_measurements(site: Site) -> Totals:
    sizes: Counter[str] = Counter()
    for history in site.histories:
        sizes[history.label] += history.size
    bars = [Bar(label, size, text=f"{size:,}") for label, size in sizes.items()]
    measurements, machines = counted(sizes.total(), "measurement"), counted(len(sizes), "machine")
    chart = BarChart("Measurements by machine", "", bars, higher_is_better=True)
    return Totals(f"Download all {measurements}, from {machines}", chart if len(bars) > 1 else None)
