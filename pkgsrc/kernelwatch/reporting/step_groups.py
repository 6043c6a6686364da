"""Groups a history's changes by their cause, ranks the groups, and puts each into sentences.

A `Step` is one change of one metric of one case. A single cause, such as a slower operator in a new
torch, makes dozens of them. A `Story` holds those, so that the reader meets the cause once.
`kernelwatch regressions` and the site both print the sentences that are made here.
"""

from __future__ import annotations

import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelwatch.analysis import derived
from kernelwatch.analysis.judge import Judgement
from kernelwatch.analysis.series import Sample, Series
from kernelwatch.analysis.steps import State, Step
from kernelwatch.analysis.workarounds import ways_round
from kernelwatch.measure.metrics import metric_of
from kernelwatch.measure.record import Outcome
from kernelwatch.reporting import explanations, names, remedies
from kernelwatch.reporting.effects import Effect, effect_of
from kernelwatch.reporting.text import counted, listed, readable_reason, shown, times
from kernelwatch.results import provenance_diff
from kernelwatch.results.axes import MAIN
from kernelwatch.results.operators import OUTSIDE
from kernelwatch.results.points import is_minor, suite_of
from kernelwatch.results.quantities import Quantity
from kernelwatch.results.verdicts import Verdict

_MOST_OPERATIONS_NAMED = 3
_SHARE_TO_BLAME = 0.5  # of a change must lie in one operator for that to count as its cause
# Sizes of a change are logarithms of its ratio, as `Step.size` is.
_SLIGHT = math.log(1.25)
_SIZE_OF_NEW_SUPPORT = math.log(1.2)  # a case that begins to work is ranked as such a change
IMPORT_SUITES = {"message_passing.Import", "message_passing.LibraryImport"}
# Their cases repeat a call that another suite has in its more usual form.
_REPEATING_SUITES = {"dtypes.Ceiling", "reports.Report", "message_passing.Int32"}


@dataclass(eq=False)
class StepGroup:
    """The steps that share one cause."""

    steps: list[Step] = field(default_factory=list)  # in the order of `rank`
    measured: Collection[Series] = ()  # the whole history, against which its advice is checked


class StepRank(NamedTuple):
    """A key for sorting. Earlier fields count more, and False or a smaller number comes first."""

    has_no_wrong_result: bool
    is_over: bool
    is_no_longer_measured: bool
    is_minor_metric: bool
    negative_size: float  # a failure's size is infinite
    negative_position_of_repair: int  # the newest repair leads
    is_no_import: bool  # where an import fails, the other cases only follow
    is_no_time_of_a_call: bool
    repeats_another_suite: bool
    points_spanned: int
    case: str
    machine: str


class _Cause(NamedTuple):
    """Steps with an equal one belong together, if they also happened at the same time."""

    axis: str
    verdict: Verdict
    quantity: Quantity | None  # None for a failure, which takes all of a case's metrics with it
    name: str  # an error, an operator or an operation; empty for a commit


