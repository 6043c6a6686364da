"""What `asv compare`, `continuous` and `find` print: the judge's verdicts, in asv's table."""

from __future__ import annotations

import argparse
import itertools
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tabulate
from asv import util
from asv.commands import common_args
from asv.console import log
from asv.environment import get_environments
from asv.repo import NoSuchNameError, get_repo

from kernelwatch.analysis import history, judge
from kernelwatch.analysis.judge import Row
from kernelwatch.asv_plugin import running
from kernelwatch.errors import UserError
from kernelwatch.measure import hardware
from kernelwatch.project import asv_conf
from kernelwatch.reporting import next_steps, summaries, terminal
from kernelwatch.reporting.text import case_label, ratio
from kernelwatch.results import axes, provenance_diff, store
from kernelwatch.results.points import Cell, Point, case_name
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.verdicts import Verdict

Pair = tuple[Point, Point]
_IMPROVED, _WORSE = "Benchmarks that have improved:", "Benchmarks that have got worse:"
_UNCHANGED, _APART = "Benchmarks with no change found:", "Benchmarks that are not comparable:"
_MARKS = {  # in the order of `--split`
    Verdict.FASTER: ("-", _IMPROVED),
    Verdict.FIXED: ("*", _IMPROVED),
    Verdict.SAME: (" ", _UNCHANGED),
    Verdict.INCONCLUSIVE: (" ", _UNCHANGED),
    Verdict.SLOWER: ("+", _WORSE),
    Verdict.BROKEN: ("!", _WORSE),
    Verdict.NOT_COMPARABLE: ("x", _APART),
}


@store.without_collecting()
def compare(stock: Callable[..., Any], conf: Any, hash_1: str, hash_2: str, **options: Any) -> None:
    asv_conf.check(conf)
    repo, results, thresholds = get_repo(conf), Path(conf.results_dir), _thresholds(options)
    ids = (_id(repo, hash_1), _id(repo, hash_2))
    stored = history.all_points(results, options.get("machine"))
    if spec := options.get("env_spec"):
        wanted = {*spec, *(env.name for env in get_environments(conf, spec, verbose=False))}
        stored = [point for point in stored if point.environment in wanted]
    by_machine: dict[str, list[Pair]] = {}
    for pair in history.pairs_of(stored, *ids):
        by_machine.setdefault(pair[0].machine, []).append(pair)
    if not by_machine:
        raise _no_results(stored, dict(zip((hash_1, hash_2), ids, strict=True)), options)
    rows = {
        name: [row for pair in pairs for row in judge.compare_points(*pair, thresholds)]
        for name, pairs in by_machine.items()
    }
    machine = _with_best_evidence(by_machine, rows, Counter(point.machine for point in stored))
    _print(conf, by_machine[machine], None, options)
    if others := {name: found for name, found in rows.items() if name != machine}:
        lines = summaries.other_machines_summary(rows[machine], others, _param_names(conf))
        terminal.print_lines([*lines, f"--machine chooses another: {', '.join(others)}"])


def print_table(
    stock: Callable[..., Any], conf: Any, hash_1: str, hash_2: str, **options: Any
) -> tuple[bool, bool]:
    """For `continuous`, of the cases that it has just run."""
    stored = [point for one in running.current.measurers.values() for point in one.points()]
    cases = {case for one in running.current.measured.values() for case in one.cells}
    if not (pairs := history.pairs_of(stored, hash_1, hash_2)):
        raise UserError("Nothing was measured at both points.")
    verdicts = _print(conf, pairs, cases, options)
    return any(v.is_worse for v in verdicts), any(v.is_change and not v.is_worse for v in verdicts)


def find(stock: Callable[..., Any], conf: Any, range_spec: str, *more: Any, **options: Any) -> Any:
    """asv names the largest difference that its search has met, be it noise or not."""
    status = stock(conf, range_spec, *more, **options)
    log.flush()
    if not (measured := running.current.measured):
        return status
    names = {id: one.name for (_, id), one in measured.items()}
    cases = {case for one in measured.values() for case in one.cells}
    points = {p.id: p for one in running.current.measurers.values() for p in one.points()}
    path = [points[id] for id in get_repo(conf).get_hashes_from_range(range_spec) if id in names]
    lines = [
        f"{names[before.id]} → {names[after.id]}: {case_label(row.benchmark, row.params)} is"
        f" {row.judged.verdict.word(row.unit)}" + (f", by a ratio of {ratio(size)}" if size else "")
        for before, after in itertools.pairwise(reversed(path))
        for row in judge.compare_points(before, after, Thresholds())
        if row.judged.verdict.is_change and (row.benchmark, row.params) in cases
        for size in [row.judged.ratio]
    ]
    terminal.print_lines(lines or ["No change between the measured points is beyond the noise."])
    return status


def _thresholds(options: dict[str, Any]) -> Thresholds:
    """asv fills in a factor where none is given, and that very object tells it from a typed one."""
    parser, factor = argparse.ArgumentParser(), options.get("factor")
    common_args.add_compare(parser)
    risk = Thresholds().risk if options.get("use_stats", True) else 1.0
    if factor is None or factor is parser.get_default("factor"):
        return Thresholds(risk=risk)
    if not factor >= 1:
        raise UserError(f"--factor must be at least 1, not {factor:g}.")
    rise = max(factor - 1, 1e-12)
    return Thresholds(rise, rise, rise, risk)


def _id(repo: Any, name: str) -> str:
    try:
        return str(repo.get_hash_from_name(name))
    except NoSuchNameError:
        return name  # a commit that this clone lacks may still have results


