"""`kernelwatch init`: a history repository of the user's own."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.project import new_history, vcs
from kernelwatch.site import explorer_scripts
from kernelwatch.system import commands


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("init", help="start a history repository with our suites and an example")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument(
        "--workflows",
        action="store_true",
        help="add GitHub workflows, also to a history that exists: a daily look for a new torch,"
        " and a check of pull requests",
    )
    parser.set_defaults(run=_init)


def _init(options: Namespace) -> None:
    is_new = not (options.workflows and vcs.is_history(options.folder))
    if is_new:
        new_history.create(options.folder)
    if options.workflows:
        print(*(f"Wrote {path}" for path in new_history.add_workflows(options.folder)), sep="\n")
        print(
            f"Commit them. On GitHub, set the repository's variable {new_history.SOURCE_VARIABLE}"
            " to what pip is to install kernelwatch from, and let Pages deploy from Actions."
        )
    else:
        print("`kernelwatch init DIR --workflows` adds GitHub workflows to it, at any time.")
    if not is_new:
        return
    try:
        explorer_scripts.fetch()
    except UserError as error:
        commands.announce(f"{error} `kernelwatch explorer` tries again.")
    print(f"Next: cd {shlex.quote(str(options.folder))} && asv run HEAD -b example && asv publish")
