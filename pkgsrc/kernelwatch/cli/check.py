"""`kernelwatch check`: comparing two sides or more now, and the exit status that gates a change."""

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

from kernelwatch.cli import accept, arguments, project
from kernelwatch.containment.sandbox import Permissions
from kernelwatch.engine.commands import command_lines
from kernelwatch.engine.commands.budgets import Limits
from kernelwatch.environments import interpreter
from kernelwatch.errors import UserError
from kernelwatch.jobs import checking
from kernelwatch.jobs.commands import checking as command_checking
from kernelwatch.jobs.commands import reproducing, variations
from kernelwatch.measure import settings
from kernelwatch.project import new_history, release_names
from kernelwatch.project.releases import Overlay
from kernelwatch.redaction import redacted
from kernelwatch.reporting import progress, terminal
from kernelwatch.reporting.checks import benchmarks, junit, markdown, rankings, words
from kernelwatch.reporting.checks import commands as command_reports
from kernelwatch.results.verdicts import Check, CheckReport, Verdict
from kernelwatch.system import commands, files, machine_lock


def register(add: Callable[..., ArgumentParser]) -> None:
    check = add(
        "check", help="compare two environments, releases or commits now; exit 1 for a regression"
    )
    add_arguments(check, needs_two_sides=False)  # --vary makes sides too
    check.add_argument(
        "others", nargs="*", default=[], metavar="more", help="further sides, to be ranked"
    )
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
        "--bisect",
        action="store_true",
        help="find the commit, release, package or setting that is to blame",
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
    accept.register(add)


