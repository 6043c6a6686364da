"""Fresh profiles of both sides, for the cases that a check has found changed."""

from __future__ import annotations

import hashlib
import itertools
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelwatch.engine.cases import Case, Side, Target
from kernelwatch.engine.passes import Order, Passes
from kernelwatch.measure.record import PROFILE, TRACE, Reading
from kernelwatch.measure.serving.request import Request
from kernelwatch.reporting.text import case_label
from kernelwatch.results import points, runs
from kernelwatch.results.quantities import Quantity
from kernelwatch.results.runs import Ring
from kernelwatch.results.verdicts import Comparison, Verdict

_REPEATS = 3


def has_operators(one: Comparison) -> bool:
    moved = one.verdict in (Verdict.SLOWER, Verdict.FASTER)
    return moved and Quantity.from_unit(one.unit) in (Quantity.TIME, Quantity.MEMORY)


def profiles(
    passes: Passes, cases: Sequence[Case], sides: Sequence[Side], traces: Path | None, later: int
) -> Iterator[Ring]:
    """Rings that hold no time, since the profiler disturbs it. Chrome traces go to `traces`.

    `later` is the number of the second side among all sides of the check.
    """
    with tempfile.TemporaryDirectory() as scratch:
        for case, repeat in itertools.product(cases, range(_REPEATS)):
            tracing = scratch if traces and not repeat else None
            request = Request(explains=True, one_sample=True, traces_folder=tracing)
            reports = passes.alone([Order(side, case, case.targets, request) for side in sides])
            for target in case.targets:
                pair = [report.readings[target.benchmark] for report in reports]
                yield from _ring(target, case, sides, pair)
                if traces and tracing:
                    _keep_traces(target, case, pair, traces, later)


def _ring(target: Target, case: Case, sides: Sequence[Side], pair: list[Reading]) -> Iterator[Ring]:
    if all(PROFILE in reading.details for reading in pair):
        bare = (
            Reading(details={PROFILE: one.details[PROFILE]}, provenance=one.provenance)
            for one in pair
        )
        stored = tuple(map(runs.StoredSide, (side.name for side in sides), bare))
        yield Ring(target.benchmark, case.params, target.version, target.unit, stored)


def trace_name(benchmark: str, params: tuple[str, ...], side: str, later: int) -> str:
    """Of the file. `side` is "before" or "after", which from the third side on has its number."""
    if side == "after" and later > 1:
        side += f"-{later}"
    name = re.sub(r"[^\w.]+", "-", case_label(benchmark, params))[:180]
    # Names may differ in signs alone.
    digest = hashlib.sha256(points.case_name(benchmark, params).encode()).hexdigest()
    return f"{name}-{digest[:6]}-{side}.json"


def _keep_traces(
    target: Target, case: Case, sides: list[Reading], folder: Path, later: int
) -> None:
    for word, reading in zip(("before", "after"), sides, strict=True):
        if path := reading.details.get(TRACE):
            shutil.move(path, folder / trace_name(target.benchmark, case.params, word, later))
