"""What kind of change a step is, and the one sentence that states it.

The history's findings and the comparison of two releases both take their wording from here.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum

from kernelwatch.analysis.judge import Judgement
from kernelwatch.analysis.series import Series
from kernelwatch.analysis.steps import Step
from kernelwatch.measure import metrics
from kernelwatch.measure.metrics import metric_of
from kernelwatch.measure.record import Outcome
from kernelwatch.reporting import markup, names
from kernelwatch.reporting.names import CaseWords
from kernelwatch.reporting.sentences import behaviours
from kernelwatch.reporting.sentences.effects import Effect, effect_of
from kernelwatch.reporting.text import times
from kernelwatch.results.points import Params
from kernelwatch.results.quantities import Quantity


class Kind(StrEnum):
    """Its values are for readers, who filter by them."""

    NOT_IMPORTABLE = "cannot be imported"
    WRONG = "wrong result"
    ERROR = "error"
    CHANGED = "changed result"  # for an awkward input, such as NaN or an empty tensor
    LEAK = "memory leak"
    SLOWER = "slower"
    MORE_MEMORY = "more memory"
    LESS_ACCURATE = "less accurate"
    HIGHER = "higher"
    REPAIRED = "repaired"
    SUPPORTED = "newly supported"
    ACCEPTED = "now accepted"  # an awkward input that used to be refused
    FASTER = "faster"
    LESS_MEMORY = "less memory"
    MORE_ACCURATE = "more accurate"
    LOWER = "lower"

    @property
    def is_worse(self) -> bool:
        return self not in _FOR_THE_BETTER

    @property
    def is_failure(self) -> bool:
        return self in (Kind.NOT_IMPORTABLE, Kind.WRONG, Kind.ERROR)


_FOR_THE_BETTER = {
    Kind.REPAIRED,
    Kind.SUPPORTED,
    Kind.ACCEPTED,
    Kind.FASTER,
    Kind.LESS_MEMORY,
    Kind.MORE_ACCURATE,
    Kind.LOWER,
}
_KIND_BY_EFFECT = {
    Effect.WRONG: Kind.WRONG,
    Effect.STOPPED: Kind.ERROR,
    Effect.REPAIRED: Kind.REPAIRED,
    Effect.SUPPORTED: Kind.SUPPORTED,
}


def case_words(series: Series) -> CaseWords:
    return names.describe(series.benchmark, series.param_names, series.params)


def kind_of(step: Step) -> Kind:
    """That a library cannot be imported shows only in a whole group, so here it is an error."""
    judged, series = step.judged, step.series
    if effect := effect_of(judged):
        return _KIND_BY_EFFECT[effect]
    if judged.verdict.is_worse and metric_of(series.benchmark).is_leak:
        return Kind.LEAK
    return Kind(judged.verdict.word(series.unit))


def subject(benchmark: str, param_names: Sequence[str], params: Params) -> str:
    """What a benchmark's number is of, such as "preparing the matrix for DGL's gspmm". Marked."""
    metric = metric_of(benchmark)
    operation = names.describe(benchmark, param_names, params).variant
    if metric is metrics.AWKWARD_VALUES:
        return operation
    if template := metric.work or metric.figure:
        return template.format(operation)
    return f"the {metric.label} of {operation}"


def what_changed(step: Step) -> str:
    """A failure is the whole operation's, and not one metric's. Marked."""
    series = step.series
    if effect_of(step.judged) or step.judged.reason:
        return case_words(series).variant
    return subject(series.benchmark, series.param_names, series.params)


def factor(judged: Judgement) -> str:
    """Such as "17×", in either direction. It is empty without a ratio.

    A value under the noise floor counts as the floor, so the true factor is then larger.
    """
    if not judged.ratio or not judged.before or not judged.after:
        return ""
    size = times(max(judged.ratio, 1 / judged.ratio))
    is_floored = any(cell.reading.value != cell.value for cell in (judged.before, judged.after))
    return f"at least {size}" if is_floored else size


def figure(judged: Judgement, unit: str) -> str:
    """A change in a few words, such as "17× slower" or "wrong result"."""
    if effect := effect_of(judged):
        return _KIND_BY_EFFECT[effect].value
    if judged.reason and not behaviours.applies_to(unit):
        return judged.reason
    return f"{factor(judged)} {judged.verdict.word(unit)}".strip()


def predicate(judged: Judgement, benchmark: str, unit: str) -> str:
    """What follows `what_changed`, such as "became 17× slower" or "rose 2.3×"."""
    effect = effect_of(judged)
    if effect is Effect.REPAIRED and judged.before:
        was_wrong = judged.before.reading.outcome is Outcome.WRONG
        return "stopped giving a wrong result" if was_wrong else "stopped failing"
    if effect:
        return effect.value
    if behaviours.applies_to(unit):
        return behaviours.predicate(judged)
    if judged.reason:  # as in "holds 2 MB more with each call"
        return f"now {judged.reason}"
    if Quantity.from_unit(unit) is Quantity.TIME and metric_of(benchmark).work:
        return f"became {figure(judged, unit)}"
    verb = "rose" if judged.verdict.is_worse else "fell"
    return f"{verb} {factor(judged)}".strip()


def statement(step: Step, *, with_inputs: bool = False) -> str:
    """Such as "`F.dropout(x, 0.5)` became 17× slower on the CPU". Marked, and without a capital."""
    series, words = step.series, case_words(step.series)
    happened = predicate(step.judged, series.benchmark, series.unit)
    inputs = f" (for {markup.literal(words.inputs)})" if with_inputs and words.inputs else ""
    return f"{what_changed(step)}{inputs} {happened}{words.on_device}"


def when(step: Step) -> str:
    return f"between {names.span(step.before.name, step.after.name)}"


def origins(step: Step) -> tuple[dict[str, str], dict[str, str]]:
    """The versions and settings with which it was measured, before and after."""
    assert step.judged.before and step.judged.after
    was, now = step.judged.before.reading.provenance, step.judged.after.reading.provenance
    words = case_words(step.series)
    if words.is_row_of_a_table and words.function.startswith("torch."):
        return _without_numpy(was), _without_numpy(now)
    return was, now


def _without_numpy(origin: dict[str, str]) -> dict[str, str]:
    """torch imports it, but a call of torch's on tensors runs none of it."""
    return {key: value for key, value in origin.items() if key != "numpy"}
