"""The sentences that follow a finding's headline. They are marked, and have no full stop."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from kernelwatch.analysis import derived
from kernelwatch.analysis.judge import Judgement
from kernelwatch.analysis.series import Series
from kernelwatch.analysis.steps import State, Step
from kernelwatch.analysis.workarounds import ways_round
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.reporting import explanations, markup, names
from kernelwatch.reporting.checks import known_breaks
from kernelwatch.reporting.sentences import behaviours, changes, workarounds
from kernelwatch.reporting.sentences.effects import effect_of
from kernelwatch.reporting.text import capitalised, counted, listed, readable_reason, shown
from kernelwatch.results import provenance_diff
from kernelwatch.results.axes import MAIN
from kernelwatch.results.verdicts import Verdict

MachineLabels = Mapping[str, str]  # a reader's name for each stored one

_MOST_OPERATIONS_NAMED = 3


def machine_label(machine: str, labels: MachineLabels) -> str:
    return markup.literal(labels.get(machine, machine))


def circumstances(series: Series, machine: str) -> str:
    """Such as " with 1,000,000 elements, on 2 cores of AMD EPYC (Zen 5)". Either may be missing."""
    inputs = markup.literal(changes.case_words(series).inputs)
    phrases = []
    if inputs:
        phrases.append(f" with {inputs}")
    if machine:
        phrases.append(f" on {machine}")
    return ",".join(phrases)


def measured(step: Step, machine: str) -> str:
    """The two numbers, and on what they were measured."""
    judged, where = step.judged, circumstances(step.series, machine)
    if effect_of(judged) or behaviours.applies_to(step.series.unit):
        return f"Seen{where}" if where else ""
    assert judged.before and judged.after
    old, new = (shown(cell, step.series.unit) for cell in (judged.before, judged.after))
    return f"It went from {old} to {new}{where}"


def cause(step: Step) -> str:
    """The operator behind a number's change, or else the failure."""
    judged, series = step.judged, step.series
    assert judged.before and judged.after
    if behaviours.applies_to(series.unit):
        return behaviours.in_full(judged)
    if judged.verdict is Verdict.FIXED:
        return f"Before, {failure(judged.before.reading, verb='was')}"
    if judged.verdict is not Verdict.BROKEN:
        blame = explanations.sentence_on_case(
            series.benchmark, series.params, step.operators, series.unit, step.added
        )
        return markup.literal(blame).removesuffix(".")
    text = failure(judged.after.reading)
    if judged.before.value is None:
        text += ". Before, the call was not supported"
    return text


def failure(reading: Reading, verb: str = "is") -> str:
    """Why a case has no number, as a clause without a capital."""
    if reading.outcome in (Outcome.CRASHED, Outcome.UNSUPPORTED):
        return f"the error {verb} {markup.code(reading.reason)}"
    reason = markup.literal(readable_reason(reading.reason))
    if reading.outcome in (Outcome.WRONG, Outcome.OVERFLOW):
        return reason.replace(" is ", f" {verb} ", 1)
    return f"the outcome {verb} “{reading.outcome.value}”: {reason}"


def state(step: Step) -> str:
    """What has become of the change since."""
    if step.state is State.UNDONE:
        was_a_fault = step.judged.verdict.is_worse and not behaviours.applies_to(step.series.unit)
        verb = "Fixed" if was_a_fault else "Undone"
        return f"{verb} in {names.point(step.as_of.name)}"
    if step.state is State.FLIPS:
        return "It has since switched back and forth between these values, and is now as before"
    noun = "commit" if step.series.axis == MAIN else "release"
    was_seen_later = step.as_of.id != step.after.id
    if step.state is State.UNCLEAR:
        doubt = _doubt(step, noun)
        return f"{_last_seen(step)}; {doubt}" if was_seen_later else capitalised(doubt)
    if step.after.id == step.series.samples[-1].id:
        return f"No later {noun} has been measured"
    if not was_seen_later:
        return f"No later {noun} has a measurement to compare it with"
    if step.retired:
        return f"{_last_seen(step)}; it was not measured in later {noun}s"
    return _last_seen(step)


def _doubt(step: Step, noun: str) -> str:
    if step.is_wrong:
        return f"it does not run in later {noun}s"
    newest = derived.newest_in_doubt(step)
    if not newest or not newest.judged.interval:  # so wide an interval makes its ratio worthless
        return "its time varies too much from one process to the next to tell whether it has lasted"
    size = _size_against_before(step, newest.judged)
    return f"in {names.point(newest.point)} it measured {size}, which may be noise"


def _size_against_before(step: Step, now: Judgement) -> str:
    """Such as "14× slower than in 2.6.0"."""
    assert now.ratio
    direction = Verdict.SLOWER if now.ratio > 1 else Verdict.FASTER
    size = f"{changes.factor(now)} {direction.word(step.series.unit)}"
    return f"{size} than in {names.version(step.before.name)}"


