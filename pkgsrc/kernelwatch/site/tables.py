"""Every number on one page without scripts: a small table for each case, with its gaps explained.

A table has the case's metrics down, and its releases or commits across, the newest first. So even a
phone shows each metric's name beside its newest numbers.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from kernelwatch.reporting import markup, names
from kernelwatch.reporting.sentences import behaviours
from kernelwatch.reporting.text import capitalised, shown
from kernelwatch.results import axes, provenance_diff
from kernelwatch.results.points import Cell, Params, Point, is_minor, suite_of
from kernelwatch.results.quantities import SECONDS
from kernelwatch.site import figures
from kernelwatch.site.histories import MachineHistory, Site

_MOST_COMMITS = 12
_NOT_RUN = "–"

_Cells = dict[str, dict[str, Cell]]  # of one case, by benchmark and by release or commit


class _Case(NamedTuple):
    title: str  # marked
    params: Params


@dataclass(frozen=True)
class Conditions:
    """Under which one release or commit was measured."""

    name: str
    origins: dict[str, str]
    confounders: list[str]  # what else changed since the one before


@dataclass(frozen=True)
class MetricRow:
    metric: str
    texts: list[str]

    @property
    def is_uniform(self) -> bool:
        """It is then written once."""
        return len(self.texts) > 2 and len(set(self.texts)) == 1


@dataclass(frozen=True)
class CaseTable:
    title: str  # as HTML
    columns: list[str]
    rows: list[MetricRow]
    gaps: list[str]  # each with its columns and its reason


@dataclass(frozen=True)
class SuiteTables:
    title: str
    cases: list[CaseTable]
    skips: Counter[str]  # the reasons of cases that could never be tried


@dataclass(frozen=True)
class HistoryTables:
    title: str
    left_out: int  # older commits
    conditions: list[Conditions]
    suites: list[SuiteTables]


def sections(site: Site) -> list[HistoryTables]:
    return [_history_tables(site, history) for history in site.histories]


def _history_tables(site: Site, history: MachineHistory) -> HistoryTables:
    kept = list(history.points)
    if history.axis == axes.MAIN:
        kept = kept[-_MOST_COMMITS:]
    conditions = _conditions(history, kept)
    headers = {
        name: names.version(name) + (" †" if conditions[name].confounders else "")
        for name in reversed(kept)
    }
    series: dict[tuple[str, Params], dict[str, Cell]] = defaultdict(dict)
    for name in headers:
        for benchmark, params, cell in history.points[name].cells():
            if not behaviours.applies_to(_unit(site, benchmark)):  # which has no number to read
                series[benchmark, params][name] = cell
    suites: dict[str, dict[_Case, _Cells]] = defaultdict(dict)
    for (benchmark, params), cells in series.items():
        title = names.describe(benchmark, site.definitions[benchmark].param_names, params).title
        suites[suite_of(benchmark)].setdefault(_Case(title, params), {})[benchmark] = cells
    by_title = sorted(suites, key=lambda suite: figures.suite_title(suite).casefold())
    return HistoryTables(
        capitalised(history.title),
        len(history.points) - len(kept),
        [conditions[name] for name in headers],
        [_suite_tables(site, suite, suites[suite], headers) for suite in by_title],
    )


def _conditions(history: MachineHistory, kept: list[str]) -> dict[str, Conditions]:
    found = {}
    before: Point | None = None
    for name in kept:
        point = history.points[name]
        moved: list[str] = []
        if before:
            moved = provenance_diff.confounders(before, point, history.axis)
        found[name] = Conditions(names.point(name), provenance_diff.origins(point), moved)
        before = point
    return found


def _suite_tables(
    site: Site, suite: str, cases: dict[_Case, _Cells], headers: dict[str, str]
) -> SuiteTables:
    found = SuiteTables(figures.suite_title(suite), [], Counter())
    for (title, _), case in cases.items():
        cells = [cell for by_point in case.values() for cell in by_point.values()]
        if all(cell.reading.outcome.skipped for cell in cells):
            found.skips[_gap(cells[0])] += 1
        else:
            found.cases.append(_case_table(site, title, case, headers))
    return found


def _case_table(site: Site, title: str, case: _Cells, headers: dict[str, str]) -> CaseTable:
    """It has the columns in which the case was run. Times come first, and minor metrics last."""
    columns = [name for name in headers if any(name in cells for cells in case.values())]
    benchmarks = sorted(case, key=lambda one: (is_minor(one), _unit(site, one) != SECONDS, one))
    rows = []
    for benchmark in benchmarks:
        cells, unit = case[benchmark], _unit(site, benchmark)
        texts = [shown(cells[name], unit) if name in cells else _NOT_RUN for name in columns]
        rows.append(MetricRow(names.metric(benchmark), texts))
    return CaseTable(
        markup.to_html(title), [headers[name] for name in columns], rows, _gaps(case, columns)
    )


def _unit(site: Site, benchmark: str) -> str:
    return site.definitions[benchmark].unit


def _gap(cell: Cell) -> str:
    return f"{cell.reading.outcome.value}: {figures.reason(cell)}"


def _gaps(case: _Cells, columns: list[str]) -> list[str]:
    """Such as "1.7.1 to 1.11.0, unsupported: …", once for all the metrics that it stopped."""
    places: dict[str, set[str]] = defaultdict(set)
    for cells in case.values():
        for name, cell in cells.items():
            if cell.value is None:
                places[_gap(cell)].add(name)
    return [f"{_spans(found, columns)}, {gap}" for gap, found in places.items()]


def _spans(chosen: set[str], columns: list[str]) -> str:
    spans = []
    for is_chosen, run in itertools.groupby(reversed(columns), chosen.__contains__):
        first, *later = map(names.version, run)
        if is_chosen:
            spans.append(f"{first} to {later[-1]}" if later else first)
    return " and ".join(spans)
