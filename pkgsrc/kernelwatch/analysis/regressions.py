"""The regressions that stored history shows, ranked."""

from __future__ import annotations

import bisect
import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelwatch.analysis import explanations, steps
from kernelwatch.analysis.best_values import Mark, Standing
from kernelwatch.analysis.series import Sample, Series
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.results import provenance_diff
from kernelwatch.results.axes import MAIN, RELEASES
from kernelwatch.results.check_records import Check, Comparison, Verdict
from kernelwatch.results.operators import OperatorChange
from kernelwatch.results.points import Cell
from kernelwatch.results.quantities import Quantity, Thresholds, floor_of

IMPROVEMENTS = ("fall", "repair")  # the kinds that mirror a step and a failure
_NEARLY_UNDONE = 0.15  # of a step's logarithm may remain, which is then a step of its own
_RETIRED_POINTS, _RETIRED_SHARE = 3, 0.1  # of its axis must lie after a series' last point
_SOUGHT = {"failure": Verdict.BROKEN, "fall": Verdict.FASTER, "repair": Verdict.FIXED}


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
    paired: bool = False  # its times were taken in turns with a baseline
    packages: tuple[str, ...] = ()  # that changed too, with both versions
    holds: tuple[str, ...] = ()  # requirements under which a check moves torch alone
    operators: tuple[OperatorChange, ...] = ()  # the largest part of the change first
    added: float = 0.0  # the change that they divide
    retired: bool = False  # its series ended long before its axis did
    fix_refuted: bool = False  # a check did not find the change at `fixed_in`


@dataclass(frozen=True)
class Change:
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
    *,
    with_improvements: bool = False,
) -> list[Regression]:
    """First those that stand, are still measured and are not refuted.

    Among them failures come first, and then the largest. An improvement is `fixed_in` the point
    that undid it.
    """
    verdicts: dict[tuple[object, ...], list[tuple[Check, Comparison]]] = defaultdict(list)
    for check in checks:
        for case in check.cases:
            verdicts[check.machine["machine"], case.name, case.version].append((check, case))
    usual = usual_noise(everything)
    by_case = {(s.benchmark, s.params, s.machine, s.environment, s.axis): s for s in everything}
    dates = _dates(everything)
    found = []
    for series, standing in chosen:
        checked = verdicts[series.machine, series.name, series.version]
        factor = thresholds.factor(series.unit)
        moves = (
            change
            for numbers in by_basis(series).values()
            for change in _moves(series, numbers, factor, usual[series.machine])
        )
        judged = [(one, _confirmation(one, checked)) for one in (*_failures(series), *moves)]
        refuted = [one for one, status in judged if status == "refuted"]
        for change, status in judged:
            if change.kind in IMPROVEMENTS and not with_improvements:
                continue
            old, new = change.levels
            ratio = new / old if old and new and old > 0 else None
            note = _note(series, change)
            one = record(series, standing, change, ratio=ratio, check=status, note=note)
            place = (series.params, series.machine, series.environment, series.axis)
            timed = by_case.get((explanations.timed_with(series.benchmark), *place))
            later = len(dates[series.axis]) - bisect.bisect(
                dates[series.axis], series.samples[-1].date
            )
            retired = later >= max(_RETIRED_POINTS, _RETIRED_SHARE * len(dates[series.axis]))
            fix_refuted = any(
                step.after is change.fixed and are_opposite(step.kind, change.kind)
                for step in refuted
            )
            one = dataclasses.replace(one, retired=retired, fix_refuted=fix_refuted)
            found.append(_explained(one, change, timed, checked))
    return sorted(_one_for_each_cause(found), key=_rank)


def record(
    series: Series,
    standing: Standing,
    change: Change,
    *,
    ratio: float | None,
    check: str,
    note: str,
) -> Regression:
    was, now = (sample.cell.reading.provenance for sample in (change.before, change.after))
    others = provenance_diff.other_packages(was, now, series.axis)
    return Regression(
        benchmark=series.benchmark,
        params=series.params,
        machine=series.machine,
        environment=series.environment,
        axis=series.axis,
        kind=change.kind,
        unit=series.unit,
        ratio=ratio,
        before=change.before.name,
        after=change.after.name,
        value_before=change.levels[0],
        value_after=change.levels[1],
        fixed_in=change.fixed.name if change.fixed else None,
        check=check,
        note=note,
        paired=bool(change.before.cell.pairing and change.after.cell.pairing),
        packages=tuple(provenance_diff.change(key, was, now) for key in others),
        holds=tuple(provenance_diff.holds(was, now) if series.axis == RELEASES else ()),
        **vars(standing),
    )


