"""The `kernelwatch` command, which hands over to one of its subcommands.

A module of this package adds its subcommands with `register(add_parser)`, and gives each a `run`
that takes the parsed options and may return an exit status.
"""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version

from kernelwatch.cli.errors import exit_status

# The subcommands of each module, in the order of `--help`.
_COMMANDS_BY_MODULE = {
    "check": ["check", "accept"],
    "tune": ["tune"],
    "regressions": ["regressions"],
    "reproduce": ["reproduce"],
    "graphs": ["inspect"],
    "advise": ["advise"],
    "init": ["init"],
    "record": ["record"],
    "releases": ["releases"],
    "stacks": ["stacks"],
    "explorer": ["explorer"],
    "coverage": ["coverage"],
    "outcomes": ["outcomes"],
    "report": ["report"],
    "offline": ["pack", "import"],
    "spread": ["spread"],
    "merge_driver": ["merge-driver"],
    "migrate": ["migrate"],
}
_TAKE_A_COMMAND_LINE = ("check", "tune", "init", "record")  # the user's own, after `--`


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    command = words[0] if words else ""
    program = None
    if command in _TAKE_A_COMMAND_LINE and "--" in words:
        separator = words.index("--")
        words, program = words[:separator], words[separator + 1 :]
    options = _parser_for(command).parse_args(words, argparse.Namespace(program=program))
    run: Callable[[argparse.Namespace], int | None] = options.run
    return exit_status(lambda: run(options))


def _parser_for(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kernelwatch",
        description="Find out whether a release or a commit makes PyTorch code slower, hungrier"
        " for memory, or wrong.",
    )
    parser.add_argument(
        "--version", action="version", version=f"kernelwatch {version('kernelwatch')}"
    )
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _modules_needed_for(command):
        importlib.import_module(f"kernelwatch.cli.{module}").register(subcommands.add_parser)
    return parser


def _modules_needed_for(command: str) -> list[str]:
    """Its own, as importing them all doubles the time to start. Help and mistakes need all."""
    for module, commands in _COMMANDS_BY_MODULE.items():
        if command in commands:
            return [module]
    return list(_COMMANDS_BY_MODULE)


if __name__ == "__main__":
    sys.exit(main())
