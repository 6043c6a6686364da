"""From the runs of a check, and the stored ones beside them, to its verdicts."""

from __future__ import annotations

import dataclasses
import datetime
import math
from collections.abc import Iterable, Sequence

from kernelwatch.analysis import explanations, history, judge
from kernelwatch.analysis.judge import Judgement
from kernelwatch.engine import needs
from kernelwatch.engine.case_progress import CaseProgress
from kernelwatch.engine.cases import Target
from kernelwatch.engine.schedule import Schedule
from kernelwatch.errors import UserError
from kernelwatch.measure.record import UNCHECKED, Outcome
from kernelwatch.reporting import published
from kernelwatch.reporting.text import quantity
from kernelwatch.results.points import Point
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.runs import Ring, Run
from kernelwatch.results.verdicts import MUST_RULE_OUT, Check, Comparison, Verdict

_MARGIN = 2  # on the budget that the intervals foresee


def blaming_the_code(rings: list[Ring], ids: Sequence[str]) -> list[Ring]:
    """In one stack, a library that only a later side misses is the fault of its code."""
    working = set()
    for ring in rings:
        if any(side.point == ids[0] and side.rounds for side in ring.sides):
            working.add((ring.benchmark, ring.params))

    def blamed(ring: Ring) -> Ring:
        side = ring.sides[0]  # a failure is a ring of its own
        is_missing = side.reading.outcome is Outcome.NOT_INSTALLED
        if not is_missing or (ring.benchmark, ring.params) not in working:
            return ring
        crash = dataclasses.replace(side.reading, outcome=Outcome.CRASHED)
        return dataclasses.replace(ring, sides=(dataclasses.replace(side, reading=crash),))

    return [blamed(ring) for ring in rings]


def verdicts(
    schedule: Schedule,
    known: Sequence[Run],
    ids: tuple[str, str],
    labels: tuple[str, str],
    thresholds: Thresholds,
) -> list[Comparison]:
    """In the order of a report."""
    points = {point.id: point for point in history.points_of(known, {})}
    ends = [points.get(id) for id in ids]
    found = [
        _comparison(trial, target, ends, ids, labels, thresholds)
        for trial in schedule.cases
        for target in trial.targets
    ]
    return in_order(found)


def in_order(found: Iterable[Comparison]) -> list[Comparison]:
    order = list(Verdict)
    return sorted(found, key=lambda c: (order.index(c.verdict), -(c.ratio or 0), c.name))


def with_known_findings(
    found: Iterable[Comparison], before: dict[str, str], after: dict[str, str]
) -> list[Comparison]:
    """With what our own history says of each. `before` and `after` are the sides' provenance."""
    torches = (before.get("torch", ""), after.get("torch", ""))
    return [dataclasses.replace(one, known=published.matching(one, *torches)) for one in found]


def _comparison(
    trial: CaseProgress,
    target: Target,
    ends: list[Point | None],
    ids: tuple[str, str],
    labels: tuple[str, str],
    thresholds: Thresholds,
) -> Comparison:
    params, count = trial.case.params, len(trial.rounds[target])
    old, new = (point.cell(target.benchmark, params) if point else None for point in ends)
    judged = judge.compare(old, new, target.benchmark, target.unit, thresholds)
    timed = [p.cell(explanations.timed_with(target.benchmark), params) for p in ends if p]
    cells = list(filter(None, (judged.before, judged.after)))
    before, after = (cell.reading.value if cell else None for cell in (judged.before, judged.after))
    operators = explanations.operator_changes(judged, ids, list(filter(None, timed)), target.unit)
    return Comparison(
        target.benchmark,
        params,
        target.version,
        target.unit,
        judged.verdict,
        pairs=count,
        before=before,
        after=after,
        ratio=judged.ratio,
        interval=judged.interval,
        note=_note(judged, target, count, labels),
        checked=not any(UNCHECKED in cell.reading.details for cell in cells),
        operators=operators if judged.verdict.is_change else (),
    )


def _note(judged: Judgement, target: Target, count: int, labels: tuple[str, str]) -> str:
    old, new = judged.values
    if judged.reason and (old is None or new is None):
        if old is None and new is None:
            return f"on both sides, {judged.reason}"
        side = f"after ({labels[1]})" if new is None else f"before ({labels[0]})"
        return f"{side}, {judged.reason}"
    for cell in filter(None, (judged.after, judged.before)):
        if failure := cell.failed_too:
            return f"at times {failure.outcome.value}: {failure.reason}"
    if judged.verdict is Verdict.INCONCLUSIVE:
        return "too noisy" if count >= needs.CHECK.most else "the time ran out"
    calls = judged.after and judged.after.reading.calls
    if calls and old is not None and new is not None and judged.verdict is Verdict.SLOWER:
        was, now = (cell.reading.value or 0 for cell in (judged.before, judged.after) if cell)
        return f"holds {quantity((now - was) / calls, target.unit)} more with each call"
    return judged.reason


def require_a_comparison(checks: Sequence[Check]) -> None:
    cases = [case for check in checks for case in check.cases]
    if all(case.verdict is Verdict.NOT_COMPARABLE for case in cases):
        why = "\n".join(dict.fromkeys(case.note for case in cases))
        raise UserError(f"Nothing was compared: {why}")


def time_stamp() -> str:
    return f"{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S%f}Z"


def needed_budget(cases: Sequence[Comparison], seconds: float) -> float | None:
    """An interval narrows with the root of the rounds, until it lies under the bar or above 1."""
    growths = []
    for case in (case for case in cases if case.may_hide_a_slowdown):
        rounds = float(2 * needs.CHECK.fewest)
        if case.interval and case.ratio and case.pairs >= needs.CHECK.fewest:
            ratio = max(case.ratio, 1)  # what looks faster so far is likely to be the same
            room = max(math.log(MUST_RULE_OUT / ratio), math.log(ratio))
            rounds = case.pairs * (math.log(case.interval[1] / case.ratio) / room) ** 2
        growths.append(rounds / max(case.pairs, 1))
    return float(f"{_MARGIN * seconds * max(*growths, 1.5):.2g}") if growths else None
