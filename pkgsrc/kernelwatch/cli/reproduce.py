"""`kernelwatch reproduce`: one finding as a script for a bug report."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.analysis import explanations, judge
from kernelwatch.analysis.judge import ComparedCase
from kernelwatch.cli import arguments, project
from kernelwatch.errors import UserError
from kernelwatch.reporting import reproducers
from kernelwatch.reporting.explanations import sentence_on_case
from kernelwatch.reporting.text import case_label, shown
from kernelwatch.results import machines
from kernelwatch.results.points import Point, case_name
from kernelwatch.results.quantities import Quantity, Thresholds
from kernelwatch.results.verdicts import Verdict
from kernelwatch.system import files

_PRIVATE = ("harness", "kernel", "subject")  # of a provenance, and of no use to another project


@dataclass(frozen=True)
class _ComparedCase:
    row: ComparedCase
    before: Point
    after: Point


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
    root = project.root()
    case = _only_case(options, root)
    text = reproducers.script(case.row.benchmark, case.row.params, list(_remarks(case)), root)
    if options.output:
        files.write_atomically(options.output, text.encode())
        print(f"Wrote {options.output}. Run it in both environments.")
    else:
        print(text, end="")


def _only_case(options: Namespace, root: Path) -> _ComparedCase:
    """The one that the options select, from a comparison that gives a verdict if there is one."""
    chosen: dict[str, _ComparedCase] = {}
    for case in sorted(_stored_cases(options, root), key=_is_not_comparable):
        name = case_name(case.row.benchmark, case.row.params)
        if arguments.selected(options, name):
            chosen.setdefault(name, case)
    if not chosen:
        raise UserError(f"No such case has results at both {options.before} and {options.after}.")
    if len(chosen) > 1:
        first = "".join(f"\n  {name}" for name in sorted(chosen)[:10])
        raise UserError(
            f"A script shows one case, and {len(chosen)} are selected."
            f" Narrow them down with -b. They begin with:{first}"
        )
    (case,) = chosen.values()
    return case


def _stored_cases(options: Namespace, root: Path) -> Iterator[_ComparedCase]:
    """Those that were tried at both points, and have a number at one of them at least."""
    for before, after in project.stored_pairs(root, options.before, options.after):
        if options.machine not in (None, before.machine):
            continue
        for row in judge.compare_points(before, after, Thresholds()):
            if row.judged.before and row.judged.after and row.judged.values != (None, None):
                yield _ComparedCase(row, before, after)


def _is_not_comparable(case: _ComparedCase) -> bool:
    return case.row.judged.verdict is Verdict.NOT_COMPARABLE


def _remarks(case: _ComparedCase) -> Iterator[str]:
    """The script's opening comment: each side's figure and versions, the cause, the machine."""
    row, before, after = case.row, case.before, case.after
    judged, (old, new) = row.judged, row.judged.values
    yield case_label(row.benchmark, row.params)
    has_figures = Quantity.from_unit(row.unit) is not Quantity.BEHAVIOUR
    for side, cell in (("Before,", judged.before), ("After,", judged.after)):
        assert cell
        figure = ": ".join(filter(None, [shown(cell, row.unit), cell.reading.reason]))
        origin = cell.reading.provenance
        keys = sorted(origin.keys() - _PRIVATE, key=lambda key: (key != "torch", key))
        versions = ", ".join(f"{key} {origin[key]}" for key in keys)
        yield f"  {figure if has_figures else side} with {versions}"
    if not judged.verdict.is_change:
        yield f"The verdict is: {'; '.join(filter(None, [judged.verdict, judged.reason]))}."
    elif not has_figures:
        yield f"It now {judged.reason}."
    elif old is not None and new is not None:
        timed = (
            p.cell(explanations.timed_with(row.benchmark), row.params) for p in (before, after)
        )
        operators = explanations.operator_changes(
            judged, (before.id, after.id), [*filter(None, timed)], row.unit
        )
        if cause := sentence_on_case(row.benchmark, row.params, operators, row.unit, new - old):
            yield cause
    machine = machines.machine_in_header(after.header)
    gpu = "" if machine.get("gpu", "none") == "none" else f" and {machine['gpu']}"
    yield f"Measured on {machine.get('num_cpu', '?')} cores of {machine.get('cpu', 'a CPU')}{gpu}."
