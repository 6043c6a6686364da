"""`kernelwatch coverage`: which machines have measured which points and suites."""

from __future__ import annotations

import dataclasses
import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from kernelwatch.analysis.history import all_points
from kernelwatch.cli import project
from kernelwatch.errors import UserError
from kernelwatch.project import releases
from kernelwatch.reporting import coverage, terminal
from kernelwatch.results import axes, store


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("coverage", help="list what has been run, as a Markdown table")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.set_defaults(run=_show)


def _show(options: Namespace) -> None:
    root = project.root()
    results = project.results_dir(root)
    known = store.definitions(results)
    stored = [point.current(known) for point in all_points(results)]
    histories = coverage.coverages(stored, axes.by_history(root, releases.load(root)))
    if not histories:
        raise UserError("There are no results yet. Run `asv run HEAD`.")
    missing = coverage.never_tried(stored, known)
    if options.json:
        found = {"histories": list(map(dataclasses.asdict, histories)), "never_run": missing}
        print(json.dumps(found, indent=1))
    else:
        terminal.print_lines(coverage.markdown(histories, missing))
