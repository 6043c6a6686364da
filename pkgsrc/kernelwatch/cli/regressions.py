"""`kernelwatch regressions`: what got worse in a stored history, the most serious first.

It reads this repository's results, or any folder of asv results. Outside a history it lists what
kernelwatch's own history of torch has found. It measures nothing. docs/verdicts.md has its JSON.
"""

from __future__ import annotations

import dataclasses
import math
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kernelwatch.analysis import compatibility_table, derived, history, series, steps
from kernelwatch.analysis.best_values import BestValues
from kernelwatch.analysis.compatibility_table import CompatibilityTable
from kernelwatch.analysis.series import Series
from kernelwatch.analysis.steps import State, Step
from kernelwatch.cli import arguments, project
from kernelwatch.cli.json_output import fields_by_name, print_json
from kernelwatch.errors import UserError
from kernelwatch.project import releases
from kernelwatch.reporting import markup, names, next_steps, published, terminal
from kernelwatch.reporting.grouping import findings, step_ranks
from kernelwatch.reporting.grouping.findings import Finding
from kernelwatch.reporting.printouts import regression_list
from kernelwatch.reporting.sentences import changes, step_sentences
from kernelwatch.reporting.sentences.step_sentences import MachineLabels
from kernelwatch.reporting.text import counted
from kernelwatch.results import axes, provenance_diff, store
from kernelwatch.results.points import Point
from kernelwatch.system import commands

_MOST_PUBLISHED = 10  # that are shown without --top
_BEFORE_ANY_RELEASE, _AFTER_ANY_RELEASE = "0", "998"


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("regressions", help="list what got worse in the stored results, the worst first")
    parser.add_argument(
        "words", nargs="*", metavar="WORD", help="show only the findings that have all these words"
    )
    parser.add_argument(
        "--results",
        type=Path,
        metavar="DIR",
        help="read this folder of asv results, such as another project's",
    )
    arguments.add_selection(parser)
    parser.add_argument("-m", "--machine", help="default: every machine")
    parser.add_argument(
        "--from", dest="first", metavar="VERSION", help="only changes after this commit or release"
    )
    parser.add_argument(
        "--to",
        dest="last",
        metavar="VERSION",
        help="ignore all results after this commit or release",
    )
    arguments.add_thresholds(parser)
    parser.add_argument(
        "--best", action="store_true", help="list every benchmark's current and best values instead"
    )
    parser.add_argument(
        "--top",
        type=arguments.count,
        help="show this many in full, or all with 0 (default: an overview of one screen)",
    )
    parser.add_argument("--json", action="store_true", help="print all of them, as JSON")
    parser.set_defaults(run=_run)


@store.without_collecting()
def _run(options: Namespace) -> None:
    if not options.results and not project.find_root():
        _print_published(options)
        return
    stored = _read(options.results)
    _check_machine(options.machine, stored.series)
    in_range = _between_from_and_to(stored.series, options)
    chosen = _chosen_series(in_range, options)
    best, labels = BestValues(in_range), stored.machine_labels
    if options.best:
        if options.words:
            raise UserError("--best lists no findings to search. Choose its benchmarks with -b.")
        _print_best_values(chosen, best, labels, as_json=options.json)
        return

    wanted = set(chosen)
    every_step = steps.find(in_range, arguments.thresholds(options))
    its_steps = [step for step in every_step if step.series in wanted]
    found = [
        finding
        for finding in findings.find_all(
            stored.series, its_steps, labels, stored.compatibility, selected=chosen
        )
        if finding.kind.is_worse and finding.matches(" ".join(options.words))
    ]
    if options.first:  # what has been there from the start came with no upgrade
        found = [finding for finding in found if finding.lead]
    if options.json:
        print_json(_json_rows(found, best))
    elif options.words and not found:
        terminal.print_lines([f"No regression was found for: {' '.join(options.words)}"])
    else:
        terminal.print_lines(_lines(found, chosen, best, labels, options.top))


# Reading and choosing.


