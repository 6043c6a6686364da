"""`kernelwatch record`: adding the calls of a user's command to the history's table."""

from __future__ import annotations

import math
import signal
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence

from kernelwatch.cli import arguments, own_commands, project
from kernelwatch.cli.json_output import print_json
from kernelwatch.engine.commands import command_lines
from kernelwatch.errors import UserError
from kernelwatch.jobs import recording
from kernelwatch.jobs.recording import Recording, RecordRequest, RemarkOnCall
from kernelwatch.reporting import terminal
from kernelwatch.reporting.text import counted, listed
from kernelwatch.system import commands, machine_lock
from kernelwatch.watcher.messages import NEVER
from kernelwatch.workloads.recorded import table


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("record", help=f"add the calls that your training makes to {table.FILE_NAME}")
    parser.epilog = (
        "End with `--` and your command, such as `-- train.py --epochs 200`. It runs as in a check,"
        " and changes none of your files. Afterwards `asv run -b calls` measures its calls."
    )
    parser.add_argument(
        "--steps",
        type=arguments.count,
        default=10,
        help="end it after so many steps of its optimizer (default: %(default)s)",
    )
    parser.add_argument(
        "--budget",
        type=arguments.positive,
        default=120,
        help="end it after so many seconds (default: %(default)s)",
    )
    parser.add_argument("--to-end", action="store_true", help="watch it to its end instead")
    parser.add_argument("--json", action="store_true", help="print JSON")
    own_commands.add_python(parser, "the interpreter or environment in which it runs")
    own_commands.add_permissions(parser.add_argument)
    parser.set_defaults(run=_run)


def _run(options: Namespace) -> None:
    if not options.program:
        raise UserError("After -- comes your command, such as `train.py --epochs 200`.")
    root = project.root()
    request = RecordRequest(
        command_lines.command_from_words(options.program, may_be_installed=True),
        own_commands.permissions(options),
        options.python,
        steps=NEVER if options.to_end else options.steps,
        seconds=math.inf if options.to_end else options.budget,
    )
    with machine_lock.machine(), commands.interrupted_by(signal.SIGINT, signal.SIGTERM):
        found = recording.record(root, request, commands.announce)
    if options.json:
        print_json(found)
    else:
        print("\n".join(map(terminal.printable, _lines(found))))


def _lines(found: Recording) -> list[str]:
    extent = "the whole run" if found.has_ended else f"the first {counted(found.steps, 'step')}"
    lines = [f"  {row}" for row in found.added]
    if lines:
        lines.insert(0, f"Added {counted(len(found.added), 'call')}, from {extent}:")
    else:
        lines.append(f"Nothing was added, from {extent}.")
    if found.known:
        lines.append(f"{table.FILE_NAME} already had {counted(found.known, 'call')}.")
    lines += _section("Not recorded:", found.left_out)
    lines += _section("Added, but with made-up values they differ from float64 here:", found.wrong)
    if found.written:
        lines.append(f"Wrote {listed(found.written)}. To measure them: asv run 'HEAD^!' -b calls")
    return lines


def _section(title: str, remarks: Sequence[RemarkOnCall]) -> list[str]:
    lines = []
    for remark in remarks:
        where = f" at {remark.line}" if remark.line else ""
        lines.append(f"  {remark.function}{where}: {remark.reason}")
    return [title, *lines] if lines else []
