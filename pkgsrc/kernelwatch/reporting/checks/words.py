"""The sentences and rows in which every form of a check's report gives its verdict."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from kernelwatch.reporting.checks import causes
from kernelwatch.reporting.text import case_label, counted, listed, quantity, ratio, times
from kernelwatch.results import runs
from kernelwatch.results.verdicts import MUST_RULE_OUT, Agreement, Check, Comparison, Verdict

HEADERS = ("verdict", "benchmark", "before", "after", "ratio", "interval", "pairs", "note")
_MOST_NAMED = 3  # regressions of a script, in its heading


def headline(check: Check) -> str:
    return (
        f"{check.before.label} → {check.after.label} on {check.machine['machine']}: {check.tally()}"
    )


def heading(check: Check) -> str:
    """What was found, or else what was ruled out, and how far a command was watched."""
    found = _failures(check) if check.fails else _ruled_out(check)
    if check.extent:
        found += f", {check.extent}"
    unknown = (Agreement.NOT_COMPARED, Agreement.RANDOM)
    if check.results and all(one.agreement in unknown for one in check.results):
        found += "; the results could not be compared"
    return found


def _failures(check: Check) -> str:
    failing = [case for case in check.cases if case.fails_the_gate]
    if not any(case.label for case in check.cases) or len(failing) > _MOST_NAMED:
        return counted(len(failing), "regression")
    named = [_in_brief(case) for case in failing]
    if any(one.fails_the_gate and one.agreement is Agreement.DIFFERENT for one in check.results):
        named.insert(0, "the results differ")
    return listed(named)


def _in_brief(case: Comparison) -> str:
    if case.verdict is Verdict.BROKEN:
        return f"{case.label} is broken"
    if not case.ratio or case.ratio <= 1:
        return f"{case.label} grows"
    word = "slower" if case.unit == "seconds" else "as large"
    return f"{case.label} is {times(case.ratio)} {word}"


def _ruled_out(check: Check) -> str:
    if unsure := [case for case in check.cases if case.may_hide_a_slowdown]:
        share = f"{MUST_RULE_OUT - 1:.0%}"
        named = listed([case.label for case in unsure if case.label])
        subject = named or counted(len(unsure), "result")
        return f"inconclusive: {subject} may be more than {share} worse"
    bounds = [
        case.interval[1]
        for case in check.cases
        if case.interval and case.unit == "seconds" and not (case.is_first_call or case.accepted)
    ]
    accepted = " but what was accepted" if any(case.accepted for case in check.cases) else ""
    if not bounds:
        return f"nothing{accepted} is worse; no steady time was compared"
    if max(bounds) <= 1:
        case = next(filter(_is_faster_steady_time, check.cases), None)
        if case and case.label and case.ratio:
            return f"{case.label} is {times(1 / case.ratio)} faster, and nothing is worse"
        return f"nothing{accepted} is slower"
    return f"nothing{accepted} is more than {math.ceil(100 * max(bounds) - 100)}% slower"


def _is_faster_steady_time(case: Comparison) -> bool:
    return case.verdict is Verdict.FASTER and case.unit == "seconds" and not case.is_first_call


def any_of(points: Sequence[str]) -> str:
    """A bisection names several where it could not tell them apart."""
    return " or ".join(map(runs.short, points))


def remedy(check: Check) -> str:
    budget = f"--budget {check.needed_budget:.0f}" if check.needed_budget else "a larger --budget"
    other_way = "" if check.extent else ", or choose fewer benchmarks with -b"
    return f"{budget[0].upper() + budget[1:]} should settle that{other_way}."


def label(case: Comparison) -> str:
    return case.label or case_label(case.benchmark, case.params)


def row(case: Comparison) -> list[str]:
    notes = [case.note]
    if case.unit == "seconds" and not case.checked:
        notes.append("result unchecked")
    if case.accepted:
        notes.append(f"accepted: {case.accepted}")
    if case.first_bad:
        notes.append(f"first bad: {any_of(case.first_bad)}")
    return [
        case.word,
        label(case),
        *(
            "" if value is None else quantity(value, case.unit)
            for value in (case.before, case.after)
        ),
        "" if case.ratio is None else ratio(case.ratio),
        " to ".join(map(ratio, case.interval or ())),
        str(case.pairs),
        "; ".join(filter(None, notes)),
    ]


def from_the_history(known: str) -> str:
    return f"kernelwatch's history knows this: {known}"


def first_differences(check: Check) -> list[str]:
    lines = []
    for one in check.results:
        if one.first_difference:
            said = [causes.first_difference(one.first_difference)]
            if len(check.results) > 1:
                said.insert(0, f"{one.name}:")
            if one.known:
                said.append(from_the_history(one.known))
            lines.append(" ".join(said))
    return lines


def reproducer(check: Check) -> list[str]:
    return [causes.reproducer(check.reproducer)] if check.reproducer else []


def results(check: Check) -> list[str]:
    lines = []
    for one in check.results:
        lines.append(f"Results of {one.name}: {one.agreement} ({one.note}).")
        if one.first_bad:
            lines[-1] += f" First bad: {any_of(one.first_bad)}."
        if one.has_changed and check.is_varied:
            lines[-1] += " That is no failure, as you varied the command."
        elif one.has_changed and one.ignored:
            lines[-1] += " That is ignored, as you asked."
        elif one.agreement is Agreement.DIFFERENT:
            lines[-1] += " If that is meant, add --ignore-results."
    return lines


def gaps(check: Check) -> list[str]:
    notes = Counter(case.note for case in check.cases if case.verdict is Verdict.NOT_COMPARABLE)
    return [f"{count} not comparable: {note}" for note, count in notes.items()]