class _StoredHistory(NamedTuple):
    series: list[Series]
    machine_labels: MachineLabels
    compatibility: CompatibilityTable


def _read(results: Path | None) -> _StoredHistory:
    """That folder by date, or else this repository in the order of its commits."""
    place_of: axes.Placer
    if results:
        place_of, stored = axes.by_date, history.all_points(results)
    else:
        root = project.root()
        results = project.results_dir(root)
        place_of, stored = axes.by_history(root, releases.load(root)), history.all_points(results)
        if missing := axes.missing_from_clone(root, stored, place_of):
            commands.announce(f"{missing} Until then their results are left out.")
    found = series.collect(_without_broken_builds(stored), place_of, store.definitions(results))
    if not found:
        raise UserError(
            f"{results} holds no asv results. It should have a folder for each machine, as"
            " `asv run` makes them."
        )
    labels = {point.machine: names.machine(point.machine, point.hardware) for point in stored}
    table = compatibility_table.load_with_published(results)
    return _StoredHistory(found, labels, table)


def _without_broken_builds(stored: Sequence[Point]) -> list[Point]:
    built, broken = [], []
    for point in stored:
        if series.is_broken_build(point):
            broken.append(point)
        else:
            built.append(point)
    if broken:
        newest = max(broken, key=lambda point: point.date)
        commands.announce(
            f"left out {counted(len(broken), 'run')} in which every benchmark failed, as after a"
            f" broken build; the newest is of commit {newest.id[:8]}, in {newest.environment}."
        )
    return built


def _check_machine(machine: str | None, everything: Sequence[Series]) -> None:
    machines = sorted({one.machine for one in everything})
    if machine is not None and machine not in machines:
        raise UserError(f"{machine} has no results. These machines have: {', '.join(machines)}.")


def _chosen_series(everything: Sequence[Series], options: Namespace) -> list[Series]:
    on_machine = [one for one in everything if options.machine in (None, one.machine)]
    if not on_machine:
        raise UserError(f"{options.machine} has no results between --from and --to.")
    chosen = [one for one in on_machine if arguments.selected(options, one.name)]
    if not chosen:
        raise UserError(f"No stored benchmark matches {' or '.join(options.bench)}.")
    return chosen


class _RangeEnd(NamedTuple):
    axis: str
    position: int


def _between_from_and_to(everything: list[Series], options: Namespace) -> list[Series]:
    """The series of their axis, cut to the points from the one to the other."""
    first = _range_end(options.first, everything, options) if options.first else None
    last = _range_end(options.last, everything, options) if options.last else None
    either = first or last
    if not either:
        return everything
    if first and last and (first.axis != last.axis or first.position >= last.position):
        raise UserError(
            "--from and --to need two commits, or two releases of one package, the earlier first."
        )
    start = first.position if first else 0
    end = last.position if last else math.inf
    cut = []
    for one in everything:
        samples = [sample for sample in one.samples if start <= sample.position <= end]
        if samples and one.axis == either.axis:
            cut.append(dataclasses.replace(one, samples=samples))
    return cut


def _range_end(name: str, everything: Sequence[Series], options: Namespace) -> _RangeEnd:
    """With `--results`, a name is the start of a hash, or a release with or without `torch-`."""
    id = name if options.results else project.point_id(project.root(), name)
    for one in everything:
        for sample in one.samples:
            if sample.id.startswith(id) or sample.name in (name, f"torch-{name}"):
                return _RangeEnd(one.axis, sample.position)
    raise UserError(
        f"{name} has no results. Name a commit or release that has, or run `asv run {name}`."
    )


# As JSON.


def _json_rows(found: Sequence[Finding], best: BestValues) -> list[dict[str, Any]]:
    numbers = {step: number for number, finding in enumerate(found, 1) for step in finding.steps}
    return [
        {
            **_series_keys(step.series),
            **_step_keys(step),
            **fields_by_name(best.for_series(step.series)),
            "cause": numbers[step],
        }
        for step in sorted(numbers, key=step_ranks.rank)
    ]


