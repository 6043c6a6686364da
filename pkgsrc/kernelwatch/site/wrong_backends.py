"""The backends that no page may recommend, as some case has seen them give a wrong result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from kernelwatch import suites
from kernelwatch.measure.record import Outcome
from kernelwatch.reporting import names
from kernelwatch.reporting.text import listed
from kernelwatch.results.points import suite_of
from kernelwatch.site.histories import Site, Snapshot
from kernelwatch.workloads import backend_records


def wrong_backends(site: Site, snapshot: Snapshot) -> dict[str, str]:
    """For each, such as "wrong in float16", on that kind of device and at that point.

    Other machines answer for the cases that the snapshot's own has not run.
    """
    places: dict[str, set[str]] = defaultdict(set)
    for (benchmark, values), outcome in _outcomes(site, snapshot).items():
        if outcome is Outcome.WRONG:
            case = dict(zip(_parameters(benchmark), values, strict=False))
            places[values[-1]].add(f"in {case['dtype']}" if "dtype" in case else f"on {values[-2]}")
    for name, layers in backend_records.layer_backends().items():
        if layers.built_on:
            places[name] |= places[layers.built_on]
    return {name: f"wrong {listed(sorted(found))}" for name, found in places.items() if found}


def _outcomes(site: Site, snapshot: Snapshot) -> dict[tuple[str, tuple[str, ...]], Outcome]:
    """By benchmark and parameters, in the suites whose last parameter is a backend."""
    snapshots = [snapshot]
    for history in site.histories:
        if snapshot.name in history.points and history is not snapshot.history:
            snapshots.append(Snapshot(history, snapshot.name, snapshot.device))
    outcomes: dict[tuple[str, tuple[str, ...]], Outcome] = {}
    for one in snapshots:
        for benchmark in one.point.tables:
            if suites.BACKEND in _parameters(benchmark)[-1:]:
                for values, cell in one.cells(benchmark).items():
                    outcomes.setdefault((benchmark, values), cell.reading.outcome)
    return outcomes


def _parameters(benchmark: str) -> Sequence[str]:
    """Their names, after the device. Empty for a user's suite."""
    suite = suites.built_in_suite(suite_of(benchmark))
    return suite.param_names[1:] if suite else ()


def name_with_fault(backend: str, wrong: Mapping[str, str]) -> str:
    name = names.backend(backend)
    return f"{name} ({wrong[backend]})" if backend in wrong else name
