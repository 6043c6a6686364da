"""The options of every subcommand that runs a user's own command: where, and what it may touch."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path

from kernelwatch.containment.sandbox import Permissions
from kernelwatch.environments import interpreter


def add_python(parser: ArgumentParser, meaning: str) -> None:
    parser.add_argument("--python", type=_interpreter, help=f"{meaning} (default: the active one)")


def add_permissions(add: Callable[..., object]) -> None:
    """`add` is the `add_argument` of a parser or of a group."""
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


def permissions(options: Namespace) -> Permissions:
    return Permissions(tuple(options.writable), options.network, options.unprotected)


def _interpreter(text: str) -> str:
    if python := interpreter.named(text):
        return str(python)
    raise ArgumentTypeError(f"{text!r} is neither a Python interpreter nor an environment")
