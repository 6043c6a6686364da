"""What asv's explorer is given: a fresh export of the runs, and the judge's steps."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernelwatch.analysis.series import Series
from kernelwatch.analysis.steps import Step
from kernelwatch.results import asv_files, machines
from kernelwatch.results.points import Cell, Params, Point, Table
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.verdicts import Verdict
from kernelwatch.system import files

_PARAMETER, _CURRENT = "method", "current"


@dataclasses.dataclass
class Explorer:
    """Numbers that support no verdict against each other go into separate lines of its graphs."""

    points: Sequence[Point]
    series: Sequence[Series]
    steps: Sequence[Step]
    definitions: dict[str, Any]
    revisions: dict[str, int]

    def __post_init__(self) -> None:
        bases: dict[tuple[object, ...], Counter[str]] = defaultdict(Counter)
        for point in self.points:
            for name, params, cell in point.cells():
                if cell.value is not None:
                    bases[point.machine, name, params][cell.basis] += 1
        self._current = {
            case: min(found, key=lambda basis: (not basis, -found[basis], basis))
            for case, found in bases.items()
            if len(found) > 1
        }
        self._by_graph: dict[tuple[str, ...], list[Series]] = defaultdict(list)
        for one in self.series:
            self._by_graph[one.machine, one.axis, one.benchmark].append(one)
        self._steps: dict[Series, list[Step]] = defaultdict(list)
        for step in self.steps:
            if step.judged.verdict in (Verdict.SLOWER, Verdict.FASTER):
                self._steps[step.series].append(step)
        self._setups = {(p.machine, p.environment): p.header for p in self.points}

    def _line(self, machine: str, benchmark: str, params: Params, cell: Cell) -> str:
        current = self._current.get((machine, benchmark, params), cell.basis)
        return _CURRENT if cell.value is None or cell.basis == current else cell.basis or "earlier"

    def export(self, results: Path, folder: Path) -> None:
        if (results / "benchmarks.json").exists():
            files.write_json(folder / "benchmarks.json", {**self.definitions, "version": 2})
        for point in self.points:
            lines: dict[str, dict[str, Table]] = defaultdict(dict)
            for name, params, cell in point.cells():
                tables = lines[self._line(point.machine, name, params, cell)]
                if name not in tables:
                    tables[name] = dataclasses.replace(point.tables[name], cells={})
                tables[name].cells[params] = cell
            if not (machine := folder / point.machine / "machine.json").exists():
                files.write_json(
                    machine, {**machines.machine_in_header(point.header), "version": 1}
                )
            for at, (line, tables) in enumerate(lines.items()):
                params = point.header["params"] | ({_PARAMETER: line} if self._current else {})
                rows = {name: asv_files.row_of(table, {}) for name, table in tables.items()}
                path = asv_files.path_of(point, folder).with_suffix(f".{at}.json")
                path.write_bytes(asv_files.encode(point.header | {"params": params}, rows))

    def detect_steps(self, graphs: Any) -> None:
        for _path, graph in graphs:
            grid = list(itertools.product(*self.definitions[graph.benchmark_name]["params"]))
            place = (graph.params["machine"], graph.params["branch"], graph.benchmark_name)
            own = {one.params: one for one in self._by_graph[place] if self._is_in(one, graph)}
            line = graph.params.get(_PARAMETER, _CURRENT)
            found = [self._levels(own[case], line) if case in own else ([], []) for case in grid]
            graph.get_data()  # it learns whether it has one series or several
            graph._steps, graph.kernelwatch_steps = zip(*found, strict=True)
            graph._steps = list(graph._steps)

    def _is_in(self, one: Series, graph: Any) -> bool:
        setup = self._setups[one.machine, one.environment]
        variables = {f"env-{name}": value for name, value in setup["env_vars"].items()}
        wanted = {**setup["params"], **variables}.items()
        return all(graph.params.get(key) == (value or "") for key, value in wanted)

    def _levels(self, one: Series, line: str) -> tuple[list[tuple[Any, ...]], list[Step]]:
        """As asv's pieces: a range of revisions, a value, the least value and a spread."""
        case = (one.machine, one.benchmark, one.params)
        drawn = [
            s for s in one.samples if s.cell.value is not None and self._line(*case, s.cell) == line
        ]
        steps = [step for step in self._steps[one] if self._line(*case, step.after.cell) == line]
        if not drawn:
            return [], []
        starts = {step.after.id: step for step in steps}
        pieces: list[list[Any]] = []
        for sample in drawn:
            revision, value = self.revisions[sample.id], sample.cell.value
            if not pieces or sample.id in starts:
                pieces.append([revision, 0, value, value, 0])
            pieces[-1][1] = revision + 1
        # The list shows the last change as the ratio of the last two values.
        if len(pieces) > 1:
            last = max(steps, key=lambda step: step.after.position)
            pieces[-2][2], pieces[-1][2] = last.judged.values
        return [tuple(piece) for piece in pieces], steps

    def list_regressions(
        self, listed: list[Any], _: Any, repo: Any, all_params: Any, entry: Any, graph: Any
    ) -> None:
        """Those that stand. `regressions_first_commits` and a larger threshold still hide some."""
        index, name, pieces, threshold = entry
        params = {key: value for key, value in graph.params.items() if len(all_params[key]) > 1}
        is_cut = len(pieces) < len(graph._steps[index or 0])
        start = (pieces[0][0] if pieces else math.inf) if is_cut else -1
        for step in graph.kernelwatch_steps[index or 0]:
            first, last = (self.revisions[sample.id] for sample in (step.before, step.after))
            is_shown = last > start and (
                threshold <= Thresholds().time or (step.judged.ratio or math.inf) > 1 + threshold
            )
            if step.stands and step.judged.verdict.is_worse and is_shown:
                old, new = step.judged.values
                span = repo.get_hashes_from_range(
                    repo.get_range_spec(step.before.id, step.after.id)
                )
                jump = (first if len(span) > 1 else None, last, old, new)
                listed.append([name, f"{graph.path}.json", params, index, new, old, [jump]])
