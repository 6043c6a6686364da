"""The verdicts, and the report of a check."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from kernelwatch.measure.metrics import metric_of
from kernelwatch.results import points, runs
from kernelwatch.results.causes import CallChange, FirstDifference, GpuChange, Reproducer
from kernelwatch.results.operators import LineChange, OperatorChange
from kernelwatch.results.quantities import Quantity

# A check passes only if it has ruled out a slowdown by this factor in each case.
MUST_RULE_OUT = 1.25


class Verdict(StrEnum):
    """In the order of a report.

    `slower` and `faster` stand for worse and better in any quantity, and `word` says it rightly.
    """

    BROKEN = "broken"
    SLOWER = "slower"
    INCONCLUSIVE = "inconclusive"
    FIXED = "fixed"
    FASTER = "faster"
    SAME = "same"
    NOT_COMPARABLE = "not comparable"

    @property
    def is_worse(self) -> bool:
        return self in (Verdict.BROKEN, Verdict.SLOWER)

    @property
    def is_change(self) -> bool:
        return self.is_worse or self in (Verdict.FIXED, Verdict.FASTER)

    def word(self, unit: str) -> str:
        return _WORDS.get((Quantity.from_unit(unit), self), self.value)


_WORDS = {
    (Quantity.MEMORY, Verdict.SLOWER): "more memory",
    (Quantity.MEMORY, Verdict.FASTER): "less memory",
    (Quantity.ERROR, Verdict.SLOWER): "less accurate",
    (Quantity.ERROR, Verdict.FASTER): "more accurate",
    (Quantity.BEHAVIOUR, Verdict.SLOWER): "changed result",
    (Quantity.BEHAVIOUR, Verdict.FASTER): "now accepted",
    (Quantity.OTHER, Verdict.SLOWER): "higher",
    (Quantity.OTHER, Verdict.FASTER): "lower",
}


@dataclass(frozen=True)
class Comparison:
    """One benchmark at one point of its grid."""

    benchmark: str
    params: tuple[str, ...]
    version: str | None
    unit: str
    verdict: Verdict
    pairs: int
    before: float | None = None
    after: float | None = None
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    note: str = ""
    accepted: str | None = None  # the reason
    first_bad: tuple[str, ...] = ()  # from a bisection; several if it could not tell them apart
    checked: bool = True  # its result was compared with a reference
    operators: tuple[OperatorChange, ...] = ()  # from `--explain`, the largest part first
    known: str = ""  # what kernelwatch's own history says of its operator in these releases
    label: str = ""  # a script's figure in words, as "a step"
    lines: tuple[LineChange, ...] = ()  # of a script, the largest part of a change of time first
    calls: tuple[CallChange, ...] = ()  # of a script, the largest part first
    gpu: GpuChange | None = None  # of a script's change of time

    @property
    def owner(self) -> str:
        """Its suite, or the name of the script or function."""
        return self.benchmark.rpartition(".")[0]

    @property
    def name(self) -> str:
        return points.case_name(self.benchmark, self.params)

    @property
    def added(self) -> float:
        return 0.0 if self.before is None or self.after is None else self.after - self.before

    @property
    def fails_the_gate(self) -> bool:
        return self.verdict.is_worse and self.accepted is None

    @property
    def is_first_call(self) -> bool:
        return metric_of(self.benchmark).is_first_call

    @property
    def may_hide_a_slowdown(self) -> bool:
        """A first call is one sample a process, so it cannot be asked to rule one out."""
        is_open = self.verdict is Verdict.INCONCLUSIVE and not self.is_first_call
        return is_open and (not self.interval or self.interval[1] > MUST_RULE_OUT)

    @property
    def word(self) -> str:
        return self.verdict.word(self.unit)


class Agreement(StrEnum):
    """Of what a user's code gives on two sides."""

    EQUAL = "equal within rounding"
    RANDOM = "another random stream"
    DIFFERENT = "different"
    WRONG = "wrong result"
    NOT_COMPARED = "not compared"


