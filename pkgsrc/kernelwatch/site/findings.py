"""Steps in the history as sentences, with the cases that moved together told as one."""

from __future__ import annotations

import dataclasses
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from kernelwatch.analysis.regressions import (
    IMPROVEMENTS,
    Regression,
    are_opposite,
    bears_out,
    is_crash,
    size_of,
)
from kernelwatch.reporting import explanations, next_steps, reproducers, text
from kernelwatch.reporting.text import counted, listed, quantity, shown, times
from kernelwatch.results import provenance_diff
from kernelwatch.results.axes import MAIN
from kernelwatch.results.check_records import Comparison, Verdict
from kernelwatch.results.points import Cell, suite_of
from kernelwatch.results.quantities import Quantity
from kernelwatch.site import names
from kernelwatch.site.histories import History, Site, is_minor

_SLIGHT = math.log(1.25)
_MOST_NAMED = 3


@dataclass(frozen=True)
class Finding:
    lead: Regression  # the case that the sentence quotes
    headline: str
    detail: str
    status: str  # of an unpaired or checked timing: confirmed, unconfirmed or refuted
    link: str
    command: str  # that checks it
    tell_apart: str | None  # the same without the other packages that changed
    reproducer: str | None  # the command that writes it out as a script
    is_confounded: bool  # only one side has a compiled helper, which is the likelier cause

    @property
    def is_improvement(self) -> bool:
        return self.lead.kind in IMPROVEMENTS


def of(site: Site, history: History) -> list[Finding]:
    """Unconfirmed and slight changes come last. Of the rest, the largest that still hold lead."""
    groups = defaultdict(list)
    for change in site.changes:
        if history.holds(change) and not is_minor(change.benchmark):
            topic, _ = names.topic_and_rest(site, change.benchmark, change.params)
            topic = re.sub(r"the ceiling of (\w*\d\d)", r"\1 matmul", topic)
            if is_crash(change):  # one error is one cause, and so is one commit
                topic, kind = change.note, None
            else:
                topic, kind = "" if history.axis == MAIN else topic, Quantity.of(change.unit)
            groups[topic, kind, _direction(change), change.after].append(change)
    found = [_finding(site, history, group) for group in groups.values()]
    found.sort(
        key=lambda one: (_standing(one), -size_of(one.lead), _is_side_suite(one), one.headline)
    )
    # One cause often moves several topics of a suite, which must not crowd out the other news.
    seen: Counter[tuple[object, ...]] = Counter()
    ranked = []
    for one in found:
        seen[key := (*_family(one), one.is_improvement)] += 1
        ranked.append((_standing(one), seen[key], _with_relatives(site, one, found)))
    return [one for *_, one in sorted(ranked, key=lambda entry: entry[:2])]


def _standing(one: Finding) -> tuple[bool, ...]:
    slight = size_of(one.lead) < _SLIGHT and not one.status
    doubts = (one.status == "refuted", one.is_confounded, one.status == "unconfirmed")
    return *doubts, slight, bool(one.lead.fixed_in)


def _is_side_suite(one: Finding) -> bool:
    return one.lead.benchmark.startswith(("dtypes.Ceiling", "reports."))


def _family(one: Finding) -> tuple[object, ...]:
    suite = suite_of(one.lead.benchmark).replace("Ceiling", "Matmul")
    return suite, Quantity.of(one.lead.unit), one.lead.ratio is None


def _with_relatives(site: Site, one: Finding, found: list[Finding]) -> Finding:
    topics = [
        names.topic_and_rest(site, other.lead.benchmark, other.lead.params)[0]
        for other in found
        if other is not one
        and "refuted" not in (one.status, other.status)
        and (other.lead.after, other.lead.kind) == (one.lead.after, one.lead.kind)
        and _family(other) == _family(one)
    ]
    more = f" Likewise {listed(topics)}." * (0 < len(topics) <= _MOST_NAMED)
    return dataclasses.replace(one, detail=one.detail + more)


