"""Orders changes by how much they hurt how many users.

A change's tier counts first, and then its weighted size. The weights are judgement, and no
measurement: they decide only the order of a list, and never a verdict or a figure.
"""

from __future__ import annotations

import dataclasses
import math
from enum import IntEnum, auto
from typing import NamedTuple

from kernelwatch.analysis import derived
from kernelwatch.analysis.steps import State, Step
from kernelwatch.measure.metrics import metric_of
from kernelwatch.reporting.grouping.prominence import Prominence, prominence_of
from kernelwatch.reporting.sentences import changes, import_failures
from kernelwatch.reporting.sentences.changes import Kind
from kernelwatch.results.axes import MAIN
from kernelwatch.results.points import is_minor, module_of, suite_of
from kernelwatch.results.quantities import Quantity

# Sizes are logarithms of a ratio, as `Step.size` is.
_LARGE, _SLIGHT = math.log(1.5), math.log(1.25)
# A case that begins to work has no ratio, and is ranked as a change of this size.
_SIZES_WITHOUT_A_RATIO = {
    Kind.SUPPORTED: math.log(1.2),
    Kind.ACCEPTED: math.log(1.2),
    Kind.REPAIRED: math.log(20),
}
# Less than this, added to a call, is a fixed overhead that real sizes would not notice. That
# holds up to a factor, beyond which a call's work itself has more likely changed.
_OVERHEAD = {Quantity.TIME: 10e-6, Quantity.MEMORY: 250e3}  # seconds, and bytes
_MOST_OVERHEAD = math.log(3)
_RECENT_RELEASES = 4  # many still run a torch from before these
_RARE_TRAITS = {"float16", "float64", "int32", "csc", "bsr", "bsc"}
_IMPORT_SUITES = {"message_passing.Import", "message_passing.LibraryImport"}
# Their cases repeat a call that another suite has in its more usual form.
_REPEATING_SUITES = {"dtypes.Ceiling", "reports.Report", "spmm.Ablation"}
_MODULES_AROUND_A_STEP = {"checkpoints", "graph_preparation"}
# Each of these multiplies the size of a change that it applies to.
_WEIGHT_OF_MEMORY = 0.5
_WEIGHT_OF_RARE_FORM = 0.5
_WEIGHT_OF_PAYING_ONCE = 0.3  # an import, or the preparation of a matrix
_WEIGHT_AROUND_A_STEP = 0.5
# These only order the changes of one tier.
_WEIGHT_OF_OLDEST_RELEASE = 0.4  # which few are still upgrading from; the newest has 1
_WEIGHT_BY_PROMINENCE = {Prominence.HEAVY: 2.0, Prominence.EVERYDAY: 1.0, Prominence.UNCOMMON: 0.5}


class Tier(IntEnum):
    """The worst first. All down to SLIGHT are still present, unless their name says otherwise."""

    NOT_IMPORTABLE = auto()
    WRONG = auto()
    ERROR = auto()
    WRONG_IN_A_RARE_FORM = auto()
    RECENTLY_FIXED_WRONG = auto()
    LARGE = auto()
    LARGE_BUT_UNCOMMON = auto()
    ALWAYS_FAULTY = auto()  # no upgrade brought it, and none avoids it
    CHANGED_BEHAVIOUR = auto()
    MODERATE = auto()
    SLIGHT = auto()
    OVER = auto()  # it is fixed, or no longer measured
    OVERHEAD = auto()
    SLIGHT_AND_OVER = auto()
    OF_A_REWRITING = auto()  # which no user runs before it has been advised


class StepRank(NamedTuple):
    """A key for sorting. Earlier fields count more, and False or a smaller number comes first."""

    tier: Tier
    is_minor_metric: bool
    negative_harm: float  # a failure's is infinite
    is_rare_form: bool
    negative_position: int  # of equals, the newest leads
    is_no_import: bool  # where an import fails, the other cases only follow
    is_no_time_of_a_call: bool
    points_spanned: int
    case: str
    machine: str


