"""What `asv run` prints: a line for each case that ran, and a summary."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log

from kernelwatch.asv_plugin import recording
from kernelwatch.project import manifest, releases, vcs
from kernelwatch.reporting import summaries, terminal
from kernelwatch.reporting.text import how_taken
from kernelwatch.results import axes, points
from kernelwatch.results.points import Cell


def log_result(
    stock: Callable[..., Any], results: Any, benchmark: Any, show_stderr: bool = False
) -> None:
    name, measured = benchmark["name"], recording.measured(results)
    if not measured:
        stock(results, benchmark, show_stderr=show_stderr)
        return
    rows = [
        (" ".join(points.plain(params)), _text(cell, benchmark["unit"]))
        for (owner, params), cell in measured.cells.items()
        if owner == name and not cell.reading.outcome.skipped
    ]
    width = max((len(case) for case, _ in rows), default=0)
    lines = [f"{case:{width}}  {text}".lstrip() for case, text in rows]
    log.add_padded("failed" if results.errcode.get(name) else "ok" if lines else "skipped")
    if lines:
        log.info("\n".join(lines), color="default")
    if show_stderr and results.stderr.get(name):
        with log.indent():
            log.error(results.stderr[name])


def _text(cell: Cell, unit: str) -> str:
    """A gap's reason is told once, in the summary."""

    def show(value: float) -> str:
        return str(util.human_value(float(f"{value:.3g}"), unit))

    stored, reading = cell.value, cell.reading
    if stored is None:
        return reading.outcome.value
    if reading.value is not None and reading.value < reading.floor:
        return f"{show(reading.value)} (stored as the floor, {show(stored)})"
    return "  ".join([f"{show(stored):7}", "; ".join(how_taken(cell))]).rstrip()


def summarise_run(stock: Callable[..., Any], conf: Any, *arguments: Any, **options: Any) -> Any:
    status = stock(conf, *arguments, **options)
    log.flush()
    visits = recording.current.measured
    for one in visits:
        results = [(*case, cell) for case, cell in one.cells.items()]
        terminal.print_lines(["", *summaries.of_run(one.name, results)])
    # `continuous` goes on by itself, and a pack says what to do with its bundle.
    if visits and not (options.get("dry_run") or "_returns" in options):
        terminal.print_lines(_next_commands(conf, [one.name for one in visits]))
    return status


def _next_commands(conf: Any, measured: list[str]) -> list[str]:
    project = Path(conf.repo).absolute()
    if conf.dvcs == "none" or manifest.load(project):
        return []
    rows = releases.load(project)
    newest, name = rows.find(measured[0]), measured[0]
    axis = axes.of(newest)
    same_axis = [other for other in measured[1:] if axes.of(rows.find(other)) == axis]
    if same_axis:
        return [f"Next: asv compare {same_axis[-1]} {name}, or asv publish for the site."]
    if newest:
        at = rows.axes[axis].index(newest)
        earlier = spec = rows.axes[axis][at - 1].name if at else ""
    else:
        earlier = (vcs.git_object(project, f"{name}^") or "")[:8]
        spec = f"'{earlier}^!'"
    if not earlier:
        return ["Next: asv publish, for the site."]
    return [
        "Next: asv publish, for the site.",
        f"To compare it with the one before: asv run {spec} && asv compare {earlier} {name}",
    ]
