"""`asv run`, `continuous` and `find`: asv chooses what to measure, and the engine measures it.

asv's own loop is left to resolve the range, discover the benchmarks and skip what exists. Where it
would then run a point's benchmarks, `take_down` only notes the request. Once that loop has ended,
`run` measures all the points together, so that they can take turns.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from asv.commands.run import Run
from asv.console import log
from asv.repo import get_repo

from kernelwatch.analysis import history
from kernelwatch.asv_plugin import asv_results, run_reports
from kernelwatch.asv_plugin.cases import selected_cases
from kernelwatch.asv_plugin.environment import StackEnvironment
from kernelwatch.asv_plugin.measuring import Batch, Measurer, PointToMeasure, RunOptions
from kernelwatch.asv_plugin.run_reports import MeasuredPoint
from kernelwatch.errors import UserError
from kernelwatch.results.points import Cell, Params, Point

# The exit statuses of asv's `run`.
_NOTHING_SELECTED = 1
_BENCHMARKS_FAILED = 2


@dataclass(frozen=True)
class _RunnerCall:
    """A call of asv's `run_benchmarks`, for one point in one environment."""

    benchmarks: Any
    env: Any
    results: Any
    quick: bool
    profile: bool
    keeps_samples: bool
    attributes: Mapping[str, Any] | None
    launch_method: str | None

    @property
    def environment(self) -> str:
        return self.results.env_name or ""

    @property
    def point(self) -> str:
        return self.results.commit_hash or ""

    def point_to_measure(self) -> PointToMeasure:
        cases = selected_cases(self.benchmarks, self.attributes, self.launch_method)
        return PointToMeasure(self.point, self.results.date or 0, cases)


@dataclass
class AsvCommand:
    """What the running command has been asked for, and has measured."""

    conf: Any = None
    calls: list[_RunnerCall] = field(default_factory=list)
    measurers: dict[str, Measurer] = field(default_factory=dict)  # by environment
    measured: dict[tuple[str, str], MeasuredPoint] = field(default_factory=dict)  # and by point


# asv's loop lies between our patches and passes nothing of ours on, so they share this.
current = AsvCommand()


def begin(conf: Any) -> None:
    global current
    current = AsvCommand(conf)


def finish() -> None:
    for measurer in current.measurers.values():
        measurer.finish()


def run(stock: Callable[..., Any], conf: Any, range_spec: Any = None, **options: Any) -> Any:
    if range_spec == "TAGS":  # asv would store the results under the tags' names
        range_spec = list(reversed(get_repo(conf).get_tags().values()))
    attributes = dict(options.get("attribute") or {})
    rounds = int(attributes.pop("rounds", 1))
    durations = options.pop("durations", 0)
    # Stacks are made one at a time, and nothing else is built.
    options |= {"attribute": attributes, "parallel": 1, "interleave_rounds": False}
    with _without_asvs_progress():
        status = stock(conf, range_spec=range_spec, **options)
    if status == _NOTHING_SELECTED:
        return status
    if not current.calls and options.get("bench") != ["just-discover"]:
        print("Nothing was left to measure.")
    try:
        _measure(current.calls, rounds)
    finally:
        log.flush()
        measured = list(current.measured.values())
        run_reports.print_run(measured, show_output=bool(options.get("show_stderr")))
    if durations:
        _print_durations(durations)
    # `continuous`, which passes `_returns`, goes on by itself.
    if measured and not options.get("dry_run") and "_returns" not in options:
        run_reports.print_next_commands(conf, [point.name for point in measured])
    has_failed = any(any(call.results.errcode.values()) for call in current.calls)
    return _BENCHMARKS_FAILED if has_failed else 0


@contextmanager
def _without_asvs_progress() -> Iterator[None]:
    """It would count through all the points before anything has been measured."""
    logger = logging.getLogger()
    level = logger.level
    if not run_reports.is_verbose():
        logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)


def _print_durations(count: int) -> None:
    seconds: dict[str, float] = {}
    for call in current.calls:
        seconds.update(call.results.duration)
    print(Run.format_durations(seconds, count))


