"""What `asv run` prints: about a screen, whatever it has measured."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelwatch.project import manifest, releases, vcs
from kernelwatch.redaction import redacted
from kernelwatch.reporting import summaries, terminal
from kernelwatch.reporting.text import case_label, how_taken, shown
from kernelwatch.results import axes
from kernelwatch.results.points import Cell, Params

_MOST_RESULTS = 30  # that are listed one by one, unless asv is verbose


@dataclass(frozen=True)
class MeasuredPoint:
    """One point, by one command."""

    name: str
    cells: dict[tuple[str, Params], Cell]
    units: dict[str, str]  # by benchmark
    outputs: dict[str, str]  # what each case has printed
    same_as: str | None  # the commit that was measured in its place


def print_run(points: Sequence[MeasuredPoint], *, show_output: bool) -> None:
    own = [one for one in points if not one.same_as]
    count = sum(not cell.reading.outcome.skipped for one in own for cell in one.cells.values())
    is_listed = count <= _MOST_RESULTS or logging.getLogger().level < logging.INFO
    told: set[str] = set()
    printed: set[tuple[str, str]] = set()
    for one in points:
        if one.same_as:
            terminal.print_lines(
                [f"{one.name}: has the code of {one.same_as}, and shares its results."]
            )
            continue
        for case, text in one.outputs.items() if show_output else ():
            if (case, text) not in printed:  # a warning that every release gives is shown once
                terminal.print_lines([f"{case} printed:", *redacted(text).splitlines()])
        printed.update(one.outputs.items())
        first, *causes = summaries.run_summary(
            one.name, [(*case, cell) for case, cell in one.cells.items()]
        )
        # A cause that every release has is told once.
        news = [cause for cause in causes if cause not in told]
        told.update(causes)
        terminal.print_lines([first, *(_results(one) if is_listed else ()), *news])
    if not is_listed:
        print("`asv show POINT` lists the numbers.")


def _results(point: MeasuredPoint) -> Iterator[str]:
    """A gap's reason is told once, after them."""
    rows = [(case_label(*case), point.units[case[0]], cell) for case, cell in point.cells.items()]
    rows = [row for row in rows if not row[2].reading.outcome.skipped]
    width = max((len(label) for label, _, _ in rows), default=0)
    for label, unit, cell in rows:
        yield f"  {label:{width}}  {shown(cell, unit):9} {'; '.join(how_taken(cell))}".rstrip()


def print_next_commands(conf: Any, measured: list[str]) -> None:
    project = Path(conf.repo).absolute()
    if conf.dvcs == "none" or manifest.load(project) or not vcs.git_object(project, "HEAD"):
        return
    rows = releases.load(project)
    newest, name = rows.find(measured[0]), measured[0]
    axis = axes.axis_name(newest)
    if same_axis := [other for other in measured[1:] if axes.axis_name(rows.find(other)) == axis]:
        print(f"Next: asv compare {same_axis[-1]} {name}, or asv publish for the site.")
        return
    if newest:
        at = rows.axes[axis].index(newest)
        earlier = spec = rows.axes[axis][at - 1].name if at else ""
    else:
        earlier = (vcs.git_object(project, f"{name}^") or "")[:8]
        spec = f"'{earlier}^!'"
    print("Next: asv publish, for the site.")
    if earlier:
        print(f"To compare it with the one before: asv run {spec} && asv compare {earlier} {name}")
