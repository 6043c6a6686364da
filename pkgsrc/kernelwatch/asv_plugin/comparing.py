"""What `asv compare` and `asv continuous` print: asv's table without empty rows, and a summary."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from asv import util
from asv.commands import compare
from asv.repo import NoSuchNameError, get_repo

from kernelwatch.analysis import comparisons, series
from kernelwatch.analysis.comparisons import Row
from kernelwatch.measure import hardware
from kernelwatch.reporting import next_steps, summaries, terminal
from kernelwatch.results import axes, points, provenance_diff
from kernelwatch.results.points import Cell, Point


def choose_machine(
    stock: Callable[..., Any], conf: Any, hash_1: str, hash_2: str, **options: Any
) -> Any:
    repo = get_repo(conf)
    before, after = (
        {p.machine for p in _stored(conf, _id(repo, name))} for name in (hash_1, hash_2)
    )
    having_both = sorted(before & after)
    if not options.get("machine"):
        if not having_both:
            have = [
                f"{name} has results on {', '.join(sorted(found)) or 'no machine'}"
                for name, found in ((hash_1, before), (hash_2, after))
            ]
            runs = " && ".join(f"asv run {shlex.quote(name + '^!')}" for name in (hash_1, hash_2))
            raise util.UserError(f"{'; '.join(have)}. Measure both on one machine: {runs}")
        own, results = hardware.detect().name, Path(conf.results_dir)
        options["machine"] = max(
            having_both, key=lambda name: (name == own, len(list((results / name).iterdir())))
        )
    result = stock(conf, hash_1, hash_2, **options)
    if others := [name for name in having_both if name != options["machine"]]:
        print(f"--machine chooses another that has both: {', '.join(others)}")
    return result


def print_table(
    stock: Callable[..., Any], conf: Any, hash_1: str, hash_2: str, **options: Any
) -> Any:
    machine, wanted = options.get("machine"), None
    if given := options.get("resultset_2"):  # `continuous` names what it has just run
        entries = list(given)
        machine, wanted = next((entry[6] for entry in entries), None), {e[0] for e in entries}
    before, after = (
        _by_environment(conf, name, machine, options.get("env_names")) for name in (hash_1, hash_2)
    )
    units = {
        name: entry["unit"] for name, entry in series.definitions(Path(conf.results_dir)).items()
    }
    listed = [
        (environment, row)
        for environment in sorted(before.keys() & after.keys())
        for row in comparisons.rows(before[environment], after[environment], units)
        if wanted is None or row.benchmark in wanted
    ]
    status = (False, False)
    if any(row.is_listed for _, row in listed):
        for side in (0, 1):
            options[f"resultset_{side + 1}"] = _as_resultset(listed, side, machine)
        status = stock(conf, hash_1, hash_2, **options)

    repo, rows, factor = get_repo(conf), [row for _, row in listed], options["factor"]
    marked = [row for row in rows if _is_marked(row, factor, options.get("use_stats", True))]
    releases = [repo.releases.find(name) for name in (hash_1, hash_2)]
    old, new = (
        row.name if row else name[:8] for row, name in zip(releases, (hash_1, hash_2), strict=True)
    )
    axis, summary = (
        axes.between(*releases),
        summaries.of_comparison(rows, marked, (old, new), factor),
    )
    for environment in sorted(before.keys() & after.keys()):
        summary += _also_changed(before[environment], after[environment], (old, new), axis)
    terminal.print_lines(["", *summary, f"Measured on {machine}."])
    return status


def _also_changed(before: Point, after: Point, names: tuple[str, str], axis: str) -> Iterator[str]:
    if changes := provenance_diff.confounders(before, after, axis):
        yield f"Also changed between the two: {', '.join(changes)}."
    was, now = provenance_diff.common_origins(before, after)
    if provenance_diff.other_packages(was, now, axis):
        holds = provenance_diff.holds(was, now) if axis == axes.RELEASES else []
        yield "To measure without the other packages' part, with -b for the cases in question:"
        yield f"  {next_steps.check(*names, holds=holds)}"


def _id(repo: Any, name: str) -> str:
    try:
        return str(repo.get_hash_from_name(name))
    except NoSuchNameError:
        return name  # a commit that this clone lacks may still have results


def _stored(conf: Any, point: str) -> list[Point]:
    paths = Path(conf.results_dir).glob(f"*/{point[:8]}*-*.json") if point.isalnum() else ()
    return list(map(points.read, sorted(paths)))


def _by_environment(
    conf: Any, point: str, machine: str | None, names: list[str] | None
) -> dict[str, Point]:
    found = {p.header["env_name"]: p for p in _stored(conf, point) if p.machine == machine}
    if chosen := {name: p for name, p in found.items() if names is None or name in names}:
        return chosen
    raise util.UserError(f"Did not find results for commit {point}")


def _as_resultset(listed: list[tuple[str, Row]], side: int, machine: str | None) -> Iterator[Any]:
    """A case at a time, so that each can have a version. asv marks unequal versions with x."""
    for environment, row in listed:
        if row.is_listed and (cell := (row.before, row.after)[side]):
            grid, version = [[param] for param in row.params], side if row.obstacle else None
            statistics, samples = _statistics(cell)
            yield (
                row.benchmark,
                grid,
                [cell.value],
                [statistics],
                [samples],
                version,
                machine,
                environment,
            )


def _statistics(cell: Cell) -> tuple[dict[str, Any] | None, list[float] | None]:
    found = {key[6:]: value for key, value in cell.statistics.items() if key.startswith("stats_")}
    return found or None, cell.statistics.get("samples")


def _is_marked(row: Row, factor: float, use_stats: bool) -> bool:
    if not row.numbers or row.obstacle:
        return False
    return any(
        compare._is_result_better(
            a.value, b.value, _statistics(a), _statistics(b), factor, use_stats
        )
        for a, b in (row.numbers, row.numbers[::-1])
    )
