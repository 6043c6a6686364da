"""What `asv run` prints at its end: about a screen, whatever it has measured.

asv would print a table for each benchmark at each point, which is thousands of lines for a preset.
This gives a line for each point, tells each cause of failure once, and names the next command.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelwatch.project import manifest, releases, vcs
from kernelwatch.redaction import redacted
from kernelwatch.reporting import terminal
from kernelwatch.reporting.printouts import summaries
from kernelwatch.reporting.text import case_label, how_taken, shown
from kernelwatch.results import axes
from kernelwatch.results.points import Cell, Params

_MOST_RESULTS = 30  # that are listed one by one, unless asv is verbose


@dataclass(frozen=True)
class MeasuredPoint:
    """One point, by one command."""

    name: str
    cells: dict[tuple[str, Params], Cell]  # by benchmark and parameters
    units: dict[str, str]  # by benchmark
    outputs: dict[str, str]  # what each case has printed
    same_as: str | None  # the commit that was measured in its place

    @property
    def tried_cells(self) -> dict[tuple[str, Params], Cell]:
        return {key: cell for key, cell in self.cells.items() if not cell.reading.outcome.skipped}


def is_verbose() -> bool:
    return logging.getLogger().level < logging.INFO


def print_run(points: Sequence[MeasuredPoint], *, show_output: bool) -> None:
    results = sum(len(point.tried_cells) for point in points if not point.same_as)
    lists_results = results <= _MOST_RESULTS or is_verbose()
    # A warning or a failure that every release has is shown once.
    shown_outputs: set[tuple[str, str]] = set()
    shown_causes: set[str] = set()
    for point in points:
        if point.same_as:
            line = f"{point.name}: has the code of {point.same_as}, and shares its results."
            terminal.print_lines([line])
            continue
        if show_output:
            terminal.print_lines(_output_lines(point, shown_outputs))
            shown_outputs.update(point.outputs.items())
        cells = [(benchmark, params, cell) for (benchmark, params), cell in point.cells.items()]
        headline, *causes = summaries.run_summary(point.name, cells)
        terminal.print_lines([headline])
        if lists_results:
            terminal.print_lines(_result_lines(point))
        terminal.print_lines([cause for cause in causes if cause not in shown_causes])
        shown_causes.update(causes)
    if not lists_results:
        print("To list the numbers, run `asv show` with a commit or a release.")


def _output_lines(point: MeasuredPoint, already_shown: set[tuple[str, str]]) -> Iterator[str]:
    for case, text in point.outputs.items():
        if (case, text) not in already_shown:
            yield f"{case} printed:"
            yield from redacted(text).splitlines()


def _result_lines(point: MeasuredPoint) -> Iterator[str]:
    cells = point.tried_cells
    width = max((len(case_label(benchmark, params)) for benchmark, params in cells), default=0)
    for (benchmark, params), cell in cells.items():
        label = case_label(benchmark, params)
        value = shown(cell, point.units[benchmark])
        yield f"  {label:{width}}  {value:9} {'; '.join(how_taken(cell))}".rstrip()


def print_next_commands(conf: Any, measured: list[str]) -> None:
    """`measured` has the points' names, the newest first. A pack gives advice of its own."""
    project = Path(conf.repo).absolute()
    if conf.dvcs == "none" or manifest.load(project) or not vcs.git_object(project, "HEAD"):
        return
    rows = releases.load(project)
    newest, *older = measured
    release = rows.find(newest)
    axis = axes.axis_name(release)
    same_axis = [name for name in older if axes.axis_name(rows.find(name)) == axis]
    if same_axis:
        print(f"Next: asv compare {same_axis[-1]} {newest}, or asv publish for the site.")
        return
    print("Next: asv publish, for the site.")
    if release:
        place = rows.axes[axis].index(release)
        if place > 0:
            earlier = rows.axes[axis][place - 1].name
            _print_how_to_compare(earlier, newest, range_spec=earlier)
    elif parent := vcs.git_object(project, f"{newest}^"):
        _print_how_to_compare(parent[:8], newest, range_spec=f"'{parent[:8]}^!'")


def _print_how_to_compare(earlier: str, newest: str, range_spec: str) -> None:
    commands = f"asv run {range_spec} && asv compare {earlier} {newest}"
    print(f"To compare it with the one before: {commands}")
