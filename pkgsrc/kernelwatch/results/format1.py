"""Result files, checks and bundles of format 1, and plain asv's result files, read as runs.

No other module knows these formats. The same file always gives the same run.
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
from kernelwatch.measure.record import PROFILE, UNCHECKED, Outcome, Reading
from kernelwatch.results import runs
from kernelwatch.results.operators import OUTSIDE
from kernelwatch.results.points import (
    QUARTILES,
    UNKNOWN_METHOD,
    plain,
)
from kernelwatch.results.runs import OtherFormat, Params, Ring, Run, Stated, StoredSide

_FORMAT, _ASV_FORMAT = 1, 2
_SETUP = ("params", "python", "requirements", "env_name")
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_SMALLEST = 1e-100
_LOOKS = 10  # among which a check shared the risk of each benchmark
_BRIDGE_REACH = 1.05  # a bridge was stored without its interval
_PYG_SUITES = ("spmm.", "message_passing.", "training.")


def check_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("checks/*.check"))


def runs_from_bundle(data: dict[str, Any]) -> list[Run]:
    if data["kernelwatch_bundle"] != _FORMAT:
        raise OtherFormat
    return [*map(run_from_result, data["points"]), *map(run_from_check, data.get("checks", []))]


def run_from_result(data: Any) -> Run:
    try:
        ours = data.get("kernelwatch", {"format": _FORMAT, "notes": {}})
        if data["version"] == 1:
            data = _from_asvs_first_format(data)
        if (data["version"], ours["format"]) != (_ASV_FORMAT, _FORMAT):
            raise OtherFormat
        point, origins = data["commit_hash"], ours.get("provenance", [])
        current = ((name, row, ours["notes"].get(name)) for name, row in data["results"].items())
        tables = [
            (name, dict(zip(data["result_columns"], row, strict=False)), notes)
            for name, row, notes in (*ours.get("superseded", []), *current)
        ]
        rings = tuple(ring for table in tables for ring in _of_table(point, *table, origins))
        finished = max((row.get("started_at") or 0 for _, row, _ in tables), default=0)
        setup = {key: data[key] for key in _SETUP} | {"env_vars": data.get("env_vars", {})}
        run = Run(runs.RUN, int(finished), setup, {point: data["date"]}, rings)
        runs.validate(run)
        return run
    except _MALFORMED as error:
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
    new = {"version": _ASV_FORMAT, "env_name": environment, "results": rows}
    return {**data, **new, "result_columns": ["result", "params", "version"]}


def _of_table(
    point: str, name: str, row: dict[str, Any], notes: list[Any] | None, origins: list[Any]
) -> Iterator[Ring]:
    gaps: dict[str, tuple[StoredSide]] = {}  # most of a grid is skipped, for a few reasons
    for at, params in enumerate(itertools.product(*row.get("params") or [])):
        value: Any = row["result"][at] if row.get("result") else None
        note = (notes[at] if notes else None) or {}
        if not note and isinstance(value, float) and math.isnan(value):
            continue
        origin = origins[note["provenance"]] if note else {}
        details = {**note.get("details", {}), **_variant(name, params, origin)}
        paired = details.pop("paired", None)
        if "outcome" in note or not runs.is_measurable(value):
            if (key := repr((value, note, details))) not in gaps:
                gaps[key] = (StoredSide(point, _gap(value, note, details, origin)),)
            yield Ring(name, params, row.get("version"), "", gaps[key])
            continue
        ring = Ring(name, params, row.get("version"), "", ())
        value = 0.0 if abs(value) < _SMALLEST else value
        measured = note.get("value", value)
        if "method" in details or measured != value:
            details.pop("calls", None)  # it mattered only to resident memory above its floor
        ends = [(row.get(key) or {at: None})[at] for key in ("stats_q_25", "stats_q_75")]
        if not paired and all(map(runs.is_measurable, ends)):
            details[QUARTILES] = ends
        number = (row.get("stats_number") or {at: None})[at]
        reading = Reading.from_stored_details(
            details,
            floor=value if measured < value and not paired else 0.0,
            number=number if isinstance(number, int) else 1,
            provenance=origin,
        )
        if paired:
            yield from _of_pairs(ring, StoredSide(point, reading), paired)
        else:
            yield dataclasses.replace(ring, sides=(StoredSide(point, reading, ((measured,),)),))


def _gap(
    value: Any, note: dict[str, Any], details: dict[str, Any], origin: dict[str, str]
) -> Reading:
    if "outcome" in note:
        outcome, reason = Outcome(note["outcome"]), note.get("reason", "")
        return Reading.from_stored_details(
            details, outcome=outcome, reason=reason, provenance=origin
        )
    if value is None:
        outcome, missing = (Outcome.WRONG, "number") if note else (Outcome.CRASHED, "reason")
        return Reading(outcome=outcome, reason=f"no {missing} was stored")
    return runs.impossible(value, {})


def _variant(benchmark: str, params: Params, origin: dict[str, str]) -> dict[str, str]:
    """PyG took torch-sparse wherever it was installed, which made these cases other cases."""
    if "torch_sparse" not in origin:
        return {}
    names = [name.lower() for name in plain(params) if name != "pyg_layers_sparse_tensor"]
    is_pyg = benchmark.startswith(_PYG_SUITES) and any(name.startswith("pyg") for name in names)
    return {"variant": "with torch-sparse"} if is_pyg else {}


def _of_pairs(ring: Ring, own: StoredSide, paired: dict[str, Any]) -> Iterator[Ring]:
    def rounds(key: str) -> tuple[runs.Samples, ...]:
        return tuple((seconds,) for seconds in paired[key])

    count, usual = len(paired["ratios"]), paired["reference"]
    freedom = count - 2 * (count // 5) + (0 if "first_call" in ring.benchmark else 4)
    baseline = StoredSide(paired["baseline"], Reading(), (), paired["fingerprint"])
    sides = (
        dataclasses.replace(baseline, rounds=rounds("baseline_times")),
        dataclasses.replace(own, rounds=rounds("times")),
    )
    low, high = paired["interval"]
    stated = Stated(paired["ratio"], low, high, 0.01, freedom, count, usual)
    yield dataclasses.replace(ring, sides=sides, busy=paired.get("busy", False), stated=stated)
    for bridge in paired["bridges"]:
        other, ratio = (
            StoredSide(bridge["baseline"], Reading(), (), bridge["fingerprint"]),
            bridge["ratio"],
        )
        ends = (ratio / _BRIDGE_REACH, ratio * _BRIDGE_REACH)
        stated = Stated(ratio, *ends, 0.01, freedom=7, rounds=3, first_seconds=usual / ratio)
        yield dataclasses.replace(ring, sides=(other, baseline), stated=stated)


def run_from_check(data: Any) -> Run:
    try:
        if data["format"] != _FORMAT:
            raise OtherFormat
        time = datetime.datetime.strptime(data["finished"][:15] + "+0000", "%Y%m%dT%H%M%S%z")
        tested = max(sum(case["verdict"] != "not compared" for case in data["cases"]), 1)
        risk = data["settings"].get("risk", 0.05) / tested / _LOOKS
        setup = {"params": {**data["machine"], "python": "3"}, "python": "3"}
        setup |= {"requirements": {}, "env_name": "kernelwatch-py3", "env_vars": {}}
        rings = tuple(ring for case in data["cases"] for ring in _of_case(case, data, risk))
        notes = {key: data[key] for key in ("seconds", "settings", "warnings")}
        if bisected := [case for case in data["cases"] if case.get("first_bad")]:
            notes["first_bad"] = [[c["benchmark"], c["params"], c["first_bad"]] for c in bisected]
        run = Run(runs.CHECK, int(time.timestamp() * 1000), setup, {}, rings, notes=notes)
        runs.validate(run)
        return run
    except _MALFORMED as error:
        raise UserError(f"it is not a stored check ({type(error).__name__}: {error})") from None


def _of_case(case: dict[str, Any], check: dict[str, Any], risk: float) -> Iterator[Ring]:
    ring = Ring(case["benchmark"], tuple(case["params"]), case["version"], case["unit"], ())
    before, after, ratio, count = (case[key] for key in ("before", "after", "ratio", "pairs"))
    is_time = ring.unit == "seconds"
    if is_time and ratio:
        after = before * ratio  # the ratio of the pairs is surer than that of the two medians
    # A floor was not stored, and shows where the ratio is not that of the two numbers.
    floor = 0.0
    if ratio and not math.isclose(before * ratio, after, rel_tol=0.05):
        floor = max(before, after) / max(ratio, 1 / ratio)
    failure = re.search(rf"({'|'.join(o.value for o in Outcome)}): (.*)", case["note"], re.DOTALL)
    sides = []
    for word, value in (("before", before), ("after", after)):
        point, origin = check[word]["id"], check[word]["provenance"]
        details: dict[str, Any] = {**_variant(ring.benchmark, ring.params, origin)}
        if value is None and failure:
            gap = Reading.from_stored_details(
                details, outcome=Outcome(failure[1]), reason=failure[2]
            )
            failed = StoredSide(point, dataclasses.replace(gap, provenance=origin))
            yield from [dataclasses.replace(ring, sides=(failed,))] * min(count, 2)
        elif value is not None:
            details |= {UNCHECKED: "no reference"} if not case.get("checked", True) else {}
            details |= {"method": UNKNOWN_METHOD} if ring.unit == "bytes" else {}
            details |= {"one_sample": True} if is_time and not ratio else {}
            details |= _profile(case, word, value if is_time else None)
            reading = Reading.from_stored_details(details, floor=floor, provenance=origin)
            sides.append(StoredSide(point, reading, ((value,),)))
    if len(sides) == 2 and sides[0].point == sides[1].point:
        sides[0] = dataclasses.replace(sides[0], fingerprint="itself")
    if is_time and case["interval"]:
        low, high = case["interval"]
        freedom = max(count - 2 * int(0.15 * count) - 1, 1)
        ring = dataclasses.replace(
            ring, stated=Stated(ratio, low, high, risk, freedom, count, before)
        )
    if sides:
        yield dataclasses.replace(ring, sides=tuple(sides))


def _profile(case: dict[str, Any], word: str, seconds: float | None) -> dict[str, Any]:
    """A check kept only the operators that had moved most, each with its own time."""
    usages = {one["name"]: one[word] for one in case.get("operators", ())}
    if not usages:
        return {}
    whole = seconds or sum(usage["time"] for usage in usages.values()) or 1
    rows = {
        name: [usage["calls"], usage["time"] / whole, usage["memory"]]
        for name, usage in usages.items()
        if usage["calls"] is not None
    }
    outside = usages.get(OUTSIDE, {"time": 0})["time"] / whole
    return {PROFILE: {"operators": rows, "outside": outside, "others": 1}}