def _dates(everything: Sequence[Series]) -> dict[str, list[int]]:
    """Of the points of each axis, in order."""
    found: dict[str, set[int]] = defaultdict(set)
    for series in everything:
        found[series.axis].update(sample.date for sample in series.samples)
    return {axis: sorted(dates) for axis, dates in found.items()}


def _explained(
    found: Regression, change: Change, timed: Series | None, checked: list[tuple[Check, Comparison]]
) -> Regression:
    """By the latest check that profiled these two points, or else by the stored profiles."""
    if found.check == "refuted":
        return found
    ids = (change.before.id, change.after.id)
    for check, case in reversed(checked if found.check == "confirmed" else []):
        if case.operators and (check.before.id, check.after.id) == ids:
            return dataclasses.replace(found, operators=case.operators, added=case.added)
    cells = [sample.cell for sample in timed.samples if sample.id in ids] if timed else []
    changed = (change.before.cell, change.after.cell)
    operators, added = explanations.of_cells(changed, cells, found.unit)
    return dataclasses.replace(found, operators=operators, added=added)


def usual_noise(everything: Sequence[Series]) -> dict[str, float]:
    """Of an unpaired time, on each machine."""
    timings = defaultdict(list)
    for series in everything:
        if Quantity.of(series.unit) is Quantity.TIME:
            timings[series.machine].append([value for _, value in by_basis(series).get("", [])])
    return {name: steps.usual_noise(timings[name]) for name in {s.machine for s in everything}}


def _one_for_each_cause(found: list[Regression]) -> list[Regression]:
    """A case that fails takes several metrics with it. Its steady time stands for them."""
    kept: dict[tuple[object, ...], Regression] = {}
    for one in sorted(found, key=lambda r: (r.unit != "seconds", "first_call" in r.benchmark)):
        shared = one.kind in ("failure", "repair") and one.note
        owner = (one.benchmark.rpartition(".")[0], one.note) if shared else one.benchmark
        # By the point that failed, since a metric's series may lack the one that works again.
        point = one.before if one.kind == "repair" else one.after
        kept.setdefault((owner, one.kind, point, one.params, one.machine, one.environment), one)
    return list(kept.values())


def cause_of(found: Regression) -> tuple[object, ...]:
    """Equal for changes that are told as one.

    A commit is one cause. A release is many, so there only the same work counts as one.
    """
    suite = found.benchmark.rpartition(".")[0]
    work: tuple[object, ...] = (suite, found.params)
    if suite in ("dtypes.Matmul", "dtypes.Ceiling"):
        work = ("matmul", found.params[:1], found.params[-1:])
    if is_crash(found):
        work = (found.note,)
    where = (found.machine, found.axis, found.after, bool(found.fixed_in))
    what = (found.kind.replace("newest", "step"), Quantity.of(found.unit))
    return *where, *what, *(() if found.axis == MAIN else work)


def are_opposite(kind: str, other: str) -> bool:
    return (kind in IMPROVEMENTS) != (other in IMPROVEMENTS)


def is_crash(found: Regression) -> bool:
    """Then its note is the error, which is the same for all that one cause has broken."""
    return found.kind == "failure" and found.note.startswith(Outcome.CRASHED.value)


def by_cause(ranked: Sequence[Regression]) -> list[list[Regression]]:
    groups = defaultdict(list)
    for one in ranked:
        groups[cause_of(one)].append(one)
    return list(groups.values())


def size_of(found: Regression) -> float:
    # A doubled error matters about as much as a tenth more time.
    weight = 0.15 / (1 + ("squared" in found.unit)) if "error" in found.unit else 1
    return weight * abs(math.log(found.ratio)) if found.ratio else math.inf


def _rank(found: Regression) -> tuple[object, ...]:
    refuted = found.check == "refuted"
    return (
        bool(found.fixed_in),
        found.retired,
        refuted,
        -size_of(found),
        found.benchmark,
        found.params,
    )


def _failures(series: Series) -> Iterator[Change]:
    """A lone failure with no reason stored, between numbers, is a broken build or a flake."""
    groups = itertools.groupby(series.samples, lambda sample: sample.cell.value is None)
    runs = [list(run) for _, run in groups]
    for before, run, after in zip(runs, runs[1:], [*runs[2:], []], strict=False):
        explained = run[0].cell.reading.provenance
        if run[0].cell.value is None and (explained or len(run) > 1 or not after):
            fixed = after[0] if after else None
            yield Change("failure", before[-1], run[0], (before[-1].cell.value, None), fixed)
        # What a release newly supports was not broken before it.
        elif run[0].cell.value is not None and _has_failed(before[-1].cell.reading):
            undone = after[0] if after else None
            yield Change("repair", before[-1], run[0], (None, run[0].cell.value), undone)


def _has_failed(reading: Reading) -> bool:
    return bool(reading.provenance) and not reading.outcome.skipped


