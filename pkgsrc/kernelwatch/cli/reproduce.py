"""`kernelwatch reproduce`: one finding as a script for a bug report."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.analysis import comparisons, explanations, series
from kernelwatch.cli import arguments, project
from kernelwatch.errors import UserError
from kernelwatch.measure import hardware
from kernelwatch.reporting import check_reports, reproducers
from kernelwatch.reporting.explanations import sentence
from kernelwatch.reporting.text import case_label, quantity, shown
from kernelwatch.results import machines
from kernelwatch.results.points import Cell, Params, case_name
from kernelwatch.system import files

_PRIVATE = ("harness", "kernel", "subject")  # of a provenance, and of no use to another project


@dataclass(frozen=True)
class _Finding:
    benchmark: str
    params: Params
    unit: str
    machine: dict[str, str]
    figures: tuple[str, str]
    origins: tuple[dict[str, str], dict[str, str]]
    remark: str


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
    results = project.results_dir(root)
    ends = tuple(project.point_id(root, name) for name in (options.before, options.after))
    own = hardware.detect().name
    chosen: dict[str, _Finding] = {}
    # A check is surer than two stored points, and so replaces them.
    known = [*_stored(results, ends), *_checked(results, ends)]
    for one in sorted(known, key=lambda one: one.machine["machine"] == own):
        name = case_name(one.benchmark, one.params)
        if options.machine in (None, one.machine["machine"]) and arguments.selected(options, name):
            chosen[name] = one
    if not chosen:
        raise UserError(f"No such case has results at both {options.before} and {options.after}.")
    if len(chosen) > 1:
        first = "".join(f"\n  {name}" for name in sorted(chosen)[:10])
        raise UserError(f"A script is of one case, and -b leaves {len(chosen)}. The first:{first}")
    (found,) = chosen.values()
    text = reproducers.script(found.benchmark, found.params, found.unit, list(_remarks(found)))
    if options.output:
        files.write_atomically(options.output, text.encode())
        print(f"Wrote {options.output}. Run it in both environments.")
    else:
        print(text, end="")


def _stored(results: Path, ends: tuple[str, ...]) -> Iterator[_Finding]:
    stored = project.all_points(results)
    units = {name: entry["unit"] for name, entry in series.definitions(results).items()}
    for old, new in ((a, b) for a in stored if a.id == ends[0] for b in stored if b.id == ends[1]):
        rows = comparisons.rows(old, new, units) if old.machine == new.machine else ()
        for row in rows:
            if (
                not (row.before and row.after and row.unit)
                or row.before.value is row.after.value is None
            ):
                continue
            remark = f"Take care: {row.obstacle}." if row.obstacle else ""
            tables = (
                point.tables.get(explanations.timed_with(row.benchmark)) for point in (old, new)
            )
            timed = [
                table.cells[row.params] for table in tables if table and row.params in table.cells
            ]
            operators, added = explanations.of_cells((row.before, row.after), timed, row.unit)
            yield _Finding(
                row.benchmark,
                row.params,
                row.unit,
                machines.of(new.header),
                (_figure(row.before, row.unit), _figure(row.after, row.unit)),
                (row.before.reading.provenance, row.after.reading.provenance),
                remark or sentence(operators, row.unit, added),
            )


def _figure(cell: Cell, unit: str) -> str:
    return ": ".join(filter(None, [shown(cell, unit), cell.reading.reason]))


def _checked(results: Path, ends: tuple[str, ...]) -> Iterator[_Finding]:
    for check in project.stored_checks(results):
        for case in check.cases if (check.before.id, check.after.id) == ends else ():
            if not case.conclusive:
                continue
            values = (
                case.before,
                case.after
                if case.before is None or case.after is None
                else case.before + case.added,
            )
            old, new = (
                case.note if value is None else quantity(value, case.unit) for value in values
            )
            origins = (check.before.provenance, check.after.provenance)
            identity = (case.benchmark, case.params, case.unit)
            yield _Finding(
                *identity, check.machine, (old, new), origins, check_reports.explanation(case)
            )


def _remarks(found: _Finding) -> Iterator[str]:
    yield case_label(found.benchmark, found.params)
    for figure, origin in zip(found.figures, found.origins, strict=True):
        keys = sorted(origin.keys() - _PRIVATE, key=lambda key: (key != "torch", key))
        yield f"  {figure} with {', '.join(f'{key} {origin[key]}' for key in keys)}"
    if found.remark:
        yield found.remark
    machine = found.machine
    gpu = "" if machine.get("gpu", "none") == "none" else f" and {machine['gpu']}"
    yield f"Measured on {machine.get('num_cpu', '?')} cores of {machine.get('cpu', 'a CPU')}{gpu}."