def rank(step: Step) -> StepRank:
    """Wrong results, and then what stands and is still measured: failures, then the largest."""
    series = step.series
    metric, suite = metric_of(series.benchmark), suite_of(series.benchmark)
    size = _SIZE_OF_NEW_SUPPORT if _is_newly_supported(step) else _lasting_size(step)
    is_repair = step.judged.verdict is Verdict.FIXED
    return StepRank(
        has_no_wrong_result=not step.is_wrong,
        is_over=not step.stands,
        is_no_longer_measured=step.retired,
        is_minor_metric=is_minor(series.benchmark),
        negative_size=-size,
        negative_position_of_repair=-step.after.position if is_repair else 0,
        is_no_import=suite not in IMPORT_SUITES,
        is_no_time_of_a_call=series.unit != "seconds" or metric.is_preparation,
        repeats_another_suite=suite in _REPEATING_SUITES,
        points_spanned=_points_spanned(step),
        case=series.name,
        machine=series.machine,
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


def _is_newly_supported(step: Step) -> bool:
    return effect_of(step.judged) is Effect.SUPPORTED


def group_by_cause(steps: Iterable[Step], measured: Collection[Series] = ()) -> list[StepGroup]:
    """Group the steps by cause. The most important group comes first.

    The steps that span the fewest points start the groups. So a machine that has measured fewer
    releases joins the group that lies within its wider step.
    """

    def order_of_grouping(step: Step) -> tuple[int, bool, float]:
        return _points_spanned(step), not operator_of(step), -step.size

    stories: list[StepGroup] = []
    by_cause: dict[_Cause, list[StepGroup]] = defaultdict(list)
    for step in sorted(steps, key=order_of_grouping):
        causes = _possible_causes(step)
        story = _story_to_join(step, causes, by_cause)
        if story is None:
            story = StepGroup(measured=measured)
            stories.append(story)
            for cause in causes:
                by_cause[cause].append(story)
        elif story not in by_cause[causes[-1]]:
            # This operation's other cases can now join too, even those without a profile.
            by_cause[causes[-1]].append(story)
        story.steps.append(step)
    for story in stories:
        story.steps.sort(key=rank)
    return sorted(stories, key=lambda story: rank(story.steps[0]))


def _possible_causes(step: Step) -> list[_Cause]:
    """The most specific first.

    A commit counts as one cause. A release has many, which are told apart by the error or the
    operator if that is known, and else by the operation.
    """
    series = step.series
    quantity = None if step.size == math.inf else Quantity.from_unit(series.unit)
    if series.axis == MAIN:
        suspects = [""]
    elif specific := _crash_message(step) or operator_of(step):
        suspects = [specific, topic_of(step)]
    else:
        suspects = [topic_of(step)]
    return [_Cause(series.axis, step.judged.verdict, quantity, name) for name in suspects]


def _story_to_join(
    step: Step, causes: list[_Cause], by_cause: Mapping[_Cause, list[StepGroup]]
) -> StepGroup | None:
    for cause in causes:
        for story in by_cause.get(cause, []):
            # What remains of a step that was nearly undone is a second step, and told by itself.
            has_this_series = any(other.series is step.series for other in story.steps)
            if _overlap(story.steps[0], step) and not has_this_series:
                return story
    return None


def _points_spanned(step: Step) -> int:
    return step.after.position - step.before.position


def _overlap(one: Step, other: Step) -> bool:
    first = max(one.before.position, other.before.position)
    return first < min(one.after.position, other.after.position)


def _crash_message(step: Step) -> str | None:
    """It is the same for all that one cause has broken."""
    reason = step.judged.reason
    return reason if reason.startswith(Outcome.CRASHED.value) else None


def operator_of(step: Step) -> str | None:
    """The operator of torch that accounts for most of the change, if one does."""
    if not step.operators or not step.added:
        return None
    largest = step.operators[0]
    if largest.name == OUTSIDE:
        return None
    share = largest.added(step.series.unit) / step.added
    return largest.name if share >= _SHARE_TO_BLAME else None


def topic_and_rest(step: Step) -> tuple[str, str]:
    """The operation, and the case's other parameters."""
    series = step.series
    return names.topic_and_rest(series.benchmark, series.param_names, series.params)


def topic_of(step: Step) -> str:
    """The operation. A dtype's ceiling is measured by a matmul, and so counts as one."""
    topic, _ = topic_and_rest(step)
    return re.sub(r"the ceiling of (\w*\d\d)", r"\1 matmul", topic)


def origins(step: Step) -> tuple[dict[str, str], dict[str, str]]:
    """The versions and settings with which it was measured, before and after."""
    assert step.judged.before and step.judged.after
    return step.judged.before.reading.provenance, step.judged.after.reading.provenance


def by_machine(story: StepGroup) -> dict[str, Step]:
    """The leading step of each machine that saw it."""
    found: dict[str, Step] = {}
    for step in story.steps:
        found.setdefault(step.series.machine, step)
    return found


def headline(step: Step) -> str:
    """Such as "The time of F.dropout(x, 0.5) rose 17× between torch 2.6.0 and 2.7.1"."""
    judged = step.judged
    topic, _ = topic_and_rest(step)
    as_subject = re.sub(r"^(the|a) ", lambda article: article[0].title(), topic)
    if effect := effect_of(judged):
        return f"{as_subject} {effect} {when(step)}"
    if judged.reason:
        return f"{as_subject} {judged.reason}, since a change {when(step)}"
    verb = "rose" if judged.verdict.is_worse else "fell"
    if judged.ratio:
        verb += f" {_factor(judged)}"
    return f"The {metric_of(step.series.benchmark).label} of {topic} {verb} {when(step)}"


def in_brief(step: Step) -> str:
    ratio = step.judged.ratio
    if not ratio:
        return when(step)
    return f"{times(max(ratio, 1 / ratio))} {when(step)}"


def when(step: Step) -> str:
    return f"between {names.point(step.before.name)} and {_version(step.after)}"


def _version(sample: Sample) -> str:
    return names.point(sample.name).split()[-1]


def _factor(judged: Judgement) -> str:
    """A value under the noise floor counts as the floor, so the true ratio is larger."""
    assert judged.ratio and judged.before and judged.after
    factor = times(max(judged.ratio, 1 / judged.ratio))
    is_floored = any(cell.reading.value != cell.value for cell in (judged.before, judged.after))
    return f"at least {factor}" if is_floored else factor


def sentences(
    lead: Step, story: StepGroup, told_with: Iterable[Step], labels: Mapping[str, str] | None = None
) -> list[str]:
    """What follows the headline of `lead`.

    `told_with` has those of the story's steps that it stands for, such as one machine's.
    `labels` has other names for the machines.
    """
    _, parameters = topic_and_rest(lead)
    values = _before_and_after(lead)
    found = [
        f"At {parameters}: {values}" if parameters else values,
        explanations.sentence(lead.operators, lead.series.unit, lead.added),
        state(lead),
        way_round(lead, story, labels),
        _other_cases(lead, list(told_with)),
        other_differences(lead),
    ]
    return [f"{sentence.rstrip('.')}." for sentence in found if sentence]


def _before_and_after(step: Step) -> str:
    """A failure's reason stands beside the side that failed."""
    judged = step.judged
    assert judged.before and judged.after
    old = shown(judged.before, step.series.unit)
    new = shown(judged.after, step.series.unit)
    _outcome, _, reason = judged.reason.partition(": ")
    why = f" ({readable_reason(reason)})" if reason else ""
    if judged.verdict is Verdict.FIXED:
        return f"{old} in {_version(step.before)}{why} → works in {_version(step.after)} ({new})"
    return f"{old} → {new}{why}"


def state(step: Step) -> str:
    """What has become of the change since."""
    if step.state is State.UNDONE:
        verb = "Fixed" if step.judged.verdict.is_worse else "Undone"
        return f"{verb} in {names.point(step.as_of.name)}"
    if step.state is State.FLIPS:
        return "It has since switched back and forth between these values, and is now as before"
    noun = "commit" if step.series.axis == MAIN else "release"
    was_seen_later = step.as_of.id != step.after.id
    if step.state is State.UNCLEAR:
        if step.is_wrong:
            doubt = f"it does not run in later {noun}s"
        else:
            doubt = f"the measurements of later {noun}s cannot tell whether it has lasted"
        return f"{_last_seen(step)}; {doubt}" if was_seen_later else doubt.capitalize()
    if not was_seen_later:
        return f"No later {noun} has a measurement to compare it with"
    if step.retired:
        return f"{_last_seen(step)}; it was not measured in later {noun}s"
    return _last_seen(step)


def _last_seen(step: Step) -> str:
    """The newest point that shows the change, and its size there."""
    point, verdict = names.point(step.as_of.name), step.judged.verdict
    if verdict is Verdict.FIXED:
        return f"Still works in {point}"
    still = (
        f"Still present in {point}" if verdict.is_worse else f"The gain is still there in {point}"
    )
    now = derived.what_remains(step)
    if not now or not now.ratio:
        return still
    if now.reason:
        return f"{still}, where it {now.reason}"
    direction = Verdict.SLOWER if now.ratio > 1 else Verdict.FASTER
    size = f"{_factor(now)} {direction.word(step.series.unit)}"
    return f"{still}: {size} than in {_version(step.before)}"


def way_round(lead: Step, story: StepGroup, labels: Mapping[str, str] | None = None) -> str:
    """A workaround for the leading case, from another machine if only that has measured one."""
    for step in (lead, *story.steps):
        way = step.way_round
        if not way or step.series.name != lead.series.name:
            continue
        machine = step.series.machine
        setting = f"with {names.point(step.after.name)}"
        if machine != lead.series.machine:
            label = labels.get(machine, machine) if labels else machine
            setting += f" (measured on {label})"
        drawbacks = ways_round.drawbacks(way, step.series, step.after.name, story.measured)
        later = None
        if step.stands and step.as_of.id != step.after.id:
            later = ways_round.later_gain(way, step.series, step.as_of, story.measured)
        return remedies.advice(way, step.series.unit, setting, drawbacks, later)
    return ""


def _other_cases(lead: Step, steps: list[Step]) -> str:
    """What else the same cause has changed. `steps` includes `lead`."""
    operations = list(dict.fromkeys(map(topic_of, steps)))
    operations.remove(topic_of(lead))
    named = operations[:_MOST_OPERATIONS_NAMED]
    if len(operations) > len(named):
        named.append(counted(len(operations) - len(named), "more operation"))
    if named and _crash_message(lead):
        verb = "stops" if lead.judged.verdict.is_worse else "had stopped"
        return f"The same error {verb} {listed(named)}"
    other_cases = len(set(map(topic_and_rest, steps))) - 1
    if not other_cases:
        return ""
    sentence = f"{counted(other_cases, 'more case')} moved with it"
    if named:
        sentence += f", including cases of {listed(named)}"
    return sentence


def other_differences(step: Step) -> str:
    """What else differs between the two points, since the cause may lie there."""
    was, now = origins(step)
    if not was or not now:
        return ""
    if was == now:
        return "The software that it uses did not change, so the cause may be the machine"
    changes = provenance_diff.differences(was, now, step.series.axis)
    return f"Also changed, and so may be the cause: {listed(changes)}" if changes else ""
