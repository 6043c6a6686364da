"""`kernelwatch releases`: list the releases that `releases.toml` has, or add one to it."""

from __future__ import annotations

import dataclasses
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from kernelwatch.cli import project
from kernelwatch.environments import new_rows
from kernelwatch.errors import UserError
from kernelwatch.project import release_names, releases
from kernelwatch.project.releases import Release


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("releases", help="list the releases, or add one")
    adding = parser.add_mutually_exclusive_group()
    adding.add_argument("--add", metavar="NAME", help="such as torch-2.17.0rc1 or my-library-1.2")
    adding.add_argument(
        "--add-newest",
        action="store_true",
        help="add torch's newest, and print the name of the row added, or nothing",
    )
    parser.add_argument("--index", help="the one place to take it from (default: pip's indexes)")
    parser.set_defaults(run=_run)


def _run(options: Namespace) -> None:
    root = project.root_or_stand_in()
    if options.add:
        print(_add(root, options.add, options.index).name)
    elif options.add_newest:
        if added := new_rows.add_newest(root, options.index):
            print(added.name)
    else:
        for rows in releases.load(root).axes.values():
            for row in rows:
                print(row.name)


def _add(root: Path, name: str, index: str | None) -> Release:
    wanted = release_names.parse(name)
    if not wanted:
        raise UserError(f"{name} is not a package and a version, such as torch-2.14.1.")
    if index and wanted.row_in(releases.load(root)):
        raise UserError(
            f"{wanted.name} is in {releases.FILE_NAME} already. Name another build with its local"
            f" version, such as {wanted.name}+cu126, or edit its row."
        )
    return new_rows.add(root, dataclasses.replace(wanted, index=index or wanted.index))