def _add_options_of_commands(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("for your own command or script").add_argument
    add(
        "--vary",
        action="append",
        default=[],
        metavar="NAME=A,B",
        help="make each value a side, in place of {NAME} in the command; may be repeated",
    )
    add("--to-end", action="store_true", help="watch the command to its end, whatever the budget")
    add("--ignore-results", action="store_true", help="do not fail for changed results")
    add(
        "--reproducer",
        type=Path,
        metavar="FILE",
        help="write the call that is to blame as a script for a bug report, and try it",
    )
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


def add_arguments(parser: ArgumentParser, *, needs_two_sides: bool = True) -> None:
    """Those that a pack has too."""
    text = "a Python interpreter, a commit, or a release such as 2.13.0 or dgl-1.1.3"
    for action in (parser.add_argument("before", help=text), parser.add_argument("after")):
        action.required = needs_two_sides
    arguments.add_selection(parser)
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
    if not options.program and (scripts := list(filter(command_lines.is_script, _names(options)))):
        raise UserError(f"To check {scripts[0]}, put -- before it.")
    if options.vary and not options.program:
        raise UserError("--vary needs your command after --, with {NAME} where the value belongs.")
    if len(_names(options)) < 2 and not options.vary:
        raise UserError("Name two sides to compare, such as `main .` or `old-env new-env`.")
    if options.script and options.program:
        raise UserError("Give either --script or a command after --, and not both.")
    if options.python and root:
        os.environ["KERNELWATCH_PYTHON"] = options.python
    if options.script or options.program:
        return _check_command(root or new_history.stand_in(), options)
    of_commands = [options.to_end, options.network, options.writable, options.unprotected]
    if any(of_commands) or options.reproducer:
        raise UserError("Those options are for your own command, after --, or for --script.")
    results = project.results_dir(root) if root and not options.no_save else None
    home = root or new_history.stand_in()
    return run(home, results, options, holds=options.hold, bisect=options.bisect)


def _names(options: Namespace) -> list[str]:
    """Of the sides, as typed. A pack takes no more than two."""
    typed = [options.before, options.after, *getattr(options, "others", ())]
    return [name for name in typed if name is not None]


def _check_command(root: Path, options: Namespace) -> int:
    _require_sound(options)
    if options.reproducer:
        reproducing.require_replaceable(options.reproducer)
    names = _names(options)
    values = variations.combinations(
        list(map(variations.parse, options.vary)), options.program or ()
    )
    if options.script:
        command = command_lines.functions_command(options.script)
    else:
        are_all_releases = bool(names) and all(map(release_names.parse, names))
        command = variations.typed_command(
            options.program, values[0], may_be_installed=not are_all_releases
        )
    thresholds = arguments.thresholds(options)
    if options.risk:  # which a step's time and the start-up share
        thresholds = dataclasses.replace(thresholds, risk=options.risk / 100 / 2)
    request = command_checking.CommandCheck(
        names,
        command,
        thresholds,
        Limits(options.budget, options.to_end),
        Permissions(tuple(options.writable), options.network, options.unprotected),
        values=values,
        patterns=options.bench,
        holds=options.hold,
        python=options.python,
        ignores_results=options.ignore_results,
        bisect=options.bisect,
        traces=options.traces,
        reproducer=options.reproducer,
    )
    try:
        with _measuring() as show:
            report = command_checking.check(root, request, show)
        return _report(report, options, lambda check: print(command_reports.text(check)))
    except UserError as error:
        print(terminal.wrapped(redacted(f"kernelwatch: {error}")), file=sys.stderr)
        return 2


def run(root: Path, results: Path | None, options: Namespace, **more: Any) -> int:
    """A check of benchmarks. `more` is the part of the request that a pack has no options for."""
    _require_sound(options)
    preset = options.preset or os.environ.get("KERNELWATCH_PRESET")
    os.environ["KERNELWATCH_PRESET"] = preset or ("default" if options.bench else "quick")
    request = checking.BenchmarkCheck(
        _names(options),
        arguments.thresholds(options),
        budget=options.budget or 300,
        risk=options.risk / 100 if options.risk else None,
        patterns=options.bench,
        explain=options.explain,
        traces=options.traces,
        **more,
    )
    with _measuring() as show:

        def tell(title: str, settled: int, total: int) -> None:
            text = f"{title}: {settled} of {total} settled; up to {request.budget:g} s"
            show(text, settled, total)

        report = checking.Checker(root, results, request, tell).check()
    for warning in dict.fromkeys(text for check in report.checks for text in check.warnings):
        commands.announce(f"warning: {warning}")
    return _report(report, options, lambda check: benchmarks.show(check, shows_all=options.all))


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


def _report(report: CheckReport, options: Namespace, show: Callable[[Check], None]) -> int:
    """Return the exit status."""
    if options.markdown:
        options.markdown.write_text(markdown.comment(report), encoding="utf-8")
    if options.junit:
        options.junit.write_text(junit.document(report, strict=options.strict), encoding="utf-8")
    if options.json:
        print(json.dumps(_as_json(report), indent=1))
    else:
        for check in report.checks:
            show(check)
            if report.ranking:
                print()
        if report.ranking:
            print(rankings.table(report.ranking), end="\n\n")
            print(terminal.wrapped(rankings.sentence(report.ranking)))
    if any(check.fails for check in report.checks):
        return 1
    for check in report.checks:
        _require_settled(check, strict=options.strict)
    return 0


def _as_json(report: CheckReport) -> dict[str, Any]:
    checks = [{"format": 1, **dataclasses.asdict(check)} for check in report.checks]
    if not report.ranking:
        return checks[0]
    return {
        "format": 1,
        "ranking": rankings.sentence(report.ranking),
        "sides": [dataclasses.asdict(side) for side in report.ranking],
        "checks": checks,
    }


def _require_settled(check: Check, *, strict: bool) -> None:
    if any(case.may_hide_a_slowdown for case in check.cases):
        raise UserError(f"A slowdown was not ruled out. {words.remedy(check)}")
    if strict and (unsure := sum(case.verdict is Verdict.INCONCLUSIVE for case in check.cases)):
        raise UserError(f"{unsure} cases are inconclusive. Raise --budget or --threshold.")
