"""Which machine is the fastest, the best for the money, and the best for the watt.

Two machines cannot take turns, so the judge has no verdict on them. They are ranked only where they
ran the same software, and those that lie within the threshold for a time share first place.
"""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from kernelwatch.analysis import derived
from kernelwatch.measure import metrics
from kernelwatch.project import costs
from kernelwatch.reporting import markup, names
from kernelwatch.reporting.text import (
    capitalised,
    counted,
    digits,
    listed,
    quantity,
    rate,
    shown,
    times,
)
from kernelwatch.results import provenance_diff
from kernelwatch.results.points import Cell, Params, suite_of
from kernelwatch.results.provenance_diff import Origin
from kernelwatch.results.quantities import SECONDS, Thresholds
from kernelwatch.site import figures, terms
from kernelwatch.site.blocks import (
    Bar,
    BarChart,
    Block,
    Columns,
    Entry,
    Fold,
    Page,
    Section,
    TableBlock,
    Text,
    Tone,
)
from kernelwatch.site.contests import printed
from kernelwatch.site.histories import Site, Snapshot

_EXAMPLE = """price_unit = "USD/h"

[[machine]]
name = "{}"
price = 0.5
watts = 200"""
_PART_OF_ANOTHER = f"spmm.Spmm.{metrics.FORWARD_TIME.method_name}"
_TERMS = (
    ("A typical call", "A geometric mean, in which each kind of work counts alike."),
    terms.TUNEDOPS,
)

_Times = dict[Snapshot, float]  # in seconds


@dataclass(frozen=True)
class Race:
    """One benchmark on the machines that have tried it."""

    benchmark: str
    params: Params  # on one of them
    cells: dict[Snapshot, Cell]
    times: _Times  # of the machines that can be ranked against each other
    unranked: dict[Snapshot, str]  # why not, of the others that have a number


@dataclass(frozen=True)
class _Merit:
    """Calls a second, for each unit of what a machine costs or draws."""

    title: str
    unit: str
    spent: dict[Snapshot, float]  # of the machines for which it is known

    def rates(self, found: _Times) -> dict[Snapshot, float]:
        return {one: 1 / found[one] / self.spent[one] for one in found if one in self.spent}

    def leaders(self, found: _Times) -> list[Snapshot]:
        """A machine that has no rival leads nothing."""
        rates = self.rates(found)
        if len(rates) < 2:
            return []
        least = max(rates.values()) / Thresholds().factor(SECONDS)
        return [one for one in rates if rates[one] >= least]

    def text(self, calls: float) -> str:
        return f"{digits(calls, 3)} calls/s per {self.unit}"


@dataclass(frozen=True)
class _Merits:
    speed: _Merit
    for_cost: list[_Merit]  # those that any machine has a figure for

    @property
    def every(self) -> list[_Merit]:
        return [self.speed, *self.for_cost]


def build(site: Site) -> Page:
    machines = compared_machines(site)
    sections = [figures.nothing_measured("No machine has any result yet", "asv run HEAD")]
    if machines:
        found, merits = races(site, machines), _merits(site, machines)
        shared = _shared_races(found)
        sections = [
            _ranking(machines, shared, merits),
            _descriptions(site, machines, shared, merits),
            _every_benchmark(site, machines, found, merits),
        ]
    return Page("Machines", "the same benchmarks on different hardware", sections, _TERMS)


def _merits(site: Site, machines: list[Snapshot]) -> _Merits:
    given = {one: site.costs.cost_of(one.history.machine, one.device) for one in machines}
    prices = {one: cost.price for one, cost in given.items() if cost.price}
    watts = {one: cost.watts for one, cost in given.items() if cost.watts}
    for_cost = [
        _Merit("the best for the money", site.costs.price_unit, prices),
        _Merit("the best for the watt", "W", watts),
    ]
    speed = _Merit("the fastest", "machine", dict.fromkeys(machines, 1))
    return _Merits(speed, [merit for merit in for_cost if merit.spent])


def _name(machine: Snapshot) -> str:
    return figures.hardware(machine.history, machine.device)


def _short_name(machine: Snapshot) -> str:
    """Equal cards on different hosts have the same."""
    history = machine.history
    if history.label != history.machine:
        return names.processor(machine.device, history.hardware).replace(", ", " with ")
    if history.hardware.get("gpu", "none") == "none":
        return history.machine
    return f"{names.device(machine.device)} of {history.machine}"


# What can be compared.


def compared_machines(site: Site) -> list[Snapshot]:
    """Each machine's devices, at the release or commit that they share with the most others."""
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


