"""The table of `kernelwatch coverage`: how much each machine has measured, and what none has."""

from __future__ import annotations

import datetime
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernelwatch.reporting import names
from kernelwatch.reporting.text import counted, listed, point_noun
from kernelwatch.results import axes, machines
from kernelwatch.results.points import Cell, Params, Point, suite_of

_DEVICES = {"'cpu'": "a CPU", "'cuda'": "a GPU"}


@dataclass(frozen=True)
class Coverage:
    """Of one machine's points on one axis. A case counts where it was tried."""

    machine: str
    label: str  # the machine's name for people
    axis: str
    points: list[str]  # the releases or commits, oldest first
    dates: list[str]  # of each of those, as 2026-12-30
    cases: dict[str, int]  # how many each file of benchmarks has
    partial: dict[str, int]  # how many of those some point lacks
    times: int  # the number of timings, over all points
    paired: int  # those that were taken in turns with another version, and so can be compared


def coverages(stored: Iterable[Point], place_of: axes.Placer) -> list[Coverage]:
    """Those with the most paired times come first."""
    histories = axes.histories((point for point in stored if not point.only_checked), place_of)
    found = [
        _coverage(machine, axis, points) for (machine, axis), points in sorted(histories.items())
    ]
    return sorted(found, key=lambda one: -one.paired)


def _coverage(machine: str, axis: str, points: dict[str, Point]) -> Coverage:
    points_by_case: Counter[tuple[str, Params]] = Counter()
    times: list[Cell] = []
    for point in points.values():
        points_by_case.update(_cases(point))
        for table in point.tables.values():
            if table.unit == "seconds":
                times += [cell for cell in table.cells.values() if cell.value is not None]
    cases: Counter[str] = Counter()
    partial: Counter[str] = Counter()
    for (suite, _), point_count in sorted(points_by_case.items()):
        file = suite.partition(".")[0]
        cases[file] += 1
        if point_count < len(points):
            partial[file] += 1
    first_point = next(iter(points.values()))
    return Coverage(
        machine=machine,
        label=names.machine(machine, machines.machine_in_header(first_point.header)),
        axis=axis,
        points=list(points),
        dates=[_date(point) for point in points.values()],
        cases=dict(cases),
        partial=dict(partial),
        times=len(times),
        paired=len([cell for cell in times if cell.pairing]),
    )


def _date(point: Point) -> str:
    return datetime.datetime.fromtimestamp(point.date / 1000, datetime.UTC).date().isoformat()


def _cases(point: Point) -> set[tuple[str, Params]]:
    return {(suite_of(name), params) for name, params, _ in point.cells()}


def never_tried(stored: Iterable[Point], definitions: Mapping[str, Any]) -> dict[str, list[str]]:
    """The suites, by the kind of device that they could run on."""
    tried: set[tuple[str, ...]] = set()  # suites with their first parameter, which is the device
    for point in stored:
        tried.update((suite, *params[:1]) for suite, params in _cases(point))
    devices_by_suite = {}
    for benchmark, definition in sorted(definitions.items()):
        grid = definition.get("params")
        devices_by_suite[suite_of(benchmark)] = grid[0] if grid else []
    found: dict[str, list[str]] = defaultdict(list)
    for device, words in _DEVICES.items():
        for suite, devices in devices_by_suite.items():
            if device in devices and (suite, device) not in tried:
                found[words].append(suite)
    return dict(found)


def markdown(histories: Sequence[Coverage], missing: Mapping[str, list[str]]) -> list[str]:
    headers = [
        "machine",
        "versions",
        "benchmarks run in all of them",
        "benchmarks run in only some",
        "timings that can be compared",
    ]
    lines = [_table_line(headers), "|---" * len(headers) + "|"]
    lines += [_table_line(_row(history)) for history in histories]
    if missing:
        lines.append("")
        lines += [f"Never run on {where}: {listed(suites)}." for where, suites in missing.items()]
    return lines


def _table_line(cells: list[str]) -> str:
    escaped = [cell.replace("|", r"\|") for cell in cells]
    return f"| {' | '.join(escaped)} |"


def _row(one: Coverage) -> list[str]:
    everywhere = {file: count - one.partial.get(file, 0) for file, count in one.cases.items()}
    return [
        one.label,
        f"{counted(len(one.points), point_noun(one.axis))}, {_span(one)}",
        _counts_by_file(everywhere),
        _counts_by_file(one.partial),
        f"{one.paired:,} of {one.times:,}",
    ]


def _span(one: Coverage) -> str:
    """Commits go by their dates, since a hash tells a reader nothing."""
    if one.axis == axes.MAIN:
        first, last = min(one.dates), max(one.dates)
    else:
        first = names.point(one.points[0]).split()[-1]
        last = names.point(one.points[-1]).split()[-1]
    return first if first == last else f"{first} to {last}"


def _counts_by_file(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{file} {count}" for file, count in counts.items() if count) or "none"
