"""What `asv compare`, `continuous` and `find` print: the judge's verdicts, in asv's table.

Stock asv compares two stored times as they are, so it marks a change whenever the machine was
busier on one day than on the other. The three public functions here take the place of asv's own
(see `patches.py`), and each is given that original as `stock`. The table keeps asv's layout and
marks, so that tools which read it still work. A summary in words follows it.
"""

from __future__ import annotations

import argparse
import itertools
import math
import shlex
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import tabulate
from asv import commands as asv_commands
from asv import util
from asv.console import log
from asv.environment import get_environments
from asv.repo import NoSuchNameError, get_repo

from kernelwatch.analysis import compatibility_table, history, judge
from kernelwatch.analysis.history import FittedHistory, PointPair
from kernelwatch.analysis.judge import ComparedCase
from kernelwatch.asv_plugin import running
from kernelwatch.errors import UserError
from kernelwatch.measure import hardware
from kernelwatch.project import asv_conf
from kernelwatch.reporting import names, next_steps, terminal
from kernelwatch.reporting.printouts import summaries
from kernelwatch.reporting.text import case_label, ratio
from kernelwatch.results import axes, provenance_diff, store
from kernelwatch.results.points import Cell, Params, Point, case_name
from kernelwatch.results.quantities import SECONDS, Thresholds
from kernelwatch.results.verdicts import Verdict

_MARKS = {
    Verdict.FASTER: "-",
    Verdict.FIXED: "*",
    Verdict.SAME: " ",
    Verdict.INCONCLUSIVE: " ",
    Verdict.SLOWER: "+",
    Verdict.BROKEN: "!",
    Verdict.NOT_COMPARABLE: "x",
}
_SPLIT_TABLES = {
    "Benchmarks that have improved:": (Verdict.FASTER, Verdict.FIXED),
    "Benchmarks with no change found:": (Verdict.SAME, Verdict.INCONCLUSIVE),
    "Benchmarks that have got worse:": (Verdict.SLOWER, Verdict.BROKEN),
    "Benchmarks that are not comparable:": (Verdict.NOT_COMPARABLE,),
}
_ONE_TABLE = {"All benchmarks:": tuple(Verdict)}
_LONG_TABLE = 200  # rows


class _LabelledRow(NamedTuple):
    label: str  # as the table names its case
    row: ComparedCase


@dataclass(frozen=True)
class _MachineComparison:
    """Of two points on one machine."""

    pairs: list[PointPair]  # one for each environment
    labelled: list[_LabelledRow]

    @property
    def rows(self) -> list[ComparedCase]:
        return [one.row for one in self.labelled]

    @property
    def machine_label(self) -> str:
        point = self.pairs[0].before
        return names.machine(point.machine, point.hardware)


@dataclass(frozen=True)
class _TableOptions:
    """asv's options of the same names."""

    split: bool
    only_changed: bool
    sort: str


# The commands.


@store.without_collecting()
def compare(stock: Callable[..., Any], conf: Any, hash_1: str, hash_2: str, **options: Any) -> None:
    """Prints one machine's table, and names the other machines that have both points."""
    asv_conf.check(conf)
    repo, results, thresholds = get_repo(conf), Path(conf.results_dir), _thresholds(options)
    ids = (_point_id(repo, hash_1), _point_id(repo, hash_2))
    fitted = history.read(results, options.get("machine"), ids)
    fitted = _in_environments(fitted, conf, options.get("env_spec"))
    points = fitted.points

    pairs_by_machine = defaultdict(list)
    for pair in history.pairs_of(points, *ids):
        pairs_by_machine[pair.before.machine].append(pair)
    if not pairs_by_machine:
        ids_by_name = dict(zip((hash_1, hash_2), ids, strict=True))
        raise _no_common_machine(points, ids_by_name, options.get("machine"))
    comparisons = {name: _compared(pairs, thresholds) for name, pairs in pairs_by_machine.items()}

    shown = comparisons.pop(_machine_to_show(comparisons, _lengths_by_machine(fitted)))
    _print_comparison(shown, conf, _table_options(options))
    if comparisons:
        others = {comparison.machine_label: comparison.rows for comparison in comparisons.values()}
        lines = summaries.other_machines_summary(shown.rows, others, _param_names(conf))
        choices = " or ".join(f"--machine {machine}" for machine in comparisons)
        hint = f"To see another machine's results, add {choices}"
        terminal.print_lines([*lines, hint])


