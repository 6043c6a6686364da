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

from kernelwatch.analysis import derived, history, series, steps
from kernelwatch.analysis.best_values import BestValues, CurrentAndBest, Mark
from kernelwatch.analysis.series import Series
from kernelwatch.analysis.steps import State, Step
from kernelwatch.cli import arguments, project
from kernelwatch.cli.json_output import fields_by_name, print_json
from kernelwatch.errors import UserError
from kernelwatch.project import releases
from kernelwatch.reporting import (
    next_steps,
    published,
    standing_faults,
    step_groups,
    step_sentences,
    terminal,
)
from kernelwatch.reporting.step_groups import StepGroup
from kernelwatch.reporting.text import case_label, counted, quantity
from kernelwatch.results import axes, points, provenance_diff, store
from kernelwatch.results.points import Point
from kernelwatch.results.runs import short
from kernelwatch.system import commands

_MARK_TITLES = ("current", "best on this device", "best on any device")
_TITLE_WIDTH = 21
_BEFORE_ANY_RELEASE, _AFTER_ANY_RELEASE = "0", "998"


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("regressions", help="list what got worse in the stored results, the worst first")
    parser.add_argument(
        "--results",
        type=Path,
        metavar="DIR",
        help="read this folder of asv results, such as another project's",
    )
    arguments.add_selection(parser)
    parser.add_argument("-m", "--machine", help="default: every machine")
    parser.add_argument(
        "--from", dest="first", metavar="POINT", help="only changes after this commit or release"
    )
    parser.add_argument(
        "--to", dest="last", metavar="POINT", help="ignore all results after this commit or release"
    )
    arguments.add_thresholds(parser)
    parser.add_argument(
        "--best", action="store_true", help="list every benchmark's current and best values instead"
    )
    parser.add_argument(
        "--top",
        type=arguments.count,
        default=20,
        help="how many regressions to show; 0 for all (default: 20)",
    )
    parser.add_argument("--json", action="store_true", help="print all of them, as JSON")
    parser.set_defaults(run=_run)


@store.without_collecting()
def _run(options: Namespace) -> None:
    if not options.results and not project.find_root():
        _print_published(options)
        return
    whole_history = _read_series(options.results)
    _check_machine(options.machine, whole_history)
    in_range = _between_from_and_to(whole_history, options)
    chosen = _chosen_series(in_range, options)
    best = BestValues(in_range)
    if options.best:
        _print_best_values(chosen, best, as_json=options.json)
        return

    wanted = set(chosen)
    every_step = steps.find(in_range, arguments.thresholds(options))
    found = [step for step in every_step if step.series in wanted]
    causes = step_groups.group_by_cause(
        [step for step in found if step.judged.verdict.is_worse], whole_history
    )
    if options.json:
        print_json(_json_rows(causes, best))
        return
    shown = causes[: options.top or None]
    for number, cause in enumerate(shown, 1):
        print(_cause_in_words(number, cause, best))
    if not options.first:  # these have been there from the start
        _print_standing_faults(chosen, found)
    print(_totals(causes, chosen) + _note_on_top(len(shown), len(causes)))


# Reading and choosing.


def _read_series(results: Path | None) -> list[Series]:
    """Of that folder by date, or else of this repository in the order of its commits."""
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
    return found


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


def _json_rows(causes: Sequence[StepGroup], best: BestValues) -> list[dict[str, Any]]:
    numbers = {step: number for number, cause in enumerate(causes, 1) for step in cause.steps}
    return [
        {
            **_series_keys(step.series),
            **_step_keys(step),
            **fields_by_name(best.for_series(step.series)),
            "cause": numbers[step],
        }
        for step in sorted(numbers, key=step_groups.rank)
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
    was, now = step_groups.origins(step)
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
        "note": judged.reason or step_sentences.other_differences(step),
        "operators": step.operators,
        "added": step.added,
        "way_round": step.way_round,
        "packages": [provenance_diff.change(package, was, now) for package in other_packages],
        "holds": next_steps.holds_of(step),
        "tell_apart": next_steps.telling_apart(step),
    }


# In words.


