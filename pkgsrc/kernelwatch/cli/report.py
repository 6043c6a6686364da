"""`kernelwatch report`: the figures of `analysis/derived.py` at one point, as tables.

They say how near each benchmark comes to the hardware's limits, when a CUDA graph pays off, which
implementation of an operator is the fastest, and what each rank of an all-reduce takes.
"""

from __future__ import annotations

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kernelwatch.analysis import derived
from kernelwatch.cli import arguments, project
from kernelwatch.cli.json_output import print_json
from kernelwatch.errors import UserError
from kernelwatch.reporting import names
from kernelwatch.reporting.printouts import hardware_report
from kernelwatch.reporting.printouts.hardware_report import MachineReport
from kernelwatch.results import store
from kernelwatch.results.points import Point, case_name


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add(
        "report", help="show how near the hardware's limits each benchmark is, and related figures"
    )
    parser.add_argument(
        "point", metavar="VERSION", help="a release, such as torch-2.13.0, or a commit"
    )
    parser.add_argument("-m", "--machine", help="default: every machine that has measured it")
    parser.add_argument(
        "-b",
        "--bench",
        default="",
        type=arguments.regex,
        help="a regular expression for the benchmarks to set against the limits",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON in place of the tables")
    form.add_argument(
        "--dot",
        action="store_true",
        help="print the CUDA graph that the `diamond` benchmark captured, for Graphviz",
    )
    parser.set_defaults(run=_run)


@store.without_collecting()
def _run(options: Namespace) -> None:
    points = project.stored_points(options.point, options.machine)
    if options.dot:
        print(_drawing(points, options.point))
        return
    definitions = store.definitions(project.results_dir(project.root()))
    reports = [_report(point, options.bench, definitions) for point in points]
    if options.json:
        print_json(reports)
        return
    param_names = {name: entry.get("param_names", []) for name, entry in definitions.items()}
    for point, report in zip(points, reports, strict=True):
        machine = names.machine(point.machine, point.hardware)
        hardware_report.show(report, machine, param_names)


def _drawing(points: Sequence[Point], name: str) -> str:
    for point in points:
        if drawing := derived.diamond_dot(point):
            return drawing
    raise UserError(
        f"{name} has no captured diamond, the CUDA graph that --dot draws. Measure it on a GPU"
        f" with `asv run '{name}^!' -b diamond`."
    )


def _report(point: Point, pattern: str, definitions: Mapping[str, Any]) -> MachineReport:
    shares = [
        share
        for share in derived.shares(point)
        if re.search(pattern, case_name(share.benchmark, share.params))
    ]
    return MachineReport(
        machine=point.machine,
        ceilings=derived.ceilings(point),
        shares=shares,
        break_even=derived.break_evens(point),
        ranks=derived.ranks(point),
        implementations=derived.implementations(point, definitions),
    )
