"""What the page of each finding says. static/finding.js lays it out."""

from __future__ import annotations

from collections import defaultdict

from kernelwatch.reporting import markup, names
from kernelwatch.reporting.grouping.findings import Finding
from kernelwatch.reporting.sentences.changes import Kind
from kernelwatch.site.data import series
from kernelwatch.site.data.scripts import (
    Json,
    Sentence,
    code_in_lines,
    sentence,
    shard_for,
    without_empty,
)
from kernelwatch.site.histories import Site

_SHARDS = 32


def data_by_name(site: Site) -> dict[str, object]:
    shards = {finding.id: shard_for(finding.id, _SHARDS) for finding in site.findings}
    found: dict[str, Json] = defaultdict(dict)
    for finding in site.findings:
        found[f"findings-{shards[finding.id]}"][finding.id] = _page(site, finding)
    return {**found, "finding-shards": shards}


def state_of(finding: Finding) -> str:
    """In two or three words. A gain that has lasted needs none."""
    if finding.fixed_in:
        verb = "fixed" if finding.kind.is_worse else "undone"
        return f"{verb} in {names.version(finding.fixed_in)}"
    if not finding.stands:
        return "comes and goes"
    return "not fixed" if finding.kind.is_worse else ""


def commit_sentence(site: Site, finding: Finding) -> str:
    """Empty for a release."""
    subject = site.subjects.get(finding.lead.after.id) if finding.lead else None
    return f"The later commit is “{markup.literal(subject)}”." if subject else ""


def _page(site: Site, finding: Finding) -> Json:
    tags = [(finding.kind.value, "worse" if finding.kind.is_worse else "better")]
    if state := state_of(finding):
        tags.append((state, ""))
    affected = _affected(site, finding)
    optional = {
        "ends": {"from": finding.before, "at": finding.after},
        "advice": sentence(finding.advice_without_code),
        "outlook": sentence(_outlook(finding)),
        "hasTable": finding.kind is Kind.NOT_IMPORTABLE and site.compatibility.has_trials,
        "isOfOutcomes": finding.kind.is_failure or finding.kind in (Kind.REPAIRED, Kind.SUPPORTED),
        "alone": finding.command_without_other_changes,
    }
    if finding.kind.is_worse:
        optional["reproducer"] = finding.reproducer_command
    if replacement := finding.replacement:
        code = code_in_lines(replacement.code)
        optional["replacement"] = {"original": replacement.original, "code": code}
    return {
        "headline": sentence(finding.headline),
        "tags": tags,
        "lead": _sentences(finding.measured, finding.today),
        "cause": _sentences(commit_sentence(site, finding), finding.cause, finding.other_changes),
        "reach": _sentences("" if affected else finding.also, finding.elsewhere),
        "where": series.address_of(site, finding.series),
        "marked": _marked_positions(site, finding),
        "affected": affected,
        "command": finding.command,
        **without_empty(optional),
    }


def _sentences(*marked: str) -> list[Sentence]:
    return [sentence(one) for one in marked if one]


def _marked_positions(site: Site, finding: Finding) -> list[int]:
    """Its chart names its own step, and the one that undid it."""
    if not finding.lead:
        return []
    positions = site.history_of(finding.series).positions
    return [positions[name] for name in (finding.after, finding.fixed_in) if name in positions]


def _affected(site: Site, finding: Finding) -> list[Json]:
    return [
        {
            "operation": sentence(one.operation),
            "figure": series.short_figure(one.step),
            "where": series.address_of(site, one.step.series),
        }
        for one in finding.affected
        if one.step and len(finding.affected) > 1
    ]


def _outlook(finding: Finding) -> str:
    """Which versions to use, for a reader who has no other code to type."""
    fixed_in = names.point(finding.fixed_in) if finding.fixed_in else ""
    if not finding.kind.is_worse:
        until = f", but before {fixed_in}" if fixed_in else ""
        return f"To have this gain, use {names.point(finding.after)} or later{until}."
    if fixed_in:
        return f"Use {fixed_in} or later."
    if not finding.before:
        return "No version is known to be free of it. Check whether your own code is affected."
    last_good = f"The last version that is known to be free of it is {names.point(finding.before)}."
    if finding.advice or finding.kind is Kind.NOT_IMPORTABLE:
        return last_good
    return f"{last_good} No other way round it has been measured."
