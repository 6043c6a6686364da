"""During a run: an outcome for every case, which asv would reduce to a number or `null`."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import re
import tempfile
from collections.abc import Callable
from functools import cache
from typing import Any
from unittest import mock

from asv import runner, util
from asv.commands import find, run
from asv.results import Results

from kernelwatch.errors import UserError
from kernelwatch.measure import settings
from kernelwatch.measure.record import READING_PREFIX, Outcome, Reading
from kernelwatch.timeline.asv_plugin.environment import StackEnvironment
from kernelwatch.timeline.asv_plugin.hooks import wrap

Readings = dict[str, dict[int, Reading]]  # by benchmark, then by position in its grid

_PROVENANCE = (
    "import json; from kernelwatch.measure import provenance;"
    " print(json.dumps(provenance.collect()))"
)


def install() -> None:
    for command in (run, find):
        wrap(command, "run_benchmarks", _run_benchmarks)


def readings_of(results: Any) -> Readings | None:
    """What this run has measured; None for results that were only loaded."""
    readings: Readings | None = vars(results).get("kernelwatch_readings")
    return readings


def _run_benchmarks(
    stock: Callable[..., Any], benchmarks: Any, env: Any, results: Results, **options: Any
) -> Any:
    if isinstance(env, StackEnvironment):
        env.select(results.commit_hash)  # `--parallel` did this in another process
    elif results.commit_hash is not None:
        raise UserError(
            "Results are stored only from the kernelwatch environment, which checks their label."
            " To measure an interpreter of your own, set KERNELWATCH_PYTHON."
        )
    readings: Readings = vars(results).setdefault("kernelwatch_readings", {})
    quick = bool(options.get("quick"))
    run_case = runner._run_benchmark_single_param

    @cache
    def stack_provenance() -> dict[str, str]:
        output = env.run(["-c", _PROVENANCE], dots=False)
        return dict(json.loads(output.splitlines()[-1]))

    def record_case(benchmark: Any, spawner: Any, index: int, **rest: Any) -> Any:
        result, reading = _split(run_case(benchmark, spawner, index, **rest))
        if not reading.provenance:
            reading = dataclasses.replace(reading, provenance=stack_provenance())
        if quick:
            reading = reading.with_details(one_sample=True)
        readings.setdefault(benchmark["name"], {})[index] = reading
        return result

    with tempfile.TemporaryDirectory(prefix="kernelwatch-") as scratch:
        variables = {settings.SCRATCH: scratch, settings.ONE_SAMPLE: "1" if quick else ""}
        with (
            mock.patch.dict(os.environ, variables),
            mock.patch.object(runner, "_run_benchmark_single_param", record_case),
        ):
            return stock(benchmarks, env, results=results, **options)


def _split(result: Any) -> tuple[Any, Reading]:
    """Take the reading out of a case's output. A plain asv benchmark's is inferred."""
    if match := re.search(rf"^{READING_PREFIX}(.*)$", result.stderr, re.MULTILINE):
        rest = result.stderr.replace(match[0], "").strip()
        if re.fullmatch(r"For parameters: .*", rest):
            rest = ""
        return result._replace(stderr=rest), Reading.from_dict(json.loads(match[1]))
    (value,) = result.result
    last_line = re.sub(r"/(?:[\w.+@-]+/)+", "", result.stderr.rpartition("\n")[2]).strip()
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
    failed = result._replace(result=[None], samples=[None], number=[None], errcode=1)
    return failed, Reading(outcome=Outcome.WRONG, reason="the result is not a finite number")
