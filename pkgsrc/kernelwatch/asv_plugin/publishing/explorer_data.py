"""What asv's explorer is given: a fresh export of the runs, and the judge's steps.

The explorer joins all of a case's numbers into one line, and would show a step where only the way
of measuring has changed. So numbers that the judge would not compare go into separate lines, told
apart by a further parameter of the graphs, `method`.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from kernelwatch.analysis.series import Series
from kernelwatch.analysis.steps import Step
from kernelwatch.results import asv_files, machines
from kernelwatch.results.points import Cell, Params, Point, Table
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.verdicts import Verdict
from kernelwatch.system import files

_METHOD = "method"
_CURRENT = "current"  # the method of the line that has most of a case's numbers


class _CaseOnMachine(NamedTuple):
    machine: str
    benchmark: str
    params: Params


class Plateau(NamedTuple):
    """The stretch between two steps, as the tuple that asv's step detection gives."""

    start: int  # a revision
    end: int  # the revision after its last
    value: float | None
    least: float | None
    spread: float = 0


@dataclass(frozen=True)
class GraphLine:
    """One case in one of asv's graphs, as asv hands it over to look for regressions."""

    graph: Any
    index: int | None  # in the benchmark's grid; None without parameters
    name: str
    plateaus: Sequence[Plateau]  # without any that `regressions_first_commits` hides
    threshold: float  # from `regressions_thresholds`


