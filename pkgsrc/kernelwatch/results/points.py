"""asv's result files, with our outcomes and provenance inside them.

A point is one commit or release on one machine. Our part sits under the key `kernelwatch` of the
same file, which asv ignores, so a number and its origin are written together or not at all.
"""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from kernelwatch.errors import UserError
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.results import conflict_markers, pairings
from kernelwatch.results.pairings import Pairing
from kernelwatch.system import files

FORMAT = 1
ASV_FORMAT = 2

_STATS = [f"stats_{name}" for name in ("ci_99_a", "ci_99_b", "q_25", "q_75", "number", "repeat")]
COLUMNS = ["result", "params", "version", "started_at", "duration", *_STATS, "samples", "profile"]
_PER_CASE = [*_STATS, "samples"]
_PER_TABLE = ["started_at", "duration", "profile"]

_LAST_DATE = 1e14  # in milliseconds
_LARGEST = 1e100  # its square, and its ratio to its inverse, are still numbers

Params = tuple[str, ...]  # as asv writes them: the repr of each parameter


@dataclass(frozen=True)
class Cell:
    """One metric of one case."""

    value: float | None  # as asv sees it
    reading: Reading
    statistics: dict[str, Any] = field(default_factory=dict)  # asv's columns for this case

    @property
    def one_sample(self) -> bool:
        """From `asv run --quick`, or from a run that ended before it could pair this time."""
        return bool(self.reading.details.get("one_sample"))

    @property
    def pairing(self) -> Pairing | None:
        return self._pairing if pairings.KEY in self.reading.details else None

    @cached_property
    def _pairing(self) -> Pairing | None:
        return pairings.of(self.reading)

    @property
    def basis(self) -> str:
        """How it was measured. Two numbers support a verdict only if this is the same.

        It is empty for errors, for unpaired times, and for memory as the rise of resident pages.
        """
        if self.pairing:
            return f"paired, scale {self.pairing.scale}"
        return str(self.reading.details.get("method", ""))

    def with_pairing(self, pairing: Pairing) -> Cell:
        details = {**self.reading.details, pairings.KEY: pairing.encode()}
        return Cell(
            pairing.seconds,
            dataclasses.replace(self.reading, value=pairing.seconds, details=details),
            pairing.statistics(
                self.statistics.get("stats_number", 1), with_samples="samples" in self.statistics
            ),
        )

    @property
    def calls(self) -> int | None:
        """Over which this much memory was held, where their number varied and so matters."""
        matters = self.reading.value == self.value and not self.basis
        return self.reading.details.get("calls") if matters else None


@dataclass
class Table:
    """One benchmark's cells. A case that was never tried has none."""

    version: str | None
    grid: list[list[str]]
    cells: dict[Params, Cell]
    extras: dict[str, Any] = field(default_factory=dict)


@dataclass
class Point:
    header: dict[str, Any]
    tables: dict[str, Table]
    superseded: list[tuple[str, Table]] = field(default_factory=list)  # of earlier versions

    @property
    def id(self) -> str:
        return str(self.header["commit_hash"])

    @property
    def machine(self) -> str:
        return str(self.header["params"]["machine"])

    def path(self, results: Path) -> Path:
        return results / self.machine / f"{self.id[:8]}-{self.header['env_name']}.json"

    def cells(self) -> Iterator[tuple[str, Params, Cell]]:
        for name, table in self.tables.items():
            for params, cell in table.cells.items():
                yield name, params, cell


def case_name(benchmark: str, params: Params) -> str:
    """As asv prints it and as `--bench` matches it."""
    return f"{benchmark}({', '.join(params)})" if params else benchmark


def suite_of(benchmark: str) -> str:
    return benchmark.rpartition(".")[0] or benchmark


def plain(params: Params) -> tuple[str, ...]:
    """asv keeps the repr of each parameter."""
    return tuple(
        param[1:-1] if len(param) > 1 and param[0] == param[-1] in "'\"" else param
        for param in params
    )