def print_table(
    stock: Callable[..., Any], conf: Any, hash_1: str, hash_2: str, **options: Any
) -> tuple[bool, bool]:
    """For `continuous`, of the cases that it has just run.

    Returns whether any has got worse, and whether any has improved.
    """
    pairs = history.pairs_of(_points_of_this_command(), hash_1, hash_2)
    if not pairs:
        raise UserError("No benchmark was measured on both sides, so there is nothing to compare.")
    comparison = _compared(pairs, _thresholds(options), only=_cases_of_this_command())
    _print_comparison(comparison, conf, _table_options(options))
    changes = [row.judged.verdict for row in comparison.rows if row.judged.verdict.is_change]
    return any(one.is_worse for one in changes), any(not one.is_worse for one in changes)


def find(stock: Callable[..., Any], conf: Any, range_spec: str, *more: Any, **options: Any) -> Any:
    """asv names the largest difference that its search has met, even if that is only noise."""
    status = stock(conf, range_spec, *more, **options)
    log.flush()
    if running.current.measured:
        newest_first = get_repo(conf).get_hashes_from_range(range_spec)
        lines = list(_changes_in_words(newest_first[::-1]))
        terminal.print_lines(
            lines or ["No change between the measured versions is beyond the noise."]
        )
    return status


def _points_of_this_command() -> list[Point]:
    return [point for one in running.current.measurers.values() for point in one.points()]


def _cases_of_this_command() -> set[tuple[str, Params]]:
    return {case for one in running.current.measured.values() for case in one.cells}


def _changes_in_words(oldest_first: Sequence[str]) -> Iterator[str]:
    """Between neighbours, of those of these ids that the search has measured."""
    measured = {id: one.name for (_, id), one in running.current.measured.items()}
    points = {point.id: point for point in _points_of_this_command()}
    cases = _cases_of_this_command()
    for before, after in itertools.pairwise(id for id in oldest_first if id in measured):
        for row in judge.compare_points(points[before], points[after], Thresholds()):
            if row.judged.verdict.is_change and (row.benchmark, row.params) in cases:
                yield f"{measured[before]} → {measured[after]}: {_change_in_words(row)}"


def _change_in_words(row: ComparedCase) -> str:
    words = f"{case_label(row.benchmark, row.params)} is {row.judged.verdict.word(row.unit)}"
    if row.judged.ratio:
        words += f", by a ratio of {ratio(row.judged.ratio)}"
    return words


# asv's options.


def _table_options(options: dict[str, Any]) -> _TableOptions:
    return _TableOptions(
        split=bool(options.get("split")),
        only_changed=bool(options.get("only_changed")),
        sort=options.get("sort") or "default",
    )


def _thresholds(options: dict[str, Any]) -> Thresholds:
    """`--factor` sets all three. With `--no-stats` an interval shrinks to its ratio."""
    risk = Thresholds.risk if options.get("use_stats", True) else 1.0
    factor = options.get("factor")
    if factor is None or _command_line_lacks_factor():
        return Thresholds(risk=risk)
    if not factor >= 1:  # also true of NaN
        raise UserError(f"--factor must be at least 1, not {factor:g}.")
    rise = max(factor - 1, 1e-12)
    return Thresholds(time=rise, memory=rise, error=rise, risk=risk)


def _command_line_lacks_factor() -> bool:
    """Whether asv has filled in its default of 1.1, which is not to replace our thresholds.

    asv reads its command line before it loads a plugin, so that default cannot be taken away in
    time. Its own parser therefore reads the command line once more, without the default.
    """
    parser, subcommands = asv_commands.make_argparser()
    for name in ("compare", "continuous"):
        subcommands.choices[name].set_defaults(factor=None)
    parser.exit_on_error = False
    try:
        arguments, _ = parser.parse_known_args(sys.argv[1:])
    except argparse.ArgumentError:
        return False  # another program has called asv's function, and has chosen the factor
    return "factor" in arguments and arguments.factor is None


