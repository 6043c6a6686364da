"""The same cases across hardware, and for what each machine costs and draws."""

from __future__ import annotations

from collections import Counter, defaultdict

from kernelwatch.analysis import derived
from kernelwatch.measure import metrics
from kernelwatch.measure.metrics import metric_of
from kernelwatch.project import costs
from kernelwatch.reporting import names
from kernelwatch.reporting.text import digits, rate, times
from kernelwatch.results import provenance_diff
from kernelwatch.results.points import Cell, suite_of
from kernelwatch.results.provenance_diff import Origin
from kernelwatch.site import blocks, links
from kernelwatch.site.blocks import Block, Entry, Page, Section, TableBlock, Text
from kernelwatch.site.histories import Site, Snapshot

_EXAMPLE = """price_unit = "USD/h"

[[machine]]
name = "{}"
price = 0.5
watts = 200"""
_LEAD = f"spmm.Spmm.{metrics.FORWARD_BACKWARD_TIME.method_name}"
_PART_OF_THE_LEAD = f"spmm.Spmm.{metrics.FORWARD_TIME.method_name}"


def build(site: Site) -> Page:
    columns = _columns(site)
    titles = [f"{chr(ord('A') + at)}: {links.snapshot(one)}" for at, one in enumerate(columns)]
    supplied = [site.costs.cost_of(one.history.machine, one.device) for one in columns]
    rows = [
        [
            title,
            one.history.machine,
            one.history.hardware.get("ram", ""),
            f"{cost.price:g} {site.costs.price_unit}" if cost.price else "not given",
            f"{cost.watts:g} W" if cost.watts else "not given",
        ]
        for title, one, cost in zip(titles, columns, supplied, strict=True)
    ]
    found: list[Block] = [
        TableBlock("", ["", "machine", "memory", "price", "power"], rows, prose=True)
    ]
    if columns and not any(cost.price or cost.watts for cost in supplied):
        hint = f"For speed per unit of price and per watt, give yours in {costs.FILE_NAME}:"
        example = Text(hint, _EXAMPLE.format(columns[0].history.machine))
        found.append(Section("Speed for price and power", [example], folded=True))
    known = {machine for machine, _ in site.costs.entries} - {c.history.machine for c in columns}
    found += [
        Text(f"{costs.FILE_NAME} names {name}, which has no results.") for name in sorted(known)
    ]
    for benchmark, definition in sorted(
        site.definitions.items(), key=lambda item: item[0] != _LEAD
    ):
        if definition.unit != "seconds" or not _is_compared(benchmark):
            continue
        table = _table(site, benchmark, columns, titles)
        if table.rows:
            title = f"{suite_of(benchmark)}: {names.metric(benchmark)}"
            found.append(Section(title, [table], folded=benchmark != _LEAD))
    rates = _ceilings(columns, titles)
    if rates.rows:
        found.append(Section("Bandwidth and matmul rates", [rates], folded=True))
    return Page(
        "Machines",
        "Each machine is shown at the point that it shares with the most others. ★ marks the"
        " fastest of those that ran the same software with the same settings of the allocator. In a"
        " row without one, no two did, and the times do not compare the hardware alone.",
        found,
    )


def _is_compared(benchmark: str) -> bool:
    """Whether it times a whole call that is the same work on every device."""
    metric = metric_of(benchmark)
    if metric.is_minor or metric.is_preparation or metric.needs_gpu or metric.is_launching:
        return False
    return benchmark != _PART_OF_THE_LEAD and suite_of(benchmark) != "dtypes.Ceiling"


def _columns(site: Site) -> list[Snapshot]:
    sizes = {}
    for one in site.all_snapshots():
        if numbers := one.numbers(""):
            sizes[one] = len(numbers)
    shared = Counter(one.name for one in sizes)
    best: dict[tuple[str, str], Snapshot] = {}

    def rank(one: Snapshot) -> tuple[int, ...]:
        return not one.history.on_releases, -shared[one.name], -sizes[one]

    for one in sorted(sizes, key=rank):
        best.setdefault((one.history.machine, one.device), one)
    return sorted(best.values(), key=lambda one: (one.device, one.history.machine))


def _table(site: Site, benchmark: str, columns: list[Snapshot], titles: list[str]) -> TableBlock:
    found = [one.cells(benchmark) for one in columns]
    rows: list[list[Entry | str]] = []
    for key in dict.fromkeys(key for cells in found for key in cells):
        numbers = {at: cells[key] for at, cells in enumerate(found) if key in cells}
        numbers = {at: cell for at, cell in numbers.items() if blocks.printed(cell)}
        if len(numbers) < min(2, len(columns)):
            continue
        software = {at: _software(benchmark, key, cell) for at, cell in numbers.items()}
        ranked = _alike(numbers, software, columns) if len(columns) > 1 else list(numbers)
        least = min((blocks.printed(numbers[at]) for at in ranked), default=1)
        rows.append([" ".join(key)])
        for at, one in enumerate(columns):
            entry = blocks.entry(site, one, benchmark, key)
            if at in ranked:
                value = blocks.printed(numbers[at])
                best = value == least
                asides = _for_cost(site, one, value)
                if not best:
                    asides.insert(0, times(value / least))
                entry = Entry(entry.text, entry.link, "; ".join(asides), least / value, best)
            elif at in numbers and ranked:
                is_same = software[at] == software[ranked[0]]
                why = "other allocator settings" if is_same else "other software"
                entry = Entry(entry.text, entry.link, why)
            rows[-1].append(entry)
    return TableBlock("", ["case", *titles], rows)


def _alike(
    cells: dict[int, Cell], software: dict[int, Origin], columns: list[Snapshot]
) -> list[int]:
    """The most columns that ran the same software, with the same allocator settings on a CPU."""
    methods = {at: cell.reading.method for at, cell in cells.items() if columns[at].device == "cpu"}
    groups = defaultdict(list)
    for method in dict.fromkeys(methods.values() or [None]):
        for at in cells:
            if methods.get(at, method) == method:
                groups[*software[at].items(), method].append(at)
    largest = max(groups.values(), key=len)
    return largest if len(largest) > 1 else []


def _software(benchmark: str, key: tuple[str, ...], cell: Cell) -> Origin:
    found = provenance_diff.software(cell.reading.provenance)
    if not names.may_time_numpy(benchmark, tuple(map(repr, key))):
        found.pop("numpy", None)
    return found


def _ceilings(columns: list[Snapshot], titles: list[str]) -> TableBlock:
    measured = []
    for one in columns:
        ceilings = derived.ceilings(one.point)
        measured.append({c.limit: c.measured for c in ceilings if c.device == one.device})
    rows: list[list[Entry | str]] = []
    for limit in dict.fromkeys(limit for rates in measured for limit in rates):
        values = [rates.get(limit) for rates in measured]
        best = max(filter(None, values), default=1.0)
        entries = (
            Entry(rate(value, limit), bar=value / best) if value else Entry("not run", gap=True)
            for value in values
        )
        rows.append([limit, *entries])
    return TableBlock("", ["limit", *titles], rows)


def _for_cost(site: Site, snapshot: Snapshot, seconds: float) -> list[str]:
    cost = site.costs.cost_of(snapshot.history.machine, snapshot.device)
    return [
        f"{digits(1 / seconds / figure, 3)} calls/s per {unit}"
        for figure, unit in ((cost.price, site.costs.price_unit), (cost.watts, "W"))
        if figure
    ]
