"""asv's benchmarks as cases, inside a stack.

This is the one use of asv-runner's internals that must run there. `asv_plugin/patches.py` lists it.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import importlib
import json
import math
import os
import pickle
import statistics
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any, Callable, Iterator

from asv_runner import _aux, discovery
from asv_runner.benchmarks.mark import SkipNotImplemented

from kernelwatch.measure import compat
from kernelwatch.measure.record import Measurable, NoNumber, Outcome, Reading, publishable
from kernelwatch.measure.serving import request
from kernelwatch.measure.users_code import children, long_runs

_HOME = os.getcwd()  # this side's own folder


def load(folder: str, module: str | None) -> None:
    """Import one module of the benchmarks, or all of them."""
    _aux.update_sys_path(folder)
    with compat.without_starting_cuda():
        if module:
            importlib.import_module(f"{os.path.basename(folder)}.{module}")
        else:
            list(discovery.disc_benchmarks(folder, ignore_import_errors=True))


def make_case(folder: str, name: str, attributes: dict[str, Any]) -> Measurable:
    _aux.set_cpu_affinity_from_params(attributes)
    attributes.pop("cpu_affinity", None)
    whole_name, _, grid_index = name.partition("-")
    benchmark = _benchmark_named(folder, whole_name, json.dumps(attributes))
    if grid_index:
        benchmark.set_param_idx(int(grid_index))
    os.chdir(tempfile.mkdtemp(dir=_HOME))
    if benchmark.setup_cache_key is not None:
        benchmark.set_cache(_setup_cache(benchmark))
    if not hasattr(benchmark, "metric"):
        return _Plain(benchmark)
    _set_up(benchmark)
    case: Measurable = benchmark.func.__self__.case
    return case


@functools.lru_cache(maxsize=None)
def _benchmark_named(folder: str, name: str, attributes: str) -> Any:
    """asv-runner reads its source and its whole grid, which takes longer than a small case."""
    return discovery.get_benchmark_from_name(folder, name, extra_params=json.loads(attributes))


def _set_up(benchmark: Any) -> None:
    """asv's own would only print why it skips."""
    if tuple(benchmark._current_params) in benchmark._skip_tuples:
        raise NoNumber(Outcome.UNSUPPORTED, "skipped")
    try:
        for setup in benchmark._setups:
            setup(*benchmark._build_params())
    except NotImplementedError as why:
        raise NoNumber(Outcome.UNSUPPORTED, publishable(str(why)) or "skipped") from None


def _setup_cache(benchmark: Any) -> Any:
    """As in asv, it is made once, by another process, in the folder where the benchmark runs."""
    folder = Path(_HOME, hashlib.sha256(benchmark.setup_cache_key.encode()).hexdigest())
    is_new = not folder.exists()
    folder.mkdir(exist_ok=True)
    os.chdir(folder)
    if is_new and not (child := os.fork()):
        try:
            Path("cache.pickle").write_bytes(pickle.dumps(benchmark.do_setup_cache()))
        except BaseException:
            traceback.print_exc()
            Path("failure").write_text(traceback.format_exc().splitlines()[-1])
        finally:
            sys.stderr.flush()
            os._exit(0)
    if is_new:
        os.waitpid(child, 0)
    if not Path("cache.pickle").exists():
        why = Path("failure").read_text() if Path("failure").exists() else "its process ended"
        raise NoNumber(Outcome.CRASHED, publishable(f"setup_cache failed: {why}"))
    return pickle.loads(Path("cache.pickle").read_bytes())


@dataclasses.dataclass
class _Plain:
    """A benchmark that is written for asv alone, such as a `time_` method, as a case."""

    benchmark: Any

    metrics = (request.PLAIN,)
    preset = None

    def measure(self) -> Iterator[tuple[str, Reading]]:
        benchmark = self.benchmark
        try:
            try:
                _set_up(benchmark)
                reading = self._reading()
                if path := request.current().cprofile_file:
                    benchmark.do_profile(path)
            finally:
                benchmark.do_teardown()
        except SkipNotImplemented as skip:
            raise NoNumber(Outcome.UNSUPPORTED, publishable(str(skip)) or "skipped") from None
        except NoNumber:
            raise
        except Exception as error:  # to asv, any other error is a failure
            traceback.print_exc()
            raise NoNumber(
                Outcome.CRASHED, publishable(f"{type(error).__name__}: {error}")
            ) from None
        yield request.PLAIN, reading

    def _reading(self) -> Reading:
        benchmark = self.benchmark
        if benchmark.type == "time":
            return self._time()
        if benchmark.type != "peakmemory":
            return _reading_from_result(benchmark.do_run())
        with children.watched() as others:
            own = benchmark.do_run()
        return Reading(own + others.peak, method="the peak of its processes")

    def _time(self) -> Reading:
        """As in asv, `setup` runs before every call."""
        benchmark = self.benchmark
        timer = benchmark._get_timer(*benchmark._build_params())
        one_by_one = benchmark._setups or benchmark.number == 1

        def seconds(calls: int) -> float:
            if one_by_one:
                total = sum(timer.timeit(1) for _ in range(calls))
            else:
                total = timer.timeit(calls)
            return float(total / calls)

        reading = long_runs.mean_time(seconds, cores=None)
        return _with_held(reading, lambda: seconds(1)) if request.current().profiles else reading


def _with_held(reading: Reading, call: Callable[[], object]) -> Reading:
    """A plain benchmark has no metric for the bytes that a call keeps, so they go with its time."""
    from kernelwatch.measure import allocations

    try:
        if held := allocations.peak_and_held(call, 1)[1]:  # a cache may fill once
            held = min(held, allocations.peak_and_held(call, 1)[1])
    except NoNumber:
        return reading
    return reading.with_details(held=held)


def _reading_from_result(result: Any) -> Reading:
    """What a `track_` or `mem_` benchmark has returned."""
    result = json.loads(json.dumps(result))  # as asv would take it
    samples = result.get("samples", ()) if isinstance(result, dict) else ()
    numbers = samples or [result]
    if all(isinstance(number, (int, float)) and math.isfinite(number) for number in numbers):
        return Reading(statistics.median(numbers), samples=samples)
    if result is None:
        raise NoNumber(Outcome.CRASHED, "it returned no result")
    if isinstance(result, float) and math.isnan(result):
        raise NoNumber(Outcome.UNSUPPORTED, "skipped")
    raise NoNumber(Outcome.WRONG, "the result is not a finite number")
