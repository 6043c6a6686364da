"""`kernelwatch regressions`: what stored history shows."""

from __future__ import annotations

import dataclasses
import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from kernelwatch.analysis import best_values, series
from kernelwatch.cli import arguments, project
from kernelwatch.errors import UserError
from kernelwatch.project import releases
from kernelwatch.reporting import explanations, next_steps, terminal
from kernelwatch.reporting.text import case_label, counted, quantity, ratio
from kernelwatch.results import axes, points
from kernelwatch.results.check_records import short
from kernelwatch.system import commands

if TYPE_CHECKING:
    from kernelwatch.analysis.regressions import Regression

_MARKS = ("current", "best on this device", "best on any device")


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("regressions", help="rank the regressions in stored history")
    parser.add_argument(
        "--results", type=Path, metavar="DIR", help="any folder of asv results, ordered by date"
    )
    arguments.add_selection(parser)
    parser.add_argument("-m", "--machine", help="default: every machine")
    arguments.add_thresholds(parser)
    parser.add_argument(
        "--best", action="store_true", help="list every case's current and best values instead"
    )
    parser.add_argument(
        "--top",
        type=arguments.count,
        default=20,
        help="regressions to show; 0 for all (default: 20)",
    )
    parser.add_argument("--json", action="store_true", help="all of them, as JSON")
    parser.set_defaults(run=_run)


@points.without_collecting()
def _run(options: Namespace) -> None:
    from kernelwatch.analysis import regressions  # SciPy takes a second to import

    results, everything = _read(options.results)
    machines = sorted({one.machine for one in everything})
    if options.machine not in (None, *machines):
        raise UserError(f"{options.machine} has no results; these have: {', '.join(machines)}.")
    chosen = [
        (one, standing)
        for one, standing in zip(everything, best_values.standings(everything), strict=True)
        if options.machine in (None, one.machine) and arguments.selected(options, one.name)
    ]
    if not chosen:
        raise UserError(f"No stored benchmark matches {' or '.join(options.bench)}.")
    if options.best:
        _show_best(chosen, as_json=options.json)
        return
    checks, thresholds = project.stored_checks(results), arguments.thresholds(options)
    found = regressions.find(everything, chosen, checks, thresholds)
    causes = regressions.by_cause(found)
    if options.json:
        numbers = {id(one): number for number, group in enumerate(causes, 1) for one in group}
        rows = [
            dataclasses.asdict(one)
            | {"tell_apart": next_steps.telling_apart(one), "cause": numbers[id(one)]}
            for one in found
        ]
        print(json.dumps(rows, indent=1))
        return
    shown = causes[: options.top or None]
    for rank, group in enumerate(shown, 1):
        print(_describe(rank, *group))
    standing = sum(not group[0].fixed_in for group in causes)
    rest = f" The first {len(shown)} are shown; --top 0 shows all." * (len(shown) < len(causes))
    comparable = sum(len(one.samples) > 1 for one, _ in chosen)
    total = counted(len(causes), "regression")
    print(f"{total}, {standing} not fixed, in {comparable} series.{rest}")


def _read(folder: Path | None) -> tuple[Path, list[series.Series]]:
    place_of: axes.Placer = axes.by_date
    root = None
    if folder is None:
        root = project.root()
        folder, place_of = project.results_dir(root), axes.by_history(root, releases.load(root))
    stored = project.all_points(folder)
    if root and (missing := axes.missing_from_clone(root, stored, place_of)):
        commands.announce(f"{missing} Until then their results are left out.")
    built = [point for point in stored if not series.is_broken_build(point)]
    if len(built) < len(stored):
        newest = max(filter(series.is_broken_build, stored), key=lambda p: p.header["date"])
        commands.announce(
            f"left out {len(stored) - len(built)} points at which everything failed, as after a"
            f" broken build; the newest is {newest.id[:8]} in {newest.header['env_name']}."
        )
    everything = series.collect(built, place_of, series.definitions(folder))
    if not everything:
        raise UserError(f"{folder} holds no asv results, which lie in one folder for each machine.")
    return folder, everything


def _describe(rank: int, found: Regression, *others: Regression) -> str:
    values = [
        quantity(v, found.unit) for v in (found.value_before, found.value_after) if v is not None
    ]
    size = f"{ratio(found.ratio)}×, " if found.ratio else ""
    what = "fails" if found.kind == "failure" else size + " → ".join(values)
    facts = [
        f"{what} from {short(found.after)} on, after {short(found.before)}",
        "only at the newest point so far" * (found.kind == "newest"),
        f"fixed in {short(found.fixed_in)}" if found.fixed_in else "not fixed",
        "a check refuted that fix" * found.fix_refuted,
        f"not measured since {short(found.current.point)}" * found.retired,
        "paired" if found.paired and found.check == "unchecked" else found.check,
        found.note,
    ]
    marks = zip(_MARKS, (found.current, found.best_here, found.best_anywhere), strict=True)
    environment = "" if found.environment.startswith("kernelwatch") else f" ({found.environment})"
    lines = [
        f"{rank}. {case_label(found.benchmark, found.params)}{environment}",
        "; ".join(filter(None, facts)),
        *filter(None, [explanations.sentence(found.operators, found.unit, found.added)]),
        *(f"{title + ':':21}{_mark(mark, found.unit)}" for title, mark in marks),
    ]
    if others:
        named = [
            case_label(one.benchmark, one.params) + (f" ({ratio(one.ratio)}×)" if one.ratio else "")
            for one in others[:3]
        ]
        more = [f"{len(others) - 3} more, which --json lists"] * (len(others) > 3)
        lines.append(f"{'moved with it:':21}{'; '.join(named + more)}")
    if command := next_steps.telling_apart(found):
        lines.append(f"{'without the others:':21}{command}")
    return "\n   ".join(map(terminal.printable, lines)) + "\n"


def _show_best(chosen: list[tuple[series.Series, best_values.Standing]], *, as_json: bool) -> None:
    if as_json:
        keys = ("benchmark", "params", "machine", "environment", "axis", "unit")
        rows = [{k: getattr(one, k) for k in keys} | dataclasses.asdict(s) for one, s in chosen]
        print(json.dumps(rows, indent=1))
        return
    terminal.print_table(
        "",
        ("benchmark", *_MARKS),
        (
            [case_label(one.benchmark, one.params), *(_mark(m, one.unit) for m in vars(s).values())]
            for one, s in chosen
        ),
    )


def _mark(mark: best_values.Mark | None, unit: str) -> str:
    if mark is None:
        return "none"
    value = mark.outcome if mark.value is None else quantity(mark.value, unit)
    stack = f" with torch {mark.torch}" if mark.torch and short(mark.point) != mark.point else ""
    sdk = f", SDK {mark.sdk}" if mark.sdk else ""
    return f"{value} at {short(mark.point)}{stack} on {mark.device}{sdk}"
