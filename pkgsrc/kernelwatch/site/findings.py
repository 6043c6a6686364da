"""Steps in the history as sentences, with the cases that moved together told as one."""

from __future__ import annotations

import re
import shlex
from collections import Counter, defaultdict
from dataclasses import dataclass

from kernelwatch.site import blocks, names
from kernelwatch.site.histories import History, Site, is_minor
from kernelwatch.site.text import counted, listed, times
from kernelwatch.timeline import changes, points
from kernelwatch.timeline.points import Cell
from kernelwatch.verdict.quantities import Quantity
from kernelwatch.verdict.records import short
from kernelwatch.verdict.regressions import IMPROVEMENTS, Regression, size_of

_PEERS = ("dgl", "torch_sparse", "torch_geometric")


@dataclass(frozen=True)
class Finding:
    lead: Regression  # the case that the sentence quotes
    headline: str
    detail: str
    status: str  # of a timing: confirmed, unconfirmed or refuted; otherwise empty
    link: str
    command: str  # that checks it

    @property
    def is_improvement(self) -> bool:
        return self.lead.kind in IMPROVEMENTS


def of(site: Site, history: History) -> list[Finding]:
    """Unconfirmed timings come last. Before them, what still holds leads, and then the largest."""
    groups = defaultdict(list)
    for change in site.changes:
        if history.holds(change) and not is_minor(change.benchmark):
            topic, _ = names.topic_and_rest(site, change.benchmark, change.params)
            direction = change.kind.replace("newest", "step")
            groups[topic, Quantity.of(change.unit), direction, change.after].append(change)
    found = [_finding(site, history, group) for group in groups.values()]
    found.sort(key=lambda one: (_standing(one), -size_of(one.lead), one.headline))
    # One cause often moves several topics of a suite, which must not crowd out the other news.
    seen: Counter[tuple[object, ...]] = Counter()
    ranked = []
    for at, one in enumerate(found):
        lead = one.lead
        suite = names.suite_of(lead.benchmark).replace("Ceiling", "Matmul")
        seen[key := (suite, Quantity.of(lead.unit), lead.ratio is None, one.is_improvement)] += 1
        ranked.append((_standing(one), seen[key], at))
    return [found[at] for *_, at in sorted(ranked)]


def _standing(one: Finding) -> tuple[bool, ...]:
    return one.status == "refuted", one.status == "unconfirmed", bool(one.lead.fixed_in)


def _finding(site: Site, history: History, group: list[Regression]) -> Finding:
    # A check of one case speaks for its siblings, whichever way it went.
    conclusive = [one for one in group if one.check in ("confirmed", "refuted")]
    lead = min(
        conclusive or group,
        key=lambda one: (
            one.check == "refuted",
            bool(one.fixed_in),
            one.benchmark.endswith("prepare_time"),
            -size_of(one),
            one.benchmark,
            one.params,
        ),
    )
    old, new = (history.cell(at, lead.benchmark, lead.params) for at in (lead.before, lead.after))
    assert old and new
    topic, rest = names.topic_and_rest(site, lead.benchmark, lead.params)
    values = " → ".join(blocks.shown(cell, lead.unit) for cell in (old, new))
    sentences = [f"At {rest}: {values}" if rest else values]
    if reason := old.reading.reason or new.reading.reason:
        sentences[0] += f" ({reason})"
    if others := {one.params for one in group if one.check != "refuted"} - {lead.params}:
        sentences.append(f"{counted(len(others), 'more case')} moved with it")
    sentences += [_since(history, lead), _checked(site, history, lead), _besides(history, old, new)]
    timing = lead.kind not in ("failure", "repair") and not Quantity.of(lead.unit).repeatable
    status = lead.check if lead in conclusive else "unconfirmed" * timing
    pattern = f"^{re.escape(points.case_name(lead.benchmark, lead.params))}$"
    command = ["kernelwatch", "check", short(lead.before), short(lead.after), "--preset", "full"]
    return Finding(
        lead,
        _headline(topic, lead, old, new),
        " ".join(f"{sentence.rstrip('.')}." for sentence in sentences if sentence),
        status,
        names.case_link(history, lead.benchmark, lead.params),
        shlex.join([*command, "-b", pattern]),
    )


def _headline(topic: str, lead: Regression, old: Cell, new: Cell) -> str:
    at = f"between {names.point(lead.before)} and {names.point(lead.after).split()[-1]}"
    if old.value is None or new.value is None:
        topic = topic.replace("the ", "The ", topic.startswith("the "))
        return f"{topic} {'stopped working' if new.value is None else 'was repaired'} {at}"
    what = f"The {names.metric(lead.benchmark)} of {topic}"
    low, high = sorted((old, new), key=lambda cell: cell.value or 0)
    verb = "rose" if high is new else "fell"
    if not low.value or not high.value or low.value < 0:
        return f"{what} {verb} {at}"
    at_least = "at least " * (low.reading.value != low.value)  # it is under its floor
    return f"{what} {verb} {at_least}{times(high.value / low.value)} {at}"


def _since(history: History, lead: Regression) -> str:
    if lead.fixed_in:
        return (
            f"{'Undone' if lead.kind in IMPROVEMENTS else 'Fixed'} in {names.point(lead.fixed_in)}"
        )
    last = lead.current.point
    return "" if last == lead.after else f"It still holds in {names.point(last)}"


def _checked(site: Site, history: History, lead: Regression) -> str:
    before, after = (history.points[name].id for name in (lead.before, lead.after))
    version = site.definitions[lead.benchmark].version
    name = points.case_name(lead.benchmark, lead.params)
    check = site.verdicts.of(history.machine, before, after, name, version)
    if check and check.ratio:
        size = times(max(check.ratio, 1 / check.ratio))
        return f"A paired check measured a {'rise' if check.ratio > 1 else 'fall'} of {size}"
    return "A paired check was inconclusive" * (lead.check == "inconclusive")


def _besides(history: History, old: Cell, new: Cell) -> str:
    """A peer's own version moves with the stack, so the cause may lie there."""
    was, now = old.reading.provenance, new.reading.provenance
    if not was or not now:
        return ""
    if was == now:
        return "Nothing that it imports changed, so suspect the machine"
    moved = [
        f"{key} {was[key]} → {now[key]}"
        for key in _PEERS
        if history.on_releases and key in was and key in now and was[key] != now[key]
    ]
    moved += changes.differences(was, now, on_release_axis=history.on_releases)
    return f"Also changed: {listed(moved)}" if moved else ""
