"""What a history has measured, and where."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernelwatch.reporting import names
from kernelwatch.reporting.text import counted, listed, point_noun
from kernelwatch.results import axes, machines
from kernelwatch.results.points import Params, Point, suite_of

_DEVICES = {"'cpu'": "a CPU", "'cuda'": "a GPU"}


@dataclass(frozen=True)
class Coverage:
    """Of one machine's points on one axis. A case counts where it was tried."""

    machine: str
    label: str
    axis: str
    points: list[str]
    cases: dict[str, int]  # by file of benchmarks
    partial: dict[str, int]  # those of them that some point lacks
    times: int
    paired: int


def coverages(stored: Iterable[Point], place_of: axes.Placer) -> list[Coverage]:
    """Those with the most paired times come first."""
    histories = axes.histories((point for point in stored if not point.only_checked), place_of)
    found = (_of_history(*key, points) for key, points in sorted(histories.items()))
    return sorted(found, key=lambda one: -one.paired)


def _of_history(machine: str, axis: str, points: dict[str, Point]) -> Coverage:
    tried = Counter(case for point in points.values() for case in _cases(point))
    files = [(suite.partition(".")[0], count) for (suite, _), count in sorted(tried.items())]
    tables = (table for point in points.values() for table in point.tables.values())
    cells = (cell for table in tables if table.unit == "seconds" for cell in table.cells.values())
    times = [cell for cell in cells if cell.value is not None]
    return Coverage(
        machine,
        names.machine(machine, machines.machine_in_header(next(iter(points.values())).header)),
        axis,
        list(points),
        dict(Counter(file for file, _ in files)),
        dict(Counter(file for file, count in files if count < len(points))),
        len(times),
        sum(bool(cell.pairing) for cell in times),
    )


def _cases(point: Point) -> set[tuple[str, Params]]:
    return {(suite_of(name), params) for name, params, _ in point.cells()}


def never_tried(stored: Iterable[Point], definitions: Mapping[str, Any]) -> dict[str, list[str]]:
    """The suites, by the kind of device that they could run on."""
    tried = {(suite, *params[:1]) for point in stored for suite, params in _cases(point)}
    grids = {suite_of(name): entry.get("params") for name, entry in sorted(definitions.items())}
    found: dict[str, list[str]] = defaultdict(list)
    for device, words in _DEVICES.items():
        for suite, grid in grids.items():
            if grid and device in grid[0] and (suite, device) not in tried:
                found[words].append(suite)
    return dict(found)


def markdown(histories: Sequence[Coverage], missing: Mapping[str, list[str]]) -> list[str]:
    rows = [["machine", "points", "cases", "paired times"], *map(_row, histories)]
    header, *lines = ("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in rows)
    gaps = [f"Never run on {where}: {listed(suites)}." for where, suites in missing.items()]
    return [header, "|---|---|---|---|", *lines, *(["", *gaps] if gaps else [])]


def _row(one: Coverage) -> list[str]:
    ends = dict.fromkeys(names.point(one.points[at]).split()[-1] for at in (0, -1))
    cases = [
        f"{file} {count}"
        + (f" ({one.partial[file]} not at every point)" if file in one.partial else "")
        for file, count in one.cases.items()
    ]
    return [
        one.label,
        f"{counted(len(one.points), point_noun(one.axis))}, {' to '.join(ends)}",
        ", ".join(cases),
        f"{one.paired:,} of {one.times:,}",
    ]