def _last_seen(step: Step) -> str:
    """The newest point that shows the change, and its size there."""
    point, verdict = names.point(step.as_of.name), step.judged.verdict
    if verdict is Verdict.FIXED or changes.kind_of(step) is changes.Kind.ACCEPTED:
        return f"Still works in {point}"
    if verdict.is_worse:
        still = f"Still present in {point}"
    else:
        still = f"The gain is still there in {point}"
    now = derived.what_remains(step)
    if not now or not now.ratio:
        return still
    if now.reason:
        return f"{still}, where it {now.reason}"
    return f"{still}: {_size_against_before(step, now)}"


def step_with_a_way_round(steps: Sequence[Step]) -> Step | None:
    """For the first step's case. It is another machine's if only that has measured one."""
    for step in steps:
        if step.way_round and step.series.name == steps[0].series.name:
            return step
    return None


class AdviceInWords(NamedTuple):
    whole: str
    without_code: str  # with its full stop


def advice(
    step: Step, lead: Step, history: Collection[Series], labels: MachineLabels
) -> AdviceInWords:
    """The way round that `step` has, with its gain today and where it loses."""
    way, series = step.way_round, step.series
    assert way
    setting = f"with {names.point(step.after.name)}"
    if series.machine != lead.series.machine:
        setting += f" (measured on {machine_label(series.machine, labels)})"
    drawbacks = ways_round.drawbacks(way, series, step.after.name, history)
    later = None
    if step.stands and step.as_of.id != step.after.id:
        later = ways_round.later_gain(way, series, step.as_of, history)
    return AdviceInWords(
        workarounds.advice(way, series.unit, setting, drawbacks, later),
        workarounds.outcome(way, series.unit, setting, drawbacks, later),
    )


def known_cure(step: Step) -> str:
    """For an error that many meet after an upgrade. It has its full stop."""
    if step.judged.verdict is not Verdict.BROKEN:
        return ""
    return known_breaks.cure(step.judged.reason)


def by_operation(steps: Iterable[Step]) -> dict[str, Step]:
    """The first step of each. A rewriting is nobody's code, and is named only if it comes first."""
    found: dict[str, Step] = {}
    for step in steps:
        words = changes.case_words(step.series)
        if not found or not words.is_rewriting:
            found.setdefault(words.variant, step)
    return found


def by_machine(steps: Iterable[Step]) -> dict[str, Step]:
    """The first step of each machine."""
    found: dict[str, Step] = {}
    for step in steps:
        found.setdefault(step.series.machine, step)
    return found


def also(steps: Sequence[Step]) -> str:
    """The other operations that changed with the first step's, each with its own factor."""
    _, *others = by_operation(steps).items()
    named = []
    for operation, step in others:
        factor = changes.factor(step.judged)
        named.append(f"{operation} ({factor})" if factor else operation)
    return f"Also affected: {shortened(named)}" if named else ""


def changed_again(steps: Sequence[Step]) -> str:
    """Where the group has later steps of the first one's series, and they do not undo it."""
    lead, *others = steps
    later = [step for step in others if step.series is lead.series and lead.stands]
    return f"It changed again {listed(list(map(changes.when, later)))}" if later else ""


def shortened(operations: list[str]) -> str:
    if len(operations) <= _MOST_OPERATIONS_NAMED + 1:
        return listed(operations)
    left_out = counted(len(operations) - _MOST_OPERATIONS_NAMED, "other operation")
    return listed([*operations[:_MOST_OPERATIONS_NAMED], left_out])


def elsewhere(steps: Sequence[Step], labels: MachineLabels) -> str:
    """Other machines that saw the first step's own case change, or else any case of its group."""
    lead = steps[0]
    own_case_first = sorted(steps, key=lambda step: step.series.name != lead.series.name)
    sightings = []
    for machine, step in by_machine(own_case_first).items():
        if machine == lead.series.machine:
            continue
        facts = [changes.factor(step.judged)]
        if (step.before.id, step.after.id) != (lead.before.id, lead.after.id):
            facts.append(changes.when(step))
        if step.series.name != lead.series.name and not effect_of(step.judged):
            facts.append(f"in {changes.what_changed(step)}")
        label = machine_label(machine, labels)
        sightings.append(f"{label}: {' '.join(filter(None, facts))}".removesuffix(": "))
    return f"Also seen on {'; and on '.join(sightings)}" if sightings else ""


def other_differences(step: Step) -> str:
    """What else differs between the two points, since the cause may lie there."""
    was, now = changes.origins(step)
    if not was or not now:
        return ""
    if was == now:
        return "The software that it uses did not change, so the cause may be the machine"
    moved = list(map(markup.literal, provenance_diff.differences(was, now, step.series.axis)))
    return f"Also changed, and so may be the cause: {listed(moved)}" if moved else ""