def races(site: Site, machines: list[Snapshot]) -> list[Race]:
    """Of what two machines have tried, or of everything if there is only one."""
    found = []
    for benchmark, definition in site.definitions.items():
        if definition.unit != SECONDS or not _is_compared(benchmark):
            continue
        for key in dict.fromkeys(key for one in machines for key in one.cells(benchmark)):
            cells = {m: m.cells(benchmark)[key] for m in machines if key in m.cells(benchmark)}
            if len(cells) >= min(2, len(machines)):
                params = (repr(next(iter(cells)).device), *map(repr, key))
                found.append(_race(benchmark, params, cells))
    return found


def _is_compared(benchmark: str) -> bool:
    """Whether it times a whole call that is the same work on every device."""
    metric = metrics.metric_of(benchmark)
    if metric.is_minor or metric.is_preparation or metric.needs_gpu or metric.is_launching:
        return False
    return benchmark != _PART_OF_ANOTHER and suite_of(benchmark) != "dtypes.Ceiling"


def _race(benchmark: str, params: Params, cells: dict[Snapshot, Cell]) -> Race:
    timed = {machine: cell for machine, cell in cells.items() if printed(cell)}
    software = {machine: _software(benchmark, params, cell) for machine, cell in timed.items()}
    alike = _most_alike(timed, software)
    unranked = {}
    for machine in timed.keys() - set(alike):
        is_same = software[machine] == software[alike[0]]
        unranked[machine] = "with other malloc settings" if is_same else "with other software"
    return Race(benchmark, params, cells, {one: printed(timed[one]) for one in alike}, unranked)


def _most_alike(cells: dict[Snapshot, Cell], software: dict[Snapshot, Origin]) -> list[Snapshot]:
    """The most machines that ran the same software, with the same allocator settings on a CPU."""
    methods = {one: cell.reading.method for one, cell in cells.items() if one.device == "cpu"}
    groups = defaultdict(list)
    for method in dict.fromkeys(methods.values() or [None]):
        for one in cells:
            if methods.get(one, method) == method:
                groups[*software[one].items(), method].append(one)
    return max(groups.values(), key=len, default=[])


def _software(benchmark: str, params: Params, cell: Cell) -> Origin:
    found = provenance_diff.software(cell.reading.provenance)
    if not names.may_time_numpy(benchmark, params):
        found.pop("numpy", None)
    return found


# The ranking.


def _shared_races(found: list[Race]) -> list[Race]:
    """Those on which the most machines can be ranked together. Empty if no two can."""
    by_field = defaultdict(list)
    for race in found:
        if race.times:
            by_field[tuple(race.times)].append(race)
    field = max(by_field, key=lambda some: (len(some), len(by_field[some])), default=())
    return by_field[field] if len(field) > 1 else []


def _ranking(machines: list[Snapshot], shared: list[Race], merits: _Merits) -> Section:
    if not shared:
        return _no_ranking(machines)
    field = list(shared[0].times)
    by_kind = {one: _times_by_kind_of_work(shared, one) for one in field}
    # Or else a kind with hundreds of benchmarks would decide alone.
    typical = {
        one: float(f"{statistics.geometric_mean(by_kind[one].values()):.3g}") for one in field
    }
    charts = [_time_chart(machines, typical, merits.speed)]
    charts += [_merit_chart(typical, merit) for merit in merits.for_cost if merit.rates(typical)]
    lead = [
        f"That is for a typical call, over the {counted(len(shared), 'benchmark')} that"
        f" {len(field)} machines ran with the same software."
    ]
    first, rival = _first_and_rival(typical)
    gains = {kind: by_kind[rival][kind] / time for kind, time in by_kind[first].items()}
    if len(gains) > 1:
        pair = f"{_short_name(first)}, against {_short_name(rival)}"
        charts.append(_gains_chart(gains, by_kind[rival], pair))
        least, most = _as_speed(min(gains.values())), _as_speed(max(gains.values()))
        lead.append(f"By the kind of work, {_short_name(first)} is from {least} to {most}.")
        if (first.device, rival.device) == ("cuda", "cpu") and min(gains.values()) < 1:
            lead.append("A GPU gains little on calls that take a CPU only microseconds.")
    if not merits.for_cost:
        lead.append("No prices are given, so none is named the best for the money.")
    finding = _who_leads(typical, merits)
    return Section("ranking", "Ranking", finding, " ".join(lead), [Columns(charts)])


