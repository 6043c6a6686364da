"""Keeps asv's own result files in step with the runs.

The runs are the record. asv's files, one for each point, are derived from them for `asv show` and
for other tools that read that format. A new run can refine the times of earlier points too, so all
of a machine's files are looked at. Only those whose numbers have moved are written, to spare git.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kernelwatch.analysis import history
from kernelwatch.results import asv_files, bundles, store
from kernelwatch.results.asv_files import Row
from kernelwatch.results.points import Point, is_ours
from kernelwatch.results.runs import Run
from kernelwatch.system import files

_NOT_WORTH_REWRITING = 1e-3  # a relative difference

AsvFile = dict[str, Any]  # the content of one of asv's result files


def import_bundle(bundle: bundles.Bundle, project: Path, results: Path, *, replace: bool) -> int:
    """Return the count that `bundles.merge_into` gives."""
    count = bundles.merge_into(bundle, project, results, replace=replace)
    for machine in sorted({run.machine for run in bundle.runs}):
        refresh(results, machine)
    return count


@store.without_collecting()
def refresh(
    results: Path, machine: str, fresh: Sequence[AsvFile] = (), *, with_samples: bool = False
) -> None:
    """`fresh` are files that asv has just made. They bring what runs lack, such as profiles."""
    fresh_by_point = {(file["commit_hash"], file["env_name"]): file for file in fresh}
    with files.locked(results):
        stored = store.read(results, machine)
        points = history.points_of(stored, store.definitions(results))
        measured = [point for point in points if not point.only_checked]
        with_removals = {id for run in stored for id, _ in run.removed}
        for point in [*measured, *_emptied_points(stored, measured)]:
            # The files that plain asv wrote are left alone, except by `asv rm`.
            if is_ours(point.environment) or point.id in with_removals:
                own = fresh_by_point.get((point.id, point.environment))
                _export(point, results, own, with_samples=with_samples and own is not None)


def _emptied_points(stored: Sequence[Run], measured: Sequence[Point]) -> list[Point]:
    """Those that `asv rm` has left without results, and commits that showed such a point's."""
    with_results = {(point.id, point.environment) for point in measured}
    emptied = []
    for run in stored:
        removed = {id for id, _ in run.removed}
        for id in removed | set(run.same):
            if (id, run.environment) not in with_results:
                emptied.append(Point({**run.setup, "commit_hash": id}, {}))
    return emptied


def _export(point: Point, results: Path, fresh: AsvFile | None, *, with_samples: bool) -> None:
    path = asv_files.path_of(point, results)
    present: AsvFile = {}
    only_in_this_file: Sequence[Run] = ()  # the first format kept the measurements here
    if path.exists():
        try:
            only_in_this_file = store.runs_in(path)
            present = json.loads(path.read_bytes())
        except (store.Damaged, ValueError):
            return  # it stays as it is until it has been mended

    present_rows = asv_files.rows_of(present)
    earlier_rows = dict(present_rows)
    if fresh:
        earlier_rows.update(asv_files.rows_of(fresh))
    rows = {
        name: asv_files.row_of(table, earlier_rows.get(name, {}), with_samples=with_samples)
        for name, table in point.tables.items()
    }
    if not fresh and _have_the_same_numbers(present_rows, rows):
        return

    for run in only_in_this_file:
        store.add(run, results)
    if not rows:
        path.unlink(missing_ok=True)
        return
    header = {**point.header, "durations": (fresh or present).get("durations", {})}
    files.write_atomically(path, asv_files.encode(header, rows))


def _have_the_same_numbers(old: Mapping[str, Row], new: Mapping[str, Row]) -> bool:
    return old.keys() == new.keys() and all(_rows_agree(old[name], new[name]) for name in old)


def _rows_agree(old: Row, new: Row) -> bool:
    old_cases, new_cases = asv_files.cases_in(old), asv_files.cases_in(new)
    if old_cases.keys() != new_cases.keys():
        return False
    return all(_are_close(old_cases[key]["result"], new_cases[key]["result"]) for key in old_cases)


def _are_close(old: float | None, new: float | None) -> bool:
    if old is None or new is None:
        return old is new
    return math.isclose(old, new, rel_tol=_NOT_WORTH_REWRITING)
