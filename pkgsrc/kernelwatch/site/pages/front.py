"""The front page: what changed, whether the newest release hurts, and which backend to use."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from kernelwatch.analysis.upgrades import WORSE, Difference, Effect
from kernelwatch.measure.record import Outcome
from kernelwatch.reporting.text import counted, listed, point_noun
from kernelwatch.site import exports, findings, names
from kernelwatch.site.blocks import Block
from kernelwatch.site.findings import Finding
from kernelwatch.site.histories import History, Site
from kernelwatch.site.pages import overview, reports, winners

HEADLINES = 6  # of regressions, and of fixes


@dataclass(frozen=True)
class Story:
    history: History
    regressions: list[Finding]
    fixes: list[Finding]
    refuted: list[Finding]
    sensitivity: str


@dataclass(frozen=True)
class Newest:
    title: str
    summary: str
    worse: list[str]
    link: str


@dataclass(frozen=True)
class Front:
    lead: str
    newest: Newest | None
    stories: list[Story]
    winners: list[Block]
    reports: list[Block]
    overview: overview.Overview | None


def build(site: Site) -> Front:
    compared = [history for history in site.histories if len(history.points) > 1]
    main = compared[0] if compared and compared[0].on_releases else None
    stories = [_story(site, history) for history in compared]
    newest = _with_newest_release(site, compared)
    if main and newest and newest is not main:
        stories[0] = _with_news_from(stories[compared.index(newest)], stories[0])
    return Front(
        _lead(site),
        _newest(site, newest) if newest else None,
        stories,
        winners.blocks(site),
        reports.blocks(site, [history for history in compared if history.on_releases]),
        overview.build(site, main) if main else None,
    )


def _with_newest_release(site: Site, compared: list[History]) -> History | None:
    """A new release may be measured on any machine, as a hosted runner's CPU varies."""
    order = {row.name: at for at, row in enumerate(site.rows.rows)}
    return max(
        (history for history in compared if history.on_releases),
        key=lambda history: [order[name] for name in list(history.points)[:-3:-1]],
        default=None,
    )


def _with_news_from(other: Story, story: Story) -> Story:
    """What another machine has seen in releases that this one has not measured."""

    def news(found: list[Finding]) -> list[Finding]:
        where = f" Measured on {other.history.machine}."
        return [
            dataclasses.replace(one, detail=one.detail + where)
            for one in found
            if one.lead.after not in story.history.points
        ]

    return dataclasses.replace(
        story,
        regressions=news(other.regressions) + story.regressions,
        fixes=news(other.fixes) + story.fixes,
    )


def _lead(site: Site) -> str:
    names_by_axis: dict[str, set[str]] = {}
    for history in site.histories:
        names_by_axis.setdefault(history.axis, set()).update(history.points)
    counts = [counted(len(found), point_noun(axis)) for axis, found in names_by_axis.items()]
    if not counts:
        return ""
    kinds = {names.hardware(history.hardware): history.hardware for history in site.histories}
    gpus = sorted({known.get("gpu", "none") for known in kinds.values()} - {"none"})
    first, *others = kinds
    cpus = [name for name in others if kinds[name].get("gpu", "none") == "none"]
    hardware = listed([first, *cpus, *(gpu for gpu in gpus if gpu not in first)])
    stored = (point for history in site.histories for point in history.points.values())
    tables = (table for point in stored for table in point.tables.values())
    started = [table.extras.get("started_at") or 0 for table in tables]
    fresh = f" Last measured on {exports.day_of(max(started))}." if any(started) else ""
    return (
        "For people who train graph neural networks or use sparse PyTorch: the time, peak memory"
        f" and error of their operations across {listed(counts)}, on {hardware}.{fresh}"
    )


def _story(site: Site, history: History) -> Story:
    found = findings.of(site, history)
    standing = [one for one in found if one.status != "refuted"]
    return Story(
        history,
        [one for one in standing if not one.is_improvement],
        [one for one in standing if one.is_improvement],
        [one for one in found if one.status == "refuted"],
        site.blind_spot(history),
    )


def _newest(site: Site, history: History) -> Newest:
    before, after = list(history.points)[-2:]
    found = [
        one
        for one in site.differences
        if history.holds(one.series) and (one.before.name, one.after.name) == (before, after)
    ]
    counts = Counter(one.effect for one in found)
    parts = [f"{counts[e]} {e}" for e in Effect if counts[e] and e is not Effect.NONE]
    parts.append(f"{counts[Effect.NONE]} with no change found")
    worse = [
        line
        for effect in WORSE
        for line in _worse(site, effect, [one for one in found if one.effect is effect])
    ]
    return Newest(
        f"{names.point(after)} against {names.point(before)}",
        f"Of {counted(len(found), 'measurement')} on {history.machine}: {listed(parts)}.",
        worse,
        names.upgrade_link(history, before, after),
    )


def _worse(site: Site, effect: Effect, found: list[Difference]) -> Iterator[str]:
    """A line for each operation, or for all those that one error has stopped."""
    causes: dict[str, dict[str, list[Difference]]] = {}
    for one in found:
        topic, _ = names.topic_and_rest(site, one.series.benchmark, one.series.params)
        reading = one.after.cell.reading
        cause = reading.reason if reading.outcome is Outcome.CRASHED else topic
        causes.setdefault(cause, {}).setdefault(topic, []).append(one)
    for topics in causes.values():
        first, *others = sorted(topics, key=lambda topic: -len(topics[topic]))
        more = f" and {counted(len(others), 'more operation')}, by one error" if others else ""
        told = [one for group in topics.values() for one in group]
        count = counted(len(told), "measurement")
        yield f"{effect.capitalize()}: {first}{more} ({count}{_status(effect, told)})"


def _status(effect: Effect, found: list[Difference]) -> str:
    checked = [bool(one.check) for one in found]
    if any(checked):
        return ", confirmed" if all(checked) else f", {sum(checked)} confirmed"
    unpaired = not all(one.after.cell.pairing for one in found)
    return ", unconfirmed" if unpaired and effect in (Effect.SLOWER, Effect.HIGHER) else ""
