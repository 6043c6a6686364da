"""Groups a history's changes by their cause, so that a reader meets each cause once.

A `Step` is one change of one metric of one case. A single cause, such as a slower operator in a new
torch, makes dozens of them. Steps belong together if they are of one kind, happened at the same
time, and have a suspect in common: an error, an operator, a function, or a family of functions.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from kernelwatch.analysis.series import Series
from kernelwatch.analysis.steps import State, Step
from kernelwatch.measure import libraries
from kernelwatch.measure.metrics import metric_of
from kernelwatch.measure.record import Outcome
from kernelwatch.reporting import names
from kernelwatch.reporting.grouping.step_ranks import StepRank, is_overhead, points_spanned, rank
from kernelwatch.reporting.naming import functions
from kernelwatch.reporting.sentences import behaviours, changes
from kernelwatch.reporting.sentences.changes import Kind, origins
from kernelwatch.reporting.sentences.effects import effect_of
from kernelwatch.reporting.text import listed
from kernelwatch.results.axes import MAIN, RELEASES
from kernelwatch.results.operators import OUTSIDE
from kernelwatch.results.points import Params

_SHARE_TO_BLAME = 0.5  # of a change must lie in one operator for that to count as its cause
_SHARE_OF_A_LIBRARY = 0.75  # of a change's size must show with that library alone, to blame it
_SMALL_CALLS = "small calls"
_SET_ROUTINE = re.compile(r"np\.(unique|isin|\w+1d)\b")  # the others call the first


@dataclass(eq=False)
class StepGroup:
    """The steps that share one cause."""

    steps: list[Step]  # the one that stands for them all comes first, and then the worst
    rank: StepRank
    measured: Collection[Series] = ()  # the whole history, against which its advice is checked
    spares_a_namesake: bool = False  # a row that is called as the lead is has not changed with it

    @property
    def lead(self) -> Step:
        return self.steps[0]

    @property
    def family(self) -> str:
        """Such as "matrix products in bfloat16", if several functions of the lead's are here."""
        family = _SMALL_CALLS if is_overhead(self.lead) else _family_of(self.lead)
        for step in self.steps[1:]:
            its_family = _SMALL_CALLS if is_overhead(step) else _family_of(step)
            if its_family == family and _function_of(step) != _function_of(self.lead):
                return family
        return ""


class _Suspect(Enum):
    COMMIT = auto()
    ERROR = auto()
    OPERATOR = auto()
    FUNCTION = auto()
    FAMILY = auto()
    OVERHEAD = auto()


class _Cause(NamedTuple):
    """Steps with an equal one belong together, if they also happened at the same time."""

    axis: str
    kind: Kind
    suspect: _Suspect
    name: str = ""
    device: str = ""  # each has its own kernels
    is_preparation: bool = False


@dataclass(eq=False)
class _OpenGroup:
    first: Step
    steps: list[Step] = field(default_factory=list)
    series: set[Series] = field(default_factory=set)

    def takes(self, step: Step, suspect: _Suspect) -> bool:
        # What remains of a step that was nearly undone is a second step, and told by itself.
        if step.series in self.series or not _overlap(self.first, step):
            return False
        if suspect is _Suspect.FAMILY:  # a release that fixed only one of the two tells them apart
            return {self.first.state, step.state} != {State.PRESENT, State.UNDONE}
        if suspect is _Suspect.FUNCTION:
            is_another_error = _have_other_errors(self.first, step)
            return not is_another_error and not _run_different_kernels(self.first, step)
        return True


class _Namesakes:
    """Rows of a table can differ only in their shapes, and so have one name."""

    def __init__(self, steps: Iterable[Step], measured: Iterable[Series]) -> None:
        rows = [step.series for step in steps if changes.case_words(step.series).is_row_of_a_table]
        benchmarks = {series.benchmark for series in rows}
        self._by_name: dict[tuple[str, ...], list[Series]] = defaultdict(list)
        for series in measured:
            if series.benchmark in benchmarks:
                self._by_name[self._name(series)].append(series)

    def spared_by(self, steps: Sequence[Step]) -> bool:
        """Whether the first step's case has one that was measured with it, and is in no step."""
        lead, changed = steps[0], {step.series.name for step in steps}
        return any(
            other.name not in changed
            and other.cell_at(lead.before.id)
            and other.cell_at(lead.after.id)
            for other in self._by_name.get(self._name(lead.series), [])
        )

    @staticmethod
    def _name(series: Series) -> tuple[str, ...]:
        words = changes.case_words(series)
        return series.benchmark, series.machine, series.axis, words.device, words.variant


