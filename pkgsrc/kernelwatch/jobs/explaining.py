"""Fresh profiles of both sides, for the cases that a check has found changed."""

from __future__ import annotations

import dataclasses
import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelwatch.analysis.sampling import Case, Target, by_libraries
from kernelwatch.asv_plugin.history import PairSampler
from kernelwatch.measure.record import PROFILE, TRACE, Reading
from kernelwatch.reporting.text import case_label
from kernelwatch.results import points
from kernelwatch.results.quantities import Quantity
from kernelwatch.results.runs import Ring, Side
from kernelwatch.results.verdicts import Comparison, Verdict

_PAIRS = 3


def has_operators(one: Comparison) -> bool:
    moved = one.verdict in (Verdict.SLOWER, Verdict.FASTER)
    return moved and Quantity.of(one.unit) in (Quantity.TIME, Quantity.MEMORY)


def profiles(
    sampler: PairSampler, cases: Sequence[Case], ids: Sequence[str], traces: Path | None
) -> Iterator[Ring]:
    """Rings that hold no time, since the profiler disturbs it. Chrome traces go to `traces`."""
    with tempfile.TemporaryDirectory() as scratch:
        for libraries, group in by_libraries(cases).items():
            with sampler.fresh(libraries):
                for case in group:
                    folders = [*[None] * (_PAIRS - 1), Path(scratch) if traces else None]
                    pairs = [sampler.profiles(case, case.targets, folder) for folder in folders]
                    for target in case.targets:
                        for pair in pairs:
                            yield from _ring(target, case, ids, [side[target] for side in pair])
                        if traces:
                            _keep_traces(target, case, [side[target] for side in pairs[-1]], traces)


def _ring(target: Target, case: Case, ids: Sequence[str], pair: list[Reading]) -> Iterator[Ring]:
    if all(PROFILE in reading.details for reading in pair):
        bare = (
            dataclasses.replace(
                one, value=None, samples=(), details={PROFILE: one.details[PROFILE]}
            )
            for one in pair
        )
        sides = tuple(map(Side, ids, bare))
        yield Ring(target.benchmark, case.params, target.version, target.unit, sides)


def _keep_traces(target: Target, case: Case, sides: list[Reading], folder: Path) -> None:
    name = re.sub(r"[^\w.]+", "-", case_label(target.benchmark, case.params))[:180]
    # Names may differ in signs alone.
    digest = hashlib.sha256(points.case_name(target.benchmark, case.params).encode()).hexdigest()
    for word, reading in zip(("before", "after"), sides, strict=True):
        if path := reading.details.get(TRACE):
            shutil.move(path, folder / f"{name}-{digest[:6]}-{word}.json")
