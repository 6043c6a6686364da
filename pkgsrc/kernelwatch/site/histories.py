"""All that the pages draw on: the stored points by machine and axis, and their verdicts."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from kernelwatch.analysis import judge, series, steps
from kernelwatch.analysis.compatibility_table import CompatibilityTable
from kernelwatch.analysis.judge import Judgement
from kernelwatch.analysis.series import Series
from kernelwatch.analysis.steps import Step
from kernelwatch.project import releases, vcs
from kernelwatch.project.costs import Costs
from kernelwatch.reporting import names
from kernelwatch.reporting.grouping import findings, step_groups
from kernelwatch.reporting.grouping.findings import Finding
from kernelwatch.reporting.printouts import summaries
from kernelwatch.reporting.sentences import changes
from kernelwatch.reporting.text import point_noun
from kernelwatch.results import axes
from kernelwatch.results.points import Cell, Params, Point, is_minor, plain
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.trials import PairTrial

Prefix = str | tuple[str, ...]  # of benchmarks' names; any of several

_THRESHOLDS = Thresholds()


@dataclass(frozen=True)
class Definition:
    name: str
    version: str
    unit: str
    param_names: Sequence[str]


@dataclass(frozen=True, eq=False)
class MachineHistory:
    """One machine's points on one axis, oldest first."""

    machine: str
    axis: str
    points: dict[str, Point]  # by release name or commit hash

    @property
    def title(self) -> str:
        return f"{point_noun(self.axis)}s on {self.label}"

    @property
    def label(self) -> str:
        return names.machine(self.machine, self.hardware)

    @property
    def subject(self) -> str:
        """What its points are versions of, such as "PyG" or "commit"."""
        return names.point(next(iter(self.points))).rpartition(" ")[0]

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.points)}

    @property
    def on_releases(self) -> bool:
        return self.axis == axes.RELEASES

    @property
    def hardware(self) -> dict[str, str]:
        return next(reversed(self.points.values())).hardware

    @property
    def size(self) -> int:
        return sum(len(t.cells) for point in self.points.values() for t in point.tables.values())

    def cell(self, point: str, benchmark: str, params: Params) -> Cell | None:
        return self.points[point].cell(benchmark, params)

    def holds(self, one: Series) -> bool:
        return (one.machine, one.axis) == (self.machine, self.axis)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One device's cases at one point. A page compares backends only within one of these."""

    history: MachineHistory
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
            cells = table.cells if table else {}
            self._cells[benchmark] = {
                plain(params[1:]): cell for params, cell in cells.items() if params[:1] == device
            }
        return self._cells[benchmark]

    def params(self, benchmark: str, key: tuple[str, ...]) -> Params:
        wanted = (self.device, *key)
        return next(p for p in self.point.tables[benchmark].cells if plain(p) == wanted)

    def numbers(self, prefix: Prefix) -> list[Cell]:
        tables = (table for name, table in self.point.tables.items() if name.startswith(prefix))
        device = (repr(self.device),)
        cells = (item for table in tables for item in table.cells.items())
        return [cell for params, cell in cells if params[:1] == device and cell.value is not None]


