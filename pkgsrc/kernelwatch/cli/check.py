"""`kernelwatch check` and `kernelwatch accept`: a paired comparison now, and its gate."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import signal
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelwatch.analysis import judge
from kernelwatch.cli import arguments, project
from kernelwatch.errors import UserError
from kernelwatch.jobs import checking
from kernelwatch.measure import settings
from kernelwatch.project import new_history, release_names
from kernelwatch.project.releases import Overlay
from kernelwatch.reporting import check_reports, progress, terminal
from kernelwatch.results import accepted
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.verdicts import Check, Comparison, Verdict
from kernelwatch.system import commands, files, machine_lock


def register(add: Callable[..., ArgumentParser]) -> None:
    check = add(
        "check", help="compare two environments, releases or commits now; exit 1 for a regression"
    )
    add_arguments(check)
    check.add_argument("others", nargs="*", metavar="more", help="further sides, to be ranked")
    check.epilog = (
        "To check a training script as it is, end with `-- train.py ARGUMENTS`, or with"
        " `-- -m MODULE ARGUMENTS`."
    )
    check.add_argument(
        "--script",
        type=Path,
        metavar="FILE",
        help="time this file's bench_* functions, each of which returns the function to time",
    )
    check.add_argument(
        "--hold",
        action="append",
        default=[],
        type=_pin,
        metavar="PACKAGE==VERSION",
        help="give both sides this version, to see whether a change stays; may be repeated",
    )
    check.add_argument(
        "--bisect", action="store_true", help="find each regression's first bad point"
    )
    check.add_argument(
        "--no-save", action="store_true", help="judge by its own rounds alone, and store none"
    )
    check.set_defaults(run=_check)

    accept = add("accept", help="accept the regressions between two stored points")
    _add_points(accept)
    accept.add_argument("--reason", required=True)
    accept.set_defaults(run=_accept)


def _pin(text: str) -> Overlay:
    wanted = release_names.parse(text) if "==" in text else None
    if not wanted:
        raise ArgumentTypeError(f"{text!r} is not like torch-geometric==2.6.1")
    if wanted.distribution == "torch":
        raise ArgumentTypeError("torch cannot be held; hold the other packages instead")
    return Overlay(wanted.distribution, str(wanted.version))


def _add_points(parser: ArgumentParser) -> None:
    parser.add_argument(
        "before", help="a Python interpreter, a commit, or a release such as 2.13.0 or dgl-1.1.3"
    )
    parser.add_argument("after")
    arguments.add_selection(parser)


def add_arguments(parser: ArgumentParser) -> None:
    """Those that a pack has too."""
    _add_points(parser)
    arguments.add_thresholds(parser)
    add = parser.add_argument
    add("--preset", choices=settings.PRESETS, help="default: quick, or `default` with -b")
    add(
        "--budget",
        type=arguments.positive,
        help="seconds to measure (default: 300; 60 for a script)",
    )
    add(
        "--risk",
        type=arguments.positive,
        help="that any verdict of the check is false, in percent (default: 0.1 for each)",
    )
    add("--explain", action="store_true", help="profile each change, and name its operators")
    add("--traces", type=Path, metavar="DIR", help="as --explain, and save both Chrome traces")
    add("--strict", action="store_true", help="exit 2 if any case stays inconclusive")
    add("--all", action="store_true", help="list the cases that are the same, too")
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--markdown", type=Path, metavar="FILE", help="also write a comment for a pull request")
    add("--junit", type=Path, metavar="FILE", help="also write JUnit XML")


def _check(options: Namespace) -> int:
    root = project.find_root()
    results = project.results_dir(root) if root and not options.no_save else None
    if options.script and options.program:
        raise UserError("Give either --script or a command after --, and not both.")
    own = {key: getattr(options, key) for key in ("script", "program", "bisect")}
    return run(root or new_history.stand_in(), results, options, holds=options.hold, **own)


def run(root: Path, results: Path | None, options: Namespace, **more: Any) -> int:
    """`more` is the part of the request that a pack has no options for."""
    if (options.risk or 0) > 50:
        raise UserError(f"--risk is in percent, and at most 50, not {options.risk:g}.")
    for path in filter(None, (options.markdown, options.junit)):
        files.require_writable(path)
    if options.traces:
        files.require_writable(options.traces / "trace.json")
    preset = options.preset or os.environ.get("KERNELWATCH_PRESET")
    os.environ["KERNELWATCH_PRESET"] = preset or ("default" if options.bench else "quick")
    request = checking.Request(
        options.before,
        options.after,
        options.bench,
        explain=options.explain,
        traces=options.traces,
        **more,
    )
    budget = options.budget or (60 if request.script or request.program else 300)
    rules = checking.Rules(
        arguments.thresholds(options), options.risk and options.risk / 100, budget
    )
    with (
        machine_lock.machine(),
        commands.interrupted_by(signal.SIGINT, signal.SIGTERM),
        contextlib.redirect_stdout(sys.stderr),
        progress.shown() as show,
    ):

        def tell(title: str, settled: int, total: int) -> None:
            show(f"{title}: {settled} of {total} settled; up to {rules.budget:g} s", settled, total)

        later = [options.after, *getattr(options, "others", ())]
        requests = [dataclasses.replace(request, after=after) for after in later]
        checkers = [checking.Checker(root, results, one, rules, tell) for one in requests]
        checks = [checker.check() for checker in checkers]

    if options.markdown:
        options.markdown.write_text(check_reports.markdown(*checks), encoding="utf-8")
    if options.junit:
        options.junit.write_text(
            check_reports.junit(*checks, strict=options.strict), encoding="utf-8"
        )
    ranking = check_reports.ranking(checks) if checks[1:] else []
    if options.json:
        reports = [{"format": 1, **dataclasses.asdict(check)} for check in checks]
        whole = {"format": 1, "ranking": ranking[0], "checks": reports} if ranking else reports[0]
        print(json.dumps(whole, indent=1))
    else:
        for check in checks:
            _show(check, shows_all=options.all or bool(request.script or request.program))
        terminal.print_lines(ranking)
    for warning in dict.fromkeys(warning for check in checks for warning in check.warnings):
        commands.announce(f"warning: {warning}")
    if any(case.fails_the_gate for check in checks for case in check.cases):
        return 1
    for check in checks:
        _require_settled(check, strict=options.strict)
    return 0


def _show(check: Check, *, shows_all: bool) -> None:
    hidden = [Verdict.NOT_COMPARABLE, *([] if shows_all else [Verdict.SAME])]
    rows = (check_reports.row(case) for case in check.cases if case.verdict not in hidden)
    terminal.print_table("", check_reports.HEADERS, rows)
    terminal.print_lines(
        [
            *check_reports.results(check),
            *check_reports.explained(check),
            *check_reports.gaps(check),
            *check_reports.packages(check),
            *([f"  {check.tell_apart}"] if check.tell_apart else []),
            check_reports.headline(check),
            f"Verdict: {check_reports.heading(check)}.",
        ]
    )


def _require_settled(check: Check, *, strict: bool) -> None:
    if any(case.may_hide_a_slowdown for case in check.cases):
        raise UserError(f"A slowdown was not ruled out. {check_reports.remedy(check)}")
    if strict and (unsure := sum(case.verdict is Verdict.INCONCLUSIVE for case in check.cases)):
        raise UserError(f"{unsure} cases are inconclusive. Raise --budget or --threshold.")


def _accept(options: Namespace) -> None:
    root = project.root()
    found: dict[str, Comparison] = {}
    for before, after in project.stored_pairs(root, options.before, options.after):
        for row in judge.compare_points(before, after, Thresholds()):
            identity, judged = (row.benchmark, row.params, row.version, row.unit), row.judged
            case = Comparison(*identity, judged.verdict, pairs=0, ratio=judged.ratio)
            if judged.verdict.is_worse and arguments.selected(options, case.name):
                found.setdefault(case.name, case)
    if not found:
        raise UserError(
            f"The results of {options.before} and {options.after} show no such regression."
            " Run `kernelwatch check` on them first."
        )
    accepted.add(
        root, list(found.values()), project.point_name(root, options.after), options.reason
    )
    print(*(f"Accepted {name}" for name in found), sep="\n")
    print(f"Commit {accepted.FILE_NAME} to share this.")