class Explorer:
    def __init__(
        self,
        points: Sequence[Point],
        series: Sequence[Series],
        steps: Sequence[Step],
        definitions: dict[str, Any],
        revisions: dict[str, int],
    ) -> None:
        """`revisions` are asv's numbers for the points."""
        self._points = points
        self._definitions = definitions
        self._revisions = revisions
        self._current_ways = _current_ways(points)
        self._headers = {(point.machine, point.environment): point.header for point in points}
        self._series_by_graph: dict[tuple[str, str, str], list[Series]] = defaultdict(list)
        for one in series:
            self._series_by_graph[one.machine, one.axis, one.benchmark].append(one)
        self._steps: dict[Series, list[Step]] = defaultdict(list)
        for step in steps:
            if step.judged.verdict in (Verdict.SLOWER, Verdict.FASTER):
                self._steps[step.series].append(step)

    def _method(self, case: _CaseOnMachine, cell: Cell) -> str:
        """Names the line that a cell is drawn in."""
        if cell.value is None or cell.way_measured == self._current_ways.get(
            case, cell.way_measured
        ):
            return _CURRENT
        return cell.way_measured or "earlier"

    def export(self, results: Path, folder: Path) -> None:
        """Write a results folder for asv, with a file for each point and method."""
        if (results / "benchmarks.json").exists():
            files.write_json(folder / "benchmarks.json", {**self._definitions, "version": 2})
        for point in self._points:
            machine_file = folder / point.machine / "machine.json"
            if not machine_file.exists():
                machine = machines.machine_in_header(point.header)
                files.write_json(machine_file, {**machine, "version": 1})
            for number, (method, tables) in enumerate(self._tables_by_method(point).items()):
                params = dict(point.header["params"])
                if self._current_ways:
                    params[_METHOD] = method
                rows = {name: asv_files.row_of(table, {}) for name, table in tables.items()}
                path = asv_files.path_of(point, folder).with_suffix(f".{number}.json")
                path.write_bytes(asv_files.encode(point.header | {"params": params}, rows))

    def _tables_by_method(self, point: Point) -> dict[str, dict[str, Table]]:
        by_method: dict[str, dict[str, Table]] = defaultdict(dict)
        for benchmark, params, cell in point.cells():
            tables = by_method[self._method(_CaseOnMachine(point.machine, benchmark, params), cell)]
            if benchmark not in tables:
                tables[benchmark] = dataclasses.replace(point.tables[benchmark], cells={})
            tables[benchmark].cells[params] = cell
        return by_method

    def detect_steps(self, graphs: Any) -> None:
        """Give each of asv's graphs the plateaus of its cases, and note the steps between them."""
        for _path, graph in graphs:
            graph.get_data()  # it learns whether it has one line or several
            graph._steps = []
            graph.kernelwatch_steps = []
            series = self._series_in(graph)
            method = graph.params.get(_METHOD, _CURRENT)
            for params in itertools.product(*self._definitions[graph.benchmark_name]["params"]):
                steps, plateaus = [], []
                if params in series:
                    steps = self._steps_in_line(series[params], method)
                    plateaus = self._plateaus(series[params], method, steps)
                graph._steps.append(plateaus)
                graph.kernelwatch_steps.append(steps)

    def _series_in(self, graph: Any) -> dict[Params, Series]:
        key = (graph.params["machine"], graph.params["branch"], graph.benchmark_name)
        return {
            series.params: series
            for series in self._series_by_graph[key]
            if _shows_environment(graph, self._headers[series.machine, series.environment])
        }

    def _is_in_line(self, series: Series, cell: Cell, method: str) -> bool:
        case = _CaseOnMachine(series.machine, series.benchmark, series.params)
        return self._method(case, cell) == method

    def _steps_in_line(self, series: Series, method: str) -> list[Step]:
        steps = self._steps[series]
        return [step for step in steps if self._is_in_line(series, step.after.cell, method)]

    def _plateaus(self, series: Series, method: str, steps: Sequence[Step]) -> list[Plateau]:
        after_a_step = {step.after.id for step in steps}
        plateaus: list[Plateau] = []
        for sample in series.samples:
            revision, value = self._revisions[sample.id], sample.cell.value
            if value is None or not self._is_in_line(series, sample.cell, method):
                continue
            if not plateaus or sample.id in after_a_step:
                plateaus.append(Plateau(revision, revision + 1, value, value))
            else:
                plateaus[-1] = plateaus[-1]._replace(end=revision + 1)
        if len(plateaus) > 1:
            # asv's list shows the last change as the ratio of the last two values.
            before, after = max(steps, key=lambda step: step.after.position).judged.values
            plateaus[-2] = plateaus[-2]._replace(value=before)
            plateaus[-1] = plateaus[-1]._replace(value=after)
        return plateaus

    def regressions(self, line: GraphLine, repo: Any, all_params: Any) -> list[list[Any]]:
        """The line's entries for asv's regressions.json: the slowdowns that still stand."""
        graph = line.graph
        params = {key: value for key, value in graph.params.items() if len(all_params[key]) > 1}
        entries = []
        for step in graph.kernelwatch_steps[line.index or 0]:
            if not step.stands or not step.judged.verdict.is_worse or self._is_hidden(step, line):
                continue
            if not step.judged.ratio:  # such as another answer to an awkward value
                continue
            old, new = step.judged.values
            span = repo.get_hashes_from_range(repo.get_range_spec(step.before.id, step.after.id))
            start = self._revisions[step.before.id] if len(span) > 1 else None
            jump = (start, self._revisions[step.after.id], old, new)
            entries.append([line.name, f"{graph.path}.json", params, line.index, new, old, [jump]])
        return entries

    def _is_hidden(self, step: Step, line: GraphLine) -> bool:
        """By asv's own settings: a first commit for regressions, or a threshold above ours."""
        has_first_commit = len(line.plateaus) < len(line.graph._steps[line.index or 0])
        if has_first_commit:
            first_shown = line.plateaus[0][0] if line.plateaus else math.inf
            if self._revisions[step.after.id] <= first_shown:
                return True
        if line.threshold <= Thresholds().time:
            return False
        return (step.judged.ratio or math.inf) <= 1 + line.threshold


def _current_ways(points: Sequence[Point]) -> dict[_CaseOnMachine, str]:
    """For each case that was measured in several ways, the way of its main line."""
    counts: dict[_CaseOnMachine, Counter[str]] = defaultdict(Counter)
    for point in points:
        for benchmark, params, cell in point.cells():
            if cell.value is not None:
                counts[_CaseOnMachine(point.machine, benchmark, params)][cell.way_measured] += 1
    return {case: _commonest_way(ways) for case, ways in counts.items() if len(ways) > 1}


def _commonest_way(counts: Counter[str]) -> str:
    """Of those that have a name, which a time without turns does not."""
    named = sorted(way_measured for way_measured in counts if way_measured)
    return max(named, key=lambda way_measured: counts[way_measured])


def _shows_environment(graph: Any, header: Mapping[str, Any]) -> bool:
    variables = {f"env-{name}": value for name, value in header["env_vars"].items()}
    wanted = {**header["params"], **variables}
    return all(graph.params.get(key) == (value or "") for key, value in wanted.items())