def _point_id(repo: Any, name: str) -> str:
    try:
        return str(repo.get_hash_from_name(name))
    except NoSuchNameError:
        return name  # a commit that this clone lacks may still have results


def _in_environments(fitted: FittedHistory, conf: Any, spec: list[str] | None) -> FittedHistory:
    """Those that `--environment` names, or all."""
    if not spec:
        return fitted
    wanted = {*spec, *(one.name for one in get_environments(conf, spec, verbose=False))}
    points = [point for point in fitted.points if point.environment in wanted]
    lengths = {
        (machine, environment): length
        for (machine, environment), length in fitted.lengths.items()
        if environment in wanted
    }
    return FittedHistory(points, lengths)


# Comparing, and choosing a machine.


def _compared(
    pairs: list[PointPair], thresholds: Thresholds, only: set[tuple[str, Params]] | None = None
) -> _MachineComparison:
    labelled = []
    for before, after in pairs:
        where = f" [{before.machine}/{before.environment}]" if len(pairs) > 1 else ""
        for row in judge.compare_points(before, after, thresholds):
            if only is None or (row.benchmark, row.params) in only:
                labelled.append(_LabelledRow(case_name(row.benchmark, row.params) + where, row))
    return _MachineComparison(pairs, labelled)


def _no_common_machine(points: list[Point], ids: dict[str, str], machine: str | None) -> UserError:
    """`ids` are by the names that the user gave."""
    facts = []
    for name, id in ids.items():
        machines = sorted({point.machine for point in points if point.id.startswith(id)})
        if machines:
            facts.append(f"{name} has results on {', '.join(machines)}")
        elif machine:
            facts.append(f"{name} has no results on {machine}")
        else:
            facts.append(f"{name} has no results")
    commands = " && ".join(f"asv run {shlex.quote(name + '^!')}" for name in ids)
    return UserError(f"{'; '.join(facts)}. Measure both on one machine: {commands}")


def _machine_to_show(comparisons: dict[str, _MachineComparison], lengths: Counter[str]) -> str:
    """This machine, if `asv run` has measured both points here and most times can be compared.

    Otherwise the longest history, of those that can compare at least half as many times as any.
    """
    own = hardware.detect().name
    if own in comparisons and _is_good_evidence(comparisons[own]):
        return own
    counts = {machine: _count_compared_times(one) for machine, one in comparisons.items()}
    well_compared = [machine for machine in counts if 2 * counts[machine] >= max(counts.values())]
    return max(well_compared, key=lengths.__getitem__)


def _lengths_by_machine(fitted: FittedHistory) -> Counter[str]:
    lengths: Counter[str] = Counter()
    for (machine, _), length in fitted.lengths.items():
        lengths[machine] += length
    return lengths


def _is_good_evidence(comparison: _MachineComparison) -> bool:
    if any(point.only_checked for pair in comparison.pairs for point in pair):
        return False
    return 2 * _count_compared_times(comparison) >= len(_times_on_both_sides(comparison))


def _times_on_both_sides(comparison: _MachineComparison) -> list[ComparedCase]:
    return [row for row in comparison.rows if row.unit == SECONDS and _has_two_numbers(row)]


def _count_compared_times(comparison: _MachineComparison) -> int:
    return len([row for row in _times_on_both_sides(comparison) if row.judged.ratio])


def _has_two_numbers(row: ComparedCase) -> bool:
    return None not in row.judged.values


# Printing.


def _print_comparison(comparison: _MachineComparison, conf: Any, options: _TableOptions) -> None:
    repo = get_repo(conf)
    before, after = comparison.pairs[0]
    headers = [_column_header("Before", before, repo), _column_header("After", after, repo)]
    log.flush()
    _print_tables(comparison.labelled, headers, options)

    old_release, new_release = repo.releases.find(before.id), repo.releases.find(after.id)
    old = old_release.name if old_release else before.id[:8]
    new = new_release.name if new_release else after.id[:8]
    title = f"{names.point(old)} → {names.point(new)} on {comparison.machine_label}"
    table = compatibility_table.load_with_published(Path(conf.results_dir), repo.releases)
    summary = summaries.comparison_summary(comparison.rows, _param_names(conf), title, table)
    axis = axes.between(old_release, new_release)
    terminal.print_lines(["", *summary, *_what_else_changed(comparison.rows, old, new, axis)])


