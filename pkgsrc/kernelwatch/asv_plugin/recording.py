"""During a run: an outcome for every case, which asv would reduce to a number or `null`."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import math
import os
import re
from collections.abc import Callable
from functools import cache
from typing import Any
from unittest import mock

from asv import runner, util
from asv.results import Results

from kernelwatch.asv_plugin import resuming
from kernelwatch.asv_plugin.environment import StackEnvironment
from kernelwatch.errors import UserError
from kernelwatch.measure import record, settings
from kernelwatch.measure.record import Outcome, Reading

Readings = dict[str, dict[int, Reading]]  # by benchmark, then by position in its grid

_PROVENANCE = (
    "import json; from kernelwatch.measure import provenance;"
    " print(json.dumps(provenance.collect()))"
)
_UNTRIED = runner.BenchmarkResult([math.nan], [None], [None], 0, "", None)


def note_results_folder(stock: Callable[..., Any], results: Any, results_dir: str) -> None:
    """asv calls this only for results that it means to save."""
    results.kernelwatch_folder = results_dir
    stock(results, results_dir)


def readings_of(results: Any) -> Readings | None:
    """What this run has measured; None for results that were only loaded."""
    readings: Readings | None = vars(results).get("kernelwatch_readings")
    return readings


def run_benchmarks(
    stock: Callable[..., Any], benchmarks: Any, env: Any, results: Results, **options: Any
) -> Any:
    if isinstance(env, StackEnvironment):
        env.select(results.commit_hash)  # `--parallel` did this in another process
    elif results.commit_hash is not None:
        raise UserError(
            "Results are stored only from the kernelwatch environment, which checks their label."
            " To measure an interpreter of your own, set KERNELWATCH_PYTHON."
        )
    recorder = Recorder(env, quick=bool(options.get("quick")))
    results.kernelwatch_readings = recorder.readings
    if (folder := vars(results).get("kernelwatch_folder")) and isinstance(env, StackEnvironment):
        recorder.keep_journal(benchmarks.benchmark_dir)
    with (
        mock.patch.dict(os.environ, {settings.ONE_SAMPLE: "1" if recorder.quick else ""}),
        mock.patch.object(runner, "_run_benchmark_single_param", recorder.run_case),
        contextlib.suppress(_Stop),
    ):
        stock(benchmarks, env, results=results, **options)
    if not recorder.interrupted_in:
        return results
    if folder and recorder.readings:
        results.save(folder)
        raise UserError("Interrupted. The cases that had finished are stored.")
    raise UserError("Interrupted.")


class _Stop(Exception):
    """Ends an interrupted run, once asv has been given every metric of the finished cases."""


class Recorder:
    def __init__(self, env: Any, *, quick: bool) -> None:
        self.readings: Readings = {}
        self.quick = quick
        self.interrupted_in: str | None = None  # a class's name
        self._env = env
        self._run_in_stack = runner._run_benchmark_single_param
        # By class and position. Each is handed out once, so that a further round measures afresh.
        self._unclaimed: dict[tuple[str, int], dict[str, Reading]] = {}
        self._no_cuda: Reading | None = None  # found once, it holds for every CUDA case

    def run_case(self, benchmark: Any, spawner: Any, index: int, **options: Any) -> Any:
        """In place of asv's function for one case."""
        owner = benchmark["name"].rpartition(".")[0]
        if self.interrupted_in not in (None, owner):
            raise _Stop
        waiting = self._unclaimed.get((owner, index), {})
        if self.interrupted_in and benchmark.get("metric") not in waiting:
            return _UNTRIED
        try:
            result, reading = self.measure(benchmark, spawner, index, **options)
        except util.UserError:
            if not spawner.interrupted:
                raise
            self.interrupted_in = owner
            return _UNTRIED
        if self.quick:
            reading = reading.with_details(one_sample=True)
        self.readings.setdefault(benchmark["name"], {})[index] = reading
        return result

    def measure(
        self, benchmark: Any, spawner: Any, index: int, **options: Any
    ) -> tuple[Any, Reading]:
        case = (benchmark["name"].rpartition(".")[0], index)
        on_cuda = "metric" in benchmark and _device(benchmark, index) == repr("cuda")
        reading = self._unclaimed.get(case, {}).pop(benchmark.get("metric"), None)
        if reading := reading or (self._no_cuda if on_cuda else None):
            result = _as_result(reading)
        else:
            result = self._run_in_stack(benchmark, spawner, index, **options)
            self._unclaimed[case], output = record.from_output(result.stderr)
            result = result._replace(stderr=re.sub(r"\AFor parameters: .*\Z", "", output))
            reading = self._unclaimed[case].pop(benchmark.get("metric"), None)
            if reading is None:
                result, reading = _infer(result)
                origin = _stack_provenance(self._env, self._env.installed_commit_hash)
                reading = dataclasses.replace(reading, provenance=origin)
        if reading.reason == record.NO_CUDA:
            self._no_cuda = reading
        return result, reading

    def keep_journal(self, benchmark_dir: str) -> None:
        self._run_in_stack = resuming.journalled(
            self._run_in_stack, self._env, benchmark_dir, self.quick
        )

    def forget(self) -> None:
        """Measure afresh, even the metrics that have not been asked for."""
        self._unclaimed.clear()


@cache
def _stack_provenance(env: Any, point: str | None) -> dict[str, str]:
    """For a benchmark that does not report its own."""
    return dict(json.loads(env.run(["-c", _PROVENANCE], dots=False).splitlines()[-1]))


def _device(benchmark: Any, index: int) -> str | None:
    params = next(itertools.islice(itertools.product(*benchmark["params"]), index, None))
    return dict(zip(benchmark["param_names"], params, strict=True)).get("device")


def _as_result(reading: Reading) -> Any:
    """What asv's runner would have made of this reading."""
    sampled = bool(reading.samples)
    return runner.BenchmarkResult(
        result=[True if sampled else reading.for_asv()],
        samples=[list(reading.samples) if sampled else None],
        number=[reading.number if sampled else None],
        errcode=int(reading.outcome is Outcome.CRASHED),
        stderr="",
        profile=None,
    )


def _infer(result: Any) -> tuple[Any, Reading]:
    """The outcome of a plain asv benchmark, or of a process that died before it could say."""
    (value,) = result.result
    last_line = record.publishable(result.stderr.rpartition("\n")[2])
    if result.errcode == util.TIMEOUT_RETCODE:
        return result, Reading(outcome=Outcome.TIMED_OUT, reason=last_line)
    if value is None:
        reason = last_line or f"no result, and exit status {result.errcode}"
        return result, Reading(outcome=Outcome.CRASHED, reason=reason)
    numbers = result.samples[0] or [value]
    if all(isinstance(number, int | float) and math.isfinite(number) for number in numbers):
        return result, Reading()
    if isinstance(value, float) and math.isnan(value):
        return result, Reading(outcome=Outcome.UNSUPPORTED, reason=last_line or "skipped")
    # One infinite result makes `asv publish` take all of the machine's memory.
    reading = Reading(outcome=Outcome.WRONG, reason="the result is not a finite number")
    return _as_result(reading), reading