def _no_results(stored: list[Point], ids: dict[str, str], options: dict[str, Any]) -> UserError:
    have = []
    for name, id in ids.items():
        found = sorted({point.machine for point in stored if point.id.startswith(id)})
        none = (
            f"no results on {options['machine']}"
            if options.get("machine")
            else "results on no machine"
        )
        have.append(f"{name} has " + (f"results on {', '.join(found)}" if found else none))
    commands = " && ".join(f"asv run {shlex.quote(name + '^!')}" for name in ids)
    return UserError(f"{'; '.join(have)}. Measure both on one machine: {commands}")


def _with_best_evidence(
    pairs: dict[str, list[Pair]], rows: dict[str, list[Row]], lengths: Counter[str]
) -> str:
    """This machine, if `asv run` has paired most of its times.

    Otherwise the longest history, of those that can compare at least half as many times as any.
    """
    own = hardware.detect().name
    timed = {
        name: [r.judged.ratio for r in found if r.unit == "seconds" and None not in r.judged.values]
        for name, found in rows.items()
    }
    paired = {name: sum(map(bool, found)) for name, found in timed.items()}
    is_run = own in pairs and not any(p.only_checked for pair in pairs[own] for p in pair)
    if is_run and 2 * paired[own] >= len(timed[own]):
        return own
    return max(rows, key=lambda name: (2 * paired[name] >= max(paired.values()), lengths[name]))


def _param_names(conf: Any) -> dict[str, list[str]]:
    known = store.definitions(Path(conf.results_dir))
    return {name: entry.get("param_names", []) for name, entry in known.items()}


def _print(
    conf: Any, pairs: Sequence[Pair], cases: set[tuple[str, Any]] | None, options: dict[str, Any]
) -> set[Verdict]:
    repo, thresholds = get_repo(conf), _thresholds(options)
    named = [
        (
            case_name(row.benchmark, row.params)
            + f" [{old.machine}/{old.environment}]" * (len(pairs) > 1),
            row,
        )
        for old, new in pairs
        for row in judge.compare_points(old, new, thresholds)
        if cases is None or (row.benchmark, row.params) in cases
    ]
    ids = [point.id for point in pairs[0]]
    headers = [
        f"{word} [{id[:8]}] " + (f"<{name}>" if (name := repo.get_name_from_hash(id)) else "")
        for word, id in zip(("Before", "After"), ids, strict=True)
    ]
    log.flush()
    _print_tables([one for one in named if _is_listed(one[1], options)], headers, options)

    releases = [repo.releases.find(id) for id in ids]
    old, new = (row.name if row else id[:8] for row, id in zip(releases, ids, strict=True))
    rows, title = [row for _, row in named], f"{old} → {new} on {pairs[0][0].machine}"
    summary = summaries.comparison_summary(rows, _param_names(conf), title)
    terminal.print_lines(["", *summary, *_also_changed(rows, (old, new), axes.between(*releases))])
    return {row.judged.verdict for row in rows}


def _is_listed(row: Row, options: dict[str, Any]) -> bool:
    """A row without a number on each side is listed only if that is the news."""
    judged = row.judged
    if options.get("only_changed"):
        return judged.verdict.is_change and judged.verdict is not Verdict.FIXED
    return judged.verdict.is_change or None not in judged.values


def _print_tables(
    named: list[tuple[str, Row]], headers: list[str], options: dict[str, Any]
) -> None:
    if options.get("sort") == "ratio":
        named.sort(
            key=lambda one: (not one[1].judged.verdict.is_worse, -(one[1].judged.ratio or 1e9))
        )
    else:
        named.sort(key=lambda one: one[0])
    titles = (
        [title for _, title in _MARKS.values()] if options.get("split") else ["All benchmarks:"]
    )
    tables: dict[str, list[list[str]]] = {title: [] for title in titles}
    for name, row in named:
        mark, title = _MARKS[row.judged.verdict]
        values = (_value(cell, row.unit) for cell in (row.judged.before, row.judged.after))
        figure = "n/a" if row.judged.ratio is None else ratio(row.judged.ratio)
        unsure = "~" * (row.judged.verdict is Verdict.INCONCLUSIVE)
        line = [mark, *values, unsure + figure, terminal.printable(name)]
        tables[title if options.get("split") else titles[0]].append(line)
    for title, lines in tables.items():
        if lines:
            print("" if options.get("only_changed") else f"\n{title}\n\n", end="")
            columns = ["Change", *headers, "Ratio", "Benchmark (Parameter)"]
            print(tabulate.tabulate(lines, columns, tablefmt="github", disable_numparse=True))


def _value(cell: Cell | None, unit: str) -> str:
    if not cell or cell.reading.outcome.skipped:
        return "n/a"
    spread = (cell.quartiles[1] - cell.quartiles[0]) / 2 if cell.quartiles else None
    return str(util.human_value(cell.value, unit, err=spread))


def _also_changed(rows: Sequence[Row], names: tuple[str, str], axis: str) -> Iterator[str]:
    pairs = [
        (row.judged.before.reading.provenance, row.judged.after.reading.provenance)
        for row in rows
        if row.judged.before
        and row.judged.after
        and row.judged.verdict is not Verdict.NOT_COMPARABLE
        if None not in row.judged.values
    ]
    was, now = (provenance_diff.in_brief(pair[at] for pair in pairs) for at in (0, 1))
    if changes := provenance_diff.differences(was, now, axis):
        yield f"Also changed between the two: {', '.join(changes)}."
    if provenance_diff.other_packages(was, now, axis):
        holds = provenance_diff.holds(was, now, axis)
        yield f"Without their part, adding -b for a case: {next_steps.check(*names, holds=holds)}"
