"""Result files, checks and bundles of format 1, and plain asv's result files, read as runs.

What users stored with any release must open in every later one, and no other module knows these
formats. They kept a time's ratio and its interval, but not the turns behind it, so their rings have
a `Stated` ratio.

The same file must always give the very same run. A file is stored as a run before it is rewritten,
a merge can bring it back, and only equal runs are then counted once.
"""

from __future__ import annotations

import dataclasses
import datetime
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernelwatch.errors import UserError
from kernelwatch.measure.metrics import metric_of
from kernelwatch.measure.record import PROFILE, UNCHECKED, Outcome, Reading
from kernelwatch.results import runs
from kernelwatch.results.operators import OUTSIDE
from kernelwatch.results.points import QUARTILES, UNKNOWN_METHOD, Profile, module_of, plain
from kernelwatch.results.quantities import BYTES, SECONDS
from kernelwatch.results.runs import (
    OtherFormat,
    Params,
    Provenance,
    Ring,
    Run,
    Samples,
    Stated,
    StoredSide,
)

_FORMAT, _ASV_FORMAT = 1, 2
_SETUP_KEYS = ("params", "python", "requirements", "env_name")
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_SMALLEST = 1e-100  # a number under this is read as zero
_RISK = 0.01  # of the intervals in result files
_LOOKS = 10  # among which a check shared the risk of each benchmark
_BRIDGE_REACH = 1.05  # the ratio of two baselines was stored without its interval
_MODULES_WITH_PYG = ("spmm", "message_passing", "training")
_FAILURE = re.compile(rf"({'|'.join(outcome.value for outcome in Outcome)}): (.*)", re.DOTALL)

_Json = dict[str, Any]


def check_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("checks/*.check"))


def runs_from_bundle(data: dict[str, Any]) -> list[Run]:
    if data["kernelwatch_bundle"] != _FORMAT:
        raise OtherFormat
    return [*map(run_from_result, data["points"]), *map(run_from_check, data.get("checks", []))]


def _variant_details(benchmark: str, params: Params, provenance: Provenance) -> _Json:
    """PyG took torch-sparse wherever it was installed, which made these cases other cases."""
    if "torch_sparse" not in provenance or module_of(benchmark) not in _MODULES_WITH_PYG:
        return {}
    for value in plain(params):
        if value.lower().startswith("pyg") and value != "pyg_layers_sparse_tensor":
            return {"variant": "with torch-sparse"}
    return {}


# Result files.


def run_from_result(data: Any) -> Run:
    try:
        ours = data.get("kernelwatch", {"format": _FORMAT, "notes": {}})
        if data["version"] == 1:
            data = _in_asvs_second_format(data)
        if data["version"] != _ASV_FORMAT or ours["format"] != _FORMAT:
            raise OtherFormat
        rows = _result_rows(data, ours)
        setup = {key: data[key] for key in _SETUP_KEYS}
        setup["env_vars"] = data.get("env_vars", {})
        run = Run(
            command=runs.RUN,
            finished=int(max((row.started_at for row in rows), default=0)),
            setup=setup,
            dates={data["commit_hash"]: data["date"]},
            rings=tuple(ring for row in rows for ring in row.rings()),
        )
        runs.validate(run)
        return run
    except _MALFORMED as error:
        raise UserError(f"it is not a result file ({type(error).__name__}: {error})") from None


def _in_asvs_second_format(data: _Json) -> _Json:
    """In its first, a benchmark's result is a number, or a table with a list for each column."""
    rows = {}
    for name, old in data["results"].items():
        table = old if isinstance(old, dict) else {"result": old}
        result, grid = table.get("result"), table.get("params") or []
        if not grid and not isinstance(result, list):
            result = [result]
        version = (data.get("benchmark_version") or {}).get(name)
        rows[name] = [result, grid, version]
    packages = [f"{name}{version or ''}" for name, version in sorted(data["requirements"].items())]
    return {
        **data,
        "version": _ASV_FORMAT,
        "env_name": data.get("env_name") or "-".join([f"py{data['python']}", *packages]),
        "results": rows,
        "result_columns": ["result", "params", "version"],
    }


def _result_rows(data: _Json, ours: _Json) -> list[_ResultRow]:
    """Oldest first: those that a later run had replaced, and then the current ones."""
    current = [(name, row, ours["notes"].get(name)) for name, row in data["results"].items()]
    point, provenances = data["commit_hash"], ours.get("provenance", [])
    gaps: dict[str, StoredSide] = {}
    rows = []
    for benchmark, row, notes in (*ours.get("superseded", []), *current):
        columns = dict(zip(data["result_columns"], row, strict=False))
        rows.append(_ResultRow(point, benchmark, columns, notes, provenances, gaps))
    return rows


