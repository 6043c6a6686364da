"""Whether a command gives the same numbers on both sides. docs/scripts.md lists the tolerances."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelwatch.analysis.commands.measured import longest_first
from kernelwatch.results.traces import Round, Trace
from kernelwatch.results.verdicts import Agreement
from kernelwatch.watcher.messages import Observation, Precision, StepKind, Subject, TensorSummary

# Relative distances that rounding can explain. A gradient's is larger, since an activation that
# rounds across zero changes whole terms of it.
_TOLERANCES = {
    Precision.FLOAT64: (1e-9, 1e-6),
    Precision.FLOAT32: (1e-4, 1e-2),
    Precision.TF32: (5e-3, 5e-2),
    Precision.FLOAT16: (2e-2, 0.15),
    Precision.BFLOAT16: (5e-2, 0.3),
}
_MOST_CARRIED = 10  # an optimizer carries rounding on, so the tolerances grow with the steps
_OF_THE_DESCENT = 0.02  # and a loss may be off by this share of the way that it has come
_SMALL_GRADIENT = 0.01  # of the largest; one that should be zero holds nothing but rounding
_NOISE_MARGIN = 10  # on the distance between two runs of the earlier side
_UNREPEATABLE = 0.05  # a distance between those runs that leaves nothing to compare

_Key = tuple[object, ...]


@dataclass(frozen=True)
class Agreed:
    agreement: Agreement
    note: str
    step: int = 1  # in which the first difference was seen


@dataclass(frozen=True)
class _Number:
    """One tensor, as each round saw it on each side."""

    old: list[Observation]
    new: list[Observation]  # empty if the later side lacks it


def compare(rounds: Sequence[Round], meant: Precision = Precision.FLOAT64) -> Agreed:
    """`meant` is a precision to which the later side has been lowered on purpose."""
    ordered = longest_first(rounds)
    longest = ordered[0]
    was_ever_bad = any(one.before.first_bad_loss for one in rounds)
    bad_step = min(filter(None, (one.after.first_bad_loss for one in ordered)), default=None)
    if bad_step and not was_ever_bad and bad_step <= longest.before.steps + 1:
        note = f"the loss is NaN or infinite from step {bad_step:,}, on the later side alone"
        return Agreed(Agreement.WRONG, note, bad_step)
    by_process = [_numbers(ordered, process) for process in sorted(longest.before.observations)]
    found = [_compare_process(numbers, longest.kind, rounds, meant) for numbers in by_process]
    gravest_first = [Agreement.WRONG, Agreement.DIFFERENT, Agreement.RANDOM, Agreement.EQUAL]
    for agreement in gravest_first:
        for one in found:
            if one.agreement is agreement:
                return _unless_lost(one, longest)
    nothing = "it calls no module, runs no backward pass, and returns no numbers"
    return found[0] if found else Agreed(Agreement.NOT_COMPARED, nothing)


def deviation(rounds: Sequence[Round]) -> float | None:
    """The largest relative distance of a loss, or without losses of an output. None for neither."""
    ordered = longest_first(rounds)
    numbers = [
        number
        for process in ordered[0].before.observations
        for number in _numbers(ordered, process)
        if number.new and _size(number.old[0].summary)
    ]
    for subject in (Subject.LOSS, Subject.OUTPUT):
        pairs = [(one.old[0], one.new[0]) for one in numbers if one.old[0].subject is subject]
        if pairs:
            return max(_distance(a.summary, b.summary) / _size(a.summary) for a, b in pairs)
    return None


def value_tolerance(precision: Precision) -> float:
    """The relative distance between two results of one call that rounding can explain."""
    return _TOLERANCES[precision][0]


def are_identical(one: Round) -> bool:
    """To the last bit."""
    old, new = (
        [[each.summary for each in seen] for _, seen in sorted(trace.observations.items())]
        for trace in one.sides
    )
    return old == new


def _unless_lost(found: Agreed, one: Round) -> Agreed:
    """First steps that agree say little if the loss is no number afterwards."""
    old, new = one.before.first_bad_loss, one.after.first_bad_loss
    if found.agreement not in (Agreement.EQUAL, Agreement.RANDOM) or not old:
        return found
    if new:
        note = f"the loss is NaN or infinite on both sides, from step {max(old, new):,}"
        return Agreed(Agreement.NOT_COMPARED, note)
    if old > one.after.steps or found.agreement is Agreement.RANDOM:
        return found
    note = f"the loss is NaN or infinite from step {old:,}, on the earlier side alone"
    return Agreed(Agreement.DIFFERENT, note)


def _numbers(rounds: Sequence[Round], process: tuple[int, int]) -> list[_Number]:
    """In the order in which the earlier side computed them."""
    olds = [_by_key(one.before, process) for one in rounds]
    news = [_by_key(one.after, process) for one in rounds]
    renamed = _renamed_gradients(olds[0], news[0])
    found = []
    for key, first in olds[0].items():
        old = [seen[key] for seen in olds if key in seen]
        new_key = renamed.get(key, key)
        new = [seen[new_key] for seen in news if new_key in seen]
        # A model may be called in another way, but no gradient or result may go missing.
        if new or (first.subject in (Subject.GRADIENT, Subject.RESULT) and first.step == 1):
            found.append(_Number(old, new))
    return found


def _by_key(trace: Trace, process: tuple[int, int]) -> dict[_Key, Observation]:
    found: dict[_Key, Observation] = {}
    repeats: collections.Counter[_Key] = collections.Counter()
    for one in trace.observations.get(process, []):
        is_of_each_step = one.subject in (Subject.LOSS, Subject.RESULT)
        key = (one.subject, one.name, (one.kind, one.step) if is_of_each_step else None)
        found[*key, repeats[key]] = one
        repeats[key] += 1
    return found


def _renamed_gradients(
    old: dict[_Key, Observation], new: dict[_Key, Observation]
) -> dict[_Key, _Key]:
    """Those that lack a namesake are paired in order, among those of one shape."""
    spare = [k for k, one in new.items() if one.subject is Subject.GRADIENT and k not in old]
    renamed = {}
    for key, one in old.items():
        if one.subject is Subject.GRADIENT and key not in new:
            alike = [k for k in spare if new[k].summary.shape == one.summary.shape]
            if alike:
                renamed[key] = alike[0]
                spare.remove(alike[0])
    return renamed


def _compare_process(
    numbers: list[_Number], kind: StepKind, rounds: Sequence[Round], meant: Precision
) -> Agreed:
    if reshaped := next(filter(_is_reshaped_parameter, numbers), None):
        return Agreed(Agreement.DIFFERENT, _difference(reshaped, kind))
    compared: list[Observation] = []
    for number, allowed in zip(numbers, _allowed_distances(numbers, meant), strict=True):
        first = number.old[0]
        if _is_unrepeatable(number):
            if compared and first.subject is not Subject.OUTPUT:
                break
            return Agreed(Agreement.NOT_COMPARED, "they vary from run to run, although seeded")
        if not number.new or all(_differs(first, new, allowed) for new in number.new):
            found = _kind_of_difference(number, compared, kind, rounds)
            return dataclasses.replace(found, step=first.step if first.kind == kind else 1)
        if first.subject in (Subject.LOSS, Subject.RESULT) and _is_all_lost(first.summary):
            note = f"{_described(first, kind)} is NaN or infinite on both sides"
            return Agreed(Agreement.NOT_COMPARED, note)
        compared.append(first)
    if not compared:
        return Agreed(Agreement.NOT_COMPARED, "the two sides compute nothing of the same name")
    return Agreed(Agreement.EQUAL, _listing(compared, kind))


def _allowed_distances(numbers: Sequence[_Number], meant: Precision) -> Iterator[float]:
    """Absolute ones. The noise that the earlier side has shown so far is carried on."""
    gradients = [one.old[0].summary for one in numbers if one.old[0].subject is Subject.GRADIENT]
    largest = max((_size(one) / math.sqrt(_elements(one)) for one in gradients), default=0)
    # A model may hand out in float32 what it has computed in less, which only its loss reveals.
    precision = max((one.old[0].precision for one in numbers), default=Precision.FLOAT32)
    of_values, of_gradients = _TOLERANCES[max(precision, meant)]
    losses: list[TensorSummary] = []
    relative_noise = 0.0
    for number in numbers:
        first = number.old[0]
        size, noise = _size(first.summary), _noise(number)
        carried = min(3 ** (first.step - 1), _MOST_CARRIED)
        if first.subject is Subject.GRADIENT:
            size = max(size, _SMALL_GRADIENT * largest * math.sqrt(_elements(first.summary)))
            yield max(min(of_gradients * carried, 0.5) * size, _NOISE_MARGIN * noise)
            continue
        descent = 0.0
        if first.subject is Subject.LOSS:
            losses.append(first.summary)
            size, descent = max(map(_size, losses)), _distance(losses[0], first.summary)
        relative_noise = max(relative_noise, noise / (size or 1))
        tolerance = max(of_values, min(of_values * carried, 0.05), _NOISE_MARGIN * relative_noise)
        yield max(tolerance * size, _OF_THE_DESCENT * descent)


def _noise(number: _Number) -> float:
    first, *others = number.old
    return max((_distance(first.summary, other.summary) for other in others), default=0)


def _is_unrepeatable(number: _Number) -> bool:
    first, *others = number.old
    if any(other.summary.shape != first.summary.shape for other in others):
        return True
    is_noisy = _noise(number) > _UNREPEATABLE * _size(first.summary)
    return is_noisy and first.subject is not Subject.GRADIENT


def _is_reshaped_parameter(number: _Number) -> bool:
    """No random stream explains that."""
    old = number.old[0]
    is_parameter = old.subject is Subject.GRADIENT and not old.name.startswith("autograd")
    return is_parameter and bool(number.new) and number.new[0].summary.shape != old.summary.shape


def _differs(old: Observation, new: Observation, allowed: float) -> bool:
    if old.summary.shape != new.summary.shape:
        return True
    has_overflowed = old.summary.not_finite or new.summary.not_finite
    if old.subject is Subject.GRADIENT and old.precision >= Precision.FLOAT16 and has_overflowed:
        return False  # as a GradScaler lets its first steps do
    if old.summary.not_finite != new.summary.not_finite:
        return True
    return _distance(old.summary, new.summary) > allowed


def _kind_of_difference(
    number: _Number, equal_so_far: Sequence[Observation], kind: StepKind, rounds: Sequence[Round]
) -> Agreed:
    old, note = number.old[0], _difference(number, kind)
    if not number.new:
        is_result = old.subject is Subject.RESULT
        return Agreed(Agreement.WRONG if is_result else Agreement.DIFFERENT, note)
    new = number.new[0]
    if new.summary.not_finite and not old.summary.not_finite:
        return Agreed(Agreement.WRONG, note)
    # With no draw since a loss that was equal, a gradient cannot differ by chance.
    states = [one.random_state for one in equal_so_far if one.subject is Subject.LOSS]
    follows_equal_loss = old.subject is Subject.GRADIENT and old.random_state in states[-1:]
    if old.random_state != new.random_state and not follows_equal_loss:
        return Agreed(Agreement.RANDOM, f"{_other_draw(rounds)}, so {note}")
    is_reshaped = old.summary.shape != new.summary.shape
    return Agreed(Agreement.WRONG if is_reshaped else Agreement.DIFFERENT, note)


def _other_draw(rounds: Sequence[Round]) -> str:
    for one in rounds:
        for old, new in zip(one.before.draws, one.after.draws, strict=False):
            if old.random_state != new.random_state:
                source = f"{new.function} at {new.line}" if new.line else new.function
                return f"{source} draws other numbers from the same seed"
    return "the sides draw other numbers from the same seed"


def _difference(number: _Number, kind: StepKind) -> str:
    what, old = _described(number.old[0], kind), number.old[0].summary
    if not number.new:
        return f"{what} is missing on the later side"
    new = number.new[0].summary
    if old.shape != new.shape:
        return f"{what} has the shape {new.shape}, against {old.shape} before"
    if _elements(old) == 1:
        return f"{what} is {_value(new)}, against {_value(old)} before"
    if old.not_finite != new.not_finite:
        return f"{what} has {new.not_finite:,} NaN or inf, against {old.not_finite:,} before"
    if math.dist(old.sketch, [-one for one in new.sketch]) < 0.1 * _size(old):
        return f"{what} has the opposite sign"
    share = _distance(old, new) / max(_size(old), _size(new))
    return f"{what} differs by {float(f'{100 * share:.2g}'):g}%"


def _described(one: Observation, kind: StepKind) -> str:
    if kind is StepKind.FUNCTION:
        when = f"call {one.step}"
    else:  # what came before the first step of the highest kind belongs to that step
        when = f"step {one.step if one.kind == kind else 1}"
    if one.subject is Subject.LOSS:
        return f"the loss of {when}"
    if one.subject is Subject.RESULT:
        return f"the result{one.name} of {when}"
    return f"in {when}, the {one.subject.value} of {one.name}"


def _listing(compared: Sequence[Observation], kind: StepKind) -> str:
    counts = collections.Counter(one.subject for one in compared)
    plurals = {Subject.LOSS: "losses"}
    parts = [
        f"{count} {subject.value if count == 1 else plurals.get(subject, subject.value + 's')}"
        for subject, count in counts.items()
    ]
    return f"{', '.join(parts)} of the first {'calls' if kind is StepKind.FUNCTION else 'steps'}"


def _value(summary: TensorSummary) -> str:
    return "NaN or inf" if summary.not_finite else f"{summary.sketch[0]:.6g}"


def _is_all_lost(summary: TensorSummary) -> bool:
    return summary.not_finite >= _elements(summary)


def _elements(summary: TensorSummary) -> int:
    return max(math.prod(summary.shape), 1)


def _size(summary: TensorSummary) -> float:
    return math.hypot(*summary.sketch)


def _distance(old: TensorSummary, new: TensorSummary) -> float:
    return math.hypot(*(a - b for a, b in zip(old.sketch, new.sketch, strict=False)))
