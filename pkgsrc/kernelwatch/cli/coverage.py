"""`kernelwatch coverage`: which machines have measured which commits, releases and suites."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from kernelwatch.analysis import history
from kernelwatch.cli import project
from kernelwatch.cli.json_output import print_json
from kernelwatch.errors import UserError
from kernelwatch.project import releases
from kernelwatch.reporting import terminal
from kernelwatch.reporting.printouts import coverage
from kernelwatch.results import axes, store


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("coverage", help="list what has been measured on which machine, as Markdown")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.set_defaults(run=_run)


@store.without_collecting()
def _run(options: Namespace) -> None:
    root = project.root()
    results = project.results_dir(root)
    definitions = store.definitions(results)
    points = [point.current(definitions) for point in history.all_points(results)]
    histories = coverage.coverages(points, axes.by_history(root, releases.load(root)))
    if not histories:
        raise UserError("There are no results yet. Measure this commit with `asv run HEAD`.")
    never_run = coverage.never_tried(points, definitions)
    if options.json:
        print_json({"histories": histories, "never_run": never_run})
    else:
        terminal.print_lines(coverage.markdown(histories, never_run))
