"""All that the pages draw on: the stored points by machine and axis, and their verdicts."""

from __future__ import annotations

import dataclasses
import itertools
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from kernelwatch.analysis import best_values, regressions, series, upgrades
from kernelwatch.analysis.regressions import Regression
from kernelwatch.analysis.series import Sample, Series
from kernelwatch.measure.record import NO_CUDA, Outcome
from kernelwatch.project import releases
from kernelwatch.project.costs import Costs
from kernelwatch.reporting.text import point_noun, times
from kernelwatch.results import axes, check_records, machines
from kernelwatch.results.points import Cell, Params, Point, case_name, plain, suite_of
from kernelwatch.results.quantities import Quantity, Thresholds
from kernelwatch.site.tables import Definition
from kernelwatch.system import commands

Prefix = str | tuple[str, ...]  # of benchmarks' names; any of several


@dataclass(frozen=True, eq=False)
class History:
    """One machine's points on one axis, oldest first."""

    machine: str
    axis: str
    points: dict[str, Point]  # by release name or commit hash

    @property
    def title(self) -> str:
        return f"{point_noun(self.axis)}s on {self.machine}"

    @property
    def on_releases(self) -> bool:
        return self.axis == axes.RELEASES

    @property
    def hardware(self) -> dict[str, str]:
        return machines.of(next(reversed(self.points.values())).header)

    def cell(self, point: str, benchmark: str, params: Params) -> Cell | None:
        table = self.points[point].tables.get(benchmark)
        return table.cells.get(params) if table else None

    def holds(self, one: Series | Regression) -> bool:
        return (one.machine, one.axis) == (self.machine, self.axis)

    def is_wrong(self, one: Series, sample: Sample) -> bool:
        """A wrong result keeps its error as a number, which must not pass for a working case."""
        if Quantity.of(one.unit) is not Quantity.ERROR:
            return False
        prefix, tables = f"{suite_of(one.benchmark)}.", self.points[sample.name].tables
        cells = (
            table.cells.get(one.params) for name, table in tables.items() if name.startswith(prefix)
        )
        return any(cell and cell.reading.outcome is Outcome.WRONG for cell in cells)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One device's cases at one point. A page compares backends only within one of these."""

    history: History
    name: str
    device: str
    _cells: dict[str, dict[tuple[str, ...], Cell]] = field(default_factory=dict, init=False)

    @property
    def point(self) -> Point:
        return self.history.points[self.name]

    def cells(self, benchmark: str) -> dict[tuple[str, ...], Cell]:
        """By the parameters after the device, without their quotes."""
        if benchmark not in self._cells:
            table, device = self.point.tables.get(benchmark), (repr(self.device),)
            found = table.cells.items() if table else ()
            self._cells[benchmark] = {plain(k[1:]): cell for k, cell in found if k[:1] == device}
        return self._cells[benchmark]

    def params(self, benchmark: str, key: tuple[str, ...]) -> Params:
        wanted = (self.device, *key)
        return next(p for p in self.point.tables[benchmark].cells if plain(p) == wanted)

    def count(self, prefix: Prefix) -> int:
        tables = (table for name, table in self.point.tables.items() if name.startswith(prefix))
        device = (repr(self.device),)
        cells = (item for table in tables for item in table.cells.items())
        return sum(params[:1] == device and cell.value is not None for params, cell in cells)


