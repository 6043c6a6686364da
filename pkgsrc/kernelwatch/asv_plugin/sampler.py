"""Measuring single cases of two points in any order, through asv's own runner."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import json
import logging
import os
import shutil
import signal
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

from asv import runner, util
from asv.benchmarks import Benchmarks
from asv.config import Config
from asv.repo import NoSuchNameError

from kernelwatch import asv_plugin
from kernelwatch.analysis.sampling import Case, Target
from kernelwatch.asv_plugin import interleaving
from kernelwatch.asv_plugin.environment import StackEnvironment
from kernelwatch.asv_plugin.recording import Recorder
from kernelwatch.asv_plugin.repository import Timeline
from kernelwatch.environments import runtime
from kernelwatch.errors import UserError
from kernelwatch.measure import settings
from kernelwatch.measure.record import Outcome, Reading

_CROWDED = (Outcome.OUT_OF_MEMORY, Outcome.TIMED_OUT)
_PLAIN_TIMING = {"rounds": 1, "repeat": (3, 7, 1.0), "warmup_time": 0.02}


@contextlib.contextmanager
def _as_our_errors() -> Iterator[None]:
    try:
        yield
    except (util.UserError, util.ProcessError) as error:
        if str(error) == "Interrupted.":
            raise KeyboardInterrupt from None
        raise UserError(str(error)) from None


class History:
    """A history repository, opened without asv's command line. asv's log goes to stderr."""

    def __init__(self, project: Path) -> None:
        logging.basicConfig(level=logging.WARNING, format="%(message)s")
        with _as_our_errors():
            asv_plugin.setup()
            self._conf = Config.load(str(project / "asv.conf.json"))
            self._conf.repo = str(project)
            for key in ("benchmark_dir", "env_dir"):
                setattr(self._conf, key, str(project / getattr(self._conf, key)))
            self._repo = Timeline(str(project), "")
        self._environments: dict[str, StackEnvironment] = {}
        self._definitions: dict[str, Any] = {}

    def resolve(self, name: str) -> str:
        try:
            with _as_our_errors():
                return self._repo.get_hash_from_name(name)
        except NoSuchNameError:
            raise UserError(f"{name} is neither a commit nor a release here.") from None

    def resolve_range(self, spec: str) -> list[str]:
        with _as_our_errors():
            return self._repo.get_hashes_from_range(spec)

    def cases(self, points: Sequence[str], patterns: Sequence[str]) -> list[Case]:
        """Those of the preset that match any of the patterns."""
        for point in points:
            runtime.check_prerequisites(self._repo.project, point)
        with _as_our_errors():
            environments = [self._environment(points[0])]
            found = Benchmarks.discover(
                self._conf, self._repo, environments, points, regex=patterns
            )
        self._definitions = dict(found)
        grouped: dict[tuple[str, int, tuple[str, ...]], list[Target]] = {}
        for name, entry in sorted(found.items()):
            grid = list(itertools.product(*entry["params"]))
            owner = name.rpartition(".")[0] if "metric" in entry else name
            for index in found.benchmark_selection[name] or [0]:
                target = Target(name, entry["version"], entry["unit"])
                grouped.setdefault((owner, index, grid[index]), []).append(target)
        return [Case(tuple(targets), key[2], key[1]) for key, targets in grouped.items()]

    def sampler(self, before: str, after: str) -> AsvSampler:
        with _as_our_errors():
            environments = [self._environment(point) for point in (before, after)]
        return AsvSampler(environments, self._conf.benchmark_dir, self._definitions)

    def _environment(self, point: str) -> StackEnvironment:
        if point not in self._environments:
            self._environments[point] = StackEnvironment(self._conf, "3", {}, {})
        self._environments[point].select(point)
        return self._environments[point]


class AsvSampler:
    def __init__(self, environments: list[Any], folder: str, definitions: dict[str, Any]) -> None:
        self._environments, self._folder, self._definitions = environments, folder, definitions
        self._recorders = [Recorder(env, quick=False) for env in environments]
        self._servers: list[Any] = []
        self._setup_caches: dict[tuple[int, str], tuple[str | None, str]] = {}
        self._requests: list[Path] = []
        self._solo: set[Case] = set()
        self._verified: set[Case] = set()

    @contextlib.contextmanager
    def fresh(self, libraries: Sequence[str]) -> Iterator[None]:
        with contextlib.ExitStack() as stack, _as_our_errors():
            scratch = stack.enter_context(tempfile.TemporaryDirectory())
            stack.callback(self._forget_setup_caches)
            self._servers, self._requests = [], [Path(scratch, side) for side in "01"]
            for environment, request in zip(self._environments, self._requests, strict=True):
                env = {settings.REQUEST: str(request), settings.PRELOAD: " ".join(libraries)}
                with mock.patch.dict(os.environ, env):
                    self._servers.append(runner.ForkServer(environment, self._folder))
                stack.callback(self._servers[-1].close)
                self._servers[-1].interrupt()  # or `close` would log how the server ended
            with ThreadPoolExecutor() as pool:
                imports = list(pool.map(lambda server: server.preimport(), self._servers))
            for imported, output in imports:
                if not imported:
                    raise UserError(f"The benchmarks cannot be imported:\n{output}")
            yield

    def pair(self, case: Case, wanted: Sequence[Target], first: int) -> list[dict[Target, Reading]]:
        sides = (first, 1 - first)
        calls = [functools.partial(self._measure, side, case, wanted) for side in sides]
        # A plain benchmark cannot take turns, and a GPU may admit only one process.
        ours = "metric" in self._definitions[wanted[0].benchmark]
        if ours and repr("cuda") not in case.params and case not in self._solo:
            addresses = [self._requests[side].with_suffix(".socket") for side in sides]
            found = interleaving.conduct(calls, addresses, self._abort)
            # Together they need more memory and time than either does.
            if any(r.outcome in _CROWDED for side in found for r in side.values()):
                self._solo.add(case)
                found = [call() for call in calls]
        else:
            found = [call() for call in calls]
        if all(r.outcome is Outcome.OK for side in found for r in side.values()):
            self._verified.add(case)
        return found[::-1] if first else found

    def _abort(self) -> None:
        for server in self._servers:
            util._killpg_safe(server.server_proc.pid, signal.SIGKILL)

    def _measure(self, side: int, case: Case, wanted: Sequence[Target]) -> dict[Target, Reading]:
        entries = [self._definitions[target.benchmark] for target in wanted]
        # The inputs are seeded, and the reference can take longer than all the samples.
        verify = [settings.VERIFY] * (case not in self._verified)
        self._requests[side].write_text(json.dumps([e.get("metric") for e in entries] + verify))
        recorder, server = self._recorders[side], self._servers[side]
        recorder.forget()
        found = {}
        for target, entry in zip(wanted, entries, strict=True):
            entry["timeout"] = entry.get("timeout") or settings.time_limit()
            folder, failure = self._setup_cache(side, entry)
            if failure:
                found[target] = Reading(outcome=Outcome.CRASHED, reason="setup_cache failed")
                continue
            result, reading = recorder.measure(
                entry, server, case.index, profile=False, extra_params=_PLAIN_TIMING, cwd=folder
            )
            if reading.outcome is Outcome.OK and reading.value is None:  # a plain benchmark
                value = statistics.median(result.samples[0] or result.result)
                reading = dataclasses.replace(reading, value=value)
            found[target] = reading
        return found

    def _setup_cache(self, side: int, entry: dict[str, Any]) -> tuple[str | None, str]:
        if not (key := entry.get("setup_cache_key")):
            return None, ""
        if (side, key) not in self._setup_caches:
            timeout = entry.get("setup_cache_timeout") or entry["timeout"]
            made = self._servers[side].create_setup_cache(entry["name"], timeout, "{}")
            self._setup_caches[side, key] = made
        return self._setup_caches[side, key]

    def _forget_setup_caches(self) -> None:
        while self._setup_caches:
            _, (folder, _) = self._setup_caches.popitem()
            if folder:
                shutil.rmtree(folder, ignore_errors=True)
