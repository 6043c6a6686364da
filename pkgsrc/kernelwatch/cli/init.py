"""`kernelwatch init`: a history of the user's own, in a new repository or in one that exists."""

from __future__ import annotations

import contextlib
import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from kernelwatch.engine.commands.command_lines import command_from_words
from kernelwatch.environments import activation, interpreter, package_index
from kernelwatch.errors import UserError
from kernelwatch.project import (
    adoption,
    asv_conf,
    command_entries,
    new_history,
    releases,
    vcs,
    workflows,
)
from kernelwatch.project.command_entries import CommandEntry
from kernelwatch.redaction import redacted_arguments
from kernelwatch.reporting import terminal
from kernelwatch.site import explorer_scripts
from kernelwatch.system import commands


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("init", help="start tracking performance, in a new folder or in your repository")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument(
        "--package",
        metavar="DIR",
        help="in a repository, the one to follow, or . for the modules at its top (default: it is"
        " found)",
    )
    parser.add_argument(
        "--workflows",
        action="store_true",
        help="add GitHub workflows, also to a history that exists: they measure each push and each"
        " new torch, and check pull requests",
    )
    parser.add_argument(
        "--python",
        metavar="ENV",
        help="the environment or interpreter in which the command runs (default: the repository's"
        " .venv, or else the active one)",
    )
    parser.epilog = (
        "To follow your own training as it is, end with `--` and its command, such as `-- train.py"
        " --epochs 200`. That also adds one to a history that exists."
    )
    parser.set_defaults(run=_init)


def _init(options: Namespace) -> None:
    folder = options.folder
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} exists and is not a folder. Name a new one.")
    is_history = vcs.is_history(folder) and (folder / releases.FILE_NAME).exists()
    has_files = folder.exists() and any(folder.iterdir())
    if options.program is not None and not has_files:
        raise UserError(f"{folder} has no command to follow. Name the top of your repository.")
    if options.python and options.program is None:
        raise UserError("--python is for your own command, after --.")
    entry = None if options.program is None else _entry(folder, options.program, options.python)
    if is_history and (entry or options.workflows):
        _add_to_history(folder, entry, with_workflows=options.workflows)
        return
    if has_files:
        adopted = adoption.adopt(folder, options.package, package_index.name_at, entry)
        terminal.print_lines(_command_lines(entry) if entry else _subject_lines(adopted))
        terminal.print_lines(_written_lines(adopted))
    else:
        new_history.create(folder)
    if options.workflows:
        _add_workflows(folder)
    else:
        print("`kernelwatch init DIR --workflows` adds GitHub workflows, now or later.")
    try:
        explorer_scripts.fetch()
    except UserError as error:
        commands.announce(f"{error} `kernelwatch explorer` tries again.")
    # A new history has all the built-in suites too, which are too slow for a first try.
    print(f"Next: {_first_commands(folder, None if has_files else 'example')}")


def _add_to_history(folder: Path, entry: CommandEntry | None, *, with_workflows: bool) -> None:
    if with_workflows:
        _add_workflows(folder)
    if entry:
        path = command_entries.add(folder, entry)
        terminal.print_lines([*_command_lines(entry), f"Wrote {path}"])
        pattern = f"^{entry.name}[.]"
        print(f"Next: {_first_commands(folder, pattern)}")


def _entry(project: Path, words: list[str], python: str | None) -> CommandEntry:
    """The command starts where it was typed, if that is within the repository."""
    if not words:
        raise UserError("After -- comes your command, such as `train.py --epochs 200`.")
    top = project.resolve()
    start = Path.cwd() if Path.cwd().is_relative_to(top) else top
    with contextlib.chdir(start):
        command = command_from_words(words, may_be_installed=True)
    return CommandEntry(
        command_entries.unused_name(project, command.name),
        tuple(words),
        python=_portable_name(_users_python(top, python), top),
        folder=start.relative_to(top).as_posix(),
    )


def _users_python(top: Path, given: str | None) -> Path:
    if given:
        python = interpreter.named(given)
        if not python:
            raise UserError(f"--python {given} is neither a Python interpreter nor an environment.")
        interpreter.require_measurable(python)
        return python
    for name in (".venv", "venv"):
        python = interpreter.named(str(top / name))
        if python and activation.layout_of(python).has_torch:
            return python
    return activation.active_python()


def _portable_name(python: Path, top: Path) -> str:
    """commands.toml is committed, so it names no folder of this machine if that can be helped."""
    environment = python.parents[1]
    named = environment if interpreter.named(str(environment)) == python else python
    if named.is_relative_to(top):
        return named.relative_to(top).as_posix()
    if named.is_relative_to(Path.home()):
        return f"~/{named.relative_to(Path.home())}"
    return "python" if interpreter.named("python") == python else str(named)


def _command_lines(entry: CommandEntry) -> list[str]:
    shown = redacted_arguments(entry.words)
    where = "the active environment" if entry.python == "python" else entry.python
    lines = [f"The history follows `{shlex.join(shown)}` as {entry.name}. Commits run in {where}."]
    if shown != list(entry.words):
        lines.append(
            f"Its arguments seem to hold a secret. Results will not, but"
            f" {command_entries.FILE_NAME} does. Before you commit that, have the command read the"
            " secret from a variable."
        )
    return lines


def _add_workflows(folder: Path) -> None:
    for path in workflows.add(folder):
        print(f"Wrote {path}")
    if not workflows.has_source(folder):
        print(
            "The workflows do not know where to install kernelwatch from, since GitHub cannot reach"
            f" the source of this copy. Add a line to {folder / workflows.SOURCE_FILE}, such as"
            " git+URL@COMMIT."
        )
    print('Commit them. In the settings of GitHub Pages, choose "GitHub Actions" as the source.')


def _first_commands(folder: Path, pattern: str | None) -> str:
    config = asv_conf.option(folder)
    selection = f" -b {shlex.quote(pattern)}" if pattern else ""
    steps = [f"asv run{config} HEAD{selection}", f"asv publish{config}"]
    if folder != Path():
        steps.insert(0, f"cd {shlex.quote(str(folder))}")
    return " && ".join(steps)


def _subject_lines(adopted: adoption.Adopted) -> list[str]:
    needed = adopted.dependencies
    if needed.requirements:
        needs = ", ".join(needed.requirements)
    elif needed.gaps:
        needs = "none that could be read"
    else:
        needs = "none"
    if adopted.subject == releases.FLAT:
        followed = "the modules at the top of this repository"
    else:
        followed = f"the package {adopted.subject}"
    lines = [
        f"The history follows {followed}. Dependencies beside torch: {needs}.",
        *needed.gaps,
    ]
    if needed.gaps:
        lines.append(f"Add what it still needs to each `packages` list in {releases.FILE_NAME}.")
    if adopted.pinned_by_rows:
        lines.append(
            "Each release of torch is measured with the versions that go with it, in place of"
            f" {', '.join(adopted.pinned_by_rows)}."
        )
    return lines


def _written_lines(adopted: adoption.Adopted) -> list[str]:
    lines = [f"Wrote {path}" for path in adopted.written]
    if adopted.their_results:
        lines.append(
            f"Your {asv_conf.FILE_NAME} works as before, and its benchmarks are the ones measured."
            f" `kernelwatch regressions --results {adopted.their_results}` reads its results."
        )
    return lines