def _finding(site: Site, history: History, group: list[Regression]) -> Finding:
    # A check of one case speaks for its siblings, whichever way it went.
    conclusive = [one for one in group if one.check in ("confirmed", "refuted")]
    lead = min(
        conclusive or group,
        key=lambda one: (
            one.check == "refuted",
            bool(one.fixed_in),
            -list(history.points).index(one.before) if is_crash(one) else 0,  # the narrowest span
            Quantity.of(one.unit).repeatable,
            one.benchmark.endswith("prepare_time") or one.benchmark.startswith("dtypes.Ceiling"),
            -size_of(one),
            one.benchmark,
            one.params,
        ),
    )
    old, new = (history.cell(at, lead.benchmark, lead.params) for at in (lead.before, lead.after))
    assert old and new
    topic, rest = names.topic_and_rest(site, lead.benchmark, lead.params)
    values = " → ".join(shown(cell, lead.unit) for cell in (old, new))
    headline = _headline(topic, lead, old, new)
    check, is_refuted = _paired_timing(site, history, lead), lead.check == "refuted"
    if check and check.interval and is_refuted:
        low, high = map(text.ratio, check.interval)
        values += f", but a paired check found a ratio of {low} to {high}"
    elif check and check.ratio and check.before:
        headline = _moved(topic, lead, check.ratio)
        ends = (check.before, check.before * check.ratio)
        values = " → ".join(quantity(value, lead.unit) for value in ends)
        values += " in a paired check"
    lone = provenance_diff.lone_helpers(old.reading.provenance, new.reading.provenance)
    if is_confounded := bool(lone) and not is_crash(lead):
        headline += f", whose stack is {lone}"
    sentences = [f"At {rest}: {values}" if rest else values]
    if reason := old.reading.reason or new.reading.reason:
        sentences[0] += f" ({reason})"
    sentences.append(explanations.sentence(lead.operators, lead.unit, lead.added))
    stopped = {names.topic_and_rest(site, one.benchmark, one.params)[0] for one in group} - {topic}
    if is_crash(lead) and stopped:
        sentences.append(f"The same error stops {_some(sorted(stopped))}")
    elif others := {_case(one) for one in group if one.check != "refuted"} - {_case(lead)}:
        sentences.append(f"{counted(len(others), 'more case')} moved with it")
    if not is_refuted:
        now = history.cell(lead.current.point, lead.benchmark, lead.params)
        comparable = (
            now is None or None in (now.value, old.value, new.value) or now.basis == new.basis
        )
        sentences += [_narrowed(site, lead), *_checked_elsewhere(site, history, lead)]
        if lead.fixed_in:
            sentences.append(_undone(site, history, lead, lead.fixed_in))
        elif comparable:
            sentences.append(_since(lead))
        sentences.append(_besides(history, old, new))
    sentences += ["A paired check was inconclusive"] * (lead.check == "inconclusive")
    status = lead.check if lead in conclusive else "unconfirmed" if _is_unconfirmed(lead) else ""
    return Finding(
        lead,
        headline,
        " ".join(f"{sentence.rstrip('.')}." for sentence in sentences if sentence),
        status,
        names.case_link(history, lead.benchmark, lead.params, lead.after),
        next_steps.check_of(lead),
        next_steps.telling_apart(lead),
        next_steps.reproducer_of(lead) if reproducers.covers(lead.benchmark, lead.params) else None,
        is_confounded,
    )


def _some(topics: list[str]) -> str:
    more = [counted(len(topics) - _MOST_NAMED, "more operation")] if topics[_MOST_NAMED:] else []
    return listed([*topics[:_MOST_NAMED], *more])


def _case(found: Regression) -> tuple[object, ...]:
    return suite_of(found.benchmark), found.params


def _headline(topic: str, lead: Regression, old: Cell, new: Cell) -> str:
    if old.value is None or new.value is None:
        topic = re.sub(r"^(the|a) ", lambda article: article[0].title(), topic)
        return f"{topic} {'was repaired' if old.value is None else 'stopped working'} {_when(lead)}"
    if min(old.value, new.value) <= 0:
        verb = "rose" if new.value > old.value else "fell"
        return f"The {names.metric(lead.benchmark)} of {topic} {verb} {_when(lead)}"
    floored = any(cell.reading.value != cell.value for cell in (old, new))
    return _moved(topic, lead, new.value / old.value, "at least " * floored)


def _moved(topic: str, lead: Regression, ratio: float, hedge: str = "") -> str:
    rose, fell = (
        ("seemed to rise", "seemed to fall") if lead.check == "refuted" else ("rose", "fell")
    )
    size = f"{rose} {hedge}{times(ratio)}" if ratio > 1 else f"{fell} {hedge}{times(1 / ratio)}"
    return f"The {names.metric(lead.benchmark)} of {topic} {size} {_when(lead)}"


