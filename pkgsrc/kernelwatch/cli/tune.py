"""`kernelwatch tune`: where a script's step goes, and what makes it faster."""

from __future__ import annotations

import dataclasses
import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelwatch.analysis.tuning.records import Caveat, TuningReport
from kernelwatch.cli import any_check, arguments, own_commands
from kernelwatch.engine.commands import command_lines
from kernelwatch.errors import UserError
from kernelwatch.jobs.tuning import tuning
from kernelwatch.redaction import redacted
from kernelwatch.reporting import terminal
from kernelwatch.reporting.tuning import advice, step
from kernelwatch.system import files


def register(add: Callable[..., ArgumentParser]) -> None:
    tune = add(
        "tune",
        help="show where your script's step goes, and find the changes that make it faster",
        usage="%(prog)s [options] -- COMMAND",
        epilog="End with `--` and your command, such as `-- train.py --epochs 200`. Your files are"
        " not changed, and whatever the command writes is thrown away.",
    )
    option = tune.add_argument
    option("--profile-only", action="store_true", help="only show where a step goes")
    option("--patch", type=Path, metavar="FILE", help="write the best set's changes as a patch")
    for caveat, what in (
        (Caveat.LOWER_PRECISION, "TF32 or bfloat16"),
        (Caveat.OTHER_RANDOM, "a remedy that draws other numbers from the same seed"),
    ):
        option(
            advice.OPTIONS[caveat],
            action="append_const",
            const=caveat,
            dest="allowed",
            help=f"let the best set have {what}",
        )
    option(
        "--budget",
        type=arguments.positive,
        default=tuning.USUAL_BUDGET,
        metavar="SECONDS",
        help="the time to aim for (default: %(default)g)",
    )
    option("--json", action="store_true", help="print JSON in place of the text")
    own_commands.add_python(tune, "the interpreter or environment to run it in")
    own_commands.add_permissions(option)
    tune.set_defaults(run=_tune)


def _tune(options: Namespace) -> None:
    if not options.program:
        raise UserError("After -- comes your command, as in `kernelwatch tune -- train.py`.")
    if options.patch and options.profile_only:
        raise UserError("--profile-only tries no remedy, so there would be no patch to write.")
    if options.patch:
        _require_patch_file(options.patch)
    request = tuning.TuningRequest(
        command_lines.command_from_words(options.program, may_be_installed=True),
        own_commands.permissions(options),
        python=options.python,
        budget=options.budget,
        allowed=options.allowed or [],
        profiles_only=options.profile_only,
    )
    with any_check.measuring() as show:
        report = tuning.tune(request, show)
    if options.patch:  # an empty one too, lest an earlier run's be taken for it
        files.write_atomically(options.patch, report.advice.patch if report.advice else b"")
    if options.json:
        print(json.dumps(_without_secrets(_as_json(report)), indent=1))
    else:
        print(_as_text(report, options))


def _require_patch_file(path: Path) -> None:
    """`--patch train.py` is an easy slip, and must not cost the script."""
    files.require_writable(path)
    if path.exists() and path.read_bytes()[:6] not in (b"", b"--- a/"):
        raise UserError(f"{path} is no patch, and --patch would overwrite it. Name another file.")


def _as_text(report: TuningReport, options: Namespace) -> str:
    parts = [step.text(report.breakdown)]
    if not options.profile_only:
        parts += [advice.remedies_text(report), advice.best_text(report, options.patch)]
    parts += [terminal.wrapped(f"Warning: {warning}") for warning in report.warnings]
    return redacted("\n\n".join(filter(None, parts)))


def _as_json(report: TuningReport) -> dict[str, Any]:
    found = {"format": 1, **dataclasses.asdict(report)}
    del found["advice"]
    if report.advice and report.best:
        found["best"] = {
            **dataclasses.asdict(report.best),
            "patch": report.advice.patch.decode(errors="replace"),
            "to_paste": [dataclasses.asdict(lines) for lines in report.advice.to_paste],
            "conditions": report.advice.conditions,
            "rehearsal": dataclasses.asdict(report.advice.rehearsal),
        }
    return found


def _without_secrets(value: Any) -> Any:
    """Lines of the user's source may hold some."""
    if isinstance(value, dict):
        return {key: _without_secrets(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_secrets(item) for item in value]
    return redacted(value) if isinstance(value, str) else value
