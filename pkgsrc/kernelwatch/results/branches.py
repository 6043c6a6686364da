"""Results that two git branches have both written, joined so that neither is lost."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernelwatch.errors import UserError
from kernelwatch.results import conflict_markers, merging, points
from kernelwatch.results.points import Point, Table


def read(path: Path) -> Point:
    """A result file, also with git's conflict markers in it."""
    first, *other = (points.parse(side, path) for side in conflict_markers.sides(path.read_bytes()))
    return union(first, *other) if other else first


def read_all(results: Path) -> Iterator[Point | UserError]:
    for path in points.paths(results):
        try:
            yield read(path)
        except UserError as error:
            yield error


def union(ours: Point, theirs: Point, base: Point | None = None) -> Point:
    """Of two numbers for one case the later run's counts, and the other moves to `superseded`."""
    earlier, later = sorted((ours, theirs), key=_last_started)
    common = base.tables if base else {}
    news = {name: _without(table, common.get(name)) for name, table in later.tables.items()}
    joined = merging.merge(
        earlier, Point(later.header, {n: t for n, t in news.items() if t.cells})
    ).point
    joined.superseded += [entry for entry in later.superseded if entry not in joined.superseded]
    for side in (earlier, later):
        for name, table in side.tables.items():
            lost = _without(table, common.get(name))
            for kept in [joined.tables.get(name), *(t for n, t in joined.superseded if n == name)]:
                lost = _without(lost, kept)
            if any(cell.value is not None for cell in lost.cells.values()):
                joined.superseded.append((name, lost))
    return joined


def _without(table: Table, other: Table | None) -> Table:
    known = other.cells if other and other.version == table.version else {}
    cells = {params: cell for params, cell in table.cells.items() if known.get(params) != cell}
    return dataclasses.replace(table, cells=cells)


def _last_started(point: Point) -> float:
    return max((table.extras.get("started_at") or 0 for table in point.tables.values()), default=0)


def merge_files(base: Path, ours: Path, theirs: Path) -> bytes:
    """Of a result file, of `benchmarks.json` or of `machine.json`, as a merge driver gets them."""
    try:
        old, one, other = (json.loads(path.read_bytes() or b"{}") for path in (base, ours, theirs))
        if "results" in one and "commit_hash" in one:
            joined = union(
                points.decode(one), points.decode(other), points.decode(old) if old else None
            )
            return json.dumps(points.encode(joined)).encode() + b"\n"
        changed: dict[str, Any] = {
            key: value for key, value in other.items() if value != old.get(key)
        }
        if "machine" in one and any(
            one.get(key) not in (value, old.get(key)) for key, value in changed.items()
        ):
            raise UserError("the two branches give this machine's name to different hardware")
        return json.dumps({**one, **changed}, indent=4, sort_keys=True).encode() + b"\n"
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(f"one side is no whole file of asv's ({error})") from None
