"""asv's own result files, which are an export of the runs for stock asv and its tools.

Such a file is of one point. It has a row for each benchmark, and a row has columns such as
`result`. Most columns are lists with an entry for every combination of the benchmark's parameters,
which is its grid. In `result`, NaN means skipped and null means failed.

The numbers in an export are never read back as evidence. Two kinds of such files do hold evidence:
those from before runs were stored (see `format1.py`), and an export into which a merge of two of
those has put their runs.
"""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernelwatch.errors import UserError
from kernelwatch.results import format1, machines, runs
from kernelwatch.results.points import Cell, Point, Table
from kernelwatch.results.quantities import BYTES, SECONDS
from kernelwatch.results.runs import Params, Run

ASV_FORMAT = 2
_STATISTICS = [
    "stats_ci_99_a",
    "stats_ci_99_b",
    "stats_q_25",
    "stats_q_75",
    "stats_number",
    "stats_repeat",
]
_COLUMNS_PER_CASE = ["result", *_STATISTICS, "samples"]
_COLUMNS = [
    "result",
    "params",
    "version",
    "started_at",
    "duration",
    *_STATISTICS,
    "samples",
    "profile",
]
_UNITS_BY_TYPE = {"time": SECONDS, "timeraw": SECONDS, "mem": BYTES, "peakmem": BYTES}

Row = dict[str, Any]  # a benchmark's columns, or one case's entries of them
_Grid = Sequence[Sequence[str]]  # the values of each parameter


def paths(folder: Path) -> list[Path]:
    """Of the result files in a machine's folder."""
    return [path for path in sorted(folder.glob("*.json")) if path.name != machines.FILE_NAME]


def path_of(point: Point, results: Path) -> Path:
    return results / point.machine / f"{point.id[:8]}-{point.environment}.json"


def implied_unit(benchmark: str) -> str:
    """asv takes a plain benchmark's type, and so its unit, from the first word of its method."""
    method = benchmark.rpartition(".")[2]
    return _UNITS_BY_TYPE.get(method.partition("_")[0], "")


# Reading.


def is_whole(path: Path) -> bool:
    """Of `benchmarks.json` and `machine.json`."""
    try:
        data = json.loads(path.read_bytes())
    except ValueError:
        return False
    return isinstance(data, dict) and "version" in data


def runs_in(data: Any) -> list[Run]:
    """Those that this file alone holds."""
    ours = data.get("kernelwatch") if isinstance(data, dict) else None
    is_export = isinstance(ours, dict) and ours.get("format") == runs.FORMAT
    if ours and is_export:
        return [runs.decode(run) for run in ours.get("runs", [])]
    return [format1.run_from_result(data)]


def rows_of(data: dict[str, Any]) -> dict[str, Row]:
    """By benchmark. asv leaves out a row's last columns where they are empty."""
    columns = data.get("result_columns")
    if not columns:
        return {}
    return {name: dict(zip(columns, row, strict=False)) for name, row in data["results"].items()}


def cases_in(row: Row) -> dict[Params, Row]:
    """Those with a number or a failure."""
    cases = {}
    for position, params in enumerate(itertools.product(*row.get("params") or [])):
        case = {name: row[name][position] if row.get(name) else None for name in _COLUMNS_PER_CASE}
        is_skipped = isinstance(case["result"], float) and math.isnan(case["result"])
        if not is_skipped:
            cases[params] = case
    return cases


# Writing.


def encode(header: dict[str, Any], rows: dict[str, Row], held: Sequence[Run] = ()) -> bytes:
    """`held` are runs that no other file has."""
    ours: dict[str, Any] = {"format": runs.FORMAT}
    if held:
        ours["runs"] = [runs.encode(run) for run in held]
    results = {name: [row.get(column) for column in _COLUMNS] for name, row in sorted(rows.items())}
    data = {
        **header,
        "version": ASV_FORMAT,
        "result_columns": _COLUMNS,
        "results": results,
        "kernelwatch": ours,
    }
    return json.dumps(data, separators=(",", ":")).encode() + b"\n"


