"""In place of asv's loop over benchmarks: measure the whole point, and then hand it to asv."""

from __future__ import annotations

import dataclasses
import math
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from asv import runner, util
from asv.console import log
from asv.results import Results

from kernelwatch.analysis import timings
from kernelwatch.analysis.sampling import Case, Target
from kernelwatch.asv_plugin import resuming
from kernelwatch.asv_plugin.environment import StackEnvironment
from kernelwatch.asv_plugin.sampler import Sampler, cases_of, using
from kernelwatch.asv_plugin.servers import Launch, Report
from kernelwatch.asv_plugin.visits import Baselines, Visit
from kernelwatch.errors import UserError
from kernelwatch.measure import settings
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.project import baselines, releases
from kernelwatch.reporting import progress
from kernelwatch.results import pairings, points, references
from kernelwatch.results.pairings import Pairing
from kernelwatch.results.points import Point
from kernelwatch.system import commands

Readings = dict[str, dict[int, Reading]]  # by benchmark, then by position in its grid


@dataclasses.dataclass
class Run:
    """What one command has stored or measured so far."""

    # With those of `--dry-run` and `--skip-save`, which must share their references too.
    pairings: dict[references.Key, list[Pairing]]
    visits: list[tuple[str, dict[Case, Report]]] = dataclasses.field(default_factory=list)


current = Run(defaultdict(list))


def begin(stored: list[Point]) -> None:
    current.pairings, current.visits = references.by_case(stored), []


def note_results_folder(stock: Callable[..., Any], results: Any, results_dir: str) -> None:
    """asv calls this only for results that it means to save."""
    results.kernelwatch_folder = results_dir
    stock(results, results_dir)


def readings_of(results: Any) -> Readings | None:
    """What this run has measured; None for results that were only loaded."""
    readings: Readings | None = vars(results).get("kernelwatch_readings")
    return readings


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
    _remember(results, name, reports)
    if reports:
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
        machine, folder = results.params["machine"], vars(results).get("kernelwatch_folder")
        path = Path(folder or "", results._filename)
        appends = folder and options.get("append_samples") and path.exists()
        own = references.by_case([points.read(path)] if appends else [])
        paired = Baselines(
            configured=_prepare_baseline(env, project),
            itself=baselines.at_point(project, point),
            known=lambda target, case: current.pairings[_key(machine, target, case)],
            appended_to=lambda target, case: next(iter(own[_key(machine, target, case)]), None),
            prepare=env.at,
            precision=precision,
        )
    is_saved = "kernelwatch_folder" in vars(results)
    journal = resuming.journal_of(env, launch, flags["quick"]) if is_saved else None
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
    if not current.visits:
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


def _key(machine: str, target: Target, case: Case) -> references.Key:
    return machine, target.benchmark, target.version, case.params


def _remember(results: Any, name: str, reports: dict[Case, Report]) -> None:
    current.visits.append((name, reports))
    for case, report in reports.items():
        for target in case.targets:
            if pairing := pairings.of(report.readings[target.benchmark]):
                key = _key(results.params["machine"], target, case)
                current.pairings[key].append(pairing)


class _Measured(runner.Spawner):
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
    readings: Readings = defaultdict(dict)
    answers = {}
    for case, report in reports.items():
        for at, (name, reading) in enumerate(report.readings.items()):
            readings[name][case.index] = reading
            is_plain = "metric" not in benchmarks[name]
            answers[name, case.index] = _as_result(reading, report if at == 0 else None, is_plain)
    untried = runner.BenchmarkResult([math.nan], [None], [None], 0, "", None)

    def answer(benchmark: Any, spawner: Any, index: int, **_: Any) -> Any:
        return answers.get((benchmark["name"], index), untried)

    results.kernelwatch_readings = dict(readings)
    with (
        mock.patch.object(runner, "_run_benchmark_single_param", answer),
        mock.patch.object(runner, "get_spawner", lambda env, folder, **_: _Measured(env, folder)),
    ):
        stock(
            benchmarks.filter_out(benchmarks.keys() - readings.keys()),
            env,
            results=results,
            **options,
        )


def _as_result(reading: Reading, report: Report | None, is_plain: bool) -> Any:
    """What asv's runner would have made of this reading."""
    sampled = bool(reading.samples)
    timed_out = is_plain and reading.outcome is Outcome.TIMED_OUT
    return runner.BenchmarkResult(
        result=[True if sampled else reading.for_asv()],
        samples=[list(reading.samples) if sampled else None],
        number=[reading.number if sampled else None],
        errcode=util.TIMEOUT_RETCODE if timed_out else int(reading.outcome is Outcome.CRASHED),
        stderr=report.output if report else "",
        profile=report.profile if report else None,
    )
