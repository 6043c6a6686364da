"""`asv run`, `continuous` and `find`: asv chooses, and the engine measures."""

from __future__ import annotations

import datetime
import inspect
import itertools
import json
import logging
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asv import runner, util
from asv.commands.run import Run
from asv.console import log
from asv.repo import get_repo

from kernelwatch.analysis import history
from kernelwatch.asv_plugin import exporting, run_reports
from kernelwatch.asv_plugin.cases import cases_of
from kernelwatch.asv_plugin.environment import StackEnvironment
from kernelwatch.asv_plugin.measuring import Batch, Measurer, PointToMeasure, RunOptions
from kernelwatch.asv_plugin.run_reports import MeasuredPoint
from kernelwatch.errors import UserError
from kernelwatch.measure.record import Outcome
from kernelwatch.results.points import Cell, Params


@dataclass(frozen=True)
class _Asked:
    benchmarks: Any
    env: Any
    results: Any
    options: dict[str, Any]


@dataclass
class AsvCommand:
    """What the running command has been asked for, and has measured."""

    conf: Any = None
    asked: list[_Asked] = field(default_factory=list)
    measurers: dict[str, Measurer] = field(default_factory=dict)  # by environment
    measured: dict[tuple[str, str], MeasuredPoint] = field(default_factory=dict)  # and by point


current = AsvCommand()


def begin(conf: Any) -> None:
    vars(current).update(vars(AsvCommand(conf)))


def finish() -> None:
    for measurer in current.measurers.values():
        measurer.finish()


def run(stock: Callable[..., Any], conf: Any, range_spec: Any = None, **options: Any) -> Any:
    if range_spec == "TAGS":  # asv would store the results under the tags' names
        range_spec = list(get_repo(conf).get_tags().values())[::-1]
    attributes = dict(options.get("attribute") or {})
    rounds, durations = int(attributes.pop("rounds", 1)), options.pop("durations", 0)
    # Stacks are made one at a time, and nothing else is built.
    options |= {"attribute": attributes, "parallel": 1, "interleave_rounds": False}
    with _without_asvs_steps():
        status = stock(conf, range_spec=range_spec, **options)
    if status == 1:
        return status
    if not current.asked and options.get("bench") != ["just-discover"]:
        print("Nothing was left to measure.")
    try:
        _measure(current.asked, rounds)
    finally:
        log.flush()
        run_reports.print_run(
            list(current.measured.values()), show_output=bool(options.get("show_stderr"))
        )
    if durations:
        spent = {name: d for one in current.asked for name, d in one.results.duration.items()}
        print(Run.format_durations(spent, durations))
    # `continuous` goes on by itself, and a pack says what to do with its bundle.
    if current.measured and not (options.get("dry_run") or "_returns" in options):
        run_reports.print_next_commands(conf, [one.name for one in current.measured.values()])
    return 2 if any(any(one.results.errcode.values()) for one in current.asked) else 0


@contextmanager
def _without_asvs_steps() -> Iterator[None]:
    """They would count through all the points before anything has been measured."""
    logger = logging.getLogger()
    level = logger.level
    logger.setLevel(level if level < logging.INFO else logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)


def ask(stock: Callable[..., Any], benchmarks: Any, env: Any, results: Any, **options: Any) -> Any:
    if results.commit_hash is not None and not isinstance(env, StackEnvironment):
        raise UserError(
            "Results are stored only from the kernelwatch environment, which checks their label."
            " To measure an interpreter of your own, set KERNELWATCH_PYTHON."
        )
    current.asked.append(_Asked(benchmarks, env, results, options))
    return results


def measure_now(
    stock: Callable[..., Any], benchmarks: Any, env: Any, results: Any, **options: Any
) -> Any:
    """For `find`, whose next point depends on this one."""
    ask(stock, benchmarks, env, results, **options)
    _measure(current.asked[-1:], rounds=1)
    run_reports.print_run(
        [measured_of(results)] if measured_of(results) else [],
        show_output=bool(options.get("show_stderr")),
    )
    return results


def note_results_folder(stock: Callable[..., Any], results: Any, results_dir: str) -> None:
    """asv calls this only for results that it means to save. It need not load the stored ones."""
    results.kernelwatch_folder = results_dir


def is_saved(results: Any) -> bool:
    return "kernelwatch_folder" in vars(results)


def measured_of(results: Any) -> Any:
    return current.measured.get((results.env_name or "", results.commit_hash or ""))


