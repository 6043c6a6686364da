"""In place of asv's loop over benchmarks: measure the whole point, and then hand it to asv."""

from __future__ import annotations

import dataclasses
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from asv import runner, util
from asv.console import log
from asv.results import Results

from kernelwatch.analysis import history, timings
from kernelwatch.analysis.sampling import Case
from kernelwatch.asv_plugin import resuming
from kernelwatch.asv_plugin.environment import StackEnvironment
from kernelwatch.asv_plugin.sampler import Sampler, cases_of, using
from kernelwatch.asv_plugin.servers import Launch, Report
from kernelwatch.asv_plugin.visits import Baselines, Visit
from kernelwatch.errors import UserError
from kernelwatch.measure import settings
from kernelwatch.measure.record import Outcome
from kernelwatch.project import baselines, releases
from kernelwatch.reporting import progress
from kernelwatch.results import runs, store
from kernelwatch.results.points import Cell, Params, Point
from kernelwatch.results.runs import Run
from kernelwatch.system import commands


@dataclasses.dataclass(frozen=True)
class Measured:
    """One point, by one command."""

    name: str
    run: Run
    cells: dict[tuple[str, Params], Cell]  # a failure of this run, or else all the evidence
    with_samples: bool


@dataclasses.dataclass
class Command:
    results: Path = Path()
    measured: list[Measured] = dataclasses.field(default_factory=list)

    def points(self, setup: dict[str, Any], *more: Run) -> list[Point]:
        """With those of `--dry-run` and `--skip-save`."""
        own = (one.run for one in self.measured)
        known = store.in_order([*store.read(self.results, setup["params"]["machine"]), *own, *more])
        here = [run for run in known if run.environment == setup["env_name"]]
        return history.points_of(here, store.definitions(self.results))


current = Command()


def begin(results: Path) -> None:
    current.results, current.measured = results, []


def note_results_folder(stock: Callable[..., Any], results: Any, results_dir: str) -> None:
    """asv calls this only for results that it means to save. It need not load the stored ones."""
    results.kernelwatch_folder = results_dir


def is_saved(results: Any) -> bool:
    return "kernelwatch_folder" in vars(results)


def measured(results: Any) -> Measured | None:
    found: Measured | None = vars(results).get("kernelwatch_measured")
    return found


def setup_of(results: Any) -> dict[str, Any]:
    return {
        "params": {"machine": "", **results.params},
        "python": results._python,
        "requirements": results._requirements,
        "env_name": results.env_name or "",
        "env_vars": results.env_vars,
    }


def run_benchmarks(
    stock: Callable[..., Any],
    benchmarks: Any,
    env: Any,
    results: Results | None = None,
    **options: Any,
) -> Any:
    results = results or Results.unnamed()
    if isinstance(env, StackEnvironment):
        env.select(results.commit_hash)  # `--parallel` did this in another process
    elif results.commit_hash is not None:
        raise UserError(
            "Results are stored only from the kernelwatch environment, which checks their label."
            " To measure an interpreter of your own, set KERNELWATCH_PYTHON."
        )
    log.flush()
    cases, interrupted = cases_of(benchmarks), False
    if isinstance(env, StackEnvironment):
        cases = using(cases, releases.load(env.project).find(results.commit_hash))
    visit, name = _plan(benchmarks, env, results, cases, options)
    try:
        with progress.of_run(name) as tell:
            visit.run(cases, tell)
    except KeyboardInterrupt:
        interrupted = True
    except util.UserError as error:
        if str(error) != "Interrupted.":
            raise
        interrupted = True
    reports = visit.reports()
    if reports:
        found = results.kernelwatch_measured = _measured(name, visit, results, options)
        current.measured.append(found)
        _hand_over(stock, benchmarks, env, results, reports, options)
    if not interrupted:
        return results
    if reports and (folder := vars(results).get("kernelwatch_folder")):
        results.save(folder)
        raise UserError("Interrupted. The cases that had finished are stored.")
    raise UserError("Interrupted.")


