"""Reads and fills asv's `Results`, its object for one point in one environment.

Our runs are the real record. But asv's commands go on to read their own objects, for an exit
status, a bisection or a file, so those are filled in as asv's own runner would have done.
"""

from __future__ import annotations

import datetime
import inspect
import json
import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from asv import runner, util

from kernelwatch.asv_plugin import exporting
from kernelwatch.asv_plugin.definitions import BenchmarkDefinition
from kernelwatch.asv_plugin.measuring import Batch
from kernelwatch.engine.case_progress import CaseProgress
from kernelwatch.engine.cases import CaseKind
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.reporting.checks import known_breaks
from kernelwatch.results.points import Cell, Params


def note_results_folder(stock: Callable[..., Any], results: Any, results_dir: str) -> None:
    """In place of `load_data`, which asv calls only for results that it means to save."""
    results.kernelwatch_folder = results_dir


def is_saved(results: Any) -> bool:
    return "kernelwatch_folder" in vars(results)


def setup_for_run(results: Any) -> dict[str, Any]:
    """The machine and the environment, as `Run.setup` has them."""
    return {
        "params": {"machine": "", **results.params},
        "python": results._python,
        "requirements": results._requirements,
        "env_name": results.env_name or "",
        "env_vars": results.env_vars,
    }


def fill(
    results: Any, benchmarks: Any, cells: Mapping[tuple[str, Params], Cell], batch: Batch
) -> None:
    for name in dict.fromkeys(name for name, _ in cells):
        definition = BenchmarkDefinition.from_asv(benchmarks[name])
        row = [cells.get((name, params)) for params in definition.grid]
        result = runner.BenchmarkResult(
            result=[cell.reading.for_asv() if cell else math.nan for cell in row],
            samples=[None] * len(row),
            number=[None] * len(row),
            errcode=_exit_status(definition, row),
            stderr="",
            profile=batch.profiles.get((results.commit_hash, name)),
        )
        now = datetime.datetime.now(datetime.UTC)
        results.add_result(benchmarks[name], result, now, _seconds_a_point(name, batch.cases))


def _exit_status(definition: BenchmarkDefinition, row: Sequence[Cell | None]) -> int:
    """That a suite's case is too slow or too large for a machine is a result, and no error."""
    readings = [cell.failed_too or cell.reading for cell in row if cell]
    outcomes = {one.outcome for one in readings if not _is_refused_load(definition, one)}
    if Outcome.TIMED_OUT in outcomes and definition.is_plain:
        return int(util.TIMEOUT_RETCODE)
    return 1 if Outcome.CRASHED in outcomes else 0


def _is_refused_load(definition: BenchmarkDefinition, reading: Reading) -> bool:
    """The built-in checkpoints are loaded to find out whether `torch.load` still takes them."""
    return definition.kind is CaseKind.BUILT_IN and known_breaks.REFUSED_LOAD in reading.reason


def _seconds_a_point(benchmark: str, cases: Sequence[CaseProgress]) -> float:
    """Each case's seconds are shared evenly among its sides and its benchmarks."""
    seconds = 0.0
    for progress in cases:
        targets = progress.targets
        if any(target.benchmark == benchmark for target in targets):
            seconds += progress.seconds_in_rounds / len(progress.wanted) / len(targets)
    return seconds


def export(ring: Sequence[Any], *, with_samples: bool) -> None:
    """The `Results` of all of a ring's points at once, since an export fits the whole history."""
    with tempfile.TemporaryDirectory() as scratch:
        for results in ring:
            asvs_own_save = inspect.unwrap(type(results).save)
            asvs_own_save(results, scratch)
        fresh = [json.loads(path.read_bytes()) for path in Path(scratch).glob("*/*.json")]
    folder, machine = Path(ring[0].kernelwatch_folder), ring[0].params["machine"]
    exporting.refresh(folder, machine, fresh, with_samples=with_samples)