@dataclass(frozen=True)
class Site:
    project: str
    rows: releases.Releases
    definitions: dict[str, Definition]
    histories: list[History]  # the longest history of releases comes first
    series: list[Series]
    checks: list[check_records.Check]
    costs: Costs

    @cached_property
    def changes(self) -> list[Regression]:
        chosen = list(zip(self.series, best_values.standings(self.series), strict=True))
        found = regressions.find(
            self.series, chosen, self.checks, Thresholds(), with_improvements=True
        )
        known = {(one.machine, one.benchmark, one.params, one.after) for one in found}
        return found + [
            one
            for pair in chosen
            for one in (upgrades.rises_in_checks(*pair, self.verdicts) if self.checks else ())
            if (one.machine, one.benchmark, one.params, one.after) not in known
        ]

    @cached_property
    def verdicts(self) -> upgrades.Verdicts:
        return upgrades.Verdicts(self.checks)

    @cached_property
    def noise(self) -> dict[str, float]:
        return regressions.usual_noise(self.series)

    def blind_spot(self, history: History) -> str:
        timings = [
            cell
            for point in history.points.values()
            for name, _, cell in point.cells()
            if self.definitions[name].unit == "seconds" and cell.value and not is_minor(name)
        ]
        steps = [step for cell in timings if (step := upgrades.smallest_step(cell, cell))]
        sentences = []
        if steps:
            sentences.append(
                f"a paired time typically shows a step from {times(statistics.median(steps))}"
            )
        if len(steps) < len(timings) or not steps:
            band = times(upgrades.noise_band(self.noise.get(history.machine, 0)))
            sentences.append(f"an unpaired time must move by {band} to stand out from the noise")
        return f"On this machine, {', and '.join(sentences)}."

    @cached_property
    def differences(self) -> list[upgrades.Difference]:
        """Between each release of torch and the last one before it that has the case."""
        chosen = (s for s in self.series if s.axis == axes.RELEASES and not is_minor(s.benchmark))
        return [
            difference
            for one in chosen
            for difference in self.between(one, itertools.pairwise(one.samples))
        ]

    def between(
        self, one: Series, pairs: Iterable[tuple[Sample, Sample]]
    ) -> Iterator[upgrades.Difference]:
        history = next(history for history in self.histories if history.holds(one))
        found = upgrades.between(one, pairs, self.noise[one.machine], self.verdicts, Thresholds())
        return (
            it
            for it in found
            if it.effect is not upgrades.Effect.WORKING or not history.is_wrong(one, it.after)
        )

    def figure_of(self, history: History, change: Regression) -> float | None:
        ends, case = (change.before, change.after), (change.benchmark, change.params)
        old, new = (history.cell(point, *case) for point in ends)
        check = None if change.check == "refuted" else self.check_of(history, *ends, *case)
        return upgrades.figure(old, new, check)

    def check_of(
        self,
        history: History,
        before: str,
        after: str,
        benchmark: str,
        params: Params,
        machine: str | None = None,
    ) -> check_records.Comparison | None:
        """The one that decides between two points of this history, on its machine by default."""
        ids = (history.points[before].id, history.points[after].id)
        name, version = case_name(benchmark, params), self.definitions[benchmark].version
        cells = (history.cell(before, benchmark, params), history.cell(after, benchmark, params))
        return self.verdicts.of(machine or history.machine, ids, name, version, cells)

    def named(self, benchmark: str, params: Params) -> dict[str, str]:
        return dict(zip(self.definitions[benchmark].param_names, plain(params), strict=False))

    def all_snapshots(self) -> Iterator[Snapshot]:
        """Releases before commits, and the newest first."""
        for history, device in itertools.product(self.histories, ("cpu", "cuda")):
            yield from (Snapshot(history, name, device) for name in reversed(history.points))

    def snapshots(self, prefix: Prefix) -> list[Snapshot]:
        """For each machine's devices, the point with the most numbers of these benchmarks.

        The fullest of each kind of device comes first. A library's releases are left out: they
        have no other library's cases, so its backends would win unopposed.
        """
        best: dict[tuple[str, str], tuple[int, Snapshot]] = {}
        for snapshot in self.all_snapshots():
            if snapshot.history.axis not in (axes.RELEASES, axes.MAIN):
                continue
            key = (snapshot.history.machine, snapshot.device)
            if (count := snapshot.count(prefix)) > best.get(key, (0,))[0]:
                best[key] = (count, snapshot)
        ranked = [snapshot for _, snapshot in sorted(best.values(), key=lambda pair: -pair[0])]
        leading = {snapshot.device: snapshot for snapshot in reversed(ranked)}
        return sorted(ranked, key=lambda one: (one is not leading[one.device], one.device))


def is_minor(benchmark: str) -> bool:
    """It is a single sample, or repeats another metric, or says nothing of the code under test."""
    return benchmark.endswith(("first_call_time", "mean_squared_error", "input_rounding_error"))


def gather(project: Path, results: Path, stored: Sequence[Point], title: str, costs: Costs) -> Site:
    rows, known = releases.load(project), series.definitions(results)
    definitions = {
        name: Definition(name, entry["version"], entry["unit"], entry["param_names"])
        for name, entry in sorted(known.items())
    }
    place_of = axes.by_history(project, rows)
    placed = [(place, _current(p, definitions)) for p in stored if (place := place_of(p))]
    placed.sort(key=lambda pair: pair[0].order)
    found: dict[tuple[str, str], History] = {}
    for place, point in placed:
        key = (point.machine, place.axis)
        found.setdefault(key, History(*key, {})).points[place.name] = point
    histories = sorted(found.values(), key=lambda h: (not h.on_releases, -len(h.points), h.machine))
    kept = [point for history in histories for point in history.points.values()]
    checks = commands.readable(check_records.read_all(results))
    built = (point for point in kept if not series.is_broken_build(point))
    everything = series.collect(built, place_of, known)
    return Site(title, rows, definitions, histories, everything, checks, costs)


def _current(point: Point, definitions: dict[str, Definition]) -> Point:
    """Of today's benchmarks at today's versions, less the CUDA cases of a machine without it."""
    tables = {}
    for name, table in sorted(point.tables.items()):
        if name in definitions and table.version in (None, definitions[name].version):
            cells = {k: cell for k, cell in table.cells.items() if cell.reading.reason != NO_CUDA}
            tables[name] = dataclasses.replace(
                table, version=definitions[name].version, cells=cells
            )
    return Point(point.header, tables)
