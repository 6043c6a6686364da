"""`--vary NAME=A,B`: each value makes a side, and takes the place of `{NAME}` in the command."""

from __future__ import annotations

import csv
import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kernelwatch.engine.commands import command_lines
from kernelwatch.engine.commands.command_lines import Command
from kernelwatch.errors import UserError

_PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")


@dataclass(frozen=True)
class Variation:
    name: str
    values: tuple[str, ...]


def parse(text: str) -> Variation:
    """A value with a comma goes in double quotes, as in CSV. A line break separates values too."""
    name, equals, listed = text.partition("=")
    if not equals or not _PLACEHOLDER.fullmatch(f"{{{name}}}"):
        raise UserError("--vary needs a name and its values, as in --vary workers=0,2,4.")
    values = [
        value for row in csv.reader(listed.splitlines(), skipinitialspace=True) for value in row
    ]
    if len(values) < 2:
        raise UserError(f"--vary {name} needs two values or more, with commas between them.")
    if len(set(values)) < len(values):
        raise UserError(f"--vary {name} lists a value twice.")
    return Variation(name, tuple(values))


def combinations(variations: Sequence[Variation], words: Sequence[str]) -> list[dict[str, str]]:
    """The values of each side, by name. Without a variation, that is one side with none."""
    names = [one.name for one in variations]
    in_command = {name for word in words for name in _PLACEHOLDER.findall(word)}
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"--vary {name} is given twice. List all of its values in one.")
        if name not in in_command:
            raise UserError(
                f"--vary {name} changes nothing, as the command after -- has no {{{name}}}. Write"
                f" it where the value belongs, as in `train.py --{name} {{{name}}}`, or for a"
                f" variable `env {name}={{{name}}} python train.py`."
            )
    every = itertools.product(*(one.values for one in variations))
    return [dict(zip(names, values, strict=True)) for values in every]


def filled(words: Sequence[str], values: Mapping[str, str]) -> list[str]:
    """A word that an empty value leaves empty goes, so `--vary amp=,--amp` tries a flag."""
    found = []
    for word in words:
        new = _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), word)
        if new or not word:
            found.append(new)
    return found


def typed_command(
    template: Sequence[str], values: Mapping[str, str], *, may_be_installed: bool
) -> Command:
    """`values` are the first side's."""
    typed = filled(template, values)
    command = command_lines.command_from_words(typed, may_be_installed=may_be_installed)
    return dataclasses.replace(command, typed=("--", *template))


def with_values(command: Command, values: Mapping[str, str]) -> Command:
    """Each may be any word, even the script's name."""
    if not values:
        return command
    words = command_lines.with_its_program(filled(command.typed[1:], values))
    return dataclasses.replace(command, words=tuple(words))
