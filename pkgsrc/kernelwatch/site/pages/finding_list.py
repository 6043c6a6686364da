"""The list of all findings, with what static/findings.js searches and filters it by."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from urllib.parse import urlencode

from kernelwatch.reporting import names
from kernelwatch.reporting.grouping.findings import Finding
from kernelwatch.reporting.sentences.changes import Kind
from kernelwatch.reporting.text import counted
from kernelwatch.results import axes
from kernelwatch.site.blocks import Bar, BarChart, Tone
from kernelwatch.site.data.findings import state_of
from kernelwatch.site.histories import Site

_ALWAYS = "always"  # in place of the release that brought it


@dataclass(frozen=True)
class ListedFinding:
    finding: Finding
    state: str
    passes: dict[str, str]  # by filter, its values with "|" between them


@dataclass(frozen=True)
class ListFilter:
    name: str
    label: str
    options: dict[str, str]  # by value


@dataclass(frozen=True)
class FindingList:
    headline: str
    lead: str
    chart: BarChart | None
    filters: list[ListFilter]
    items: list[ListedFinding]


def build(site: Site) -> FindingList:
    worse = [finding for finding in site.findings if finding.kind.is_worse]
    standing = sum(finding.stands for finding in worse)
    if worse:
        where = " in PyTorch and its libraries" if site.is_about_upgrades else ""
        verb = "is" if standing == 1 else "are"
        headline = f"Of {counted(len(worse), 'problem')}{where}, {standing:,} {verb} not fixed"
    else:
        headline = "No problem has been found"
    lead = (
        "A problem is a slowdown, a rise in memory, an error or a wrong result. Each is listed"
        " once, however many operations it hits."
    )
    releases = _torch_releases(site)
    items = [
        ListedFinding(finding, state_of(finding), _passes(site, finding, releases))
        for finding in site.findings
    ]
    return FindingList(headline, lead, _chart(worse), _filters(site, releases), items)


def _torch_releases(site: Site) -> list[str]:
    """Those that are measured, the newest first."""
    measured = {name for one in site.histories if one.on_releases for name in one.points}
    return [row.name for row in reversed(site.rows.axes[axes.RELEASES]) if row.name in measured]


def _passes(site: Site, finding: Finding, releases: list[str]) -> dict[str, str]:
    compared = [history for history in site.histories if len(history.points) > 1]
    steps = finding.steps
    seen_in = [at for at, one in enumerate(compared) if any(one.holds(s.series) for s in steps)]
    passes = {
        "kind": finding.kind.value,
        "new": finding.after if finding.before else _ALWAYS,
        "library": "|".join(finding.libraries),
        "device": "|".join(finding.devices),
        "history": "|".join(map(str, seen_in)),
    }
    if finding.axis == axes.RELEASES:
        passes["present"] = f"{_last_position(finding, releases)}-{releases.index(finding.after)}"
    return passes


def _last_position(finding: Finding, newest_first: list[str]) -> int:
    """Of the last release that has it. One that is not known to be fixed may be in any."""
    return newest_first.index(finding.fixed_in) + 1 if finding.fixed_in else 0


def _filters(site: Site, releases: list[str]) -> list[ListFilter]:
    """A filter that could not narrow the list down is left out."""
    found = site.findings
    kinds = {finding.kind for finding in found}
    brought = {finding.after for finding in found if finding.before}
    points = [name for history in site.histories for name in reversed(history.points)]
    new = {name: names.point(name) for name in [*releases, *points] if name in brought}
    if any(not finding.before for finding in found):
        new[_ALWAYS] = "there from the start"
    libraries = Counter(library for finding in found for library in finding.libraries if library)
    devices = sorted({device for finding in found for device in finding.devices if device})
    compared = [history for history in site.histories if len(history.points) > 1]
    filters = [
        ListFilter("kind", "Kind", {kind.value: kind.value for kind in Kind if kind in kinds}),
        ListFilter("new", "Introduced in", new),
        ListFilter("present", "Affects users of", {name: names.point(name) for name in releases}),
        ListFilter("library", "Library", {name: name for name, _ in libraries.most_common()}),
        ListFilter("device", "Device", {name: names.device(name) for name in devices}),
        ListFilter(
            "history", "Measured across", {str(at): one.title for at, one in enumerate(compared)}
        ),
    ]
    return [one for one in filters if len(one.options) > 1]


def _chart(problems: list[Finding]) -> BarChart | None:
    """Its numbers add up to the headline's."""
    standing = Counter(finding.kind for finding in problems if finding.stands)
    bars = []
    for kind, count in Counter(finding.kind for finding in problems).items():
        bar = Bar(
            kind.value,
            count,
            link=f"#{urlencode({'kind': kind.value})}",
            text=f"{standing[kind]:,} of {count:,} not fixed",
            tone=Tone.WORSE,
            toned_share=standing[kind] / count,
        )
        bars.append(bar)
    if len(bars) < 2:
        return None
    return BarChart("The problems, by kind", "", bars, "Red is not fixed", higher_is_better=True)
