"""Measuring single cases at several points, in turns, for `asv run` and `kernelwatch check`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from kernelwatch.analysis.sampling import Case, Target
from kernelwatch.asv_plugin.interleaving import Interleaver
from kernelwatch.asv_plugin.servers import Launch, Report, Server
from kernelwatch.errors import UserError
from kernelwatch.measure import libraries
from kernelwatch.measure.interleaved import SERIES_SECONDS
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.project import user_files
from kernelwatch.project.releases import Release
from kernelwatch.results import points

# Each library that is preloaded takes servers of its own, and these are quick to import.
_NOT_PRELOADED = (libraries.ANY, "numpy", "scipy")
_CROWDED = (Outcome.OUT_OF_MEMORY, Outcome.TIMED_OUT)


def cases_of(benchmarks: Any) -> list[Case]:
    """asv's selection, regrouped into what one process measures."""
    grouped: dict[tuple[str, Case], list[Target]] = {}
    project, folder = Path(benchmarks._conf.repo), Path(benchmarks.benchmark_dir)
    users_name_helpers = user_files.import_pyg_helpers(user_files.sources(project, folder))
    for name, entry in sorted(benchmarks.items()):
        grid, ours = list(itertools.product(*entry["params"])), "metric" in entry
        timed = entry["type"] == "time" or (ours and entry["unit"] == "seconds")
        target = Target(name, entry["version"], entry["unit"], timed)
        by_value = entry.get("libraries", {}) if ours else {}
        chosen = benchmarks.benchmark_selection.get(name)
        for index in range(len(grid)) if chosen is None or not entry["params"] else chosen:
            params = grid[index]
            named = dict(zip(entry["param_names"], points.plain(params), strict=False))
            on_cuda = ours and named.get("device") == "cuda"
            modules = " ".join(by_value.get(value, "") for value in named.values()).split()
            uses = libraries.with_needs(modules)
            if not entry.get("built_in"):
                uses.append(libraries.ANY)
            slow = [module for module in modules if module not in _NOT_PRELOADED]
            if libraries.ANY in uses and users_name_helpers:
                slow.append(libraries.ANY)
            if entry.get("has_optimizer") and "torch_geometric" not in slow:
                slow.append(libraries.OF_OPTIMIZERS)  # which PyG imports itself
            case = Case((), params, index, tuple(slow), on_cuda, tuple(uses))
            grouped.setdefault((name.rpartition(".")[0] if ours else name, case), []).append(target)
    return [dataclasses.replace(case, targets=tuple(t)) for (_, case), t in grouped.items()]


def using(cases: list[Case], release: Release | None) -> list[Case]:
    """At a library's release, only the cases that may use it."""
    if not release or not release.overlay:
        return cases
    if kept := [case for case in cases if case.may_use(release.module)]:
        return kept
    raise UserError(f"None of the selected cases uses {release.overlay.library.label}.")


class Sampler:
    def __init__(
        self,
        environment_of: Callable[[str], Any],
        launch: Launch,
        definitions: dict[str, Any],
        series_seconds: float = SERIES_SECONDS,
    ) -> None:
        self._environment_of, self._launch, self._definitions = environment_of, launch, definitions
        self._interleaver = Interleaver(series_seconds)
        self._servers: dict[tuple[str, int, bool], Server] = {}
        self._libraries: tuple[str, ...] = ()
        self._scratch = Path()
        self._in_turns: set[tuple[Case, str]] = set()
        self._apart: set[Case] = set()

    @contextlib.contextmanager
    def fresh(self, preloaded: Sequence[str]) -> Iterator[None]:
        """Each side's server starts when it is first needed, and ends with this block."""
        with tempfile.TemporaryDirectory() as scratch:
            self._libraries, self._scratch = tuple(preloaded), Path(scratch)
            try:
                yield
            finally:
                while self._servers:
                    self._servers.popitem()[1].close()

    def start(self, sides: Sequence[str], *, for_cuda: bool = False) -> list[Server]:
        """If importing a library starts CUDA, each process on a GPU has to import it itself."""
        servers = self._start(sides, preloads=True)
        if for_cuda and any(server.started_cuda for server in servers):
            return self._start(sides, preloads=False)
        return servers

    def _start(self, sides: Sequence[str], *, preloads: bool) -> list[Server]:
        """A point that is named twice gets two servers."""
        keys = [(side, sides[:at].count(side), preloads) for at, side in enumerate(sides)]
        new = [key for key in keys if key not in self._servers]
        for key in new:
            request = self._scratch / str(len(self._servers))
            env = self._environment_of(key[0])
            self._servers[key] = Server(
                env, self._launch, request, self._libraries, preloads=preloads
            )
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda key: self._servers[key].import_benchmarks(), new))
        return [self._servers[key] for key in keys]

    def alone(
        self, case: Case, point: str, flags: Sequence[str], *, profile: bool = False
    ) -> Report:
        (server,) = self.start([point], for_cuda=case.needs_cuda)
        return server.measure(self._entries(case.targets), case.index, flags, profile=profile)

    def ring(
        self, case: Case, wanted: Sequence[Target], sides: Sequence[str], flags: Sequence[str] = ()
    ) -> list[dict[Target, Reading]]:
        servers, entries = self.start(sides, for_cuda=case.needs_cuda), self._entries(wanted)
        calls = [
            functools.partial(server.measure, entries, case.index, flags, sides=len(sides))
            for server in servers
        ]
        takes_turns = self.is_suite(case) or wanted[0].timed
        reports = None
        if takes_turns and case not in self._apart:
            # Starting CUDA takes a second. The sides may overlap in it if nothing is timed.
            together = case.needs_cuda and all(
                (case, t.benchmark) in self._in_turns for t in wanted
            )
            addresses = [server.address for server in servers]
            reports = self._interleaver.run(calls, addresses, self._abort, set_up_together=together)
            readings = reports[0].readings.items()
            self._in_turns.update((case, name) for name, r in readings if r.details.get("in_turns"))
            # Together they need more memory than either does, and a GPU may admit only one process.
            doubtful = (*_CROWDED, Outcome.CRASHED) if case.needs_cuda else _CROWDED
            if _any(reports, doubtful):
                reports = [call() for call in calls]
                if not _any(reports, doubtful):
                    self._apart.add(case)
        reports = reports or [call() for call in calls]
        return [{t: report.readings[t.benchmark] for t in wanted} for report in reports]

    def is_suite(self, case: Case) -> bool:
        return "metric" in self._entries(case.targets)[0]

    def _entries(self, targets: Sequence[Target]) -> list[dict[str, Any]]:
        return [self._definitions[target.benchmark] for target in targets]

    def _abort(self) -> None:
        for server in self._servers.values():
            server.kill()


def _any(reports: Sequence[Report], outcomes: Sequence[Outcome]) -> bool:
    return any(r.outcome in outcomes for report in reports for r in report.readings.values())