def _when(lead: Regression) -> str:
    return f"between {names.point(lead.before)} and {names.point(lead.after).split()[-1]}"


def _narrowed(site: Site, lead: Regression) -> str:
    """Another machine may have measured releases that lie between the two."""
    if lead.axis == MAIN:
        return ""
    order = [row.name for row in site.rows.axes[lead.axis]]
    span = order[order.index(lead.before) : order.index(lead.after) + 1]
    inside = [
        other
        for other in site.changes
        if (other.benchmark, other.params) == (lead.benchmark, lead.params)
        and other.machine != lead.machine
        and _direction(other) == _direction(lead)
        and other.check != "refuted"
        and not _is_unconfirmed(other)
        and {other.before, other.after} <= set(span)
        and (other.before, other.after) != (lead.before, lead.after)
    ]
    if not inside:
        return ""
    narrowest = min(inside, key=lambda one: span.index(one.after) - span.index(one.before))
    spans = dict.fromkeys(_when(one) for one in inside if one.machine == narrowest.machine)
    return f"On another machine it changed {listed(list(spans))}"


def _other_checks(
    site: Site, history: History, step: Regression
) -> Iterator[tuple[str, Comparison]]:
    """Of other machines, each with its hardware."""
    case = (step.before, step.after, step.benchmark, step.params)
    for name, machine in sorted(site.verdicts.machines.items()):
        if name != history.machine and (check := site.check_of(history, *case, name)):
            yield names.hardware(machine), check


def _checked_elsewhere(site: Site, history: History, lead: Regression) -> Iterator[str]:
    """A step can belong to one kind of CPU, so these neither confirm nor refute it."""
    for hardware, check in _other_checks(site, history, lead):
        if check.verdict in (Verdict.SLOWER, Verdict.FASTER) and check.ratio:
            way = "rise" if check.verdict is Verdict.SLOWER else "fall"
            found = f"a {way} of {times(max(check.ratio, 1 / check.ratio))}"
        else:
            found = "the same" if bears_out(check, lead.kind) else "no such change"
        yield f"A check on another machine, {hardware}, found {found}"


def _direction(change: Regression) -> str:
    return change.kind.replace("newest", "step")


def _is_unconfirmed(change: Regression) -> bool:
    is_timing = change.kind not in ("failure", "repair") and not Quantity.of(change.unit).repeatable
    is_trusted = change.check == "confirmed" or (change.paired and change.check != "inconclusive")
    return is_timing and not is_trusted


def _undone(site: Site, history: History, lead: Regression, point: str) -> str:
    """That is a step too, and no surer than its checks."""
    claim = f"{'undone' if lead.kind in IMPROVEMENTS else 'fixed'} in {names.point(point)}"
    if lead.fix_refuted:
        return f"It seemed to be {claim}, but a paired check refuted that"
    place = (lead.machine, lead.benchmark, lead.params, point)
    is_missed_elsewhere = any(
        not bears_out(check, step.kind)
        for step in site.changes
        if (step.machine, step.benchmark, step.params, step.after) == place
        and are_opposite(step.kind, lead.kind)
        and step.check != "confirmed"
        for _, check in _other_checks(site, history, step)
    )
    if is_missed_elsewhere:
        return f"It seems to be {claim}, but a check on another machine did not find that"
    return claim[0].upper() + claim[1:]


def _since(lead: Regression) -> str:
    now = lead.current
    known = lead.kind != "checked" and (now.value is None) == (lead.kind == "failure")
    if not known or now.point == lead.after:
        return ""
    state = "fixed" if lead.kind == "repair" else "improved" if lead.kind == "fall" else "present"
    return f"Still {state} in {names.point(now.point)}"


def _paired_timing(site: Site, history: History, lead: Regression) -> Comparison | None:
    """Where a check has settled a timing, its figures are better than the stored ones."""
    if Quantity.of(lead.unit).repeatable:
        return None
    return site.check_of(history, lead.before, lead.after, lead.benchmark, lead.params)


def _besides(history: History, old: Cell, new: Cell) -> str:
    """A peer's own version moves with the stack, so the cause may lie there."""
    was, now = old.reading.provenance, new.reading.provenance
    if not was or not now:
        return ""
    if was == now:
        return "Nothing that it imports changed, so suspect the machine"
    moved = provenance_diff.differences(was, now, history.axis)
    return f"Also changed: {listed(moved)}" if moved else ""
