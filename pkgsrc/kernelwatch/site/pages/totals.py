"""How the pages of the benchmarks and of the data open: with how much there is."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from kernelwatch.reporting.sentences import changes
from kernelwatch.reporting.text import counted
from kernelwatch.site.blocks import Bar, BarChart
from kernelwatch.site.histories import Site


@dataclass(frozen=True)
class Totals:
    headline: str
    chart: BarChart | None


def of_operations(site: Site) -> Totals:
    library_by_operation = {}
    for one in site.series:
        words = changes.case_words(one)
        library_by_operation[words.operation] = words.library or site.project
    changed = {changes.case_words(step.series).operation for step in site.steps}
    totals = Counter(library_by_operation.values())
    moved = Counter(library_by_operation[operation] for operation in changed)
    bars = [
        Bar(library, count, f"({moved[library]} changed)", text=f"{count:,}")
        for library, count in totals.items()
    ]
    verb = "has" if len(changed) == 1 else "have"
    measured = counted(totals.total(), "operation")
    headline = f"Of {measured} measured, {len(changed):,} {verb} changed in speed, memory or result"
    detail = "tunedops is kernelwatch's own library of kernels" if "tunedops" in totals else ""
    chart = BarChart("Operations by library", "", bars, detail)
    return Totals(headline, chart if len(bars) > 1 else None)


def of_measurements(site: Site) -> Totals:
    sizes: Counter[str] = Counter()
    for history in site.histories:
        sizes[history.label] += history.size
    bars = [Bar(label, size, text=f"{size:,}") for label, size in sizes.items()]
    measurements, machines = counted(sizes.total(), "measurement"), counted(len(sizes), "machine")
    chart = BarChart("Measurements by machine", "", bars) if len(bars) > 1 else None
    return Totals(f"Download all {measurements}, from {machines}", chart)
