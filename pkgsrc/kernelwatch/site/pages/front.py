"""The front page: what changed, whether the newest release hurts, and which backend to use."""

from __future__ import annotations

import dataclasses
from collections import Counter
from dataclasses import dataclass

from kernelwatch.analysis.series import Series
from kernelwatch.measure.record import Outcome
from kernelwatch.reporting import effects, names, standing_faults
from kernelwatch.reporting.text import counted, listed, point_noun
from kernelwatch.results.verdicts import Verdict
from kernelwatch.site import exports, findings, links
from kernelwatch.site.blocks import Block
from kernelwatch.site.findings import Finding
from kernelwatch.site.histories import MachineHistory, Site
from kernelwatch.site.pages import overview, reports, winners

HEADLINES = 6  # of regressions, and of fixes


@dataclass(frozen=True)
class HistoryNews:
    history: MachineHistory
    regressions: list[Finding]
    fixes: list[Finding]
    sensitivity: str


@dataclass(frozen=True)
class Newest:
    title: str
    summary: str
    worse: list[str]
    link: str


@dataclass(frozen=True)
class KnownFault:
    sentence: str
    link: str
    machine: str


@dataclass(frozen=True)
class Front:
    lead: str
    newest: Newest | None
    stories: list[HistoryNews]
    winners: list[Block]
    reports: list[Block]
    overview: overview.Overview | None
    faults: list[KnownFault]


def build(site: Site) -> Front:
    compared = [history for history in site.histories if len(history.points) > 1]
    main = compared[0] if compared and compared[0].on_releases else None
    stories = [_story(site, history) for history in compared]
    newest = _with_newest_release(site, compared)
    if main and newest and newest is not main:
        stories[0] = _with_news_from(stories[compared.index(newest)], stories[0])
    if stories:
        stories[0] = _with_wrong_results(stories)
    return Front(
        _lead(site),
        _newest(site, newest) if newest else None,
        stories,
        winners.blocks(site),
        reports.blocks(site, [history for history in compared if history.on_releases]),
        overview.build(site, main) if main else None,
        [
            _known_fault(site, sentence, fault.series)
            for sentence, fault in standing_faults.faults_by_sentence(
                site.series, site.steps
            ).items()
        ],
    )


def _known_fault(site: Site, sentence: str, one: Series) -> KnownFault:
    history = next(history for history in site.histories if history.holds(one))
    return KnownFault(sentence, links.case_link(history, one.benchmark, one.params), history.label)


def _with_newest_release(site: Site, compared: list[MachineHistory]) -> MachineHistory | None:
    """A new release may be measured on any machine, as a hosted runner's CPU varies."""
    order = {row.name: at for at, row in enumerate(site.rows.rows)}
    return max(
        (history for history in compared if history.on_releases),
        key=lambda history: [order[name] for name in list(history.points)[:-3:-1]],
        default=None,
    )


def _measured_on(history: MachineHistory, finding: Finding) -> Finding:
    return dataclasses.replace(finding, detail=f"{finding.detail} Measured on {history.label}.")


def _with_news_from(other: HistoryNews, story: HistoryNews) -> HistoryNews:
    """What another machine has seen in releases that this one has not measured."""

    def news(found: list[Finding]) -> list[Finding]:
        return [
            _measured_on(other.history, one)
            for one in found
            if one.lead.after.name not in story.history.points
        ]

    return dataclasses.replace(
        story,
        regressions=news(other.regressions) + story.regressions,
        fixes=news(other.fixes) + story.fixes,
    )


def _with_wrong_results(stories: list[HistoryNews]) -> HistoryNews:
    """A suite's leads the page, on whichever machine it was seen."""
    first, seen_on = stories[0], {one: s.history for s in stories for one in s.regressions}
    found = [
        _measured_on(seen_on[one], one)
        for one in findings.wrong_results(seen_on)
        if seen_on[one] is not first.history
    ]
    return dataclasses.replace(first, regressions=found + first.regressions)


def _lead(site: Site) -> str:
    points: dict[str, dict[str, set[str]]] = {}  # by hardware and axis
    for history in site.histories:
        gpu = history.hardware.get("gpu", "none")
        where = "CPUs" if gpu == "none" else gpu
        if measured := [name for name, point in history.points.items() if not point.only_checked]:
            points.setdefault(where, {}).setdefault(history.axis, set()).update(measured)
    if not site.histories:
        return ""
    covered = ""
    for where, by_axis in points.items():
        counts = [counted(len(found), point_noun(axis)) for axis, found in by_axis.items()]
        covered += f" On {where}: {listed(counts)}."
    stored = (point for history in site.histories for point in history.points.values())
    finished = [table.finished for point in stored for table in point.tables.values()]
    fresh = f" Last measured on {exports.day_of(max(finished))}." if any(finished) else ""
    audience = "For people who train graph neural networks or use sparse PyTorch: the"
    start = f"{audience} time, peak memory and error of their operations"
    start = start if site.has_our_suites else f"The time, peak memory and error of {site.project}"
    return f"{start}.{covered}{fresh}"


def _story(site: Site, history: MachineHistory) -> HistoryNews:
    found = findings.leading_findings(site, history)
    return HistoryNews(
        history,
        [one for one in found if one.lead.judged.verdict.is_worse],
        [one for one in found if not one.lead.judged.verdict.is_worse],
        site.sensitivity(history),
    )


def _newest(site: Site, history: MachineHistory) -> Newest:
    before, after = list(history.points)[-2:]
    counts: Counter[str] = Counter()
    causes: dict[tuple[str, str], list[Series]] = {}
    for one in filter(history.holds, site.series):
        old, new = (history.cell(point, one.benchmark, one.params) for point in (before, after))
        judged = site.compare(one, old, new)
        word = effects.label_of(judged, one.unit)
        if judged.verdict is not Verdict.NOT_COMPARABLE:
            counts[word] += 1
        if judged.verdict.is_worse:
            is_crash = new and new.reading.outcome is Outcome.CRASHED
            cause = judged.reason if is_crash else site.topic_and_rest(one.benchmark, one.params)[0]
            causes.setdefault((word, cause), []).append(one)
    parts = [f"{count} {word}" for word, count in sorted(counts.items(), key=lambda item: item[1])]
    total = counted(counts.total(), "measurement")
    return Newest(
        f"{names.point(after)} against {names.point(before)}",
        f"Of {total} on {history.label}: {listed(parts) or 'none'}.",
        [_worse(site, cause[0], causes[cause]) for cause in sorted(causes, key=_wrong_first)],
        links.upgrade_link(history, before, after),
    )


def _wrong_first(cause: tuple[str, str]) -> tuple[object, ...]:
    return cause[0] != effects.Effect.WRONG.label, cause


def _worse(site: Site, word: str, found: list[Series]) -> str:
    """Of one operation, or of all those that one error has stopped."""
    topics = Counter(site.topic_and_rest(one.benchmark, one.params)[0] for one in found)
    more = ""
    if len(topics) > 1:
        more = f" and {counted(len(topics) - 1, 'more operation')}, by one error"
    count = counted(len(found), "measurement")
    return f"{word.capitalize()}: {topics.most_common(1)[0][0]}{more} ({count})"