def _param_names(conf: Any) -> dict[str, list[str]]:
    definitions = store.definitions(Path(conf.results_dir))
    return {name: entry.get("param_names", []) for name, entry in definitions.items()}


def _column_header(word: str, point: Point, repo: Any) -> str:
    header = f"{word} [{point.id[:8]}] "
    if name := repo.get_name_from_hash(point.id):
        header += f"<{name}>"
    return header


def _print_tables(labelled: list[_LabelledRow], headers: list[str], options: _TableOptions) -> None:
    listed = [one for one in labelled if _is_listed(one.row, options)]
    if options.sort == "ratio":
        listed.sort(key=_worst_first)
    else:
        listed.sort(key=lambda one: one.label)
    if options.sort == "default" and len(listed) > _LONG_TABLE:
        listed.sort(key=_changes_last)
    columns = ["Change", *headers, "Ratio", "Benchmark (Parameter)"]
    tables = _SPLIT_TABLES if options.split else _ONE_TABLE
    for title, verdicts in tables.items():
        lines = [_table_line(one) for one in listed if one.row.judged.verdict in verdicts]
        if not lines:
            continue
        if not options.only_changed:
            print(f"\n{title}\n")
        print(tabulate.tabulate(lines, columns, tablefmt="github", disable_numparse=True))


def _is_listed(row: ComparedCase, options: _TableOptions) -> bool:
    """A row without a number on each side is listed only if that is the news."""
    verdict = row.judged.verdict
    if options.only_changed:
        return verdict.is_change and verdict is not Verdict.FIXED
    return verdict.is_change or _has_two_numbers(row)


def _changes_last(labelled: _LabelledRow) -> tuple[bool, bool]:
    """Only the end of a long table stays on the screen."""
    verdict = labelled.row.judged.verdict
    return verdict.is_change, verdict.is_worse


def _worst_first(labelled: _LabelledRow) -> tuple[bool, float]:
    judged = labelled.row.judged
    return not judged.verdict.is_worse, -(judged.ratio or math.inf)


def _table_line(labelled: _LabelledRow) -> list[str]:
    judged, unit = labelled.row.judged, labelled.row.unit
    figure = "n/a" if judged.ratio is None else ratio(judged.ratio)
    if judged.verdict is Verdict.INCONCLUSIVE:
        figure = f"~{figure}"
    before, after = _value_in_words(judged.before, unit), _value_in_words(judged.after, unit)
    return [_MARKS[judged.verdict], before, after, figure, terminal.printable(labelled.label)]


def _value_in_words(cell: Cell | None, unit: str) -> str:
    """As asv writes it, with half of the range between the quartiles after a ±."""
    if not cell or cell.reading.outcome.skipped:
        return "n/a"
    spread = None
    if quartiles := cell.quartiles:
        spread = (quartiles[1] - quartiles[0]) / 2
    return str(util.human_value(cell.value, unit, err=spread))


def _what_else_changed(
    rows: Sequence[ComparedCase], old: str, new: str, axis: str
) -> Iterator[str]:
    """A release of torch comes with other versions of PyG and NumPy, which may be the cause."""
    earlier, later = [], []
    for row in rows:
        judged = row.judged
        is_compared = judged.verdict is not Verdict.NOT_COMPARABLE and _has_two_numbers(row)
        if is_compared and judged.before and judged.after:
            earlier.append(judged.before.reading.provenance)
            later.append(judged.after.reading.provenance)
    was, now = provenance_diff.in_brief(earlier), provenance_diff.in_brief(later)
    if changes := provenance_diff.differences(was, now, axis):
        yield f"Also changed between the two: {', '.join(changes)}."
    if provenance_diff.other_packages(was, now, axis):
        command = next_steps.check(old, new, holds=provenance_diff.holds(was, now, axis))
        yield f"To rule those packages out, run this, with -b and a benchmark's name: {command}"
