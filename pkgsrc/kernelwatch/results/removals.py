"""What `asv rm` has taken out.

No stored run is ever changed, so `asv rm` adds a run that names points and benchmarks. Their
results from earlier runs then no longer count, and those from later runs count again.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Sequence

from kernelwatch.results.runs import Ring, Run

Removal = tuple[str, str]  # a point's id and a benchmark, as in `Run.removed`


def without_removed(stored: Sequence[Run]) -> list[Run]:
    """Oldest first, like `stored`. Each run loses the sides that a later one has removed."""
    removed_later: dict[tuple[str, str], set[Removal]] = defaultdict(set)
    newest_first = []
    for run in reversed(stored):
        removed = removed_later[run.machine, run.environment]
        newest_first.append(_run_without(run, removed))
        removed.update(run.removed)
    return newest_first[::-1]


def _run_without(run: Run, removed: Collection[Removal]) -> Run:
    if not removed:
        return run
    rings = [_ring_without(ring, removed) for ring in run.rings]
    return dataclasses.replace(run, rings=tuple(ring for ring in rings if ring.sides))


def _ring_without(ring: Ring, removed: Collection[Removal]) -> Ring:
    sides = tuple(side for side in ring.sides if (side.point, ring.benchmark) not in removed)
    if len(sides) == len(ring.sides):
        return ring
    return dataclasses.replace(ring, sides=sides, stated=None)  # that ratio was of both sides


def not_measured_since(stored: Sequence[Run]) -> set[Removal]:
    """What is removed for now, in the runs of one machine and environment.

    Such a commit must not show the results of another that has the same code.
    """
    removed: set[Removal] = set()
    for run in stored:
        removed -= _measured_again(removed, run)
        removed.update(run.removed)
    return removed


def _measured_again(removed: set[Removal], run: Run) -> set[Removal]:
    if not removed:
        return set()
    measured = {(side.point, ring.benchmark) for ring in run.rings for side in ring.sides}
    return {(id, name) for id, name in removed if (run.same.get(id, id), name) in measured}
