"""`kernelwatch stacks`: list, make and remove the cached environments.

A stack is the virtual environment of one release of torch, with the libraries that go with it.
"""

from __future__ import annotations

import dataclasses
import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.cli import project
from kernelwatch.environments import extensions, interpreter, overlays, stacks
from kernelwatch.errors import UserError
from kernelwatch.project import release_names, releases
from kernelwatch.system import files


@dataclass(frozen=True)
class _ListedStack:
    """Its fields are the keys of `--json`."""

    release: str
    folder: str
    complete: bool
    bytes: int


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("stacks", help="list, make or remove the cached environments")
    parser.add_argument("--json", action="store_true", help="print the list as JSON")
    parser.set_defaults(run=_list)
    actions = parser.add_subparsers(metavar="ACTION")

    create = actions.add_parser("create", help="make a release's environment now")
    create.add_argument("release", nargs="?", help="default: `pinned` in releases.toml")
    create.add_argument(
        "--here", action="store_true", help="install its packages into this environment instead"
    )
    create.set_defaults(run=_create)

    remove = actions.add_parser("remove", help="delete environments; compiled wheels are kept")
    remove.add_argument("releases", nargs="*", help="such as torch-1.13.1; default: all")
    remove.add_argument(
        "--keep-pinned", action="store_true", help="keep that of `pinned` in releases.toml"
    )
    remove.set_defaults(run=_remove)


def _release_of(folder: Path) -> str:
    return folder.name.rpartition("-")[0]


def _list(options: Namespace) -> None:
    rows = [
        _ListedStack(
            release=_release_of(folder),
            folder=str(folder),
            complete=stacks.is_complete(folder),
            bytes=files.size_of(folder),
        )
        for folder in stacks.cached()
    ]
    if options.json:
        print(json.dumps([dataclasses.asdict(row) for row in rows], indent=1))
        return
    for row in rows:
        state = "ready" if row.complete else "half-made"
        print(f"{row.release:14} {state:10} {row.bytes / 1e9:4.1f} GB  {row.folder}")
    if not rows:
        print(f"No environment is cached in {stacks.stacks_dir()}.")


def _create(options: Namespace) -> None:
    root = project.root_or_stand_in()
    if options.release:
        release = project.release(root, options.release)
    else:
        release = releases.load(root).pinned
    if release.interpreter:
        raise UserError(
            f"{release.name} is an interpreter of your own, so there is nothing to make."
        )
    may_compile = stacks.compile_allowed()
    if options.here:
        _install_here(release, may_compile=may_compile)
        return
    stack = stacks.Stack(release)
    stack.create()
    stack.add_extensions(may_compile=may_compile, retry=True)
    if release.overlay:
        overlays.folder_of(release.overlay, stack.python)


def _install_here(release: releases.Release, *, may_compile: bool) -> None:
    python = Path(sys.executable)
    stacks.install_packages(python, release)
    if release.extensions:
        target = interpreter.probe(python)
        wheels = extensions.wheels(target, release.extensions, may_compile=may_compile, retry=True)
        stacks.install_wheels(python, wheels, "--reinstall")


def _remove(options: Namespace) -> None:
    cached = stacks.cached()
    names = {_full_name(name) for name in options.releases}
    if unknown := names - set(map(_release_of, cached)):
        raise UserError(
            f"No environment of {', '.join(sorted(unknown))} is cached. `kernelwatch stacks` lists"
            " those that are."
        )
    spared = None
    if options.keep_pinned:
        spared = stacks.Stack(releases.load(project.root_or_stand_in()).pinned).folder
    for folder in cached:
        if folder != spared and (not names or _release_of(folder) in names):
            stacks.remove(folder)
            print(f"Removed {folder}")
    stacks.drop_downloads()


def _full_name(typed: str) -> str:
    """Such as torch-2.5.1 for 2.5.1."""
    wanted = release_names.parse(typed)
    return wanted.name if wanted else typed
