"""The options and the report of every check, and the check of benchmarks, which a pack has too."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from kernelwatch.cli import arguments
from kernelwatch.errors import UserError
from kernelwatch.jobs import checking
from kernelwatch.measure import settings
from kernelwatch.reporting import progress, terminal
from kernelwatch.reporting.checks import benchmarks, junit, markdown, rankings, words
from kernelwatch.results.verdicts import Check, CheckReport, Verdict
from kernelwatch.system import commands, files, machine_lock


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


def side_names(options: Namespace) -> list[str]:
    """Of the sides, as typed. A pack takes no more than two."""
    typed = [options.before, options.after, *getattr(options, "others", ())]
    return [name for name in typed if name is not None]


def check_benchmarks(root: Path, results: Path | None, options: Namespace, **more: Any) -> int:
    """A check of benchmarks. `more` is the part of the request that a pack has no options for."""
    require_sound_options(options)
    preset = options.preset or os.environ.get("KERNELWATCH_PRESET")
    os.environ["KERNELWATCH_PRESET"] = preset or ("default" if options.bench else "quick")
    request = checking.BenchmarkCheck(
        side_names(options),
        arguments.thresholds(options),
        budget=options.budget or 300,
        risk=options.risk / 100 if options.risk else None,
        patterns=options.bench,
        explain=options.explain,
        traces=options.traces,
        **more,
    )
    with measuring() as show:

        def tell(title: str, settled: int, total: int) -> None:
            text = f"{title}: {settled} of {total} settled; up to {request.budget:g} s"
            show(text, settled, total)

        report = checking.Checker(root, results, request, tell).check()
    for warning in dict.fromkeys(text for check in report.checks for text in check.warnings):
        commands.announce(f"warning: {warning}")
    return report_and_exit_status(
        report, options, lambda check: benchmarks.show(check, shows_all=options.all)
    )


def require_sound_options(options: Namespace) -> None:
    if (options.risk or 0) > 50:
        raise UserError(f"--risk is in percent, and at most 50, not {options.risk:g}.")
    for path in filter(None, (options.markdown, options.junit)):
        files.require_writable(path)
    if options.traces:
        files.require_writable(options.traces / "trace.json")


@contextlib.contextmanager
def measuring() -> Iterator[Callable[[str, int, int], None]]:
    """Yields what to tell of the progress."""
    with (
        machine_lock.machine(),
        commands.interrupted_by(signal.SIGINT, signal.SIGTERM),
        contextlib.redirect_stdout(sys.stderr),
        progress.shown() as show,
    ):
        yield show


def report_and_exit_status(
    report: CheckReport, options: Namespace, show: Callable[[Check], None]
) -> int:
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