def row_of(table: Table, earlier: Row, *, with_samples: bool = False) -> Row:
    """From the `earlier` row come the order of the grid, and what only asv records."""
    if earlier.get("samples"):
        with_samples = True
    if earlier.get("version") != table.version:
        earlier = {}
    cases = {params: _entries_for(cell, with_samples) for params, cell in table.cells.items()}
    columns = _laid_out(cases, earlier.get("params") or [])
    return {"started_at": table.finished, **earlier, "version": table.version, **columns}


def _entries_for(cell: Cell, with_samples: bool) -> Row:
    result = math.nan if cell.reading.outcome.skipped else cell.value
    pairing, quartiles = cell.pairing, cell.quartiles
    if not pairing or not quartiles:
        return {"result": result}
    low, high = pairing.interval
    lower_quartile, upper_quartile = quartiles
    return {
        "result": result,
        "stats_ci_99_a": _to_five_digits(pairing.fixed_seconds * low),
        "stats_ci_99_b": _to_five_digits(pairing.fixed_seconds * high),
        "stats_q_25": _to_five_digits(lower_quartile),
        "stats_q_75": _to_five_digits(upper_quartile),
        "stats_number": int(_to_five_digits(cell.reading.number)),
        "stats_repeat": pairing.rounds,
        "samples": list(cell.values) if with_samples else None,
    }


def _to_five_digits(value: float) -> float:
    return float(f"{value:.5g}")


def _laid_out(cases: dict[Params, Row], earlier_grid: _Grid) -> Row:
    """The columns of these cases, on a grid that holds them. Its other places count as skipped."""
    grid = _grid_for(list(cases), earlier_grid)
    ordered = [cases.get(params, {"result": math.nan}) for params in itertools.product(*grid)]
    row: Row = {"params": grid}
    for name in _COLUMNS_PER_CASE:
        column = [case.get(name) for case in ordered]
        is_empty = name != "result" and all(entry is None for entry in column)
        row[name] = None if is_empty else column
    return row


def _grid_for(cases: list[Params], earlier_grid: _Grid) -> list[list[str]]:
    """A grid has one number of parameters. If that has changed, the last case decides it."""
    param_count = len(cases[-1])
    if len(earlier_grid) != param_count:
        earlier_grid = [()] * param_count
    fitting = [params for params in cases if len(params) == param_count]
    grid = []
    for position, earlier_values in enumerate(earlier_grid):
        values = [*earlier_values, *(params[position] for params in fitting)]
        grid.append(list(dict.fromkeys(values)))
    return grid


# Merging two branches.


def merged(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    """Two branches' versions of a result file, of `benchmarks.json` or of `machine.json`."""
    try:
        old, one, other = (json.loads(content or b"{}") for content in (base, ours, theirs))
        if "results" in one and "commit_hash" in one:
            return _merged_results(one, other)
        return _merged_by_key(old, one, other)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"one side is no whole file of asv's ({error})") from None


def _merged_by_key(base: dict[str, Any], ours: dict[str, Any], theirs: dict[str, Any]) -> bytes:
    their_changes = {key: value for key, value in theirs.items() if value != base.get(key)}
    has_conflict = any(
        ours.get(key) not in (value, base.get(key)) for key, value in their_changes.items()
    )
    if has_conflict and "machine" in ours:
        raise UserError("the two branches give this machine's name to different hardware")
    return json.dumps({**ours, **their_changes}, indent=4, sort_keys=True).encode() + b"\n"


def _merged_results(ours: dict[str, Any], theirs: dict[str, Any]) -> bytes:
    """The runs of both branches are in other files, or go into this one. Its numbers are a copy."""
    rows = rows_of(ours)
    for name, their_row in rows_of(theirs).items():
        rows[name] = _merged_row(rows.get(name, their_row), their_row)
    return encode(ours, rows, [*runs_in(ours), *runs_in(theirs)])


def _merged_row(ours: Row, theirs: Row) -> Row:
    """The later row, with any cases of its version that only the earlier one has."""
    earlier, later = sorted((ours, theirs), key=lambda row: row.get("started_at") or 0)
    cases = cases_in(later)
    if earlier.get("version") == later.get("version"):
        cases = cases_in(earlier) | cases
    if not cases:
        return later
    return later | _laid_out(cases, later.get("params") or [])