@dataclasses.dataclass
class _ResultRow:
    """One benchmark in a result file."""

    point: str
    benchmark: str
    columns: _Json  # asv's; most are lists with an entry for each case
    notes: list[Any] | None  # ours, for each case; plain asv has none
    provenances: list[Provenance]  # which the notes refer to by position
    gaps: dict[str, StoredSide]  # of the whole file, whose skipped cases have only a few reasons

    @property
    def started_at(self) -> float:
        return self.columns.get("started_at") or 0

    def rings(self) -> Iterator[Ring]:
        for position, params in enumerate(itertools.product(*self.columns.get("params") or [])):
            value = self._entry("result", position)
            note = self.notes[position] if self.notes else None
            was_never_tried = not note and isinstance(value, float) and math.isnan(value)
            if not was_never_tried:
                yield from self._case_rings(position, params, value, note or {})

    def _entry(self, column: str, position: int) -> Any:
        entries = self.columns.get(column)
        return entries[position] if entries else None

    def _ring(
        self, params: Params, *sides: StoredSide, busy: bool = False, stated: Stated | None = None
    ) -> Ring:
        return Ring(self.benchmark, params, self.columns.get("version"), "", sides, busy, stated)

    def _case_rings(self, position: int, params: Params, value: Any, note: _Json) -> list[Ring]:
        provenance = self.provenances[note["provenance"]] if note else {}
        variant = _variant_details(self.benchmark, params, provenance)
        details = {**note.get("details", {}), **variant}
        paired = details.pop("paired", None)
        if "outcome" in note or not runs.is_measurable(value):
            return [self._ring(params, self._gap(value, note, details, provenance))]

        if abs(value) < _SMALLEST:
            value = 0.0
        measured = note.get("value", value)  # asv's own column was raised to the floor
        if "method" in details or measured != value:
            details.pop("calls", None)  # it mattered only to resident memory above its floor
        quartiles = [self._entry("stats_q_25", position), self._entry("stats_q_75", position)]
        if not paired and all(map(runs.is_measurable, quartiles)):
            details[QUARTILES] = quartiles
        calls_in_a_turn = self._entry("stats_number", position)
        reading = Reading.from_stored_details(
            details,
            floor=value if measured < value and not paired else 0.0,
            number=calls_in_a_turn if isinstance(calls_in_a_turn, int) else 1,
            provenance=provenance,
        )
        if paired:
            return self._paired_rings(params, reading, paired)
        return [self._ring(params, StoredSide(self.point, reading, ((measured,),)))]

    def _gap(self, value: Any, note: _Json, details: _Json, provenance: Provenance) -> StoredSide:
        key = repr((value, note, details))
        if key not in self.gaps:
            reading = _reading_without_a_number(value, note, details, provenance)
            self.gaps[key] = StoredSide(self.point, reading)
        return self.gaps[key]

    def _paired_rings(self, params: Params, reading: Reading, paired: _Json) -> list[Ring]:
        """The point's ring with its baseline, and that baseline's with each earlier one."""
        baseline = _baseline_side(paired)
        timed_baseline = _baseline_side(paired, _one_turn_each(paired["baseline_times"]))
        own = StoredSide(self.point, reading, _one_turn_each(paired["times"]))
        stated, busy = self._stated_ratio(paired), paired.get("busy", False)
        rings = [self._ring(params, timed_baseline, own, busy=busy, stated=stated)]
        for bridge in paired["bridges"]:
            stated = _stated_bridge(bridge["ratio"], paired["reference"])
            rings.append(self._ring(params, _baseline_side(bridge), baseline, stated=stated))
        return rings

    def _stated_ratio(self, paired: _Json) -> Stated:
        rounds = len(paired["ratios"])
        freedom = rounds - 2 * (rounds // 5)  # those that a 20% trimmed mean keeps
        if not metric_of(self.benchmark).is_first_call:
            freedom += 4  # for the scatter that the turns foresaw
        low, high = paired["interval"]
        return Stated(paired["ratio"], low, high, _RISK, freedom, rounds, paired["reference"])


def _reading_without_a_number(
    value: Any, note: _Json, details: _Json, provenance: Provenance
) -> Reading:
    if "outcome" in note:
        return Reading.from_stored_details(
            details,
            outcome=Outcome(note["outcome"]),
            reason=note.get("reason", ""),
            provenance=provenance,
        )
    if value is not None:
        return runs.impossible(value, {})
    if note:
        return Reading(outcome=Outcome.WRONG, reason="no number was stored")
    return Reading(outcome=Outcome.CRASHED, reason="no reason was stored")


def _baseline_side(stored: _Json, rounds: tuple[Samples, ...] = ()) -> StoredSide:
    return StoredSide(stored["baseline"], Reading(), rounds, stored["fingerprint"])


def _one_turn_each(times: list[float]) -> tuple[Samples, ...]:
    return tuple((seconds,) for seconds in times)


def _stated_bridge(ratio: float, later_seconds: float) -> Stated:
    """Of a later baseline to an earlier one."""
    low, high = ratio / _BRIDGE_REACH, ratio * _BRIDGE_REACH
    return Stated(ratio, low, high, _RISK, freedom=7, rounds=3, first_seconds=later_seconds / ratio)


# Checks.


def run_from_check(data: Any) -> Run:
    try:
        if data["format"] != _FORMAT:
            raise OtherFormat
        finished = datetime.datetime.strptime(data["finished"][:15] + "+0000", "%Y%m%dT%H%M%S%z")
        risk = _risk_per_interval(data)
        run = Run(
            command=runs.CHECK,
            finished=int(finished.timestamp() * 1000),
            setup=_check_setup(data["machine"]),
            dates={},
            rings=tuple(ring for case in data["cases"] for ring in _check_rings(case, data, risk)),
            notes=_check_notes(data),
        )
        runs.validate(run)
        return run
    except _MALFORMED as error:
        raise UserError(f"it is not a stored check ({type(error).__name__}: {error})") from None


def _risk_per_interval(check: _Json) -> float:
    compared = sum(case["verdict"] != "not compared" for case in check["cases"])
    return float(check["settings"].get("risk", 0.05) / max(compared, 1) / _LOOKS)


def _check_setup(machine: dict[str, str]) -> _Json:
    return {
        "params": {**machine, "python": "3"},
        "python": "3",
        "requirements": {},
        "env_name": "kernelwatch-py3",
        "env_vars": {},
    }


def _check_notes(check: _Json) -> _Json:
    notes = {key: check[key] for key in ("seconds", "settings", "warnings")}
    bisected = [case for case in check["cases"] if case.get("first_bad")]
    if bisected:
        notes["first_bad"] = [
            [case["benchmark"], case["params"], case["first_bad"]] for case in bisected
        ]
    return notes


def _check_rings(case: _Json, check: _Json, risk: float) -> Iterator[Ring]:
    """A ring for each failure, and then one of the sides that have a number."""
    empty = Ring(case["benchmark"], tuple(case["params"]), case["version"], case["unit"], ())
    values = {"before": case["before"], "after": case["after"]}
    if empty.unit == SECONDS and case["ratio"]:
        # The ratio of the pairs is surer than that of the two medians.
        values["after"] = case["before"] * case["ratio"]
    floor = _implied_floor(values["before"], values["after"], case["ratio"])
    failure = _FAILURE.search(case["note"])

    sides = []
    for end, value in values.items():
        point, provenance = check[end]["id"], check[end]["provenance"]
        details = _variant_details(empty.benchmark, empty.params, provenance)
        if value is not None:
            details |= _check_details(case, end, value)
            reading = Reading.from_stored_details(details, floor=floor, provenance=provenance)
            sides.append(StoredSide(point, reading, ((value,),)))
        elif failure:
            reading = Reading.from_stored_details(
                details, outcome=Outcome(failure[1]), reason=failure[2], provenance=provenance
            )
            for _ in range(min(case["pairs"], 2)):  # it takes two crashes to outweigh a number
                yield dataclasses.replace(empty, sides=(StoredSide(point, reading),))

    if len(sides) == 2 and sides[0].point == sides[1].point:
        sides[0] = dataclasses.replace(sides[0], fingerprint="itself")  # it was its own baseline
    if sides:
        yield dataclasses.replace(empty, sides=tuple(sides), stated=_stated_in_check(case, risk))


def _implied_floor(before: float, after: float, ratio: float | None) -> float:
    """A floor was not stored, and shows where the ratio is not that of the two numbers."""
    if not ratio or math.isclose(before * ratio, after, rel_tol=0.05):
        return 0.0
    return max(before, after) / max(ratio, 1 / ratio)


def _stated_in_check(case: _Json, risk: float) -> Stated | None:
    if case["unit"] != SECONDS or not case["interval"]:
        return None
    rounds = case["pairs"]
    freedom = max(rounds - 2 * int(0.15 * rounds) - 1, 1)  # of a 15% trimmed mean
    low, high = case["interval"]
    return Stated(case["ratio"], low, high, risk, freedom, rounds, case["before"])


def _check_details(case: _Json, end: str, value: float) -> _Json:
    """`end` is "before" or "after"."""
    is_time = case["unit"] == SECONDS
    details: _Json = {}
    if not case.get("checked", True):
        details[UNCHECKED] = "no reference"
    if case["unit"] == BYTES:
        details["method"] = UNKNOWN_METHOD
    if is_time and not case["ratio"]:
        details["one_sample"] = True
    if case.get("operators"):
        details[PROFILE] = _check_profile(case["operators"], end, value if is_time else None)
    return details


def _check_profile(operators: list[_Json], end: str, seconds: float | None) -> Profile:
    """A check kept only the operators that had moved most, each with its own time."""
    usages = {operator["name"]: operator[end] for operator in operators}
    total = seconds or sum(usage["time"] for usage in usages.values()) or 1
    rows = {
        name: [usage["calls"], usage["time"] / total, usage["memory"]]
        for name, usage in usages.items()
        if usage["calls"] is not None
    }
    outside = usages[OUTSIDE]["time"] if OUTSIDE in usages else 0
    return {"operators": rows, "outside": outside / total, "others": 1}
