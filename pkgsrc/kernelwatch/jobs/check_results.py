"""From the runs of a check, and the stored ones beside them, to its verdicts."""

from __future__ import annotations

import math
from collections.abc import Sequence

from kernelwatch.analysis import explanations, history, judge
from kernelwatch.analysis.evidence import LOOKS, Evidence
from kernelwatch.analysis.judge import Judgement
from kernelwatch.measure.record import UNCHECKED
from kernelwatch.results.points import Point
from kernelwatch.results.runs import Run
from kernelwatch.results.verdicts import MUST_RULE_OUT, Comparison, Verdict

_MARGIN = 2  # on the budget that the intervals foresee


def verdicts(
    evidence: Sequence[Evidence],
    known: Sequence[Run],
    ids: tuple[str, str],
    labels: tuple[str, str],
) -> list[Comparison]:
    """In the order of a report."""
    points = {point.id: point for point in history.points_of(known, {})}
    ends = [points.get(id) for id in ids]
    found = [_comparison(one, ends, ids, labels) for one in evidence]
    order = list(Verdict)
    return sorted(found, key=lambda c: (order.index(c.verdict), -(c.ratio or 0), c.name))


def _comparison(
    evidence: Evidence, ends: list[Point | None], ids: tuple[str, str], labels: tuple[str, str]
) -> Comparison:
    target, params = evidence.target, evidence.params
    old, new = (point.cell(target.benchmark, params) if point else None for point in ends)
    judged = judge.compare(old, new, target.benchmark, target.unit, evidence.thresholds)
    if not evidence.pairs or (judged.verdict is Verdict.NOT_COMPARABLE and not evidence.settled):
        judged = Judgement(Verdict.INCONCLUSIVE, None, None)
    timed = [p.cell(explanations.timed_with(target.benchmark), params) for p in ends if p]
    cells = list(filter(None, (judged.before, judged.after)))
    before, after = (cell.reading.value if cell else None for cell in (judged.before, judged.after))
    operators = explanations.of(judged, ids, list(filter(None, timed)), target.unit)
    return Comparison(
        *(target.benchmark, params, target.version, target.unit, judged.verdict),
        *(len(evidence.pairs), before, after, judged.ratio, judged.interval),
        note=_note(judged, evidence, labels),
        checked=not any(UNCHECKED in cell.reading.details for cell in cells),
        operators=operators if judged.verdict.is_change else (),
    )


def _note(judged: Judgement, evidence: Evidence, labels: tuple[str, str]) -> str:
    old, new = judged.values
    if judged.reason and (old is None or new is None):
        side = f"after ({labels[1]})" if new is None else f"before ({labels[0]})"
        return f"{'on both sides' if old is new else side}, {judged.reason}"
    for cell in filter(None, (judged.after, judged.before)):
        if failure := cell.failed_too:
            return f"at times {failure.outcome.value}: {failure.reason}"
    if judged.verdict is Verdict.INCONCLUSIVE:
        return "too noisy" if evidence.settled else "the time ran out"
    return judged.reason


def needed_budget(cases: Sequence[Comparison], seconds: float) -> float | None:
    """An interval narrows with the root of the rounds, until it lies under the bar or above 1."""
    growths = []
    for case in (case for case in cases if case.may_hide_a_slowdown):
        rounds = float(2 * LOOKS[0])
        if case.interval and case.ratio and case.pairs >= LOOKS[0]:
            ratio = max(case.ratio, 1)  # what looks faster so far is likely to be the same
            room = max(math.log(MUST_RULE_OUT / ratio), math.log(ratio))
            rounds = case.pairs * (math.log(case.interval[1] / case.ratio) / room) ** 2
        reached = sum(bool(one.pairs) for one in cases) / len(cases)
        growths.append(rounds / (case.pairs or reached or 1))
    return float(f"{_MARGIN * seconds * max(*growths, 1.5):.2g}") if growths else None