def by_basis(series: Series) -> dict[str, list[tuple[Sample, float]]]:
    """The numbers, by the way in which they were measured. No step lies between two ways."""
    found = defaultdict(list)
    for sample in series.samples:
        if sample.cell.value is not None:
            found[sample.cell.basis].append((sample, floored(sample.cell, series.unit)))
    return found


def floored(cell: Cell, unit: str) -> float:
    """Counted memory has had its own floor, which is lower than that of a plain benchmark."""
    assert cell.value is not None
    return cell.value if cell.basis else max(cell.value, floor_of(unit) or -math.inf)


def _moves(
    series: Series, numbers: list[tuple[Sample, float]], factor: float, usual: float
) -> Iterator[Change]:
    samples, values = [sample for sample, _ in numbers], [value for _, value in numbers]
    if len(values) < 2 or min(values) == max(values):
        return
    # A count can be zero or negative. Lifted, the series has ratios again.
    lift = 0 if min(values) > 0 else min(abs(value) for value in values if value) - min(values)
    repeatable = Quantity.of(series.unit).repeatable
    if bands := [sample.cell.pairing.band for sample in samples if sample.cell.pairing]:
        factor = max(factor, steps.PAIRED_FACTOR)
        levels = steps.levels_of_paired(values, bands, factor)
    else:
        lifted = [value + lift for value in values]
        levels = steps.levels(lifted, factor, usual=usual, repeatable=repeatable)
    for at, (old, new) in enumerate(itertools.pairwise(levels), 1):
        heights = (old.value - lift, new.value - lift)
        # Undone: back to within the threshold and more than half of the way, or nearly all of it.
        size, sign = abs(math.log(new.value / old.value)), 1 if new.value > old.value else -1
        reach = max(min(math.log(factor), size / 2), _NEARLY_UNDONE * size)
        left = [(x, sign * math.log(x.value / old.value)) for x in levels[at:]]
        back = next((x for x, rest in left if rest <= reach), None)
        kind = (
            "fall" if sign < 0 else "newest" if samples[new.first] is series.samples[-1] else "step"
        )
        undone = samples[back.first] if back else None
        yield Change(kind, samples[old.last], samples[new.first], heights, undone)
        if back and sign > 0 and back.value > old.value * factor and back.last > back.first:
            gone = next((samples[x.first] for x, rest in left if rest <= math.log(factor)), None)
            heights = (old.value - lift, back.value - lift)
            yield Change("step", samples[old.last], samples[back.first], heights, gone)


def _confirmation(change: Change, checked: list[tuple[Check, Comparison]]) -> str:
    """By the checks of these two points, and those that were bisected to the second."""
    ids = (change.before.id, change.after.id)
    cases = [
        case
        for check, case in checked
        if (check.before.id, check.after.id) == ids or case.first_bad == (change.after.name,)
    ]
    if decisive := deciding_check(cases, change.before.cell, change.after.cell):
        return "confirmed" if bears_out(decisive, change.kind) else "refuted"
    return "inconclusive" if cases else "unchecked"


def deciding_check(
    checks: Sequence[Comparison], old: Cell | None, new: Cell | None
) -> Comparison | None:
    """The latest that is conclusive, or else that rules out the step between the cells."""
    deciding = [check for check in checks if check.conclusive]
    if not deciding and old and new:
        deciding = [check for check in checks if _rules_out(check, old, new)]
    return deciding[-1] if deciding else None


def bears_out(check: Comparison, kind: str) -> bool:
    return check.verdict is _SOUGHT.get(kind, Verdict.SLOWER)


def _rules_out(check: Comparison, old: Cell, new: Cell) -> bool:
    """A check that is too wide to say "same" still refutes a step if it allows under half of it."""
    if check.verdict is not Verdict.INCONCLUSIVE or Quantity.of(check.unit) is not Quantity.TIME:
        return False
    if not (check.interval and old.value and new.value) or old.basis != new.basis:
        return False
    (low, high), ratio = check.interval, new.value / old.value
    if max(ratio, 1 / ratio) < steps.PAIRED_FACTOR:
        return False
    return high < math.sqrt(ratio) if ratio > 1 else low > math.sqrt(ratio)


def _note(series: Series, change: Change) -> str:
    old, new = change.before.cell.reading, change.after.cell.reading
    if new.outcome is not Outcome.OK:
        return f"{new.outcome.value}: {new.reason}" if new.provenance else ""
    if old.outcome is not Outcome.OK:
        return f"{old.outcome.value}: {old.reason}"
    if old.provenance and old.provenance == new.provenance:
        return "nothing that it imports changed, so suspect the machine"
    others = provenance_diff.differences(old.provenance, new.provenance, series.axis)
    return f"also changed: {', '.join(others)}" if others else ""
