"""`kernelwatch init`: a history repository of the user's own."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.project import new_history
from kernelwatch.site import explorer_scripts
from kernelwatch.system import commands


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("init", help="start a history repository with our suites and an example")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.set_defaults(run=_init)


def _init(options: Namespace) -> None:
    new_history.create(options.folder)
    try:
        explorer_scripts.fetch()
    except UserError as error:
        commands.announce(f"{error} `kernelwatch explorer` tries again.")
    print(f"Next: cd {shlex.quote(str(options.folder))} && asv run HEAD -b example && asv publish")