def _no_ranking(machines: list[Snapshot]) -> Section:
    if len(machines) == 1:
        finding = f"Only one machine has been measured: {_name(machines[0])}"
    else:
        finding = f"No two of the {len(machines)} machines ran a benchmark with the same software"
    hint = Text("To compare machines, measure the same commit on each:", "asv run HEAD")
    return Section("ranking", "Ranking", finding, "", [hint])


def _who_leads(typical: _Times, merits: _Merits) -> str:
    titles = defaultdict(list)
    for merit in merits.every:
        if leaders := tuple(dict.fromkeys(map(_short_name, merit.leaders(typical)))):
            titles[leaders].append(merit.title)
    clauses = []
    for leaders, won in titles.items():
        verb = "is" if len(leaders) == 1 else "tie for"
        clauses.append(f"{listed(list(leaders))} {verb} {_in_one_phrase(won)}")
    finding = "; ".join(clauses)
    fastest = {_short_name(one) for one in merits.speed.leaders(typical)}
    beaten = [one for one in typical if _short_name(one) not in fastest]
    if beaten and list(titles.values()) == [[merits.speed.title]]:
        nearest = min(beaten, key=typical.__getitem__)
        margin = times(typical[nearest] / min(typical.values()))
        finding += f", {margin} faster than {_short_name(nearest)}"
    return finding


def _in_one_phrase(titles: list[str]) -> str:
    return listed(titles).replace("money and the best", "money and")


def _first_and_rival(typical: _Times) -> tuple[Snapshot, Snapshot]:
    """The fastest, and the next that is other hardware, if there is any."""
    first, *others = sorted(typical, key=typical.__getitem__)
    unlike = [one for one in others if _short_name(one) != _short_name(first)]
    return first, (unlike or others)[0]


def _as_speed(gain: float) -> str:
    return f"{times(gain)} faster" if gain >= 1 else f"{times(1 / gain)} slower"


def _times_by_kind_of_work(shared: list[Race], machine: Snapshot) -> dict[str, float]:
    found = defaultdict(list)
    for race in shared:
        found[_kind_of_work(race)].append(race.times[machine])
    return {kind: statistics.geometric_mean(some) for kind, some in found.items()}


def _gains_chart(gains: dict[str, float], rivals_times: dict[str, float], pair: str) -> BarChart:
    """A loss points the other way. The rival's time tells how large the work is."""
    bars = []
    for kind, gain in gains.items():
        note = f"than {quantity(rivals_times[kind], SECONDS)}"
        if gain >= 1:
            bars.append(Bar(kind, gain, note, text=_as_speed(gain), tone=Tone.BETTER))
        else:
            bars.append(Bar(kind, -1 / gain, note, text=_as_speed(gain), tone=Tone.WORSE))
    return BarChart("By kind of work", "", bars, pair, higher_is_better=True)


def _kind_of_work(race: Race) -> str:
    return figures.suite_title(suite_of(race.benchmark))


def _time_chart(machines: list[Snapshot], typical: _Times, speed: _Merit) -> BarChart:
    leaders, least = speed.leaders(typical), min(typical.values())
    bars = []
    for one, time in typical.items():
        note = f"{times(time / least)} as long" if time > least else ""
        bars.append(Bar(_name(one), time, note, best=one in leaders))
    points = listed(list(dict.fromkeys(names.point(one.name) for one in typical)))
    remark = ""
    if left_out := len(machines) - len(typical):
        others = counted(left_out, "other machine")
        remark = f"{others} did not run these benchmarks in the same way: see “The machines”."
    detail = f"Shorter is better · {points}"
    return BarChart("The time of a typical call", SECONDS, bars, detail, remark)


def _merit_chart(typical: _Times, merit: _Merit) -> BarChart:
    rates, leaders = merit.rates(typical), merit.leaders(typical)
    bars = []
    for one in typical:
        if one in rates:
            note = f"at {merit.spent[one]:g} {merit.unit}"
            text = digits(rates[one], 3)
            bars.append(Bar(_name(one), rates[one], note, best=one in leaders, text=text))
        else:
            bars.append(Bar(_name(one), None, f"not given in {costs.FILE_NAME}"))
    caption = f"{capitalised(merit.title)}: calls a second per {merit.unit}"
    return BarChart(caption, "", bars, "Longer is better", higher_is_better=True)


# The machines themselves.


def _part_in_the_ranking(machine: Snapshot, shared: list[Race]) -> str:
    if shared and machine in shared[0].times:
        return "yes"
    reasons = (race.unranked[machine] for race in shared if machine in race.unranked)
    return f"no: it ran {next(reasons, 'other benchmarks')}" if shared else "no"