def _plan(
    benchmarks: Any, env: Any, results: Any, cases: list[Case], options: dict[str, Any]
) -> tuple[Visit, str]:
    attributes = dict(options.get("extra_params") or {})
    rounds = attributes.pop("pair_rounds", 1)
    launch = Launch(benchmarks.benchmark_dir, options.get("launch_method"), attributes)
    flags = {key: bool(options.get(key)) for key in ("quick", "profile")}
    if not isinstance(env, StackEnvironment):
        return Visit(
            Sampler(lambda _: env, launch, benchmarks), "", None, None, library=None, **flags
        ), env.name
    point, project = results.commit_hash, env.project
    paired, precision = None, _precision(env.cases_were_chosen, rounds)
    if not flags["quick"] and any(target.timed for case in cases for target in case.targets):
        stored = current.points(setup_of(results))
        paired = Baselines(
            configured=_prepare_baseline(env, project),
            itself=baselines.at_point(project, point),
            known=lambda target, case: timings.known_baselines(stored, target, case.params),
            prepare=env.at,
            precision=precision,
        )
    journal = resuming.journal_of(env, launch, flags["quick"]) if is_saved(results) else None
    release = releases.load(project).find(point)
    visit = Visit(
        Sampler(env.at, launch, benchmarks, precision.series_seconds),
        point,
        paired,
        journal,
        library=release.module if release and release.overlay else None,
        **flags,
    )
    return visit, release.name if release else point[:8]


def _prepare_baseline(env: StackEnvironment, project: Path) -> str:
    baseline = baselines.configured(project)
    if not current.measured:
        commands.announce(
            f"each time is taken in turns with the same case at the baseline, {baseline}"
        )
    env.at(baseline)
    return baseline


def _precision(chosen: bool, rounds: int) -> timings.Precision:
    precision = timings.CHOSEN if chosen else timings.PRESET
    if count := settings.pairs():
        precision = dataclasses.replace(precision, fewest=count, most=count)
    return dataclasses.replace(
        precision, fewest=rounds * precision.fewest, most=rounds * precision.most
    )


def _measured(name: str, visit: Visit, results: Any, options: dict[str, Any]) -> Measured:
    id, setup = results.commit_hash or "", setup_of(results)
    run = Run(runs.RUN, runs.now(), setup, {id: results.date or 0}, tuple(visit.rings()))
    (alone,) = history.points_of([run], {})
    together = next(point for point in current.points(setup, run) if point.id == id)
    cells = {}
    for benchmark, params, cell in alone.cells():
        known = together.cell(benchmark, params)
        if cell.failed_too and not cell.pairing:
            cell = Cell(None, cell.failed_too)
        cells[benchmark, params] = known if cell.pairing and known and known.pairing else cell
    return Measured(name, run, cells, any(map(options.get, ("record_samples", "append_samples"))))


class _NoSpawner(runner.Spawner):
    """asv's loop starts nothing, since all has been measured."""

    def create_setup_cache(self, *_: Any) -> tuple[str, None]:
        return tempfile.mkdtemp(), None


def _hand_over(
    stock: Callable[..., Any],
    benchmarks: Any,
    env: Any,
    results: Any,
    reports: dict[Case, Report],
    options: dict[str, Any],
) -> None:
    answers = {}
    for case, report in reports.items():
        for at, name in enumerate(report.readings):
            cell, is_plain = (
                results.kernelwatch_measured.cells[name, case.params],
                "metric" not in benchmarks[name],
            )
            answers[name, case.index] = _as_result(cell, report if at == 0 else None, is_plain)
    untried = runner.BenchmarkResult([math.nan], [None], [None], 0, "", None)

    def answer(benchmark: Any, spawner: Any, index: int, **_: Any) -> Any:
        return answers.get((benchmark["name"], index), untried)

    with (
        mock.patch.object(runner, "_run_benchmark_single_param", answer),
        mock.patch.object(runner, "get_spawner", lambda env, folder, **_: _NoSpawner(env, folder)),
    ):
        stock(
            benchmarks.filter_out(benchmarks.keys() - {name for name, _ in answers}),
            env,
            results=results,
            **options,
        )


def _as_result(cell: Cell, report: Report | None, is_plain: bool) -> Any:
    """What asv's runner would have made of it."""
    reading = cell.failed_too or cell.reading
    timed_out = is_plain and reading.outcome is Outcome.TIMED_OUT
    return runner.BenchmarkResult(
        result=[cell.reading.for_asv()],
        samples=[None],
        number=[None],
        errcode=util.TIMEOUT_RETCODE if timed_out else int(reading.outcome is Outcome.CRASHED),
        stderr=report.output if report else "",
        profile=report.profile if report else None,
    )