def group_by_cause(steps: Iterable[Step], measured: Collection[Series] = ()) -> list[StepGroup]:
    """The group that matters most comes first."""
    steps = list(steps)
    ranks = {step: rank(step) for step in steps}
    followers = _steps_that_follow_a_library(steps) | _sequels_of_behaviours(steps)
    following = {step for its_own in followers.values() for step in its_own}
    namesakes = _Namesakes(steps, measured)
    groups = []
    for members in _gathered(step for step in steps if step not in following):
        members.sort(key=ranks.__getitem__)
        if members[0].is_wrong or members[0].before.is_wrong:
            members.sort(key=_distance_from_the_fault)
        members = _with_narrowest_sighting_first(members)
        members += [follower for step in members for follower in followers.get(step, [])]
        groups.append(StepGroup(members, ranks[members[0]], measured, namesakes.spared_by(members)))
    return sorted(groups, key=lambda group: group.rank)


def _with_narrowest_sighting_first(steps: list[Step]) -> list[Step]:
    """Of the machines that saw the first step's case change alike, one may know best when."""
    first = steps[0]
    alike = [
        step for step in steps if (step.series.name, step.state) == (first.series.name, first.state)
    ]
    lead = min(alike, key=points_spanned)
    return [lead, *(step for step in steps if step is not lead)]


def _gathered(steps: Iterable[Step]) -> list[list[Step]]:
    """The steps that span the fewest points start the groups.

    So a machine that has measured fewer releases joins the group that lies within its wider step.
    """

    def order(step: Step) -> tuple[object, ...]:
        is_unexplained, ties = not operator_of(step), (step.series.key, step.after.position)
        return is_overhead(step), points_spanned(step), is_unexplained, -step.size, ties

    groups: list[_OpenGroup] = []
    by_cause: dict[_Cause, list[_OpenGroup]] = defaultdict(list)
    for step in sorted(steps, key=order):
        causes = _possible_causes(step)
        group, shared = _group_to_join(step, causes, by_cause)
        if group is None:
            group = _OpenGroup(step)
            groups.append(group)
        for cause in causes:
            if _opens_the_group_to(cause.suspect, shared) and group not in by_cause[cause]:
                by_cause[cause].append(group)
        group.steps.append(step)
        group.series.add(step.series)
    return [group.steps for group in groups]


def _group_to_join(
    step: Step, causes: Sequence[_Cause], by_cause: dict[_Cause, list[_OpenGroup]]
) -> tuple[_OpenGroup | None, _Suspect | None]:
    for cause in causes:
        for group in by_cause.get(cause, []):
            if group.takes(step, cause.suspect):
                return group, cause.suspect
    return None, None


def _opens_the_group_to(suspect: _Suspect, shared: _Suspect | None) -> bool:
    """Whether others may follow a step into a group by this suspect of its own.

    `shared` is the one by which it has joined, if it did not found the group. Its function's other
    forms always follow, even those without a profile. Any more would chain unrelated causes.
    """
    if shared is None or suspect is _Suspect.FUNCTION:
        return True
    return shared is _Suspect.FAMILY and suspect is _Suspect.OPERATOR


def _possible_causes(step: Step) -> list[_Cause]:
    """The most specific first. A commit counts as one cause, and a release has many."""
    series, kind = step.series, changes.kind_of(step)
    if kind is Kind.MORE_ACCURATE and step.before.cell.wrong:
        kind = Kind.REPAIRED  # it is the error of the result that was wrong
    if series.axis == MAIN:
        return [_Cause(MAIN, kind, _Suspect.COMMIT)]
    causes = []
    if behaviours.applies_to(series.unit):
        return _causes_of_a_behaviour(step)
    if message := error_message(step):
        causes.append(_Cause(series.axis, kind, _Suspect.ERROR, message))
    suspects = {
        _Suspect.OPERATOR: operator_of(step),
        _Suspect.FUNCTION: _function_of(step),
        _Suspect.FAMILY: "" if message else _family_of(step),
        _Suspect.OVERHEAD: _SMALL_CALLS if is_overhead(step) else "",
    }
    device = changes.case_words(series).device
    is_preparation = metric_of(series.benchmark).is_preparation and not effect_of(step.judged)
    for suspect, name in suspects.items():
        if name:
            causes.append(_Cause(series.axis, kind, suspect, name, device, is_preparation))
    return causes


def _causes_of_a_behaviour(step: Step) -> list[_Cause]:
    """A function or a family has one cause only where it has changed for the same input."""
    axis, kind = step.series.axis, changes.kind_of(step)
    given = behaviours.awkward_input(step.judged)
    causes = [_Cause(axis, kind, _Suspect.FUNCTION, f"{_function_of(step)}, for {given}")]
    if family := _family_of(step):
        causes.append(_Cause(axis, kind, _Suspect.FAMILY, f"{family}, for {given}"))
    return causes


def _overlap(one: Step, other: Step) -> bool:
    first = max(one.before.position, other.before.position)
    return first < min(one.after.position, other.after.position)


def _have_other_errors(one: Step, other: Step) -> bool:
    """A function can break for a reason of its own, and also because its library's import fails."""
    return changes.kind_of(one) is Kind.ERROR and error_message(one) != error_message(other)


def _run_different_kernels(one: Step, other: Step) -> bool:
    """Two forms of a function can, and a backward pass always has its own."""
    ours, theirs = changes.case_words(one.series), changes.case_words(other.series)
    if ours.operation == theirs.operation or ours.is_backward != theirs.is_backward:
        return False
    return len({operator_of(one), operator_of(other)} - {None}) == 2