def _descriptions(
    site: Site, machines: list[Snapshot], shared: list[Race], merits: _Merits
) -> Section:
    rows: list[list[Entry | str]] = []
    for one in machines:
        row = [_name(one), one.history.hardware.get("ram", ""), names.point(one.name)]
        for merit in merits.for_cost:
            row.append(f"{merit.spent[one]:g}" if one in merit.spent else "not given")
        rows.append([*row, _part_in_the_ranking(one, shared)])
    headers = ["", "memory", "compared at", *(merit.unit for merit in merits.for_cost), "ranked"]
    blocks: list[Block] = [TableBlock("", headers, rows)]
    priced = {machine for machine, _ in site.costs.entries}
    for name in sorted(priced - {one.history.machine for one in machines}):
        blocks.append(Text(f"{costs.FILE_NAME} names {name}, which has no results."))
    if limits := _hardware_limits(machines):
        blocks.append(Fold("What each can do at best", [limits]))
    hint = f"To find the best for the money and for the watt, put yours in {costs.FILE_NAME}:"
    folders = "\n".join(dict.fromkeys(one.history.machine for one in machines))
    pricing = [
        Text(hint, _EXAMPLE.format(machines[0].history.machine)),
        Text("A machine's name there is that of its folder in results/:", folders),
    ]
    blocks.append(Fold("How to give prices and power", pricing))
    return Section("hardware", "The machines", "The machines", "", blocks)


def _hardware_limits(machines: list[Snapshot]) -> TableBlock | None:
    measured = {}
    for one in machines:
        ceilings = derived.ceilings(one.point)
        measured[one] = {c.limit: c.measured for c in ceilings if c.device == one.device}
    limits = list(dict.fromkeys(limit for rates in measured.values() for limit in rates))
    rows: list[list[Entry | str]] = []
    for one, rates in measured.items():
        row: list[Entry | str] = [_name(one)]
        for limit in limits:
            row.append(rate(rates[limit], limit) if limit in rates else figures.gap_entry(None))
        rows.append(row)
    return TableBlock("", ["", *map(figures.limit_name, limits)], rows) if limits else None


# Each benchmark.


def _every_benchmark(
    site: Site, machines: list[Snapshot], found: list[Race], merits: _Merits
) -> Section:
    by_title = defaultdict(list)
    for race in found:
        by_title[_kind_of_work(race)].append(race)
    folds = [
        Fold(f"{title} ({len(some)})", [_table(site, some, merits)])
        for title, some in by_title.items()
    ]
    lead = (
        "Machines are ranked only where they ran the same software, and with the same settings of"
        " malloc, which decide how much of a CPU's time goes into getting fresh memory."
        " What only one of them has run is under Benchmarks."
    )
    return Section("all", "Every benchmark", "Every benchmark", lead, folds)


def _table(site: Site, some: Sequence[Race], merits: _Merits) -> TableBlock:
    columns = [one for one in merits.speed.spent if any(one in race.cells for race in some)]
    short = [_short_name(one) for one in columns]
    headers = [
        name if short.count(name) == 1 else _name(one)
        for one, name in zip(columns, short, strict=True)
    ]
    rows: list[list[Entry | str]] = []
    for race in some:
        words = names.describe(
            race.benchmark, site.definitions[race.benchmark].param_names, race.params
        )
        details = [words.inputs]
        if metrics.metric_of(race.benchmark) is not metrics.TIME:
            details.append(names.metric(race.benchmark))
        title = Entry(markup.unmarked(words.operation), aside="; ".join(filter(None, details)))
        rows.append([title, *(_entry(race, machine, merits) for machine in columns)])
    return TableBlock("", ["", *headers], rows)


def _entry(race: Race, machine: Snapshot, merits: _Merits) -> Entry:
    cell = race.cells.get(machine)
    if not cell or cell.value is None:
        return Entry(figures.gap_entry(cell).text, gap=True)
    text = shown(cell, SECONDS)
    if machine not in race.times:
        return Entry(text, aside=race.unranked.get(machine, ""))
    won = [merit.title for merit in merits.every if machine in merit.leaders(race.times)]
    remarks = [_in_one_phrase(won)] if won else []
    least = min(race.times.values())
    if race.times[machine] > least:
        remarks.insert(0, times(race.times[machine] / least))
    for merit in merits.for_cost:
        if calls := merit.rates(race.times).get(machine):
            remarks.append(merit.text(calls))
    return Entry(text, aside="; ".join(remarks), best=bool(won))
