"""Reads, checks and writes `commands.toml`: the user's own commands that a history follows."""

from __future__ import annotations

import json
import math
import re
import shlex
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelwatch import redaction, suites
from kernelwatch.errors import UserError
from kernelwatch.project import releases
from kernelwatch.system import files

FILE_NAME = "commands.toml"
FORMAT = 1
_FEWEST_STEPS = 10
_OPTIONAL = {
    "python": str,
    "folder": str,
    "budget": int | float,
    "steps": int,
    "network": bool,
    "unprotected": bool,
}
_OF_A_SHELL = {"&&", "||", "|", ";", "&", ">", ">>", "<", "2>", "2>&1"}
_HEADING = f"# The commands that `asv run` measures at each commit.\nformat = {FORMAT}\n"


@dataclass(frozen=True)
class CommandEntry:
    name: str
    words: tuple[str, ...]
    python: str | None = None  # the environment in which commits run, in place of the pinned stack
    folder: str = "."  # in which it starts, within the repository
    budget: float | None = None  # seconds of steps for each point; None for the usual
    steps: int | None = None  # that are watched; None for as many as the first run had time for
    network: bool = False
    unprotected: bool = False


def load(project: Path) -> list[CommandEntry]:
    """From then on, the secrets among their arguments are kept out of all output."""
    path = project / FILE_NAME
    if not path.exists():
        return []
    try:
        return _parse(path.read_text(encoding="utf-8-sig"))
    except (OSError, RecursionError, ValueError) as error:
        raise UserError(f"{path}: {error}") from None


def add(project: Path, entry: CommandEntry) -> Path:
    """What the file already has stays as it is. Return its path."""
    path = project / FILE_NAME
    files.write_atomically(path, text_with(project, entry).encode())
    return path


def text_with(project: Path, entry: CommandEntry) -> str:
    """The file as it would be with one more entry. Raises if that is no good one."""
    path = project / FILE_NAME
    fields = {"name": entry.name, "run": shlex.join(entry.words)}
    if entry.python:
        fields["python"] = entry.python
    if entry.folder != ".":
        fields["folder"] = entry.folder
    lines = [f"{key} = {_quoted(value)}" for key, value in fields.items()]
    earlier = path.read_text(encoding="utf-8-sig") if path.exists() else _HEADING
    text = "\n".join([earlier.rstrip(), "", "[[command]]", *lines, ""])
    try:
        _parse(text)
    except ValueError as error:
        raise UserError(f"The command cannot be added to {path}: {error}") from None
    return text


def unused_name(project: Path, wanted: str) -> str:
    taken = {entry.name for entry in load(project)} | _names_of_suites()
    stem = re.sub(r"^(?=\d|$)|\W", "_", wanted, flags=re.ASCII)
    name, number = stem, 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name


def _quoted(text: str) -> str:
    """TOML's strings are JSON's, but for one more character that must be escaped."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _parse(text: str) -> list[CommandEntry]:
    data = tomllib.loads(text)
    if isinstance(data.get("format"), int) and data["format"] != FORMAT:
        raise ValueError(f"format {data['format']} needs a newer kernelwatch")
    if isinstance(data.get("command"), dict):
        raise ValueError("each entry begins with [[command]], in two pairs of brackets")
    releases.check_fields(data, "the top level", {}, {"format": int, "command": list})
    rows = enumerate(data.get("command", []), 1)
    entries = [_entry(row, f"command {number}") for number, row in rows]
    for name, count in Counter(entry.name for entry in entries).items():
        if count > 1:
            raise ValueError(f"two commands have the name {name!r}")
    return entries


def _entry(row: Any, where: str) -> CommandEntry:
    if isinstance(row, dict) and not isinstance(row.get("run", ""), str):  # it may hold a secret
        raise ValueError(f'{where}: run must be one text, such as "train.py --epochs 200"')
    releases.check_fields(row, where, {"name": str, "run": str}, _OPTIONAL)
    entry = CommandEntry(words=_words(row.pop("run"), where), **row)
    if not re.fullmatch(r"[A-Za-z_]\w*", entry.name, re.ASCII):
        raise ValueError(
            f"{where}: the name {entry.name!r} may hold only letters, digits and `_`, and may not"
            " start with a digit"
        )
    if entry.name in _names_of_suites():
        raise ValueError(f"{where}: kernelwatch has benchmarks by the name {entry.name!r}")
    if entry.python == "":
        raise ValueError(f'{where}: python must name an environment, such as ".venv"')
    if Path(entry.folder).is_absolute() or ".." in Path(entry.folder).parts:
        raise ValueError(f"{where}: folder must lie within the repository, and be relative to it")
    if entry.budget is not None and not 0 < entry.budget < math.inf:
        raise ValueError(f"{where}: budget must be a positive number of seconds")
    if entry.steps is not None and entry.steps < _FEWEST_STEPS:
        raise ValueError(f"{where}: steps must be at least {_FEWEST_STEPS}, not {entry.steps}")
    return entry


def _words(line: str, where: str) -> tuple[str, ...]:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise ValueError(f"{where}: run cannot be split into words: {error}") from None
    redaction.keep_secret(words)
    if not words or not words[0] or "\0" in line:
        raise ValueError(f'{where}: run must be a command, such as "train.py --epochs 200"')
    if _OF_A_SHELL.intersection(line.split()) & set(words) or words[0] == "cd":
        raise ValueError(
            f"{where}: no shell reads run. Put its lines into a script and name that. To start in"
            " another folder, set `folder`"
        )
    return tuple(words)


def _names_of_suites() -> set[str]:
    return {path.stem for path in suites.FOLDER.glob("[a-z]*.py")}
