"""asv's own result files. They are an export of the runs, for stock asv and its tools."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernelwatch.errors import UserError
from kernelwatch.results import format1, runs
from kernelwatch.results.points import Cell, Point, Table
from kernelwatch.results.runs import Params, Run

ASV_FORMAT = 2
_STATS = [f"stats_{name}" for name in ("ci_99_a", "ci_99_b", "q_25", "q_75", "number", "repeat")]
_COLUMNS = ["result", "params", "version", "started_at", "duration", *_STATS, "samples", "profile"]
_PER_CASE = ["result", *_STATS, "samples"]

Row = dict[str, Any]  # a benchmark's columns


def paths(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob("*.json")) if path.name != "machine.json"]


def path_of(point: Point, results: Path) -> Path:
    return results / point.machine / f"{point.id[:8]}-{point.environment}.json"


def is_whole(path: Path) -> bool:
    """Of `benchmarks.json` and `machine.json`."""
    try:
        return "version" in json.loads(path.read_bytes()).keys()  # noqa: SIM118
    except (AttributeError, ValueError):
        return False


def runs_in(data: Any) -> list[Run]:
    """Those that this file alone holds: none in an export, unless a merge has put them there."""
    ours = data.get("kernelwatch") if isinstance(data, dict) else None
    if isinstance(ours, dict) and ours.get("format") == runs.FORMAT:
        return list(map(runs.decode, ours.get("runs", [])))
    return [format1.run_from_result(data)]


def rows_of(data: dict[str, Any]) -> dict[str, Row]:
    columns = data.get("result_columns")
    found = data["results"].items() if columns else ()
    return {name: dict(zip(columns or (), row, strict=False)) for name, row in found}


def encode(header: dict[str, Any], rows: dict[str, Row], held: Sequence[Run] = ()) -> bytes:
    ours = {"format": runs.FORMAT, **({"runs": list(map(runs.encode, held))} if held else {})}
    data = {
        **header,
        "version": ASV_FORMAT,
        "result_columns": _COLUMNS,
        "results": {name: [row.get(key) for key in _COLUMNS] for name, row in sorted(rows.items())},
        "kernelwatch": ours,
    }
    return json.dumps(data).encode() + b"\n"


def row_of(table: Table, earlier: Row, *, with_samples: bool = False) -> Row:
    """From the `earlier` row come the order of the grid, and what only asv records."""
    with_samples |= bool(earlier.get("samples"))
    cases = {params: _columns(cell, with_samples) for params, cell in table.cells.items()}
    if earlier.get("version") != table.version:
        earlier = {}
    extras = {"started_at": table.finished, **earlier, "version": table.version}
    return extras | _on_a_grid(cases, earlier.get("params") or [])


def _columns(cell: Cell, with_samples: bool) -> Row:
    found: Row = {"result": math.nan if cell.reading.outcome.skipped else cell.value}
    if cell.pairing and cell.quartiles:
        usual = cell.pairing.seconds / cell.pairing.ratio
        ends = [usual * end for end in cell.pairing.interval]
        numbers = [*ends, *cell.quartiles, cell.reading.number, cell.pairing.rounds]
        found |= {key: float(f"{x:.5g}") for key, x in zip(_STATS, numbers, strict=True)}
        found |= {key: int(found[key]) for key in _STATS[-2:]}
        found["samples"] = list(cell.values) if with_samples else None
    return found


def _on_a_grid(cases: dict[Params, Row], known: Sequence[Sequence[str]]) -> Row:
    depth = len(next(reversed(cases)))
    cases = {params: columns for params, columns in cases.items() if len(params) == depth}
    known = known if len(known) == depth else [()] * depth
    grid = [list(dict.fromkeys([*known[at], *(case[at] for case in cases)])) for at in range(depth)]
    ordered = [cases.get(params, {"result": math.nan}) for params in itertools.product(*grid)]
    row: Row = {"params": grid}
    for key in _PER_CASE:
        column = [columns.get(key) for columns in ordered]
        row[key] = column if key == "result" or any(x is not None for x in column) else None
    return row


def cases_in(row: Row) -> dict[Params, Row]:
    """Those with a number or a failure."""
    found = {
        params: {key: row[key][at] if row.get(key) else None for key in _PER_CASE}
        for at, params in enumerate(itertools.product(*row.get("params") or []))
    }
    return {params: one for params, one in found.items() if one["result"] == one["result"]}


def merged(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    """Two branches' versions of a result file, of `benchmarks.json` or of `machine.json`."""
    try:
        old, one, other = (json.loads(content or b"{}") for content in (base, ours, theirs))
        if "results" in one and "commit_hash" in one:
            return _merged_results(one, other)
        changed = {key: value for key, value in other.items() if value != old.get(key)}
        if "machine" in one and any(
            one.get(key) not in (value, old.get(key)) for key, value in changed.items()
        ):
            raise UserError("the two branches give this machine's name to different hardware")
        return json.dumps({**one, **changed}, indent=4, sort_keys=True).encode() + b"\n"
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"one side is no whole file of asv's ({error})") from None


def _merged_results(ours: dict[str, Any], theirs: dict[str, Any]) -> bytes:
    """The runs of both sides are in other files, or go into this one. Its numbers are a copy."""
    rows = rows_of(ours)
    for name, row in rows_of(theirs).items():
        earlier, later = sorted((rows.get(name, row), row), key=lambda r: r.get("started_at") or 0)
        same = earlier.get("version") == later.get("version")
        cases = (cases_in(earlier) if same else {}) | cases_in(later)
        rows[name] = later | (_on_a_grid(cases, later.get("params") or []) if cases else {})
    return encode(ours, rows, [*runs_in(ours), *runs_in(theirs)])
