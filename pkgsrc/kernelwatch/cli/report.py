"""`kernelwatch report`: the figures of `analysis/derived.py` at one point, as tables.

They say how near each benchmark comes to the hardware's limits, when a CUDA graph pays off, which
implementation of an operator is the fastest, and what each rank of an all-reduce takes.
"""

from __future__ import annotations

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernelwatch.analysis import derived
from kernelwatch.cli import arguments, project
from kernelwatch.cli.json_output import print_json
from kernelwatch.errors import UserError
from kernelwatch.measure.metrics import metric_of
from kernelwatch.reporting import terminal
from kernelwatch.reporting.text import quantity, rate, times
from kernelwatch.results import store
from kernelwatch.results.points import Params, Point, case_name, plain, suite_of
from kernelwatch.results.quantities import SECONDS
from kernelwatch.results.verdicts import Verdict

_AGAINST_THE_FASTEST = {
    None: "lowest time",
    Verdict.SLOWER: "slower",
    Verdict.SAME: "as fast",
    Verdict.FASTER: "too close to call",  # side by side it was ahead, though its figure is not
    Verdict.INCONCLUSIVE: "too close to call",
    Verdict.NOT_COMPARABLE: "none: not timed side by side",
}


@dataclass(frozen=True)
class _MachineReport:
    """Its fields are the keys of `--json`."""

    machine: str
    ceilings: list[derived.Ceiling]
    shares: list[derived.Share]
    break_even: list[derived.BreakEven]
    ranks: list[derived.Ranks]
    implementations: list[derived.Implementation]


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add(
        "report", help="show how near the hardware's limits each benchmark is, and related figures"
    )
    parser.add_argument("point", help="a release, such as torch-2.13.0, or a commit")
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
    for report in reports:
        _print_ceilings(report)
        _print_shares(report)
        _print_break_evens(report)
        _print_implementations(report)
        _print_ranks(report)


def _drawing(points: Sequence[Point], name: str) -> str:
    for point in points:
        if drawing := derived.diamond_dot(point):
            return drawing
    raise UserError(
        f"{name} has no captured diamond, the CUDA graph that --dot draws. Measure it on a GPU"
        f" with `asv run '{name}^!' -b diamond`."
    )


def _report(point: Point, pattern: str, definitions: Mapping[str, Any]) -> _MachineReport:
    shares = [
        share
        for share in derived.shares(point)
        if re.search(pattern, case_name(share.benchmark, share.params))
    ]
    return _MachineReport(
        machine=point.machine,
        ceilings=derived.ceilings(point),
        shares=shares,
        break_even=derived.break_evens(point),
        ranks=derived.ranks(point),
        implementations=derived.implementations(point, definitions),
    )


def _print_ceilings(report: _MachineReport) -> None:
    terminal.print_table(
        f"The hardware's limits on {report.machine}",
        ["device", "limit", "measured", "on paper"],
        [
            [one.device, one.limit, rate(one.measured, one.limit), rate(one.paper, one.limit)]
            for one in report.ceilings
        ],
    )


def _print_shares(report: _MachineReport) -> None:
    terminal.print_table(
        f"How near each benchmark comes to those limits on {report.machine}",
        ["benchmark", "case", "time", "data moved", "arithmetic", "reaches", "of the limit"],
        map(_share_row, report.shares),
    )


def _share_row(share: derived.Share) -> list[str]:
    return [
        f"{suite_of(share.benchmark)} {metric_of(share.benchmark).name}",
        _case(share.params),
        _time(share.seconds),
        rate(share.bytes_per_second, derived.BANDWIDTH),
        rate(share.operations_per_second, "") if share.operations_per_second else "",
        "" if share.share is None else f"{share.share:.0%}",
        share.bound or "",
    ]


def _print_break_evens(report: _MachineReport) -> None:
    terminal.print_table(
        f"When a CUDA graph pays off on {report.machine}",
        ["work", "without a graph", "as a graph", "making the graph", "replays to pay off"],
        [
            [
                one.work,
                _time(one.stream_seconds),
                _time(one.graph_seconds),
                _time(one.setup_seconds),
                str(one.replays or "never"),
            ]
            for one in report.break_even
        ],
    )


def _print_implementations(report: _MachineReport) -> None:
    terminal.print_table(
        f"Implementations on {report.machine}",
        ["operator", "case", "implementation", "time", "over the lowest", "verdict"],
        [
            [
                suite_of(one.benchmark),
                _case(one.params),
                one.name,
                _time(one.seconds),
                times(one.over_fastest),
                _AGAINST_THE_FASTEST[one.verdict],
            ]
            for one in report.implementations
        ],
    )


def _print_ranks(report: _MachineReport) -> None:
    terminal.print_table(
        f"All-reduce on {report.machine}",
        ["case", "slowest rank of each call", "each rank"],
        [
            [_case(one.params), _time(one.slowest), ", ".join(map(_time, one.each))]
            for one in report.ranks
        ],
    )


def _case(params: Params) -> str:
    return " ".join(plain(params))


def _time(seconds: float) -> str:
    return quantity(seconds, SECONDS)
