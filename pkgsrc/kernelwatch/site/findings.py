"""One machine's changes, grouped by cause, in the order in which the front page lists them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from kernelwatch.analysis.steps import Step
from kernelwatch.reporting import next_steps, reproducers, step_groups
from kernelwatch.reporting.step_groups import StepGroup
from kernelwatch.results.points import is_minor, suite_of
from kernelwatch.results.quantities import Quantity
from kernelwatch.results.verdicts import Verdict
from kernelwatch.site import links
from kernelwatch.site.histories import MachineHistory, Site


@dataclass(frozen=True, eq=False)
class Finding:
    story: StepGroup
    lead: Step  # the case that the sentence quotes
    headline: str
    detail: str
    link: str
    command: str  # that checks it
    tell_apart: str | None  # the same without the other packages that changed
    reproducer: str | None  # the command that writes it out as a script


def leading_findings(site: Site, history: MachineHistory) -> list[Finding]:
    """A wrong result of each suite leads, and then the largest, each suite in turn."""
    found = []
    for story in site.stories:
        if own := [step for step in story.steps if history.holds(step.series)]:
            found.append(_finding(site, history, story, own))
    found.sort(key=lambda one: step_groups.rank(one.lead))
    seen: Counter[tuple[object, ...]] = Counter()
    leading = wrong_results(found)
    order = {}
    for one in found:
        lead = one.lead
        kind = _kind_that_takes_turns(lead)
        seen[kind] += 1
        is_past = not lead.stands or is_minor(lead.series.benchmark)
        order[one] = (one not in leading, is_past, step_groups.is_slight_today(lead), seen[kind])
    return sorted(found, key=lambda one: order[one])


def _kind_that_takes_turns(step: Step) -> tuple[object, ...]:
    """The list has the first finding of every kind, then the second of every kind, and so on."""
    if step.judged.verdict is Verdict.FIXED:
        return ("repair",)  # which has no size, and would else come before every speed-up
    suite = suite_of(step.series.benchmark)
    if suite == "dtypes.Ceiling":
        suite = "dtypes.Matmul"
    if step.is_wrong:
        return suite, "wrong"
    return suite, Quantity.from_unit(step.series.unit), step.judged.verdict


def wrong_results(found: Iterable[Finding]) -> list[Finding]:
    """Each suite's first that is not fixed. One fault can make many of its cases wrong."""
    first: dict[str, Finding] = {}
    for one in found:
        if one.lead.is_wrong and one.lead.stands:
            first.setdefault(suite_of(one.lead.series.benchmark), one)
    return list(first.values())


def _finding(site: Site, history: MachineHistory, story: StepGroup, own: list[Step]) -> Finding:
    lead, case = own[0], (own[0].series.benchmark, own[0].series.params)
    labels = {one.machine: one.label for one in site.histories}
    elsewhere = [
        f"{labels[machine]}: {step_groups.in_brief(step)}"
        for machine, step in step_groups.by_machine(story).items()
        if machine != history.machine
    ]
    seen = [f"Also seen on {'; '.join(elsewhere)}."] if elsewhere else []
    subject = site.subjects.get(lead.after.id)
    commit = [f"The later commit is “{subject}”."] if subject else []
    return Finding(
        story,
        lead,
        step_groups.headline(lead),
        " ".join([*commit, *step_groups.sentences(lead, story, own, labels), *seen]),
        links.step_link(history, lead),
        next_steps.check_of(lead),
        next_steps.telling_apart(lead),
        next_steps.reproducer_of(lead) if reproducers.covers(*case) else None,
    )
