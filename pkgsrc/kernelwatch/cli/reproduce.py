"""`kernelwatch reproduce`: one finding as a script for a bug report."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from pathlib import Path

from kernelwatch.analysis import explanations, judge
from kernelwatch.analysis.judge import Row
from kernelwatch.cli import arguments, project
from kernelwatch.errors import UserError
from kernelwatch.reporting import reproducers
from kernelwatch.reporting.explanations import sentence
from kernelwatch.reporting.text import case_label, shown
from kernelwatch.results import machines
from kernelwatch.results.points import Point, case_name
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.verdicts import Verdict
from kernelwatch.system import files

_PRIVATE = ("harness", "kernel", "subject")  # of a provenance, and of no use to another project


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("reproduce", help="write one case as a script that needs only its library")
    parser.add_argument("before", help="a release or a commit that has results, or was checked")
    parser.add_argument("after")
    arguments.add_selection(parser)
    parser.add_argument("-m", "--machine", help="default: this one, if it has both points")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="default: standard output"
    )
    parser.set_defaults(run=_run)


def _run(options: Namespace) -> None:
    known = [
        (row, before, after)
        for before, after in project.stored_pairs(project.root(), options.before, options.after)
        if options.machine in (None, before.machine)
        for row in judge.compare_points(before, after, Thresholds())
        if row.judged.before and row.judged.after and row.judged.values != (None, None)
    ]
    chosen: dict[str, tuple[Row, Point, Point]] = {}
    for one in sorted(known, key=lambda one: one[0].judged.verdict is Verdict.NOT_COMPARABLE):
        if arguments.selected(options, name := case_name(one[0].benchmark, one[0].params)):
            chosen.setdefault(name, one)
    if not chosen:
        raise UserError(f"No such case has results at both {options.before} and {options.after}.")
    if len(chosen) > 1:
        first = "".join(f"\n  {name}" for name in sorted(chosen)[:10])
        raise UserError(f"A script is of one case, and -b leaves {len(chosen)}. The first:{first}")
    ((found, *ends),) = chosen.values()
    text = reproducers.script(
        found.benchmark, found.params, found.unit, list(_remarks(found, *ends))
    )
    if options.output:
        files.write_atomically(options.output, text.encode())
        print(f"Wrote {options.output}. Run it in both environments.")
    else:
        print(text, end="")


def _remarks(row: Row, before: Point, after: Point) -> Iterator[str]:
    judged, (old, new) = row.judged, row.judged.values
    yield case_label(row.benchmark, row.params)
    for cell in filter(None, (judged.before, judged.after)):
        figure = ": ".join(filter(None, [shown(cell, row.unit), cell.reading.reason]))
        origin = cell.reading.provenance
        keys = sorted(origin.keys() - _PRIVATE, key=lambda key: (key != "torch", key))
        yield f"  {figure} with {', '.join(f'{key} {origin[key]}' for key in keys)}"
    if not judged.verdict.is_change:
        yield f"The verdict is: {'; '.join(filter(None, [judged.verdict, judged.reason]))}."
    elif old is not None and new is not None:
        timed = (
            p.cell(explanations.timed_with(row.benchmark), row.params) for p in (before, after)
        )
        operators = explanations.operator_changes(
            judged, (before.id, after.id), [*filter(None, timed)], row.unit
        )
        yield from filter(None, [sentence(operators, row.unit, new - old)])
    machine = machines.machine_in_header(after.header)
    gpu = "" if machine.get("gpu", "none") == "none" else f" and {machine['gpu']}"
    yield f"Measured on {machine.get('num_cpu', '?')} cores of {machine.get('cpu', 'a CPU')}{gpu}."
