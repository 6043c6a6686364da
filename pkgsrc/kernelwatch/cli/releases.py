"""`kernelwatch releases`: the rows of the release axis."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from kernelwatch.cli import project
from kernelwatch.project import newest_release, releases


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("releases", help="list the releases, or add torch's newest")
    parser.add_argument(
        "--add-newest", action="store_true", help="print the name of the row added, or nothing"
    )
    parser.add_argument(
        "--index", default=newest_release.PYPI, help="where to look (default: PyPI)"
    )
    parser.set_defaults(run=_run)


def _run(options: Namespace) -> None:
    root = project.root()
    rows = (
        [newest_release.add(root, options.index)]
        if options.add_newest
        else releases.load(root).rows
    )
    for row in filter(None, rows):
        print(row.name)
