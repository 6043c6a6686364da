"""`kernelwatch check`: comparing two sides or more now, and the exit status that gates a change."""

from __future__ import annotations

import dataclasses
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path

from kernelwatch.cli import accept, any_check, arguments, own_commands, project
from kernelwatch.engine.commands import command_lines
from kernelwatch.engine.commands.budgets import Limits
from kernelwatch.errors import UserError
from kernelwatch.jobs.commands import checking as command_checking
from kernelwatch.jobs.commands import reproducing, variations
from kernelwatch.project import new_history, release_names
from kernelwatch.project.releases import Overlay
from kernelwatch.redaction import redacted
from kernelwatch.reporting import terminal
from kernelwatch.reporting.checks import commands as command_reports


def register(add: Callable[..., ArgumentParser]) -> None:
    check = add(
        "check", help="compare two environments, releases or commits now; exit 1 for a regression"
    )
    any_check.add_arguments(check, needs_two_sides=False)  # --vary makes sides too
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
    own_commands.add_python(check, "the interpreter or environment in which commits run")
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
    own_commands.add_permissions(add)


def _pin(text: str) -> Overlay:
    wanted = release_names.parse(text) if "==" in text else None
    if not wanted:
        raise ArgumentTypeError(f"{text!r} is not like torch-geometric==2.6.1")
    if wanted.distribution == "torch":
        raise ArgumentTypeError("torch cannot be held; hold the other packages instead")
    return Overlay(wanted.distribution, str(wanted.version))


def _check(options: Namespace) -> int:
    root = project.find_root()
    if options.program == []:
        raise UserError("After -- comes your command, such as `train.py --epochs 200`.")
    if not options.program and (
        scripts := list(filter(command_lines.is_script, any_check.side_names(options)))
    ):
        raise UserError(f"To check {scripts[0]}, put -- before it.")
    if options.vary and not options.program:
        raise UserError("--vary needs your command after --, with {NAME} where the value belongs.")
    if len(any_check.side_names(options)) < 2 and not options.vary:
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
    return any_check.check_benchmarks(
        home, results, options, holds=options.hold, bisect=options.bisect
    )


def _check_command(root: Path, options: Namespace) -> int:
    any_check.require_sound_options(options)
    if options.reproducer:
        reproducing.require_replaceable(options.reproducer)
    names = any_check.side_names(options)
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
        own_commands.permissions(options),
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
        with any_check.measuring() as show:
            report = command_checking.check(root, request, show)
        return any_check.report_and_exit_status(
            report, options, lambda check: print(command_reports.text(check))
        )
    except UserError as error:
        print(terminal.wrapped(redacted(f"kernelwatch: {error}")), file=sys.stderr)
        return 2
