"""The text of `kernelwatch regressions`: an overview of one screen, or findings in full."""

from __future__ import annotations

from collections.abc import Sequence

from kernelwatch.analysis.best_values import BestValues, Mark
from kernelwatch.analysis.series import Series
from kernelwatch.measure.record import DEVICES
from kernelwatch.reporting import markup, names, terminal
from kernelwatch.reporting.grouping import shortlists
from kernelwatch.reporting.grouping.findings import Finding
from kernelwatch.reporting.sentences import workarounds
from kernelwatch.reporting.sentences.changes import Kind
from kernelwatch.reporting.sentences.step_sentences import MachineLabels
from kernelwatch.reporting.text import counted, quantity
from kernelwatch.results import points

MOST_IN_FULL = 3  # findings that fit one screen with all their sentences
BEST_TITLES = ("current", "best on this device", "best on any device")

_TITLE_WIDTH = 21


def overview(found: Sequence[Finding]) -> list[str]:
    lines = []
    contenders = [shortlists.Contender(finding.kind, finding.series) for finding in found]
    for heading, positions in shortlists.positions_by_heading(contenders).items():
        lines.append(f"{heading}:")
        for finding in (found[position] for position in positions):
            lines += terminal.wrapped(f"- {_in_brief(finding)}").splitlines()
            if finding.replacement:
                lines.append(f"  {workarounds.in_brief(finding.replacement)}")
            elif finding.advice:
                lines += terminal.wrapped(f"  {finding.advice}").splitlines()
        lines.append("")
    return lines


def _in_brief(finding: Finding) -> str:
    """A change in the newest release has no later fate to tell."""
    if finding.lead and finding.after == finding.series.samples[-1].name:
        return f"{finding.headline}."
    return f"{finding.headline}. {finding.today}"


def how_to_see_more(found: Sequence[Finding]) -> list[str]:
    return [
        "To see some in full, add words to search for, such as a function, a library or a release:",
        f"  kernelwatch regressions {found[0].id}",
        "To see what one upgrade brings, add --from and --to. To see all in full, add --top 0.",
    ]


def in_full(found: Sequence[Finding], best: BestValues, labels: MachineLabels) -> list[str]:
    lines = []
    for number, finding in enumerate(found, 1):
        details = [*finding.sentences, *_best_lines(finding, best, labels), *_commands(finding)]
        lines += [f"{number}. {finding.headline}", *(f"   {line}" for line in details), ""]
    return lines


def _best_lines(finding: Finding, best: BestValues, labels: MachineLabels) -> list[str]:
    if finding.kind.is_failure or finding.kind is Kind.CHANGED:
        return []
    cells = best_cells(finding.series, best, labels)
    return [
        f"{title}:".ljust(_TITLE_WIDTH) + cell
        for title, cell in zip(BEST_TITLES, cells, strict=True)
    ]


def _commands(finding: Finding) -> list[str]:
    """Another project's results come without the means to measure them again."""
    environment = finding.series.environment
    if not points.is_ours(environment):
        return [f"The environment is {environment}."]
    lines = [f"To see it on your machine, run: {finding.command}"]
    if command := finding.command_without_other_changes:
        lines.append(f"To rule out the other packages that changed, run: {command}")
    return lines


def best_row(series: Series, best: BestValues, labels: MachineLabels) -> list[str]:
    name = names.benchmark(series.benchmark, series.param_names, series.params)
    return [markup.unmarked(name), *best_cells(series, best, labels)]


def best_cells(series: Series, best: BestValues, labels: MachineLabels) -> list[str]:
    """In the order of `BEST_TITLES`."""
    marks = best.for_series(series)
    in_order = (marks.current, marks.best_here, marks.best_anywhere)
    return [_mark(mark, series.unit, labels) if mark else "none" for mark in in_order]


def _mark(mark: Mark, unit: str, labels: MachineLabels) -> str:
    value = mark.outcome if mark.value is None else quantity(mark.value, unit)
    point = names.point(mark.point)
    words = f"{value} with {point}"
    if mark.torch and not point.startswith("torch "):
        words += f" and torch {mark.torch}"
    machine, _, device = mark.device.rpartition(" ")
    if device in DEVICES:
        words += f" on {names.device(device)}"
    words += f", measured on {labels.get(machine or device, mark.device)}"
    if mark.sdk:
        words += f", SDK {mark.sdk}"
    return words


def totals(found: Sequence[Finding], chosen: Sequence[Series]) -> str:
    regressions = [finding for finding in found if finding.lead]
    not_fixed = [finding for finding in regressions if finding.stands]
    followed = [series for series in chosen if len(series.samples) > 1]
    sentence = (
        f"Found {counted(len(regressions), 'regression')}, {len(not_fixed)} not fixed, in"
        f" {counted(len(followed), 'measurement')} with a history"
    )
    if always_there := len(found) - len(regressions):
        sentence += f", and {counted(always_there, 'older fault')}"
    return f"{sentence}."


def note_on_top(shown: int, total: int) -> list[str]:
    if shown >= total:
        return []
    first = "The first is" if shown == 1 else f"The first {shown} are"
    return [f"{first} shown; --top 0 shows all."]
