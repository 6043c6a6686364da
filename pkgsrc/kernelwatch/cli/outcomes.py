"""`kernelwatch outcomes`: where a point came from, and why some cases have no number."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Callable

from kernelwatch.cli import project
from kernelwatch.measure.record import Outcome
from kernelwatch.results import points, provenance_diff


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("outcomes", help="show a point's provenance and the reason for each gap")
    parser.add_argument("point", help="a release, such as torch-2.13.0, or a commit")
    parser.add_argument("--json", action="store_true", help="every result, with its provenance")
    parser.set_defaults(run=_show)


def _show(options: Namespace) -> None:
    found = project.stored_points(options.point)
    if options.json:
        print(json.dumps([row for point in found for row in _rows(point)], indent=1))
    else:
        print("\n\n".join(map(_summary, found)))


def _rows(point: points.Point) -> list[dict[str, object]]:
    return [
        {
            "machine": point.machine,
            "benchmark": name,
            "params": params,
            "value": cell.reading.value,
            "outcome": cell.reading.outcome.value,
            "reason": cell.reading.reason,
            "details": cell.reading.stored_details(),
            "provenance": cell.reading.provenance,
        }
        for name, params, cell in point.cells()
    ]


def _summary(point: points.Point) -> str:
    gaps: dict[str, set[points.Params]] = defaultdict(set)
    numbers = 0
    for _, params, cell in point.cells():
        if cell.reading.outcome is Outcome.OK:
            numbers += 1
        else:
            gaps[f"{cell.reading.outcome.value}: {cell.reading.reason}"].add(params)
    origin = "; ".join(f"{key} {value}" for key, value in provenance_diff.origins(point).items())
    lines = [f"{point.machine}: {numbers} numbers", f"  {origin}"]
    for gap, cases in sorted(gaps.items()):
        example = " ".join(min(cases)).replace("'", "")
        lines += [f"  {gap}", f"    {len(cases)} cases, such as {example}"]
    return "\n".join(lines)
