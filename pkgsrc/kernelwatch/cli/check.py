"""`kernelwatch check` and `kernelwatch accept`: a paired comparison now, and its gate."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import signal
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from kernelwatch.analysis import judge
from kernelwatch.cli import arguments, project
from kernelwatch.containment.sandbox import Permissions
from kernelwatch.engine.commands.schedule import Limits
from kernelwatch.environments import interpreter
from kernelwatch.errors import UserError
from kernelwatch.jobs import checking
from kernelwatch.jobs.commands import checking as command_checking
from kernelwatch.jobs.commands import command_lines
from kernelwatch.measure import settings
from kernelwatch.project import new_history, release_names
from kernelwatch.project.releases import Overlay
from kernelwatch.redaction import redacted
from kernelwatch.reporting import check_reports, command_reports, progress, terminal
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
        "To check your own training as it is, end with `--` and its command, such as `-- train.py"
        " --epochs 200` or `-- bash run.sh`. Then a side can also be any commit of the repository"
        " that you are in, and `.` is its working tree."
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
    check.add_argument(
        "--python",
        type=_interpreter,
        help="the interpreter or environment in which commits run (default: the active one)",
    )
    _add_options_of_commands(check)
    check.set_defaults(run=_check)

    accept = add("accept", help="accept the regressions between two stored points")
    _add_points(accept)
    accept.add_argument("--reason", required=True)
    accept.set_defaults(run=_accept)


def _add_options_of_commands(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("for your own command or script").add_argument
    add("--to-end", action="store_true", help="watch the command to its end, whatever the budget")
    add("--ignore-results", action="store_true", help="do not fail for changed results")
    add("--network", action="store_true", help="let it reach the network")
    add(
        "--writable",
        action="append",
        default=[],
        type=Path,
        metavar="PATH",
        help="let it really change this file or folder; may be repeated",
    )
    add("--unprotected", action="store_true", help="run it even where no file can be protected")


def _interpreter(text: str) -> str:
    if python := interpreter.named(text):
        return str(python)
    raise ArgumentTypeError(f"{text!r} is neither a Python interpreter nor an environment")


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
        help="seconds to measure (default: 300; for your own script 60, or 30 on a GPU)",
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
    if options.program == []:
        raise UserError("After -- comes your command, such as `train.py --epochs 200`.")
    if not options.program and (scripts := list(filter(command_lines.is_script, options.others))):
        raise UserError(f"To check {scripts[0]}, put -- before it.")
    if options.script and options.program:
        raise UserError("Give either --script or a command after --, and not both.")
    if options.python and root:
        os.environ["KERNELWATCH_PYTHON"] = options.python
    if options.script or options.program:
        return _check_command(root or new_history.stand_in(), options)
    if any([options.to_end, options.network, options.writable, options.unprotected]):
        raise UserError("Those options are for your own command, after --, or for --script.")
    results = project.results_dir(root) if root and not options.no_save else None
    home = root or new_history.stand_in()
    return run(home, results, options, holds=options.hold, bisect=options.bisect)


def _check_command(root: Path, options: Namespace) -> int:
    _require_sound(options)
    names = [options.before, options.after, *options.others]
    if options.script:
        command = command_lines.functions_command(options.script)
    else:
        are_all_releases = all(map(release_names.parse, names))
        command = command_lines.typed_command(
            options.program, may_be_installed=not are_all_releases
        )
    thresholds = arguments.thresholds(options)
    if options.risk:  # which a step's time and the start-up share
        thresholds = dataclasses.replace(thresholds, risk=options.risk / 100 / 2)
    request = command_checking.CommandCheck(
        command,
        thresholds,
        Limits(options.budget, options.to_end),
        Permissions(tuple(options.writable), options.network, options.unprotected),
        patterns=options.bench,
        holds=options.hold,
        python=options.python,
        ignores_results=options.ignore_results,
        bisect=options.bisect,
        traces=options.traces,
    )
    try:
        with _measuring() as show:
            checks = command_checking.check(root, names, request, show)
        return _report(checks, options, lambda check: print(command_reports.text(check)))
    except UserError as error:
        print(terminal.wrapped(redacted(f"kernelwatch: {error}")), file=sys.stderr)
        return 2


def run(root: Path, results: Path | None, options: Namespace, **more: Any) -> int:
    """A check of benchmarks. `more` is the part of the request that a pack has no options for."""
    _require_sound(options)
    preset = options.preset or os.environ.get("KERNELWATCH_PRESET")
    os.environ["KERNELWATCH_PRESET"] = preset or ("default" if options.bench else "quick")
    request = checking.BenchmarkCheck(
        options.before,
        options.after,
        options.bench,
        explain=options.explain,
        traces=options.traces,
        **more,
    )
    rules = checking.Rules(
        arguments.thresholds(options), options.risk and options.risk / 100, options.budget or 300
    )
    with _measuring() as show:

        def tell(title: str, settled: int, total: int) -> None:
            show(f"{title}: {settled} of {total} settled; up to {rules.budget:g} s", settled, total)

        later = [options.after, *getattr(options, "others", ())]
        requests = [dataclasses.replace(request, after=after) for after in later]
        checkers = [checking.Checker(root, results, one, rules, tell) for one in requests]
        checks = [checker.check() for checker in checkers]
    for warning in dict.fromkeys(warning for check in checks for warning in check.warnings):
        commands.announce(f"warning: {warning}")
    return _report(checks, options, lambda check: _show(check, shows_all=options.all))


def _require_sound(options: Namespace) -> None:
    if (options.risk or 0) > 50:
        raise UserError(f"--risk is in percent, and at most 50, not {options.risk:g}.")
    for path in filter(None, (options.markdown, options.junit)):
        files.require_writable(path)
    if options.traces:
        files.require_writable(options.traces / "trace.json")


@contextlib.contextmanager
def _measuring() -> Iterator[Callable[[str, int, int], None]]:
    """Yields what to tell of the progress."""
    with (
        machine_lock.machine(),
        commands.interrupted_by(signal.SIGINT, signal.SIGTERM),
        contextlib.redirect_stdout(sys.stderr),
        progress.shown() as show,
    ):
        yield show


def _report(checks: list[Check], options: Namespace, show: Callable[[Check], None]) -> int:
    """Return the exit status."""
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
            show(check)
        for line in ranking:
            print(terminal.wrapped(line))
    if any(check.fails for check in checks):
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