def read_definitions(results: Path) -> dict[str, Any]:
    """asv's benchmarks.json, which holds its format's `version` beside the benchmarks."""
    path = results / "benchmarks.json"
    try:
        sides = conflict_markers.sides(path.read_bytes()) if path.exists() else []
        return {name: entry for side in sides for name, entry in {**json.loads(side)}.items()}
    except (TypeError, ValueError) as error:
        remedy = "`asv run -b just-discover` rewrites it."
        raise UserError(f"{path} cannot be read: {error}. {remedy}") from None


class OtherFormat(UserError):
    """A whole file, which this kernelwatch cannot read."""


class Damaged(UserError):
    def __init__(self, message: str, cause: str) -> None:
        super().__init__(message)
        self.cause = cause


def read(path: Path) -> Point:
    return parse(path.read_bytes(), path)


def parse(content: bytes, path: Path) -> Point:
    try:
        return decode(json.loads(content))
    except (RecursionError, ValueError, UserError) as error:
        message = f"{path} cannot be read, and was left as it is: {error}"
        raise (
            UserError(message) if isinstance(error, OtherFormat) else Damaged(message, str(error))
        ) from None


def paths(results: Path) -> list[Path]:
    return [path for path in sorted(results.glob("*/*.json")) if path.name != "machine.json"]


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """For work on a whole history, where Python's search for cycles takes a third of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def read_all(results: Path) -> Iterator[Point | UserError]:
    """Every stored point, and an error in place of each file that cannot be read."""
    for path in paths(results):
        try:
            yield read(path)
        except UserError as error:
            yield error


def write(point: Point, results: Path) -> None:
    files.write_atomically(point.path(results), json.dumps(encode(point)).encode() + b"\n")


def decode(data: Any) -> Point:
    try:
        ours = data.get("kernelwatch", {"format": FORMAT, "notes": {}})
        if data["version"] == 1:
            data = _from_asvs_first_format(data)
        if (data["version"], ours["format"]) != (ASV_FORMAT, FORMAT):
            raise OtherFormat("its format is not one that this kernelwatch knows; upgrade it")
        names = (data["commit_hash"], data["env_name"], data["params"]["machine"])
        if not all(isinstance(name, str) for name in names) or not 0 <= data["date"] < _LAST_DATE:
            raise ValueError("its commit, environment, machine or date is malformed")
        origins = ours.get("provenance", [])

        def table(row: list[Any], notes: list[Any] | None) -> Table:
            return _decode_table(
                dict(zip(data["result_columns"], row, strict=False)), notes, origins
            )

        return Point(
            {key: data[key] for key in data if key not in ("results", "kernelwatch")},
            {name: table(row, ours["notes"].get(name)) for name, row in data["results"].items()},
            [(name, table(row, notes)) for name, row, notes in ours.get("superseded", [])],
        )
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"it is not a result file ({type(error).__name__}: {error})") from None


def _from_asvs_first_format(data: dict[str, Any]) -> dict[str, Any]:
    """There a result is a number, or a table of one list for each column."""
    rows = {}
    for name, old in data["results"].items():
        table = old if isinstance(old, dict) else {"result": old}
        result, grid = table.get("result"), table.get("params") or []
        version = (data.get("benchmark_version") or {}).get(name)
        rows[name] = [result if isinstance(result, list) or grid else [result], grid, version]
    needs = (f"{name}{version or ''}" for name, version in sorted(data["requirements"].items()))
    environment = data.get("env_name") or "-".join([f"py{data['python']}", *needs])
    new = {"version": ASV_FORMAT, "env_name": environment, "result_columns": COLUMNS}
    return {**data, **new, "results": rows}


def measurable(value: Any) -> float | None:
    """None for what no measurement gives and no statistic survives. NaN stays, as asv's skip."""
    if not isinstance(value, int | float) or abs(value) > _LARGEST:
        return None
    return 0.0 if 0 < abs(value) < 1 / _LARGEST else value