def setup_of(results: Any) -> dict[str, Any]:
    return {
        "params": {"machine": "", **results.params},
        "python": results._python,
        "requirements": results._requirements,
        "env_name": results.env_name or "",
        "env_vars": results.env_vars,
    }


def _measure(asked: list[_Asked], rounds: int) -> None:
    for name in dict.fromkeys(one.results.env_name or "" for one in asked):
        own = {a.results.commit_hash or "": a for a in asked if (a.results.env_name or "") == name}
        first = next(iter(own.values()))
        quick, profile = (bool(first.options.get(key)) for key in ("quick", "profile"))
        options = RunOptions(quick, profile, rounds, is_saved(first.results))
        fresh = Measurer(current.conf, first.env, setup_of(first.results), options)
        measurer = current.measurers.setdefault(name, fresh)
        launch = [first.options.get(key) for key in ("extra_params", "launch_method")]
        requests = [
            PointToMeasure(id, one.results.date or 0, cases_of(one.benchmarks, *launch))
            for id, one in own.items()
        ]
        for batch in measurer.measure(requests):
            handed = _hand_over(measurer, batch, own)
            if options.is_saved and handed:
                _export(handed)
        if measurer.is_interrupted:
            is_stored = measurer.runs and options.is_saved
            raise UserError("Interrupted." + " What had been measured is stored." * bool(is_stored))
        if measurer.errors:
            raise UserError("\n".join(measurer.errors))


def _hand_over(measurer: Measurer, batch: Batch, asked: dict[str, _Asked]) -> list[_Asked]:
    """A failure of this run is shown as such. A time is shown with all the evidence for it."""
    together = {point.id: point for point in measurer.points()}
    own = {point.id: point for point in history.points_of([batch.run], {})}
    points = [own[id] for id in asked if id in own]
    for point in points:
        cells = {}
        for benchmark, params, cell in point.cells():
            known = together[point.id].cell(benchmark, params)
            if cell.failed_too and cell.one_sample:
                cell = Cell(None, cell.failed_too)
            cells[benchmark, params] = known if cell.pairing and known and known.pairing else cell
        one, like = asked[point.id], batch.run.same.get(point.id)
        outputs = {
            t.case.name: text
            for t in batch.trials
            for s, text in t.outputs.items()
            if s.name == point.id and text
        }
        units = {name: table.unit for name, table in point.tables.items()}
        current.measured[point.environment, point.id] = MeasuredPoint(
            measurer.name_of(point.id), cells, units, outputs, like and like[:8]
        )
        _fill(one, batch, cells)
    return [asked[point.id] for point in points]


def _export(ring: list[_Asked]) -> None:
    """All of its points at once, since an export fits the machine's whole history."""
    first = ring[0]
    with tempfile.TemporaryDirectory() as scratch:
        for one in ring:
            inspect.unwrap(type(one.results).save)(one.results, scratch)
        fresh = [json.loads(path.read_bytes()) for path in Path(scratch).glob("*/*.json")]
    exporting.refresh(
        Path(first.results.kernelwatch_folder),
        first.results.params["machine"],
        fresh,
        with_samples=any(map(first.options.get, ("record_samples", "append_samples"))),
    )


def _fill(asked: _Asked, batch: Batch, cells: dict[tuple[str, Params], Cell]) -> None:
    """What asv's runner would have made of them."""
    for name in dict.fromkeys(name for name, _ in cells):
        entry = asked.benchmarks[name]
        found = [cells.get((name, params)) for params in itertools.product(*entry["params"])]
        outcomes = {(cell.failed_too or cell.reading).outcome for cell in found if cell}
        timed_out = Outcome.TIMED_OUT in outcomes and "metric" not in entry
        result = runner.BenchmarkResult(
            result=[cell.reading.for_asv() if cell else math.nan for cell in found],
            samples=[None] * len(found),
            number=[None] * len(found),
            errcode=util.TIMEOUT_RETCODE if timed_out else int(Outcome.CRASHED in outcomes),
            stderr="",
            profile=batch.profiles.get((asked.results.commit_hash, name)),
        )
        trials = (t for t in batch.trials if any(target.benchmark == name for target in t.targets))
        seconds = sum(t.seconds / len(t.wanted) / len(t.targets) for t in trials)
        asked.results.add_result(entry, result, datetime.datetime.now(datetime.UTC), seconds)
