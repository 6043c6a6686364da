"""Fresh profiles of both sides, for the cases that a check has found changed."""

from __future__ import annotations

import dataclasses
import hashlib
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.analysis import explanations
from kernelwatch.analysis.sampling import Case, Target, by_libraries
from kernelwatch.asv_plugin.history import PairSampler
from kernelwatch.measure.record import PROFILE, TRACE, Reading
from kernelwatch.reporting.text import case_label
from kernelwatch.results.check_records import Comparison, Verdict
from kernelwatch.results.quantities import Quantity

_PAIRS = 3


def explain(
    sampler: PairSampler, cases: Sequence[Case], verdicts: list[Comparison], traces: Path | None
) -> list[Comparison]:
    """The same verdicts, each change with its operators. Chrome traces are saved in `traces`."""
    changed = {(one.benchmark, one.params): one for one in verdicts if _has_operators(one)}
    explained = {}
    with tempfile.TemporaryDirectory() as scratch:
        chosen = [c for c in cases if any((t.benchmark, c.params) in changed for t in c.targets)]
        for libraries, group in by_libraries(chosen).items():
            with sampler.fresh(libraries):
                for case in group:
                    own = {
                        t: changed[k]
                        for t in case.targets
                        if (k := (t.benchmark, case.params)) in changed
                    }
                    folders = [*[None] * (_PAIRS - 1), Path(scratch) if traces else None]
                    pairs = [sampler.profiles(case, list(own), folder) for folder in folders]
                    for target, verdict in own.items():
                        explained[verdict.name] = _with_operators(verdict, target, pairs)
                        if traces:
                            _keep_traces(verdict, [side[target] for side in pairs[-1]], traces)
    return [explained.get(one.name, one) for one in verdicts]


def _has_operators(one: Comparison) -> bool:
    moved = one.verdict in (Verdict.SLOWER, Verdict.FASTER)
    return moved and Quantity.of(one.unit) in (Quantity.TIME, Quantity.MEMORY)


def _with_operators(
    verdict: Comparison, target: Target, pairs: list[list[dict[Target, Reading]]]
) -> Comparison:
    before, after = (
        [details[PROFILE] for side in sides if PROFILE in (details := side[target].details)]
        for sides in zip(*pairs, strict=True)
    )
    if Quantity.of(verdict.unit) is Quantity.TIME and verdict.before:
        seconds = (verdict.before, verdict.before + verdict.added)
    else:
        old, new = (side[target].details.get("seconds", 0.0) for side in pairs[-1])
        seconds = (old, new)
    operators = explanations.between((before, after), seconds, verdict.unit, rose=verdict.added > 0)
    return dataclasses.replace(verdict, operators=operators)


def _keep_traces(verdict: Comparison, sides: list[Reading], folder: Path) -> None:
    name = re.sub(r"[^\w.]+", "-", case_label(verdict.benchmark, verdict.params))[:180]
    digest = hashlib.sha256(verdict.name.encode()).hexdigest()[
        :6
    ]  # names may differ in signs alone
    for word, reading in zip(("before", "after"), sides, strict=True):
        if path := reading.details.get(TRACE):
            shutil.move(path, folder / f"{name}-{digest}-{word}.json")
