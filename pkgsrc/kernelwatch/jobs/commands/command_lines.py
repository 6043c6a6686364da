"""A check's command, in which `--vary` may fill in values."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from kernelwatch.engine.commands.command_lines import (
    Command,
    command_from_words,
    functions_command,
    is_script,
    with_its_program,
)
from kernelwatch.jobs.commands import variations

__all__ = ["Command", "functions_command", "is_script", "typed_command", "with_values"]


def typed_command(
    template: Sequence[str], values: Mapping[str, str], *, may_be_installed: bool
) -> Command:
    """`values` are the first side's."""
    typed = variations.filled(template, values)
    command = command_from_words(typed, may_be_installed=may_be_installed)
    return dataclasses.replace(command, typed=("--", *template))


def with_values(command: Command, values: Mapping[str, str]) -> Command:
    """Each may be any word, even the script's name."""
    if not values:
        return command
    words = with_its_program(variations.filled(command.typed[1:], values))
    return dataclasses.replace(command, words=tuple(words))