def take_down(
    stock: Callable[..., Any], benchmarks: Any, env: Any, results: Any, **options: Any
) -> Any:
    """In place of asv's `run_benchmarks`. The results that it returns are filled in later."""
    if results.commit_hash is not None and not isinstance(env, StackEnvironment):
        raise UserError(
            "Results from `-E existing` cannot be stored under a commit, since nothing checks that"
            " it has that commit's code. To measure an interpreter of your own, set"
            " KERNELWATCH_PYTHON."
        )
    call = _RunnerCall(
        benchmarks,
        env,
        results,
        quick=bool(options.get("quick")),
        profile=bool(options.get("profile")),
        keeps_samples=bool(options.get("record_samples") or options.get("append_samples")),
        attributes=options.get("extra_params"),
        launch_method=options.get("launch_method"),
    )
    current.calls.append(call)
    return results


def measure_now(
    stock: Callable[..., Any], benchmarks: Any, env: Any, results: Any, **options: Any
) -> Any:
    """For `find`, whose next point depends on this one."""
    take_down(stock, benchmarks, env, results, **options)
    call = current.calls[-1]
    _measure([call], rounds=1)
    if measured := current.measured.get((call.environment, call.point)):
        run_reports.print_run([measured], show_output=bool(options.get("show_stderr")))
    return results


def _measure(calls: Sequence[_RunnerCall], rounds: int) -> None:
    by_environment: dict[str, dict[str, _RunnerCall]] = defaultdict(dict)
    for call in calls:
        by_environment[call.environment][call.point] = call
    for by_point in by_environment.values():
        _measure_in_one_environment(list(by_point.values()), rounds)


def _measure_in_one_environment(calls: Sequence[_RunnerCall], rounds: int) -> None:
    first = calls[0]
    options = RunOptions(first.quick, first.profile, rounds, asv_results.is_saved(first.results))
    if first.environment not in current.measurers:
        setup = asv_results.setup_for_run(first.results)
        current.measurers[first.environment] = Measurer(current.conf, first.env, setup, options)
    measurer = current.measurers[first.environment]

    for batch in measurer.measure([call.point_to_measure() for call in calls]):
        filled = _hand_over(measurer, batch, calls)
        if options.is_saved and filled:
            asv_results.export(filled, with_samples=first.keeps_samples)
    if measurer.is_interrupted and measurer.runs and options.is_saved:
        raise UserError("Interrupted. What had been measured is stored.")
    if measurer.is_interrupted:
        raise UserError("Interrupted.")
    if measurer.errors:
        raise UserError("\n".join(measurer.errors))


def _hand_over(measurer: Measurer, batch: Batch, calls: Sequence[_RunnerCall]) -> list[Any]:
    """Keep a ring's points for the summary. Return asv's `Results` for them, filled in."""
    with_history = {point.id: point for point in measurer.points()}
    of_this_run = {point.id: point for point in history.points_of([batch.run], {})}
    filled = []
    for call in calls:
        point = of_this_run.get(call.point)
        if point is None:
            continue
        cells = _cells_to_show(point, with_history[point.id])
        measured_instead = batch.run.same.get(point.id)
        current.measured[point.environment, point.id] = MeasuredPoint(
            name=measurer.short_name(point.id),
            cells=cells,
            units={name: table.unit for name, table in point.tables.items()},
            outputs=_outputs_at(point.id, batch),
            same_as=measured_instead[:8] if measured_instead else None,
        )
        asv_results.fill(call.results, call.benchmarks, cells, batch)
        filled.append(call.results)
    return filled


def _cells_to_show(of_this_run: Point, with_history: Point) -> dict[tuple[str, Params], Cell]:
    """A failure of this run is shown as such. A time is shown with all the evidence for it."""
    cells = {}
    for benchmark, params, cell in of_this_run.cells():
        fitted = with_history.cell(benchmark, params)
        if cell.failed_too and cell.one_sample:
            cells[benchmark, params] = Cell(None, cell.failed_too)
        elif cell.pairing and fitted and fitted.pairing:
            cells[benchmark, params] = fitted
        else:
            cells[benchmark, params] = cell
    return cells


def _outputs_at(point: str, batch: Batch) -> dict[str, str]:
    outputs = {}
    for progress in batch.cases:
        for side, text in progress.outputs.items():
            if side.name == point and text:
                outputs[progress.case.name] = text
    return outputs
