"""One side of a measurement: asv's server in a stack, and what each of its processes reports."""

from __future__ import annotations

import dataclasses
import json
import math
import re
import shutil
import signal
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from asv import runner, util

from kernelwatch.environments import interpreter
from kernelwatch.measure import record, settings
from kernelwatch.measure.record import Outcome, Reading

_PROVENANCE = interpreter.QUICK_START + (
    "import json; from kernelwatch.measure import provenance;"
    " print(json.dumps(provenance.collect(in_any_case=True)))"
)


@dataclass(frozen=True)
class Report:
    """Of one process."""

    readings: dict[str, Reading]  # by benchmark
    output: str = ""
    profile: bytes | None = None


@dataclass(frozen=True)
class Launch:
    """How asv was asked to start benchmarks."""

    folder: str
    method: str | None = "forkserver"
    attributes: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # from `-a`


@dataclass(frozen=True)
class _WithVariables:
    """An environment, as asv's spawners see it."""

    run: Any
    env_vars: dict[str, str]


class Server:
    def __init__(
        self, env: Any, launch: Launch, request: Path, libraries: Sequence[str], *, preloads: bool
    ) -> None:
        self._env, self._launch, self._request = env, launch, request
        self.address = request.with_suffix(".socket")
        self._setup_caches: dict[str, tuple[str | None, str]] = {}
        variables = {
            settings.REQUEST: str(request),
            settings.NAMED: " ".join(libraries),
            settings.PRELOAD: " ".join(libraries) if preloads else "",
        }
        seen = _WithVariables(env.run, {**env.env_vars, **variables})
        self._spawner = runner.get_spawner(seen, launch.folder, launch.method)
        self._spawner.interrupt()  # or `close` would log how the server ended
        self._import_failure: str | None = None
        self.started_cuda = False  # then no process that it forks can use a GPU

    def import_benchmarks(self) -> None:
        imported, output = self._spawner.preimport()
        self._import_failure = None if imported else output
        self.started_cuda = record.STARTED_CUDA in output

    def kill(self) -> None:
        if process := getattr(self._spawner, "server_proc", None):
            util._killpg_safe(process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._spawner.close()
        for folder, _ in self._setup_caches.values():
            if folder:
                shutil.rmtree(folder, ignore_errors=True)

    def measure(
        self,
        benchmarks: Sequence[dict[str, Any]],
        index: int,
        flags: Sequence[str] = (),
        *,
        sides: int = 1,
        profile: bool = False,
    ) -> Report:
        """One process, for one plain benchmark or for several metrics of one case.

        asv's time limit runs on while a process waits for its turn, so it grows with the `sides`.
        """
        first, attributes = benchmarks[0], dict(self._launch.attributes)
        timeout = (
            first.get("timeout")
            or attributes.get("timeout")
            or self._env._default_benchmark_timeout
        )
        folder, failure = self._setup_cache(first, timeout)
        if failure := failure or self._import_failure:
            crash = Reading(outcome=Outcome.CRASHED, reason=_last_line(failure))
            return Report(
                {benchmark["name"]: self._traced(crash) for benchmark in benchmarks}, failure
            )
        metrics = [benchmark.get("metric", record.PLAIN) for benchmark in benchmarks]
        self._request.write_text(json.dumps([*metrics, *flags]))
        if settings.ONE_SAMPLE in flags:
            attributes.update(number=1, repeat=1, warmup_time=0)
        limit = timeout if sides == 1 else 4 * sides * timeout + settings.patience()
        result = runner._run_benchmark_single_param(
            {**first, "timeout": limit}, self._spawner, index, profile, attributes, folder
        )
        said, output = record.from_output(result.stderr)
        output = re.sub(r"\AFor parameters: .*\Z", "", output)
        readings = {
            benchmark["name"]: self._traced(said.get(metric) or _infer(result, output))
            for benchmark, metric in zip(benchmarks, metrics, strict=True)
        }
        return Report(readings, output, result.profile)

    def _traced(self, reading: Reading) -> Reading:
        """A plain benchmark does not report its provenance, and nor does a process that died."""
        origin = reading.provenance or _provenance(self._env, self._env.installed_commit_hash)
        return dataclasses.replace(reading, provenance=origin)

    def _setup_cache(
        self, benchmark: dict[str, Any], timeout: float
    ) -> tuple[str | None, str | None]:
        if not (key := benchmark.get("setup_cache_key")):
            return None, None
        if key not in self._setup_caches:
            limit = benchmark.get("setup_cache_timeout") or timeout
            self._setup_caches[key] = self._spawner.create_setup_cache(
                benchmark["name"], limit, "{}"
            )
        return self._setup_caches[key]


@cache
def _provenance(env: Any, point: str | None) -> dict[str, str]:
    return dict(json.loads(env.run(["-c", _PROVENANCE], dots=False).splitlines()[-1]))


def _last_line(output: str) -> str:
    lines = [line for line in output.splitlines() if not line.startswith("asv: setup_cache failed")]
    return record.publishable(lines[-1]) if lines else ""


def _infer(result: Any, output: str) -> Reading:
    """The outcome of a plain asv benchmark, or of a process that died before it could say."""
    (value,), (samples,), last_line = result.result, result.samples, _last_line(output)
    if result.errcode == util.TIMEOUT_RETCODE:
        return Reading(outcome=Outcome.TIMED_OUT, reason=last_line)
    if value is None:
        reason = last_line or f"no result, and exit status {result.errcode}"
        return Reading(outcome=Outcome.CRASHED, reason=reason)
    numbers = samples or [value]
    if all(isinstance(number, int | float) and math.isfinite(number) for number in numbers):
        return Reading(
            statistics.median(numbers), samples=samples or (), number=result.number[0] or 1
        )
    if isinstance(value, float) and math.isnan(value):
        return Reading(outcome=Outcome.UNSUPPORTED, reason=last_line or "skipped")
    # One infinite result makes `asv publish` take all of the machine's memory.
    return Reading(outcome=Outcome.WRONG, reason="the result is not a finite number")