def rank(step: Step) -> StepRank:
    series = step.series
    size = _size_that_counts(step)
    weighted = size * _weight(step)
    prominence = prominence_of(changes.case_words(series))
    return StepRank(
        tier=_tier(step, size, weighted, prominence),
        is_minor_metric=is_minor(series.benchmark),
        negative_harm=-weighted * _weight_of_age(step) * _WEIGHT_BY_PROMINENCE[prominence],
        is_rare_form=_is_rare_form(step),
        negative_position=-step.after.position,
        is_no_import=suite_of(series.benchmark) not in _IMPORT_SUITES,
        is_no_time_of_a_call=series.unit != "seconds" or metric_of(series.benchmark).is_preparation,
        points_spanned=points_spanned(step),
        case=series.name,
        machine=series.machine,
    )


def _tier(step: Step, size: float, weighted: float, prominence: Prominence) -> Tier:
    kind = changes.kind_of(step)
    if changes.case_words(step.series).is_rewriting:
        return Tier.OF_A_REWRITING
    is_over = not step.stands or step.retired
    if kind is Kind.WRONG and step.state is State.UNDONE and _was_fixed_recently(step):
        return Tier.RECENTLY_FIXED_WRONG
    is_negligible = size < _SLIGHT or is_minor(step.series.benchmark) or is_overhead(step)
    if is_over:
        return Tier.SLIGHT_AND_OVER if is_negligible else Tier.OVER
    if kind is Kind.WRONG:
        return Tier.WRONG_IN_A_RARE_FORM if _is_rare_form(step) else Tier.WRONG
    if kind is Kind.ERROR:
        return Tier.NOT_IMPORTABLE if import_failures.failed_module(step) else Tier.ERROR
    if kind is Kind.CHANGED:
        return Tier.CHANGED_BEHAVIOUR
    if is_overhead(step):
        return Tier.OVERHEAD
    if is_negligible:
        return Tier.SLIGHT
    if weighted < _LARGE:
        return Tier.MODERATE
    return Tier.LARGE_BUT_UNCOMMON if prominence is Prominence.UNCOMMON else Tier.LARGE


def _was_fixed_recently(step: Step) -> bool:
    """In one of the newest releases. Nobody stays on an old commit."""
    releases_since = step.series.samples[-1].position - step.as_of.position
    return step.series.axis != MAIN and releases_since < _RECENT_RELEASES


def _size_that_counts(step: Step) -> float:
    """What remains of it. What a later point has added is a step of its own."""
    if size := _SIZES_WITHOUT_A_RATIO.get(changes.kind_of(step)):
        return size
    newest = derived.newest_in_doubt(step)
    now = newest.judged if newest else derived.what_remains(step)
    if not now or not now.ratio:
        return step.size
    return min(step.size, dataclasses.replace(step, judged=now).size)


def _weight(step: Step) -> float:
    series, weight = step.series, 1.0
    if Quantity.from_unit(series.unit) is Quantity.MEMORY:
        weight *= _WEIGHT_OF_MEMORY
    if _is_rare_form(step):
        weight *= _WEIGHT_OF_RARE_FORM
    if metric_of(series.benchmark).is_preparation or suite_of(series.benchmark) in _IMPORT_SUITES:
        weight *= _WEIGHT_OF_PAYING_ONCE
    if module_of(series.benchmark) in _MODULES_AROUND_A_STEP:
        weight *= _WEIGHT_AROUND_A_STEP
    return weight


def _weight_of_age(step: Step) -> float:
    if step.series.axis == MAIN:
        return 1.0
    share_of_history = step.after.position / step.series.samples[-1].position
    return _WEIGHT_OF_OLDEST_RELEASE + (1 - _WEIGHT_OF_OLDEST_RELEASE) * share_of_history


def _is_rare_form(step: Step) -> bool:
    words = changes.case_words(step.series)
    rare = words.traits & _RARE_TRAITS
    if words.device == "cuda":
        rare -= {"float16"}
    return bool(rare) or suite_of(step.series.benchmark) in _REPEATING_SUITES


def is_overhead(step: Step) -> bool:
    """Whether it adds or saves only some microseconds, or kilobytes. A leak adds up."""
    if step.size >= _MOST_OVERHEAD or step.judged.reason:
        return False
    if metric_of(step.series.benchmark).is_leak:
        return False
    return abs(step.added) < _OVERHEAD.get(Quantity.from_unit(step.series.unit), 0)


def is_slight(step: Step) -> bool:
    return step.size < _SLIGHT or changes.kind_of(step) in (Kind.SUPPORTED, Kind.ACCEPTED)


def is_slight_today(step: Step) -> bool:
    return _size_that_counts(step) < _SLIGHT


def points_spanned(step: Step) -> int:
    return step.after.position - step.before.position
