"""`kernelwatch releases`: list the releases of `releases.toml`, add one, or say which fit."""

from __future__ import annotations

import dataclasses
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from kernelwatch.cli import compatible, project
from kernelwatch.environments import new_rows
from kernelwatch.errors import UserError
from kernelwatch.project import release_names, releases
from kernelwatch.project.releases import Release


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("releases", help="list the releases, add one, or say which work together")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--add", metavar="NAME", help="such as torch-2.17.0rc1 or my-library-1.2")
    action.add_argument(
        "--add-newest",
        action="store_true",
        help="add torch's newest, and print the name of the row added, or nothing",
    )
    action.add_argument(
        "--compatible",
        metavar="NAME",
        help="print the newest torch, PyG, DGL and torch-sparse that work with this release",
    )
    action.add_argument(
        "--try-pairs",
        nargs="*",
        metavar="NAME",
        help="try each release of those libraries with each of torch, where that is still missing;"
        " name releases or libraries to try only those",
    )
    parser.add_argument("--index", help="the one place to take it from (default: pip's indexes)")
    parser.add_argument("--json", action="store_true", help="with --compatible, print JSON")
    parser.add_argument(
        "--again", action="store_true", help="with --try-pairs, also try those that were tried"
    )
    parser.set_defaults(run=_run)


def _run(options: Namespace) -> int:
    if options.json and options.compatible is None:
        raise UserError("--json goes with --compatible.")
    if options.again and options.try_pairs is None:
        raise UserError("--again goes with --try-pairs.")
    root = project.root_or_stand_in()
    if options.compatible is not None:
        return compatible.print_newest_set(root, options.compatible, as_json=options.json)
    if options.try_pairs is not None:
        compatible.try_pairs(root, options.try_pairs, again=options.again)
    elif options.add:
        print(_add(root, options.add, options.index).name)
    elif options.add_newest:
        if added := new_rows.add_newest(root, options.index):
            print(added.name)
    else:
        for rows in releases.load(root).axes.values():
            for row in rows:
                print(row.name)
    return 0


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