def _distance_from_the_fault(step: Step) -> tuple[bool, bool, bool, bool]:
    """A wrong result spreads to backward passes and to libraries. What is still wrong leads."""
    words = changes.case_words(step.series)
    is_only_a_number = not effect_of(step.judged)
    is_over = step.state is not State.PRESENT
    return is_only_a_number, is_over, words.library != "torch", words.is_backward


# Suspects.


def error_message(step: Step) -> str | None:
    """It is the same for all that one cause has broken."""
    reason = step.judged.reason
    is_an_error = reason.startswith((Outcome.CRASHED.value, Outcome.UNSUPPORTED.value))
    return reason if is_an_error else None


def operator_of(step: Step) -> str | None:
    """The operator of torch that accounts for most of the change, if one does."""
    if not step.operators or not step.added:
        return None
    largest = step.operators[0]
    if largest.name == OUTSIDE:
        return None
    share = largest.added(step.series.unit) / step.added
    return largest.name if share >= _SHARE_TO_BLAME else None


def _on_layout(name: str, words: names.CaseWords) -> str:
    """Such as "matrix products on CSR". Each sparse layout has its own kernels."""
    layouts = [layout.upper() for layout in sorted(words.traits & functions.LAYOUTS)]
    return f"{name} on {listed(layouts)}" if layouts else name


def _function_of(step: Step) -> str:
    """The same for all its forms: any dtype or size, as a method, in place, and backward."""
    words = changes.case_words(step.series)
    if words.is_rewriting:
        return words.operation.removesuffix(" with its backward pass")
    if not words.function:
        return words.operation
    if not words.function.startswith("torch."):
        return words.function
    return _on_layout(functions.base_name(words.function), words)


def _family_of(step: Step) -> str:
    """Empty where it has none, or where the change is known to lie in an operator outside it."""
    words = changes.case_words(step.series)
    if "int32" in words.traits and effect_of(step.judged):
        return "calls with int32 indices"
    family, operator = functions.family(words.function), operator_of(step)
    if words.library == "NumPy" and _SET_ROUTINE.search(words.operation):
        return "set routines"
    if words.library in ("NumPy", "SciPy"):  # whose kernels are not torch's
        return ""
    if not family or (operator and functions.family(operator) != family):
        return ""
    family = _on_layout(family, words)
    if dtypes := sorted(words.traits & functions.FLOAT_TYPES):
        family += f" in {listed(dtypes)}"
    return family


# Any other answer to an awkward input is judged to be worse, even a return to the old one.


def _sequels_of_behaviours(steps: Sequence[Step]) -> dict[Step, list[Step]]:
    """For a changed answer, the later steps of its series that undo it or carry it further."""
    by_series: dict[Series, list[Step]] = defaultdict(list)
    for step in steps:
        if changes.kind_of(step) is Kind.CHANGED:
            by_series[step.series].append(step)
    sequels: dict[Step, list[Step]] = defaultdict(list)
    for own in by_series.values():
        firsts: list[Step] = []
        for step in sorted(own, key=lambda step: (step.after.position, step.before.position)):
            if first := next((one for one in firsts if _is_sequel(step, one)), None):
                sequels[first].append(step)
            else:
                firsts.append(step)
    return sequels


def _is_sequel(step: Step, first: Step) -> bool:
    if behaviours.awkward_input(step.judged) != behaviours.awkward_input(first.judged):
        return False
    undoes_it = first.state is State.UNDONE and first.as_of.id == step.after.id
    return undoes_it or first.after.id == step.before.id


# A release of torch is measured with the libraries of its time, so their changes show along it too.


def _steps_that_follow_a_library(steps: Sequence[Step]) -> dict[Step, list[Step]]:
    """For a step along a library's releases, those along torch's that are the same change."""
    of_libraries: dict[tuple[str, Params], list[Step]] = defaultdict(list)
    for step in steps:
        if step.series.axis not in (RELEASES, MAIN) and not behaviours.applies_to(step.series.unit):
            of_libraries[step.series.benchmark, step.series.params].append(step)
    followers: dict[Step, list[Step]] = defaultdict(list)
    for step in steps:
        if step.series.axis != RELEASES:
            continue
        for candidate in of_libraries.get((step.series.benchmark, step.series.params), []):
            if _is_explained_by(step, candidate):
                followers[candidate].append(step)
                break
    return followers


def _is_explained_by(step: Step, of_library: Step) -> bool:
    is_alike = changes.kind_of(step) is changes.kind_of(of_library)
    if not is_alike or of_library.size < _SHARE_OF_A_LIBRARY * step.size:
        return False
    module = libraries.library_by_distribution(of_library.series.axis).module
    try:
        old, new, last_good, first_bad = (
            Version(origin.get(module, "")) for origin in (*origins(step), *origins(of_library))
        )
    except InvalidVersion:
        return False
    return old <= last_good and first_bad <= new