@dataclass(frozen=True)
class Site:
    project: str
    rows: releases.Releases
    definitions: dict[str, Definition]
    histories: list[MachineHistory]  # the longest history of releases comes first
    series: list[Series]
    steps: list[Step]
    costs: Costs
    subjects: dict[str, str] = field(default_factory=dict)  # of the commits, by hash
    compatibility: CompatibilityTable = field(default_factory=lambda: CompatibilityTable([]))

    @property
    def has_our_suites(self) -> bool:
        """A history without them has nothing to show on their pages."""
        ours = ("spmm.", "dtypes.", "launches.", "allreduce.")
        return any(name.startswith(ours) for name in self.definitions)

    @cached_property
    def groups_by_cause(self) -> list[step_groups.StepGroup]:
        return step_groups.group_by_cause(self.steps, self.series)

    @cached_property
    def findings(self) -> list[Finding]:
        labels = {history.machine: history.label for history in self.histories}
        table = self.compatibility if self.compatibility.has_trials else None
        return findings.find_all(self.series, self.steps, labels, table)

    @cached_property
    def finding_by_step(self) -> dict[Step, Finding]:
        return {step: finding for finding in self.findings for step in finding.steps}

    @cached_property
    def library_by_operation(self) -> dict[str, str]:
        """Of all that were measured anywhere. A user's own has an empty library."""
        return {words.operation: words.library for words in map(changes.case_words, self.series)}

    @cached_property
    def release_histories(self) -> dict[str, list[MachineHistory]]:
        """By axis, torch's first: those that can compare two releases."""
        found: dict[str, list[MachineHistory]] = {}
        for history in self.histories:
            if history.axis != axes.MAIN and len(history.points) > 1:
                found.setdefault(history.axis, []).append(history)
        return found

    @property
    def is_about_upgrades(self) -> bool:
        """Otherwise it is a project's own history, which is about its commits."""
        if axes.RELEASES not in self.release_histories:
            return False
        has_commits = any(one.axis == axes.MAIN and len(one.points) > 1 for one in self.histories)
        return self.has_our_suites or not has_commits

    @property
    def main_history(self) -> MachineHistory:
        """The one that the front page is about. There must be one."""
        if self.is_about_upgrades:
            return self.histories[0]

        def merit(history: MachineHistory) -> tuple[bool, bool, int]:
            return len(history.points) > 1, history.axis == axes.MAIN, len(history.points)

        return max(self.histories, key=merit)

    def history_of(self, one: Series) -> MachineHistory:
        return next(history for history in self.histories if history.holds(one))

    def series_in(self, history: MachineHistory) -> list[Series]:
        return list(filter(history.holds, self.series))

    def steps_in(self, history: MachineHistory) -> list[Step]:
        return [step for step in self.steps if history.holds(step.series)]

    def compare(self, one: Series, before: Cell | None, after: Cell | None) -> Judgement:
        return judge.compare(before, after, one.benchmark, one.unit, _THRESHOLDS)

    def sensitivity(self, history: MachineHistory) -> str:
        """Between neighbours."""
        timings = (s for s in self.series if s.unit == "seconds" and not is_minor(s.benchmark))
        judged = [
            self.compare(one, before.cell, after.cell)
            for one in filter(history.holds, timings)
            for before, after in itertools.pairwise(one.samples)
        ]
        if not any(one.ratio for one in judged):
            return "No time here took turns, so none has a verdict."
        return summaries.noise_sentence(judged)

    def words_for(self, benchmark: str, params: Params) -> names.CaseWords:
        return names.describe(benchmark, self.definitions[benchmark].param_names, params)

    def all_snapshots(self) -> Iterator[Snapshot]:
        """Releases before commits, and the newest first."""
        for history, device in itertools.product(self.histories, ("cpu", "cuda")):
            yield from (Snapshot(history, name, device) for name in reversed(history.points))

    def snapshots(self, prefix: Prefix) -> list[Snapshot]:
        """For each machine's devices, the point with the most numbers of these benchmarks.

        Of each kind of device, the release at which most rivals took turns comes first. A library's
        releases are left out: they have no other library's cases, so it would win unopposed.
        """
        best: dict[tuple[str, str], tuple[Snapshot, list[Cell]]] = {}
        for one in self.all_snapshots():
            if one.history.axis not in (axes.RELEASES, axes.MAIN):
                continue
            cells = one.numbers(prefix)
            key = (one.history.machine, one.device)
            if cells and (key not in best or len(cells) > len(best[key][1])):
                best[key] = (one, cells)
        evidence = {
            one: (one.history.on_releases, _in_turns_with_rivals(cells), len(cells))
            for one, cells in best.values()
        }
        ranked = sorted(evidence, key=evidence.__getitem__, reverse=True)
        leading = {snapshot.device: snapshot for snapshot in reversed(ranked)}
        return sorted(ranked, key=lambda one: (one is not leading[one.device], one.device))


def _in_turns_with_rivals(cells: list[Cell]) -> int:
    return sum(bool(cell.pairing and cell.pairing.rival_group) for cell in cells)


def gather(
    project: Path,
    stored: Sequence[Point],
    known: dict[str, Any],
    title: str,
    costs: Costs,
    trials: Sequence[PairTrial] = (),
) -> Site:
    rows = releases.load(project)
    definitions = {
        name: Definition(name, entry["version"], entry["unit"], entry["param_names"])
        for name, entry in sorted(known.items())
    }
    place_of = axes.by_history(project, rows)
    found = axes.histories((point.current(known) for point in stored), place_of)
    histories = sorted(
        (MachineHistory(*key, points) for key, points in found.items()),
        key=lambda h: (not h.on_releases, -len(h.points), -h.size, h.machine),
    )
    kept = [point for history in histories for point in history.points.values()]
    built = (point for point in kept if not series.is_broken_build(point))
    everything = series.collect(built, place_of, known)
    found_steps = steps.find(everything, Thresholds())
    return Site(
        title,
        rows,
        definitions,
        histories,
        everything,
        found_steps,
        costs,
        vcs.subjects(project),
        CompatibilityTable(trials, rows),
    )
