"""The parts of the front page that are the same for every reader.

kernelwatch's own history opens with the answer to an upgrade, which static/answer.js puts together.
A project's history opens with the chart of its main finding over its commits.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from urllib.parse import urlencode

from kernelwatch.reporting import names
from kernelwatch.reporting.grouping.findings import Finding
from kernelwatch.reporting.text import counted, listed, point_noun
from kernelwatch.results import axes
from kernelwatch.results.points import is_minor
from kernelwatch.site import exports, terms
from kernelwatch.site.data import findings, series, wall
from kernelwatch.site.data.scripts import Json
from kernelwatch.site.histories import MachineHistory, Site

_MOST_LIBRARIES_NAMED = 3
_MOST_NEWS = 4  # for the worse, and as many for the better


@dataclass(frozen=True)
class Opening:
    """Of a project's own history. Its sentences are marked."""

    headline: str
    lead: str
    link: str  # to the finding, if there is one
    chart: Json  # the address of its series


@dataclass(frozen=True)
class News:
    title: str
    worse: list[Finding]
    better: list[Finding]
    count: int  # of all its findings
    link: str


@dataclass(frozen=True)
class Front:
    scope: str  # what has been measured
    opening: Opening | None
    news: News | None
    has_wall: bool
    last_measured: str


def build(site: Site) -> Front:
    stored = [point for history in site.histories for point in history.points.values()]
    finished = [table.finished for point in stored for table in point.tables.values()]
    is_upgrade = site.is_about_upgrades
    return Front(
        scope=_scope(site),
        opening=None if is_upgrade else _opening(site),
        news=_release_news(site) if is_upgrade else _latest_findings(site),
        has_wall=bool(wall.main_steps(site)),
        last_measured=exports.day_of(max(finished)) if any(finished) else "",
    )


def _scope(site: Site) -> str:
    """Such as "190 operations of torch, NumPy and SciPy". Abbreviations come before other names."""
    counts = Counter(name for name in site.library_by_operation.values() if name)
    by_size = [name for name, _ in counts.most_common()]
    by_size.sort(key=lambda name: name != "torch" and name not in terms.FULL_NAMES)
    libraries = [terms.spelled_out(name) for name in by_size[:_MOST_LIBRARIES_NAMED]]
    if by_size[_MOST_LIBRARIES_NAMED:]:
        libraries.append("other libraries")
    measured = counted(len(site.library_by_operation), "operation")
    return f"{measured} of {listed(libraries)}" if libraries else measured


def _opening(site: Site) -> Opening | None:
    if not site.series:
        return None
    history = site.main_history
    on_its_axis = [finding for finding in site.findings if finding.axis == history.axis]
    if not on_its_axis:
        return _opening_without_a_finding(site, history)
    finding = on_its_axis[0]
    said = [finding.measured, findings.commit_sentence(site, finding), finding.today]
    return Opening(
        finding.headline,
        " ".join(filter(None, said)),
        f"finding.html#{finding.id}",
        series.address_of(site, finding.series),
    )


def _opening_without_a_finding(site: Site, history: MachineHistory) -> Opening:
    longest = max(
        site.series_in(history) or site.series,
        key=lambda one: (
            len(one.samples_with_numbers()),
            not is_minor(one.benchmark),
            one.unit == "seconds",
        ),
    )
    noun = point_noun(history.axis)
    if len(history.points) == 1:
        headline = f"One {noun} has been measured, so there is nothing to compare yet"
        lead = "Measure another with `asv run`, and then run `asv publish` again."
    else:
        headline = f"No change has been found in {counted(len(history.points), noun)}"
        lead = site.sensitivity(history)
    return Opening(headline, lead, "", series.address_of(site, longest))


def _release_news(site: Site) -> News:
    """A new release may be measured on any machine, as a hosted runner's CPU varies."""
    measured = {name for one in site.release_histories[axes.RELEASES] for name in one.points}
    newest = [row.name for row in site.rows.axes[axes.RELEASES] if row.name in measured][-1]
    found = [one for one in site.findings if one.before and one.after == newest]
    link = f"findings.html#{urlencode({'new': newest})}"
    return _news(f"New in {names.point(newest)}", found, link)


def _latest_findings(site: Site) -> News | None:
    return _news("The main findings", site.findings, "findings.html") if site.findings else None


def _news(title: str, found: list[Finding], link: str) -> News:
    worse = [finding for finding in found if finding.kind.is_worse]
    better = [finding for finding in found if not finding.kind.is_worse]
    return News(title, worse[:_MOST_NEWS], better[:_MOST_NEWS], len(found), link)