def _series_keys(one: Series) -> dict[str, Any]:
    return {
        "benchmark": one.benchmark,
        "params": one.params,
        "machine": one.machine,
        "environment": one.environment,
        "axis": one.axis,
        "unit": one.unit,
    }


def _step_keys(step: Step) -> dict[str, Any]:
    judged, remains = step.judged, derived.what_remains(step)
    value_before, value_after = judged.values
    is_fixed = step.state is State.UNDONE
    was, now = changes.origins(step)
    other_packages = provenance_diff.other_packages(was, now, step.series.axis)
    return {
        "kind": step.kind,
        "ratio": judged.ratio,
        "present_ratio": remains.ratio if remains else None,
        "interval": judged.interval,
        "before": step.before.name,
        "after": step.after.name,
        "value_before": value_before,
        "value_after": value_after,
        "state": "fixed" if is_fixed else step.state,
        "fixed_in": step.as_of.name if is_fixed else None,
        "retired": step.retired,
        "check": "confirmed" if step.is_direct else "unchecked",
        "paired": bool(judged.after and judged.after.pairing),
        "note": judged.reason or markup.unmarked(step_sentences.other_differences(step)),
        "operators": step.operators,
        "added": step.added,
        "way_round": step.way_round,
        "packages": [provenance_diff.change(package, was, now) for package in other_packages],
        "holds": next_steps.holds_of(step),
        "tell_apart": next_steps.telling_apart(step),
    }


# In words.


def _lines(
    found: Sequence[Finding],
    chosen: Sequence[Series],
    best: BestValues,
    labels: MachineLabels,
    top: int | None,
) -> list[str]:
    totals = regression_list.totals(found, chosen)
    if top is None and len(found) > regression_list.MOST_IN_FULL:
        return [*regression_list.overview(found), totals, *regression_list.how_to_see_more(found)]
    shown = found[: top or None]
    left_out = regression_list.note_on_top(len(shown), len(found))
    return [*regression_list.in_full(shown, best, labels), totals, *left_out]


def _print_best_values(
    chosen: Sequence[Series], best: BestValues, labels: MachineLabels, *, as_json: bool
) -> None:
    if as_json:
        print_json([_series_keys(one) | fields_by_name(best.for_series(one)) for one in chosen])
        return
    rows = [regression_list.best_row(one, best, labels) for one in chosen]
    terminal.print_table("", ["benchmark", *regression_list.BEST_TITLES], rows)


# Outside a history.


def _print_published(options: Namespace) -> None:
    if options.best or options.machine:
        raise UserError(
            "--best and -m need stored results. Run this in a repository that has some, or name"
            " their folder with --results."
        )
    first = _torch_version(options.first or _BEFORE_ANY_RELEASE)
    last = _torch_version(options.last or _AFTER_ANY_RELEASE)

    def is_wanted(entry: published.PublishedFinding) -> bool:
        text = f"{entry.text} {entry.operator}"
        if (options.first or options.last) and not published.spans(entry, first, last):
            return False
        has_words = all(word.lower() in text.lower() for word in options.words)
        return has_words and arguments.selected(options, text)

    found = []
    for of_one_cause in published.entries_by_cause():
        wanted = list(filter(is_wanted, of_one_cause))
        found += wanted if options.bench or options.words else wanted[:1]
    if options.json:
        print_json(found)
        return
    top = _MOST_PUBLISHED if options.top is None else options.top
    shown = found[: top or None]
    lines = [f"{number}. {entry.text}" for number, entry in enumerate(shown, 1)]
    total = f"{counted(len(found), 'large regression')} in kernelwatch's own history of torch."
    terminal.print_lines([*lines, total, *regression_list.note_on_top(len(shown), len(found))])


def _torch_version(name: str) -> str:
    version = name.removeprefix("torch-")
    if not re.fullmatch(r"\d+(\.\d+)*", version):
        raise UserError(
            "There are no stored results here, so --from and --to take releases of torch, such as"
            " 2.5.1."
        )
    return version
