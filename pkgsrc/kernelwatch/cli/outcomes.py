"""`kernelwatch outcomes`: what a point was measured with, and why some cases have no number.

asv's own tables only say `n/a` or `failed`. The reason for each is stored, and this prints it.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Callable

from kernelwatch.cli import project
from kernelwatch.cli.json_output import print_json
from kernelwatch.measure.record import Outcome
from kernelwatch.reporting import terminal
from kernelwatch.reporting.text import counted
from kernelwatch.results import provenance_diff, store
from kernelwatch.results.points import Params, Point, plain


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("outcomes", help="show why benchmarks failed or were skipped, and the versions")
    parser.add_argument("point", help="a release, such as torch-2.13.0, or a commit")
    parser.add_argument(
        "--json", action="store_true", help="print every result, with the versions that it used"
    )
    parser.set_defaults(run=_run)


@store.without_collecting()
def _run(options: Namespace) -> None:
    points = project.stored_points(options.point)
    if options.json:
        print_json([row for point in points for row in _json_rows(point)])
        return
    first, *others = points
    terminal.print_lines(_summary(first))
    for point in others:
        terminal.print_lines(["", *_summary(point)])


def _json_rows(point: Point) -> list[dict[str, object]]:
    return [
        {
            "machine": point.machine,
            "benchmark": benchmark,
            "params": params,
            "value": cell.reading.value,
            "outcome": cell.reading.outcome.value,
            "reason": cell.reading.reason,
            "details": cell.reading.stored_details(),
            "provenance": cell.reading.provenance,
        }
        for benchmark, params, cell in point.cells()
    ]


def _summary(point: Point) -> list[str]:
    measured = 0
    cases_by_cause: dict[str, set[Params]] = defaultdict(set)
    for _, params, cell in point.cells():
        if cell.reading.outcome is Outcome.OK:
            measured += 1
        else:
            cases_by_cause[f"{cell.reading.outcome.value}: {cell.reading.reason}"].add(params)
    versions = [f"{name} {value}" for name, value in provenance_diff.origins(point).items()]
    lines = [
        f"{point.machine}: {counted(measured, 'result')}",
        f"  measured with {'; '.join(versions)}",
    ]
    for cause, cases in sorted(cases_by_cause.items()):
        lines += [f"  {cause}", f"    {_cases_in_words(cases)}"]
    return lines


def _cases_in_words(cases: set[Params]) -> str:
    count = counted(len(cases), "case")
    example = " ".join(plain(min(cases)))
    return f"{count}, such as {example}" if example else count
