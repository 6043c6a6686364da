"""Steps that have one cause, told as one, in the terminal and on the site."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from kernelwatch.analysis.steps import State, Step
from kernelwatch.measure.record import Outcome
from kernelwatch.reporting import explanations, names, remedies
from kernelwatch.reporting.text import counted, listed, shown, times
from kernelwatch.results import provenance_diff
from kernelwatch.results.axes import MAIN
from kernelwatch.results.operators import OUTSIDE
from kernelwatch.results.points import is_minor
from kernelwatch.results.quantities import Quantity
from kernelwatch.results.verdicts import Verdict

_MOST_NAMED = 3
_BLAMED = 0.5  # of a change must lie in one operator
_NEWLY_SUPPORTED = math.log(1.2)  # is as much news as a change of this size


@dataclass(eq=False)
class Story:
    steps: list[Step] = field(default_factory=list)  # in the order of `rank`


def rank(step: Step) -> tuple[object, ...]:
    """Wrong results, and then what stands and is still measured: failures, then the largest."""
    series = step.series
    repeats_another = series.benchmark.startswith(
        ("dtypes.Ceiling", "reports.", "message_passing.Int32")
    )
    is_steady_time = series.unit == "seconds" and "prepare" not in series.benchmark
    return (
        *(not step.is_wrong, not step.stands, step.retired, is_minor(series.benchmark)),
        -(_NEWLY_SUPPORTED if _is_newly_supported(step) else step.size),
        -step.after.position if step.judged.verdict is Verdict.FIXED else 0,  # the newest repair
        "Import." not in series.benchmark,  # where an import fails, the other cases only follow
        *(not is_steady_time, repeats_another, _width(step), series.name, series.machine),
    )


def is_slight(step: Step) -> bool:
    return step.size < math.log(1.25) or _is_newly_supported(step)


def tell(steps: Iterable[Step]) -> list[Story]:
    """One commit is one cause. A release is many: an error, an operator, or else an operation.

    Machines that have measured fewer releases join the story that lies within their step.
    """
    stories: list[Story] = []
    known: dict[tuple[object, ...], list[Story]] = defaultdict(list)
    for step in sorted(steps, key=lambda one: (_width(one), not operator_of(one), -one.size)):
        verdict, is_commit = step.judged.verdict, step.series.axis == MAIN
        kind = (step.series.axis, verdict, None if step.size == math.inf else _quantity(step))
        causes = [""] if is_commit else [_error(step) or operator_of(step), topic_of(step)]
        keys = [(*kind, cause) for cause in causes if cause is not None]
        near = (story for key in keys for story in known[key] if _may_join(story, step))
        if not (story := next(near, None)):
            stories.append(story := Story())
            for key in keys:
                known[key].append(story)
        elif story not in known[keys[-1]]:
            known[keys[-1]].append(story)
        story.steps.append(step)
    for story in stories:
        story.steps.sort(key=rank)
    return sorted(stories, key=lambda story: rank(story.steps[0]))


def _width(step: Step) -> int:
    return step.after.position - step.before.position


def _may_join(story: Story, step: Step) -> bool:
    """What remains of a step that was nearly undone is told by itself."""
    return _overlap(story.steps[0], step) and all(s.series is not step.series for s in story.steps)


def _overlap(one: Step, other: Step) -> bool:
    first = max(one.before.position, other.before.position)
    return first < min(one.after.position, other.after.position)


def _quantity(step: Step) -> Quantity:
    return Quantity.of(step.series.unit)


def _error(step: Step) -> str | None:
    """It is the same for all that one cause has broken."""
    return step.judged.reason if step.judged.reason.startswith(Outcome.CRASHED.value) else None


def operator_of(step: Step) -> str | None:
    first = next(iter(step.operators), None)
    if (
        first
        and step.added
        and first.name != OUTSIDE
        and first.added(step.series.unit) / step.added >= _BLAMED
    ):
        return first.name
    return None


def _is_newly_supported(step: Step) -> bool:
    return step.judged.verdict is Verdict.FIXED and step.before.cell.reading.outcome.skipped


def topic_and_rest(step: Step) -> tuple[str, str]:
    series = step.series
    return names.topic_and_rest(series.benchmark, series.param_names, series.params)


def topic_of(step: Step) -> str:
    return re.sub(r"the ceiling of (\w*\d\d)", r"\1 matmul", topic_and_rest(step)[0])


def headline(step: Step) -> str:
    topic, judged = topic_and_rest(step)[0], step.judged
    as_subject = re.sub(r"^(the|a) ", lambda article: article[0].title(), topic)
    if judged.verdict in (Verdict.BROKEN, Verdict.FIXED):
        better = "began to work" if _is_newly_supported(step) else "was repaired"
        what = "stopped working" if judged.verdict.is_worse else better
        return (
            f"{as_subject} {'began to give a wrong result' if step.is_wrong else what} {when(step)}"
        )
    if judged.reason:
        return f"{as_subject} {judged.reason}, since a change {when(step)}"
    verb = "rose" if judged.verdict.is_worse else "fell"
    if judged.ratio:
        cells = filter(None, (judged.before, judged.after))
        at_least = "at least " * any(cell.reading.value != cell.value for cell in cells)
        verb += f" {at_least}{times(max(judged.ratio, 1 / judged.ratio))}"
    return f"The {names.metric(step.series.benchmark)} of {topic} {verb} {when(step)}"


def when(step: Step) -> str:
    return f"between {names.point(step.before.name)} and {names.point(step.after.name).split()[-1]}"


def sentences(
    lead: Step, story: Story, company: Iterable[Step], labels: Mapping[str, str] | None = None
) -> list[str]:
    """What follows the headline. `company` has the story's steps that are told with it.

    `labels` has other names for the machines.
    """
    judged, rest = lead.judged, topic_and_rest(lead)[1]
    cells = filter(None, (judged.before, judged.after))
    values = " → ".join(shown(cell, lead.series.unit) for cell in cells)
    reason = judged.reason.partition(": ")[2]
    found = [
        f"At {rest}: " * bool(rest) + values + f" ({reason})" * bool(reason),
        explanations.sentence(lead.operators, lead.series.unit, lead.added),
        state(lead),
        way_round(lead, story, labels),
        _company(lead, list(company)),
        besides(lead),
    ]
    return [f"{sentence.rstrip('.')}." for sentence in found if sentence]


def state(step: Step) -> str:
    point, is_worse = names.point(step.as_of.name), step.judged.verdict.is_worse
    if step.state is State.UNDONE:
        return f"{'Fixed' if is_worse else 'Undone'} in {point}"
    if step.state is State.FLIPS:
        return "It has gone to and fro between these two levels, and ends where it began"
    still = f"Still {'present' if is_worse else 'so'} in {point}"
    if step.state is State.UNCLEAR:
        later = (
            "it does not run at later points" if step.is_wrong else "later points are inconclusive"
        )
        return later.capitalize() if step.as_of.id == step.after.id else f"{still}; {later}"
    if step.as_of.id == step.after.id:
        return "No later point can be compared"
    return still + ", the last that measured it" * step.retired


def way_round(lead: Step, story: Story, labels: Mapping[str, str] | None = None) -> str:
    """For the leading operation, from another machine if only that has measured one."""
    for step in (lead, *story.steps):
        if step.way_round and step.series.name == lead.series.name:
            machine = step.series.machine
            label = (labels or {}).get(machine, machine)
            where = "" if machine == lead.series.machine else f" (measured on {label})"
            way = remedies.way_round(step.way_round, step.series.unit)
            return f"With {names.point(step.after.name)}, {way}{where}"
    return ""


def _company(lead: Step, story: list[Step]) -> str:
    cases = set(map(topic_and_rest, story))
    topics = [*dict.fromkeys(map(topic_of, story))]
    topics.remove(topic_of(lead))
    more = [counted(len(topics) - _MOST_NAMED, "more operation")] if topics[_MOST_NAMED:] else []
    others = listed([*topics[:_MOST_NAMED], *more])
    if _error(lead) and others:
        return (
            f"The same error {'stops' if lead.judged.verdict.is_worse else 'had stopped'} {others}"
        )
    if len(cases) == 1:
        return ""
    return f"{counted(len(cases) - 1, 'more case')} moved with it" + f", also of {others}" * bool(
        others
    )


def besides(step: Step) -> str:
    """A peer's own version moves with the stack, so the cause may lie there."""
    was, now = origins(step)
    if was and was == now:
        return "Nothing that it imports changed, so suspect the machine"
    moved = provenance_diff.differences(was, now, step.series.axis) if was and now else []
    return f"Also changed: {listed(moved)}" if moved else ""


def origins(step: Step) -> tuple[dict[str, str], dict[str, str]]:
    assert step.judged.before and step.judged.after
    return step.judged.before.reading.provenance, step.judged.after.reading.provenance


def by_machine(story: Story) -> dict[str, Step]:
    """The leading step of each machine that saw it."""
    found: dict[str, Step] = {}
    for step in story.steps:
        found.setdefault(step.series.machine, step)
    return found


def in_brief(step: Step) -> str:
    ratio = step.judged.ratio
    return f"{times(max(ratio, 1 / ratio))} {when(step)}" if ratio else when(step)
