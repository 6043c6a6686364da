"""A benchmark as asv has discovered it, as a typed record.

asv describes each benchmark by a dictionary, which is also its entry in benchmarks.json. It copies
a method's attributes into it, and that is how `measure/suite.py` tells the host, which cannot
import the benchmarks, what a `Suite` declares. The fields are explained there.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernelwatch.engine.cases import CaseKind, Target
from kernelwatch.measure.serving import request
from kernelwatch.results import points
from kernelwatch.results.runs import Params

COMMAND_KEY = "kernelwatch_command"  # of a benchmark that an entry of commands.toml gives


@dataclass(frozen=True)
class BenchmarkDefinition:
    # asv's own.
    name: str
    version: str | None
    unit: str
    param_names: Sequence[str]
    params: Sequence[Sequence[str]]  # for each parameter, the reprs of its values
    timeout: float | None
    setup_cache_timeout: float
    # A suite's. They are empty for a plain benchmark.
    kind: CaseKind
    metric_name: str
    presets: str  # for each point of the grid, the initial of the smallest preset that has it
    libraries: Mapping[str, str]
    has_optimizer: bool
    rivals: Sequence[str]
    family: str
    equivalents: Sequence[Sequence[str]]
    compiles: bool
    forks: bool
    screened: bool

    @classmethod
    def from_asv(cls, entry: Mapping[str, Any]) -> BenchmarkDefinition:
        kind = _kind(entry)
        # A plain benchmark may have attributes of the same names, which mean something else.
        declared = {} if kind is CaseKind.PLAIN_BENCHMARK else entry
        return cls(
            name=entry["name"],
            version=entry["version"],
            unit=entry["unit"],
            param_names=entry["param_names"],
            params=entry["params"],
            timeout=entry.get("timeout"),
            setup_cache_timeout=entry.get("setup_cache_timeout") or 0,
            kind=kind,
            metric_name=entry.get("metric", request.PLAIN),
            presets=entry.get("presets", ""),  # also of a `track_` method that a suite adds by hand
            libraries=declared.get("libraries", {}),
            has_optimizer=bool(entry.get("has_optimizer")),
            rivals=declared.get("rivals", ()),
            family=declared.get("family", ""),
            equivalents=declared.get("equivalents", ()),
            compiles=bool(entry.get("compiles")),
            forks=bool(declared.get("forks")),
            screened=bool(declared.get("screened")),
        )

    @property
    def is_plain(self) -> bool:
        return self.kind is CaseKind.PLAIN_BENCHMARK

    @property
    def suite(self) -> str:
        return points.suite_of(self.name)

    @property
    def grid(self) -> list[Params]:
        """In asv's order. Without parameters it has one point, which is empty."""
        return list(itertools.product(*self.params))

    @property
    def target(self) -> Target:
        return Target(self.name, self.version, self.unit, self.metric_name)


def _kind(entry: Mapping[str, Any]) -> CaseKind:
    if COMMAND_KEY in entry:
        return CaseKind.COMMAND
    if "metric" not in entry:
        return CaseKind.PLAIN_BENCHMARK
    return CaseKind.BUILT_IN if entry.get("built_in") else CaseKind.USERS_SUITE