@dataclass(frozen=True)
class Result:
    name: str  # of the script, or of its function
    agreement: Agreement
    note: str
    ignored: bool = False  # as the user has asked, or has varied something
    first_bad: tuple[str, ...] = ()  # from a bisection
    first_difference: FirstDifference | None = None
    known: str = ""  # what kernelwatch's own history says of that call in this release

    @property
    def has_changed(self) -> bool:
        return self.agreement in (Agreement.DIFFERENT, Agreement.WRONG)

    @property
    def fails_the_gate(self) -> bool:
        return self.has_changed and not self.ignored

    def as_comparison(self) -> Comparison:
        """So that a bisection can follow it like any other regression. It has no unit."""
        verdict = Verdict.NOT_COMPARABLE
        if self.has_changed:
            verdict = Verdict.BROKEN
        elif self.agreement is Agreement.EQUAL:
            verdict = Verdict.SAME
        return Comparison(f"{self.name}.results", (), None, "", verdict, 0, label="the results")


@dataclass(frozen=True)
class Cure:
    """What a bisection between two environments has found for one regression."""

    regression: Comparison
    comparisons: int  # that the bisection had made by then
    suspects: int  # the differences that it could undo
    changes: tuple[str, ...] = ()  # to the later side, as "numpy==2.2.6"; none if nothing cures it
    companions: tuple[str, ...] = ()  # packages that had to move too, for their requirements
    measured: Comparison | None = None  # the later side with those changes, against the earlier one
    unmovable: tuple[str, ...] = ()  # without a cure: the differences that could not be undone
    is_repeatable: bool = True  # False if it did not show again, even with nothing undone


@dataclass(frozen=True)
class CheckedSide:
    id: str  # a commit's hash or a release's id
    name: str  # the hash again, or the release's name
    provenance: dict[str, str]
    values: dict[str, str] = dataclasses.field(default_factory=dict)  # that `--vary` has given it

    @property
    def label(self) -> str:
        return side_label(self.name, self.values)


def side_label(name: str, values: Mapping[str, str]) -> str:
    words = [runs.short(name), *(f"{key}={value}" for key, value in values.items())]
    return " ".join(filter(None, words))


@dataclass(frozen=True)
class Check:
    before: CheckedSide
    after: CheckedSide
    machine: dict[str, str]
    finished: str  # UTC, as 20261225T081500Z
    seconds: float
    settings: dict[str, float]
    warnings: list[str]
    cases: list[Comparison]
    packages: list[str] = dataclasses.field(default_factory=list)  # that differ, with both versions
    tell_apart: str | None = None  # the command that tells which of several differences matters
    needed_budget: float | None = None  # seconds that should settle what may hide a slowdown
    results: list[Result] = dataclasses.field(default_factory=list)  # of a script
    extent: str = ""  # how far a command was watched, as "in the first 450 steps"
    other_differences: list[str] = dataclasses.field(default_factory=list)  # such as TF32 or BLAS
    cures: list[Cure] = dataclasses.field(default_factory=list)
    reproducer: Reproducer | None = None  # if one was asked for

    @property
    def fails(self) -> bool:
        in_figures = any(case.fails_the_gate for case in self.cases)
        return in_figures or any(result.fails_the_gate for result in self.results)

    @property
    def is_varied(self) -> bool:
        return self.before.values != self.after.values

    def rows_and_results(self) -> list[Comparison]:
        return [*self.cases, *(result.as_comparison() for result in self.results)]

    def regressions(self) -> list[Comparison]:
        """All that fails the check. A wrong result is among the cases already."""
        differing = [one for one in self.results if one.agreement is Agreement.DIFFERENT]
        of_results = [one.as_comparison() for one in differing if one.fails_the_gate]
        return [*(case for case in self.cases if case.fails_the_gate), *of_results]

    def tally(self) -> str:
        words = (f"{case.word} (accepted)" if case.accepted else case.word for case in self.cases)
        return ", ".join(f"{count} {word}" for word, count in Counter(words).items())


@dataclass(frozen=True)
class RankedSide:
    label: str
    ratio: float | None  # of its time to the fastest side's; None if it has no time
    interval: tuple[float, float] | None = None
    is_first: bool = False  # it is the fastest, or the judge has not told it from that
    seconds: float | None = None  # if the check has only one steady time
    peak_memory: float | None = None
    is_broken: bool = False
    has_other_results: bool = False  # than the first side


@dataclass(frozen=True)
class CheckReport:
    checks: list[Check]  # of each later side against the first
    ranking: list[RankedSide] = dataclasses.field(default_factory=list)  # the fastest first