def _decode_table(row: dict[str, Any], notes: list[Any] | None, origins: list[Any]) -> Table:
    grid = row.get("params") or []
    cells = {}
    for index, params in enumerate(itertools.product(*grid)):
        stored = row["result"][index] if row.get("result") else None
        value, note = measurable(stored), notes[index] if notes else None
        if note is None and value is not None and math.isnan(value):
            continue
        if value is None and stored is not None:
            reason = f"the benchmark returned {str(stored)[:40].replace('inf', 'infinity')}"
            reading = Reading(outcome=Outcome.WRONG, reason=reason)
        elif note is not None:
            plain = {"outcome": "ok", "value": value if "outcome" not in note else None}
            if pairings.KEY in note.get("details", ()):
                Pairing.decode(note["details"][pairings.KEY])  # so that damage shows now
            reading = Reading.from_dict(
                {**plain, **note, "provenance": origins[note["provenance"]]}
            )
            if reading.outcome is Outcome.OK and not (
                _is_number(value) and _is_number(reading.value)
            ):
                reading = Reading(outcome=Outcome.WRONG, reason="no number was stored")
        elif value is None:
            reading = Reading(outcome=Outcome.CRASHED, reason="no reason was stored")
        else:
            reading = Reading(value)
        statistics = {key: row[key][index] for key in _PER_CASE if row.get(key)}
        cells[params] = Cell(
            value if reading.outcome is Outcome.OK else None,
            reading,
            {
                key: entry
                for key, entry in statistics.items()
                if (key == "samples" and entry) or _is_number(entry)
            },
        )
    return Table(row.get("version"), grid, cells, {key: row.get(key) for key in _PER_TABLE})


def _is_number(value: Any) -> bool:
    return measurable(value) is not None and not math.isnan(value)


def encode(point: Point) -> dict[str, Any]:
    origins: list[dict[str, str]] = []
    current = {name: _encode_table(table, origins) for name, table in sorted(point.tables.items())}
    superseded = [[name, *_encode_table(table, origins)] for name, table in point.superseded]
    return {
        **point.header,
        "result_columns": COLUMNS,
        "results": {name: row for name, (row, _) in current.items()},
        "kernelwatch": {
            "format": FORMAT,
            "provenance": origins,
            "notes": {name: notes for name, (_, notes) in current.items()},
            "superseded": superseded,
        },
    }


def _encode_table(table: Table, origins: list[dict[str, str]]) -> tuple[list[Any], list[Any]]:
    cells = [table.cells.get(params) for params in itertools.product(*table.grid)]
    row = {**table.extras, "params": table.grid, "version": table.version}
    row["result"] = [
        math.nan if cell is None or cell.reading.outcome.skipped else cell.value for cell in cells
    ]
    for key in _PER_CASE:
        column = [cell and cell.statistics.get(key) for cell in cells]
        row[key] = column if any(entry is not None for entry in column) else None
    return [row.get(key) for key in COLUMNS], [cell and _note(cell, origins) for cell in cells]


def _note(cell: Cell, origins: list[dict[str, str]]) -> dict[str, Any]:
    reading = cell.reading
    if reading.provenance not in origins:
        origins.append(reading.provenance)
    note: dict[str, Any] = {"provenance": origins.index(reading.provenance)}
    if reading.outcome is not Outcome.OK:
        note |= {"outcome": reading.outcome.value, "reason": reading.reason}
    elif reading.value != cell.value:
        note["value"] = reading.value
    if reading.details:
        note["details"] = reading.details
    return note


def with_reading(cell: Cell | None, reading: Reading) -> Cell:
    """A cell as asv computed it, joined with what the benchmark process reported."""
    if reading.outcome is not Outcome.OK or cell is None:
        return Cell(None, reading)
    if cell.reading.outcome is not Outcome.OK:
        return Cell(None, dataclasses.replace(cell.reading, provenance=reading.provenance))
    # Only a floor makes the measured value differ from asv's.
    value = reading.value if reading.floor else cell.value
    stored = Reading(value, details=reading.details, provenance=reading.provenance)
    cell = dataclasses.replace(cell, reading=stored)
    return cell.with_pairing(cell.pairing) if cell.pairing else cell


def is_unobtainable(benchmark: str, cell: Cell) -> bool:
    """A gap that says nothing of the code: a missing library, or no time apart from the host's."""
    outcome = cell.reading.outcome
    return outcome is Outcome.NOT_INSTALLED or (
        outcome.skipped and benchmark.endswith("device_time")
    )