def _cause_in_words(number: int, cause: StepGroup, best: BestValues) -> str:
    lead = cause.steps[0]
    lines = [
        f"{number}. {step_groups.headline(lead)}",
        *step_groups.sentences(lead, cause, cause.steps),
    ]
    lines.append(_titled("benchmark", _benchmark_in_words(lead.series)))
    for machine, step in step_groups.by_machine(cause).items():
        lines.append(_titled("seen on", f"{machine}: {step_groups.in_brief(step)}"))
    lines += map(_titled, _MARK_TITLES, _marks_in_words(best.for_series(lead.series), lead.series))
    if command := next_steps.telling_apart(lead):
        lines.append(f"To rule out the other packages that changed, run: {command}")
    return "\n   ".join(map(terminal.printable, lines)) + "\n"


def _titled(title: str, text: str) -> str:
    return f"{title}:".ljust(_TITLE_WIDTH) + text


def _benchmark_in_words(one: Series) -> str:
    label = case_label(one.benchmark, one.params)
    return label if points.is_ours(one.environment) else f"{label} ({one.environment})"


def _marks_in_words(marks: CurrentAndBest, one: Series) -> list[str]:
    """In the order of `_MARK_TITLES`."""
    in_order = (marks.current, marks.best_here, marks.best_anywhere)
    return [_mark_in_words(mark, one.unit) for mark in in_order]


def _mark_in_words(mark: Mark | None, unit: str) -> str:
    if mark is None:
        return "none"
    value = mark.outcome if mark.value is None else quantity(mark.value, unit)
    words = f"{value} at {short(mark.point)}"
    is_a_commit = short(mark.point) != mark.point
    if is_a_commit and mark.torch:
        words += f" with torch {mark.torch}"
    words += f" on {mark.device}"
    if mark.sdk:
        words += f", SDK {mark.sdk}"
    return words


def _print_standing_faults(chosen: Sequence[Series], found: Sequence[Step]) -> None:
    faults = standing_faults.faults_by_sentence(chosen, found)
    if faults:
        lines = [f"  {text} Seen on {fault.series.machine}." for text, fault in faults.items()]
        terminal.print_lines([f"{standing_faults.TITLE}:", *lines, ""])


def _totals(causes: Sequence[StepGroup], chosen: Sequence[Series]) -> str:
    not_fixed = [cause for cause in causes if cause.steps[0].stands]
    comparable = [one for one in chosen if len(one.samples) > 1]
    return (
        f"{counted(len(causes), 'regression')}, {len(not_fixed)} not fixed, among"
        f" {counted(len(comparable), 'figure')} measured at two or more commits or releases."
    )


def _note_on_top(shown: int, total: int) -> str:
    if shown >= total:
        return ""
    first = "The first is" if shown == 1 else f"The first {shown} are"
    return f" {first} shown; --top 0 shows all."


# `--best`.


def _print_best_values(chosen: Sequence[Series], best: BestValues, *, as_json: bool) -> None:
    if as_json:
        print_json([_series_keys(one) | fields_by_name(best.for_series(one)) for one in chosen])
        return
    rows = [
        [case_label(one.benchmark, one.params), *_marks_in_words(best.for_series(one), one)]
        for one in chosen
    ]
    terminal.print_table("", ["benchmark", *_MARK_TITLES], rows)


# Outside a history.


def _print_published(options: Namespace) -> None:
    if options.best or options.machine:
        raise UserError(
            "--best and -m need stored results. Run this in a repository that has some, or name"
            " their folder with --results."
        )
    first = _torch_version(options.first or _BEFORE_ANY_RELEASE)
    last = _torch_version(options.last or _AFTER_ANY_RELEASE)
    found = [
        entry
        for entry in published.entries()
        if arguments.selected(options, f"{entry.text} {entry.operator}")
    ]
    if options.first or options.last:
        found = [entry for entry in found if published.spans(entry, first, last)]
    if options.json:
        print_json(found)
        return
    shown = found[: options.top or None]
    lines = [f"{number}. {entry.text}" for number, entry in enumerate(shown, 1)]
    total = f"{counted(len(found), 'large regression')} in kernelwatch's own history of torch."
    terminal.print_lines([*lines, total + _note_on_top(len(shown), len(found))])


def _torch_version(name: str) -> str:
    version = name.removeprefix("torch-")
    if not re.fullmatch(r"\d+(\.\d+)*", version):
        raise UserError(
            "There are no stored results here, so --from and --to take releases of torch, such as"
            " 2.5.1."
        )
    return version
