"""Steps that have one cause, told as one, in the terminal and on the site."""

from __future__ import annotations

import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from kernelwatch.analysis import derived, ways_round
from kernelwatch.analysis.judge import Judgement
from kernelwatch.analysis.series import Sample, Series
from kernelwatch.analysis.steps import State, Step
from kernelwatch.measure.record import Outcome
from kernelwatch.reporting import explanations, names, remedies
from kernelwatch.reporting.effects import Effect, effect_of
from kernelwatch.reporting.text import counted, listed, shown, times
from kernelwatch.results import provenance_diff
from kernelwatch.results.axes import MAIN
from kernelwatch.results.operators import OUTSIDE
from kernelwatch.results.points import is_minor
from kernelwatch.results.quantities import Quantity
from kernelwatch.results.verdicts import Verdict

_MOST_NAMED = 3
_BLAMED = 0.5  # of a change must lie in one operator
_SLIGHT = math.log(1.25)
_NEWLY_SUPPORTED = math.log(1.2)  # is as much news as a change of this size


@dataclass(eq=False)
class Story:
    steps: list[Step] = field(default_factory=list)  # in the order of `rank`
    measured: Collection[Series] = ()  # the whole history, against which its advice is checked


def rank(step: Step) -> tuple[object, ...]:
    """Wrong results, and then what stands and is still measured: failures, then the largest."""
    series = step.series
    repeats_another = series.benchmark.startswith(
        ("dtypes.Ceiling", "reports.", "message_passing.Int32")
    )
    is_steady_time = series.unit == "seconds" and "prepare" not in series.benchmark
    return (
        *(not step.is_wrong, not step.stands, step.retired, is_minor(series.benchmark)),
        -(_NEWLY_SUPPORTED if _is_newly_supported(step) else _lasting_size(step)),
        -step.after.position if step.judged.verdict is Verdict.FIXED else 0,  # the newest repair
        "Import." not in series.benchmark,  # where an import fails, the other cases only follow
        *(not is_steady_time, repeats_another, _width(step), series.name, series.machine),
    )


def _lasting_size(step: Step) -> float:
    """What a later point has added is a step of its own, so this is never more than its size."""
    now = derived.what_remains(step)
    if not now or not now.ratio:
        return step.size
    return min(step.size, dataclasses.replace(step, judged=now).size)


def is_slight_today(step: Step) -> bool:
    return is_slight(step) or _lasting_size(step) < _SLIGHT


def is_slight(step: Step) -> bool:
    return step.size < _SLIGHT or _is_newly_supported(step)


def tell(steps: Iterable[Step], measured: Collection[Series] = ()) -> list[Story]:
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
            stories.append(story := Story(measured=measured))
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
    return Quantity.from_unit(step.series.unit)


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
    return effect_of(step.judged) is Effect.SUPPORTED


def topic_and_rest(step: Step) -> tuple[str, str]:
    series = step.series
    return names.topic_and_rest(series.benchmark, series.param_names, series.params)


def topic_of(step: Step) -> str:
    return re.sub(r"the ceiling of (\w*\d\d)", r"\1 matmul", topic_and_rest(step)[0])


def headline(step: Step) -> str:
    topic, judged = topic_and_rest(step)[0], step.judged
    as_subject = re.sub(r"^(the|a) ", lambda article: article[0].title(), topic)
    if effect := effect_of(judged):
        return f"{as_subject} {effect} {when(step)}"
    if judged.reason:
        return f"{as_subject} {judged.reason}, since a change {when(step)}"
    verb = "rose" if judged.verdict.is_worse else "fell"
    if judged.ratio:
        verb += f" {_factor(judged)}"
    return f"The {names.metric(step.series.benchmark)} of {topic} {verb} {when(step)}"


def _factor(judged: Judgement) -> str:
    """A value under the noise floor counts as the floor, so the true ratio is larger."""
    assert judged.ratio and judged.before and judged.after
    factor = times(max(judged.ratio, 1 / judged.ratio))
    is_floored = any(cell.reading.value != cell.value for cell in (judged.before, judged.after))
    return f"at least {factor}" if is_floored else factor


def _version(sample: Sample) -> str:
    return names.point(sample.name).split()[-1]


def when(step: Step) -> str:
    return f"between {names.point(step.before.name)} and {_version(step.after)}"


def sentences(
    lead: Step, story: Story, company: Iterable[Step], labels: Mapping[str, str] | None = None
) -> list[str]:
    """What follows the headline. `company` has the story's steps that are told with it.

    `labels` has other names for the machines.
    """
    rest = topic_and_rest(lead)[1]
    found = [
        f"At {rest}: {_values(lead)}" if rest else _values(lead),
        explanations.sentence(lead.operators, lead.series.unit, lead.added),
        state(lead),
        way_round(lead, story, labels),
        _company(lead, list(company)),
        besides(lead),
    ]
    return [f"{sentence.rstrip('.')}." for sentence in found if sentence]


def _values(step: Step) -> str:
    """A failure's reason stands beside the side that failed."""
    judged = step.judged
    assert judged.before and judged.after
    old, new = (shown(cell, step.series.unit) for cell in (judged.before, judged.after))
    reason = judged.reason.partition(": ")[2]
    why = f" ({reason})" if reason else ""
    if judged.verdict is Verdict.FIXED:
        return f"{old} in {_version(step.before)}{why} → works in {_version(step.after)} ({new})"
    return f"{old} → {new}{why}"


def _still(step: Step) -> str:
    """With the size that the step has there, which later points may have changed."""
    point, verdict = names.point(step.as_of.name), step.judged.verdict
    if verdict is Verdict.FIXED:
        return f"Still works in {point}"
    still = f"Still {'present' if verdict.is_worse else 'so'} in {point}"
    now = derived.what_remains(step)
    if not now or not now.ratio:
        return still
    if now.reason:
        return f"{still}, where it {now.reason}"
    direction = Verdict.SLOWER if now.ratio > 1 else Verdict.FASTER
    size = f"{_factor(now)} {direction.word(step.series.unit)}"
    return f"{still}: {size} than in {_version(step.before)}"


def state(step: Step) -> str:
    point, is_worse = names.point(step.as_of.name), step.judged.verdict.is_worse
    if step.state is State.UNDONE:
        return f"{'Fixed' if is_worse else 'Undone'} in {point}"
    if step.state is State.FLIPS:
        return "It has gone to and fro between these two levels, and ends where it began"
    if step.state is State.UNCLEAR:
        later = (
            "it does not run at later points" if step.is_wrong else "later points are inconclusive"
        )
        return later.capitalize() if step.as_of.id == step.after.id else f"{_still(step)}; {later}"
    if step.as_of.id == step.after.id:
        return "No later point can be compared"
    return f"{_still(step)}; no later point has measured it" if step.retired else _still(step)


def way_round(lead: Step, story: Story, labels: Mapping[str, str] | None = None) -> str:
    """For the leading operation, from another machine if only that has measured one."""
    for step in (lead, *story.steps):
        if (way := step.way_round) and step.series.name == lead.series.name:
            machine, setting = step.series.machine, f"with {names.point(step.after.name)}"
            if machine != lead.series.machine:
                setting += f" (measured on {(labels or {}).get(machine, machine)})"
            drawbacks = ways_round.drawbacks(way, step.series, step.after.name, story.measured)
            later = None
            if step.stands and step.as_of.id != step.after.id:
                later = ways_round.later_gain(way, step.series, step.as_of, story.measured)
            return remedies.advice(way, step.series.unit, setting, drawbacks, later)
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
