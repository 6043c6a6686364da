"""The regressions that stored history shows, ranked."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelwatch.measure.record import Outcome
from kernelwatch.timeline import changes
from kernelwatch.verdict import steps
from kernelwatch.verdict.quantities import Quantity, Thresholds, floor_of
from kernelwatch.verdict.records import Check, Comparison, Verdict
from kernelwatch.verdict.series import RELEASES, Sample, Series
from kernelwatch.verdict.standings import Mark, Standing


@dataclass(frozen=True)
class Regression:
    benchmark: str
    params: tuple[str, ...]
    machine: str
    environment: str
    axis: str
    kind: str  # step, newest or failure
    unit: str
    ratio: float | None  # None for a failure, and for a rise from zero
    before: str  # the last good point
    after: str  # the first bad one
    value_before: float | None
    value_after: float | None
    fixed_in: str | None
    check: str  # confirmed, refuted, inconclusive or unchecked
    note: str
    current: Mark
    best_here: Mark | None
    best_anywhere: Mark | None


@dataclass(frozen=True)
class _Change:
    kind: str
    before: Sample
    after: Sample
    levels: tuple[float | None, float | None]
    fixed: Sample | None


def find(
    everything: Sequence[Series],
    chosen: Sequence[tuple[Series, Standing]],
    checks: Sequence[Check],
    thresholds: Thresholds,
) -> list[Regression]:
    """First those that stand and are not refuted; among them failures, then the largest."""
    verdicts: dict[tuple[object, ...], list[tuple[Check, Comparison]]] = defaultdict(list)
    for check in checks:
        for case in check.cases:
            verdicts[check.machine["machine"], case.name, case.version].append((check, case))
    timings = defaultdict(list)
    for series in everything:
        if Quantity.of(series.unit) is Quantity.TIME:
            timings[series.machine].append([value for _, value in _numbers(series)])
    usual = {name: steps.usual_noise(timings[name]) for name in {s.machine for s in everything}}
    found = []
    for series, standing in chosen:
        checked = verdicts[series.machine, series.name, series.version]
        rises = _rises(series, thresholds.factor(series.unit), usual[series.machine])
        for change in (*_failures(series), *rises):
            old, new = change.levels
            found.append(
                Regression(
                    benchmark=series.benchmark,
                    params=series.params,
                    machine=series.machine,
                    environment=series.environment,
                    axis=series.axis,
                    kind=change.kind,
                    unit=series.unit,
                    ratio=new / old if old and new and old > 0 else None,
                    before=change.before.name,
                    after=change.after.name,
                    value_before=old,
                    value_after=new,
                    fixed_in=change.fixed.name if change.fixed else None,
                    check=_confirmation(change, checked),
                    note=_note(series, change),
                    **vars(standing),
                )
            )
    return sorted(_one_for_each_cause(found), key=_rank)


def _one_for_each_cause(found: list[Regression]) -> list[Regression]:
    """A case that fails takes several metrics with it. Its steady time stands for them."""
    kept: dict[tuple[object, ...], Regression] = {}
    for one in sorted(found, key=lambda r: (r.unit != "seconds", "first_call" in r.benchmark)):
        shared = one.kind == "failure" and one.note
        owner = (
            (one.benchmark.rpartition(".")[0], one.note) if shared else (one.benchmark, one.kind)
        )
        kept.setdefault((owner, one.params, one.machine, one.environment, one.after), one)
    return list(kept.values())


def _rank(found: Regression) -> tuple[object, ...]:
    # A doubled error matters about as much as a tenth more time.
    weight = 0.15 / (1 + ("squared" in found.unit)) if "error" in found.unit else 1
    size = weight * math.log(found.ratio) if found.ratio else math.inf
    return bool(found.fixed_in), found.check == "refuted", -size, found.benchmark, found.params


def _failures(series: Series) -> Iterator[_Change]:
    """A lone failure with no reason stored, between numbers, is a broken build or a flake."""
    groups = itertools.groupby(series.samples, lambda sample: sample.cell.value is None)
    runs = [list(run) for _, run in groups]
    for before, run, after in zip(runs, runs[1:], [*runs[2:], []], strict=False):
        explained = run[0].cell.reading.provenance
        if run[0].cell.value is None and (explained or len(run) > 1 or not after):
            fixed = after[0] if after else None
            yield _Change("failure", before[-1], run[0], (before[-1].cell.value, None), fixed)


def _numbers(series: Series) -> list[tuple[Sample, float]]:
    floor = floor_of(series.unit) or -math.inf
    return [(s, max(s.cell.value, floor)) for s in series.samples if s.cell.value is not None]


def _rises(series: Series, factor: float, usual: float) -> Iterator[_Change]:
    numbers = _numbers(series)
    samples, values = [sample for sample, _ in numbers], [value for _, value in numbers]
    if len(values) < 2 or min(values) == max(values):
        return
    # A count can be zero or negative. Lifted, the series has ratios again.
    lift = 0 if min(values) > 0 else min(abs(value) for value in values if value) - min(values)
    repeatable = Quantity.of(series.unit).repeatable
    levels = steps.levels(
        [value + lift for value in values], factor, usual=usual, repeatable=repeatable
    )
    for at, (old, new) in enumerate(itertools.pairwise(levels), 1):
        if new.value > old.value:
            # Back to within the threshold, and more than half of the way.
            healed = min(old.value * factor, math.sqrt(old.value * new.value))
            fixed = next((samples[x.first] for x in levels[at:] if x.value <= healed), None)
            kind = "newest" if samples[new.first] is series.samples[-1] else "step"
            heights = (old.value - lift, new.value - lift)
            yield _Change(kind, samples[old.last], samples[new.first], heights, fixed)


def _confirmation(change: _Change, checked: list[tuple[Check, Comparison]]) -> str:
    """By the latest check that was conclusive: of these two points, or bisected to the second."""
    status = "unchecked"
    for check, case in checked:
        exact = (check.before.id, check.after.id) == (change.before.id, change.after.id)
        if not exact and case.first_bad != (change.after.name,):
            continue
        if case.verdict in (Verdict.INCONCLUSIVE, Verdict.NOT_COMPARED):
            status = "inconclusive" if status == "unchecked" else status
        else:
            sought = Verdict.BROKEN if change.kind == "failure" else Verdict.SLOWER
            status = "confirmed" if case.verdict is sought else "refuted"
    return status


def _note(series: Series, change: _Change) -> str:
    old, new = change.before.cell.reading, change.after.cell.reading
    if new.outcome is not Outcome.OK:
        return f"{new.outcome.value}: {new.reason}" if new.provenance else ""
    if old.provenance and old.provenance == new.provenance:
        return "nothing that it imports changed, so suspect the machine"
    on_releases = series.axis == RELEASES
    others = changes.differences(old.provenance, new.provenance, on_release_axis=on_releases)
    return f"also changed: {', '.join(others)}" if others else ""
